//! P4 and P6, step by step: whichever members were sealed now, what they decided would be true.
//!
//! 1. A sealed member neither leads nor campaigns, and its log and commit index stay as it reported.
//! 2. The source holds every entry that a survivor has committed.
//! 3. If the verdict is `Lossless`, it holds every entry that the epoch has committed,
//! 4. and the members that are left out can commit no more: none of them leads, or could be elected,
//!    under a layout that lets them.

use raft_ext::simulation::Decision;
use raft_ext::{MemberId, Verdict};

use super::state::{Running, Stance, State};
use super::{Checker, Facts, Finding, require};

/// Larger clusters have too many sets of survivors.
const MAX_MEMBERS: usize = 8;

pub(super) struct Verdicts;

impl Checker for Verdicts {
    fn inspect(&mut self, facts: &Facts, _: u64, state: &State) -> Finding {
        let Some(Running { id, node, stance, quorums, .. }) = state.stepped else { return Ok(()) };
        if let Some((before, _)) = state.before.filter(|_| stance.sealed_for.is_some()) {
            let has_moved = (before.log, before.commit) != (stance.log, stance.commit);
            require!(
                !(stance.leads || stance.stands || has_moved && before.sealed_for.is_some()),
                "m{id} takes part in Raft while it is sealed"
            );
        }
        // A longer log only adds layouts to a verdict. And while all agree on one layout, each commit
        // is checked against that (`commits`).
        let is_news = state.before.is_none_or(|(before, known)| {
            let outline = |stance: Stance| (stance.leads, stance.log.0);
            let differs = |other: &Running| other.stance.applied > 0 && other.quorums != quorums;
            let has_committed = stance.leads && before.commit < stance.commit;
            known != quorums
                || outline(before) != outline(stance)
                || has_committed && state.running_in(stance.epoch).any(differs)
        });
        if !is_news {
            return Ok(());
        }
        // One with no entry and no vote changes no decision.
        let is_voter = |id| state.running.iter().any(|view| view.quorums.has_voter(id));
        let matters = |member: &&Running| member.stance.log.1 > 0 || is_voter(member.id);
        let members: Vec<_> = state.running_in(stance.epoch).filter(matters).collect();
        if members.len() > MAX_MEMBERS {
            return Ok(());
        }
        let contenders = state.contenders(facts, stance.epoch);
        let nodes: Vec<_> = members.iter().map(|member| member.node).collect();
        node.judge_decisions(&nodes, &mut |decision| judge(facts, &members, &contenders, decision))
    }
}

fn judge(
    facts: &Facts,
    members: &[&Running],
    contenders: &[(Running, Vec<u64>)],
    Decision { survivors, source, verdict }: Decision,
) -> Finding {
    let survives = |id| survivors.contains(&MemberId(id));
    let source = members.iter().find(|member| member.id == source.0).expect("one of the members");
    let (kept, epoch) = (source.id, source.stance.epoch);
    for Running { id, node, stance, .. } in members.iter().filter(|member| survives(member.id)) {
        let term = node.term_at(stance.commit);
        require!(
            term.is_none_or(|term| source.holds(stance.commit, term)),
            "{survivors:?} would keep the log of m{kept}, which lacks entry {} of term \
             {term:?} that m{id} has committed",
            stance.commit
        );
    }
    if verdict != Verdict::Lossless {
        return Ok(());
    }
    if let Some(last) = facts.commits.last(epoch) {
        require!(
            source.holds(last.index, last.term),
            "{survivors:?} would be called lossless, and m{kept} lacks committed entry {}",
            last.index
        );
    }
    for (other, backers) in contenders.iter().filter(|(other, _)| !survives(other.id)) {
        let is_out = |id| !survives(id);
        let backs = |id| is_out(id) && backers.contains(&id);
        require!(
            !(other.quorums.elect(backs) && other.quorums.commit(is_out)),
            "{survivors:?} would be called lossless, and m{} could commit without them",
            other.id
        );
    }
    Ok(())
}
