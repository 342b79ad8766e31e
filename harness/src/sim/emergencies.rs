//! Operators who declare emergencies: wisely, by mistake, twice, and against each other.
//!
//! Interruptions come from the faults, which lie in wait for each step.

use raft_ext::{MemberId, Plan, Refusal, Scope, SignedPlan};

use super::marks::Mark;
use super::world::{Later, World};

pub(super) fn keeping(ids: &[u64]) -> Scope {
    Scope::Survivors(ids.iter().copied().map(MemberId).collect())
}

impl World {
    pub fn loss_of(&self, id: u64) -> Scope {
        Scope::LostZone(self.cluster.zone_of(id).parse().expect("a valid zone"))
    }

    /// Long enough for a recovery, most of the time.
    fn outage(&mut self) -> u64 {
        self.dice.within(20..=110)
    }

    /// One of `side` is asked for a plan. Now and then a second operator has the same idea.
    pub fn call_operator(&mut self, side: &[u64], scope: Scope) -> Option<()> {
        for _ in 0..self.dice.of([1, 1, 2]) {
            let coordinator = self.dice.pick(side)?;
            self.within(20, Later::Plan(coordinator, scope.clone()));
        }
        self.within(150, Later::Move(Self::promote));
        Some(())
    }

    /// The zone really stops. It may come back before its links do.
    pub fn lose_zone(&mut self) -> Option<()> {
        let id = self.any_contact()?;
        let ((lost, rest), outage) = (self.zone_and_rest(id), self.outage());
        lost.iter().for_each(|&id| self.crash(id, outage));
        if self.dice.chance(50) {
            self.partition(lost, rest.clone(), outage + 40);
        }
        self.call_operator(&rest, self.loss_of(id))
    }

    /// The zone is alive, and serves its clients if it can.
    pub fn mistake_partition_for_loss(&mut self) -> Option<()> {
        let id = self.any_contact()?;
        let ((lost, rest), outage) = (self.zone_and_rest(id), self.outage());
        self.partition(lost, rest.clone(), outage);
        if self.dice.chance(30) {
            self.stop_clock_of(id, outage);
        }
        self.call_operator(&rest, self.loss_of(id))
    }

    /// Any few members are cut off, whatever their zones, and go on alone.
    pub fn keep_a_few(&mut self) -> Option<()> {
        let (mut kept, mut rest) = self.dice.split(self.cluster.ids());
        let outage = self.outage();
        self.partition(kept.clone(), rest.clone(), outage);
        if self.dice.chance(30) {
            std::mem::swap(&mut kept, &mut rest);
        }
        kept.retain(|&id| self.cluster.is_up(id));
        self.call_operator(&kept, keeping(&kept))
    }

    /// Each side of a partition gives the other up.
    pub fn recover_both_sides(&mut self) -> Option<()> {
        let id = self.any_running()?;
        let ((left, right), outage) = (self.zone_and_rest(id), self.outage());
        self.partition(left.clone(), right.clone(), outage);
        // A side that can commit is refused a plan. One that has restarted behind the gate is not.
        for side in [left, right] {
            if self.dice.chance(70) {
                side.iter().for_each(|&id| self.crash(id, 0));
            }
            self.call_operator(&side, keeping(&side));
        }
        self.after(outage + 10, Later::Move(Self::plan_on_a_whim));
        Some(())
    }

    /// A plan is signed in one outage and applied in the next, with a change of rule in between.
    pub fn apply_in_a_later_outage(&mut self) -> Option<()> {
        let id = self.any_contact()?;
        let (lost, rest) = self.zone_and_rest(id);
        let coordinator = self.dice.pick(&rest)?;
        self.partition(lost.clone(), rest.clone(), 25);
        self.hesitation = Some(65);
        self.after(1, Later::Plan(coordinator, self.loss_of(id)));
        self.after(55, Later::Move(Self::switch_rule));
        self.after(65, Later::Cut(lost, rest));
        Some(())
    }

    pub fn plan_on_a_whim(&mut self) -> Option<()> {
        let (id, other) = (self.any_running()?, self.any_running()?);
        let scope = match self.dice.within(0..=2) {
            _ if !self.cluster.status(id).rivals.is_empty() => Scope::ResolveConflict,
            0 => self.loss_of(other),
            1 => keeping(&self.cluster.running()),
            _ => keeping(&[id]),
        };
        self.plan(id, scope);
        Some(())
    }

    pub fn apply_old_plan(&mut self) -> Option<()> {
        let position = self.dice.within(0..=self.signed.len().checked_sub(1)? as u64);
        self.apply(self.signed[position as usize].clone());
        Some(())
    }

    pub fn plan(&mut self, id: u64, scope: Scope) {
        if self.cluster.is_up(id) {
            match self.cluster.start_plan(id, scope.clone()) {
                Ok(request) => self.planning.push((request, id, scope)),
                Err(refusal) => self.marks.note_refusal(&refusal),
            }
        }
    }

    /// Signs the plans that are ready, and tries again for some that were refused.
    pub fn follow_plans(&mut self) {
        for (request, id, scope) in std::mem::take(&mut self.planning) {
            match self.cluster.planned(request) {
                None => self.planning.push((request, id, scope)),
                Some(Ok(plan)) => self.sign(&plan),
                Some(Err(Refusal::Conflict)) => {
                    self.within(20, Later::Plan(id, Scope::ResolveConflict))
                }
                Some(Err(_)) if self.dice.chance(40) => self.within(15, Later::Plan(id, scope)),
                Some(Err(_)) => {}
            }
        }
    }

    /// The operator may take a while over it, and the cluster does not wait.
    fn sign(&mut self, plan: &Plan) {
        if self.dice.chance(3) && self.cluster.is_up(plan.coordinator().0) {
            let refused = self.cluster.start_forged_emergency(plan).is_err();
            self.marks.hit_if(refused, Mark::ForgedPlan);
        }
        if self.cluster.take_claim(plan).is_err() {
            return self.marks.hit(Mark::PersonHeldBack);
        }
        if self.abandons(plan) {
            return;
        }
        let longest = self.dice.of([1, 1, 8, 40]);
        let hesitation = self.hesitation.take().unwrap_or_else(|| self.dice.within(0..=longest));
        let signed = self.sign_for(plan);
        self.after(hesitation, Later::Apply(signed));
    }

    pub fn apply(&mut self, signed: SignedPlan) {
        if self.cluster.is_up(signed.plan().coordinator().0) {
            if let Err(refusal) = self.cluster.start_emergency(&signed) {
                self.marks.note_refusal(&refusal);
            }
            if self.dice.chance(10) {
                self.within(5, Later::Apply(signed.clone()));
            }
            self.signed.push(signed);
        }
    }
}
