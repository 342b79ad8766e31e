//! What the check of a storage fails with.

/// The first way in which a storage was found wanting.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{rule}: {found}")]
#[non_exhaustive]
pub struct Violation {
    /// The rule being checked.
    pub rule: &'static str,
    /// What happened instead.
    pub found: String,
}
