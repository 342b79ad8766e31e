//! Crashes between the parts of a write. The simulator's scenarios do the same to an emergency.

use raft_ext_core::StartError;
use raft_ext_core::raft::eraftpb::{Entry, Message, MessageType};

use crate::group::{ALL, Disk, Group, TIMEOUT, config, open, start};

/// The founding, an election that one member misses, and a snapshot for that member.
fn story(group: &mut Group) {
    for _ in 0..10 {
        ALL.iter().for_each(|&id| _ = group.node(id).found());
        group.run(ALL, TIMEOUT);
    }
    group.restart(1);
    group.restart(2);
    group.write(&[1, 2]);
    let index = group.write(&[1, 2]);
    [1, 2].into_iter().for_each(|id| group.compact(id, index));
    group.write(ALL);
}

#[test]
fn a_member_goes_on_from_a_crash_between_any_two_parts() {
    for id in [1, 3] {
        for parts in 0.. {
            let mut group = Group::bare(|_| Disk::old(4));
            group.member(id).parts_left = Some(parts);
            story(&mut group);
            assert!(group.copies > 0);
            assert_eq!(group.node(id).status().alarms, []);
            if group.member(id).parts_left.is_some() {
                assert!(parts > 10);
                break;
            }
        }
    }
}

#[test]
fn a_term_that_only_the_log_has_is_stored_before_anything_else() {
    let mut group = Group::founded();
    let (term, last) = (group.node(2).term(), group.node(2).status().last_index);
    let disk = group.take_disk(2);
    let entry = Entry { index: last + 1, term: term + 1, ..Default::default() };
    disk.log.wl().append(&[entry]).unwrap();
    let mut node = open(2, disk, last, 9).unwrap();
    assert!(node.campaign().is_err());
    let stored = node.ready().take_write().hard_state.unwrap();
    assert_eq!((stored.term, stored.vote), (term + 1, 2));
}

#[test]
fn a_log_that_has_lost_what_was_committed_is_still_damage_beside_a_snapshot() {
    let mut group = Group::founded();
    let index = group.write(ALL);
    let checkpoint = group.node(2).checkpoint(index).unwrap();
    let disk = Disk { log: Disk::old(1).log, ..group.take_disk(2) };
    disk.log.wl().mut_hard_state().commit = index - 1;
    disk.copy.replace(Some(checkpoint.to_snapshot(b"")));
    let disk = Disk { checkpoint: Some(checkpoint), ..disk };
    assert!(matches!(open(2, disk, index, 9), Err(StartError::Damaged(_))));
}

#[test]
fn a_hard_state_that_is_older_than_what_was_applied_is_still_damage() {
    let mut group = Group::founded();
    let (disk, applied) = (group.take_disk(2), group.member(2).applied);
    disk.log.wl().set_hardstate(Default::default());
    assert!(matches!(open(2, disk, applied, 9), Err(StartError::Damaged(_))));
}

#[test]
fn a_hard_state_that_is_gone_is_damage_although_nothing_was_applied() {
    let mut group = Group::founded();
    let disk = group.take_disk(2);
    disk.log.wl().set_hardstate(Default::default());
    let error = open(2, disk, 0, 9).unwrap_err();
    assert!(error.to_string().contains("the hard state is missing"), "{error}");
}

/// As in Figure 8 of the Raft paper, the leader of a term in between holds another entry there.
#[test]
fn a_snapshot_is_not_stored_ahead_of_the_term_that_committed_it() {
    let mut group = Group::founded();
    let (before, term) = (group.member(3).applied, group.node(3).term());
    let index = group.write(&[1, 2]);
    let mut snapshot = Message { from: 1, to: 3, term: term + 2, ..Message::default() };
    snapshot.set_msg_type(MessageType::MsgSnapshot);
    snapshot.set_snapshot(group.node(1).checkpoint(index).unwrap().to_snapshot(b""));
    let snapshot = group.node(3).test_envelope(snapshot);
    group.node(3).step(snapshot).unwrap();
    group.member(3).parts_left = Some(2);
    group.work(3);

    let mut append = Message {
        from: 2,
        to: 3,
        term: term + 1,
        index: before,
        log_term: term,
        ..Message::default()
    };
    append.set_msg_type(MessageType::MsgAppend);
    append.entries.push(Entry { index, term: term + 1, ..Entry::default() });
    let append = group.node(3).test_envelope(append);
    group.node(3).step(append).unwrap();
    assert_eq!(group.node(3).status().alarms, []);
}

#[test]
fn a_founder_whose_import_was_cut_short_does_not_start_without_the_data() {
    for parts in 1..=3 {
        let (mut config, mut disk) = (config(1, 0), Disk::default());
        for part in config.import(config.binary.line(), b"data").unwrap().split().take(parts) {
            if let Some(snapshot) = &part.snapshot {
                disk.keep(snapshot);
                config.raft.applied = 1;
            }
            disk.write(part);
        }
        match start(&config, disk) {
            Ok(node) => assert_eq!(node.status().last_index, 1),
            Err(error) => assert!(parts == 1 && error.to_string().contains("import"), "{error}"),
        }
    }
}
