//! One script for each cause of failure that only a long search of random runs has shown.

mod gate;
mod histories;
mod survivors;
mod versions;
