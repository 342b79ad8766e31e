//! Rehearsals, and the ways in which a covered zone is then lost. What comes of that goes to P14's
//! checker.

use raft_ext::autopilot::{Basis, Concern, Gap, Heard, Rehearsal};
use raft_ext::{Plan, PlanRequest, Role};

use super::pilot::TICK;
use super::{Cluster, Pilot, Stage};
use crate::check::{Failover, Seen};
use crate::{AUTOPILOT, ELECTION_TICKS};

/// How long autopilots have to bring writes back.
const DEADLINE: u64 = 100 * ELECTION_TICKS;
/// For how long they then go on, in which they must run no second emergency.
const AFTERMATH: u64 = 3 * ELECTION_TICKS;

/// How a zone is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Its members lose power, and stay down.
    Killed,
    /// They do nothing more, and keep their memory.
    Frozen,
    /// They run on, with their autopilot, and nothing passes between them and the others.
    CutOff,
    /// The same, except that what they send arrives.
    Deaf,
    /// The same, except that what is sent to them arrives.
    Mute,
    /// They finish no write, and each is started again after this many ticks.
    Restarting(u64),
}

impl Cluster {
    /// Has an autopilot rehearse, and tell the members that it reaches. It waits for each step.
    pub fn rehearse(&mut self, pilot: &mut Pilot) {
        let (began, reached) = (self.now, self.reached_from(pilot.beside()));
        let serving = reached.iter().filter(|&&id| self.core(id).availability().is_ok());
        let Some(&via) = serving.max_by_key(|&&id| self.status(id).commit_index) else { return };
        let registry = self.registry(via);
        let admitted = registry.members().iter().filter(|member| member.role != Role::Fenced);
        let members: Vec<_> = admitted.map(|one| (one.info.id, one.info.zone.clone())).collect();
        let site = pilot.beside().map(|id| self.member(id).info.zone.clone());
        pilot.settings.relies_on = site.into_iter().collect();
        let mut rehearsal =
            Rehearsal::new(&pilot.settings, Basis::of(&registry), &members).expect("a valid name");

        let marked = self.mark_claim(pilot.claim(), via).map_err(|why| why.to_string());
        for (member, lost, request) in rehearsal.questions() {
            let answer = match self.reached_from(pilot.beside()).contains(&member.0) {
                true => self.rehearse_on(member.0, request),
                false => Err("no route".into()),
            };
            rehearsal.hear(member, &lost, answer);
        }
        let proof = rehearsal.conclude(&marked.map(|_| self.claim_at(pilot.claim())), &Ok(()));
        self.note(format_args!("the autopilot at {:?} proves {:?}", pilot.beside(), proof.zones));
        pilot.proof = Some((proof, began, reached));
    }

    fn rehearse_on(&mut self, id: u64, request: PlanRequest) -> Result<Plan, String> {
        let request = self.request_plan(id, request).map_err(|why| why.to_string())?;
        self.wait_for(request, Self::planned).ok_or("no answer")?.map_err(|why| why.to_string())
    }

    /// `Ok` if any member says that `zone` is covered, and otherwise all that they say instead.
    pub fn cover(&self, pilots: &[Pilot], zone: &str) -> Result<(), Vec<Gap>> {
        let mut gaps = Vec::new();
        for (proof, began, told) in pilots.iter().filter_map(|pilot| pilot.proof.as_ref()) {
            let age = TICK * (self.now - began) as u32;
            let heard = [Heard { operator: AUTOPILOT.into(), proof: proof.clone(), age }];
            for &id in told.iter().filter(|&&id| self.is_up(id)) {
                let all = self.status(id).cover(&heard, age);
                match all.into_iter().find(|cover| cover.zone.as_str() == zone).map(|one| one.gap) {
                    Some(None) => return Ok(()),
                    gap => gaps.extend(gap.flatten()),
                }
            }
        }
        Err(gaps)
    }

