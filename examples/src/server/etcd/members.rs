//! What `etcdctl` and Kubernetes ask about a member and its cluster.

use axum::Json;
use bytes::Bytes;
use raft_ext::Role;
use serde_json::{Value, json};

use super::{Result, Session, errors};
use crate::etcd::pb::{self, alarm, alarm_request};
use crate::server::vigil::Trouble;

/// The release of etcd whose API this is. Kubernetes reads from it which calls it may rely on.
const ETCD_VERSION: &str = "3.6.14";
const ETCD_LINE: &str = "3.6.0";

/// `GET /version`, which kubeadm checks.
pub async fn version() -> Json<Value> {
    Json(json!({ "etcdserver": ETCD_VERSION, "etcdcluster": ETCD_LINE, "storage": ETCD_LINE }))
}

impl Session {
    fn latest_header(&self) -> Option<pb::Header> {
        self.header(self.member.store.view().revision())
    }

    /// Waits until this member has all that was acknowledged, without putting revisions in use.
    async fn catch_up(&self) -> Result<()> {
        self.member.driver.read(|_| ()).await.map(drop).map_err(errors::of_driver)
    }

    fn alarms(&self) -> impl Iterator<Item = pb::Alarm> {
        self.member.store.alarms().into_iter().map(|(member, trouble)| {
            let kind = match trouble {
                Trouble::NoSpace => alarm::Kind::NoSpace,
                Trouble::Corrupt => alarm::Kind::Corrupt,
            };
            pb::Alarm { member: member.0, kind: kind.into() }
        })
    }
}

pub async fn status(session: &Session) -> Result<Bytes> {
    let status = session.member.status().await.map_err(errors::of_rejection)?;
    // etcdctl divides by it.
    let size = session.member.store.view().size().max(1) as i64;
    let alarms = session.alarms().map(|alarm| {
        let name = if alarm.kind() == alarm::Kind::NoSpace { "NOSPACE" } else { "CORRUPT" };
        format!("memberID:{} alarm:{name}", alarm.member)
    });
    Ok(session.share.frame(&pb::StatusResponse {
        header: session.latest_header(),
        version: ETCD_VERSION.to_owned(),
        storage_version: ETCD_LINE.to_owned(),
        size,
        size_in_use: size,
        quota: session.member.node.quota_bytes() as i64,
        leader: status.leader.map_or(0, |leader| leader.0),
        commit_index: status.commit_index,
        applied_index: status.applied_index,
        term: status.term,
        is_learner: status.registry.member(status.id).is_some_and(|own| own.role != Role::Voter),
        errors: status.unavailable.iter().map(ToString::to_string).chain(alarms).collect(),
    }))
}

pub async fn list(session: &Session, request: pb::MemberListRequest) -> Result<Bytes> {
    if request.linearizable {
        session.catch_up().await?;
    }
    let status = session.member.status().await.map_err(errors::of_rejection)?;
    let scheme = if session.member.identity.is_some() { "https" } else { "http" };
    let describe = |member: &raft_ext::Member| {
        let info = &member.info;
        let card = status.registry.card(info.id);
        let client_address = card.and_then(|card| card.client_address.as_ref());
        pb::Member {
            id: info.id.0,
            name: format!("{}-{}", info.zone, info.id.0),
            peer_urls: vec![format!("{scheme}://{}", info.address)],
            client_urls: client_address.iter().map(|at| format!("{scheme}://{at}")).collect(),
            is_learner: member.role != Role::Voter,
        }
    };
    let members = status.registry.members().iter().map(describe).collect();
    Ok(session.share.frame(&pb::MemberListResponse { header: session.latest_header(), members }))
}

/// An alarm ends with its cause, so a request to disarm one disarms nothing, and says so.
pub async fn alarms(session: &Session, request: pb::AlarmRequest) -> Result<Bytes> {
    let is_wanted = |alarm: &pb::Alarm| [0, alarm.kind].contains(&request.kind);
    let alarms = match request.action() {
        alarm_request::Action::List => session.alarms().filter(is_wanted).collect(),
        alarm_request::Action::Disarm => Vec::new(),
        alarm_request::Action::Raise => return Err(errors::unimplemented("Maintenance/Alarm")),
    };
    Ok(session.share.frame(&pb::AlarmResponse { header: session.latest_header(), alarms }))
}

/// Members that agree give the same hash for a revision. It is not the one that etcd would give.
pub async fn hash(session: &Session, request: pb::HashRequest) -> Result<Bytes> {
    let view = session.member.store.view();
    let header = session.header(view.revision());
    let hash_revision = if request.revision == 0 { view.revision() } else { request.revision };
    let make = move |share: &_| {
        let hash = view.hash_at(request.revision).map_err(errors::of_refusal)?;
        let hash = crc32fast::hash(&hash.to_be_bytes());
        let compact_revision = view.compacted();
        Ok(super::Share::frame(
            share,
            &pb::HashResponse { header, hash, compact_revision, hash_revision },
        ))
    };
    session.read(u64::MAX, make).await
}
