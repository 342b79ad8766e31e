//! The commands that `status` ends with.
//!
//! It suggests an emergency only when no member that it can reach is serving or has an alarm, and
//! never suggests more than planning one, which changes nothing.

use std::collections::BTreeSet;
use std::fmt::Display;

use raft_ext_core::MemberId;
use serde::Serialize;

use super::{Dissent, Survey};
use crate::forms::{MemberView, StatusView};
use crate::program::Program;
use crate::text::joined;

pub(super) const PLAN_TAIL: &str = "--reason 'WHY' --out plan.json";

/// Something for an operator to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// What is wrong, and what helps.
    pub why: String,
    /// The subcommand to type, with its arguments quoted for a shell. Words in capitals are for the
    /// operator to fill in.
    pub command: String,
}

impl Survey {
    /// Advice for an operator who is looking at `status`, the most urgent first; none if all is
    /// well. `dissent` is what [`dissent`](Self::dissent) gave for that status.
    pub fn next_steps(
        &self,
        program: Program,
        status: &StatusView,
        dissent: &[Dissent],
    ) -> Vec<Step> {
        let mut advice = Advice { program, status, survey: self, steps: Vec::new() };
        advice.advise(dissent);
        advice.steps
    }
}

pub(super) struct Advice<'a> {
    pub program: Program,
    pub status: &'a StatusView,
    pub survey: &'a Survey,
    steps: Vec<Step>,
}

