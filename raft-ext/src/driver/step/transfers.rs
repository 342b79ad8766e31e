//! Sends snapshots, and sets the pace at which members catch up.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use raft::SnapshotStatus;

use super::context::Context;
use super::host::Host;
use crate::driver::job::Outgoing;
use crate::driver::throttle::WriteLoad;
use crate::store::StoreError;
use crate::{Envelope, MemberId};

#[derive(Default)]
pub struct Transfers {
    sending: Vec<Sending>,
    load: WriteLoad,
}

/// Dropping it breaks the transfer off. So a member that stops leaves none waiting for its limit.
struct Sending {
    to: MemberId,
    term: u64,
    /// Shared with the transfer for as long as that lasts.
    abandoned: Arc<AtomicBool>,
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.abandoned.store(true, Relaxed);
    }
}

impl Transfers {
    /// Sets how fast snapshots and old entries may leave, from the writes up to `last_change`.
    pub fn tick(&mut self, last_change: u64, cx: &Context) {
        // Its receiver would ignore a snapshot from an earlier term.
        self.sending.retain(|s| s.term == cx.node.term() && Arc::strong_count(&s.abandoned) > 1);
        let (options, members) = (&cx.shared.options, cx.node.registry().members().len());
        let bytes_since = |index| cx.log().outline().bytes_between(index, last_change);
        self.load.sample(last_change, bytes_since, (cx.now, options.tick));
        cx.log().throttle().set_limit(self.load.limit(options.catch_up_rate, members, cx.now));
    }

    pub fn abandon(&mut self, to: MemberId) {
        self.sending.retain(|sending| sending.to != to);
    }

    /// Says whether the stored snapshot has left with the envelope.
    pub fn send<M>(
        &mut self,
        envelope: Envelope,
        cx: &mut Context,
        host: &mut impl Host<M>,
    ) -> Result<bool, StoreError> {
        let (to, stored) = (envelope.to(), cx.log().stored_snapshot().zip(envelope.snapshot()));
        let Some((stored, _)) = stored.filter(|(stored, sent)| stored.is_of(sent)) else {
            // It was replaced while its message waited. The node will offer the new one.
            cx.node.report_snapshot(to, SnapshotStatus::Failure);
            return Ok(false);
        };
        let (throttle, abandoned) = (cx.log().throttle().sibling(cx.now), Arc::default());
        let state = cx.shared.read_state(stored, Some(to))?;
        self.sending.push(Sending { to, term: cx.node.term(), abandoned: Arc::clone(&abandoned) });
        host.send_snapshot(envelope, Outgoing { to, state, throttle, abandoned });
        Ok(true)
    }
}
