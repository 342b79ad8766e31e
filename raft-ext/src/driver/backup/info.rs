//! What a backup says of itself.

use std::time::{Duration, SystemTime};

use prost::Message;

use crate::{ClusterId, CommitRule, MemberId, ReleaseLine};

/// The end of the year 9999. Formatters refuse later times.
const LATEST_SECOND: u64 = 253_402_300_799;

/// Describes a backup.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupInfo {
    /// The release line in whose format the state is written.
    pub line: ReleaseLine,
    /// When it was taken, to the second, by the clock of whoever took it.
    pub taken_at: SystemTime,
    /// Where it was taken, unless it is of data that no cluster held.
    pub origin: Option<BackupOrigin>,
}

/// The member that a backup was taken on, and the point in its history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupOrigin {
    /// The cluster.
    pub cluster: ClusterId,
    /// The member.
    pub member: MemberId,
    /// The number of the member's epoch.
    pub epoch_number: u64,
    /// The last entry that the state reflects.
    pub index: u64,
    /// Whether it holds every write that was acknowledged before it was asked for.
    pub is_linearizable: bool,
    /// The cluster's commit rule. Earlier releases did not record it.
    pub commit_rule: Option<CommitRule>,
}

#[derive(Clone, PartialEq, Message)]
struct InfoRecord {
    #[prost(uint32, tag = "1")]
    major: u32,
    #[prost(uint32, tag = "2")]
    minor: u32,
    #[prost(uint64, tag = "3")]
    seconds_since_1970: u64,
    #[prost(message, optional, tag = "4")]
    origin: Option<OriginRecord>,
}

#[derive(Clone, PartialEq, Message)]
struct OriginRecord {
    #[prost(fixed64, tag = "1")]
    cluster: u64,
    #[prost(uint64, tag = "2")]
    member: u64,
    #[prost(uint64, tag = "3")]
    epoch_number: u64,
    #[prost(uint64, tag = "4")]
    index: u64,
    #[prost(bool, tag = "5")]
    is_linearizable: bool,
    #[prost(string, optional, tag = "6")]
    commit_rule: Option<String>,
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn time(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(LATEST_SECOND))
}

impl BackupInfo {
    /// The rule for a cluster that begins with this backup, if its founders' settings say `named`.
    ///
    /// A restore weakens no protection unasked: the cross-zone rule comes back with the data. The
    /// majority rule is left to the default, since it is unsafe once emergencies are on.
    pub fn restored_rule(&self, named: CommitRule) -> CommitRule {
        match (named, self.origin.and_then(|origin| origin.commit_rule)) {
            (CommitRule::Unnamed, Some(CommitRule::CrossZone)) => CommitRule::CrossZone,
            _ => named,
        }
    }

    pub(super) fn new(line: ReleaseLine, origin: Option<BackupOrigin>, at: SystemTime) -> Self {
        Self { line, taken_at: time(seconds(at)), origin }
    }

    /// It begins with its length, so it is never empty, as only a file's last chunk may be.
    pub(super) fn encode(&self) -> Vec<u8> {
        let origin = self.origin.map(|origin| OriginRecord {
            cluster: origin.cluster.0,
            member: origin.member.0,
            epoch_number: origin.epoch_number,
            index: origin.index,
            is_linearizable: origin.is_linearizable,
            commit_rule: origin.commit_rule.map(|rule| rule.to_string()),
        });
        let (major, minor) = (self.line.major(), self.line.minor());
        InfoRecord { major, minor, seconds_since_1970: seconds(self.taken_at), origin }
            .encode_length_delimited_to_vec()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let record = InfoRecord::decode_length_delimited(bytes).ok()?;
        let origin = record.origin.map(|origin| BackupOrigin {
            cluster: ClusterId(origin.cluster),
            member: MemberId(origin.member),
            epoch_number: origin.epoch_number,
            index: origin.index,
            is_linearizable: origin.is_linearizable,
            commit_rule: origin.commit_rule.and_then(|rule| rule.parse().ok()),
        });
        let line = ReleaseLine::new(record.major, record.minor);
        Some(Self { line, taken_at: time(record.seconds_since_1970), origin })
    }
}
