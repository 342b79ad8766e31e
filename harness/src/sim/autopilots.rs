//! Autopilots that crash, stall and lose answers at any step, on links that flap.

use raft_ext::ClaimRefusal;
use raft_ext::autopilot::{Action, Answer, Concern};

use super::marks::Mark;
use super::setup::Move;
use super::world::{Later, World};
use crate::dice::Dice;
use crate::{Cluster, Pilot};

/// Zone trouble that nobody calls a person for.
pub(super) const OUTAGES: &[(u32, Move)] =
    &[(12, World::flap_link), (8, World::kill_zone), (2, World::forget_the_claim)];

/// An autopilot, with the tick until which it does nothing.
pub(super) struct Flight {
    pub pilot: Pilot,
    resumes: u64,
}

/// One in each zone, and sometimes one more elsewhere.
pub(super) fn draw_pilots(dice: &mut Dice, cluster: &Cluster) -> Vec<Flight> {
    let mut places: Vec<_> = ["a", "b"].map(|zone| dice.pick(&cluster.zone(zone))).into();
    places.extend(dice.chance(30).then_some(None));
    let fly = |beside| Flight { pilot: Pilot::new(beside, dice.of([1, 3, 10])), resumes: 0 };
    places.into_iter().map(fly).collect()
}

impl World {
    /// Makes sure of some work for the autopilots, however few moves the run has.
    pub fn schedule_outages(&mut self, length: u64) {
        self.schedule_claim_work(length);
        for _ in 0..length / 100 {
            if let Some(outage) = self.dice.weighted(OUTAGES) {
                self.then(20..=length - 40, move |world| _ = outage(world));
            }
        }
    }

    /// Gives each autopilot a few steps, any of which may go wrong.
    pub fn fly_autopilots(&mut self) {
        let mut flights = std::mem::take(&mut self.flights);
        for flight in &mut flights {
            for _ in 0..self.dice.within(0..=3) {
                if self.cluster.now() >= flight.resumes {
                    self.fly(flight);
                }
            }
        }
        self.flights = flights;
    }

    fn fly(&mut self, flight: &mut Flight) {
        let is_acting = !matches!(flight.pilot.action(), Action::Observe);
        let Some(mut answer) = self.cluster.act_for(&mut flight.pilot) else { return };
        if let Answer::Observed(sightings) = &mut answer {
            sightings.retain(|_| !self.dice.chance(self.rates.loss));
        }
        self.marks.hit_if(matches!(answer, Answer::Swapped(false)), Mark::ClaimRaced);
        if is_acting && self.dice.chance(self.rates.loss) {
            answer = Answer::Failed("the answer was lost".into());
        }
        self.cluster.tell(&mut flight.pilot, answer);
        if is_acting {
            self.note_concern(flight.pilot.concern());
            self.trouble_pilot(flight);
        }
    }

    fn note_concern(&mut self, concern: Option<&Concern>) {
        self.marks.hit(match concern {
            Some(Concern::MayLose(_)) => Mark::LeftToPerson,
            Some(Concern::Claim(ClaimRefusal::Held(_) | ClaimRefusal::HeldEarlier(_))) => {
                Mark::ClaimHeld
            }
            Some(Concern::Claim(ClaimRefusal::Copy)) => Mark::ClaimCopied,
            Some(Concern::Claim(ClaimRefusal::Outdated(_))) => Mark::ClaimOutdated,
            _ => return,
        });
    }

    /// What it has signed may arrive long after it has died.
    fn trouble_pilot(&mut self, flight: &mut Flight) {
        if !self.dice.chance(self.rates.ambush) {
            return;
        }
        flight.resumes = self.cluster.now() + self.spell();
        if self.dice.chance(50) {
            if let Action::Apply(signed) = flight.pilot.action() {
                self.marks.hit(Mark::DiedWithClaim);
                self.within(100, Later::Apply(signed.clone()));
            }
            flight.pilot.restart();
        }
        if self.dice.chance(30) {
            self.cluster.heal();
            self.within(30, Later::Move(Self::kill_zone));
        }
    }

    /// The link is down for about as long as an autopilot takes to act, a few times over.
    fn flap_link(&mut self) -> Option<()> {
        let mut start = 0;
        for _ in 0..self.dice.of([1, 1, 3]) {
            let (a, b) = (self.cluster.zone("a"), self.cluster.zone("b"));
            let down = self.dice.within(20..=50);
            self.then(start..=start, move |world| world.partition(a, b, down));
            start += down + self.dice.within(1..=40);
        }
        Some(())
    }

    fn kill_zone(&mut self) -> Option<()> {
        let (id, outage) = (self.any_running()?, self.dice.within(30..=80));
        self.zone_and_rest(id).0.into_iter().for_each(|id| self.crash(id, outage));
        Some(())
    }

    /// For a while, people plan without the claim.
    fn forget_the_claim(&mut self) -> Option<()> {
        self.cluster.set_people_claim(false);
        self.then(5..=30, |world| world.cluster.set_people_claim(true));
        Some(())
    }
}
