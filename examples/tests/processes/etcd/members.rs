//! Status, the calls that are left out, TLS, and `etcdctl`.

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::client::*;
use super::{ALONE, alone, peers};
use crate::support::*;

#[test]
fn the_version_is_one_that_kubernetes_trusts_over_http_and_grpc_alike() {
    let (cluster, etcd) = alone();
    let status = etcd.status().unwrap();
    let version: Vec<u32> = status.version.split('.').map(|part| part.parse().unwrap()).collect();
    assert!(version[..] >= [3, 6, 0][..] && status.size > 0 && status.leader == 1, "{status:?}");
    assert_eq!(cluster.http.ask(1, "GET /version", &[]).json()["etcdserver"], status.version);
}

#[test]
fn a_call_that_is_left_out_names_the_command_to_use() {
    let (cluster, etcd) = alone();
    let endpoint =
        Endpoint::try_from(format!("http://127.0.0.1:{}", cluster.http.port(1))).unwrap();
    for (call, instead) in [
        ("Cluster/MemberAdd", "member add"),
        ("Cluster/MemberRemove", "member remove"),
        ("Cluster/MemberPromote", "member promote"),
        ("Cluster/MemberUpdate", "member set-address"),
        ("Maintenance/MoveLeader", "member transfer-leader"),
        ("Maintenance/Snapshot", "backup"),
        ("Maintenance/Downgrade", "downgrade"),
        ("Auth/UserAdd", "client-certificate"),
        ("KV/RangeStream", ""),
    ] {
        let said = etcd.call(async |_| {
            let mut grpc = tonic::client::Grpc::new(endpoint.connect_lazy());
            grpc.ready().await.unwrap();
            let path = format!("/etcdserverpb.{call}").parse().unwrap();
            grpc.unary(tonic::Request::new(()), path, tonic_prost::ProstCodec::<(), ()>::default())
                .await
        });
        assert_mentions(&said.unwrap_err(), &["Unimplemented ", instead]);
        let help: Vec<_> = instead.split_whitespace().chain(["--help"]).collect();
        assert_eq!(cluster.run_bare(&help).status, 0);
    }
}

#[test]
fn with_tls_the_api_is_only_for_clients_with_a_certificate() {
    let (cluster, other) = (Cluster::init(ALONE, "--tls").running(), Cluster::init(ALONE, "--tls"));
    let showing = |issuer: Option<&Cluster>| {
        let tls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(cluster.read("ca.crt")));
        let identity = issuer.map(|issuer| {
            Identity::from_pem(
                issuer.read("client-operator.crt"),
                issuer.read("client-operator.key"),
            )
        });
        let endpoint = Endpoint::try_from(format!("https://127.0.0.1:{}", cluster.http.port(1)));
        let tls = identity.into_iter().fold(tls, ClientTlsConfig::identity);
        Etcd::through(&endpoint.unwrap().tls_config(tls).unwrap())
    };
    showing(Some(&cluster)).set("k", "secret");
    for stranger in [showing(None), showing(Some(&other))] {
        for said in
            [stranger.range(one("k")).err(), stranger.try_stream().err(), stranger.leases().err()]
        {
            assert_mentions(&said.unwrap(), &["Unauthenticated", "client_ca"]);
        }
    }
}

#[test]
#[ignore = "needs etcdctl"]
fn etcdctl_shows_status_health_members_alarms_and_hashes() {
    let cluster = Cluster::init(TWO_PLUS_ONE, "--tls").running();
    let etcdctl = |arguments: &str| {
        let mut command = peers::command("etcdctl");
        command.arg(format!("--endpoints=https://127.0.0.1:{}", cluster.http.port(1)));
        command.args(
            "--cacert ca.crt --cert client-operator.crt --key client-operator.key".split(' '),
        );
        command.args(arguments.split(' ')).current_dir(cluster.path(""));
        eventually(|| match command.output().unwrap() {
            output if output.status.success() => Ok([output.stdout, output.stderr].concat()),
            output => Err(format!("etcdctl {arguments}: {output:?}")),
        })
    };
    let text = |arguments| String::from_utf8(etcdctl(arguments)).unwrap();
    assert_eq!([text("put k v"), text("get k"), text("alarm list")], ["OK\n", "k\nv\n", ""]);
    assert_mentions(
        &text("member list"),
        &["1, started, a-1", "2, started, a-2", "3, started, b-3"],
    );
    until("a member has no address", || {
        text("endpoint health --cluster").matches("is healthy").count() == 3
    });
    assert_eq!(text("endpoint status --cluster").matches(", true, false,").count(), 1);
    let hashes = text("endpoint hashkv --cluster");
    let mut hashes: Vec<_> = hashes.lines().map(|line| line.split_once(", ").unwrap().1).collect();
    assert_eq!(hashes.len(), 3);
    hashes.dedup();
    assert_eq!(hashes.len(), 1);
    assert!(!text("put k w").is_empty() && !text("endpoint hashkv").contains(hashes[0]));
}
