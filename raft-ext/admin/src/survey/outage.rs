//! Advice when members run and yet cannot serve: which disk or link is at fault, and what helps.
//!
//! An emergency is suggested only where the planner would allow it: the members that are left
//! cannot commit, and those to be given up are out of their reach or have stalled disks.

use std::collections::BTreeSet;

use raft_ext_core::MemberId;

use super::next_step::{Advice, PLAN_TAIL};
use crate::forms::{MemberView, StatusView};
use crate::text::{joined, shell_word};

/// A member that has not been heard from for this many ticks, two election time-outs, is cut off.
const CUT_OFF_TICKS: u64 = 20;

impl Advice<'_> {
    /// Names each member that answers and has a fault of its own.
    pub fn ailing(&mut self) {
        let statuses = self.survey.statuses().iter().filter(|own| own.epoch == self.status.epoch);
        for own in statuses {
            let id = own.id;
            let why = if own.disk_stalled {
                format!(
                    "The disk of member {id} has stalled. Repair it, or stop the member and replace it."
                )
            } else if own.is_unheard() {
                format!(
                    "The leader does not hear member {id}. Repair the link from that member to the leader."
                )
            } else if own.losing_ground {
                format!(
                    "Member {id} is falling further behind. Give it a faster link or disk, or write less."
                )
            } else {
                continue;
            };
            self.say(why, "status --watch");
        }
    }

    pub fn outage(&mut self) {
        let is_serving =
            |other: &&StatusView| other.is_serving() && other.epoch == self.status.epoch;
        let out = self.ids(|member| !member.is_fenced() && !self.is_sound(member));
        if let Some(serving) = self.survey.statuses().iter().find(is_serving) {
            let remedy = if self.status.disk_stalled {
                "use it"
            } else {
                "check this member's links to the others"
            };
            self.say(
                format!("Member {} is serving, so {remedy}.", serving.id),
                format!("--node {} status", serving.id),
            );
        } else if !out.is_empty() && !self.could_commit(|member| self.can_vote(member)) {
            self.too_few(&out);
        } else if self.status.refuses_with("not_committing") {
            self.backlog();
        } else {
            self.broken_links();
        }
    }

    /// Whether the member answers this command, and can write to its disk.
    fn is_sound(&self, member: &MemberView) -> bool {
        self.survey.status_of(member.id).is_some_and(|own| !own.disk_stalled)
    }

    fn can_vote(&self, member: &MemberView) -> bool {
        let is_free = |own: &StatusView| !own.gated && own.seals.is_empty() && !own.is_fenced();
        self.is_sound(member) && self.survey.status_of(member.id).is_some_and(is_free)
    }

    fn could_commit(&self, counts: impl Fn(&MemberView) -> bool) -> bool {
        let voters: Vec<_> = self.status.members.iter().filter(|one| one.role == "voter").collect();
        let present: Vec<_> = voters.iter().copied().filter(|voter| counts(voter)).collect();
        let spans_zones = |set: &[&MemberView]| set.iter().any(|one| one.zone != set[0].zone);
        let needs_two_zones = self.status.commit_rule == "cross-zone" && spans_zones(&voters);
        present.len() > voters.len() / 2 && (!needs_two_zones || spans_zones(&present))
    }

    fn too_few(&mut self, out: &[MemberId]) {
        let bring_back = format!("Bring back member {}", joined(out, " or "));
        let sound = self.ids(|member| !member.is_fenced() && self.is_sound(member));
        let has_stalled = self.survey.statuses().iter().any(|own| own.disk_stalled);
        if !self.status.emergencies_enabled {
            let needed = self.program.and_switch("an operator's key");
            let why = format!(
                "{bring_back}. If you cannot, give each survivor {needed}, restart it, and plan an emergency."
            );
            return self.say(why, "status --watch");
        }
        // A member whose disk has stalled cannot coordinate.
        let node = match sound.first() {
            Some(id) if has_stalled => format!("--node {id} "),
            None if has_stalled => return self.say(format!("{bring_back}."), "status --watch"),
            _ => String::new(),
        };
        let why = format!(
            "{bring_back} if you can: that loses nothing. If you cannot, plan an emergency (planning changes nothing):"
        );
        let scope = self.scope(|member| self.is_sound(member));
        self.say(why, format!("{node}emergency plan {scope} {PLAN_TAIL}"));
    }

    fn backlog(&mut self) {
        let why = "The leader's entries are not reaching a quorum. Check the speed of its links";
        let others = self.ids(|member| {
            member.role == "voter" && Some(member.id) != self.status.leader && self.can_vote(member)
        });
        match others.first() {
            Some(id) => self
                .say(format!("{why}, or move the lead:"), format!("member transfer-leader {id}")),
            None => self.say(format!("{why}."), "status --watch"),
        }
    }

    fn broken_links(&mut self) {
        let me = self.status.id;
        let limit = self.status.tick_ms.saturating_mul(CUT_OFF_TICKS);
        let is_heard = |member: &MemberView| {
            member.id == me || member.last_heard_ms.is_some_and(|ms| ms <= limit)
        };
        let cut_off = self.ids(|member| member.role == "voter" && !is_heard(member));
        if cut_off.is_empty() || self.could_commit(is_heard) || self.status.disk_stalled {
            return self.say(
                "Enough members answer, and an election takes seconds. If this lasts, check the links between them; \
                 if one cannot be restored, stop the members on one side of it.",
                "status --watch",
            );
        }
        let why = format!(
            "Member {me} does not hear from member {}. Check the links between them.",
            joined(&cut_off, " or ")
        );
        self.say(why, "status --watch");
        if self.status.emergencies_enabled {
            let scope = self.scope(|member| is_heard(member) && self.is_sound(member));
            self.say(
                format!("If they cannot be restored, keep one side, and only one. To keep member {me}'s:"),
                format!("--node {me} emergency plan {scope} {PLAN_TAIL}"),
            );
        }
    }

    /// The lost zone, if the members that do not survive are exactly one; or else the survivors.
    fn scope(&self, survives: impl Fn(&MemberView) -> bool) -> String {
        let current = self.status.members.iter().filter(|member| !member.is_fenced());
        let (kept, lost): (Vec<_>, Vec<_>) = current.partition(|member| survives(member));
        let lost_zones: BTreeSet<_> = lost.iter().map(|member| &member.zone).collect();
        match lost_zones.first() {
            Some(zone)
                if lost_zones.len() == 1 && kept.iter().all(|member| member.zone != **zone) =>
            {
                format!("--lost-zone {}", shell_word(zone))
            }
            _ => joined(kept.iter().map(|member| format!("--survivor {}", member.id)), " "),
        }
    }
}
