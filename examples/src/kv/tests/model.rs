//! Seeded requests against a model that keeps a whole map for each revision.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

type Map = BTreeMap<Bytes, KeyValue>;

#[derive(Clone)]
struct Model {
    /// The keys at revision 1, 2 and so on.
    maps: Vec<Map>,
    events: Vec<(KeyValue, Option<KeyValue>)>,
    compacted: Revision,
    leases: BTreeMap<LeaseId, Lease>,
}

impl Model {
    fn revision(&self) -> Revision {
        self.maps.len() as i64
    }

    fn now(&self) -> &Map {
        self.maps.last().unwrap()
    }

    /// Writes or deletes a key, as a part of revision `at`.
    fn set(
        &mut self,
        at: Revision,
        key: &Bytes,
        new: Option<(Bytes, LeaseId)>,
    ) -> Option<KeyValue> {
        self.maps.resize(at as usize, self.now().clone());
        let map = self.maps.last_mut().unwrap();
        let prev = map.remove(key);
        let mut kv = KeyValue { key: key.clone(), mod_revision: at, ..KeyValue::default() };
        if let Some((value, lease)) = new {
            let (create_revision, version) =
                prev.as_ref().map_or((at, 1), |prev| (prev.create_revision, prev.version + 1));
            kv = KeyValue { value, lease, create_revision, version, ..kv };
            map.insert(key.clone(), kv.clone());
        }
        self.events.push((kv, prev.clone()));
        prev
    }

    fn delete(&mut self, at: Revision, is_meant: impl Fn(&KeyValue) -> bool) -> Vec<KeyValue> {
        let gone: Vec<_> = self.now().values().filter(|kv| is_meant(kv)).cloned().collect();
        gone.iter().for_each(|kv| drop(self.set(at, &kv.key, None)));
        gone
    }

    fn page(&self, range: &Range) -> Page {
        let map =
            if range.revision > 0 { &self.maps[range.revision as usize - 1] } else { self.now() };
        let mut kvs: Vec<_> =
            map.values().filter(|kv| range.span.contains(&kv.key)).cloned().collect();
        let count = kvs.len() as i64;
        kvs.retain(|kv| !range.count_only && kv.mod_revision >= range.min_mod);
        if range.order() == Order::Descend {
            kvs.sort_by(|one, other| other.value.cmp(&one.value));
        }
        let more = range.limit > 0 && kvs.len() as i64 > range.limit;
        kvs.truncate(if more { range.limit as usize } else { usize::MAX });
        kvs.iter_mut().filter(|_| range.keys_only).for_each(|kv| kv.value.clear());
        Page { revision: self.revision(), kvs, more, count }
    }

    fn holds(&self, compare: &Compare) -> bool {
        let absent = [KeyValue::default()];
        let mut kvs: Vec<_> =
            self.now().values().filter(|kv| compare.span.contains(&kv.key)).collect();
        if kvs.is_empty() && compare.target() == Target::Value {
            return false;
        }
        kvs.extend(absent.iter().take(kvs.is_empty().into()));
        kvs.into_iter().all(|kv| {
            let numbers = [kv.version, kv.create_revision, kv.mod_revision, 0, kv.lease];
            let order = match compare.target() {
                Target::Value => kv.value.cmp(&compare.value),
                target => numbers[target as usize].cmp(&compare.number),
            };
            [order.is_eq(), order.is_gt(), order.is_lt(), order.is_ne()][compare.relation as usize]
        })
    }

    /// Notes each refusal with its rank, and goes on. All is judged by the state `before`.
    fn txn(&mut self, before: &Self, txn: &Txn, refusals: &mut Vec<(u8, Refused)>) -> TxnReply {
        let succeeded = txn.compares.iter().all(|compare| before.holds(compare));
        let (at, mut replies) = (before.revision() + 1, Vec::new());
        for step in if succeeded { &txn.success } else { &txn.failure } {
            match step.action.as_ref().unwrap() {
                Action::Range(it) if it.revision >= at => {
                    refusals.push((1, Refused::FutureRevision))
                }
                Action::Range(it) if (1..before.compacted).contains(&it.revision) => {
                    refusals.push((1, Refused::Compacted));
                }
                Action::Range(range) => replies.push(Reply::Range(self.page(range))),
                Action::Put(put) => {
                    if (put.ignore_value || put.ignore_lease)
                        && !before.now().contains_key(&put.key)
                    {
                        refusals.push((0, Refused::KeyNotFound));
                    } else if put.lease != 0 && !before.leases.contains_key(&put.lease) {
                        refusals.push((0, Refused::LeaseNotFound));
                    }
                    let old = self.now().get(&put.key).cloned().unwrap_or_default();
                    let value = if put.ignore_value { old.value } else { put.value.clone() };
                    let lease = if put.ignore_lease { old.lease } else { put.lease };
                    let prev = self.set(at, &put.key, Some((value, lease))).filter(|_| put.prev_kv);
                    replies.push(Reply::Put { revision: at, prev });
                }
                Action::Delete(delete) => {
                    let mut prev = self.delete(at, |kv| delete.span.contains(&kv.key));
                    let deleted = prev.len() as i64;
                    prev.retain(|_| delete.prev_kv);
                    replies.push(Reply::Delete { revision: self.revision(), deleted, prev });
                }
                Action::Txn(inner) => replies.push(Reply::Txn(self.txn(before, inner, refusals))),
            }
        }
        TxnReply { succeeded, revision: self.revision(), replies }
    }

