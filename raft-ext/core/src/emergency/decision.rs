//! Choosing the source and the verdict. Planning and deciding both use this one rule.

use std::sync::Arc;

use derive_more::Display;

use crate::emergency::report::distinct;
use crate::emergency::{DecisionRecord, Report, SignedPlan, Verdict, logged_change, loss};
use crate::types::names::list;
use crate::types::{Epoch, MemberId, Refusal, Rule};

/// Why the verdict is what it is.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub(crate) enum Grounds {
    #[display(
        "Nothing could commit without a survivor, so the source holds every acknowledged write."
    )]
    NoQuorumOutside,
    /// These voters, none of them a survivor, can commit.
    #[display(
        "The lost voters ({}) could commit by themselves, so they may hold acknowledged writes that no survivor has.",
        list(_0)
    )]
    QuorumOutside(Vec<MemberId>),
    #[display(
        "Survivor {_0} was fenced by an earlier emergency, so it lacks whatever was written after that."
    )]
    FencedSurvivor(MemberId),
    #[display(
        "Emergency epoch {_0} may have gone ahead on members that are now lost, and the source holds none of it."
    )]
    EarlierPlan(Epoch),
    /// An automatic signer may have begun an epoch that nobody here knows of.
    #[display(
        "This cluster has an automatic signer and the plan does not take its claim, so the other side may have recovered already and taken writes."
    )]
    Unclaimed,
    #[display("The rival side has taken writes of its own, and they are given up.")]
    Conflict,
}

impl Grounds {
    pub fn verdict(&self) -> Verdict {
        if *self == Self::NoQuorumOutside { Verdict::Lossless } else { Verdict::MayLose }
    }
}

/// The best log among those that hold all that any survivor has committed.
///
/// The best log alone will not do. As in Figure 8 of the Raft paper, one survivor can have
/// committed an entry of an old term while another holds a doomed entry of a newer term there.
///
/// A survivor whose crash has lost its commit index may have committed all that it held. That can be
/// ruled out only within one epoch: by its term, or because every commit needed a survivor.
pub(crate) fn choose_source(
    survivors: &[Report],
    coordinator: MemberId,
) -> Result<&Report, Refusal> {
    let holds_all_commits = |candidate: &&Report| {
        let is_in_doubt = |other: &Report| {
            other.epoch != candidate.epoch
                || other.has_seen_past(&candidate.log)
                    && quorum_outside(survivors, candidate).is_some()
        };
        let holds = |other: &Report| {
            let shared = other.fork_from(candidate).unwrap_or_default().index;
            shared >= other.commit && (shared >= other.maybe_applied || !is_in_doubt(other))
        };
        survivors.iter().all(holds) || !Rule::SourceChoice.holds()
    };
    let candidates = survivors.iter().filter(holds_all_commits);
    // Of equal logs, one whose holder votes already and knows most about what is committed. The
    // source must then win an election, and the coordinator is known to reach every survivor.
    let rank = |report: &&Report| {
        (
            report.log.position(),
            report.layout.has_voter(report.id()),
            report.commit,
            report.id() == coordinator,
            std::cmp::Reverse(report.id()),
        )
    };
    let source = candidates.max_by_key(rank).ok_or(Refusal::NoSource)?;
    // A better log may be passed over only if it is known to lack a committed entry. One that
    // cannot be compared may be the only log with the latest acknowledged writes.
    let is_known_to_lack = |log: &Report| {
        survivors
            .iter()
            .any(|other| other.fork_from(log).is_some_and(|fork| fork.index < other.commit))
    };
    let mut better = survivors.iter().filter(|other| other.log.position() > source.log.position());
    if !better.all(is_known_to_lack) && Rule::ForgottenTerms.holds() {
        return Err(Refusal::NoSource);
    }
    if !source.founded {
        return Err(Refusal::NoData);
    }
    // Until the founding commits, a majority may still be bare. Such members have no restart gate,
    // and each numbers its writes from where its own log began, so no count could be made.
    if survivors.iter().all(|survivor| !survivor.founded || survivor.is_founding) {
        return Err(Refusal::FoundingUnconfirmed);
    }
    survivors.iter().try_for_each(|survivor| check_identity(survivor, source))?;
    Ok(source)
}

