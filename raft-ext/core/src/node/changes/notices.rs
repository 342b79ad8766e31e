//! What a member asks of the registry for itself. It asks again until the registry shows it.

use crate::message::{Header, Signal};
use crate::node::parts::{Act, Parts};
use crate::node::storage::Storage;
use crate::registry::{Board, Op, Posting};
use crate::types::ProtocolLevel;

/// The first thing that the registry lacks about this member.
pub(super) fn due(parts: &Parts<impl Storage>) -> Option<Op> {
    let (member, binary, disk) = (parts.id(), &parts.settings.binary, parts.local.disk);
    if let Some(account) = parts.promises().account() {
        return Some(Op::Rejoin {
            member: parts.settings.member.clone(),
            binary: binary.clone(),
            disk,
            account,
        });
    }
    let registry = parts.registry();
    let own = registry.member(member).filter(|_| parts.raft.leader().is_some())?;
    let (card, posted) = (parts.settings.card.as_deref(), registry.card(member));
    if own.disk != Some(disk)
        || own.binary.as_ref() != Some(binary)
        || card != posted && super::leader_without_board(parts).is_none()
    {
        let (asked_at, board) = (parts.timeline.index(), Board::default());
        let posting = card.or(posted).map(|_| Posting { card: card.cloned(), asked_at, board });
        let posting = posting.map(Box::new);
        return Some(Op::Publish { member, binary: binary.clone(), disk, posting });
    }
    // The older binary must find nothing of the newer line, even after a crash.
    let lowered_at = registry.versions.lowered_at;
    let is_ready = registry.downgrade().is_some()
        && parts.durability.is_log_durable()
        && !parts.raft.holds_log_through(lowered_at);
    if is_ready && !own.downgrade_ready {
        return Some(Op::DowngradeReady { member, lowered_at });
    }
    let keys = parts.settings.published_keys();
    let is_due = registry.level() >= ProtocolLevel::TWO && own.keys.as_deref() != Some(keys);
    is_due.then(|| Op::PublishKeys { member, keys: keys.to_vec() })
}

/// Asks the sender of `header` to take this member back, if it is waiting for that.
pub(crate) fn ask_to_rejoin(parts: &mut Parts<impl Storage>, header: &Header) {
    if parts.local.standing().awaits_rejoin()
        && parts.may(Act::Replicate).is_ok()
        && parts.may_tell(header)
        && let Some(op) = due(parts)
    {
        parts.send(header.from, Signal::Propose { term: parts.raft.term(), op });
    }
}
