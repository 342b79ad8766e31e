//! Which clients a member with TLS lets reach the keys.

use crate::support::*;

const PAIR: &str = "--member 1:a --member 2:a:learner";
const ASKS: &str = ", client_ca = \"ca.crt\"";

/// A client of `cluster` that shows the certificate in that file, or none.
fn client(cluster: &Cluster, certificate: Option<std::path::PathBuf>) -> Http {
    let (port, ca) = (cluster.sandbox.base_port(), cluster.path("ca.crt"));
    Http::showing(certificate.as_deref(), port, "127.0.0.1", Some(&ca))
}

#[test]
fn founders_and_later_members_ask_for_a_certificate() {
    let mut cluster = Cluster::init("--member 1:a", "--tls").running();
    cluster.ok("put key value");
    cluster.ok("member add 2 --zone a --version 1.2");
    cluster.start(&[2]);
    for (id, request) in [(1, "GET /kv/key"), (1, "PUT /kv/key"), (2, "GET /kv/key")] {
        assert_eq!(client(&cluster, None).ask(id, request, &[]).refusal(), "403 no_certificate");
    }
    cluster.ok("client-certificate app");
    let app = client(&cluster, Some(cluster.path("client-app.crt")));
    assert_eq!(app.get(2, "key").unwrap(), "value");
}

#[test]
fn an_operator_with_a_useless_certificate_or_none_loses_only_the_keys() {
    let cluster = Cluster::init("--member 1:a", "--tls").running();
    let stranger = Cluster::init("--member 1:a", "--tls");
    let take = |name| cluster.edit(name, |_| stranger.read(name));
    take("client-operator.key");
    assert_mentions(&cluster.refused("get key", "bad_file"), &["not the key of"]);
    take("client-operator.crt");
    cluster.refused("put key value", "no_certificate");
    cluster.ok("version hold");
    std::fs::remove_file(cluster.path("client-operator.key")).unwrap();
    cluster.refused("put key value", "no_certificate");
    cluster.ok("version release");

    cluster.ok("certificate 1");
    cluster.ok("put key value");
}

#[test]
fn anyone_is_let_in_only_on_the_operators_word() {
    let mut cluster = Cluster::init("--member 1:a", "--tls --anonymous-clients").running();
    cluster.ok("member add 2 --zone a --version 1.2");
    cluster.start(&[2]);
    client(&cluster, None).put(2, "key", "value");
    cluster.await_faults("", &["emergencies_off 1", "emergencies_off 2"]);
}

#[test]
fn a_new_member_must_say_whom_it_admits() {
    let mut cluster = Cluster::init("--member 1:a", "--tls");
    cluster.edit("node-1.toml", |text| text.replace(ASKS, ""));
    cluster.start(&[1]);
    assert_mentions(&cluster.await_failure(1), &["client_ca", "anonymous_clients"]);
}

#[test]
fn doctor_finds_a_member_that_is_open_or_that_differs() {
    let mut cluster = Cluster::init(PAIR, "--tls --enable-emergency").running();
    let (usual, stranger) = (cluster.read("node-2.toml"), Cluster::init(PAIR, "--tls"));
    std::fs::write(cluster.path("more.crt"), cluster.read("ca.crt") + &stranger.read("ca.crt"))
        .unwrap();
    for (setting, faults) in [
        ("", &["clients_unguarded 2"][..]),
        (", anonymous_clients = true", &["clients_differ"]),
        (", client_ca = 'more.crt'", &["clients_differ"]),
        (ASKS, &[]),
    ] {
        cluster.edit("node-2.toml", |_| usual.replace(ASKS, setting));
        cluster.start(&[2]);
        cluster.await_faults("", faults);
        cluster.http.put(2, "key", "value");
    }
}

#[test]
fn an_authority_that_is_removed_takes_its_open_connections_along() {
    let (cluster, other) = (Cluster::init("--member 1:a", "--tls"), Cluster::init(PAIR, "--tls"));
    other.ok("client-certificate app");
    std::fs::write(cluster.path("clients.crt"), cluster.read("ca.crt") + &other.read("ca.crt"))
        .unwrap();
    let both =
        |text: String| text.replace(ASKS, "").replace("{ ca", "{ client_ca = 'clients.crt', ca");
    cluster.edit("node-1.toml", both);
    let mut cluster = cluster.running();
    let app = client(&cluster, Some(other.path("client-app.crt")));
    app.put(1, "key", "value");

    cluster.edit("clients.crt", |_| cluster.read("ca.crt"));
    cluster.reload(1);
    // The client keeps its connection for as long as the member does.
    until("it is still let in", || {
        !app.send(1, "GET /kv/key", &[], &[]).is_ok_and(|answer| answer.status == 200)
    });
    cluster.ok("member add 2 --zone a --version 1.2");
    assert_mentions(&cluster.read("node-2.toml"), &["client_ca = \"clients.crt\""]);
}

#[test]
fn a_request_that_no_connection_was_made_for_is_known_not_to_be_applied() {
    use raft_ext::admin::client::{Client, ClientFile, http::Method};
    use raft_ext::admin::{FailureKind, Program};

    let cluster = Cluster::init("--member 1:a", "--tls").running();
    let stranger = Cluster::init("--member 1:a", "--tls");
    cluster.edit("ca.crt", |_| stranger.read("ca.crt"));
    let file = ClientFile::load(Program::new("zonekv"), &cluster.path("client.toml")).unwrap();
    let client = Client::new(file).unwrap();
    let remote = client.remote(raft_ext::MemberId(1)).unwrap();
    let failure = remote.send(remote.request(Method::PUT, "/kv/key"), b"").unwrap_err();
    assert_eq!((failure.kind(), failure.code()), (FailureKind::Transient, "tls"));
}
