//! What is stored: plans, control entries, the registry and the local record.

use bytes::Bytes;

use super::{Wire, pb};
use crate::emergency::log_shape::is_well_formed;
use crate::emergency::{
    Account, Claim, ClaimMark, ClaimSite, ClaimWitness, Claimed, DecisionRecord, EmergencyRecord,
    GivenUp, Grounds, LocalRecord, LoggedChange, Participation, Passage, Plan, PlanBatch, PlanBody,
    Promises, Quarantine, Returning, Rewind, SignedBatch, SignedPlan, Stake, Survivor, Unplanned,
    Unready,
};
use crate::registry::{
    Board, Card, Change, ChangeNotes, Checkpoint, Control, Downgrade, Drain, Emergency, Founder,
    Member, MemberCard, OlderSpans, Op, Origin, Position, Posting, Recovered, Registry,
    SnapshotData, Versions,
};
use crate::types::{DecodeError, ProtocolLevel};

oneof!(Grounds in grounds {
    NoQuorumOutside => Nothing,
    QuorumOutside(members) => OfMembers,
    FencedSurvivor(member) => OfMember,
    EarlierPlan(epoch) => OfEpoch,
    Conflict => Nothing,
}, Unclaimed as EarlierPlan(crate::Epoch::FIRST));
message!(Survivor { member, disk, epoch, last_term, last_index, commit_index });
message!(GivenUp { epoch, operator, reason, planned_at, survivors } if GivenUp::is_well_formed);
oneof!(Unready in unready {
    EmergenciesOff { member } => OfMember,
    LacksKey { member, key } => OfKey,
    RetiredKey { member, key } => OfKey,
});
message!(Claimed { automatic, committed_term, committed_index, mark, is_mark_committed });
message!(ClaimMark { epoch, serial, replaces, nonce });
message!(ClaimSite { id, born });
message!(ClaimWitness { epoch, superseded, mark, committed_term, committed_index });
message!(Stake { survivors, latest, bound_term, bound_index });
message!(Claim { cluster, decided, open, earlier, marks, is_copy, candidate, site, trial } if Claim::is_well_formed,
    formats to 2, |claim| if claim.needs_second_format() { 2 } else { 1 });
message!(PlanBody {
    cluster, number, nonce, coordinator, survivors, fenced, superseded, source, grounds, operator,
    reason, planned_at, ticks_since_leader, highest_commit_heard, given_up, unready, holders, claimed,
} if PlanBody::is_well_formed);
convert!(Plan, Bytes, |this| this.encode(), |value| Plan::decode(value));
convert!(
    SignedPlan,
    pb::SignedPlan,
    |this| pb::SignedPlan { plan: this.plan.put(), signature: this.signature.clone() },
    |value| {
        // Copied, like the plan, so that it does not keep its frame alive.
        Ok(SignedPlan {
            plan: Wire::take(value.plan)?,
            signature: Bytes::copy_from_slice(&value.signature),
        })
    }
);
required!(SignedPlan);
message!(Unplanned { cluster, refusal });
message!(PlanBatch { plans, unplanned } if |batch| batch.plans.is_sorted_by_key(Plan::cluster) && batch.check().is_ok());
convert!(
    SignedBatch,
    pb::SignedBatch,
    |this| pb::SignedBatch { batch: this.batch().put(), signature: this.signature.clone() },
    |value| Ok(SignedBatch::new(Wire::take(value.batch)?, value.signature))
);
required!(SignedBatch);
message!(LoggedChange { index, term, plan, what, committed });
message!(ChangeNotes { made, lost });
convert!(Box<ChangeNotes>, pb::ChangeNotes, |this| ChangeNotes::put(this), |value| {
    ChangeNotes::take(value).map(Box::new)
});
message!(DecisionRecord {
    signed, source, source_epoch, source_commit, verdict, log, losses, lost_changes,
} and holders if |record| record.plan().survivor(record.source).is_some());
message!(EmergencyRecord { record });

oneof!(Change in change {
    AddLearner { member, binary } => AddLearner,
    Promote(members) => OfMembers,
    Demote(member) => OfMember,
    Remove(member) => OfMember,
    Replace { old, new } => Replace,
    SetAddress { id, address } => SetAddress,
    SetCommitRule(rule) => SetCommitRule,
    HoldVersion => Nothing,
    ReleaseVersion => Nothing,
    EnableDowngrade { target, join } => EnableDowngrade,
    CancelDowngrade => Nothing,
} and MarkClaim { 0: claim_mark } beside Promote
  and Pause { until_ms: pause_until_ms } beside Promote
  and Drain { 0: drain } beside Promote
  and EndDrain { 0: end_drain } beside Promote);
