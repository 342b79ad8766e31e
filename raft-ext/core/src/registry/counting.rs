//! Who has yet to report what an emergency lost, and filing the reports that come.
//!
//! A count is final once everyone who may hold a lost write has reported. At first those are the
//! fenced members. Each report names the voters that its sender knew, and they are awaited in turn.
//!
//! Level 1 knows them by id, and takes anyone who is a member again to have reported. That goes
//! wrong when an id was used in both histories, or a member reports and is then removed. Level 2
//! knows them by id and disk, and remembers each report. Every member must compute the same
//! registry, so a cluster counts the first way for as long as it is on level 1. That way is frozen.

use crate::emergency::report::distinct;
use crate::emergency::{Account, DecisionRecord, Holder, LostRun, Verdict, loss};
use crate::registry::{Emergency, Member, Registry};
use crate::types::limits::MAX_MEMBERS;
use crate::types::{Binary, DiskId, MemberId, MemberInfo, ProtocolLevel, Refusal, Rule};

/// Reports that one emergency takes from members that it was not waiting for.
const MAX_ACCOUNTED: usize = 4 * MAX_MEMBERS;

impl Emergency {
    fn may_lose(&self) -> bool {
        self.verdict == Verdict::MayLose
    }

    fn has_heard(&self, holder: Holder) -> bool {
        self.accounted.iter().any(|known| known.may_be(holder))
    }

    fn misses(&self, holder: Holder) -> bool {
        self.missing.iter().any(|missing| missing.may_be(holder))
    }

    fn set_missing(&mut self, holders: impl Iterator<Item = Holder>) {
        self.missing = distinct(holders.filter(|holder| !self.has_heard(*holder)));
        self.awaited = distinct(self.missing.iter().map(|holder| holder.id));
    }

    fn note_report(&mut self, holder: Holder) {
        if self.may_lose() && !self.has_heard(holder) {
            self.accounted.push(holder);
            self.set_missing(self.missing.clone().into_iter());
        }
    }
}

impl Registry {
    fn counts_by_disk(&self) -> bool {
        self.level() >= ProtocolLevel::TWO
    }

    /// Carries the open counts from level 1 to level 2.
    pub(super) fn count_by_disk(&mut self) {
        let members: Vec<_> = self.admitted().map(Member::holder).collect();
        let unknown = |id: MemberId| Holder::new(id, None);
        for emergency in self.emergencies.iter_mut().filter(|emergency| emergency.may_lose()) {
            let heard = members.iter().copied().chain(emergency.reported.drain(..).map(unknown));
            emergency.accounted =
                heard.filter(|holder| !emergency.awaited.contains(&holder.id)).collect();
            emergency.missing = emergency.awaited.iter().copied().map(unknown).collect();
        }
    }

    /// Carries them back.
    pub(super) fn count_by_id(&mut self) {
        for emergency in &mut self.emergencies {
            let heard = distinct(emergency.accounted.drain(..).map(|holder| holder.id));
            emergency
                .reported
                .extend(heard.into_iter().filter(|id| !emergency.awaited.contains(id)));
            emergency.missing.clear();
            emergency.applied_at = None;
        }
    }

    /// Begins the count of the emergency that was just added to the audit history.
    pub(super) fn open_count(&mut self, record: &DecisionRecord) {
        // The decision carries all that the survivors had to report.
        record.plan().survivor_disks().for_each(|survivor| self.note_report(survivor));
        let latest = self.emergencies.len() - 1;
        let members: Vec<_> = self.members.iter().map(Member::holder).collect();
        self.await_reports(latest, members.iter().chain(&record.holders).copied());
        self.file_losses(latest, &record.losses);
    }

    /// A member reports all that it has ever set aside, so one report serves every emergency.
    fn note_report(&mut self, holder: Holder) {
        let by_disk = self.counts_by_disk();
        for emergency in &mut self.emergencies {
            if by_disk {
                emergency.note_report(holder);
            } else {
                emergency.awaited.retain(|awaited| *awaited != holder.id);
            }
        }
    }

    /// Makes the count of the emergency at `cause` wait for those `holders` that have not reported.
    fn await_reports(&mut self, cause: usize, holders: impl Iterator<Item = Holder>) {
        let (by_disk, admitted) = (self.counts_by_disk(), self.admitted());
        let admitted: Vec<_> = admitted.map(|member| member.info.id).collect();
        // If this history is waiting for an inherited holder too, or has heard it, nothing was lost.
        let is_known = |holder: &Holder| {
            self.emergencies.iter().any(|old| old.misses(*holder) || old.has_heard(*holder))
        };
        let holders =
            holders.filter(|holder| !(by_disk && holder.is_inherited && is_known(holder)));
        let holders: Vec<_> = holders.map(|holder| Holder::new(holder.id, holder.disk)).collect();
        let emergency = &mut self.emergencies[cause];
        if !emergency.may_lose() {
            return;
        }
        if by_disk {
            if !Rule::KeptReports.holds() {
                emergency.accounted.retain(|holder| admitted.contains(&holder.id));
            }
            emergency.set_missing(emergency.missing.clone().into_iter().chain(holders));
        } else {
            let away = holders.iter().map(|holder| holder.id).filter(|id| !admitted.contains(id));
            let all = emergency.awaited.drain(..).chain(away);
            emergency.awaited = distinct(all.filter(|id| !emergency.reported.contains(id)));
        }
    }

