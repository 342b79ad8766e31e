//! A network that can be cut, filtered, held and replayed.

use std::collections::{BTreeSet, VecDeque};

use raft_ext::raft::SnapshotStatus;
use raft_ext::raft::eraftpb::Message;
use raft_ext::raft::eraftpb::MessageType::{MsgAppend, MsgPropose};
use raft_ext::{Envelope, Epoch, Refusal, StepError};

use super::Cluster;
use crate::check::Seen;
use crate::{Command, Core, Detail};

/// What a filter does with an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Leave it to the next filter, and then deliver it.
    Deliver,
    /// Lose it.
    Drop,
    /// Keep it in [`Cluster::held`].
    Hold,
    /// Deliver it, and keep a copy in [`Cluster::held`].
    Copy,
}

/// Names a filter, so that it can be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter(u64);

type Rule = Box<dyn FnMut(&Envelope) -> Fate>;

#[derive(Default)]
pub(super) struct Network {
    in_flight: VecDeque<Envelope>,
    held: Vec<Envelope>,
    cuts: BTreeSet<(u64, u64)>,
    filters: Vec<(Filter, Rule)>,
    filters_made: u64,
}

/// What the checkers need to know of an envelope, and of its recipient before stepping it.
pub(super) struct Arrival {
    epoch: Epoch,
    record: Option<Epoch>,
    /// The first operation in a proposal, the term that it is for, and where the recipient's log ends.
    forwarded: Option<(u64, u64, u64)>,
    /// The message's term and index.
    news: Option<(u64, u64)>,
    /// An append's commit index, and the last term and index of the recipient's log.
    append: Option<(u64, (u64, u64))>,
}

impl Arrival {
    pub fn of(envelope: &Envelope, recipient: &dyn Core) -> Self {
        let of_kind = |kind| envelope.raft_message().filter(|message| message.msg_type == kind);
        Self {
            epoch: envelope.epoch(),
            record: raft_ext::simulation::record_in(envelope),
            forwarded: of_kind(MsgPropose).and_then(|proposal| {
                let op = Command::decode(&proposal.entries.first()?.data)?.op;
                Some((op, proposal.log_term, recipient.status().last_index))
            }),
            news: envelope.raft_message().map(|message| (message.term, message.index)),
            append: of_kind(MsgAppend).and_then(|one| Some((one.commit, recipient.stance()?.log))),
        }
    }
}

impl Cluster {
    /// Loses whatever `from` sends to `to`, including what is in flight.
    pub fn cut(&mut self, from: u64, to: u64) {
        self.note(format_args!("m{from} cannot reach m{to}"));
        self.network.cuts.insert((from, to));
    }

    /// Cuts every link between the two sides, both ways.
    pub fn partition(&mut self, left: &[u64], right: &[u64]) {
        self.note(format_args!("{left:?} and {right:?} are cut apart"));
        for &a in left {
            self.network.cuts.extend(right.iter().flat_map(|&b| [(a, b), (b, a)]));
        }
    }

    /// Cuts a member off from all others that exist now.
    pub fn isolate(&mut self, id: u64) {
        let mut others = self.ids();
        others.retain(|&other| other != id);
        self.partition(&[id], &others);
    }

    /// Cuts two zones apart.
    pub fn cut_zones(&mut self, left: &str, right: &str) {
        self.partition(&self.zone(left), &self.zone(right));
    }

    /// Mends the link between two members, both ways.
    pub fn reconnect(&mut self, a: u64, b: u64) {
        self.mend(&[a], &[b]);
    }

    /// Mends every link between the two sides.
    pub fn mend(&mut self, left: &[u64], right: &[u64]) {
        self.note(format_args!("{left:?} and {right:?} are reconnected"));
        let crosses = |a, b| left.contains(&a) && right.contains(&b);
        self.network.cuts.retain(|&(a, b)| !crosses(a, b) && !crosses(b, a));
    }

