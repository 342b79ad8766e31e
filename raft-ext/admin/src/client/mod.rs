//! The operator's side: finds the right member, and sends it signed requests. Every call blocks.
//!
//! A client asks all members for their status, and turns to the one in the latest epoch: a zone that
//! was given up may be alive, and believe that it still leads. It never chooses between rival
//! histories, and never repeats a request whose outcome is unknown.
//!
//! The [subcommands](crate::cli) are built on it, and so can your own commands be.

mod carrier;
mod claiming;
mod cross_check;
mod directory;
mod emergency;
mod endpoint;
mod fence;
mod file;
mod inquiry;
mod remote;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use raft_ext_core::{Change, MemberId};

pub use ureq::http;

pub(crate) use carrier::PROBE_TIMEOUT;
pub use carrier::{Carrier, CarryError};
use directory::Directory;
pub(crate) use emergency::PlanOrder;
pub use emergency::{Installed, Planned};
pub use endpoint::{Endpoint, Host};
pub use fence::Delivery;
pub(crate) use file::MAX_ID;
pub use file::{ClientFile, Founding};
use inquiry::Inquiry;
pub(crate) use inquiry::ask_each;
pub use remote::Remote;

use crate::claim::{ClaimStore, Impatient, Place, StoredClaim};
use crate::failure::{Failure, FailureKind, Result};
use crate::forms::answers::Done;
use crate::forms::{EpochView, Request, StatusView};
use crate::keys::OperatorKey;
use crate::operators_file;
use crate::survey::{Dissent, Survey};
use crate::text::{joined, shell_word};

/// How long slower members have to answer, once one has that could serve.
pub(crate) const GRACE: Duration = Duration::from_millis(150);
/// How long they have in a survey of all, before they count as silent.
const STRAGGLERS: Duration = Duration::from_secs(1);
/// How long a request that was certainly not applied is retried: enough for an election or two.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Reaches the members that a [`ClientFile`] lists, and those that it learns of from them.
#[derive(derive_more::Debug)]
#[debug("Client({file:?})")]
pub struct Client {
    file: ClientFile,
    directory: Arc<Directory>,
    timeout: Option<Duration>,
    node: Option<MemberId>,
    key_override: Option<PathBuf>,
    claim_store: Option<Arc<dyn ClaimStore>>,
    on_warning: Box<dyn Fn(&str) + Send + Sync>,
    doubts_told: Once,
    seen: Mutex<Option<EpochView>>,
}

/// The member that a client turns to, and those that disagree with it on the epoch.
pub(crate) struct Choice {
    pub status: StatusView,
    pub dissent: Vec<Dissent>,
    is_contested: bool,
}

impl Client {
    /// A client that speaks HTTP, over TLS if the file names a `ca`. It contacts nobody yet.
    pub fn new(file: ClientFile) -> Result<Self> {
        let http = carrier::Http::new(file.ca(), file.identity())?;
        Ok(Self::with_carrier(file, Arc::new(http)))
    }

    /// A client whose requests `carrier` takes.
    pub fn with_carrier(file: ClientFile, carrier: Arc<dyn Carrier>) -> Self {
        Self {
            directory: Arc::new(Directory::new(&file, carrier)),
            timeout: None,
            claim_store: file.claim().map(Place::open),
            file,
            node: None,
            key_override: None,
            on_warning: Box::new(|_| {}),
            doubts_told: Once::new(),
            seen: Mutex::default(),
        }
    }

    /// Turns to member `id` only, as `--node` does. An emergency is still checked against all.
    pub fn with_node(self, id: MemberId) -> Result<Self> {
        self.find(id)?;
        Ok(Self { node: Some(id), ..self })
    }

