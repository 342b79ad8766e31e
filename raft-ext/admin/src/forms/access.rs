//! Whom a member lets reach the store's data.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Whom a member lets reach the store's data. `doctor` compares the members by it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "admits", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ClientAccess {
    /// Clients that show a certificate.
    Certified {
        /// The same text on members that trust the same authorities, such as a digest of them.
        authorities: String,
    },
    /// Anyone, as the operator has chosen.
    Anyone,
    /// Anyone, although nobody has chosen that.
    Unguarded,
    /// A way that only a later release knows.
    #[serde(other)]
    Other,
}

impl fmt::Display for ClientAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Certified { authorities } => write!(f, "clients of authorities {authorities}"),
            Self::Anyone | Self::Unguarded => f.write_str("anyone"),
            Self::Other => f.write_str("clients in a way that this command does not know"),
        }
    }
}