impl Advice<'_> {
    fn advise(&mut self, dissent: &[Dissent]) {
        let status = self.status;
        let later = self.survey.statuses().first().filter(|best| best.epoch > status.epoch);
        let is_alarmed = self.alarms();
        self.untrusted();
        if status.mode == "conflict" {
            self.conflict();
        } else if dissent.iter().any(|other| other.rival) {
            self.say(
                "Rival emergencies have made two histories, and the sides have not met. Tell each of the other, and then choose one:",
                "emergency fence",
            );
        } else if let Some(later) = later {
            self.say(
                format!(
                    "This view is out of date: member {} is in epoch {}.",
                    later.id, later.epoch
                ),
                format!("--node {} status", later.id),
            );
        } else if self.survey.awaits_founding(status) {
            self.ailing();
            self.founding();
        } else if status.is_serving() {
            self.unfounded_members();
            self.unfenced(dissent);
            self.ailing();
            self.silent_members();
            self.failback();
            self.drains();
            self.downgrade();
            self.unready();
        } else if status.gated && status.last_index == 0 {
            self.unfounded();
        } else if !is_alarmed {
            self.unfounded_members();
            self.ailing();
            self.outage();
        }
    }

    pub fn say(&mut self, why: impl Display, command: impl Display) {
        self.steps.push(Step { why: why.to_string(), command: command.to_string() });
    }

    pub fn ids(&self, wanted: impl Fn(&MemberView) -> bool) -> Vec<MemberId> {
        self.status.members.iter().filter(|member| wanted(member)).map(|member| member.id).collect()
    }

    fn answers(&self, member: &MemberView) -> bool {
        self.survey.status_of(member.id).is_some()
    }

    /// Advises on each kind of alarm that any member has, and says whether there is one.
    fn alarms(&mut self) -> bool {
        let alarms = || self.survey.statuses().iter().flat_map(|status| &status.alarms);
        let named = |code: &str| {
            let ids = alarms().filter(|alarm| alarm.code == code).map(|alarm| alarm.member);
            Some(joined(ids.collect::<BTreeSet<_>>(), ", ")).filter(|ids| !ids.is_empty())
        };
        if named("other_founders").is_some() {
            self.say(
                "Compare `founders` in the members' files, and the checksums of the backups that they began with, if any. Stop those that are wrong, and replace any that has taken writes:",
                "member add ID --zone ZONE --version VERSION",
            );
        }
        if named("other_history").is_some() {
            self.say(
                "Choose the history to keep. Stop the other side's members, keep their disks, and replace them from the side that you keep:",
                "--node KEPT member add ID --zone ZONE --version VERSION",
            );
        }
        if let Some(ids) = named("cannot_verify") {
            let needed = self.program.and_switch("the survivors' operators.toml");
            let why =
                format!("Give the members that lack the key ({ids}) {needed}, and restart them.");
            self.say(why, "status --watch");
        }
        if let Some(ids) = named("still_commits") {
            let why = format!(
                "Members that were given up ({ids}) are taking writes that will be lost. Stop their zone, or fence it:"
            );
            self.say(why, "emergency fence");
        }
        if let Some(ids) = named("too_old") {
            let why = format!(
                "Some members ({ids}) run a release that is too old. Restart them on this one; no emergency is needed."
            );
            self.say(why, "status --watch");
        }
        // Trouble with the state is no reason to leave an outage as it is.
        alarms().any(|alarm| !alarm.code.starts_with(crate::forms::Warning::OF_STATE))
    }

    /// Whether something is there, though this command cannot talk to it.
    fn fails_tls(&self, member: &MemberView) -> bool {
        self.survey.failures.get(&member.id).is_some_and(|failure| failure.code() == "tls")
    }

    fn untrusted(&mut self) {
        let untrusted = self.ids(|member| self.fails_tls(member));
        if !untrusted.is_empty() {
            let why = format!(
                "Some members are running, but TLS with them fails ({}). Check their certificates, and `ca` in client.toml.",
                joined(&untrusted, ", ")
            );
            self.say(why, "doctor");
        }
    }

    fn unready(&mut self) {
        if !self.status.unready.is_empty() {
            let why = format!(
                "An emergency could fail on some members ({}). Give all {}, and restart each that changed.",
                joined(self.status.unready.iter().map(|why| why.member), ", "),
                self.program.and_switch("the same operators.toml")
            );
            self.say(why, "status --watch");
        }
    }

    fn unfounded(&mut self) {
        self.say(
            "Start the founders of another zone. If this cluster once had data, they may still hold it: run no emergency on this side.",
            "status --watch",
        );
    }

    fn conflict(&mut self) {
        let why = format!(
            "Choose the side whose writes to keep; the other's will be quarantined. To keep member {}'s side:",
            self.status.id
        );
        self.say(
            why,
            format!("--node {} emergency plan --resolve-conflict {PLAN_TAIL}", self.status.id),
        );
    }

    fn unfenced(&mut self, dissent: &[Dissent]) {
        let given_up = self
            .ids(|member| member.is_fenced() && dissent.iter().any(|other| other.id == member.id));
        if !given_up.is_empty() {
            let why = format!(
                "Members that were given up ({}) are running, and do not know it. Tell them:",
                joined(&given_up, ", ")
            );
            self.say(why, "emergency fence");
        }
    }

    fn silent_members(&mut self) {
        let is_silent = |member: &MemberView| !self.answers(member) && !self.fails_tls(member);
        let is_needed =
            |member: &MemberView| !member.is_fenced() && self.status.drain(&member.zone).is_none();
        let silent = self.ids(|member| is_needed(member) && is_silent(member));
        if !silent.is_empty() {
            let why = format!(
                "No emergency is needed. Start the silent members ({}), or replace any that is gone for good.",
                joined(&silent, ", ")
            );
            self.say(why, "status --watch");
        }
    }

    fn failback(&mut self) {
        let returned = self.ids(|member| {
            member.role == "learner" && member.former_role.as_deref() == Some("voter")
        });
        let fenced = self.ids(|member| member.is_fenced() && !self.answers(member));
        let waiting = self.ids(|member| member.is_fenced() && self.answers(member));
        if let Some(first) = returned.first()
            && self.status.entries_potentially_lost != Some(0)
        {
            self.say(
                "Save the writes that each returned member set aside:",
                format!("--node {first} quarantine export > lost-{first}.jsonl"),
            );
        }
        if !fenced.is_empty() {
            let why = format!(
                "Start the fenced members ({}) as they are, wiping nothing, and they rejoin; `member remove` any that is gone for good.",
                joined(&fenced, ", ")
            );
            self.say(why, "status --watch");
        }
        if let Some(first) = waiting.first() {
            let why = format!(
                "Fenced members that are running ({}) rejoin once they reach the leader. If that takes long, ask why:",
                joined(&waiting, ", ")
            );
            self.say(why, format!("--node {first} status"));
        }
        if !returned.is_empty() {
            self.say(
                "Give the returned members their votes back:",
                format!("member promote {}", joined(&returned, " ")),
            );
        }
    }

    fn drains(&mut self) {
        for drain in &self.status.drains {
            let why = format!("Once the work on zone {} is done, and its members run:", drain.zone);
            self.say(why, format!("zone resume {}", drain.zone));
        }
    }

    fn downgrade(&mut self) {
        let Some(target) = &self.status.downgrade_target else { return };
        let on_target = |member: &MemberView| {
            member
                .version
                .as_ref()
                .is_some_and(|version| version.starts_with(&format!("{target}.")))
        };
        if let Some(id) = self.ids(|member| member.downgrade_ready && !on_target(member)).first() {
            self.say(
                format!(
                    "Member {id} is ready: restart it on {target}, and wait for it before the next."
                ),
                "status --watch",
            );
        }
    }
}
