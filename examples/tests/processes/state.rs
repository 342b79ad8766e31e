//! The state's limit, its hash and its file.

use raft_ext::ReleaseLine;
use raft_ext::driver::{OnDisk, StateMachine};
use zonekv::kv::{Command, Machine, Op, STATE_FILE};

use crate::support::*;

const MIB: f64 = (1 << 20) as f64;

fn alarms(cluster: &Cluster, id: u64) -> Vec<String> {
    let show = |alarm: &serde_json::Value| format!("{} {}", alarm["code"], alarm["member"]);
    let status = cluster.http.status(id);
    status["alarms"].as_array().unwrap().iter().map(|it| show(it).replace('"', "")).collect()
}

#[test]
fn a_crowd_on_every_member_is_stopped_at_the_least_quota_until_keys_are_deleted() {
    let cluster = Cluster::init(TWO_PLUS_ONE, "");
    cluster.configure(3, "quota_mib = 4");
    let (cluster, value) = (cluster.running(), vec![7; 128 << 10]);
    for id in 1..=3 {
        until("it has not heard", || cluster.http.metric(id, "state_limit_bytes") == 4.0 * MIB);
    }
    cluster.http.put(1, "first", &value);
    std::thread::scope(|scope| {
        for client in 0..48 {
            let (http, value) = (&cluster.http, &value);
            scope.spawn(move || {
                let put = |n| http.ask(client % 3 + 1, &format!("PUT /kv/{client}-{n}"), value);
                (0..40).map(put).find(|answer| answer.status == 409).expect("it is never refused");
            });
        }
    });
    let refusal = cluster.http.insist(1, "PUT /kv/another", &value);
    assert_eq!(refusal.refusal(), "409 no_space");
    assert_mentions(&refusal.text(), &["4 MiB", "quota_mib of member 3", "delete keys"]);
    assert!((3.8 * MIB..(4.5 + 3.0 / 8.0) * MIB).contains(&cluster.http.metric(1, "state_bytes")));
    assert_eq!(cluster.http.metric(1, "space_exceeded"), 1.0);
    assert_eq!(alarms(&cluster, 1), ["state_full 3"]);

    // What does not grow the state goes on.
    cluster.http.put(2, "first", vec![8; 128 << 10]);
    assert_eq!(cluster.http.get(3, "first").unwrap().as_bytes()[0], 8);
    for key in (0..48).flat_map(|client| [0, 1].map(|n| format!("{client}-{n}"))) {
        assert_eq!(cluster.http.insist(1, &format!("DELETE /kv/{key}"), &[]).status, 200);
    }
    cluster.http.insist(1, "DELETE /kv/first", &[]);
    cluster.http.put(2, "another", &value);
}

#[test]
fn a_member_whose_state_differs_is_an_alarm_until_it_is_rebuilt() {
    let mut cluster =
        Cluster::init(TWO_PLUS_ONE, "").with("tick_ms = 20\nsnapshot_entries = 5").running();
    cluster.http.put(3, "key", "value");
    until("it has no file", || {
        cluster.http.put(3, "filler", "");
        cluster.path("data-3").join(STATE_FILE).exists()
    });
    cluster.stop(3);
    let mut machine = Machine::open(ReleaseLine::new(1, 2), &cluster.path("data-3")).unwrap();
    let position = machine.position().unwrap().unwrap();
    let stray = Command::new(Op::Put, b"key", b"other").encode();
    assert!(machine.apply(position.index(), stray.into()).unwrap().is_ok());
    machine.end_batch(position).unwrap();
    drop(machine);

    cluster.start(&[3]);
    for id in [1, 2] {
        until("there is no alarm", || alarms(&cluster, id) == ["state_mismatch 3"]);
        assert_eq!(cluster.http.metric(id, "state_mismatch"), 1.0);
    }
    let doctor = cluster.run("doctor");
    assert!(
        doctor.status != 0 && doctor.stdout.contains("member 3 holds another state"),
        "{doctor:?}"
    );

    cluster.stop(3);
    std::fs::remove_file(cluster.path("data-3").join(STATE_FILE)).unwrap();
    cluster.start(&[3]);
    assert_eq!(cluster.http.get(3, "key").unwrap(), "value");
    (1..=3).for_each(|id| until("the alarm stays", || alarms(&cluster, id).is_empty()));
}
