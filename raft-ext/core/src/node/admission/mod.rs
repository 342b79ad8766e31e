//! Whom a member listens to.
//!
//! raft-rs believes any message that it is given, and a high term alone deposes a leader. So each
//! envelope's header is checked first: here for the sender's epoch, disk, membership and version,
//! and in `histories` for signs that its log is not this cluster's. `leaders` then checks what
//! a message says has committed. A sender that is out of
//! step is told so, at most once a tick.

pub(crate) mod histories;
pub(crate) mod leaders;
mod sightings;

use crate::message::{Activity, Header, Signal};
use crate::node::parts::Parts;
use crate::node::storage::Storage;
use crate::registry::Op;
use crate::types::{Binary, Refusal, StepError};

/// Checks the sender's disk, membership and version.
#[inline]
pub(crate) fn admit(parts: &mut Parts<impl Storage>, header: &Header) -> Result<(), StepError> {
    if parts.is_on_record(header) {
        return Ok(());
    }
    let Err(refusal) = judge(parts, header) else { return Ok(()) };
    let registry = parts.registry();
    let same_disk =
        registry.member(header.from).is_some_and(|member| member.disk == Some(header.disk));
    let is_sure = match refusal {
        // Only a leader can tell a stale binary from one that has just joined in a downgrade.
        Refusal::Skew { .. } => {
            parts.is_leader() || same_disk || registry.layout.has_voter(header.from)
        }
        _ => !awaits_report(parts, header),
    };
    if is_sure && header.epoch == parts.epoch() && parts.may_tell(header) {
        let refusal = refusal.clone();
        parts.send(
            header.from,
            Signal::TurnedAway { disk: header.disk, line: header.line, refusal },
        );
    }
    Err(refusal.into())
}

/// The same for the sender of a signal within this epoch. A few signals are taken from a sender that
/// is not admitted, but that does not count as hearing from it.
pub(crate) fn admit_signal(
    parts: &mut Parts<impl Storage>,
    header: &Header,
    signal: &Signal,
) -> Result<(), StepError> {
    match (admit(parts, header), signal) {
        (Ok(()), _) => parts.contacts.hear(header, parts.clock.now()),
        // The gate asks only whether this zone was given up, which any binary can tell.
        (
            Err(StepError::Refused(Refusal::Skew { .. })),
            Signal::Hello { .. } | Signal::Greeting { .. },
        ) => {}
        // Two lines can follow one, and then each side turns the other away. A leader that commits
        // is the one that knows which was chosen. So is any member, if this one's registry agrees.
        (Err(StepError::Refused(Refusal::Skew { .. })), Signal::TurnedAway { .. })
            if header.activity == Activity::Committing || !admits_own_line(parts) => {}
        // What it lost is counted even if its id is another member's now.
        (
            Err(StepError::Refused(Refusal::DiskLost { .. })),
            Signal::Propose { op: Op::Rejoin { .. }, .. },
        ) if awaits_report(parts, header) => {}
        (Err(error), _) => return Err(error),
    }
    Ok(())
}

/// The same for the sender of a signal about an emergency, who may be in any epoch.
pub(crate) fn admit_from_any_epoch(
    parts: &mut Parts<impl Storage>,
    header: &Header,
) -> Result<(), StepError> {
    // A wiped disk has forgotten its acknowledgements, and must not pass for a survivor.
    if parts.registry().is_other_disk(header.from, header.disk) {
        return Err(Refusal::DiskLost { member: header.from }.into());
    }
    if header.epoch == parts.epoch() {
        parts.contacts.hear(header, parts.clock.now());
    }
    Ok(())
}

/// Whether this leader's sender is returning under an id whose disk is not on record. It may be from
/// another history, and its acknowledgements must not be booked to the id's new owner.
#[inline]
pub(crate) fn may_be_namesake(parts: &Parts<impl Storage>, header: &Header) -> bool {
    header.activity == Activity::Fenced
        && parts.is_leader()
        && parts.registry().member(header.from).is_some_and(|member| member.disk.is_none())
}

fn admits_own_line(parts: &Parts<impl Storage>) -> bool {
    let binary = &parts.settings.binary;
    parts.registry().admits(parts.id(), binary.line(), binary.follows())
}

/// Whether the sender is returning, and a count of lost writes has a use for its report.
fn awaits_report(parts: &Parts<impl Storage>, header: &Header) -> bool {
    header.activity == Activity::Fenced && parts.registry().wants_report(header.from, header.disk)
}

fn judge(parts: &Parts<impl Storage>, header: &Header) -> Result<(), Refusal> {
    let (registry, member) = (parts.registry(), header.from);
    if registry.is_other_disk(member, header.disk) {
        // One that returns with a history of its own did not lose its disk.
        let returns = header.activity == Activity::Fenced && header.epoch == parts.epoch();
        let was_counted = returns && registry.has_counted(member, header.disk);
        return Err(if was_counted {
            Refusal::IdTaken { member }
        } else {
            Refusal::DiskLost { member }
        });
    }
    if !parts.is_established() {
        return Ok(());
    }
    if registry.member(member).is_none() && registry.has_let_go(member) {
        // It is heard until it has reported what it lost.
        return if awaits_report(parts, header) {
            Ok(())
        } else {
            Err(Refusal::Retired { member })
        };
    }
    // A member that is replaying the log has a cluster version of the past, and cannot judge.
    if !registry.versions.confirmed || header.version_at > registry.versions.changed_at {
        return Ok(());
    }
    if !registry.admits(member, header.line, header.follows) && !may_know_next_line(parts, header) {
        return Err(registry.skew(member, &Binary::of_lines(header.line, header.follows)));
    }
    Ok(())
}

/// Which of two next lines is in use can change while the cluster version stays. A member that has
/// missed that would turn away everyone who could tell it. So it listens to a sender that has got
/// further, if it runs the line that both follow, or the sender's own.
fn may_know_next_line(parts: &Parts<impl Storage>, header: &Header) -> bool {
    let (registry, line) = (parts.registry(), parts.local.line);
    let is_ahead = header.activity == Activity::Committing || header.lineage.term > registry.term();
    let is_adjacent = header.line == line || header.follows == Some(line);
    is_ahead && is_adjacent && !parts.is_leader() && header.follows == registry.cluster_version()
}
