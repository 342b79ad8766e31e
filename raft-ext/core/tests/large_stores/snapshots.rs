//! A log that is cut behind a checkpoint alone, and snapshots that are made or asked for on demand.

use raft_ext_core::limits::MAX_FRAME_BYTES;
use raft_ext_core::raft::eraftpb::{Entry, Message, MessageType};
use raft_ext_core::{DecodeError, Envelope, Refusal, StartError};

use crate::group::{ALL, Disk, Group, TIMEOUT, config, open, start};

static LARGE: [u8; MAX_FRAME_BYTES + 1] = [0; MAX_FRAME_BYTES + 1];

#[test]
fn a_checkpoint_alone_makes_a_snapshot_wanted_and_one_of_any_size_arrives() {
    let mut group = Group::founded();
    group.write(&[1, 2]);
    let index = group.write(&[1, 2]);
    group.compact(1, index);
    group.state = None;
    group.run(ALL, 3);
    assert!(group.node(1).snapshot_wanted().is_some_and(|wanted| !wanted.compact));

    group.state = Some(&LARGE);
    group.run(ALL, 3);
    assert_eq!((group.copies, &*group.member(3).restored), (1, &[LARGE.len()][..]));
    group.restart(1);
    group.write(ALL);
}

#[test]
fn an_old_entry_that_is_larger_than_a_frame_still_reaches_a_follower() {
    let mut group = Group::founded();
    let (index, term) = (group.member(1).applied, group.node(1).term());
    let entry = Entry { index: index + 1, term, data: LARGE[..].into(), ..Entry::default() };
    let mut append = Message { from: 1, to: 2, term, index, log_term: term, ..Message::default() };
    append.set_msg_type(MessageType::MsgAppend);
    append.entries.push(entry.clone());
    append.entries.push(Entry { index: index + 2, ..entry });
    let mut frame = Vec::new();
    group.node(1).test_envelope(append).encode(&mut frame);
    let with_second_entry = [&frame[..], &[6 << 3 | 2, 0]].concat();
    let error = Envelope::decode(with_second_entry.into()).unwrap_err();
    assert!(matches!(error, DecodeError::TooLarge { unit: "bytes", .. }), "{error}");
    group.node(2).step(Envelope::decode(frame.into()).unwrap()).unwrap();
    assert_eq!(group.node(2).status().last_index, index + 1);
}

#[test]
fn a_machine_that_is_behind_a_checkpoint_with_no_snapshot_is_refused() {
    // One whose files are gone has no position to give.
    for is_gone in [false, true] {
        let mut group = Group::founded();
        let index = group.write(ALL);
        group.compact(2, index);
        let applied = if is_gone { 0 } else { index - 1 };
        let error = open(2, group.take_disk(2), applied, 9).unwrap_err();
        assert!(
            matches!(error, StartError::MachineBehind { index: at, .. } if at == index),
            "{error}"
        );
    }
}

#[test]
fn a_snapshot_that_no_append_could_follow_is_not_sent() {
    let mut group = Group::founded();
    let index = group.write(&[1, 2]);
    let old = group.node(1).checkpoint(index).unwrap().to_snapshot(b"old");
    group.write(&[1, 2]);
    for id in [1, 2] {
        group.compact(id, index + 1);
        group.node(id).mut_store().old_snapshot = Some(old.clone());
        group.restart(id);
    }
    group.write(ALL);
    assert_eq!(group.member(3).restored, [b"state".len()]);
}

#[test]
fn an_empty_log_need_not_know_the_term_before_it() {
    assert_eq!(start(&config(1, 0), Disk::default()).unwrap().status().last_term, 0);
}

#[test]
fn logs_that_were_compacted_at_different_places_are_adopted_and_restart() {
    let mut group = Group::bare(|id| Disk::old(id + 2));
    group.write(ALL);
    group.found();
    ALL.iter().for_each(|&id| group.restart(id));
    group.write(ALL);
    let registry = group.node(1).registry().clone();
    for &id in ALL {
        assert_eq!(*group.node(id).registry(), registry);
        assert_eq!(group.node(id).status().alarms, []);
    }
}

#[test]
fn a_log_that_starts_just_after_the_last_committed_entry_takes_that_term_from_the_checkpoint() {
    let mut group = Group::founded();
    let index = group.write(ALL);
    group.node(1).propose("", "unsent").unwrap();
    group.work(1);
    group.compact(1, index + 1);
    group.restart(1);
    group.node(1).campaign().unwrap();
    group.write(ALL);
    assert_eq!(group.copies, 0);
}

#[test]
fn with_no_checkpoint_such_a_log_is_refused_where_raft_rs_would_panic_later() {
    let disk = Disk::old(5);
    disk.log.wl().mut_hard_state().commit = 4;
    assert!(open(1, disk, 4, 0).unwrap_err().to_string().contains("forgotten the term"));
}

#[test]
fn a_follower_that_asks_is_sent_one_snapshot_and_goes_on() {
    let mut group = Group::founded();
    let index = group.write(ALL);
    assert_eq!(group.node(1).request_snapshot(), Err(Refusal::Leading));
    group.node(2).request_snapshot().unwrap();
    group.run(ALL, 5 * TIMEOUT);
    assert_eq!((group.member(2).restored.len(), group.member(2).applied), (1, index));
    group.write(&[1, 2]);
}

