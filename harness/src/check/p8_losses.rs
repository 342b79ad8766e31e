//! P8: every acknowledged write missing from the new history is in some member's quarantine, and
//! is counted. So is every change that an operator was told had been applied. The argument, each
//! step of which is checked:
//!
//! 1. A member that enters an epoch drops nothing past its fork but into a quarantine.
//! 2. What lies before the fork is in the new history.
//! 3. The quarantine's own figures are exact, and what it calls committed was.
//! 4. No count confirms more writes than were committed and are missing, and no report confirms
//!    the loss of a change that the history holds, or names such a write by its term.
//! 5. A count is final only once it covers every acknowledged write that is missing.
//! 6. It stays open only for a member that has not reported.
//!
//! Only a write whose holders are away, or have lost their disks, may be in no quarantine. Level 1
//! knows the holders by id alone, so steps 5 and 6 bind from level 2.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use raft_ext::raft::eraftpb::Entry;
use raft_ext::simulation::{change_in, lost_changes_in, lost_writes_in, term_window};
use raft_ext::{
    Change, Emergency, Epoch, Event, LoggedChange, Losses, Outcome, Quarantine, Registry, Status,
    Verdict, Write, application_entry,
};

use super::history::Link;
use super::{Checker, Facts, Finding, Seen, require};
use crate::{Command, Image};

/// An entry's index and term, and the client's operation in it.
type Place = (u64, u64, Option<u64>);

#[derive(Default)]
pub(super) struct LostWrites {
    /// Every application entry in any log, and whether it was ever committed.
    written: HashMap<Place, bool>,
    /// The members that have had each operation in their logs.
    holders: HashMap<u64, BTreeSet<u64>>,
    /// The term of what each member last wrote at each index, if that is an operator's change.
    change_terms: HashMap<(u64, u64), Option<u64>>,
    /// The epoch, index and term of each change that an operator was told had been applied.
    changes: Vec<(Epoch, u64, u64)>,
    /// Each member that has cut its log, the epoch that it entered, and its fork's index and term.
    forks: Vec<(u64, Epoch, u64, u64)>,
    /// Some member could not find its fork, and took its whole log for lost.
    has_missed_a_fork: bool,
}

impl Checker for LostWrites {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Writing { epoch, write, disk, .. } => {
                self.note_write(id, write, disk);
                let Some(rewind) = &write.rewind else { return Ok(()) };
                self.check_rewind(id, epoch, rewind.keep, rewind.quarantine.as_ref(), disk)
            }
            Seen::Applied { entry, registry, parent, digest, .. } => {
                self.written.extend(place(entry).map(|place| (place, true)));
                check_reported_changes(facts, entry, parent)?;
                check_reported_writes(facts, entry, parent)?;
                let before = facts.histories.registry_after(parent);
                match registry.filter(|_| !facts.histories.contains(digest)) {
                    Some(after)
                        if before.is_some_and(|b| b.emergencies() != after.emergencies()) =>
                    {
                        let history = facts.histories.back_from(parent).map(|(_, link)| link);
                        self.check_count(facts, &history.collect::<Vec<_>>(), after)
                    }
                    _ => Ok(()),
                }
            }
            Seen::Event(Event::ChangeEnded { outcome: Outcome::Applied { index }, .. }) => {
                let term = self.change_terms.get(&(id, *index)).copied().flatten();
                self.changes.extend(term.map(|term| (facts.members[&id].epoch, *index, term)));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn conclude(&self, facts: &Facts) -> Finding {
        for &(id, epoch, index, term) in &self.forks {
            require!(
                facts.histories.at(epoch, index).is_none_or(|link| link.term == term),
                "m{id} took entry {index} of term {term} to be in {epoch}, and did not set it aside"
            );
        }
        Ok(())
    }
}

fn place(entry: &Entry) -> Option<Place> {
    let data = application_entry(entry.clone())?.data;
    Some((entry.index, entry.term, Command::decode(&data).map(|command| command.op)))
}

/// The emergencies of a history, given newest entry first. One that has left the audit history
/// counts as it last stood there.
fn all_emergencies<'a>(history: &[&'a Link], now: &'a Registry) -> BTreeMap<u64, &'a Emergency> {
    let registries = history.iter().rev().filter_map(|link| link.registry.as_deref());
    let audited = registries.chain([now]).flat_map(Registry::emergencies);
    audited.map(|emergency| (emergency.index, emergency)).collect()
}