    /// Whether some count has a use for this member's report, even if it cannot be taken back.
    ///
    /// From level 2 a report is taken before it is awaited: whoever will name its sender may return
    /// later, when the sender has been turned away and has stopped.
    pub(crate) fn wants_report(&self, id: MemberId, disk: DiskId) -> bool {
        let holder = Holder::on(id, disk);
        self.emergencies.iter().any(|emergency| {
            if !self.counts_by_disk() {
                return emergency.awaited.contains(&id);
            }
            let has_room = emergency.accounted.len() < MAX_ACCOUNTED && Rule::KeptReports.holds();
            emergency.misses(holder)
                || emergency.may_lose() && has_room && !emergency.has_heard(holder)
        })
    }

    /// Everyone that some count is waiting for, to be handed on to a later one.
    ///
    /// That includes those whom the latest count has heard, as their reports may be lost with this
    /// history. Earlier reports are in every log of its epoch.
    pub(crate) fn awaited_holders(&self) -> Vec<Holder> {
        let missing = self.emergencies.iter().flat_map(|emergency| {
            let by_id = emergency.awaited.iter().filter(|_| !self.counts_by_disk());
            by_id.map(|id| Holder::new(*id, None)).chain(emergency.missing.iter().copied())
        });
        let latest = self.emergencies.iter().rfind(|emergency| emergency.may_lose());
        let heard = latest.into_iter().flat_map(|emergency| emergency.accounted.iter().copied());
        distinct(missing.chain(heard).map(|holder| Holder { is_inherited: true, ..holder }))
    }

    /// Whether a count has taken the report of this very member.
    pub(crate) fn has_counted(&self, id: MemberId, disk: DiskId) -> bool {
        self.emergencies.iter().any(|emergency| emergency.accounted.contains(&Holder::on(id, disk)))
    }

    /// Takes a returning member back and counts what it lost. One that is refused is only counted.
    pub(super) fn rejoin(
        &mut self,
        info: &MemberInfo,
        binary: &Binary,
        disk: DiskId,
        account: &Account,
    ) -> Result<(), Refusal> {
        let (by_disk, holder) = (self.counts_by_disk(), Holder::on(info.id, disk));
        let is_awaited =
            self.emergencies.iter().any(|emergency| emergency.missing.contains(&holder));
        let is_member = self.member(info.id).is_some();
        let admission = if by_disk && !account.newcomer {
            self.check_same_member(info, disk).and_then(|()| self.readmit(info, binary, disk))
        } else {
            self.readmit(info, binary, disk)
        };
        // An empty disk proves nothing of what its id once held, unless it is the very disk.
        let is_credible = !account.newcomer || is_member && admission.is_ok() || is_awaited;
        if let Err(refusal) = admission {
            let is_counted = by_disk || matches!(refusal, Refusal::Retired { .. });
            if !(is_counted && is_credible && self.wants_report(info.id, disk)) {
                return Err(refusal);
            }
        }
        if is_credible {
            self.file_account(holder, account);
        }
        Ok(())
    }

    /// Files a report under the latest emergency that can have caused the loss.
    fn file_account(&mut self, holder: Holder, account: &Account) {
        let (start, all) = (self.spell_start(), &self.emergencies);
        let by_disk = self.counts_by_disk();
        let waiting = all.iter().rposition(|emergency| {
            if by_disk { emergency.misses(holder) } else { emergency.awaited.contains(&holder.id) }
        });
        let unheard =
            all.iter().rposition(|old| by_disk && old.may_lose() && !old.has_heard(holder));
        let lossy = (start..all.len()).rfind(|&at| all[at].may_lose());
        let Some(cause) = waiting.or(unheard).or(lossy).or(all.len().checked_sub(1)) else {
            return;
        };
        if !by_disk && self.member(holder.id).is_none() {
            self.emergencies[cause].reported.push(holder.id);
        }
        self.file_losses(cause, &account.losses);
        self.await_reports(cause, account.holders.iter().copied());
        self.note_report(holder);
    }

    /// Members repeat old reports. A history loses part of a term only once, so a run goes where
    /// its term is filed already, and otherwise under the emergency at `cause`.
    fn file_losses(&mut self, cause: usize, losses: &[LostRun]) {
        let by_disk = self.counts_by_disk();
        for run in losses {
            // Under a lossless emergency, only what is known to be committed would count.
            let is_home = |emergency: &Emergency| {
                (!by_disk || emergency.may_lose() || !self.emergencies[cause].may_lose())
                    && emergency
                        .lost
                        .iter()
                        .any(|known| (known.plan, known.term) == (run.plan, run.term))
            };
            let position = self.emergencies.iter().position(is_home).unwrap_or(cause);
            loss::merge(&mut self.emergencies[position].lost, [*run]);
        }
    }
}