    /// Mends every link. Filters stay.
    pub fn heal(&mut self) {
        if !std::mem::take(&mut self.network.cuts).is_empty() {
            self.note(format_args!("the network heals"));
        }
    }

    pub(crate) fn connects(&self, from: u64, to: u64) -> bool {
        !self.network.cuts.contains(&(from, to))
    }

    /// Shows `rule` each envelope about to cross an uncut link to a running member. The first
    /// filter that does not say [`Fate::Deliver`] decides.
    pub fn intercept(&mut self, rule: impl FnMut(&Envelope) -> Fate + 'static) -> Filter {
        self.network.filters_made += 1;
        let filter = Filter(self.network.filters_made);
        self.network.filters.push((filter, Box::new(rule)));
        filter
    }

    pub(super) fn intercept_first(
        &mut self,
        rule: impl FnMut(&Envelope) -> Fate + 'static,
    ) -> Filter {
        let filter = self.intercept(rule);
        self.network.filters.rotate_right(1);
        filter
    }

    /// Removes one filter. What it held stays held.
    pub fn remove_filter(&mut self, filter: Filter) {
        self.network.filters.retain(|(other, _)| *other != filter);
    }

    /// Removes every filter.
    pub fn clear_filters(&mut self) {
        self.network.filters.clear();
    }

    /// What filters have held or copied.
    pub fn held(&self) -> &[Envelope] {
        &self.network.held
    }

    /// Takes what is held, to deliver it by hand or not at all.
    pub fn take_held(&mut self) -> Vec<Envelope> {
        std::mem::take(&mut self.network.held)
    }

    /// Delivers what is held, ignoring cuts and filters, and settles.
    pub fn release_held(&mut self) {
        for envelope in self.take_held() {
            self.deliver(envelope).ok();
        }
        self.settle();
    }

    /// What has been sent and not yet delivered, oldest first.
    pub fn in_flight(&self) -> impl Iterator<Item = &Envelope> {
        self.network.in_flight.iter()
    }

    /// Takes everything in flight off the network.
    pub fn take_in_flight(&mut self) -> Vec<Envelope> {
        self.network.in_flight.drain(..).collect()
    }

    pub(crate) fn next_in_flight(&mut self) -> Option<Envelope> {
        self.network.in_flight.pop_front()
    }

    pub(super) fn send(&mut self, id: u64, envelopes: Vec<Envelope>) {
        for envelope in envelopes {
            self.observe(id, Seen::Sent(&envelope));
            self.network.in_flight.push_back(envelope);
        }
    }

    pub(super) fn transmit_next(&mut self) -> bool {
        self.next_in_flight().map(|envelope| self.transmit(envelope)).is_some()
    }

    /// Delivers an envelope if cuts and filters let it through.
    pub(crate) fn transmit(&mut self, envelope: Envelope) {
        let (from, to) = (envelope.from().0, envelope.to().0);
        if !self.connects(from, to) || !self.is_alive(to) {
            return self.lose(&envelope);
        }
        let mut fates = self.network.filters.iter_mut().map(|(_, rule)| rule(&envelope));
        match fates.find(|&fate| fate != Fate::Deliver) {
            Some(Fate::Drop) => return self.lose(&envelope),
            Some(Fate::Hold) => return self.network.held.push(envelope),
            Some(Fate::Copy) => self.network.held.push(envelope.clone()),
            Some(Fate::Deliver) | None => {}
        }
        let Some(envelope) = self.squeeze(envelope) else { return };
        // An error only says why the node dropped the envelope, which a network may do anyway.
        self.deliver(envelope).ok();
    }

