//! The KV service.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::share::Share;
use super::{Result, Session, errors, translate};
use crate::etcd::pb::{self, operation, outcome};
use crate::kv::{self, Action, Outcome, Pending, Request, TxnReply, View};

/// A read of up to this many keys costs less than handing it to another thread.
const FEW_KEYS: u64 = 8;
const PAGE_KEYS: u64 = 10_000;

/// Turns at reading many keys. They bound the memory for answers that are being made, and a few
/// lists of everything do not keep pages waiting.
pub struct Readers {
    pages: Arc<Semaphore>,
    lists: Arc<Semaphore>,
}

impl Readers {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            pages: Arc::new(Semaphore::new(2 * cores.min(8))),
            lists: Arc::new(Semaphore::new(2)),
        }
    }
}

impl Session {
    /// Makes an answer from about `keys` keys, once the connection has room for it.
    pub(super) async fn read(
        &self,
        keys: u64,
        make: impl FnOnce(&Arc<Share>) -> Result<Bytes> + Send + 'static,
    ) -> Result<Bytes> {
        let Readers { pages, lists } = &self.member.etcd.readers;
        loop {
            if !self.share.has_room() {
                // The view that waits here keeps the disk from using its space again.
                let room =
                    tokio::time::timeout(self.member.node.client_timeout(), self.share.room());
                room.await.map_err(|_| errors::unknown_outcome())?;
            }
            if keys <= FEW_KEYS {
                return make(&self.share);
            }
            let turn = if keys <= PAGE_KEYS { pages } else { lists }.clone().acquire_owned().await;
            if self.share.has_room() {
                let share = self.share.clone();
                let made = tokio::task::spawn_blocking(move || (make(&share), turn).0);
                return made.await.map_err(|_| errors::unknown_outcome())?;
            }
        }
    }

    /// This member's own view, which needs no quorum.
    async fn local_view(&self) -> Result<View> {
        self.member.store.enable().await.map_err(errors::of_store)?;
        let view = self.member.store.view();
        let is_usable = view.is_in_use() && self.member.etcd.standing.may_read_locally();
        is_usable.then_some(view).ok_or_else(errors::elsewhere)
    }

    /// Carries out `txn`, and has `encode` make the answer.
    async fn transact(
        &self,
        txn: kv::Txn,
        encode: fn(&Arc<Share>, TxnReply, Option<pb::Header>) -> Bytes,
    ) -> Result<Bytes> {
        txn.check().map_err(errors::of_refusal)?;
        let header = self.header(0);
        if txn.is_read_only() {
            let view = self.current_view().await?;
            let keys = weight(&view, &txn);
            let make = move |share: &Arc<Share>| {
                let reply = view.txn(&txn).and_then(Pending::load).map_err(errors::of_read)?;
                Ok(encode(share, reply, header))
            };
            return self.read(keys, make).await;
        }
        let Outcome::Txn(pending) = self.submit(Request::Txn(txn)).await?.outcome else {
            unreachable!("a transaction is answered as one")
        };
        let keys = pending.weight();
        let make = move |share: &Arc<Share>| {
            Ok(encode(share, pending.load().map_err(errors::unanswerable)?, header))
        };
        self.read(keys, make).await
    }
}

/// At most how many keys a transaction that only reads will look at.
fn weight(view: &View, txn: &kv::Txn) -> u64 {
    let compared = |txn: &kv::Txn| -> u64 {
        let spans = txn.compares.iter().map(|compare| compare.span.clone());
        spans.map(|span| view.weight(&kv::Range { span, ..Default::default() })).sum()
    };
    let mut keys = compared(txn);
    txn.visit(&mut |action| match action {
        Action::Range(range) => keys += view.weight(range),
        Action::Txn(inner) => keys += compared(inner),
        Action::Put(_) | Action::Delete(_) => {}
    });
    keys
}

pub async fn range(session: &Session, request: pb::RangeRequest) -> Result<Bytes> {
    if request.key.is_empty() {
        return Err(errors::of_refusal(kv::Refused::EmptyKey));
    }
    if !kv::SortBy::is_valid(request.sort_by) || !kv::Order::is_valid(request.order) {
        return Err(errors::of_refusal(kv::Refused::InvalidSort));
    }
    let view = match request.serializable {
        true => session.local_view().await?,
        false => session.current_view().await?,
    };
    let (range, header) = (kv::Range::from(request), session.header(0));
    let keys = view.weight(&range);
    let make = move |share: &Arc<Share>| {
        Ok(share.frame(&translate::page(view.range(&range).map_err(errors::of_read)?, header)))
    };
    session.read(keys, make).await
}

pub async fn txn(session: &Session, request: pb::TxnRequest) -> Result<Bytes> {
    session
        .transact(request.into(), |share, txn, header| share.frame(&translate::txn(txn, header)))
        .await
}

pub async fn put(session: &Session, request: pb::PutRequest) -> Result<Bytes> {
    session.transact(kv::Txn::of(operation::Request::Put(request).into()), only_reply).await
}

pub async fn delete(session: &Session, request: pb::DeleteRangeRequest) -> Result<Bytes> {
    session.transact(kv::Txn::of(operation::Request::Delete(request).into()), only_reply).await
}

fn only_reply(share: &Arc<Share>, mut txn: TxnReply, header: Option<pb::Header>) -> Bytes {
    match txn.replies.pop().map(|reply| translate::reply(reply, header)) {
        Some(outcome::Response::Put(put)) => share.frame(&put),
        Some(outcome::Response::Delete(delete)) => share.frame(&delete),
        _ => unreachable!("a put or a delete is answered as one"),
    }
}

pub async fn compact(session: &Session, request: pb::CompactRequest) -> Result<Bytes> {
    let answer = session.submit(Request::Compact(request.revision)).await?;
    Ok(session.share.frame(&pb::CompactResponse { header: session.header(answer.revision) }))
}
