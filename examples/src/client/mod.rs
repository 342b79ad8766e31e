//! Finds the right member to talk to.
//!
//! All members are asked for their status, and the one in the latest epoch wins: a zone that was
//! given up may be alive, and believe that it still leads.

mod http;
mod split;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, Instant};

use ureq::Body;
use ureq::http::{Method, Response, header};

pub use http::{PROBE_TIMEOUT, Remote, agent};
pub use split::Dissent;
pub use survey::{Contact, Survey};

use crate::api::{AdminRequest, Challenge, StatusView};
use crate::cli::Options;
use crate::config::ClientConfig;
use crate::credential::{OperatorKey, Signed};
use crate::failure::{Failure, Kind, Result};
use crate::text::{joined, shell_word, warn};

/// How long slower members have to answer, once one has that could serve.
pub const GRACE: Duration = Duration::from_millis(150);
/// How long a request that was certainly not applied is retried: enough for an election or two.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Cluster {
    pub config: ClientConfig,
    pub path: PathBuf,
    pub node: Option<u64>,
    key_override: Option<PathBuf>,
    remotes: Vec<Remote>,
    warning: Once,
}

impl Cluster {
    pub fn open(options: &Options) -> Result<Self> {
        let path = options.config.clone().ok_or_else(|| {
            Failure::usage(
                "name the cluster with -c DIR/client.toml; `zonekv init` writes that file",
            )
        })?;
        let config = ClientConfig::load(&path)?;
        let agent = agent(config.ca.as_ref().map(|ca| ca.0.as_path()))?;
        let remotes = config
            .members()
            .map(|(id, endpoint)| Remote::new(id, endpoint, config.ca.is_some(), agent.clone()))
            .collect();
        let cluster = Self {
            config,
            path,
            node: options.node,
            key_override: options.operator_key.clone(),
            remotes,
            warning: Once::new(),
        };
        cluster.node.map(|id| cluster.remote(id)).transpose()?;
        Ok(cluster)
    }

    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// A command for the operator to paste.
    pub fn command(&self, rest: impl std::fmt::Display) -> String {
        let key =
            self.key_override.as_ref().map(|key| format!(" --key {}", shell_word(key.display())));
        format!("zonekv -c {}{} {rest}", shell_word(self.path.display()), key.unwrap_or_default())
    }

    pub fn key_path(&self) -> Result<&Path> {
        let named =
            self.key_override.as_ref().or(self.config.operator_key.as_ref().map(|path| &path.0));
        named.map(PathBuf::as_path).ok_or_else(|| {
            Failure::file(
                &self.path,
                "this command needs an operator's key; set `operator_key` or pass --key",
            )
        })
    }

    pub fn key(&self) -> Result<OperatorKey> {
        OperatorKey::load(self.key_path()?)
    }

    pub fn remote(&self, id: u64) -> Result<&Remote> {
        self.remotes.iter().find(|remote| remote.id == id).ok_or_else(|| {
            let known = joined(self.ids(), ", ");
            Failure::refused(
                "unknown_member",
                format!("{} has no address for member {id}; it lists {known}", self.path.display()),
            )
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.remotes.iter().map(|remote| remote.id)
    }

    /// Asks every member, whatever `--node` says, and waits for none.
    pub fn begin_survey(&self) -> Survey {
        Survey::begin(self.remotes.iter(), &self.config.cluster.to_string())
    }

    /// The member named by `--node`, or else the best that answers, with `wanted` ones first.
    pub fn choose(&self, wanted: impl Fn(&StatusView) -> bool) -> Result<Contact> {
        let mut survey = self.candidates(&wanted)?;
        let position = survey.statuses().position(wanted);
        Ok(survey.answered.swap_remove(position.unwrap_or(0)))
    }

    /// The member named by `--node`, or else the best that answers, with those that disagree with
    /// it on the epoch. One in an earlier epoch is never preferred, even if only it can serve.
    pub fn best_and_dissent(&self) -> Result<(Contact, Vec<Dissent>)> {
        let mut survey = self.candidates(StatusView::is_serving)?;
        let dissent = survey.dissent(&survey.answered[0]);
        Ok((survey.answered.swap_remove(0), dissent))
    }

    /// The best member. If others disagree with it on the epoch, the operator is told.
    pub fn best(&self) -> Result<Contact> {
        let (contact, dissent) = self.best_and_dissent()?;
        self.warn_of(&contact, &dissent);
        Ok(contact)
    }

    /// As [`best`](Self::best), but between rival histories only the operator can choose.
    fn unambiguous(&self) -> Result<Contact> {
        let mut survey = self.candidates(StatusView::is_serving)?;
        let dissent = survey.dissent(&survey.answered[0]);
        if self.node.is_none() && survey.is_contested(&survey.answered[0], &dissent) {
            let message = format!(
                "the members are in conflict, and each side has its own history; name a member with --node, or see:\n  {}",
                self.command("status")
            );
            return Err(Failure::refused("conflict", message));
        }
        self.warn_of(&survey.answered[0], &dissent);
        Ok(survey.answered.swap_remove(0))
    }

    /// Says, once in a command's run, that the member it has turned to is not the whole story.
    pub fn warn_of(&self, chosen: &Contact, dissent: &[Dissent]) {
        let alarms = chosen.status.alarms.iter().map(|alarm| alarm.message.clone());
        let doubts: Vec<_> = dissent.iter().map(Dissent::to_string).chain(alarms).collect();
        if doubts.is_empty() {
            return;
        }
        self.warning.call_once(|| {
            warn(format!(
                "using member {} in epoch {}, but {}. See:\n  {}",
                chosen.status.id,
                chosen.status.epoch_view(),
                doubts.join(", and "),
                self.command("status")
            ));
        });
    }

    /// A survey that at least one member answered. Stragglers get less time after an answer that
    /// is `good` than after one that is not.
    fn candidates(&self, good: impl Fn(&StatusView) -> bool) -> Result<Survey> {
        let asked = self.remotes.iter().filter(|remote| self.node.is_none_or(|id| id == remote.id));
        let mut survey = Survey::begin(asked, &self.config.cluster.to_string());
        survey.wait(|status| if good(status) { GRACE } else { 4 * GRACE });
        if survey.answered.is_empty() { Err(survey.nobody_answered()) } else { Ok(survey) }
    }

    /// Runs `attempt` on the best member, and again, for a while, after each passing refusal.
    /// A request whose outcome is unknown is never repeated.
    pub fn with_failover<T>(&self, attempt: impl Fn(&Contact) -> Result<T>) -> Result<T> {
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

    /// Sends `request` to `remote` under `key`'s credential.
    pub fn admin(
        &self,
        remote: &Remote,
        key: &OperatorKey,
        request: &AdminRequest,
    ) -> Result<Response<Body>> {
        let body = serde_json::to_vec(request).map_err(Failure::usage)?;
        let Challenge { challenge } = remote.get("/admin/challenge")?;
        let credential = key.sign(&Signed {
            cluster: self.config.cluster.0,
            member: remote.id,
            challenge: &challenge,
            body: &body,
        });
        remote.send(
            remote
                .request(Method::POST, "/admin")
                .header(header::AUTHORIZATION, credential.to_string()),
            &body,
        )
    }
}

/// Whether a refusal is likely to pass in moments, with no help from an operator.
fn may_pass(failure: &Failure) -> bool {
    failure.kind == Kind::Transient
        && !["zone_unreachable", "fenced", "cannot_verify"].contains(&failure.code.as_str())
}
