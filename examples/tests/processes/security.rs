//! Credentials, keys and TLS.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

const HOLD: &str = r#"{"op":"change","change":"hold-version"}"#;
const RELEASE: &str = r#"{"op":"change","change":"release-version"}"#;

#[test]
fn an_admin_request_needs_a_fresh_credential_for_its_exact_bytes_with_or_without_tls() {
    for options in ["", "--tls"] {
        let cluster = Cluster::init("--member 1:a --member 2:a:learner", options).running();
        let key = cluster.key("operator.key");
        let export = json!({ "op": "export-quarantine" }).to_string();
        for body in [HOLD, &export] {
            assert_eq!(
                cluster.http.ask(1, "POST /admin", body.as_bytes()).refusal(),
                "401 unauthorized"
            );
        }
        for credential in [
            "Bearer x".to_owned(),
            cluster.credential(&key, 1, RELEASE),
            cluster.credential(&key, 2, HOLD),
        ] {
            assert_eq!(cluster.admin(1, &credential, HOLD).refusal(), "401 unauthorized");
        }
        assert_eq!(cluster.http.status(1)["version_held"], false);

        let credential = cluster.credential(&key, 1, HOLD);
        assert_eq!(cluster.admin(1, &credential, HOLD).status, 200);
        cluster.ok("version release");
        assert_eq!(cluster.admin(1, &credential, HOLD).refusal(), "401 unauthorized");
        assert_eq!(cluster.http.status(1)["version_held"], false);
        assert_eq!(cluster.http.metric(1, "refusals_total{reason=\"unauthorized\"}"), 6.0);
    }
}

#[test]
fn operator_keys_are_rotated_and_past_emergencies_still_verify() {
    let mut cluster = Cluster::init("--member 1:a --member 2:b", MAJORITY).running();
    cluster.kill(&[2]);
    cluster.recover("--lost-zone b", "lossless");

    cluster.refused("operator retire operator", "bad_file");
    cluster.ok("operator add second");
    cluster.refused("--key operator-second.key version hold", "unauthorized");
    cluster.ok("operator retire operator");
    cluster.start(&[1, 2]);
    cluster.await_role(1, &[2], "learner");
    assert_mentions(&cluster.refused("version hold", "unauthorized"), &["retired"]);
    cluster.ok("--key operator-second.key member promote 2");
    assert_eq!(cluster.ok("audit")[0]["signature_valid"], true);
    assert_mentions(&cluster.sandbox.log(1), &["operator: second"]);
}

#[test]
fn keys_are_private_to_their_owner_and_never_logged() {
    let mut cluster = Cluster::init("--member 1:a", "--enable-emergency --tls").running();
    let mut said = cluster.text("version hold") + &cluster.text("status") + &cluster.text("events");
    cluster.http.put(1, "private-key-name", "private-value");
    cluster.stop(1);
    let keys = ["operator.key", "ca.key", "node-1.key"];
    let files = keys
        .map(|name| cluster.path(name))
        .into_iter()
        .chain(cluster.data_files(1).into_iter().map(|(path, _)| path));
    for path in files {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }

    for name in keys {
        std::fs::set_permissions(cluster.path(name), Permissions::from_mode(0o644)).unwrap();
    }
    assert_mentions(&cluster.refused("version release", "bad_file"), &["chmod 600 operator.key"]);
    assert_mentions(&cluster.refused("certificate 1", "bad_file"), &["chmod 600 ca.key"]);
    cluster.start(&[1]);
    assert_mentions(&cluster.await_failure(1), &["chmod 600 node-1.key"]);
    // A key that is given in place of another file is not quoted either.
    for name in keys {
        said += &cluster.run_bare(&["-c", name, "status"]).stderr;
    }

    said += &cluster.sandbox.log(1);
    let secrets = keys.map(|name| cluster.read(name)).concat();
    let secrets = secrets.split_whitespace().filter(|word| word.len() > 40);
    for secret in secrets.chain(["private-key-name", "private-value"]) {
        assert!(!said.contains(secret), "a secret is in:\n{said}");
    }
}

#[test]
fn a_certificate_is_good_for_one_member_of_one_cluster() {
    let mut cluster = Cluster::init("--member 1:a --member 2:a:learner", "--tls").running();
    let stranger = Cluster::init("--member 1:a --member 2:a:learner", "--tls");
    let copy = |from: std::path::PathBuf, to: std::path::PathBuf| std::fs::copy(from, to).unwrap();
    let port = cluster.sandbox.base_port();
    for ca in [None, Some(stranger.path("ca.crt"))] {
        let answer = Http::new(port, "127.0.0.1", ca.as_deref()).send(1, "GET /status", &[], &[]);
        assert!(answer.is_err(), "{answer:?}");
    }

    cluster.kill(&[2]);
    for source in [cluster.path("node-1"), stranger.path("node-2")] {
        for extension in ["crt", "key"] {
            copy(
                source.with_extension(extension),
                cluster.path("node-2").with_extension(extension),
            );
        }
        cluster.start(&[2]);
        assert_mentions(&cluster.await_failure(2), &["certificate"]);
    }
    cluster.ok("certificate 2");
    cluster.start(&[2]);
    cluster.http.put(2, "key", "value");
}

#[test]
fn listening_beyond_loopback_without_tls_is_refused() {
    for setting in ["client_address", "peer_address"] {
        let mut cluster = Cluster::init("--member 1:a", "");
        cluster.edit("node-1.toml", |text| {
            text.replace(&format!("{setting} = \"127.0.0.1"), &format!("{setting} = \"0.0.0.0"))
        });
        cluster.start(&[1]);
        assert_mentions(&cluster.await_failure(1), &[setting, "--allow-plaintext"]);
        assert!(!cluster.path("data-1").exists());
    }
}
