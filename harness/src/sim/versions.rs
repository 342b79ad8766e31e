//! Upgrades, downgrades, and members that come up on the wrong binary.

use raft_ext::{Change, Exclusion, JoinPolicy, Refusal, ReleaseLine, StartError};

use super::marks::Mark;
use super::world::{Later, World};
use crate::binary;

pub(super) const FOUNDING: &str = "1.2.0";

/// Every binary there is. Both 1.4 and 2.0 follow 1.3.
const RELEASES: [&str; 6] = ["1.1.0", FOUNDING, "1.3.0", "1.4.0", "2.0.0/1.3", "2.1.0"];

pub(super) fn release(line: ReleaseLine) -> Option<&'static str> {
    RELEASES.into_iter().find(|text| binary(text).line() == line)
}

impl World {
    fn cluster_version(&self, via: u64) -> Option<ReleaseLine> {
        self.cluster.core(via).registry().cluster_version()
    }

    fn successor(&mut self, line: ReleaseLine) -> Option<&'static str> {
        let next = RELEASES.into_iter().filter(|text| binary(text).follows() == Some(line));
        self.dice.pick(&next.collect::<Vec<_>>())
    }

    /// Mostly the cluster version as `via` knows it, and otherwise anything.
    pub fn plausible_binary(&mut self, via: u64) -> &'static str {
        let current = self.cluster_version(via).and_then(release);
        current.filter(|_| self.dice.chance(75)).unwrap_or_else(|| self.dice.of(RELEASES))
    }

    /// Starts a member that is down: on the binary it had, or else on one that it was told to use.
    pub fn start(&mut self, id: u64) {
        self.start_as_told(id);
    }

    /// The same. Returns the lines that open its data, if none that it was told to use does.
    pub fn start_as_told(&mut self, id: u64) -> Option<Vec<ReleaseLine>> {
        let told = match self.cluster.exclusion(id) {
            _ if self.cluster.is_alive(id) => return None,
            Some(Exclusion::Version(Refusal::Skew { allowed, .. })) => allowed,
            Some(Exclusion::Version(_)) => vec![self.cluster.binary_of(id).line()],
            Some(_) => return None,
            None => vec![self.cluster.binary_of(id).line()],
        };
        self.marks.note_start(&self.cluster, id);
        let opening = self.start_on_one_of(id, &told)?;
        self.start_on_one_of(id, &opening);
        let is_stranded = !opening.is_empty() && told.iter().all(|line| !opening.contains(line));
        is_stranded.then_some(opening)
    }

    /// Returns the lines that would work, if the binary is refused.
    pub fn start_on_one_of(&mut self, id: u64, lines: &[ReleaseLine]) -> Option<Vec<ReleaseLine>> {
        let releases: Vec<_> = lines.iter().copied().filter_map(release).collect();
        let version = self.dice.pick(&releases)?;
        match self.cluster.restart_on(id, version) {
            Ok(()) | Err(StartError::DiskLost | StartError::WrongZone { .. }) => None,
            Err(StartError::Version { allowed, .. }) => {
                self.marks.hit(Mark::BinaryRefusedAtStart);
                Some(allowed)
            }
            Err(error) => panic!("m{id} does not start on its own disk: {error}"),
        }
    }

    /// Restarts a running member on `version`, and on its former binary if that is refused.
    pub fn swap(&mut self, id: u64, version: &str) {
        if self.cluster.is_up(id) {
            if self.dice.chance(70) {
                self.cluster.stop(id);
            }
            if self.start_on_one_of(id, &[binary(version).line()]).is_some() {
                self.within(5, Later::Start(id));
            }
        }
    }

    fn roll_out(&mut self, version: &'static str, mut wait: u64) {
        let gap = self.dice.of([1, 4, 12]);
        for id in self.dice.shuffled(self.cluster.ids()) {
            self.after(wait, Later::Swap(id, version));
            wait += gap;
        }
    }

    pub fn upgrade(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        let next = self.successor(self.cluster_version(via)?)?;
        self.roll_out(next, 0);
        Some(())
    }

    pub fn downgrade(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        let target = self.cluster.binary_of(via).follows()?;
        let (version, join) =
            (release(target)?, self.dice.of([JoinPolicy::TargetOrNext, JoinPolicy::TargetOnly]));
        self.request(via, Change::EnableDowngrade { target, join })?;
        self.call_client();
        let wait = self.dice.within(1..=20);
        self.roll_out(version, wait);
        Some(())
    }

    pub fn swap_binary(&mut self) -> Option<()> {
        let (id, version) = (self.any_running()?, self.dice.of(RELEASES));
        self.swap(id, version);
        Some(())
    }

    pub fn steer_version(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        let registry = self.cluster.registry(via);
        let change = match () {
            () if registry.downgrade().is_some() => Change::CancelDowngrade,
            () if registry.is_held() => Change::ReleaseVersion,
            () => Change::HoldVersion,
        };
        self.request(via, change)
    }

    /// Two requests that are each fine alone: a downgrade, and a member on the next line.
    pub fn race_versions(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        let next = self.successor(self.cluster_version(via)?)?;
        self.downgrade();
        self.add_member_on(via, next)
    }
}
