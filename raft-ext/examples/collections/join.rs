//! Joining by address. As on the peers' routes, whoever can reach a member is trusted.

use axum::extract::State;
use raft_ext::admin::Failure;
use raft_ext::admin::server::{LocalMember, LoopMember, Rejection};
use raft_ext::{Change, ClusterId, MemberInfo, ParseError};

use crate::network::agent;
use crate::new::{CLUSTER, VERSION};
use crate::store::Store;

/// Has the member at `bootstrap` add this one, and keeps the cluster id that it answers with.
pub fn join(me: &MemberInfo, bootstrap: &str, store: &Store) -> crate::Result<ClusterId> {
    if let Some(known) = store.files.get("cluster")? {
        return Ok(str::from_utf8(&known)?.parse()?);
    }
    let request = format!("{} {} {} {VERSION}", me.id, me.zone, me.address);
    let ask = || agent().post(format!("http://{bootstrap}/join")).send(&request);
    let cluster = crate::network::retry(|| Ok(ask()?.into_body().read_to_string()?))?;
    store.files.put("cluster", cluster.as_bytes())?;
    Ok(cluster.parse()?)
}

/// Adds the sender as a learner, unless an earlier try has. The operator promotes it.
pub async fn admit(
    State(bootstrap): State<LoopMember<Store>>,
    request: String,
) -> Result<String, Rejection> {
    let words: Vec<_> = request.split(' ').collect();
    let [id, zone, address, version] = words[..] else {
        return Err(Rejection::bad_request("send ID ZONE ADDRESS VERSION"));
    };
    let parse = || -> Result<_, ParseError> {
        Ok((MemberInfo::new(id.parse()?, zone.parse()?, address.parse()?), version.parse()?))
    };
    let (member, binary) = parse().map_err(Failure::from)?;
    let registry = bootstrap.status().await?.registry;
    if registry.member(member.id).is_none_or(|known| known.info != member) {
        bootstrap.change(Change::AddLearner { member, binary }).await?;
    }
    Ok(CLUSTER.to_string())
}
