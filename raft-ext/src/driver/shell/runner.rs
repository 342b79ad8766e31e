//! A member with its mailbox, for whoever has a thread and a clock to run it by.

use std::sync::Arc;
use std::time::Instant;

use super::mailbox::Mailbox;
use crate::driver::error::guarded;
use crate::driver::job::Notice;
use crate::driver::log::Log;
use crate::driver::step::host::Host;
use crate::driver::step::input::{Input, Now};
use crate::driver::step::member::Member;
use crate::driver::step::opening;
use crate::driver::{Options, StartFailure, StateMachine, StopReason};
use crate::store::Store;
use crate::{Config, Node};

/// However busy the member is, it ticks and hands on its work after this many inputs.
const INPUTS_PER_STEP: usize = 4096;

pub struct Runner<M: StateMachine> {
    member: Member<M>,
    mailbox: Arc<Mailbox<M>>,
    /// Empty between steps, and kept for their room.
    inputs: Vec<Input<M>>,
    notices: Vec<Notice<M>>,
}

impl<M: StateMachine> Runner<M> {
    /// `config.seed` must differ from that of every other run, of any member.
    pub fn open(
        config: &Config,
        options: Options,
        store: Arc<dyn Store>,
        machine: M,
        now: Now,
    ) -> Result<Self, StartFailure> {
        let (cx, applier) = opening::open(config, options, store, machine, now)?;
        let mailbox = Arc::new(Mailbox::new(cx.shared.clone()));
        let member = Member::new(cx, applier, config.seed);
        Ok(Self { member, mailbox, inputs: Vec::new(), notices: Vec::new() })
    }

    pub fn mailbox(&self) -> &Arc<Mailbox<M>> {
        &self.mailbox
    }

    pub fn node(&self) -> &Node<Log> {
        &self.member.cx.node
    }

    #[cfg(feature = "simulation")]
    pub fn node_mut(&mut self) -> &mut Node<Log> {
        &mut self.member.cx.node
    }

    /// A handle that starts no thread and waits for none.
    #[cfg(feature = "simulation")]
    pub fn handle(&self) -> crate::driver::Handle<M> {
        crate::driver::Handle::new(self.mailbox.clone(), None, None)
    }

    /// When the next turn is due if nothing comes. `None` if that is at once.
    pub fn idle_until(&self) -> Option<Instant> {
        self.member.idle_until().filter(|_| !self.mailbox.queue.has_items())
    }

    /// The same, whatever is queued.
    pub(super) fn due(&self) -> Option<Instant> {
        self.member.idle_until()
    }

    pub(super) fn has_more_to_write(&self) -> bool {
        self.member.has_more_to_write()
    }

    /// One step, on what has queued up. After an error, call [`stop`](Self::stop).
    pub fn turn(&mut self, now: Now, host: &mut impl Host<M>) -> Result<(), StopReason> {
        self.mailbox.queue.take(INPUTS_PER_STEP, &mut self.inputs, &mut self.notices);
        guarded(|| self.member.step(now, self.inputs.drain(..), self.notices.drain(..), host))?
    }

    /// Answers every request that is queued or under way, and ends the subscriptions.
    pub fn stop(self, reason: &StopReason, host: &mut impl Host<M>) {
        self.mailbox.close();
        // The member has stopped already, so a panic here has nothing to add.
        let _ = guarded(|| self.member.stop(reason, host));
        self.mailbox.shared.feeds.close();
    }
}
