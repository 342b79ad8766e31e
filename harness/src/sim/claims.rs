//! Signers who mark the claim, copy it, put it back from a backup, and drop plans from it.

use raft_ext::{Change, ClaimRefusal, Outcome, Plan, Verdict};

use super::marks::Mark;
use super::world::World;
use crate::{ClaimBackup, ClaimPlace, ELECTION_TICKS};

impl World {
    /// Marks go on throughout. In one run of three, the claim is also mishandled.
    pub fn schedule_claim_work(&mut self, length: u64) {
        for _ in 0..length / 25 {
            self.then(0..=length, |world| _ = world.mark_claim(false));
        }
        for _ in 0..self.dice.of([0, 0, 3]) {
            self.then(0..=length - 40, Self::mishandle_claim);
        }
    }

    fn any_claim_place(&mut self) -> ClaimPlace {
        let mut places: Vec<_> = self.flights.iter().map(|flight| flight.pilot.claim()).collect();
        places.push(self.cluster.people_claim_place());
        self.dice.pick(&places).expect("people have a place")
    }

    /// Each step comes some time after the last, and goes through any member. With `is_cloned`, a
    /// clone of the claim is made first, and comes into use once the mark has committed.
    fn mark_claim(&mut self, is_cloned: bool) -> Option<()> {
        let (place, via) = (self.any_claim_place(), self.any_running()?);
        let witness = self.cluster.witness(via);
        self.then(0..=2, move |world| {
            // A claim that waits to be adopted has drawn its mark already.
            let is_clonable = world.cluster.claim_at(place).check_original(None).is_ok();
            let clone = (is_cloned && is_clonable).then(|| world.cluster.back_up_claim(place));
            let Ok(mark) = world.cluster.draw_mark(place, &witness) else { return };
            world.then(0..=2, move |world| {
                let Some(via) = world.any_running() else { return };
                _ = world.cluster.start_change(via, Change::MarkClaim(mark));
                world.then(1..=8, move |world| {
                    let Some(via) = world.any_running() else { return };
                    let was_copy = world.cluster.claim_at(place).check_original(None).is_err();
                    _ = world.cluster.inform_claim(place, via);
                    if world.cluster.registry(via).claim_mark() == Some(mark) {
                        world.marks.hit_if(was_copy, Mark::CopyAdopted);
                        clone.into_iter().for_each(|clone| world.use_clone(clone));
                    }
                });
            });
        });
        Some(())
    }

    fn use_clone(&mut self, clone: ClaimBackup) {
        let place = self.cluster.clone_claim(clone);
        self.point_a_signer_at(place);
    }

    fn mishandle_claim(&mut self) {
        if self.dice.chance(30) {
            self.mark_claim(true);
            return;
        }
        let place = self.any_claim_place();
        let (backup, age) = (self.cluster.back_up_claim(place), self.spell());
        self.then(0..=age, move |world| {
            if world.dice.chance(40) {
                world.cluster.restore_claim(place, backup);
            } else {
                let copy = world.cluster.copy_claim(backup);
                world.point_a_signer_at(copy);
            }
        });
    }

    fn point_a_signer_at(&mut self, place: ClaimPlace) {
        let signer = self.dice.within(0..=self.flights.len() as u64);
        match self.flights.get_mut(signer as usize) {
            Some(flight) => flight.pilot.point_at(place),
            None => self.cluster.point_people_at(place),
        }
    }

    /// Now and then a person takes the claim, thinks better of the plan, and drops it unsigned.
    pub fn abandons(&mut self, plan: &Plan) -> bool {
        let is_abandoned = plan.is_claimed() && self.dice.chance(15);
        if is_abandoned {
            let (place, epoch) = (self.cluster.people_claim_place(), plan.epoch());
            self.marks.hit(Mark::PlanDropped);
            self.then(0..=30, move |world| world.cluster.drop_from_claim(place, epoch));
        }
        is_abandoned
    }

    /// The runbook for a claim that is in the way. False if this one plan has to do without it.
    pub fn clear_claim(&mut self, refusal: &ClaimRefusal) -> bool {
        let is_cleared = matches!(refusal, ClaimRefusal::Held(plan) if self.drop_unused(plan));
        self.marks.hit(if is_cleared { Mark::PlanDropped } else { Mark::ClaimOverruled });
        is_cleared
    }

    /// Only the plan's coordinator can say that it was not applied. Stopping the autopilots makes
    /// sure that it never will be.
    fn drop_unused(&mut self, plan: &Plan) -> bool {
        let (id, epoch) = (plan.coordinator().0, plan.epoch());
        let is_unused = self.cluster.is_up(id) && !self.wiped.contains(&id) && {
            let status = self.cluster.status(id);
            status.epoch.number() < epoch.number() && !status.seals.contains(plan)
        };
        if is_unused {
            self.flights.iter_mut().for_each(|flight| flight.pilot.restart());
            self.cluster.drop_from_claim(self.cluster.people_claim_place(), epoch);
        }
        is_unused
    }

    /// What the runbook asks for, on a cluster that is whole: one claim for all signers, which is the
    /// cluster's own and is held for no plan that was never applied.
    pub fn settle_on_one_claim(&mut self) {
        let place = self.cluster.people_claim_place();
        self.flights.iter_mut().for_each(|flight| flight.pilot.point_at(place));
        // The command says so if a mark that was still on its way has come first.
        for _ in 0..3 {
            self.cluster.try_run_until(10 * ELECTION_TICKS, |cluster| cluster.leader().is_some());
            let Some(leader) = self.cluster.leader() else { break };
            if matches!(self.cluster.adopt_claim(place, leader), Ok(Outcome::Applied { .. })) {
                break;
            }
        }
        let claim = self.cluster.claim_at(place);
        for plan in claim.open().iter().filter(|plan| plan.verdict() != Verdict::Lossless) {
            self.drop_unused(plan);
        }
    }
}
