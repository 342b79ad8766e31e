//! Finds the right member to talk to.
//!
//! All members are asked for their status at once, so a dead one delays nothing, and the one in
//! the latest epoch wins: a zone that was given up may be alive, and believe that it still leads.

mod http;

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ureq::Body;
use ureq::http::{Method, Response, header};

pub use http::{Remote, agent};

use crate::api::{AdminRequest, Challenge, StatusView};
use crate::cli::Options;
use crate::config::ClientConfig;
use crate::credential::{OperatorKey, Signed};
use crate::failure::{Failure, Kind, Result};
use crate::text::{joined, shell_word};

/// How long slower members have to answer, once one has that could serve.
const GRACE: Duration = Duration::from_millis(150);
/// How long a request that was certainly not applied is retried: enough for an election or two.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A member that answered.
pub struct Contact {
    pub remote: Remote,
    pub status: StatusView,
}

impl Contact {
    /// Higher is better.
    fn rank(&self) -> impl Ord {
        let status = &self.status;
        (
            status.epoch,
            status.mode != "fenced",
            status.is_serving(),
            status.leader == Some(status.id),
            status.applied_index,
        )
    }
}

/// What came of asking members for their status.
#[derive(Default)]
pub struct Survey {
    /// The best first.
    pub answered: Vec<Contact>,
    pub silent: Vec<(u64, Failure)>,
}

impl Survey {
    pub fn status_of(&self, id: u64) -> Option<&StatusView> {
        self.answered.iter().map(|contact| &contact.status).find(|status| status.id == id)
    }

    pub fn nobody_answered(&self) -> Failure {
        let causes = joined(self.silent.iter().map(|(_, failure)| failure), "; ");
        Failure::refused(
            "unreachable",
            format!(
                "{causes}. Nothing was sent; start a member, or check the addresses in client.toml"
            ),
        )
    }
}

pub struct Cluster {
    pub config: ClientConfig,
    pub path: PathBuf,
    pub node: Option<u64>,
    key_override: Option<PathBuf>,
    remotes: Vec<Remote>,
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
            let known = joined(self.remotes.iter().map(|remote| remote.id), ", ");
            Failure::refused(
                "unknown_member",
                format!("{} has no address for member {id}; it lists {known}", self.path.display()),
            )
        })
    }

    /// Asks every member. Stragglers get `grace` after an answer that is `good`, and longer after
    /// one that is not.
    pub fn survey(&self, grace: Duration, good: impl Fn(&StatusView) -> bool) -> Survey {
        let (sender, answers) = mpsc::channel();
        for remote in self.remotes.iter().cloned() {
            let (sender, cluster) = (sender.clone(), self.config.cluster.to_string());
            std::thread::spawn(move || sender.send((remote.id, contact(remote, &cluster))).ok());
        }
        drop(sender);
        let mut survey = Survey::default();
        let mut deadline = Instant::now() + 2 * http::PROBE_TIMEOUT;
        while let Ok((id, answer)) =
            answers.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            match answer {
                Ok(contact) => {
                    let wait = if good(&contact.status) { grace } else { grace.max(4 * GRACE) };
                    deadline = deadline.min(Instant::now() + wait);
                    survey.answered.push(contact);
                }
                Err(failure) => survey.silent.push((id, failure)),
            }
        }
        survey.answered.sort_by(|one, other| other.rank().cmp(&one.rank()));
        survey.silent.sort_by_key(|(id, _)| *id);
        survey
    }

    /// The member named by `--node`, or else the best that answers, with `wanted` ones first.
    pub fn choose(&self, wanted: impl Fn(&StatusView) -> bool) -> Result<Contact> {
        let mut survey = self.candidates(&wanted)?;
        let position = survey.answered.iter().position(|contact| wanted(&contact.status));
        Ok(survey.answered.swap_remove(position.unwrap_or(0)))
    }

    /// The member named by `--node`, or else the best that answers. One in an earlier epoch is
    /// never preferred, even if only it can serve.
    pub fn best(&self) -> Result<Contact> {
        Ok(self.candidates(StatusView::is_serving)?.answered.swap_remove(0))
    }

    /// As [`best`](Self::best), but between rival histories only the operator can choose.
    fn unambiguous(&self) -> Result<Contact> {
        let contact = self.best()?;
        if self.node.is_none() && contact.status.mode == "conflict" {
            let message = format!(
                "rival emergencies are in conflict, and each side has its own history; name a member with --node, or see:\n  {}",
                self.command("status")
            );
            return Err(Failure::refused("conflict", message));
        }
        Ok(contact)
    }

    /// A survey that at least one member answered.
    fn candidates(&self, good: impl Fn(&StatusView) -> bool) -> Result<Survey> {
        let survey = match self.node {
            None => self.survey(GRACE, good),
            Some(id) => match contact(self.remote(id)?.clone(), &self.config.cluster.to_string()) {
                Ok(contact) => Survey { answered: vec![contact], silent: Vec::new() },
                Err(failure) => Survey { answered: Vec::new(), silent: vec![(id, failure)] },
            },
        };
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
        && !["zone_unreachable", "fenced"].contains(&failure.code.as_str())
}

fn contact(remote: Remote, cluster: &str) -> Result<Contact> {
    let status: StatusView = remote.get("/status")?;
    if status.cluster != cluster || status.id != remote.id {
        let message = format!(
            "{} should be member {} of cluster {cluster}, but is member {} of cluster {}",
            remote.url, remote.id, status.id, status.cluster
        );
        return Err(Failure::refused("wrong_member", message));
    }
    Ok(Contact { remote, status })
}