/// A wiped survivor would stand in for acknowledgements that it no longer holds, and one from
/// another history for a member of another zone.
fn check_identity(survivor: &Report, source: &Report) -> Result<(), Refusal> {
    let member = survivor.id();
    match source.members.iter().find(|known| known.info.id == member) {
        Some(known) if known.disk.is_some_and(|disk| disk != survivor.disk) => {
            Err(Refusal::DiskLost { member })
        }
        Some(known) if known.info.zone != survivor.member.zone => Err(Refusal::IdTaken { member }),
        _ => Ok(()),
    }
}

/// Whether anything can have been committed, or can still be, that `source` lacks.
/// `plan` is the plan being decided, if the survivors are sealed for it.
pub(crate) fn grounds(survivors: &[Report], source: &Report, plan: Option<Epoch>) -> Grounds {
    let survives = |id: MemberId| survivors.iter().any(|survivor| survivor.id() == id);
    if survivors.iter().any(|survivor| survivor.in_conflict) {
        return Grounds::Conflict;
    }
    if let Some(fenced) = survivors.iter().find(|survivor| survivor.fenced) {
        return Grounds::FencedSurvivor(fenced.id());
    }
    // An earlier plan's absent survivors may have formed a layout that no log here shows.
    let earlier = survivors
        .iter()
        .flat_map(|survivor| &survivor.took_part)
        .filter(|part| Some(part.epoch) != plan);
    for part in earlier {
        let source_has_entry = source.log.spans.iter().any(|span| span.plan == part.epoch.plan());
        if !source_has_entry && !part.survivors.iter().copied().all(survives) {
            return Grounds::EarlierPlan(part.epoch);
        }
    }
    quorum_outside(survivors, source).map_or(Grounds::NoQuorumOutside, Grounds::QuorumOutside)
}

/// The voters that are not survivors, if they can commit under a layout of the source's.
fn quorum_outside(survivors: &[Report], source: &Report) -> Option<Vec<MemberId>> {
    let is_lost = |id: MemberId| survivors.iter().all(|survivor| survivor.id() != id);
    let layout =
        source.layouts.iter().find(|layout| layout.can_commit(|voter| is_lost(voter.id)))?;
    Some(distinct(layout.voters().map(|voter| voter.id).filter(|id| is_lost(*id))))
}

/// Decides a plan from the reports of all its sealed survivors, or says why it must be aborted.
pub(crate) fn decide(
    signed: &SignedPlan,
    survivors: &[Report],
) -> Result<Arc<DecisionRecord>, Refusal> {
    let plan = signed.plan();
    let source = choose_source(survivors, plan.coordinator())?;
    // The plan may rest on what a member that is not a survivor said, which these reports lack.
    let verdict = match plan.grounds() {
        Grounds::Conflict | Grounds::EarlierPlan(_) | Grounds::Unclaimed => Verdict::MayLose,
        _ => grounds(survivors, source, Some(plan.epoch())).verdict(),
    };
    if verdict == Verdict::MayLose && plan.verdict() == Verdict::Lossless {
        return Err(Refusal::VerdictWorsened);
    }
    // The claim relies on this: a commit past the bound shows that the plan is never decided.
    if plan.bound().is_some_and(|bound| source.log.position() > bound) {
        return Err(Refusal::PlanExpired);
    }
    let (mut losses, mut lost_changes) = (Vec::new(), Vec::new());
    let mut holders: Vec<_> = source.voters().chain(plan.holders()).collect();
    for survivor in survivors {
        let fork = survivor.fork_from(source);
        let mut given_up = Vec::new();
        if !survivor.is_outrun_by(source) {
            given_up = survivor.log.lost_after(fork, survivor.committed_writes);
            logged_change::merge(&mut lost_changes, logged_change::after(&survivor.changes, fork));
        }
        loss::merge(&mut losses, survivor.missing_from(&source.log, Some(source.epoch), given_up));
        logged_change::merge(&mut lost_changes, source.log.lacking_changes(&survivor.lost_changes));
        holders.extend(survivor.holders_beyond(fork));
    }
    Ok(Arc::new(DecisionRecord {
        signed: signed.clone(),
        source: source.id(),
        source_epoch: Some(source.epoch),
        source_commit: source.commit,
        verdict,
        log: source.log.clone(),
        losses,
        lost_changes,
        holders: distinct(holders.into_iter()),
    }))
}
