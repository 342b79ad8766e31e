//! The way to the state for everything that serves clients: its views, and the writes that it admits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex as SyncMutex, PoisonError};
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use raft_ext::admin::server::Rejection;
use raft_ext::driver::{self, Applied, Handle};
use raft_ext::{MemberId, Registry, ReleaseLine, Verdict};
use tokio::sync::{Mutex, Notify, watch};

use super::vigil::{Findings, Limit, Trouble};
use crate::kv::{
    Action, Answer, Begin, Command, Machine, OVERHEAD_BYTES, Op, Refused, Request, Revision, View,
    microseconds,
};

/// The ability of a binary that can read revisions.
pub(super) const ABILITY: &str = "revisions";

/// A member that has just been upgraded serves a moment before the registry shows its binary.
const UPGRADE_TRIES: u32 = 10;
const UPGRADE_PAUSE: Duration = Duration::from_millis(100);

/// All members together have at most one in so many parts of the room that is left under way.
const SHARES: u64 = 8;

/// Kubernetes compacts only once it has written this key. Deletes take room until then, so the state
/// may be any distance past the limit. Each member lets this much pass between two compactions.
const COMPACTION_KEY: &[u8] = b"compact_rev_key";
const COMPACTION_BYTES: u64 = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Driver(#[from] driver::Error),
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error("{0}")]
    NoSpace(String),
    #[error("{0}")]
    NotUpgraded(String),
}

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Driver(error) => error.into(),
            StoreError::Refused(Refused::ConditionFailed) => super::preconditions::failed(),
            StoreError::Refused(Refused::TooLarge) => {
                Self::too_large(crate::limits::MAX_VALUE_BYTES)
            }
            StoreError::NoSpace(why) => Self::new(StatusCode::CONFLICT, "no_space", why),
            error => Self::new(StatusCode::CONFLICT, "unsupported", error),
        }
    }
}

pub struct Store {
    driver: Handle<Machine>,
    views: watch::Receiver<View>,
    findings: watch::Receiver<Findings>,
    /// What the writes that this member has under way can add to the state.
    promised: AtomicU64,
    released: Notify,
    /// The last compaction, and what has been written to the [`COMPACTION_KEY`] since.
    excused: SyncMutex<(Revision, u64)>,
    beginning: Mutex<()>,
}

/// Room for one write, until that has ended.
struct Promise<'a>(&'a Store, u64);

impl Drop for Promise<'_> {
    fn drop(&mut self) {
        self.0.promised.fetch_sub(self.1, SeqCst);
        self.0.released.notify_waiters();
    }
}

impl Store {
    pub(super) fn new(
        driver: Handle<Machine>,
        views: watch::Receiver<View>,
        findings: watch::Receiver<Findings>,
    ) -> Self {
        let (promised, released, excused, beginning) = Default::default();
        Self { driver, views, findings, promised, released, excused, beginning }
    }

    /// This member's state after the last batch. It may be stale.
    pub fn view(&self) -> View {
        self.views.borrow().clone()
    }

    pub fn views(&self) -> watch::Receiver<View> {
        self.views.clone()
    }

    pub fn alarms(&self) -> Vec<(MemberId, Trouble)> {
        self.findings.borrow().alarms(&self.view())
    }

    /// Puts revisions in use, unless they are. From then on no member can go back.
    pub async fn enable(&self) -> Result<(), StoreError> {
        for _ in 1..UPGRADE_TRIES {
            match self.begin().await {
                Err(StoreError::NotUpgraded(_)) => tokio::time::sleep(UPGRADE_PAUSE).await,
                result => return result,
            }
        }
        self.begin().await
    }

    async fn begin(&self) -> Result<(), StoreError> {
        if self.views.borrow().is_in_use() {
            return Ok(());
        }
        // A crowd's first calls make one entry, and take one of the driver's few places for a status.
        let _turn = self.beginning.lock().await;
        let view = self.driver.read(Machine::view).await?.value;
        if view.is_in_use() {
            return Ok(());
        }
        let registry = self.driver.status().await?.registry;
        check_upgraded(&registry).map_err(StoreError::NotUpgraded)?;
        let has_lost = registry.emergencies().iter().any(|one| one.verdict == Verdict::MayLose);
        let (now, follows_loss) = (microseconds(SystemTime::now()), has_lost || view.is_restored());
        match self.submit(Request::Begin(Begin { now, follows_loss })).await {
            // Whatever became of it, the client's own request has not been made.
            Err(StoreError::Driver(driver::Error::Unknown(_))) => {
                Err(driver::Error::from(raft_ext::Refusal::Busy).into())
            }
            result => result.map(drop),
        }
    }

    /// Replicates a request, unless it could grow the state past its limit.
    pub async fn submit(&self, request: Request) -> Result<Applied<Answer>, StoreError> {
        let (growth, is_for_compaction) = growth_of(&request, &self.views.borrow());
        let is_excused = is_for_compaction && self.excuse(growth);
        let _promise = self.admit(if is_excused { 0 } else { growth }).await?;
        let command = request.to_command();
        drop(request);
        self.propose(None, command).await
    }

