//! The operator's key, and the credential that it puts on a request.
//!
//! A credential is a signature, so no secret crosses the network or rests on a member. It covers
//! the cluster, the member, a recent challenge from that member and the request's exact bytes:
//! someone who sees it can neither alter the request nor use it again, there or anywhere else.
//!
//! Challenges and credentials are one line of ASCII each. How they travel is left out.

mod authenticator;
mod credential;
mod name;
mod operator_key;

pub use authenticator::Authenticator;
pub(crate) use name::OperatorName;
pub use operator_key::OperatorKey;

fn random_bytes<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(std::io::Error::other)
}
