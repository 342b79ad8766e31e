//! The next step of draining a zone, or of resuming it.

use std::collections::BTreeSet;

use raft_ext_core::{Change, Refusal, Zone};

use super::Survey;
use crate::failure::{Failure, Result};
use crate::forms::{MemberView, Request, StatusView};

/// How many entries a member may lack before it is waited for. The leader makes its own check.
const NEAR: u64 = 1024;

pub(crate) enum Due {
    Nothing,
    Ask(Request),
    /// `headway` changes for as long as the wait is getting somewhere.
    Wait {
        why: Failure,
        headway: u64,
    },
}

/// An error from its methods is one that no waiting would mend.
pub(crate) struct ZoneWork<'a> {
    pub survey: &'a Survey,
    /// That of the best member, which is the leader if that answers.
    pub status: &'a StatusView,
    pub zone: &'a Zone,
}

fn wait(why: impl Into<Failure>) -> Due {
    Due::Wait { why: why.into(), headway: 0 }
}

impl ZoneWork<'_> {
    pub fn drain(&self) -> Result<Due> {
        if let Some(due) = self.await_service()? {
            return Ok(due);
        }
        let (status, zone) = (self.status, self.zone);
        let inside: Vec<_> = status.voters().filter(|voter| voter.zone == *zone).collect();
        let drain = status.drain(zone);
        let is_noted =
            drain.is_some_and(|drain| inside.iter().all(|v| drain.voters.contains(&v.id)));
        if is_noted && inside.is_empty() {
            return Ok(self.await_all());
        }
        let heirs = self.heirs()?;
        let (ready, unready): (Vec<&MemberView>, Vec<_>) =
            heirs.iter().partition(|heir| self.await_member(heir).is_none());
        if let Some(due) = unready.iter().find_map(|heir| self.await_member(heir))
            && ready.len() <= unready.len()
        {
            return Ok(due);
        }
        // The drain is noted before any vote is taken, so that none is forgotten.
        if !is_noted {
            // The builds that know of no marks would not understand the request.
            let old = self.survey.statuses().iter().find(|own| own.claim_witness().is_none());
            return match old {
                Some(own) => Err(Refusal::MarksUnknown { member: own.id }.into()),
                None => Ok(Due::Ask(Request::Change { change: Change::Drain(zone.clone()) })),
            };
        }
        if inside.iter().any(|voter| Some(voter.id) == status.leader) {
            let best = ready.iter().min_by_key(|heir| heir.lag).expect("most heirs are ready");
            return Ok(Due::Ask(Request::TransferLeader { id: best.id }));
        }
        // A voter that is down goes first, so that each layout on the way has a live quorum.
        let next = inside.iter().min_by_key(|voter| self.await_member(voter).is_none());
        let change = Change::Demote(next.expect("the zone still has a voter").id);
        // To live in the other zones for a while is what the operator has asked for.
        Ok(Due::Ask(Request::EndProtection { change }))
    }

    pub fn resume(&self) -> Result<Due> {
        if let Some(due) = self.await_service()? {
            return Ok(due);
        }
        let Some(drain) = self.status.drain(self.zone) else { return Ok(self.await_all()) };
        let members = drain.voters.iter().filter_map(|id| self.status.member(*id));
        let owed: Vec<_> = members.filter(|member| !member.is_voter()).collect();
        if let Some(due) = owed.iter().find_map(|member| self.await_member(member)) {
            return Ok(due);
        }
        // The promotion of the last of them ends the drain by itself.
        let change = if owed.is_empty() {
            Change::EndDrain(self.zone.clone())
        } else {
            Change::Promote(owed.iter().map(|member| member.id).collect())
        };
        Ok(Due::Ask(Request::Change { change }))
    }

    /// What a member says of the cluster counts only while it serves, and is not far behind.
    fn await_service(&self) -> Result<Option<Due>> {
        let known: BTreeSet<_> = self.status.members.iter().map(|one| one.zone.clone()).collect();
        if !known.is_empty() && !known.contains(self.zone) {
            let (zone, known) = (self.zone.clone(), known.into_iter().collect());
            return Err(Refusal::UnknownZone { zone, known }.into());
        }
        let obstacle = self.status.obstacle();
        Ok(obstacle.map(|problem| wait(Failure::refused(&problem.code, problem.error))))
    }

    /// The voters that are to carry on.
    fn heirs(&self) -> Result<Vec<&MemberView>> {
        let (status, zone) = (self.status, self.zone);
        let stays =
            |voter: &&MemberView| voter.zone != *zone && status.drain(&voter.zone).is_none();
        let heirs: Vec<_> = status.voters().filter(stays).collect();
        if !heirs.is_empty() {
            return Ok(heirs);
        }
        let message = match status.drains.iter().find(|drain| drain.zone != *zone) {
            Some(other) => {
                format!(
                    "zone {0} is drained, so no voter would be left; run `zone resume {0}` first",
                    other.zone
                )
            }
            None => {
                format!("no voter is outside zone {zone}; promote a member of another zone first")
            }
        };
        Err(Failure::refused("last_voter", message))
    }

    /// The wait for a member to be fit to vote, unless it is.
    fn await_member(&self, member: &MemberView) -> Option<Due> {
        let (id, own) = (member.id, self.survey.status_of(member.id));
        // The leader may hear a member that this command cannot reach.
        let is_heard = member.last_heard_ms.is_some_and(|ms| ms <= 10 * self.status.tick_ms);
        if own.is_none() && !is_heard {
            let message = format!(
                "member {id} in zone {} does not answer; start it, or replace it if it is gone for good",
                member.zone
            );
            return Some(wait(Failure::refused("no_answer", message)));
        }
        if member.is_fenced() {
            return Some(wait(Refusal::MemberFenced { member: id }));
        }
        if member.disk_stalled || own.is_some_and(|own| own.disk_stalled) {
            return Some(wait(Refusal::DiskStalled { member: id }));
        }
        let by_own = own.map(|own| self.status.commit_index.saturating_sub(own.last_index));
        let behind = member.lag.or(by_own).filter(|behind| *behind > NEAR)?;
        let headway = own.filter(|own| !own.losing_ground).map_or(0, |own| {
            own.transfers.iter().fold(own.last_index, |sum, one| sum.wrapping_add(one.done_bytes))
        });
        Some(Due::Wait { why: Refusal::Lagging { member: id, behind }.into(), headway })
    }

    /// The work is done once it has settled, and every member that keeps up knows that. Any of them
    /// may be the one that is left to judge the next emergency.
    fn await_all(&self) -> Due {
        let voters = |own: &StatusView| own.voters().map(|voter| voter.id).collect::<Vec<_>>();
        let keeps_up = |own: &&StatusView| {
            own.epoch == self.status.epoch && own.obstacle().is_none() && own.lag <= NEAR
        };
        let mut statuses = self.survey.statuses().iter().filter(keeps_up);
        match statuses.find(|own| own.unsettled || voters(own) != voters(self.status)) {
            None if !self.status.unsettled => Due::Nothing,
            late => {
                let id = late.unwrap_or(self.status).id;
                let message = format!("the change has yet to settle on member {id}; see `status`");
                wait(Failure::refused("unsettled", message))
            }
        }
    }
}