/// The acknowledged writes of the epochs before `epoch` that `history` lacks.
fn missing(facts: &Facts, history: &[&Link], epoch: Epoch) -> Vec<u64> {
    let kept: BTreeSet<_> = history.iter().filter_map(|link| link.op).collect();
    let earlier = facts.acknowledged().filter(|(_, of, _)| facts.supersedes(epoch, *of));
    earlier.map(|(op, ..)| op).filter(|op| !kept.contains(op)).collect()
}

/// The sum of the counts, if all are final.
fn potential(all: &BTreeMap<u64, &Emergency>) -> Option<u64> {
    all.values().map(|emergency| emergency.losses().potential).sum()
}

fn is_counted_by_disk(all: &BTreeMap<u64, &Emergency>) -> bool {
    all.values().all(|one| one.verdict == Verdict::Lossless || one.applied_at.is_some())
}

impl LostWrites {
    fn note_write(&mut self, id: u64, write: &Write, disk: &Image) {
        // What a `RawNode` wrote shows only on the disk.
        let found = if write.local_record.is_some() { &disk.entries[..] } else { &[] };
        for entry in found.iter().chain(&write.entries) {
            let Some(place @ (.., op)) = place(entry) else {
                let is_operators =
                    change_in(entry).is_some_and(|c| !matches!(c, Change::MarkClaim(_)));
                self.change_terms.insert((id, entry.index), is_operators.then_some(entry.term));
                continue;
            };
            self.written.entry(place).or_default();
            op.map(|op| self.holders.entry(op).or_default().insert(id));
        }
        let Some(hard_state) = write.hard_state.as_ref().filter(|_| write.snapshot.is_none())
        else {
            return;
        };
        let replaced = write.entries.first().map_or(u64::MAX, |entry| entry.index);
        let log = disk.entries.iter().filter(|entry| entry.index < replaced).chain(&write.entries);
        let news = disk.hard_state.commit + 1..=hard_state.commit;
        let committed = log.filter(|entry| news.contains(&entry.index)).filter_map(place);
        self.written.extend(committed.map(|place| (place, true)));
    }

    /// Steps 1 and 3. Step 2 waits until the new history is known.
    fn check_rewind(
        &mut self,
        id: u64,
        epoch: Epoch,
        keep: Option<u64>,
        quarantine: Option<&Quarantine>,
        disk: &Image,
    ) -> Finding {
        let fork = quarantine.map_or(keep.unwrap_or(0), |quarantine| quarantine.fork);
        require!(keep.is_none_or(|keep| keep == fork), "m{id} keeps {keep:?} at a fork of {fork}");
        self.forks.extend(disk.term(fork).map(|term| (id, epoch, fork, term)));
        self.has_missed_a_fork |= fork == 0 && quarantine.is_some();
        let past = disk.entries.iter().filter(|entry| entry.index > fork);
        let past: Vec<_> = past.filter_map(place).collect();
        let Some(quarantine) = quarantine else {
            require!(past.is_empty(), "m{id} drops {past:?} with no quarantine");
            return Ok(());
        };
        let confirmed: Vec<_> = past.iter().filter(|one| one.0 <= quarantine.committed).collect();
        if let Some(place) = confirmed.iter().find(|place| !self.written[place]) {
            return Err(format!("m{id} calls {place:?} committed, which it never was"));
        }
        let truth = (confirmed.len() as u64, past.len() as u64);
        require!(
            fork < disk.compacted.0.max(1)
                || truth == (quarantine.confirmed_lost, quarantine.potentially_lost),
            "m{id} quarantines {quarantine}, where its log shows {truth:?}"
        );
        Ok(())
    }

