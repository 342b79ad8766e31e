//! Whom a member lets reach the store's data.

use serde::{Deserialize, Serialize};

/// Whom a member lets reach the store's data. `doctor` compares the members by it.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[serde(tag = "admits", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ClientAccess {
    /// Clients that show a certificate.
    #[display("clients of authorities {authorities}")]
    Certified {
        /// The same text on members that trust the same authorities, such as a digest of them.
        authorities: String,
    },
    /// Anyone, as the operator has chosen.
    #[display("anyone")]
    Anyone,
    /// Anyone, although nobody has chosen that.
    #[display("anyone")]
    Unguarded,
    /// A way that only a later release knows.
    #[serde(other)]
    #[display("clients in a way that this command does not know")]
    Other,
}
