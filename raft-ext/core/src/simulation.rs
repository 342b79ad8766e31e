//! What the simulator needs from the inside of a node. None of it is part of the stable interface.

use raft::eraftpb::{Entry, Message};

use crate::emergency::{LoggedChange, Report, Verdict, decision};
use crate::message::{Envelope, Signal};
use crate::node::Node;
use crate::node::storage::Storage;
use crate::registry::{Change, Kind, Op, Registry, control};
use crate::types::{ClusterId, Epoch, MemberId, ReleaseLine, Windows};

/// Makes every registry on this thread remember at most this many terms and emergencies.
pub fn set_windows(terms: usize, emergencies: usize) {
    let Windows { spans, audited } = Windows::FULL;
    crate::types::limits::WINDOWS
        .set(Windows { spans: terms.clamp(1, spans), audited: emergencies.clamp(1, audited) });
}

/// How many terms a registry on this thread counts by.
pub fn term_window() -> usize {
    Windows::get().spans
}

/// The removed members whose votes some leader may still count.
pub fn leaving_voters(registry: &Registry) -> impl Iterator<Item = MemberId> {
    registry.retired().iter().copied().filter(|id| !registry.has_let_go(*id))
}

/// Lets a `RawNode`'s message travel among envelopes.
pub fn bare_envelope(message: Message) -> Envelope {
    Envelope::of_bare(ClusterId(0), ReleaseLine::new(0, 0), message)
}

/// The epoch of the emergency whose record an envelope carries. It need not be the sender's.
pub fn record_in(envelope: &Envelope) -> Option<Epoch> {
    match envelope.signal.as_deref()? {
        Signal::Record { record, .. } => Some(record.epoch()),
        _ => None,
    }
}

/// The change that an entry holds, if it was asked for with `Node::propose_change`.
pub fn change_in(entry: &Entry) -> Option<Change> {
    let Kind::Control(control) = control::classify(entry).ok()? else { return None };
    let Op::Requested { change, .. } = control.op else { return None };
    Some(change)
}

/// The changes that an entry reports as lost.
pub fn lost_changes_in(entry: &Entry) -> Vec<LoggedChange> {
    let Ok(Kind::Control(control)) = control::classify(entry) else { return Vec::new() };
    control.op.lost_changes().to_vec()
}

/// If an entry reports lost writes, a test of whether it names one by its term that a history holds.
/// The test takes that history's registry at some index, and the index.
pub fn lost_writes_in(entry: &Entry) -> Option<impl Fn(&Registry, u64) -> bool + use<>> {
    let Kind::Control(control) = control::classify(entry).ok()? else { return None };
    let runs = Some(control.op.losses().to_vec()).filter(|runs| !runs.is_empty())?;
    Some(move |registry: &Registry, index| {
        let term = registry.spans.last().map(|span| (span.plan, span.term));
        let held = registry.writes_through(index);
        runs.iter().any(|run| Some((run.plan, run.term)) == term && run.after < held)
    })
}

/// What would be decided if some members were sealed now.
pub struct Decision<'a> {
    /// Those members.
    pub survivors: &'a [MemberId],
    /// The one whose log would be kept.
    pub source: MemberId,
    /// The verdict on their logs.
    pub verdict: Verdict,
}

/// Shows `judge` the decision for each set of `nodes` that has one, until it finds fault.
pub fn for_each_decision<'a, S: Storage + 'a, E>(
    nodes: impl Iterator<Item = &'a Node<S>>,
    mut judge: impl FnMut(Decision) -> Result<(), E>,
) -> Result<(), E> {
    let mut reports = nodes.filter_map(Node::report_now).collect();
    for_each_subset(&mut reports, &mut Vec::new(), &mut |sealed| {
        let Some(coordinator) = sealed.first().map(Report::id) else { return Ok(()) };
        let Ok(source) = decision::choose_source(sealed, coordinator) else { return Ok(()) };
        let verdict = decision::grounds(sealed, source, None).verdict();
        let survivors: Vec<_> = sealed.iter().map(Report::id).collect();
        judge(Decision { survivors: &survivors, source: source.id(), verdict })
    })
}

fn for_each_subset<T, E>(
    open: &mut Vec<T>,
    chosen: &mut Vec<T>,
    visit: &mut impl FnMut(&[T]) -> Result<(), E>,
) -> Result<(), E> {
    let Some(next) = open.pop() else { return visit(chosen) };
    for_each_subset(open, chosen, visit)?;
    chosen.push(next);
    for_each_subset(open, chosen, visit)?;
    open.extend(chosen.pop());
    Ok(())
}

/// Whether an entry is a step of the registry.
pub fn is_control(entry: &Entry) -> bool {
    control::is_reserved(&entry.context) && matches!(control::classify(entry), Ok(Kind::Control(_)))
}

/// The epoch that a witness names, and the term and index that it calls committed.
pub fn cited_by(witness: &crate::ClaimWitness) -> (crate::Epoch, (u64, u64)) {
    (witness.epoch, (witness.committed_term, witness.committed_index))
}