    /// How many entries `history` lacks: those that were committed, and all.
    fn truth(&self, history: &[&Link]) -> (u64, u64) {
        let kept: BTreeSet<_> =
            history.iter().map(|link| (link.index, link.term, link.op)).collect();
        let lacking = self.written.iter().filter(|(place, _)| !kept.contains(place));
        lacking.fold((0, 0), |(sure, all), (_, &committed)| (sure + u64::from(committed), all + 1))
    }

    /// Whether each member that has held `op` meets `test`.
    fn all_holders(
        &self,
        facts: &Facts,
        op: u64,
        test: impl Fn(&super::facts::Member) -> bool,
    ) -> bool {
        self.holders.get(&op).into_iter().flatten().all(|id| test(&facts.members[id]))
    }

    /// Steps 4 and 5, for the `registry` that follows `history`.
    fn check_count(&self, facts: &Facts, history: &[&Link], registry: &Registry) -> Finding {
        let (epoch, (committed, _)) = (registry.epoch(), self.truth(history));
        for losses in
            registry.emergencies().iter().map(Emergency::losses).chain([registry.losses()])
        {
            require!(
                losses.confirmed <= committed,
                "{epoch} counts {losses}, where {committed} committed writes are missing"
            );
        }
        let all = all_emergencies(history, registry);
        let mut owed = missing(facts, history, epoch);
        owed.retain(|&op| self.all_holders(facts, op, |holder| !holder.lost_disk));
        require!(
            potential(&all).is_none_or(|sum| sum >= owed.len() as u64) || !is_counted_by_disk(&all),
            "the count of {epoch} is final at {:?}, and the acknowledged ops {owed:?} are missing",
            potential(&all)
        );
        Ok(())
    }

    /// Judges the leader's status once all is quiet, and returns how many lost writes it found.
    pub fn check_end(&self, facts: &Facts, status: &Status) -> Result<u64, String> {
        let last = status.registry.epoch();
        let history: Vec<_> = facts.histories.of(last).rev().collect();
        self.check_count(facts, &history, &status.registry)?;
        let all = all_emergencies(&history, &status.registry);
        let is_final = potential(&all).is_some() && is_counted_by_disk(&all);
        let (mut found, mut reported) = (0, 0);
        for op in missing(facts, &history, last) {
            let keepers = facts.quarantines.iter().filter(|(_, ops)| ops.contains(&op));
            let keepers: Vec<_> = keepers.map(|((id, _), _)| &facts.members[id]).collect();
            let is_owed = self.all_holders(facts, op, |holder| {
                !holder.lost_disk && (is_final || holder.durable_epoch == last)
            });
            require!(
                !is_owed || !keepers.is_empty(),
                "op {op} is neither kept nor in a quarantine"
            );
            found += u64::from(!keepers.is_empty());
            reported += u64::from(is_owed || keepers.iter().any(|one| one.has_reported_in(last)));
        }
        let counted = if may_misfile(&all) { 0 } else { reported };
        require!(
            potential(&all).is_none_or(|sum| sum >= counted),
            "{counted} acknowledged writes are lost, but the count is {:?}",
            potential(&all)
        );
        let (_, lacking) = self.truth(&history);
        require!(
            self.has_missed_a_fork
                || self.has_outrun_a_fork(facts)
                || status.losses.potential.is_none_or(|shown| shown <= lacking),
            "status says {}, where {lacking} writes are missing in all",
            status.losses
        );
        let emergencies = status.registry.emergencies();
        emergencies.iter().try_for_each(|emergency| awaits_only_absent(facts, emergency, last))?;
        let is_whole = emergencies.len() == all.len();
        check_status(emergencies, status.losses, if is_whole { counted } else { 0 })?;
        self.check_changes(facts, status, is_final && is_whole).map(|()| found)
    }

    /// Whether a source had run so many terms past a member's fork that their logs remember none in
    /// common. A survivor then sets aside all that it has not committed, which may be too much.
    fn has_outrun_a_fork(&self, facts: &Facts) -> bool {
        self.forks.iter().any(|&(_, epoch, fork, _)| {
            let is_before =
                |link: &&Link| link.registry.as_ref().is_none_or(|r| r.epoch() != epoch);
            let past = facts.histories.of(epoch).skip(fork as usize).take_while(is_before);
            past.map(|link| link.term).collect::<BTreeSet<_>>().len() > term_window()
        })
    }

