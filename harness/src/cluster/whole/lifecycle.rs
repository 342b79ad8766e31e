//! How a whole member's process starts, and the ways in which it ends.

use std::sync::Arc;

use raft_ext::driver::simulation::Runner;
use raft_ext::driver::{StartFailure, StopReason};
use raft_ext::store::{Store, StoreError};
use raft_ext::{Config, StartError};

use super::turn::Surroundings;
use super::{Clock, Guest, Whole};
use crate::check::Seen;
use crate::cluster::{Body, Process};
use crate::{Cluster, Image, Incident, Stage};

/// What ends a process from outside, at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The page cache stays.
    Kill,
    PowerCut,
}

impl Cluster {
    /// If it is the disk that keeps it from starting, the member stays down for its supervisor.
    pub(in crate::cluster) fn start_whole(
        &mut self,
        id: u64,
        config: &Config,
    ) -> Result<(), StartError> {
        let clock = Clock::new(self.shell().options.tick);
        let (runner, store) = match self.open(id, config, clock) {
            Ok(opened) => opened,
            Err(failure) => return self.fail_to_start(id, failure),
        };
        self.note(format_args!("m{id} starts on {}", config.binary));
        self.read_disk(id, Some(store.clone()));
        let epoch = runner.node().epoch();
        self.observe(id, Seen::Started { config, epoch });
        self.see_restore(id, Some(epoch));
        let (applied, digest) = self.machine(id, |machine| (machine.applied, machine.digest));
        if let Some(registry) = runner.node().registry_at(applied) {
            self.observe(id, Seen::Reopened { registry, digest });
        }
        let mut whole = Whole {
            handle: runner.handle(),
            mailbox: runner.mailbox().clone(),
            runner: None,
            store,
            clock,
            jobs: Vec::new(),
            outgoing: Vec::new(),
            pending: Vec::new(),
            has_voided: false,
            arrival: None,
            handed: Default::default(),
            written: Image::default(),
        };
        whole.follow(runner.node().store());
        whole.runner = Some(runner);
        let member = self.member_mut(id);
        (member.binary, member.exclusion) = (config.binary.clone(), None);
        member.process = Some(Box::new(Process::new(Body::Whole(Box::new(whole)))));
        self.check_invariants(id);
        Ok(())
    }

    fn open(
        &mut self,
        id: u64,
        config: &Config,
        clock: Clock,
    ) -> Result<(Runner<Guest>, Arc<dyn Store>), StartFailure> {
        let (options, now) = (self.shell().options.clone(), clock.read(self.now));
        let hardware = self.hardware(id);
        let store: Arc<dyn Store> = Arc::new(hardware.drive.open_store()?);
        Ok((Runner::open(config, options, store.clone(), hardware.guest.clone(), now)?, store))
    }

    fn fail_to_start(&mut self, id: u64, failure: StartFailure) -> Result<(), StartError> {
        self.note(format_args!("m{id} does not start: {failure}"));
        let result = match failure {
            StartFailure::Node(error) => Err(error),
            StartFailure::Store(error) if self.is_disks_fault(id, &error) => {
                self.incidents.push(Incident::StartFailed);
                self.exited.push(id);
                Ok(())
            }
            _ => panic!("m{id} does not start on its own disk: {failure}"),
        };
        let ending = self.halt_of(id).unwrap_or(Ending::Kill);
        self.leave_disk(id, ending);
        self.inspect(id, None, None);
        result
    }

    /// No fault of this disk is a reason to call the data corrupt.
    fn is_disks_fault(&mut self, id: u64, error: &StoreError) -> bool {
        let drive = self.drive(id);
        drive.has_halted() || drive.has_failed() && matches!(error, StoreError::Io(_))
    }

