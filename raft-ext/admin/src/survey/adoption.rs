//! Advice while a store is being adopted: from the first bare member until the last has followed
//! the founding.

use raft_ext_core::MemberId;

use super::Survey;
use super::checkup::{Checkup, Finding};
use super::next_step::Advice;
use crate::forms::{Adoption, StatusView};
use crate::text::joined;

impl Survey {
    fn ids_in(&self, phase: Adoption) -> Vec<MemberId> {
        self.by_id().into_iter().filter(|own| own.is_in(phase)).map(|own| own.id).collect()
    }

    /// Whether no member that answers knows of a founding. An emergency is then refused.
    pub(super) fn awaits_founding(&self, status: &StatusView) -> bool {
        status.adoption.is_some() && self.statuses.iter().all(|own| own.adoption.is_some())
    }
}

impl Advice<'_> {
    pub fn founding(&mut self) {
        let silent = self.ids(|member| self.survey.status_of(member.id).is_none());
        let begun = self.survey.ids_in(Adoption::Founding);
        if !silent.is_empty() {
            let why = format!(
                "Some members ({}) are down, or run the old binary. Start them on the new one, one at a time. No emergency can be run before the founding.",
                joined(&silent, ", ")
            );
            self.say(why, "status --watch");
        }
        if !begun.is_empty() {
            let why = format!(
                "Some members ({}) have left the bare phase, and the founding has yet to commit. Check that envelopes pass between all members, and that none was started without `bare` by mistake. Then:",
                joined(&begun, ", ")
            );
            self.say(why, "found");
        } else if silent.is_empty() && self.survey.statuses().iter().any(StatusView::is_serving) {
            self.say("Every member is bare. Found the cluster; there is no way back:", "found");
        } else if silent.is_empty() {
            let why =
                "An election takes seconds. If this lasts, check the links between the members.";
            self.say(why, "status --watch");
        }
    }

    pub fn unfounded_members(&mut self) {
        let is_behind = |own: &StatusView| own.adoption.is_some();
        let behind = self.ids(|member| self.survey.status_of(member.id).is_some_and(is_behind));
        if !behind.is_empty() {
            let why = format!(
                "The cluster is founded, and some members ({}) have yet to hear of it. If this lasts, check that envelopes reach them.",
                joined(&behind, ", ")
            );
            self.say(why, "status --watch");
        }
    }
}

impl Checkup {
    pub(super) fn adoption(&mut self, members: &[&StatusView], awaits_founding: bool) {
        if awaits_founding {
            let cause =
                "this cluster is being adopted, and no emergency can be run before it is founded";
            let remedy = "move every member to the new binary, and run `found`";
            return self.faults.push(Finding::new("not_founded", cause, remedy));
        }
        for own in members.iter().filter(|own| own.adoption.is_some()) {
            let cause = format!("member {} has yet to hear that the cluster is founded", own.id);
            let remedy = "check that envelopes reach it";
            self.faults.push(Finding::new("not_founded", cause, remedy).about(own.id));
        }
    }
}
