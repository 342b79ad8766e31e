//! Hellos and their answers, by which a member passes the [`Gate`], vouches for
//! others, and finds out who it can reach.

use crate::emergency::Plan;
use crate::message::{Header, Signal};
use crate::node::event::Event;
use crate::node::health;
use crate::node::parts::{Gate, OwnLog, Parts, Standing, Wait, Witness};
use crate::node::storage::Storage;
use crate::types::{Epoch, MemberId, Rule};

/// Forgets what this member knew of its epoch, as a restart does.
pub(crate) fn reset_gate(parts: &mut Parts<impl Storage>) {
    forget_word(parts, may_be_given_up(parts) && Rule::RestartGate.holds());
}

/// The same, leaving the gate open or closed as told.
pub(crate) fn forget_word(parts: &mut Parts<impl Storage>, is_closed: bool) {
    let fresh = Gate::new(is_closed, parts.nonces.draw());
    change_gate(parts, |gate| *gate = fresh);
}

/// For a member that was elected or sealed in this run. Neither happens to one that was given up
/// while it was down, unless it makes a rival emergency of its own.
pub(crate) fn pass_gate(parts: &mut Parts<impl Storage>) {
    let me = parts.id();
    change_gate(parts, |gate| gate.take_word(vec![me]));
}

fn change_gate(parts: &mut Parts<impl Storage>, change: impl FnOnce(&mut Gate)) {
    let was_closed = parts.gate.is_closed();
    change(&mut parts.gate);
    if was_closed && !parts.gate.is_closed() {
        parts.emit(Event::GatePassed);
    }
}

/// Until its epoch's entry is applied, only this plan shows who the members are.
fn unapplied_plan(parts: &Parts<impl Storage>) -> Option<&Plan> {
    parts.promises().record.as_ref().filter(|_| !parts.is_established()).map(|r| r.plan())
}

/// Whether an emergency in another zone could leave this member out.
fn may_be_given_up(parts: &Parts<impl Storage>) -> bool {
    !parts.settings.operators().is_empty() && knows_other_zone(parts)
}

fn knows_other_zone(parts: &Parts<impl Storage>) -> bool {
    let spans_zones = match unapplied_plan(parts) {
        Some(plan) => plan.survivors().iter().any(|s| s.member.zone != parts.settings.member.zone),
        None => parts.registry().spans_zones(),
    };
    let mut future = parts.timeline.future();
    spans_zones || future.any(|(_, next)| next.epoch() == parts.epoch() && next.spans_zones())
}

/// The members that may have survived an emergency without this one, and have not answered it.
pub(crate) fn unanswered_members(parts: &Parts<impl Storage>) -> Vec<MemberId> {
    let mut members: Vec<_> =
        unapplied_plan(parts).into_iter().flat_map(Plan::survivor_ids).collect();
    for registry in parts.timeline.present_and_future() {
        let admitted = registry.admitted().filter(|_| registry.epoch() == parts.epoch());
        members.extend(admitted.map(|member| member.info.id));
    }
    members.retain(|id| *id != parts.id() && !parts.gate.has_answer_from(*id));
    members.sort_unstable();
    members.dedup();
    members
}

/// An open gate is not enough. Without a word, this member could not let another through.
fn wants_word(parts: &Parts<impl Storage>) -> bool {
    parts.gate.nonce().is_some() && may_be_given_up(parts)
}

/// A leader has a word, and may be the only one that does, so it is asked at once. The others hear
/// the hello too, since it is their only sign that this member has restarted.
pub(crate) fn ask_leader_for_word(parts: &mut Parts<impl Storage>) {
    if parts.raft.leader().is_some() && wants_word(parts) {
        say_hello(parts);
    }
}

/// A member that nobody leads asks around. That is how it learns that it was removed, fenced or
/// turned away, and how it passes the gate.
pub(crate) fn tick(parts: &mut Parts<impl Storage>) {
    let is_retry = parts.clock.is_every(Wait::Retry);
    if parts.gate.is_closed() && parts.clock.is_every(Wait::Heartbeat)
        || is_retry && (wants_word(parts) || health::asks_around(parts))
    {
        say_hello(parts);
    } else if is_retry && parts.is_leader() && parts.settings.announces_address {
        // A member that does not answer its leader may not know where to.
        for peer in parts.peers() {
            if !parts.liveness().answers(peer.id) {
                parts.send(peer.id, hello(parts));
            }
        }
    }
}

pub(crate) fn hello(parts: &Parts<impl Storage>) -> Signal {
    let sealed_for = parts.promises().seal().map(Plan::epoch);
    let sender = parts.settings.announces_address.then(|| parts.settings.member.clone());
    Signal::Hello { nonce: parts.gate.nonce().unwrap_or(0), sealed_for, sender }
}

pub(crate) fn say_hello(parts: &mut Parts<impl Storage>) {
    parts.broadcast(&hello(parts));
}

pub(crate) fn on_hello(
    parts: &mut Parts<impl Storage>,
    from: MemberId,
    nonce: u64,
    sealed_for: Option<Epoch>,
) {
    parts.contacts.note_seal(from, sealed_for);
    parts.contacts.note_run(from, nonce, parts.raft.committed(), parts.clock.now());
    // The plan that sealed this member may be giving up the one that asks.
    if parts.promises().seal().is_some() {
        return;
    }
    // One whose addition never commits could run through an emergency unseen, and no log would say
    // that it was removed.
    let is_admitted = || parts.registry().admitted().any(|member| member.info.id == parts.id());
    let is_member =
        parts.local.standing() == Standing::Member && (!parts.is_established() || is_admitted());
    let word = if is_member { parts.gate.word(parts.id()) } else { Vec::new() };
    // Entries that have come since the last `Ready` are not yet read, and may add a member.
    let needs_no_word = || {
        parts.raft.new_entries().is_empty()
            && (!knows_other_zone(parts) || unanswered_members(parts).is_empty())
    };
    let is_cleared = !word.is_empty() || is_member && !parts.gate.is_closed() && needs_no_word();
    let (voucher, relays) = (word.first().copied(), word.into_iter().skip(1).collect());
    let (gated, (last_term, last_index)) = (!is_cleared, parts.raft.position());
    parts.send(from, Signal::Greeting { nonce, gated, voucher, relays, last_term, last_index });
}

/// Takes an answer to a hello, from a member whose log ends at `position`.
pub(crate) fn on_greeting(
    parts: &mut Parts<impl Storage>,
    header: &Header,
    nonce: u64,
    (word, is_cleared): (Vec<MemberId>, bool),
    position: (u64, u64),
) {
    let id = header.from;
    parts.contacts.note_greeting(id, parts.clock.now());
    // An answer to an earlier run may be from before an emergency.
    if parts.gate.nonce() != Some(nonce) {
        return;
    }
    let end = parts.timeline.projected(u64::MAX);
    // A namesake from another history must not answer for the id's owner.
    if end.is_other_disk(id, header.disk) {
        return;
    }
    let is_up_to_date = position >= parts.raft.position();
    let is_in_other_zone =
        end.member(id).is_some_and(|m| m.info.zone != parts.settings.member.zone);
    let log = OwnLog {
        members: &unanswered_members(parts),
        // What an earlier epoch says of a member is undone by the entry that begins this one.
        removed: if end.epoch() == parts.epoch() { end.retired() } else { &[] },
        is_empty: parts.raft.last_index() == 0,
    };
    let witness = Witness { id, word, is_cleared, is_up_to_date, is_in_other_zone };
    change_gate(parts, |gate| gate.hear(witness, &log));
}
