//! The small values that both stored state and messages are made of.

use bytes::Bytes;
use raft_ext_proto as pb;

use super::Wire;
use crate::history::{LogShape, Span, is_well_formed};
use crate::ids::DiskId;
use crate::layout::{Layout, Voter};
use crate::loss::LostRun;
use crate::{
    Address, Binary, ClusterId, CommitRule, DecodeError, Epoch, JoinPolicy, MemberId, MemberInfo,
    PlanId, ReleaseLine, RequestId, Role, Verdict, Zone,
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
convert!(Zone, String, |this| this.to_string(), |value| value
    .parse()
    .map_err(DecodeError::malformed));
convert!(Address, String, |this| this.to_string(), |value| value
    .parse()
    .map_err(DecodeError::malformed));

enumeration!(Role { Voter, Learner, Fenced });
enumeration!(CommitRule { Majority, CrossZone });
enumeration!(JoinPolicy { TargetOrNext, TargetOnly });
enumeration!(Verdict { Lossless, MayLose });

message!(Epoch { number, plan } if |epoch| epoch.number <= Epoch::MAX_NUMBER);
message!(ReleaseLine { major, minor });
message!(MemberInfo { id, zone, address });
message!(Voter { id, zone });
message!(Layout { incoming, outgoing, rule });
message!(Span { plan, term, first, overhead });
message!(LogShape { spans, last } if |log| is_well_formed(&log.spans, log.last));
message!(LostRun { plan, term, after, committed, last } if |run| (run.after..=run.last).contains(&run.committed));

convert!(
    Binary,
    pb::Binary,
    |this| pb::Binary { version: this.to_string(), follows: this.follows().map(|line| line.put()) },
    |value| {
        let binary: Binary = value.version.parse().map_err(DecodeError::malformed)?;
        match value.follows {
            Some(line) => binary.following(Wire::take(line)?).map_err(DecodeError::malformed),
            None => Ok(binary),
        }
    }
);
required!(Binary);
