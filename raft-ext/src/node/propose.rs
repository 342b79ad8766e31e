//! The application's proposals, and whether this member can take any.

use bytes::Bytes;
use raft::eraftpb::{Entry, Message, MessageType};

use super::Node;
use crate::control::{self, Kind};
use crate::limits::{MAX_ENTRY_BYTES, MAX_FRAME_ENTRIES};
use crate::{CommitRule, Refusal, ReleaseLine, Storage};

impl<S: Storage> Node<S> {
    /// Whether this member takes reads and writes at present, and if not, why.
    #[inline]
    pub fn availability(&self) -> Result<(), Refusal> {
        self.check_in_service()?;
        if self.is_stalled(self.durability.pace()) {
            return Err(Refusal::DiskStalled { member: self.id() });
        }
        match self.leader() {
            Some(leader) => self.check_leader(leader),
            None if self.is_other_zone_silent() => Err(Refusal::ZoneUnreachable),
            None if self.gate.is_closed() => Err(Refusal::Gated),
            None => Err(Refusal::NoLeader),
        }
    }

    /// A returning member follows the log, but serves nothing until it has been taken back.
    #[inline]
    pub(super) fn check_in_service(&self) -> Result<(), Refusal> {
        self.halt()?;
        self.local.fenced_by().map_or(Ok(()), |epoch| Err(Refusal::Fenced { epoch }))
    }

    #[cold]
    fn is_other_zone_silent(&self) -> bool {
        let layout = &self.registry().layout;
        let mut others =
            layout.voters().filter(|voter| voter.zone != self.settings.member.zone).peekable();
        let is_silent =
            |id| self.contacts.get(id).is_none_or(|contact| !self.is_fresh(contact.heard));
        let needs_them = layout.rule == CommitRule::CrossZone
            && others.peek().is_some()
            && self.is_established();
        needs_them && self.is_leadership_old() && others.all(|voter| is_silent(voter.id))
    }

    /// Proposes an entry. As in raft-rs, `Ok` does not mean that it will commit: look for
    /// `context` among the committed entries. It takes effect at most once. If the leader turns it
    /// down, it ends with [`Event::ProposalRefused`](crate::Event::ProposalRefused).
    #[inline]
    pub fn propose(
        &mut self,
        context: impl Into<Bytes>,
        data: impl Into<Bytes>,
    ) -> Result<(), Refusal> {
        self.submit(vec![entry(context.into(), data.into())?])
    }

    /// Proposes several entries, each a context and its data, at the cost of one. A refusal is of all.
    ///
    /// The leader appends all of them, in order and side by side. As always in Raft, a change of
    /// leader can leave only the first few committed.
    pub fn propose_batch(
        &mut self,
        entries: impl IntoIterator<Item = (Bytes, Bytes)>,
    ) -> Result<(), Refusal> {
        let entries = entries.into_iter();
        let mut batch = Vec::with_capacity(entries.size_hint().0.min(MAX_FRAME_ENTRIES));
        for (context, data) in entries {
            batch.push(entry(context, data)?);
        }
        if batch.is_empty() { self.availability() } else { self.submit(batch) }
    }

    /// Proposes an entry that only a binary of `line` or later understands.
    ///
    /// If a downgrade gets ahead of it, it is void on every member: it is handed out empty, with
    /// an [`Event::EntryVoided`](crate::Event::EntryVoided).
    pub fn propose_gated(
        &mut self,
        line: ReleaseLine,
        context: impl Into<Bytes>,
        data: impl Into<Bytes>,
    ) -> Result<(), Refusal> {
        self.availability()?;
        if !self.may_append(line) {
            return Err(Refusal::LineInactive { line });
        }
        let plain = entry(context.into(), data.into())?;
        let gated = Entry { context: control::gate(line, &plain.context), ..plain };
        self.submit(vec![check_size(gated)?])
    }

    #[inline]
    fn submit(&mut self, entries: Vec<Entry>) -> Result<(), Refusal> {
        self.availability()?;
        let mut message = Message {
            msg_type: MessageType::MsgPropose,
            from: self.id().0,
            entries: entries.into(),
            ..Default::default()
        };
        if !self.is_leader() {
            self.issue_ticket(&mut message)?;
        }
        self.raw.raft.step(message).map_err(|_| Refusal::Busy)
    }

    /// No entry of the newer line may follow a downgrade in the log: a member is ready once it has
    /// dropped the log up to there.
    fn may_append(&self, line: ReleaseLine) -> bool {
        let is_at_stake =
            Some(line) == self.registry().cluster_version() && self.ledger.has_pending_downgrade();
        self.is_active(line) && !is_at_stake
    }

    /// Empties the forwarded entries that came too late, so that their proposers learn of it.
    pub(super) fn void_inactive(&self, proposal: &mut Message) {
        for entry in
            proposal.entries.iter_mut().filter(|entry| control::is_reserved(&entry.context))
        {
            if let Ok(Kind::Gated { line, context }) = control::classify(entry)
                && !self.may_append(line)
            {
                *entry = control::void(line, &context);
            }
        }
    }
}

#[inline]
fn entry(context: Bytes, data: Bytes) -> Result<Entry, Refusal> {
    if control::is_reserved(&context) {
        return Err(Refusal::ReservedContext);
    }
    check_size(Entry { context, data, ..Default::default() })
}

#[inline]
fn check_size(entry: Entry) -> Result<Entry, Refusal> {
    match entry.context.len() + entry.data.len() {
        size if size > MAX_ENTRY_BYTES => {
            Err(Refusal::TooLarge { size: size as u64, limit: MAX_ENTRY_BYTES as u64 })
        }
        _ => Ok(entry),
    }
}
