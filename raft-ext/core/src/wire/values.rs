//! The small values that both stored state and messages are made of.

use std::num::NonZeroU32;

use bytes::Bytes;

use super::{Wire, pb};
use crate::emergency::log_shape::is_well_formed;
use crate::emergency::{Fingerprint, Holder, LogShape, LostRun, PublishedKey, Span, Verdict};
use crate::registry::{JoinPolicy, Role};
use crate::types::limits::MAX_ZONE_LEN;
use crate::types::names::is_plain_text;
use crate::types::{
    Address, Binary, ClusterId, CommitRule, DecodeError, DiskId, Epoch, Evidence, Layout, MemberId,
    MemberInfo, PlanId, ProtocolLevel, ReleaseLine, RequestId, Stamp, Voter, Zone,
};

convert!(bool, bool, |this| *this, |value| Ok(value));
convert!(u32, u32, |this| *this, |value| Ok(value));
convert!(u64, u64, |this| *this, |value| Ok(value));
convert!(String, String, |this| this.clone(), |value| Ok(value));
convert!(Bytes, Bytes, |this| this.clone(), |value| Ok(value));

convert!(MemberId, u64, |this| this.0, |value| Ok(Self(value)));
convert!(ClusterId, u64, |this| this.0, |value| Ok(Self(value)));
convert!(PlanId, u64, |this| this.0, |value| Ok(Self(value)));
convert!(DiskId, u64, |this| this.0, |value| Ok(Self(value)));
convert!(RequestId, u64, |this| this.0, |value| Ok(Self(value)));
convert!(Fingerprint, u64, |this| this.0, |value| Ok(Self(value)));
convert!(Option<Stamp>, u32, |this| this.map_or(0, |stamp| stamp.0.get()), |value| Ok(
    NonZeroU32::new(value).map(Stamp)
));
convert!(Evidence, u32, |this| this.0.put(), |value| Wire::take(value).map(Self));
convert!(ProtocolLevel, u32, |this| if *this == Self::ONE { 0 } else { this.0.into() }, |value| {
    u8::try_from(value.max(1)).map(Self).map_err(DecodeError::malformed)
});
convert!(Zone, String, |this| this.to_string(), |value| value
    .parse()
    .map_err(DecodeError::malformed));
convert!(Address, String, |this| this.to_string(), |value| value
    .parse()
    .map_err(DecodeError::malformed));

enumeration!(Role { Voter, Learner, Fenced });
convert!(
    CommitRule,
    i32,
    |this| match this {
        CommitRule::Majority => pb::CommitRule::Majority.into(),
        CommitRule::CrossZone => pb::CommitRule::CrossZone.into(),
        CommitRule::Unnamed => pb::CommitRule::Unset.into(),
    },
    |value| match pb::CommitRule::try_from(value) {
        Ok(pb::CommitRule::Majority) => Ok(CommitRule::Majority),
        Ok(pb::CommitRule::CrossZone) => Ok(CommitRule::CrossZone),
        _ => Err(DecodeError::malformed("unknown CommitRule")),
    }
);
enumeration!(JoinPolicy { TargetOrNext, TargetOnly });
enumeration!(Verdict { Lossless, MayLose });

message!(Epoch { number, plan } if |epoch| epoch.number <= Epoch::MAX_NUMBER);
message!(ReleaseLine { major, minor });
message!(MemberInfo { id, zone, address });
message!(Holder { id, disk, is_inherited });
message!(PublishedKey { retired, operator, fingerprint } if |key| is_plain_text(&key.operator, MAX_ZONE_LEN));
convert!(
    Vec<PublishedKey>,
    pb::PublishedKeys,
    |this| pb::PublishedKeys { keys: this.put() },
    |value| Wire::take(value.keys)
);
message!(Voter { id, zone });
message!(Layout { incoming, outgoing, rule });
message!(Span { plan, term, first, overhead, stamp });
message!(LogShape { spans, last } if |log| is_well_formed(&log.spans, log.last));
message!(LostRun { plan, term, after, committed, last } if |run| (run.after..=run.last).contains(&run.committed));

convert!(
    Binary,
    pb::Binary,
    |this| pb::Binary {
        version: this.full_version().to_owned(),
        follows: this.follows().map(|line| line.put())
    },
    |value| {
        let binary: Binary = value.version.parse().map_err(DecodeError::malformed)?;
        match value.follows {
            Some(line) => binary.following(Wire::take(line)?).map_err(DecodeError::malformed),
            None => Ok(binary),
        }
    }
);
required!(Binary);

pub(super) fn put_details(holders: &[Holder]) -> Vec<pb::Holder> {
    let adds_something = holders.iter().any(|holder| *holder != Holder::new(holder.id, None));
    holders.iter().filter(|_| adds_something).map(Wire::put).collect()
}

pub(super) fn take_holders(
    ids: &[u64],
    details: Vec<pb::Holder>,
) -> Result<Vec<Holder>, DecodeError> {
    if details.is_empty() {
        return Ok(ids.iter().map(|&id| Holder::new(MemberId(id), None)).collect());
    }
    let holders: Vec<Holder> = Wire::take(details)?;
    // Members on two levels would count differently.
    if !holders.iter().map(|holder| &holder.id.0).eq(ids) {
        return Err(DecodeError::malformed("two lists of holders disagree"));
    }
    Ok(holders)
}
