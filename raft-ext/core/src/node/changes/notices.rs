//! What a member asks of the registry for itself. It asks again until the registry shows it.

use crate::message::{Header, Signal};
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::registry::Op;
use crate::types::ProtocolLevel;

/// The first thing that the registry lacks about this member.
pub(super) fn due(replica: &Replica<impl Storage>) -> Option<Op> {
    let (member, binary, disk) = (replica.id(), &replica.settings.binary, replica.local.disk);
    if let Some(account) = replica.promises().account() {
        return Some(Op::Rejoin {
            member: replica.settings.member.clone(),
            binary: binary.clone(),
            disk,
            account,
        });
    }
    let registry = replica.registry();
    let own = registry.member(member).filter(|_| replica.leader().is_some())?;
    if own.disk != Some(disk) || own.binary.as_ref() != Some(binary) {
        return Some(Op::Publish { member, binary: binary.clone(), disk });
    }
    // The older binary must find nothing of the newer line, even after a crash.
    let lowered_at = registry.versions.lowered_at;
    let is_ready = registry.downgrade().is_some()
        && replica.durability.is_log_durable()
        && !replica.holds_log_through(lowered_at);
    if is_ready && !own.downgrade_ready {
        return Some(Op::DowngradeReady { member, lowered_at });
    }
    let keys = &replica.settings.published_keys;
    let is_due = registry.level() >= ProtocolLevel::TWO && own.keys.as_deref() != Some(keys);
    is_due.then(|| Op::PublishKeys { member, keys: keys.to_vec() })
}

/// Asks the sender of `header` to take this member back, if it is waiting for that.
pub(crate) fn ask_to_rejoin(replica: &mut Replica<impl Storage>, header: &Header) {
    if replica.standing().awaits_rejoin()
        && replica.check_active().is_ok()
        && replica.may_tell(header)
        && let Some(op) = due(replica)
    {
        replica.send(header.from, Signal::Propose { term: replica.term(), op });
    }
}
