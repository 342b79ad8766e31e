//! The world around the store. None of it would ship.

mod clients;
mod hosts;
mod operator;

pub use clients::Clients;
pub use hosts::{Hosts, Release};
pub use operator::Operator;