convert!(
    Card,
    pb::Card,
    |this| pb::Card { client_address: this.client_address.put(), data: this.data.clone() },
    |value| {
        // Copied, so that it does not keep its frame alive.
        let data = Bytes::copy_from_slice(&value.data);
        let card = Card { client_address: Wire::take(value.client_address)?, data };
        card.fits().then_some(card).ok_or(DecodeError::malformed("invalid Card"))
    }
);
required!(Card);
message!(MemberCard { member, card });
message!(Drain { zone, voters, since_ms });
// An empty board is left out, so that a registry without one is stored as earlier releases store it.
convert!(
    Board,
    Option<pb::Board>,
    |this| (*this != Board::default()).then(|| pb::Board {
        cards: this.cards.put(),
        paused_until_ms: this.paused_until_ms,
        drains: this.drains.put(),
    }),
    |value| {
        let pb::Board { cards, paused_until_ms, drains } = value.unwrap_or_default();
        let board =
            Board { cards: Wire::take(cards)?, paused_until_ms, drains: Wire::take(drains)? };
        board.is_well_formed().then_some(board).ok_or(DecodeError::malformed("invalid Board"))
    }
);
message!(Posting { card, asked_at, board });
convert!(Box<Posting>, pb::Posting, |this| Posting::put(this), |value| Posting::take(value)
    .map(Box::new));
message!(Account { newcomer, losses, lost_changes } and holders);
message!(Origin { member, request });
message!(Founder { info, role });
oneof!(Op in op {
    Requested { origin, change } => Requested,
    Genesis { founders, rule, adopted, level, stamp } => Genesis,
    Publish { member, binary, disk, posting } => Publish,
    Raise(line) => OfLine,
    DowngradeReady { member, lowered_at } => DowngradeReady,
    Rejoin { member, binary, disk, account } => Rejoin,
    LeaveJoint => Nothing,
    Settled(index) => OfIndex,
    EmergencyReconfigure(record) => EmergencyReconfigure,
    RaiseLevel(level) => RaiseLevel,
    PublishKeys { member, keys } => PublishKeys,
    Disown(epoch) => OfEpoch,
});
message!(Control { at, op } if |control| match &control.op {
    Op::Genesis { founders, rule, level, .. } =>
        !founders.is_empty() && *level <= ProtocolLevel::LATEST && Registry::seed(founders, *rule).is_consistent(),
    _ => true,
}, formats to 3, |control| match control.op {
    // An earlier release would skip the level, and compute another registry.
    Op::Genesis { level, .. } if level > ProtocolLevel::ONE => 3,
    ref op => op.level().number(),
});

message!(Member { info, role, binary, downgrade_ready, owed, keys, disk, rejoined, leaving });
message!(Downgrade { target, from, join });
message!(Versions { cluster, confirmed, held, downgrade, changed_at, lowered_at, level_lines });
message!(Recovered { index, at });
message!(Emergency {
    plan,
    index,
    applied_at,
    source,
    verdict,
    awaited,
    recovered,
    lost,
    reported,
    missing,
    accounted,
});
convert!(
    OlderSpans,
    Vec<pb::Span>,
    |this| this.as_slice().iter().map(Wire::put).collect(),
    |value| OlderSpans::new(Wire::take(value)?).ok_or(DecodeError::malformed("too many terms"))
);
message!(Registry {
    founded, members, retired, layout, layout_at, unsettled, versions, emergencies, disowned, spans,
    older_spans, founders, founding, claim_mark, board,
} if Registry::is_consistent);
message!(Checkpoint { index, line, registry, notes } if |checkpoint| is_well_formed(&checkpoint.registry.spans, checkpoint.index),
    formats to 2, |checkpoint| checkpoint.registry.level().number());
message!(Position { cluster, index, term, plan, stamp } if |position| position.index > 0);
message!(SnapshotData { checkpoint, state });

message!(Participation { epoch, survivors });
message!(Returning { newcomer } and holders);
message!(Rewind { keep, quarantine });
message!(Passage { rewind, kept, commit, at } if Passage::is_well_formed);
message!(Promises {
    highest_number, record, seals, fence, rivals, past, took_part, returning, lost, lost_changes,
    passage, committed,
} if |promises| match &promises.record {
    Some(record) => record.epoch().number() <= promises.highest_number,
    None => promises.returning.is_none(),
});
convert!(Box<Promises>, pb::Promises, |this| Promises::put(this), |value| Promises::take(value)
    .map(Box::new));
message!(LocalRecord {
    cluster,
    member,
    disk,
    line,
    disk_lost,
    starting_over,
    is_overruled,
    was_bare,
    adopted_at,
    promises
});
message!(Quarantine {
    epoch,
    from_epoch,
    fork,
    committed,
    last,
    confirmed_lost,
    potentially_lost,
    changes,
    spans
});
