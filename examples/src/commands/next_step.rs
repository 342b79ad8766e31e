//! The commands that `status` ends with.
//!
//! It suggests an emergency only when no member that it can reach is serving or has an alarm, and
//! never suggests more than planning one, which changes nothing.

use std::collections::BTreeSet;

use crate::api::{MemberView, StatusView};
use crate::client::{Cluster, Dissent, Survey};
use crate::text::{joined, shell_word};

const PLAN_TAIL: &str = "--reason 'WHY' --out plan.json";

/// Lines of advice, the most urgent first; none if all is well.
pub fn next_steps(
    cluster: &Cluster,
    status: &StatusView,
    survey: &Survey,
    dissent: &[Dissent],
) -> Vec<String> {
    let mut advice = Advice { cluster, status, survey, lines: Vec::new() };
    let later =
        survey.answered.first().map(|best| &best.status).filter(|best| best.epoch > status.epoch);
    let is_alarmed = advice.alarms();
    if status.mode == "conflict" {
        advice.conflict();
    } else if dissent.iter().any(|other| other.rival) {
        advice.say(
            "Rival emergencies have made two histories, and the sides have not met. Tell each of the other, and then choose one:",
            "emergency fence",
        );
    } else if let Some(later) = later {
        advice.say(
            format!("This view is out of date: member {} is in epoch {}.", later.id, later.epoch),
            format!("--node {} status", later.id),
        );
    } else if status.is_serving() {
        advice.unfenced(dissent);
        advice.silent_members();
        advice.failback();
        advice.downgrade();
        advice.unready();
    } else if status.gated && status.last_index == 0 {
        advice.unfounded();
    } else if !is_alarmed {
        advice.outage();
    }
    advice.lines
}

struct Advice<'a> {
    cluster: &'a Cluster,
    status: &'a StatusView,
    survey: &'a Survey,
    lines: Vec<String>,
}

impl Advice<'_> {
    fn say(&mut self, why: impl std::fmt::Display, command: impl std::fmt::Display) {
        self.lines.push(format!("  {why}\n    {}", self.cluster.command(command)));
    }

    fn ids(&self, wanted: impl Fn(&MemberView) -> bool) -> Vec<u64> {
        self.status.members.iter().filter(|member| wanted(member)).map(|member| member.id).collect()
    }

    fn answers(&self, member: &MemberView) -> bool {
        self.survey.status_of(member.id).is_some()
    }

    /// Advises on each kind of alarm that any member has, and says whether there is one.
    fn alarms(&mut self) -> bool {
        let alarms = || self.survey.statuses().flat_map(|status| &status.alarms);
        let named = |code: &str| {
            let ids = alarms().filter(|alarm| alarm.code == code).map(|alarm| alarm.member);
            Some(joined(ids.collect::<BTreeSet<_>>(), ", ")).filter(|ids| !ids.is_empty())
        };
        if named("other_founders").is_some() {
            self.say(
                "Compare `founders` in the members' files. Stop those whose list is wrong, and replace any that has taken writes:",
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
            let why = format!(
                "Give the members that lack the key ({ids}) `enable_emergency = true` and the survivors' operators.toml, and restart them."
            );
            self.say(why, "status --watch");
        }
        if let Some(ids) = named("still_commits") {
            let why = format!(
                "Members that were given up ({ids}) are taking writes that will be lost. Stop their zone, or fence it:"
            );
            self.say(why, "emergency fence");
        }
        alarms().next().is_some()
    }

    fn unready(&mut self) {
        if !self.status.unready.is_empty() {
            let why = format!(
                "An emergency could fail on some members ({}). Give all the same operators.toml and `enable_emergency`, and restart each that changed.",
                joined(self.status.unready.iter().map(|why| why.member), ", ")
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

    fn silent(&self) -> Vec<u64> {
        self.ids(|member| !member.is_fenced() && !self.answers(member))
    }

    fn silent_members(&mut self) {
        let silent = self.silent();
        if !silent.is_empty() {
            let why = format!(
                "No emergency is needed. Start the silent members ({}), or replace any that is gone for good.",
                joined(&silent, ", ")
            );
            self.say(why, "status --watch");
        }
    }

    fn outage(&mut self) {
        let silent = self.silent();
        let mut others = self.survey.answered.iter().map(|contact| &contact.status);
        if let Some(serving) =
            others.find(|other| other.is_serving() && other.epoch == self.status.epoch)
        {
            self.say(
                format!(
                    "Member {} is serving, so check this member's links to the others.",
                    serving.id
                ),
                format!("--node {} status", serving.id),
            );
        } else if silent.is_empty() {
            self.say("Every member answers. If this lasts beyond a few seconds, check the links between them.", "status --watch");
            if self.status.emergencies_enabled {
                self.say(
                    "If a link cannot be restored, give up one zone, and only one:",
                    format!("emergency plan --lost-zone ZONE {PLAN_TAIL}"),
                );
            }
        } else if self.status.emergencies_enabled {
            let why = format!(
                "Bring back member {} if you can: that loses nothing. If you cannot, plan an emergency (planning changes nothing):",
                joined(&silent, " or ")
            );
            self.say(why, format!("emergency plan {} {PLAN_TAIL}", self.scope()));
        } else {
            let why = format!(
                "Bring back member {}. An emergency first needs `enable_emergency = true` on every member, and a restart.",
                joined(&silent, " or ")
            );
            self.say(why, "status --watch");
        }
    }

    /// The lost zone, if the silent members are exactly one; or else the members that answer.
    fn scope(&self) -> String {
        let current = self.status.members.iter().filter(|member| !member.is_fenced());
        let (alive, silent): (Vec<_>, Vec<_>) = current.partition(|member| self.answers(member));
        let silent_zones: BTreeSet<_> = silent.iter().map(|member| &member.zone).collect();
        match silent_zones.first() {
            Some(zone)
                if silent_zones.len() == 1 && alive.iter().all(|member| member.zone != **zone) =>
            {
                format!("--lost-zone {}", shell_word(zone))
            }
            _ => joined(alive.iter().map(|member| format!("--survivor {}", member.id)), " "),
        }
    }

    fn failback(&mut self) {
        let returned = self.ids(|member| {
            member.role == "learner" && member.former_role.as_deref() == Some("voter")
        });
        let fenced = self.ids(MemberView::is_fenced);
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
        if !returned.is_empty() {
            self.say(
                "Give the returned members their votes back:",
                format!("member promote {}", joined(&returned, " ")),
            );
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
