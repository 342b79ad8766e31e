//! What members tell each other of their states: how large one may grow, and a hash of it.
//!
//! They say it on their cards. Those are no writes, so they count for nothing when writes are lost,
//! and the release before passes over them.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use prost::Message;
use raft_ext::admin::Report;
use raft_ext::driver::{self, Applied, DiskSpace, Footprint, Handle, Options};
use raft_ext::{MemberId, Registry, Role};
use slog::{Logger, error};
use tokio::sync::watch;

use crate::kv::{Machine, View};

const ROUND_TICKS: u32 = 10;
/// A member publishes its hash soon after it starts, and then every minute if that has changed.
const FIRST_HASH_ROUND: u32 = 10;
const HASH_ROUNDS: u32 = 120;
/// redb may round a value up to twice its size.
const FILE_FACTOR: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    NoSpace,
    Corrupt,
}

/// The data on a member's card.
#[derive(Clone, Copy, PartialEq, Message)]
struct Word {
    #[prost(uint64, optional, tag = "1")]
    limit: Option<u64>,
    #[prost(bool, tag = "2")]
    is_of_disk: bool,
    #[prost(message, optional, tag = "3")]
    sample: Option<Sample>,
    #[prost(bool, tag = "4")]
    is_short: bool,
}

/// The hash of a member's state after one entry.
#[derive(Clone, Copy, PartialEq, Message)]
struct Sample {
    #[prost(uint64, tag = "1")]
    epoch: u64,
    #[prost(uint64, tag = "2")]
    index: u64,
    #[prost(fixed64, tag = "3")]
    hash: u64,
}

/// How large the state may grow, and who says so.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limit {
    /// Unless a disk is about to fill, a value can be replaced even past the limit.
    pub admits_overwrites: bool,
    pub bytes: u64,
    member: MemberId,
    is_of_disk: bool,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, remedy) = match self.is_of_disk {
            true => ("disk", "make room on that disk, or replace the member"),
            false => ("quota_mib", "raise quota_mib"),
        };
        let (mib, member) = (self.bytes >> 20, self.member);
        write!(
            f,
            "the state may not grow past {mib} MiB, for the {cause} of member {member}; delete keys, compact if you use etcd's API, or {remedy}"
        )
    }
}

/// What the last round found.
#[derive(Clone)]
pub(super) struct Findings {
    /// The least of all members'.
    limit: Limit,
    members: u64,
    quota: u64,
    disk: DiskSpace,
    /// The free space that a state of its size needs.
    reserve: u64,
    /// The members whose last hash that could be compared was not this member's.
    differing: BTreeSet<MemberId>,
}

impl Findings {
    /// The limit, and how many members may be filling the room below it.
    pub fn room(&self) -> (Limit, u64) {
        (self.limit, self.members)
    }

    /// Within a value of the limit, some writes are refused.
    fn is_full(&self, view: &View) -> bool {
        let margin = (crate::limits::MAX_VALUE_BYTES as u64).min(self.limit.bytes / 8);
        let size = if view.has_plain_history() { view.compacted_size() } else { view.size() };
        size + margin >= self.limit.bytes
    }

    pub fn alarms(&self, view: &View) -> Vec<(MemberId, Trouble)> {
        let full = self.is_full(view).then_some((self.limit.member, Trouble::NoSpace));
        full.into_iter().chain(self.differing.iter().map(|id| (*id, Trouble::Corrupt))).collect()
    }

    pub fn report(&self, view: &View, report: &mut Report) {
        for (member, trouble) in self.alarms(view) {
            match trouble {
                Trouble::NoSpace => report.add_alarm("full", member, self.limit.to_string()),
                Trouble::Corrupt => report.add_alarm("mismatch", member, mismatch(member)),
            }
        }
        let mut add = |name, value: u64, help| report.add_gauge(name, help, value as f64);
        add("keys", view.key_count(), "Keys that have a value.");
        add("revision", view.revision() as u64, "The last revision.");
        add("compacted_revision", view.compacted().max(0) as u64, "The first that can be read.");
        add("state_bytes", view.size(), "Size of the keys, the leases and the history.");
        add("quota_bytes", self.quota, "This member's quota for that.");
        add("state_limit_bytes", self.limit.bytes, "The least that any quota or disk allows.");
        add("disk_free_bytes", self.disk.free, "Free space on the disk of the data directory.");
        add("disk_reserve_bytes", self.reserve, "With less free space, the state may not grow.");
        add("space_exceeded", self.is_full(view).into(), "1 while the state is at its limit.");
        let differs = !self.differing.is_empty();
        add("state_mismatch", differs.into(), "1 if another member's hash is not this one's.");
    }
}

fn mismatch(member: MemberId) -> String {
    format!(
        "member {member} holds another state than this member after the same entry; replace whichever differs from the rest, and keep its disk"
    )
}

pub(super) struct Vigil {
    id: MemberId,
    data_dir: PathBuf,
    options: Options,
    views: watch::Receiver<View>,
    findings: watch::Sender<Findings>,
    /// What this member last put on its card.
    word: Word,
}