    /// Steps an envelope into its recipient, if that is up, ignoring cuts and filters.
    pub fn deliver(&mut self, envelope: Envelope) -> Result<(), StepError> {
        let to = envelope.to().0;
        // The old binary cannot read an envelope.
        if !(self.is_up(to) || self.runs_old_binary(to) && envelope.is_bare()) {
            self.lose(&envelope);
            return Ok(());
        }
        self.note_delivery(&envelope);
        if self.is_whole() {
            self.deliver_whole(envelope);
            return Ok(());
        }
        self.report_snapshot(&envelope, SnapshotStatus::Finish);
        if let Some(message) = envelope.raft_message().filter(|_| envelope.is_bare()) {
            return self.deliver_bare(message.clone());
        }
        let arrival = Arrival::of(&envelope, self.core(to));
        let result = self.node_mut(to).step(envelope);
        self.see_step(to, None, arrival, &result);
        result
    }

    /// Shows the checkers what came of an envelope. A whole member's driver has `lent` its node.
    pub(super) fn see_step(
        &mut self,
        to: u64,
        lent: Option<&dyn Core>,
        Arrival { epoch, record, forwarded, news, append }: Arrival,
        result: &Result<(), StepError>,
    ) {
        let Self { members, auditor, .. } = self;
        let node = lent.unwrap_or_else(|| members[&to].process.as_ref().expect("up").body.core());
        // A leader's log can grow by its own hand, as when the envelope ends its bare phase.
        if let Some((told, before)) = append.filter(|_| !node.is_leader())
            && let Some(after) = node.stance().filter(|after| after.log != before)
        {
            auditor.observe(to, Seen::Appended { told, last: after.log.1, commit: after.commit });
        }
        if let Some((op, term, last_index)) = forwarded.filter(|_| result.is_ok()) {
            let appended = node.status().last_index > last_index;
            auditor.observe(to, Seen::Forwarded { op, term, appended });
        }
        if let Some((term, after)) = news.filter(|_| *result == Err(Refusal::Unreadable.into())) {
            auditor.observe(to, Seen::Unreadable { term, after, status: &node.status() });
        }
        // A node that is writing its way into an epoch reads nothing until that is durable.
        let unread = matches!(result, Err(StepError::Refused(Refusal::Busy)));
        if let Some(record) = record.filter(|_| epoch != node.epoch() && !unread) {
            auditor.observe(to, Seen::ToldOf { epoch, record, status: &node.status() });
        }
        self.check_node(to, lent);
        if let Err(error) = result {
            self.timeline.note(Detail::Messages, self.now, format_args!("    dropped: {error}"));
        }
    }

    fn deliver_bare(&mut self, message: Message) -> Result<(), StepError> {
        let to = message.to;
        if self.runs_old_binary(to) {
            self.step_old_binary(to, message);
            return Ok(());
        }
        let result = self.node_mut(to).step_bare(message);
        self.check_invariants(to);
        result
    }

    pub(crate) fn lose(&mut self, envelope: &Envelope) {
        if self.is_whole() {
            return self.lose_whole(envelope);
        }
        self.report_snapshot(envelope, SnapshotStatus::Failure);
    }

    fn report_snapshot(&mut self, envelope: &Envelope, status: SnapshotStatus) {
        let from = envelope.from().0;
        if envelope.snapshot().is_none() {
            return;
        }
        if let Some(old) = self.old_process(from) {
            old.raw.report_snapshot(envelope.to().0, status);
        } else if self.is_up(from) {
            self.node_mut(from).report_snapshot(envelope.to(), status);
        }
    }

    fn note_delivery(&mut self, envelope: &Envelope) {
        if !self.timeline.shows(Detail::Messages) {
            return;
        }
        let (from, to, kind) = (envelope.from().0, envelope.to().0, envelope.kind());
        let fields = envelope.raft_message().map_or_else(String::new, |m| {
            let (count, rejects) = (m.entries.len(), if m.reject { ", rejects" } else { "" });
            let (term, index, commit) = (m.term, m.index, m.commit);
            format!(", term {term}, index {index}, commit {commit}, {count} entries{rejects}")
        });
        self.note(format_args!("  m{from} > m{to} {kind} in {}{fields}", envelope.epoch()));
    }
}
