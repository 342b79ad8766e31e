//! Settings under which a cluster can lose an acknowledged write, or lets strangers in.

use std::collections::BTreeMap;

use raft_ext_core::CommitRule;

use super::checkup::{Checkup, Finding};
use crate::forms::{ClientAccess, StatusView};
use crate::text::joined;

impl Checkup {
    /// A cluster keeps its rule when emergencies are turned on, or when it is adopted or upgraded.
    /// So it can have the majority rule without anyone having weighed what that costs.
    pub(super) fn commit_rule(&mut self, status: &StatusView, members: &[&StatusView]) {
        let is_exposed = status.commit_rule.parse() == Ok(CommitRule::Majority)
            && members.iter().any(|own| own.emergencies_enabled)
            && status.zones.iter().any(|zone| zone.if_lost == "may-lose");
        if !is_exposed {
            return;
        }
        let cause = "the majority rule is unsafe: an emergency can lose acknowledged writes";
        let switch = "run `commit-rule cross-zone`";
        if members.iter().all(|own| own.commit_rule_named == Some(false)) {
            let remedy =
                format!("{switch}, or accept that by naming the rule in members' settings");
            self.faults.push(Finding::new("majority_rule", cause, remedy));
        } else {
            let remedy = format!("{switch}, unless you have chosen to accept that");
            self.notes.push(Finding::new("majority_rule", cause, remedy));
        }
    }

    /// A stranger needs only the most open member.
    pub(super) fn client_access(&mut self, members: &[&StatusView]) {
        let mut admitting = BTreeMap::<_, Vec<_>>::new();
        for own in members {
            let id = own.id;
            match &own.client_access {
                Some(ClientAccess::Unguarded) => {
                    let cause = format!("member {id} lets anyone read and write all data");
                    let remedy = "give clients certificates and have it ask for them, or allow anonymous clients in its settings";
                    self.faults.push(Finding::new("clients_unguarded", cause, remedy).about(id));
                }
                Some(access) => admitting.entry(access).or_default().push(id),
                None if own.certificate.is_some() => {
                    let cause = format!("member {id} does not say whom it lets reach the data");
                    let remedy = "upgrade it, or check that it asks clients for certificates";
                    self.notes.push(Finding::new("clients_unknown", cause, remedy).about(id));
                }
                None => {}
            }
        }
        if admitting.len() > 1 {
            let describe = |(access, ids)| format!("member {} admits {access}", joined(ids, ", "));
            self.faults.push(Finding::new(
                "clients_differ",
                joined(admitting.into_iter().map(describe), "; "),
                "give every member the same settings and authorities for clients",
            ));
        }
    }
}
