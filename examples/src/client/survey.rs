//! Asks many members for their status at once, so that a dead one delays nothing.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use raft_ext::Plan;

use super::Remote;
use super::http::PROBE_TIMEOUT;
use crate::api::{EmergencyView, StatusView};
use crate::failure::{Failure, Result};
use crate::text::joined;

/// A member that answered.
pub struct Contact {
    pub remote: Remote,
    pub status: StatusView,
}

impl Contact {
    pub(super) fn make(remote: Remote, cluster: &str) -> Result<Self> {
        let status: StatusView = remote.get("/status")?;
        if status.cluster != cluster || status.id != remote.id {
            let message = format!(
                "{} should be member {} of cluster {cluster}, but is member {} of cluster {}",
                remote.url, remote.id, status.id, status.cluster
            );
            return Err(Failure::refused("wrong_member", message));
        }
        let mut contact = Self { remote, status };
        // The first release names its plan only in its audit history.
        if contact.status.epoch > 0 && contact.status.plan_id.is_none() {
            contact.status.plan_id = contact.plan().map(|plan| plan.epoch().plan().to_string());
        }
        Ok(contact)
    }

    /// The plan that began the member's epoch, if its audit history has got that far.
    pub fn plan(&self) -> Option<Plan> {
        let history: Vec<EmergencyView> = self.remote.get("/emergencies").ok()?;
        history.iter().rfind(|emergency| emergency.epoch == self.status.epoch)?.plan()
    }

    /// Higher is better.
    fn rank(&self) -> impl Ord {
        let status = &self.status;
        (
            status.epoch,
            !status.is_fenced(),
            status.is_serving(),
            status.leader == Some(status.id),
            status.applied_index,
        )
    }
}

/// The answers so far. The rest go on arriving, and can be waited for or not.
pub struct Survey {
    /// The best first.
    pub answered: Vec<Contact>,
    silent: Vec<(u64, Failure)>,
    answers: Receiver<(u64, Result<Contact>)>,
    began: Instant,
}

impl Survey {
    /// Asks, and waits for nobody.
    pub(super) fn begin<'a>(remotes: impl Iterator<Item = &'a Remote>, cluster: &str) -> Self {
        let (sender, answers) = mpsc::channel();
        for remote in remotes.cloned() {
            let (sender, cluster) = (sender.clone(), cluster.to_owned());
            std::thread::spawn(move || {
                sender.send((remote.id, Contact::make(remote, &cluster))).ok()
            });
        }
        Self { answered: Vec::new(), silent: Vec::new(), answers, began: Instant::now() }
    }

    /// Waits for every member, or until a deadline that each answer may bring nearer: `patience`
    /// says how much longer to wait after it.
    pub fn wait(&mut self, patience: impl Fn(&StatusView) -> Duration) {
        self.take_answers(self.began + 2 * PROBE_TIMEOUT, patience);
    }

    /// Waits for every member, or until `time` has passed since they were asked.
    pub fn wait_at_most(&mut self, time: Duration) {
        self.take_answers(self.began + time, |_| time);
    }

    fn take_answers(&mut self, mut deadline: Instant, patience: impl Fn(&StatusView) -> Duration) {
        while let Ok((id, answer)) =
            self.answers.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            match answer {
                Ok(contact) => {
                    deadline = deadline.min(Instant::now() + patience(&contact.status));
                    self.answered.push(contact);
                }
                Err(failure) => self.silent.push((id, failure)),
            }
        }
        self.answered.sort_by(|one, other| other.rank().cmp(&one.rank()));
        self.silent.sort_by_key(|(id, _)| *id);
    }

    pub fn statuses(&self) -> impl Iterator<Item = &StatusView> {
        self.answered.iter().map(|contact| &contact.status)
    }

    pub fn contact(&self, id: u64) -> Option<&Contact> {
        self.answered.iter().find(|contact| contact.status.id == id)
    }

    pub fn status_of(&self, id: u64) -> Option<&StatusView> {
        self.contact(id).map(|contact| &contact.status)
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
