//! The way of an envelope from the node to the host. It may be delayed, dropped or repeated here, as
//! on any network, but never changed.

use std::time::Instant;

use super::appends::Appends;
use super::commit_news::CommitNews;
use super::context::Context;
use super::host::Host;
use crate::{Envelope, MemberId};

pub struct Outbound {
    commit_news: CommitNews,
    appends: Appends,
    /// These cannot leave without their state.
    snapshots: Vec<Envelope>,
}

impl Outbound {
    pub fn new(window: u64) -> Self {
        let (commit_news, snapshots) = Default::default();
        Self { commit_news, appends: Appends::new(window), snapshots }
    }

    pub fn note_arrival(&mut self, envelope: &Envelope, now: Instant) {
        self.appends.note_answer(envelope, now);
        self.commit_news.note_arrival(envelope, now);
    }

    pub fn note_loss(&mut self, to: MemberId) {
        self.appends.note_loss(to);
    }

    pub fn tick(&mut self, cx: &Context) {
        self.appends.tick(cx.node.term(), |id| cx.node.registry().member(id).is_some());
        self.commit_news.tick();
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.commit_news.next_due()
    }

    pub fn take_snapshots(&mut self) -> impl Iterator<Item = Envelope> {
        self.snapshots.drain(..)
    }

    pub fn send<M>(&mut self, envelopes: Vec<Envelope>, cx: &mut Context, host: &mut impl Host<M>) {
        for envelope in envelopes {
            if envelope.snapshot().is_some() {
                self.snapshots.push(envelope);
            } else if let Some(envelope) = self.commit_news.screen(envelope, cx.now) {
                self.pace(envelope, cx, host);
            }
        }
    }

    /// Sends the news of commits that is due.
    pub fn flush<M>(&mut self, cx: &mut Context, host: &mut impl Host<M>) {
        while let Some(news) = self.commit_news.pop_due(cx.now) {
            self.pace(news, cx, host);
        }
        host.flush();
    }

    fn pace<M>(&mut self, envelope: Envelope, cx: &mut Context, host: &mut impl Host<M>) {
        let (to, outline) = (envelope.to(), cx.log().outline());
        let passage = self.appends.screen(envelope, cx.now, |index| outline.bytes_after(index));
        if passage.is_lost {
            // raft-rs then goes back to the last entry acknowledged, and stops reading ahead.
            cx.node.report_unreachable(to);
        }
        passage.leaves.into_iter().for_each(|envelope| host.send(envelope));
    }
}