impl Vigil {
    pub fn new(
        id: MemberId,
        data_dir: PathBuf,
        (quota, disk): (u64, DiskSpace),
        options: Options,
        views: watch::Receiver<View>,
    ) -> Self {
        let limit = Limit { admits_overwrites: true, bytes: quota, member: id, is_of_disk: false };
        let findings =
            Findings { limit, members: 1, quota, disk, reserve: 0, differing: BTreeSet::new() };
        let (findings, word) = (watch::Sender::new(findings), Word::default());
        let mut vigil = Self { id, data_dir, options, views, findings, word };
        vigil.weigh(disk, &[]);
        vigil
    }

    pub fn findings(&self) -> watch::Receiver<Findings> {
        self.findings.subscribe()
    }

    pub fn card_data(&self) -> Vec<u8> {
        self.word.encode_to_vec()
    }

    /// Ends when the member stops.
    pub async fn keep(mut self, driver: Handle<Machine>, logger: Logger) {
        for round in 1u32.. {
            let is_sampled = round % HASH_ROUNDS == FIRST_HASH_ROUND;
            if let Err(driver::Error::Stopped) = self.round(&driver, is_sampled, &logger).await {
                return;
            }
            tokio::time::sleep(self.options.tick * ROUND_TICKS).await;
        }
    }

    async fn round(
        &mut self,
        driver: &Handle<Machine>,
        is_sampled: bool,
        logger: &Logger,
    ) -> Result<(), driver::Error> {
        let (words, data_dir) =
            (self.words(&driver.status().await?.registry), self.data_dir.clone());
        let disk = tokio::task::spawn_blocking(move || DiskSpace::of(&data_dir)).await;
        // A directory that cannot be looked at stops the member by itself.
        let (disk, said) = (disk.ok().and_then(Result::ok), self.word);
        disk.into_iter().for_each(|disk| self.weigh(disk, &words));
        if self.word != said {
            driver.set_card_data(self.card_data()).await.inspect_err(|_| self.word = said)?;
        }
        let Applied { epoch, index, .. } = driver.read_local(|_| ()).await?;
        self.compare(driver, words, logger).await?;
        if is_sampled {
            let hash = hash_after(driver, epoch.number(), index).await?;
            let sample = hash.map(|hash| Sample { epoch: epoch.number(), index, hash });
            if sample.map(|new| new.hash) != self.word.sample.map(|old| old.hash) {
                let word = Word { sample, ..self.word };
                driver.set_card_data(word.encode_to_vec()).await?;
                self.word = word;
            }
        }
        Ok(())
    }

    /// What the others have said. A member that was given up binds nobody.
    fn words(&self, registry: &Registry) -> Vec<(MemberId, Word)> {
        let members = registry.members().iter().filter(|member| member.role != Role::Fenced);
        let others = members.map(|member| member.info.id).filter(|id| *id != self.id);
        others.filter_map(|id| Some((id, Word::decode(&*registry.card(id)?.data).ok()?))).collect()
    }

    fn weigh(&mut self, disk: DiskSpace, words: &[(MemberId, Word)]) {
        let view = self.views.borrow().clone();
        let footprint = Footprint::new(&self.options, FILE_FACTOR, !view.is_in_use());
        let (disk_limit, reserve) =
            (footprint.largest_state(disk), footprint.reserve(disk, view.size()));
        let quota = self.findings.borrow().quota;
        self.word.is_short = footprint.is_short(disk, view.size());
        // Free space changes all the time. What is published leaves a margin, and stays while it holds.
        let is_sound = |said: u64| match disk_limit >= quota {
            true => said == quota || self.word.is_of_disk && disk_limit - quota < quota / 8,
            false => (disk_limit - disk_limit / 8..=disk_limit).contains(&said),
        };
        if !self.word.limit.is_some_and(is_sound) {
            self.word.is_of_disk = disk_limit < quota;
            let limit = if disk_limit < quota { disk_limit - disk_limit / 16 } else { quota };
            self.word.limit = Some(limit);
        }
        let limits =
            words.iter().copied().chain([(self.id, self.word)]).filter_map(|(member, word)| {
                let (admits_overwrites, is_of_disk) = (!word.is_short, word.is_of_disk);
                Some(Limit { admits_overwrites, bytes: word.limit?, member, is_of_disk })
            });
        let limit = limits.min().expect("this member has a limit");
        self.findings.send_modify(|findings| {
            (findings.limit, findings.members) = (limit, words.len() as u64 + 1);
            (findings.disk, findings.reserve) = (disk, reserve);
        });
    }

    async fn compare(
        &self,
        driver: &Handle<Machine>,
        words: Vec<(MemberId, Word)>,
        logger: &Logger,
    ) -> Result<(), driver::Error> {
        let (before, mut differing) = (self.findings.borrow().differing.clone(), BTreeSet::new());
        for (member, word) in words {
            let Some(Sample { epoch, index, hash }) = word.sample else { continue };
            let own = hash_after(driver, epoch, index).await?;
            if own.map_or(before.contains(&member), |own| own != hash) {
                differing.insert(member);
            }
        }
        differing.difference(&before).for_each(|member| error!(logger, "{}", mismatch(*member)));
        self.findings.send_modify(|findings| findings.differing = differing);
        Ok(())
    }
}

/// `None` unless this member has applied that entry, and not long ago.
async fn hash_after(
    driver: &Handle<Machine>,
    epoch: u64,
    index: u64,
) -> Result<Option<u64>, driver::Error> {
    let read = driver.read_local(move |machine| machine.hash_after(index)).await?;
    Ok(read.value.filter(|_| read.epoch.number() == epoch && read.index >= index))
}
