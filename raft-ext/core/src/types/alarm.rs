//! Signs that this cluster has two histories, or members that cannot work together.

use derive_more::Display;

use crate::types::{Epoch, MemberId};

/// A peer that this member cannot share a history with. An operator must act.
///
/// It stays in [`Status::alarms`](crate::Status::alarms) while the two are in contact, and for ten
/// election time-outs more. Nothing is deleted on either side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, Display)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Alarm {
    /// The peer was configured with other founders, or imported other data.
    #[display(
        "member {member} lists other founders than this member, or began with other data, such as \
         another backup; correct the list or the backup that is wrong, \
         and if that side has taken writes, replace its members with new ones"
    )]
    OtherFounders {
        /// The peer.
        member: MemberId,
    },
    /// The peer has committed other entries in the same epoch.
    #[display(
        "member {member} has committed another history than this member, as happens when disks are \
         emptied or restored; stop the side that you give up, and replace its members with new ones"
    )]
    OtherHistory {
        /// The peer.
        member: MemberId,
    },
    /// A member, this one or a peer, lacks the key that proves an emergency.
    #[display(
        "member {member} cannot verify the emergency that began epoch {epoch}; turn emergencies \
         on there with the key that signed it, and restart it"
    )]
    CannotVerify {
        /// The member without the key.
        member: MemberId,
        /// The epoch that the emergency began.
        epoch: Epoch,
    },
    /// The peer goes on committing in an epoch that an emergency ended, although it was told.
    #[display(
        "member {member} was given up and still commits writes, which will be lost; stop it, and \
         check that it has the operator's key and can be reached from here"
    )]
    StillCommits {
        /// The peer.
        member: MemberId,
    },
    /// The peer's side went on without this epoch, and removed a member that was sealed for it.
    #[display(
        "member {member} and its side went on without this epoch, so two histories are taking \
         writes; pick the side to keep, and resolve the conflict with a plan there"
    )]
    Disowned {
        /// The peer.
        member: MemberId,
    },
    /// The peer's build supports only [protocol level 1](crate::ProtocolLevel::ONE).
    #[display(
        "member {member} runs the first release of raft-ext, which this one does not work with; \
         stop all members and start them on this release, or first upgrade each to the second"
    )]
    TooOld {
        /// The peer.
        member: MemberId,
    },
}

impl Alarm {
    /// A stable `snake_case` name, for metrics and machine-readable output.
    pub fn code(&self) -> &'static str {
        self.into()
    }

    /// The member that it names.
    pub fn member(&self) -> MemberId {
        match *self {
            Self::OtherFounders { member }
            | Self::OtherHistory { member }
            | Self::CannotVerify { member, .. }
            | Self::StillCommits { member }
            | Self::Disowned { member }
            | Self::TooOld { member } => member,
        }
    }
}