    /// The members that have ended with no word from the cluster, for a supervisor to start again.
    pub(crate) fn take_exited(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.exited)
    }

    /// Has the member's process, or a later one, end after this many more writes and syncs.
    pub(crate) fn halt_after(&mut self, id: u64, calls: u64, ending: Ending) {
        self.note(format_args!("m{id} will meet a {ending:?} after {calls} calls to its disk"));
        self.drive(id).halt_after(calls);
        self.hardware(id).halts_for_power = ending == Ending::PowerCut;
    }

    fn halt_of(&mut self, id: u64) -> Option<Ending> {
        let hardware = self.hardware(id);
        let ending = if hardware.halts_for_power { Ending::PowerCut } else { Ending::Kill };
        hardware.drive.has_halted().then_some(ending)
    }

    pub(super) fn end_if_halted(&mut self, id: u64) -> bool {
        let Some(ending) = self.halt_of(id) else { return false };
        self.end_whole(id, ending);
        self.exited.push(id);
        true
    }

    /// Ends a running member, whose disk first takes this many calls of the write that is waiting.
    pub(crate) fn interrupt(&mut self, id: u64, calls: u64, ending: Ending) {
        self.halt_after(id, calls, ending);
        self.run_job(id, Stage::Disk);
        self.drive(id).call_off_halt();
        self.exited.retain(|&other| other != id);
        if self.is_up(id) {
            self.end_whole(id, ending);
        }
    }

    /// Asks the member to wind down, as a signal does.
    pub(crate) fn shut_down(&mut self, id: u64) {
        self.note(format_args!("m{id} is asked to shut down"));
        drop(self.whole(id).handle.shutdown());
    }

    /// Lets the member write all that it has, and ends it in good order.
    pub(in crate::cluster) fn stop_whole(&mut self, id: u64) {
        while self.is_up(id) && self.run_job(id, Stage::Disk) {
            if self.is_up(id) {
                self.take_turn(id);
            }
        }
        if self.is_up(id) {
            self.exit(id, StopReason::Shutdown);
        }
        self.exited.retain(|&other| other != id);
    }

    /// The driver has stopped by itself.
    pub(super) fn exit(&mut self, id: u64, reason: StopReason) {
        self.note(format_args!("m{id} stops: {reason}"));
        match &reason {
            StopReason::Excluded(why) => self.member_mut(id).exclusion = Some(why.clone()),
            StopReason::Shutdown => self.exited.push(id),
            StopReason::Store(error) if self.is_disks_fault(id, error) => self.exited.push(id),
            _ => panic!("m{id} stops: {reason}"),
        }
        let runner = self.whole(id).runner.take().expect("a member between turns");
        runner.stop(&reason, &mut Surroundings { cluster: self, id });
        self.collect_answers(id);
        self.abandon_requests(id);
        // The store is closed while the disk still listens.
        self.member_mut(id).process = None;
        let ending = self.halt_of(id).unwrap_or(Ending::Kill);
        self.bury(id, ending);
    }

    pub(in crate::cluster) fn end_whole(&mut self, id: u64, ending: Ending) {
        self.note(format_args!("m{id} ends by a {ending:?}"));
        self.abandon_requests(id);
        self.bury(id, ending);
    }

    fn bury(&mut self, id: u64, ending: Ending) {
        let is_at_rest = self.drive(id).is_all_on_medium() && !self.drive(id).has_failed();
        let believed = is_at_rest.then(|| self.image(id).clone());
        self.leave_disk(id, ending);
        self.member_mut(id).process = None;
        let is_found = believed.is_none_or(|believed| believed == *self.image(id));
        assert!(is_found, "a restart of m{id} would not find what its store held");
        let (member, readies) = (self.member(id), self.facts().members[&id].writes);
        let (_, lost) = member.hardware.as_ref().expect("whole").split_at(&member.shelved);
        let unfinished = lost.first().map_or(0, |first| readies - first.after);
        self.observe(id, Seen::Stopped { unfinished });
        self.inspect(id, None, None);
    }

    fn leave_disk(&mut self, id: u64, ending: Ending) {
        let hardware = self.hardware(id);
        match ending {
            Ending::Kill => hardware.drive.end_process(),
            Ending::PowerCut => hardware.drive.cut_power(),
        }
        if hardware.guest.end_process(ending == Ending::PowerCut) {
            self.incidents.push(Incident::MachineRolledBack);
        }
        self.read_disk(id, None);
    }
}