#[test]
fn a_bare_leader_wants_the_snapshot_that_it_is_asked_for() {
    let mut group = Group::bare(|_| Disk::old(1));
    group.state = None;
    group.node(2).request_snapshot().unwrap();
    group.run(ALL, 2);
    let index = group.member(2).applied;
    assert_eq!(group.node(1).snapshot_wanted().map(|wanted| wanted.index), Some(index));
}

#[test]
fn a_snapshot_that_was_asked_for_never_takes_acknowledged_entries_with_it() {
    let mut group = Group::founded();
    let (applied, term) = (group.member(1).applied, group.node(1).term());
    let mut late = Message { from: 1, to: 2, term, ..Message::default() };
    late.set_msg_type(MessageType::MsgSnapshot);
    late.set_snapshot(group.node(1).checkpoint(applied).unwrap().to_snapshot(b""));

    group.node(1).propose("", "acknowledged").unwrap();
    let append = group.work(1).into_iter().find(|envelope| envelope.to().0 == 2).unwrap();
    group.node(2).step(append).unwrap();
    group.work(2);
    group.node(2).request_snapshot().unwrap();
    let late = group.node(2).test_envelope(late);
    group.node(2).step(late).unwrap();
    assert_eq!((group.node(2).status().last_index, group.node(2).snap()), (applied + 1, None));

    // The acknowledgement was lost, and the leader needs it to commit what the snapshot must cover.
    group.run(&[1, 2], 8 * TIMEOUT);
    assert_eq!(group.member(2).restored.len(), 1);
    group.write(&[1, 2]);
}

/// The entry that opens a term has its stamp, and a store may go on truncating as it did before.
#[test]
fn a_log_that_is_cut_just_before_the_founding_gives_the_same_registry() {
    let mut group = Group::bare(|_| Disk::old(1));
    group.node(1).found().unwrap();
    let lost = group.work(1);
    // The others hear of the founding, and the next leader makes it again.
    for mut append in lost.into_iter().filter_map(|sent| sent.raft_message().cloned()) {
        append.entries.clear();
        let (to, envelope) = (append.to, group.node(1).test_envelope(append));
        group.node(to).step(envelope).unwrap();
    }
    group.write(&[2, 3]);
    let opening = 7;
    group.node(2).store().log.wl().compact(opening + 1).unwrap();
    let before = group.node(2).registry().clone();
    group.restart(2);
    assert_eq!(*group.node(2).registry(), before);
}

/// As a store may have one left from before it started over.
#[test]
fn a_copy_of_another_history_is_not_sent_and_a_new_one_is_wanted() {
    let mut other = Group::founded();
    let later = (0..9).map(|_| other.write(ALL)).max().unwrap();
    let stale = other.node(1).checkpoint(later).unwrap().to_snapshot(b"given up");

    let mut group = Group::founded();
    group.write(&[1, 2]);
    let index = group.write(&[1, 2]);
    group.compact(1, index);
    group.node(1).mut_store().old_snapshot = Some(stale);
    group.run(ALL, 3);
    assert_eq!((group.copies, &*group.member(3).restored), (1, &[b"state".len()][..]));
}

/// Members 1 and 3 are the only quorum, and each copy for member 3 takes `ticks` and a part of one.
fn copies_until_a_write_commits(start: u32, ticks: u32) -> Result<u32, u32> {
    let mut group = Group::founded();
    group.run(ALL, start);
    group.write(&[1, 2]);
    let index = group.write(&[1, 2]);
    group.compact(1, index);
    group.state = None;
    group.node(1).propose("", "waits").unwrap();
    let (mut copies, mut due) = (0, None);
    for now in 0..100 * TIMEOUT {
        group.run(&[1, 3], 1);
        if group.member(1).applied > index {
            return Ok(copies);
        }
        let node = group.node(1);
        if node.snapshot_wanted().is_some() && *due.get_or_insert(now + ticks) == now {
            node.store().copy.replace(node.checkpoint(index).map(|at| at.to_snapshot(b"state")));
            assert_eq!(node.snapshot_wanted(), None);
            (copies, due) = (copies + 1, None);
        }
    }
    Err(copies)
}

#[test]
fn a_copy_that_is_given_once_is_sent_however_long_it_took_to_make() {
    let outcomes = (0..TIMEOUT).map(|start| copies_until_a_write_commits(start, 2 * TIMEOUT - 1));
    let wrong: Vec<_> = outcomes.filter(|outcome| *outcome != Ok(1)).collect();
    assert_eq!(wrong, [], "the copies made; `Err` if nothing committed in 100 time-outs");
}

#[test]
fn a_machine_that_is_too_damaged_to_apply_gets_the_snapshot_that_it_asks_for() {
    let mut group = Group::founded();
    group.member(2).is_damaged = true;
    group.write(&[1, 3]);
    group.run(ALL, 3);
    group.node(2).request_snapshot().unwrap();
    group.run(ALL, 100 * TIMEOUT);
    let copies = group.copies;
    assert_eq!(group.member(2).restored.len(), 1, "the leader has made {copies} copies");
}