    fn apply(&mut self, index: u64, request: &Request) -> Result<Option<TxnReply>, Refused> {
        let lease = |id| self.leases.get(id).copied().ok_or(Refused::LeaseNotFound);
        match request {
            Request::Txn(txn) => {
                let (mut after, mut refusals) = (self.clone(), Vec::new());
                let reply = after.txn(self, txn, &mut refusals);
                refusals.iter().min_by_key(|it| it.0).map_or(Ok(()), |it| Err(it.1))?;
                *self = after;
                return Ok(Some(reply));
            }
            Request::Compact(to) if *to <= self.compacted => return Err(Refused::Compacted),
            Request::Compact(to) if *to > self.revision() => return Err(Refused::FutureRevision),
            Request::Compact(to) => self.compacted = *to,
            Request::Grant(Grant { id, .. }) if lease(id).is_ok() => {
                return Err(Refused::LeaseExists);
            }
            &Request::Grant(Grant { id, ttl }) => {
                self.leases.insert(id, Lease { id, ttl, renewed: index });
            }
            Request::Renew(id) => {
                let renewed = Lease { renewed: index, ..lease(id)? };
                self.leases.insert(*id, renewed);
            }
            Request::Expire(it) if lease(&it.id)?.renewed != it.renewed => {
                return Err(Refused::LeaseNotFound);
            }
            Request::Revoke(id) | Request::Expire(Expire { id, .. }) => {
                self.leases.remove(id).ok_or(Refused::LeaseNotFound)?;
                self.delete(self.revision() + 1, |kv| kv.lease == *id);
            }
            Request::Begin(_) => {}
        }
        Ok(None)
    }

    #[track_caller]
    fn assert_matches(&self, view: &View, dice: &mut Rng) {
        assert_eq!((view.revision(), view.compacted()), (self.revision(), self.compacted));
        for revision in
            [0, self.compacted.max(1), dice.i64(self.compacted.max(1)..=self.revision())]
        {
            let range = Range { revision, ..any_range(dice, 0) };
            assert_eq!(view.range(&range).unwrap(), self.page(&range));
        }
        let mut events = self.events.clone();
        events.retain(|(kv, _)| kv.mod_revision >= self.compacted);
        events
            .iter_mut()
            .filter(|(kv, _)| kv.mod_revision == self.compacted)
            .for_each(|it| it.1 = None);
        assert_eq!(history(view), events);
        assert!(view.leases().eq(self.leases.values().copied()));
        let attached = self.now().values().filter(|kv| kv.lease == 1).map(|kv| kv.key.clone());
        assert_eq!(view.lease_keys(1), attached.collect::<Vec<_>>());
    }
}

fn any_key(dice: &mut Rng) -> Bytes {
    let spread = if dice.bool() { 4 } else { 60 };
    vec![dice.u8(1..=spread)].into()
}

fn any_value(dice: &mut Rng) -> Bytes {
    vec![dice.u8(..3); if dice.u8(..60) == 0 { 70_000 } else { dice.usize(..3) }].into()
}

fn any_span(dice: &mut Rng) -> Span {
    let end = [Bytes::new(), Bytes::new(), any_key(dice), Span::all().end];
    Span { key: any_key(dice), end: dice.choice(end).unwrap() }
}

fn any_range(dice: &mut Rng, last: Revision) -> Range {
    let sorted =
        Range { sort_by: SortBy::Value as i32, order: Order::Descend as i32, ..Range::default() };
    Range {
        span: any_span(dice),
        revision: if dice.bool() { 0 } else { dice.i64((last - 30).max(0)..=last + 1) },
        limit: dice.i64(0..5),
        keys_only: dice.u8(..5) == 0,
        count_only: dice.u8(..9) == 0,
        min_mod: if dice.u8(..5) == 0 { dice.i64(0..200) } else { 0 },
        ..if dice.u8(..5) == 0 { sorted } else { Range::default() }
    }
}

