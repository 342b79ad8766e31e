//! Which members an emergency would fail on, told before it is needed.

use std::fmt;

use derive_more::Display;

use crate::emergency::report::distinct;
use crate::emergency::{Operator, PublicKey};
use crate::types::MemberId;
use crate::types::limits::MAX_PUBLISHED_KEYS;

/// Names a key: the first 16 of its 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{:016x}", _0)]
pub struct Fingerprint(pub(crate) u64);

impl PublicKey {
    /// The short name under which members publish this key.
    pub fn fingerprint(&self) -> Fingerprint {
        let bytes = self.to_bytes();
        Fingerprint(u64::from_be_bytes(std::array::from_fn(|i| bytes[i])))
    }
}

/// The name under which an automatic key is published a second time. A build that knows of no such
/// keys stores that like any other, so every build computes the same registry.
const AUTOMATIC: &str = "(automatic)";

/// An [`Operator`] as a member has published it. An [automatic](Operator::automatic) key is listed
/// twice: under its name, and under `(automatic)`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct PublishedKey {
    /// Whether it only proves earlier emergencies.
    pub retired: bool,
    /// The operator's name.
    pub operator: String,
    /// The key.
    pub fingerprint: Fingerprint,
}

impl PublishedKey {
    /// Whether this says that the key is held as an automatic one.
    pub(crate) fn marks_automatic(&self) -> bool {
        self.operator == AUTOMATIC
    }
}

/// What a member with these operators publishes. Keys in use come first, in case not all fit.
pub(crate) fn published(operators: &[Operator]) -> Vec<PublishedKey> {
    let publish = |operator: &Operator, name: &str| PublishedKey {
        retired: operator.retired,
        operator: name.into(),
        fingerprint: operator.key.fingerprint(),
    };
    let named = operators.iter().map(|operator| publish(operator, &operator.name));
    let automatic = operators.iter().filter(|operator| operator.automatic);
    let mut keys = distinct(named.chain(automatic.map(|operator| publish(operator, AUTOMATIC))));
    keys.truncate(MAX_PUBLISHED_KEYS);
    keys
}

/// A member that could not take part in an emergency, or could not be fenced by one.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Unready {
    /// It has no operator's key at all.
    EmergenciesOff {
        /// The member.
        member: MemberId,
    },
    /// It lacks a key that is in use on another member, or is not known to hold an automatic key as one.
    LacksKey {
        /// The member.
        member: MemberId,
        /// The key.
        key: PublishedKey,
    },
    /// It has retired a key that is in use on another member. That key could still fence it.
    RetiredKey {
        /// The member.
        member: MemberId,
        /// The key.
        key: PublishedKey,
    },
}

impl Unready {
    /// What would stop a member that holds `held`, if one of the keys in `signing` signed a plan.
    pub(crate) fn of(
        member: MemberId,
        held: &[PublishedKey],
        signing: &[PublishedKey],
    ) -> Option<Self> {
        let holds = |key: &PublishedKey| {
            held.iter()
                .any(|own| (&own.operator, own.fingerprint) == (&key.operator, key.fingerprint))
        };
        let unusable = signing.iter().filter(|key| !held.contains(key));
        let key = unusable.min_by_key(|key| (holds(key), key.marks_automatic()))?.clone();
        Some(if held.is_empty() {
            Self::EmergenciesOff { member }
        } else if holds(&key) {
            Self::RetiredKey { member, key }
        } else {
            Self::LacksKey { member, key }
        })
    }

    /// The member.
    pub fn member(&self) -> MemberId {
        match *self {
            Self::EmergenciesOff { member }
            | Self::LacksKey { member, .. }
            | Self::RetiredKey { member, .. } => member,
        }
    }

    /// A stable `snake_case` name, for metrics and machine-readable output.
    pub fn code(&self) -> &'static str {
        self.into()
    }

    /// Whether it matters for a member that is given up, and not only for a survivor.
    pub(crate) fn prevents_fence(&self) -> bool {
        !matches!(self, Self::RetiredKey { .. })
    }
}

impl fmt::Display for Unready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EmergenciesOff { member } => write!(
                f,
                "member {member} has emergencies off, so it could neither take part in one nor be \
                 fenced; turn them on there"
            ),
            Self::LacksKey { member, key } if key.marks_automatic() => write!(
                f,
                "member {member} is not known to hold key {} as an automatic one, so no autopilot \
                 acts with it; mark it so there, and finish any upgrade",
                key.fingerprint
            ),
            Self::LacksKey { member, key } => write!(
                f,
                "member {member} lacks key {} of operator {:?}, so it could neither take part in \
                 an emergency signed with it nor be fenced; add the key there",
                key.fingerprint, key.operator
            ),
            Self::RetiredKey { member, key } => write!(
                f,
                "member {member} has retired key {} of operator {:?}, so it could not take part in \
                 an emergency signed with it; retire the key on every member",
                key.fingerprint, key.operator
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(fingerprint: u64, retired: bool) -> PublishedKey {
        PublishedKey { retired, operator: "ops".into(), fingerprint: Fingerprint(fingerprint) }
    }

    #[test]
    fn a_missing_key_is_named_before_a_retired_one() {
        let signing = [key(1, false), key(2, false)];
        let code = |held: &[_]| Unready::of(MemberId(1), held, &signing).map(|why| why.code());
        assert_eq!(code(&signing), None);
        assert_eq!(code(&[]), Some("emergencies_off"));
        assert_eq!(code(&[key(1, true)]), Some("lacks_key"));
        assert_eq!(code(&[key(1, true), key(2, false)]), Some("retired_key"));
    }
}
