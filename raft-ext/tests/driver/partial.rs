//! Failures that leave a member running: a broken link, a disk that hangs, disks that are slow.

use std::time::Duration;

use raft_ext::{CommitRule, MemberId, Refusal};

use crate::support::{Cluster, commands, eventually, until};

fn cross_zone(zones: &str) -> Cluster {
    let mut cluster = Cluster::new(zones).with_emergencies();
    for member in cluster.members.values_mut() {
        member.config.commit_rule = CommitRule::CrossZone;
    }
    cluster.running()
}

fn lead(cluster: &Cluster, id: u64) {
    until("it leads", || cluster[id].transfer_leader(MemberId(id)).wait().is_ok());
}

#[test]
fn writes_resume_when_only_the_leader_is_cut_from_the_other_zone() {
    let cluster = cross_zone("aab");
    lead(&cluster, 1);
    cluster.partition(&[1], &[3]);
    cluster.write(2, &commands("w", 3));
    assert_eq!(cluster.read_distinct(2), commands("w", 3));
}

#[test]
fn a_leader_whose_disk_hangs_says_so_and_is_replaced() {
    let cluster = Cluster::new("abc").with_elections().running();
    lead(&cluster, 1);
    let _disk = cluster.disk(1).syncing.shut();
    cluster.write(2, &commands("w", 3));
    let stalled = Some(Refusal::DiskStalled { member: MemberId(1) });
    until("member 1 names its disk", || cluster.status(1).unavailable == stalled);
    until("another leads", || cluster.status(2).leader.is_some_and(|id| id.0 != 1));
    assert_eq!(cluster.read_distinct(3), commands("w", 3));
}

#[test]
fn a_zone_whose_disks_hang_can_be_given_up_while_it_answers() {
    let cluster = cross_zone("aab");
    cluster.write(3, &["kept".into()]);
    let _disks = [1, 2].map(|id| cluster.disk(id).syncing.shut());
    until("member 3 stops serving", || {
        drop(cluster[3].propose("stuck"));
        cluster.status(3).unavailable.is_some()
    });
    cluster.recover(&[3]);
    assert_eq!(cluster.read(3)[0], "kept");
}

#[test]
fn disks_that_take_most_of_an_election_time_out_still_elect_a_leader() {
    let mut cluster = Cluster::new("aab").with_elections().running();
    lead(&cluster, 1);
    (1..=3).for_each(|id| cluster.disk(id).slow_down(Duration::from_millis(120)));
    cluster.write(2, &["before".into()]);
    cluster.stop(1);
    cluster.write(2, &["after".into()]);
    assert_eq!(cluster.read_distinct(3), ["before", "after"]);
}

#[test]
fn a_plan_made_just_after_a_zone_dies_is_not_refused_as_needless() {
    for leader in [1, 3] {
        let mut cluster = cross_zone("aab");
        lead(&cluster, leader);
        cluster.write(3, &["kept".into()]);
        [1, 2].into_iter().for_each(|id| cluster.stop(id));
        let applied = eventually("a plan is made", || {
            let plan = cluster.plan(&[3]).ok()?;
            Some(cluster[3].apply_emergency(plan).wait())
        });
        applied.unwrap();
        assert_eq!(cluster.read_distinct(3), ["kept"]);
    }
}
