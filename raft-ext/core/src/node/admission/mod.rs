//! Whom a member listens to.
//!
//! raft-rs believes any message that it is given, and a high term alone deposes a leader. So each
//! envelope's header is checked first: here for the sender's epoch, disk, membership and version,
//! and in `histories` for signs that its log is not this cluster's. A sender that is out of
//! step is told so, at most once a tick.

pub(crate) mod histories;
mod sightings;

use crate::message::{Activity, Header, Signal};
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::registry::Op;
use crate::types::{Binary, Refusal, StepError};

/// Checks the sender's disk, membership and version.
#[inline]
pub(crate) fn admit(replica: &mut Replica<impl Storage>, header: &Header) -> Result<(), StepError> {
    let registry = replica.registry();
    let same_disk =
        registry.member(header.from).is_some_and(|member| member.disk == Some(header.disk));
    if same_disk && registry.cluster_version() == Some(header.line) {
        return Ok(());
    }
    let Err(refusal) = judge(replica, header) else { return Ok(()) };
    let is_sure = match refusal {
        // Only a leader can tell a stale binary from one that has just joined in a downgrade.
        Refusal::Skew { .. } => {
            replica.is_leader() || same_disk || registry.layout.has_voter(header.from)
        }
        _ => !awaits_report(replica, header),
    };
    if is_sure && header.epoch == replica.epoch() && replica.may_tell(header) {
        let refusal = refusal.clone();
        replica.send(
            header.from,
            Signal::TurnedAway { disk: header.disk, line: header.line, refusal },
        );
    }
    Err(refusal.into())
}

/// The same for the sender of a signal within this epoch. A few signals are taken from a sender that
/// is not admitted, but that does not count as hearing from it.
pub(crate) fn admit_signal(
    replica: &mut Replica<impl Storage>,
    header: &Header,
    signal: &Signal,
) -> Result<(), StepError> {
    match (admit(replica, header), signal) {
        (Ok(()), _) => replica.contacts.hear(header, replica.now),
        // The gate asks only whether this zone was given up, which any binary can tell.
        (
            Err(StepError::Refused(Refusal::Skew { .. })),
            Signal::Hello { .. } | Signal::Greeting { .. },
        ) => {}
        // Two lines can follow one, and then each side turns the other away. A leader that commits
        // is the one that knows which was chosen. So is any member, if this one's registry agrees.
        (Err(StepError::Refused(Refusal::Skew { .. })), Signal::TurnedAway { .. })
            if header.activity == Activity::Committing || !admits_own_line(replica) => {}
        // What it lost is counted even if its id is another member's now.
        (
            Err(StepError::Refused(Refusal::DiskLost { .. })),
            Signal::Propose { op: Op::Rejoin { .. }, .. },
        ) if awaits_report(replica, header) => {}
        (Err(error), _) => return Err(error),
    }
    Ok(())
}

/// The same for the sender of a signal about an emergency, who may be in any epoch.
pub(crate) fn admit_from_any_epoch(
    replica: &mut Replica<impl Storage>,
    header: &Header,
) -> Result<(), StepError> {
    // A wiped disk has forgotten its acknowledgements, and must not pass for a survivor.
    if replica.registry().is_other_disk(header.from, header.disk) {
        return Err(Refusal::DiskLost { member: header.from }.into());
    }
    if header.epoch == replica.epoch() {
        replica.contacts.hear(header, replica.now);
    }
    Ok(())
}

fn admits_own_line(replica: &Replica<impl Storage>) -> bool {
    let binary = &replica.settings.binary;
    replica.registry().admits(replica.id(), binary.line(), binary.follows())
}

/// Whether the sender is returning, and a count of lost writes has a use for its report.
fn awaits_report(replica: &Replica<impl Storage>, header: &Header) -> bool {
    header.activity == Activity::Fenced && replica.registry().wants_report(header.from, header.disk)
}

fn judge(replica: &Replica<impl Storage>, header: &Header) -> Result<(), Refusal> {
    let (registry, member) = (replica.registry(), header.from);
    if registry.is_other_disk(member, header.disk) {
        // One that returns with a history of its own did not lose its disk.
        let returns = header.activity == Activity::Fenced && header.epoch == replica.epoch();
        let was_counted = returns && registry.has_counted(member, header.disk);
        return Err(if was_counted {
            Refusal::IdTaken { member }
        } else {
            Refusal::DiskLost { member }
        });
    }
    if !replica.is_established() {
        return Ok(());
    }
    if registry.member(member).is_none() && registry.has_let_go(member) {
        // It is heard until it has reported what it lost.
        return if awaits_report(replica, header) {
            Ok(())
        } else {
            Err(Refusal::Retired { member })
        };
    }
    // A member that is replaying the log has a cluster version of the past, and cannot judge.
    if !registry.versions.confirmed || header.version_at > registry.versions.changed_at {
        return Ok(());
    }
    if !registry.admits(member, header.line, header.follows) && !may_know_next_line(replica, header)
    {
        return Err(registry.skew(member, &Binary::of_lines(header.line, header.follows)));
    }
    Ok(())
}

/// Which of two next lines is in use can change while the cluster version stays. A member that has
/// missed that would turn away everyone who could tell it. So it listens to a sender that has got
/// further, if it runs the line that both follow, or the sender's own.
fn may_know_next_line(replica: &Replica<impl Storage>, header: &Header) -> bool {
    let (registry, line) = (replica.registry(), replica.local.line);
    let is_ahead = header.activity == Activity::Committing || header.lineage.term > registry.term();
    let is_adjacent = header.line == line || header.follows == Some(line);
    is_ahead && is_adjacent && !replica.is_leader() && header.follows == registry.cluster_version()
}