    /// Tells `listener` of what an operator should know although the call goes on, such as that
    /// the zone to be given up is still serving. By default nobody is told.
    pub fn on_warning(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_warning: Box::new(listener), ..self }
    }

    /// Stays out of every epoch that does not follow `epoch`, as if it had [seen](Self::seen) it.
    pub fn having_seen(self, epoch: EpochView) -> Self {
        Self { seen: Mutex::new(Some(epoch)), ..self }
    }

    /// The latest epoch that it has [turned to](Self::with_failover) by its own choice.
    pub fn seen(&self) -> Option<EpochView> {
        self.lock_seen().clone()
    }

    fn lock_seen(&self) -> MutexGuard<'_, Option<EpochView>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the claim in `store`, whatever the file says.
    pub fn with_claim_store(self, store: Arc<dyn ClaimStore>) -> Self {
        let name = format!("the claim's store for cluster {}", self.file.cluster());
        let store = Impatient { store, name, limit: Duration::from_secs(30) };
        Self { claim_store: Some(Arc::new(store)), ..self }
    }

    /// Gives up on any request that takes longer.
    pub(crate) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub(crate) fn with_key_file(self, key_override: Option<PathBuf>) -> Self {
        Self { key_override, ..self }
    }

    /// The file that it was made from.
    pub fn file(&self) -> &ClientFile {
        &self.file
    }

    /// Reads the operator's key, from the file that `--key` names or else the one in `client.toml`.
    /// One in PEM takes its name from the `operators.toml` beside `client.toml`, if that lists it.
    pub fn key(&self) -> Result<OperatorKey> {
        let key = OperatorKey::load(self.file.program(), self.key_path()?)?;
        let listed = operators_file::load(&self.file.directory().join(operators_file::FILE_NAME));
        Ok(key.named_among(&listed.unwrap_or_default()))
    }

    /// `None` if the key is kept elsewhere: no `--key` is given, and the usual file is not there.
    pub(crate) fn key_at_hand(&self) -> Result<Option<OperatorKey>> {
        let is_at_hand =
            self.key_override.is_some() || self.file.operator_key().is_some_and(Path::exists);
        is_at_hand.then(|| self.key()).transpose()
    }

    pub(crate) fn has_claim(&self) -> bool {
        self.claim_store.is_some()
    }

    pub(crate) fn claim(&self) -> Result<StoredClaim<'_>> {
        let store = self.claim_store.as_deref().ok_or_else(|| {
            let message = format!(
                "{} names no claim; add the `claim` that the cluster's other signers use, such as claim = {{ file = \"/shared/claim\" }}",
                self.file.path().display()
            );
            Failure::refused("no_claim", message)
        })?;
        Ok(StoredClaim { cluster: self.file.cluster(), store })
    }

    pub(crate) fn key_path(&self) -> Result<&Path> {
        self.key_override.as_deref().or(self.file.operator_key()).ok_or_else(|| {
            let problem = "this command needs an operator's key; set `operator_key` or pass --key";
            Failure::file(self.file.path(), problem)
        })
    }

    /// Takes the addresses in the cards that `status` shows. Every survey does so by itself.
    pub fn learn(&self, status: &StatusView) {
        self.directory.learn(status);
    }

    /// The same client, having [learned](Self::learn) from `status`.
    pub fn following(self, status: &StatusView) -> Self {
        self.learn(status);
        self
    }

    /// The members that it has an address for.
    pub fn ids(&self) -> Vec<MemberId> {
        self.directory.ids()
    }

    /// Member `id` at the address that last answered, if it has one. It contacts nobody.
    pub fn remote(&self, id: MemberId) -> Result<Remote> {
        let remote = self.directory.remote(id).ok_or_else(|| {
            let (path, known) = (self.file.path().display(), joined(self.ids(), ", "));
            let message = format!(
                "{path} has no address for member {id}, and none was learned; the members with one are {known}"
            );
            Failure::refused("unknown_member", message)
        })?;
        Ok(self.timeout.map(|timeout| remote.with_timeout(timeout)).unwrap_or(remote))
    }

    /// As [`remote`](Self::remote), but first asks the others about a member that has no address.
    pub fn find(&self, id: MemberId) -> Result<Remote> {
        self.remote(id).or_else(|_| {
            self.ask_all().wait(|_| GRACE);
            self.remote(id)
        })
    }

    /// The status of member `id`, from the address that last answered or else from its other one.
    pub fn status_of(&self, id: MemberId) -> Result<StatusView> {
        let ask = |remote: &Remote| {
            let status = remote.status()?;
            self.directory.note_answer(remote);
            self.learn(&status);
            Ok(status)
        };
        let first = self.remote(id)?;
        ask(&first).or_else(|failure: Failure| {
            let mut ways = self.directory.ways_to(id).into_iter();
            match ways.find(|way| way.endpoint() != first.endpoint()) {
                Some(way) => ask(&way).map_err(|later| inquiry::more_telling(Some(failure), later)),
                None => Err(failure),
            }
        })
    }

    /// Asks every member for its status, and waits a second for the rest once one has answered.
    /// It fails if none does.
    pub fn survey(&self) -> Result<Survey> {
        let mut inquiry = self.ask_all();
        inquiry.wait(|_| STRAGGLERS);
        inquiry.finish()
    }

    /// Gives every member all the time that a live one may take. There may be no answer at all.
    pub(crate) fn patient_survey(&self) -> Survey {
        let mut inquiry = self.ask_all();
        inquiry.wait(|_| PROBE_TIMEOUT);
        inquiry.survey
    }

    /// Why `survey` has no status of member `id`, unless it has one.
    pub(crate) fn silence_of(&self, survey: &Survey, id: MemberId) -> Option<Failure> {
        let late =
            || Failure::refused("unreachable", format!("member {id} did not answer in time"));
        let known = || self.remote(id).err().or_else(|| survey.failures.get(&id).cloned());
        survey.status_of(id).is_none().then(|| known().unwrap_or_else(late))
    }

    /// Runs `attempt` on the best member, and again for three seconds after each transient failure.
    ///
    /// Between rival histories only an operator can choose, so it fails as `conflict` unless a
    /// member was [named](Self::with_node). Likewise it fails as `stale_epoch` or `rival_epoch` if it
    /// has seen one side, and now reaches only the other.
    pub fn with_failover<T>(&self, attempt: impl Fn(&Remote) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match attempt(&self.unambiguous()?) {
                Err(failure) if may_pass(&failure) && Instant::now() < deadline => {
                    std::thread::sleep(RETRY_PAUSE)
                }
                result => return result,
            }
        }
    }

    /// Makes a change under `key`'s credential, and gives its index in the log.
    pub fn change(&self, key: &OperatorKey, change: Change) -> Result<u64> {
        #[derive(serde::Deserialize)]
        struct Changed {
            index: u64,
        }
        let request = Request::Change { change };
        self.with_failover(|remote| remote.ask(key, &request)).map(|Changed { index }| index)
    }

    /// Sends the best member a request that the log may or may not record.
    pub(crate) fn submit(&self, key: &OperatorKey, request: &Request) -> Result<Done> {
        self.with_failover(|remote| remote.ask(key, request))
    }

    pub(crate) fn node(&self) -> Option<MemberId> {
        self.node
    }

    /// A command for the operator to paste.
    pub(crate) fn command(&self, rest: impl Display) -> String {
        let key =
            self.key_override.as_ref().map(|key| format!(" --key {}", shell_word(key.display())));
        let (program, path) = (self.file.program(), shell_word(self.file.path().display()));
        format!("{program} -c {path}{} {rest}", key.unwrap_or_default())
    }

    pub(crate) fn warn(&self, message: impl Display) {
        (self.on_warning)(&message.to_string());
    }

    /// Asks every member, even if one was named, and waits for none.
    pub(crate) fn ask_all(&self) -> Inquiry {
        Inquiry::begin(&self.directory, None)
    }

    /// A survey of the named member, or else of all, that at least one answered. Stragglers get
    /// less time after an answer that is `good` than after one that is not.
    pub(crate) fn candidates(&self, good: impl Fn(&StatusView) -> bool) -> Result<Survey> {
        let ask = || {
            let mut inquiry = Inquiry::begin(&self.directory, self.node);
            inquiry.wait(|status| if good(status) { GRACE } else { 4 * GRACE });
            inquiry.finish()
        };
        ask().or_else(|failure| if self.node_has_moved() { ask() } else { Err(failure) })
    }

    /// Asks the others where the named member is, and says whether that gave an address to try.
    fn node_has_moved(&self) -> bool {
        self.node.is_some_and(|id| {
            let before = self.directory.ways_to(id).len();
            self.ask_all().wait(|_| GRACE);
            self.directory.ways_to(id).len() > before
        })
    }

    /// What it would mean to turn to the member that gave `status`.
    pub(crate) fn weigh(&self, survey: &Survey, status: &StatusView) -> Choice {
        let dissent =
            survey.dissent(status, |other| self.remote(other.id).ok()?.plan_of(other.epoch));
        let is_contested = survey.is_contested(status, &dissent);
        Choice { status: status.clone(), dissent, is_contested }
    }

    /// The named member, or else the best that answers.
    fn choose(&self) -> Result<Choice> {
        let survey = self.candidates(StatusView::is_serving)?;
        Ok(self.weigh(&survey, &survey.statuses()[0]))
    }

    /// As [`choose`](Self::choose), and tells the operator of any doubts.
    pub(crate) fn best(&self) -> Result<Choice> {
        self.choose().inspect(|choice| self.tell_doubts(choice))
    }

    fn unambiguous(&self) -> Result<Remote> {
        let choice = self.choose()?;
        self.refuse_contested(&choice)?;
        self.tell_doubts(&choice);
        let (remote, epoch) = (self.remote(choice.status.id)?, choice.status.epoch_view());
        if self.node.is_none() {
            self.follow(&remote, &epoch)?;
        }
        Ok(remote.in_epoch(epoch))
    }

    /// Moves on to `epoch`, which `remote` is in, if it follows the one that was seen last.
    fn follow(&self, remote: &Remote, epoch: &EpochView) -> Result<()> {
        let mut seen = self.lock_seen();
        if let Some(seen) = &*seen
            && let Some(objection) = seen.objection_to(epoch, || remote.plan_of(epoch.epoch))
        {
            let message = format!(
                "this client has seen epoch {seen}, and no member that answers is known to follow it; member {} is in epoch {epoch}. To use that one all the same, name it with --node",
                remote.id()
            );
            return Err(Failure::refused(objection, message));
        }
        *seen = Some(epoch.clone());
        Ok(())
    }

    pub(crate) fn refuse_contested(&self, choice: &Choice) -> Result<()> {
        if self.node.is_none() && choice.is_contested {
            let message = format!(
                "the members are in conflict, and each side has its own history; name a member with --node, or see:\n  {}",
                self.command("status")
            );
            return Err(Failure::refused("conflict", message));
        }
        Ok(())
    }

    /// Says, once in a client's life, that the member it has turned to is not the whole story.
    pub(crate) fn tell_doubts(&self, Choice { status, dissent, .. }: &Choice) {
        let alarms = status.alarms.iter().map(|alarm| alarm.message.clone());
        let doubts: Vec<_> = dissent.iter().map(Dissent::to_string).chain(alarms).collect();
        if doubts.is_empty() {
            return;
        }
        self.doubts_told.call_once(|| {
            self.warn(format!(
                "using member {} in epoch {}, but {}. See:\n  {}",
                status.id,
                status.epoch_view(),
                doubts.join(", and "),
                self.command("status")
            ));
        });
    }
}

/// Whether a refusal is likely to pass in moments, with no help from an operator.
fn may_pass(failure: &Failure) -> bool {
    failure.kind() == FailureKind::Transient
        && !["zone_unreachable", "fenced", "cannot_verify"].contains(&failure.code())
}