    fn check_changes(&self, facts: &Facts, status: &Status, is_final: bool) -> Finding {
        let last = status.registry.epoch();
        let is_kept = |index, term| facts.histories.at(last, index).is_some_and(|l| l.term == term);
        let is_owed = is_final && facts.members.values().all(|member| !member.lost_disk);
        for &(epoch, index, term) in &self.changes {
            let is_listed = status.lost_changes.iter().any(|c| (c.index, c.term) == (index, term));
            require!(
                !is_owed || !facts.supersedes(last, epoch) || is_kept(index, term) || is_listed,
                "the change at index {index} of {epoch} is neither kept nor listed as lost"
            );
        }
        check_none_kept(facts, &status.lost_changes, is_kept)
    }
}

/// Step 4, for an entry that follows the history `parent`.
fn check_reported_changes(facts: &Facts, entry: &Entry, parent: u64) -> Finding {
    check_none_kept(facts, &lost_changes_in(entry), |index, term| {
        facts.histories.back_from(parent).any(|(_, link)| (link.index, link.term) == (index, term))
    })
}

/// Step 4. Reports on one term are merged, so one that begins too early would have the writes in
/// between confirmed by the next, even if it confirms none itself.
fn check_reported_writes(facts: &Facts, entry: &Entry, parent: u64) -> Finding {
    let Some(names_kept) = lost_writes_in(entry) else { return Ok(()) };
    for (_, Link { index, registry, .. }) in facts.histories.back_from(parent) {
        require!(
            !registry.as_ref().is_some_and(|registry| names_kept(registry, *index)),
            "entry {} reports as lost a write that its history holds by index {index}",
            entry.index
        );
    }
    Ok(())
}

fn check_none_kept(
    facts: &Facts,
    lost: &[LoggedChange],
    is_kept: impl Fn(u64, u64) -> bool,
) -> Finding {
    // Rivals use the same terms, so their entries cannot be told apart here.
    for change in lost.iter().filter(|one| one.committed && facts.first_rivalry().is_none()) {
        require!(!is_kept(change.index, change.term), "{change} is listed as lost, and was kept");
    }
    Ok(())
}

/// Level 1 can file a lost write under an earlier, lossless emergency, where it does not count.
fn may_misfile(all: &BTreeMap<u64, &Emergency>) -> bool {
    let mut after_lossless = all.values().skip_while(|e| e.verdict != Verdict::Lossless);
    after_lossless.any(|e| e.verdict == Verdict::MayLose && e.applied_at.is_none())
}

fn awaits_only_absent(facts: &Facts, emergency: &Emergency, last: Epoch) -> Finding {
    let is_counted_by_disk = emergency.applied_at.is_some();
    for id in emergency.awaited.iter().filter(|_| is_counted_by_disk) {
        require!(
            !facts.members.get(&id.0).is_some_and(|member| member.has_reported_in(last)),
            "the count of {} waits for m{id}, which has returned",
            emergency.plan.plan().epoch()
        );
    }
    Ok(())
}

/// Status covers the last spell of degraded mode. If that is the only one, it covers all `owed`.
fn check_status(emergencies: &[Emergency], shown: Losses, owed: u64) -> Finding {
    let end = emergencies.last().and_then(|emergency| emergency.recovered);
    let spell = emergencies.iter().filter(|emergency| emergency.recovered == end);
    let each: Option<Vec<_>> =
        spell.clone().map(|emergency| emergency.losses().potential).collect();
    let floor = if spell.count() == emergencies.len() { owed } else { 0 };
    let least = each.map(|each| each.into_iter().fold(floor, Ord::max));
    require!(
        shown.potential.is_some() == least.is_some() && shown.potential >= least,
        "status says {shown}, where at least {least:?} were lost"
    );
    Ok(())
}
