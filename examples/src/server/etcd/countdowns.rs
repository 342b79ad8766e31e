//! When leases expire.
//!
//! Every member counts each lease down from when it saw the last renewal, which is after the client
//! sent it. So no lease ends early. The leader proposes the expiry and names that renewal, so that
//! one which crosses a later renewal does nothing. All countdowns start again after a time in which
//! the member did not serve, and they stand still while it is frozen.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use raft_ext::driver::SubscriptionError;

use super::Member;
use crate::kv::{Expire, Lease, LeaseId, Request};

const CHECK_EVERY: Duration = Duration::from_millis(200);
/// Any more time between two looks is taken for a freeze, in which no renewal could be taken.
const LONGEST_GAP: Duration = Duration::from_millis(500);
/// Leaves the driver room for clients when many leases end together.
const EXPIRIES_AT_ONCE: usize = 1000;

#[derive(Default)]
pub struct Countdowns(Mutex<Table>);

impl Countdowns {
    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn seconds_left(&self, lease: Lease) -> i64 {
        let left = self.lock().since(lease).map(|since| ttl(lease).saturating_sub(since.elapsed()));
        left.map_or(lease.ttl, |left| left.as_secs() as i64)
    }
}

/// Each lease, with when its countdown began.
#[derive(Default)]
struct Table(HashMap<LeaseId, (Lease, Instant)>);

impl Table {
    fn since(&self, lease: Lease) -> Option<Instant> {
        let (known, since) = self.0.get(&lease.id)?;
        (known.renewed == lease.renewed).then_some(*since)
    }

    fn follow(&mut self, leases: impl Iterator<Item = Lease>, now: Instant) {
        self.0 =
            leases.map(|lease| (lease.id, (lease, self.since(lease).unwrap_or(now)))).collect();
    }

    /// Gives back the time that a freeze has taken out of the `gap` since the last look.
    fn allow_for(&mut self, gap: Duration) {
        if let Some(freeze) = gap.checked_sub(LONGEST_GAP) {
            self.0.values_mut().for_each(|(_, since)| *since += freeze);
        }
    }

    fn expired(&self, now: Instant) -> impl Iterator<Item = Expire> {
        let over = self.0.values().filter(move |(lease, since)| now - *since >= ttl(*lease));
        over.map(|(lease, _)| Expire { id: lease.id, renewed: lease.renewed })
    }
}

fn ttl(lease: Lease) -> Duration {
    Duration::from_secs(lease.ttl.try_into().unwrap_or(0))
}

/// Looks at the state now and then, so that writes pay nothing for leases.
pub async fn run(member: Arc<Member>) {
    let mut leadership = member.driver.subscribe_leadership();
    let (mut is_leader, mut followed, mut last_look) = (false, None, Instant::now());
    loop {
        let is_new_leader = match tokio::time::timeout(CHECK_EVERY, leadership.recv_async()).await {
            Ok(Ok(change)) => {
                is_leader = change.is_leader;
                member.etcd.term.store(change.term, Relaxed);
                true
            }
            Ok(Err(SubscriptionError::Gap { .. })) => continue,
            Ok(Err(_)) => return,
            Err(_) => false,
        };
        let expired: Vec<_> = {
            let (view, mut table) = (member.store.view(), member.etcd.countdowns.lock());
            let is_same_era = followed.is_some_and(|(era, _)| era == view.era());
            if is_new_leader || !is_same_era || !member.etcd.standing.is_serving() {
                (*table, followed) = (Table::default(), None);
            }
            let (state, now) = ((view.era(), view.lease_changes()), Instant::now());
            table.allow_for(now - std::mem::replace(&mut last_look, now));
            if followed.replace(state) != Some(state) {
                table.follow(view.leases(), now);
            }
            table.expired(now).take(if is_leader { EXPIRIES_AT_ONCE } else { 0 }).collect()
        };
        if !expired.is_empty() && still_leads(&member).await {
            // One that fails is still due at the next look.
            join_all(expired.into_iter().map(|one| member.store.submit(Request::Expire(one))))
                .await;
        }
    }
}

/// A leader that has been replaced unawares would pass its expiries to its successor.
async fn still_leads(member: &Member) -> bool {
    member.driver.read(|_| ()).await.is_ok()
        && member.status().await.is_ok_and(|status| status.leader == Some(status.id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_countdown_starts_again_only_for_the_lease_that_was_renewed() {
        let (lease, start) = (|id, renewed| Lease { id, ttl: 10, renewed }, Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut table = Table::default();
        table.follow([lease(1, 5), lease(2, 6), lease(3, 7)].into_iter(), start);
        table.follow([lease(1, 5), lease(2, 9)].into_iter(), after(4));
        assert_eq!(table.expired(after(9)).count(), 0);
        assert_eq!(Vec::from_iter(table.expired(after(13))), [Expire { id: 1, renewed: 5 }]);
        assert_eq!(table.expired(after(14)).count(), 2);
    }
}
