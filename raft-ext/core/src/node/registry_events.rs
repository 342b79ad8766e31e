//! The events that tell one registry from the one before.

use crate::node::event::Event;
use crate::registry::Registry;

impl Registry {
    pub(super) fn events_since(&self, before: &Registry) -> Vec<Event> {
        let mut events = Vec::new();
        let infos = self.members.iter().map(|member| &member.info);
        if !infos.eq(before.members.iter().map(|member| &member.info)) {
            events.push(Event::PeersChanged);
        }
        let gone = before.members.iter().filter(|member| self.member(member.info.id).is_none());
        for id in self.members.iter().chain(gone).map(|member| member.info.id) {
            let role = self.member(id).map(|member| member.role);
            if role != before.member(id).map(|member| member.role) {
                events.push(Event::MemberChanged { id, role });
            }
        }
        if self.commit_rule() != before.commit_rule() {
            events.push(Event::CommitRuleChanged { rule: self.commit_rule() });
        }
        if let Some(line) =
            self.cluster_version().filter(|line| before.cluster_version() != Some(*line))
        {
            events.push(Event::ClusterVersionChanged { line });
        }
        if self.level() != before.level() {
            events.push(Event::LevelChanged { level: self.level() });
        }
        if self.downgrade() != before.downgrade() {
            events.push(Event::DowngradeChanged {
                target: self.downgrade().map(|downgrade| downgrade.target),
            });
        }
        match (before.is_degraded(), self.is_degraded()) {
            (false, true) => events.push(Event::DegradedEntered),
            (true, false) => events.push(Event::DegradedLeft),
            _ => {}
        }
        events
    }
}
