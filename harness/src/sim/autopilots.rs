//! Autopilots that crash, stall and lose answers at any step, on links that flap.

use raft_ext::autopilot::{Action, Answer, Concern};
use raft_ext::{ClaimRefusal, CommitRule, ProtocolLevel, ReleaseLine, Role, Verdict};

use super::marks::Mark;
use super::setup::Move;
use super::world::{Later, World};
use crate::dice::Dice;
use crate::{Cluster, ELECTION_TICKS, Pilot, Promise, Violation};

/// How long autopilots may take to recover, or to fail back, once nothing else goes wrong. It
/// allows for the longest wait after flapping.
const DEADLINE: u64 = 200 * ELECTION_TICKS;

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
        flight.pilot.hear(self.cluster.now(), answer);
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

    /// Whatever the storm has left in the claim, a protected cluster must get over the loss of either
    /// zone with nobody typing, and take the zone back.
    pub fn leave_a_zone_loss_to_autopilots(&mut self) -> Result<(), Violation> {
        self.await_published_keys()?;
        self.settle_on_one_claim();
        // A change from the storm may have been queued behind the mark.
        if !self.converge()? {
            return Ok(());
        }
        let Some(leader) = self.cluster.leader() else { return Ok(()) };
        let (registry, lost) = (self.cluster.registry(leader), self.dice.of(["a", "b"]));
        let is_in_two_zones = registry.members().iter().all(|m| m.info.zone.as_str() != "c");
        let is_protected = registry.commit_rule() == CommitRule::CrossZone
            && self.cluster.status(leader).protected;
        if !is_protected || !is_in_two_zones {
            return Ok(());
        }
        let is_left =
            |pilot: &Pilot| pilot.beside().is_none_or(|id| self.cluster.zone_of(id) != lost);
        let pilots = std::mem::take(&mut self.flights).into_iter().map(|flight| flight.pilot);
        let mut pilots: Vec<_> = pilots.filter(is_left).collect();
        self.cluster.note(format_args!("zone {lost} is lost, and left to the autopilots"));
        self.cluster.crash_zone(lost);
        let serves_anew = |cluster: &Cluster| {
            let leader = cluster.leader().filter(|&id| cluster.serves(id));
            leader.filter(|&id| cluster.core(id).epoch() > registry.epoch())
        };
        if !self.fly_until(&mut pilots, "recover", |cluster| serves_anew(cluster).is_some())? {
            return Ok(());
        }
        self.marks.hit(Mark::LastLossRecovered);
        self.cluster.zone(lost).into_iter().for_each(|id| self.start(id));
        let is_whole = |cluster: &Cluster| {
            serves_anew(cluster).is_some_and(|id| cluster.status(id).mode == raft_ext::Mode::Normal)
        };
        self.fly_until(&mut pilots, "fail back", is_whole).map(drop)
    }

    /// An autopilot acts only once every voter has published its keys. That takes level 2, and the
    /// level does not rise while an upgrade is under way, so the operator finishes any.
    fn await_published_keys(&mut self) -> Result<(), Violation> {
        let has_published = |cluster: &Cluster| {
            cluster.leader().is_none_or(|leader| {
                let registry = cluster.registry(leader);
                registry.members().iter().all(|m| m.role != Role::Voter || m.keys.is_some())
            })
        };
        // Each member is upgraded at most once. A change from the storm may still add one.
        for _ in 0..=self.cluster.ids().len() {
            self.fly_until(&mut [], "learn of every voter's keys", |cluster| {
                has_published(cluster) || upgrade_due(cluster).is_some()
            })?;
            let Some((id, line)) = upgrade_due(&self.cluster) else { return Ok(()) };
            self.cluster.stop(id);
            self.start_on_one_of(id, &[line]);
            self.converge()?;
        }
        Err(Violation { promise: Promise::Convergence, detail: "the upgrade does not end".into() })
    }

    /// False if a person's plan that may lose writes is rightly in the way.
    fn fly_until(
        &mut self,
        pilots: &mut [Pilot],
        aim: &str,
        is_done: impl Fn(&Cluster) -> bool,
    ) -> Result<bool, Violation> {
        let is_blocked = |pilot: &Pilot| matches!(pilot.concern(), Some(Concern::Claim(ClaimRefusal::Held(plan))) if plan.verdict() == Verdict::MayLose);
        for _ in 0..DEADLINE {
            if is_done(&self.cluster) {
                return Ok(true);
            }
            if pilots.iter().any(is_blocked) {
                self.marks.hit(Mark::LastLossBlocked);
                return Ok(false);
            }
            pilots.iter_mut().for_each(|pilot| self.cluster.fly(pilot));
            self.cluster.tick(1);
            self.read_events(0);
        }
        let concerns: Vec<_> = pilots.iter().map(|p| p.concern().map(Concern::to_string)).collect();
        let detail = format!("the autopilots do not {aim}: {concerns:?}");
        Err(Violation { promise: Promise::Convergence, detail })
    }
}

/// A member whose old binary keeps the cluster on level 1, and the line that others run.
fn upgrade_due(cluster: &Cluster) -> Option<(u64, ReleaseLine)> {
    let registry = cluster.registry(cluster.leader()?);
    let ids = registry.members().iter().map(|member| member.info.id.0);
    let lines = ids.map(|id| (cluster.binary_of(id).line(), id));
    let ((oldest, id), (newest, _)) = (lines.clone().min()?, lines.max()?);
    (oldest < newest && registry.level() == ProtocolLevel::ONE).then_some((id, newest))
}