fn any_action(dice: &mut Rng, last: Revision, depth: u8) -> Action {
    match dice.u8(..24) {
        0..4 => Action::Range(any_range(dice, last)),
        4 => Action::Delete(Delete { span: any_span(dice), prev_kv: dice.bool() }),
        5..8 if depth > 0 => Action::Txn(any_txn(dice, last, depth - 1)),
        kind => Action::Put(Put {
            key: any_key(dice),
            value: if kind == 8 { Bytes::new() } else { any_value(dice) },
            lease: if kind > 19 { dice.i64(1..3) } else { 0 },
            prev_kv: dice.bool(),
            ignore_value: kind == 8,
            ignore_lease: kind == 9,
        }),
    }
}

/// Some write a key twice. Those are not proposed, but the machine must not depend on that.
fn any_txn(dice: &mut Rng, last: Revision, depth: u8) -> Txn {
    let compare = |dice: &mut Rng| Compare {
        span: any_span(dice),
        relation: dice.i32(0..4),
        target: dice.i32(0..5),
        number: if dice.bool() { dice.i64(0..3) } else { dice.i64(0..=last) },
        value: any_value(dice),
    };
    let steps =
        |dice: &mut Rng| (0..dice.u8(..4)).map(|_| any_action(dice, last, depth).into()).collect();
    let compares = (0..dice.u8(..3)).map(|_| compare(dice)).collect();
    Txn { compares, success: steps(dice), failure: steps(dice) }
}

pub(super) fn any_request(dice: &mut Rng, last: Revision, index: u64) -> Request {
    let id = dice.i64(1..3);
    match dice.u8(..40) {
        0 => Request::Compact(dice.i64((last - 40).max(0)..=last + 1)),
        1..4 => Request::Grant(Grant { id, ttl: dice.i64(1..9) }),
        4..6 => Request::Renew(id),
        6 => Request::Revoke(id),
        7..10 => Request::Expire(Expire { id, renewed: index.saturating_sub(dice.u64(..9)) }),
        _ => Request::Txn(any_txn(dice, last, 2)),
    }
}

#[test]
fn it_answers_as_the_model_does_through_crashes_snapshots_and_compactions() {
    for seed in 0..8 {
        let (mut dice, directory) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let open = || Machine::open(NEW, directory.path()).unwrap();
        let (events, leases) = Default::default();
        let mut model = Model { maps: vec![Map::new()], events, compacted: -1, leases };
        // The twin never sweeps but with its writes, and never restarts.
        let (mut live, mut twin, mut log) = (open(), machine(NEW), Vec::new());
        let mut held = None;
        for index in 1..=400 {
            let request =
                if index == 1 { BEGIN } else { any_request(&mut dice, model.revision(), index) };
            let answer = ask(&mut live, index, &request).map(|answer| match answer.outcome {
                Outcome::Txn(pending) => Some(pending.load().unwrap()),
                _ => None,
            });
            assert_eq!(answer, model.apply(index, &request), "seed {seed}: {request:?}");
            drop(ask(&mut twin, index, &request));
            log.push(request);
            match dice.u8(..60) {
                0 => {
                    // A crash in mid-batch, after the file has been given some of that batch.
                    live.sync().unwrap()().unwrap();
                    drop((live, held.take()));
                    live = open();
                    let saved = live.position().unwrap().map_or(0, |position| position.index());
                    (1..)
                        .zip(&log)
                        .skip(saved as usize)
                        .for_each(|(at, it)| drop(ask(&mut live, at, it)));
                }
                1 => {
                    let snapshot = written(live.snapshot(OLD).unwrap());
                    live.restore(index, OLD, &mut &snapshot[..]).unwrap();
                    live.end_batch(position(index)).unwrap();
                }
                2..4 => live.sync().unwrap()().unwrap(),
                4..6 => {
                    let earlier = held.replace((model.clone(), live.view()));
                    earlier.iter().for_each(|(model, view)| model.assert_matches(view, &mut dice));
                }
                6..30 => live.end_batch(position(index)).and_then(|()| live.tick()).unwrap(),
                _ => continue,
            }
            model.assert_matches(&live.view(), &mut dice);
            assert_eq!(live.hash_after(index), twin.hash_after(index), "seed {seed}");
            assert_eq!(live.view().size(), twin.view().size(), "seed {seed}");
        }
        assert!(model.compacted > 0 && model.revision() > 100, "seed {seed}");
    }
}
