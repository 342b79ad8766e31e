//! The end of a run with autopilots: some routine work, a rehearsal, and the loss of a zone.
//!
//! Work that an operator does on purpose may come before the rehearsal or after it, since members
//! must then withdraw cover by themselves. What breaks unnoticed comes before it.

use raft_ext::autopilot::{Basis, Concern, Gap, Proof, Step};
use raft_ext::{
    Change, CommitRule, JoinPolicy, MemberId, Mode, Outcome, ProtocolLevel, ReleaseLine, Role,
    Verdict,
};

use super::marks::Mark;
use super::setup::Move;
use super::versions::release;
use super::world::World;
use crate::{Cluster, ELECTION_TICKS, Fate, Loss, Pilot, Promise, Stage, Violation};

/// How long autopilots may take to fail back. It allows for the longest wait after flapping.
const DEADLINE: u64 = 200 * ELECTION_TICKS;

const ROUTINE_WORK: &[(u32, Move)] = &[
    (3, World::replace_a_host),
    (3, World::begin_a_downgrade),
    (2, World::pause_autopilots),
    (1, World::drain_a_zone),
];

const BREAKAGES: &[(u32, Move)] = &[
    (6, World::starve_a_follower),
    (2, World::stop_one_member),
    (6, World::cut_one_link),
    (3, World::hang_one_disk),
];

impl World {
    /// Whatever the storm has left, a zone that is said to be covered must be recovered from with
    /// nobody typing, and taken back.
    pub fn leave_a_zone_loss_to_autopilots(&mut self) -> Result<(), Violation> {
        self.await_published_keys()?;
        self.settle_on_one_claim();
        // A change from the storm may have been queued behind the mark.
        if !self.converge()? {
            return Ok(());
        }
        let flights = std::mem::take(&mut self.flights);
        let mut pilots: Vec<_> = flights.into_iter().map(|flight| flight.pilot).collect();
        let lost = self.dice.of(["a", "b"]);
        let is_untouched = self.work_and_rehearse(&mut pilots);
        if let Err(gaps) = self.cluster.cover(&pilots, lost) {
            self.marks.hit(Mark::NotCovered);
            return if is_untouched { self.check_gaps(lost, &gaps) } else { Ok(()) };
        }
        let loss = self.draw_loss();
        let starved_until = self.cluster.now() + self.dice.within(10..=200);
        self.cluster.expect_failover(&mut pilots, (lost, loss), |cluster| {
            if cluster.now() == starved_until {
                cluster.clear_filters();
            }
        });
        self.read_events(0);
        self.cluster.violation()?;
        self.marks.hit(Mark::LastLossRecovered);
        self.fail_back(&mut pilots)
    }

    /// False if anything was done that may rightly take cover away.
    fn work_and_rehearse(&mut self, pilots: &mut [Pilot]) -> bool {
        let [before, breaks, after, stops] = [35, 50, 10, 3].map(|odds| self.dice.chance(odds));
        self.try_one_of(ROUTINE_WORK, before);
        self.try_one_of(BREAKAGES, breaks);
        self.rehearse(pilots);
        self.try_one_of(ROUTINE_WORK, after);
        if stops {
            self.marks.hit(Mark::ProofLapsed);
            self.cluster.tick(Proof::LIFE.as_millis() as u64 / 100 + 1);
        }
        !(before || breaks || after || stops)
    }

    /// A real autopilot rehearses again as soon as the cluster changes, and so do these. A change
    /// from the storm can be applied at any time.
    fn rehearse(&mut self, pilots: &mut [Pilot]) {
        let basis = |cluster: &Cluster| cluster.leader().map(|id| Basis::of(&cluster.registry(id)));
        let before = basis(&self.cluster);
        pilots.iter_mut().for_each(|pilot| self.cluster.rehearse(pilot));
        if basis(&self.cluster) != before {
            pilots.iter_mut().for_each(|pilot| self.cluster.rehearse(pilot));
        }
    }

    fn try_one_of(&mut self, moves: &[(u32, Move)], is_wanted: bool) {
        if is_wanted && self.dice.weighted(moves).and_then(|work| work(self)).is_some() {
            self.cluster.tick(ELECTION_TICKS / 2);
        }
    }

    /// Cover that is never granted would keep the promise, and be of no use. A whole cluster under
    /// the cross-zone rule has it, unless a person's unused plan is in the claim.
    fn check_gaps(&mut self, lost: &str, gaps: &[Gap]) -> Result<(), Violation> {
        let Some(leader) = self.cluster.leader() else { return Ok(()) };
        let (registry, place) = (self.cluster.registry(leader), self.cluster.people_claim_place());
        let is_protected = registry.commit_rule() == CommitRule::CrossZone
            && self.cluster.status(leader).protected
            && registry.members().iter().all(|member| member.info.zone.as_str() != "c");
        let is_claims =
            |gap: &Gap| matches!(gap, Gap::Failed { flaw, .. } if flaw.step == Step::Claim);
        let is_held = gaps.iter().any(is_claims)
            && self.cluster.claim_at(place).open().iter().any(|p| p.verdict() == Verdict::MayLose);
        self.marks.hit_if(is_held, Mark::LastLossBlocked);
        if is_protected && !is_held {
            let detail = format!("zone {lost} of a whole cluster is not covered: {gaps:?}");
            return Err(Violation { promise: Promise::Convergence, detail });
        }
        Ok(())
    }

    fn draw_loss(&mut self) -> Loss {
        let restarting = Loss::Restarting(self.dice.within(2..=60));
        let one_way = self.dice.of([Loss::Deaf, Loss::Mute]);
        let loss = self.dice.of([Loss::Killed, Loss::Frozen, Loss::CutOff, one_way, restarting]);
        self.marks.hit(match loss {
            Loss::Killed => Mark::CoveredKilled,
            Loss::Frozen => Mark::CoveredFrozen,
            Loss::Restarting(_) => Mark::CoveredRestarting,
            Loss::CutOff | Loss::Deaf | Loss::Mute => Mark::CoveredCutOff,
        });
        loss
    }