    /// Loses a covered zone, and expects the autopilots to bring writes back. `meanwhile` is called at
    /// every tick. The zone stays as it is until [`Self::end_loss`].
    pub fn expect_failover(
        &mut self,
        pilots: &mut [Pilot],
        (zone, loss): (&str, Loss),
        mut meanwhile: impl FnMut(&mut Self),
    ) {
        self.note(format_args!("zone {zone} is covered, and is now {loss:?}"));
        let lost = self.zone(zone);
        self.observe(lost[0], Seen::Failover(Failover::Began));
        self.begin_loss(&lost, loss);
        let is_gone = |pilot: &&mut Pilot| {
            matches!(loss, Loss::Killed | Loss::Frozen)
                && pilot.beside().is_some_and(|id| lost.contains(&id))
        };
        let mut pilots: Vec<_> = pilots.iter_mut().filter(|pilot| !is_gone(pilot)).collect();
        let (mut puts, mut resumed, mut end) = (Vec::new(), false, self.now + DEADLINE);
        let mut decided = self.facts().decided().count();
        while self.now < end && self.violation().is_ok() {
            if let Loss::Restarting(life) = loss {
                self.restart_failing(&lost, life);
            }
            // An emergency commits what its source holds, which does not show that writes go on.
            let now_decided = self.facts().decided().count();
            if std::mem::replace(&mut decided, now_decided) != now_decided {
                puts.clear();
            }
            meanwhile(self);
            pilots.iter_mut().for_each(|pilot| self.fly(pilot));
            // A client that is told of no outage keeps only a few writes waiting.
            if !resumed && self.now.is_multiple_of(ELECTION_TICKS) {
                let is_open = |&id: &u64| self.core(id).availability().is_ok();
                for id in self.reached_from(None).into_iter().filter(is_open).collect::<Vec<_>>() {
                    puts.push(self.start_put(id, "failover", &format!("<{id} at {}>", self.now)));
                }
            }
            self.tick(1);
            let is_same_epoch = self.facts().decided().count() == decided;
            if !resumed && is_same_epoch && puts.iter().any(|&put| self.reply(put).is_written()) {
                (resumed, end) = (true, self.now + AFTERMATH);
            }
        }
        let concerns: Vec<_> = pilots.iter().map(|p| p.concern().map(Concern::to_string)).collect();
        let ended = Failover::Ended { resumed, concerns: &format!("{concerns:?}") };
        self.observe(lost[0], Seen::Failover(ended));
    }

    fn begin_loss(&mut self, lost: &[u64], loss: Loss) {
        let others: Vec<_> = self.ids().into_iter().filter(|id| !lost.contains(id)).collect();
        let links = || lost.iter().flat_map(|&own| others.iter().map(move |&other| (own, other)));
        match loss {
            Loss::Killed | Loss::Restarting(_) => lost.iter().for_each(|&id| self.crash(id)),
            Loss::CutOff => self.partition(lost, &others),
            Loss::Deaf => links().for_each(|(own, other)| self.cut(other, own)),
            Loss::Mute => links().for_each(|(own, other)| self.cut(own, other)),
            Loss::Frozen => {
                self.partition(lost, &others);
                for id in self.running().into_iter().filter(|id| lost.contains(id)) {
                    Stage::ALL.into_iter().for_each(|stage| self.pause(id, stage));
                }
            }
        }
    }

    fn restart_failing(&mut self, lost: &[u64], life: u64) {
        for &id in lost {
            let is_due = (self.now + 3 * id).is_multiple_of(life) && self.exclusion(id).is_none();
            if is_due && self.restart(id).is_ok() && self.is_up(id) {
                self.pause(id, Stage::Disk);
            }
        }
    }

    /// Mends every link, and lets every running member work again.
    pub fn end_loss(&mut self) {
        self.heal();
        for id in self.running() {
            Stage::ALL.into_iter().for_each(|stage| self.resume(id, stage));
        }
    }
}