    /// Says whether that much more of the [`COMPACTION_KEY`] may pass the limit.
    fn excuse(&self, growth: u64) -> bool {
        let compacted = self.views.borrow().compacted();
        let mut excused = self.excused.lock().unwrap_or_else(PoisonError::into_inner);
        let before = if excused.0 == compacted { excused.1 } else { 0 };
        let fits = before + growth <= COMPACTION_BYTES;
        *excused = (compacted, before + if fits { growth } else { 0 });
        fits
    }

    /// Replicates a write to `/kv` within the limit. It may need the release line `gate`.
    pub(super) fn write<'a>(
        &'a self,
        gate: Option<ReleaseLine>,
        command: &Command<'_>,
    ) -> impl Future<Output = Result<Applied<Answer>, StoreError>> + use<'a> {
        let (Command { op, key, value, .. }, bytes) = (command, command.encode());
        let held = self.views.borrow().cost_of(key);
        let new = (key.len() + value.len()) as u64 + OVERHEAD_BYTES;
        // What it replaces does not count, since `/kv` compacts its own history when it must.
        let growth = match op {
            Op::Delete => 0,
            Op::Append if held > 0 => value.len().max(1) as u64,
            Op::Put if new <= held && self.findings.borrow().room().0.admits_overwrites => 0,
            Op::Put | Op::Append => new.saturating_sub(held).max(1),
        };
        async move {
            let _promise = self.admit(growth).await?;
            self.propose(gate, bytes).await
        }
    }

    async fn propose(
        &self,
        gate: Option<ReleaseLine>,
        command: Vec<u8>,
    ) -> Result<Applied<Answer>, StoreError> {
        let reply = match gate {
            Some(line) => self.driver.propose_gated(line, command),
            None => self.driver.propose(command),
        };
        Ok(reply.await?.transpose()?)
    }

    /// The machine refuses nothing for its size, so members cannot differ over it, whatever their
    /// settings, disks and builds. Each keeps its own writes within the limit before it proposes.
    async fn admit(&self, growth: u64) -> Result<Promise<'_>, StoreError> {
        if let Ok(promise) = self.promise(growth).await {
            return Ok(promise);
        }
        // The client may have just made room through another member.
        let view = self.driver.read(Machine::view).await?.value;
        let compaction = view.has_plain_history().then(|| Request::Compact(view.revision()));
        drop(view);
        if let Some(compaction) = compaction {
            // If it is refused, another has come first. Either way the caller's write is not made yet.
            let _ = self.propose(None, compaction.to_command()).await;
        }
        self.promise(growth).await.map_err(|limit| StoreError::NoSpace(limit.to_string()))
    }

    /// The others cannot see what this member has under way, and may fill the room meanwhile. So it
    /// takes only a share of that, and a write that would fit by itself waits for those before it.
    async fn promise(&self, growth: u64) -> Result<Promise<'_>, Limit> {
        loop {
            let (released, (limit, members)) =
                (self.released.notified(), self.findings.borrow().room());
            let fits = |others: u64| {
                let size = self.views.borrow().size();
                size + others * members * SHARES + growth <= limit.bytes
            };
            let add = |others| (growth == 0 || fits(others)).then_some(others + growth);
            match self.promised.fetch_update(SeqCst, SeqCst, add) {
                Ok(_) => return Ok(Promise(self, growth)),
                Err(others) if others > 0 && fits(0) => released.await,
                Err(_) => return Err(limit),
            }
        }
    }
}

/// At most how much `request` adds to the state, and whether it puts only the [`COMPACTION_KEY`].
fn growth_of(request: &Request, view: &View) -> (u64, bool) {
    let Request::Txn(txn) = request else {
        return (if matches!(request, Request::Grant(_)) { OVERHEAD_BYTES } else { 0 }, false);
    };
    let (mut growth, mut is_for_compaction) = (0, true);
    txn.visit(&mut |action| {
        if let Action::Put(put) = action {
            let own = (put.key.len() + put.value.len()) as u64 + OVERHEAD_BYTES;
            growth += if put.ignore_value { view.cost_of(&put.key).max(own) } else { own };
            is_for_compaction &= put.key == COMPACTION_KEY;
        }
    });
    (growth, is_for_compaction)
}

/// A member that has never started has no build yet, and an old one would refuse to start.
fn check_upgraded(registry: &Registry) -> Result<(), String> {
    if let Some(downgrade) = registry.downgrade() {
        let target = downgrade.target;
        return Err(format!(
            "etcd's API cannot come into use during the downgrade to {target}; finish or cancel that"
        ));
    }
    // A version can be too long to declare an ability in. No earlier build has a card.
    let is_able = |member: &&raft_ext::Member| {
        !member.has_started()
            || member.binary.as_ref().is_some_and(|binary| binary.has_ability(ABILITY))
            || registry.card(member.info.id).is_some()
    };
    let old = registry.members().iter().filter(|member| !is_able(member));
    match old.map(|member| member.info.id.to_string()).collect::<Vec<_>>().join(", ") {
        old if old.is_empty() => Ok(()),
        old => Err(format!(
            "etcd's API needs every member on this release of zonekv; upgrade or remove member {old}"
        )),
    }
}
