//! The record of an emergency, carried by hand.

use raft_ext::Mode;

use crate::support::{Cluster, poll};

#[test]
fn a_record_is_neither_acknowledged_nor_handed_on_until_it_is_durable() {
    let mut cluster = Cluster::new("aab").with_emergencies().running();
    assert_eq!(cluster[3].latest_record().wait().unwrap(), None);
    cluster.stop(2);
    cluster.partition(&[1], &[3]);
    let epoch = cluster.recover(&[3]);
    let record = cluster[3].latest_record().wait().unwrap().unwrap();
    assert_eq!(record.plan().epoch(), epoch);

    let disk = cluster.disk(1).syncing.shut();
    let (mut accepted, mut latest) = (cluster[1].accept_record(record), cluster[1].latest_record());
    disk.await_arrival();
    // The second answer comes from a later turn than the two requests.
    (0..2).for_each(|_| assert_eq!(cluster.status(1).mode, Mode::Fenced));
    assert!(poll(&mut accepted).is_pending() && poll(&mut latest).is_pending());
    drop(disk);
    accepted.wait().unwrap();
    assert_eq!(latest.wait().unwrap().unwrap().plan().epoch(), epoch);

    cluster.stop(1);
    cluster.start(1);
    assert_eq!(cluster.status(1).fenced_by, Some(epoch));
}