    fn fail_back(&mut self, pilots: &mut [Pilot]) -> Result<(), Violation> {
        self.cluster.end_loss();
        self.cluster.clear_filters();
        self.cluster.ids().into_iter().for_each(|id| self.start(id));
        self.fly_until(pilots, "fail back", |cluster| {
            let leader = cluster.leader().filter(|&id| cluster.serves(id));
            leader.is_some_and(|id| {
                // The votes of a drained zone are the operator's to give back.
                cluster.status(id).mode == Mode::Normal || !cluster.registry(id).drains().is_empty()
            })
        })
    }

    fn change_at_leader(&mut self, change: Change) -> Option<()> {
        let outcome = self.cluster.change(self.cluster.leader()?, change);
        matches!(outcome, Outcome::Applied { .. }).then_some(())
    }

    fn replace_a_host(&mut self) -> Option<()> {
        let (leader, id) = (self.cluster.leader()?, self.last_id + 1);
        let old = self.with_role(leader, Role::Voter).pop()?;
        let zone = self.cluster.zone_of(old.0).to_owned();
        let version = release(self.cluster.binary_of(old.0).line())?;
        let outcome = self.cluster.add_learner(leader, id, &zone, version);
        self.last_id += u64::from(matches!(outcome, Outcome::Applied { .. }));
        self.cluster.tick(ELECTION_TICKS);
        self.change_at_leader(Change::Replace { old, new: MemberId(id) })?;
        self.marks.hit(Mark::HostReplaced);
        Some(())
    }

    /// Only one member goes back, so the downgrade is under way when the zone is lost.
    fn begin_a_downgrade(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        let target = self.cluster.binary_of(leader).follows()?;
        let (version, id) = (release(target)?, self.with_role(leader, Role::Voter).pop()?);
        self.change_at_leader(Change::EnableDowngrade { target, join: JoinPolicy::TargetOrNext })?;
        self.marks.hit(Mark::DowngradeBegun);
        let is_ready = |cluster: &Cluster| {
            cluster.registry(leader).member(id).is_some_and(|own| own.downgrade_ready)
        };
        if self.dice.chance(50) && self.cluster.try_run_until(5 * ELECTION_TICKS, is_ready) {
            self.cluster.stop(id.0);
            self.cluster.restart_on(id.0, version).expect("a member that is ready goes back");
            self.cluster.try_run_until(10 * ELECTION_TICKS, |cluster| {
                cluster.is_up(id.0) && cluster.status(id.0).at_rest
            });
        }
        Some(())
    }

    /// A tick is a second of the wall clock. The pause may be over before the zone is lost.
    fn pause_autopilots(&mut self) -> Option<()> {
        let until_ms = 1000 * (self.cluster.now() + self.dice.of([3, 8, 100_000]));
        self.change_at_leader(Change::Pause { until_ms })?;
        self.marks.hit(Mark::Paused);
        Some(())
    }

    fn drain_a_zone(&mut self) -> Option<()> {
        let zone: raft_ext::Zone = self.dice.of(["a", "b"]).parse().ok()?;
        self.change_at_leader(Change::Drain(zone.clone()))?;
        let voters = self.cluster.registry(self.cluster.leader()?).drain(&zone)?.voters.clone();
        voters.into_iter().try_for_each(|id| self.change_at_leader(Change::Demote(id)))
    }

    /// No entry or snapshot reaches it until long after the loss, as on a very slow link.
    fn starve_a_follower(&mut self) -> Option<()> {
        let leader = self.cluster.leader()?;
        let voters = self.with_role(leader, Role::Voter);
        let zone_of = |id: &MemberId| self.cluster.zone_of(id.0);
        let has_neighbour =
            |id: &MemberId| voters.iter().any(|other| other != id && zone_of(other) == zone_of(id));
        let starved = voters.iter().copied().find(|id| id.0 != leader && has_neighbour(id))?;
        self.cluster.note(format_args!("no entries reach m{starved}"));
        self.cluster.intercept(move |envelope| {
            let has_entries = envelope.raft_message().is_some_and(|one| !one.entries.is_empty());
            let is_bulk = has_entries || envelope.snapshot().is_some();
            if is_bulk && envelope.to() == starved { Fate::Drop } else { Fate::Deliver }
        });
        self.write_at(leader);
        self.marks.hit(Mark::SlowCatchUp);
        Some(())
    }

    fn stop_one_member(&mut self) -> Option<()> {
        let id = self.any_running()?;
        self.cluster.crash(id);
        self.cluster.tick(3 * ELECTION_TICKS);
        Some(())
    }

    /// Nothing is written afterwards, so only the rehearsal can show it.
    fn hang_one_disk(&mut self) -> Option<()> {
        let id = self.any_running()?;
        self.cluster.pause(id, Stage::Disk);
        Some(())
    }

    fn cut_one_link(&mut self) -> Option<()> {
        let [one, other, ..] = self.dice.shuffled(self.cluster.running())[..] else { return None };
        self.cluster.cut(one, other);
        if self.dice.chance(70) {
            self.cluster.cut(other, one);
        }
        self.cluster.tick(3 * ELECTION_TICKS);
        Some(())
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

    fn fly_until(
        &mut self,
        pilots: &mut [Pilot],
        aim: &str,
        is_done: impl Fn(&Cluster) -> bool,
    ) -> Result<(), Violation> {
        for _ in 0..DEADLINE {
            if is_done(&self.cluster) {
                return Ok(());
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
