//! Names, keys and versions that every cluster shares.

use raft_ext::{Binary, MemberId, MemberInfo, ReleaseLine, SecretKey};

/// The shortest election time-out, in ticks.
pub const ELECTION_TICKS: u64 = 10;

/// The name of the operator that every member trusts.
pub const OPERATOR: &str = "operator";

/// The key of [`OPERATOR`].
pub fn operator_key() -> SecretKey {
    SecretKey::from_bytes([7; 32])
}

/// The key that [`OPERATOR`] changes to.
pub fn next_key() -> SecretKey {
    SecretKey::from_bytes([8; 32])
}

/// The name of the automatic signer, in a cluster that has one.
pub const AUTOPILOT: &str = "autopilot";

/// The key of [`AUTOPILOT`].
pub fn autopilot_key() -> SecretKey {
    SecretKey::from_bytes([6; 32])
}

/// Member `id` in `zone`, at the address `m<ID>:1`.
pub fn member_info(id: u64, zone: &str) -> MemberInfo {
    let address = format!("m{id}:1").parse().expect("a valid address");
    MemberInfo::new(MemberId(id), zone.parse().expect("a valid zone"), address)
}

/// Parses `1.2.0`, or `4.0/3.9` for a 4.0 binary that follows 3.9.
pub fn binary(text: &str) -> Binary {
    match text.split_once('/') {
        Some((own, follows)) => binary(own).following(line(follows)).expect("an older line"),
        None => text.parse().expect("a valid version"),
    }
}

/// Parses a release line such as `1.3`.
pub fn line(text: &str) -> ReleaseLine {
    text.parse().expect("a valid release line")
}
