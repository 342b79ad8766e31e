//! P1, step by step: why no two members can lead one term, and no leader can lack a committed entry.
//!
//! 1. A member that leads, or may campaign, has at most one control entry unapplied.
//! 2. So any two members that could be elected, or commit, need a voter in common.
//! 3. What a leader commits is durable on a set that can commit (`commits`).
//! 4. So every member that could be elected holds every committed entry.

use raft_ext::simulation::is_control;

use super::state::{Running, State};
use super::{Checker, Facts, Finding, require};

/// More voters than this are not split in every way.
const MAX_SHARED: usize = 12;

pub(super) struct Elections;

impl Checker for Elections {
    fn inspect(&mut self, facts: &Facts, id: u64, state: &State) -> Finding {
        state.stepped.map_or(Ok(()), is_one_change_behind)?;
        let epoch = facts.members[&id].durable_epoch;
        let contenders = state.contenders(facts, epoch);
        for (position, (member, backers)) in contenders.iter().enumerate() {
            if let Some(last) = facts.commits.last(epoch).filter(|_| !member.stance.leads) {
                let (id, index) = (member.id, last.index);
                require!(
                    member.holds(index, last.term),
                    "m{id} could be elected by {backers:?}, and lacks committed entry {index}"
                );
            }
            for (other, theirs) in &contenders[..position] {
                require!(
                    member.quorums == other.quorums
                        || !can_part((member, backers), (other, theirs)),
                    "m{} and m{} could each lead with no voter in common",
                    member.id,
                    other.id
                );
            }
        }
        Ok(())
    }
}

fn is_one_change_behind(Running { id, written, stance, .. }: Running) -> Finding {
    // A leader's log is read back only as far as it has been written.
    let log = written.entries.iter().rev();
    let unapplied = log.take_while(|entry| entry.index > stance.applied);
    require!(
        !(stance.leads || stance.stands)
            || unapplied.filter(|entry| is_control(entry)).count() <= 1,
        "m{id} may campaign or leads, with two control entries unapplied after {}",
        stance.applied
    );
    Ok(())
}

/// Whether the backers of two members can be split so that each has a majority.
fn can_part((a, ours): (&Running, &[u64]), (b, theirs): (&Running, &[u64])) -> bool {
    let is_shared =
        |id: &u64| theirs.contains(id) && a.quorums.has_voter(*id) && b.quorums.has_voter(*id);
    let shared: Vec<_> = ours.iter().copied().filter(is_shared).collect();
    shared.len() <= MAX_SHARED
        && (0..1_u32 << shared.len()).any(|split| {
            let side = |id| shared.iter().position(|&own| own == id).map(|bit| split >> bit & 1);
            a.quorums.elect(|id| ours.contains(&id) && side(id) != Some(0))
                && b.quorums.elect(|id| theirs.contains(&id) && side(id) != Some(1))
        })
}
