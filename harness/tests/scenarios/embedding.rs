//! What an embedder reads from a node, beyond its status.

use raft_ext::raft::StateRole;
use raft_ext::{MemberId, Position, StartError};
use raft_ext_harness::Cluster;

use crate::support::*;

#[test]
fn the_raw_node_shows_progress_and_the_log() {
    let mut cluster = start("a a b");
    cluster.crash(3);
    let index = cluster.write(1, "k");
    let raft = &cluster.node(1).raw().unwrap().raft;
    assert_eq!((raft.state, raft.raft_log.committed), (StateRole::Leader, index));
    assert_eq!([2, 3].map(|id| raft.prs().get(id).unwrap().matched), [index, index - 1]);
    assert!(!raft.has_pending_conf());
}

fn position(cluster: &Cluster, id: u64) -> Position {
    let position = cluster.node(id).position(cluster.applied(id)).unwrap();
    Position::decode(position.encode()).unwrap()
}

#[test]
fn a_position_from_a_history_that_was_given_up_is_refused() {
    let mut cluster = Cluster::builder("a a b").durable_state(true).start();
    cluster.cut_zones("a", "b");
    cluster.write(1, "lost");
    let stale = position(&cluster, 1);
    cluster.lose_zone("a", 3);
    cluster.heal();
    cluster.fail_back("a", 3);
    assert!(cluster.applied(1) > stale.index());

    let current = position(&cluster, 1);
    cluster.stop(1);
    cluster.reconfigure(1, move |config| config.position = Some(stale));
    assert!(matches!(cluster.restart(1), Err(StartError::StaleMachine { .. })));
    cluster.reconfigure(1, move |config| config.position = Some(current));
    cluster.restart(1).unwrap();
    cluster.finish();
}

#[test]
fn a_member_learns_where_to_answer_a_leader_that_its_log_does_not_name() {
    for announces in [false, true] {
        let builder = Cluster::builder("a a b");
        let mut cluster = builder.configure(move |c| c.announces_address = announces).start();
        cluster.drop_where(|envelope| envelope.from().0 == 4);
        cluster.add_learner(1, 4, "b", "1.2.0");
        cluster.tick(3 * ELECTION);
        let knows_leader = cluster.node(4).peers().iter().any(|peer| peer.id == MemberId(1));
        assert_eq!(knows_leader, announces);
    }
}

#[test]
fn a_namesake_that_is_turned_away_does_not_take_a_members_address() {
    let announcing = |seed| {
        Cluster::builder("a a b").seed(seed).configure(|config| config.announces_address = true)
    };
    let mut cluster = announcing(0).start();
    let address = |cluster: &Cluster| {
        cluster.node(1).peers().into_iter().find(|peer| peer.id == MemberId(3)).unwrap().address
    };
    let before = address(&cluster);

    // A second process is started by mistake with member 3's id, on an empty disk.
    let mut stray = announcing(1)
        .configure(|config| {
            let founders = config.founders.iter_mut().map(|(info, _)| info);
            for info in founders.chain([&mut config.member]).filter(|info| info.id.0 == 3) {
                info.address = raft_ext_harness::member_info(9, "b").address;
            }
        })
        .build();
    stray.hold_where(|_| true);
    stray.tick(2);
    let mut held = stray.take_held().into_iter();
    let hello = held.find(|envelope| (envelope.from().0, envelope.to().0) == (3, 1)).unwrap();
    assert!(cluster.node_mut(1).step(hello).is_err());
    assert_eq!(address(&cluster), before);
}
