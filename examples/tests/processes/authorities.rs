//! Certificates and keys that come from elsewhere, and that come to an end.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::*;
use raft_ext::transport::certificate_name;
use raft_ext::{MemberId, SecretKey};
use rcgen::ExtendedKeyUsagePurpose::{self, ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, DnValue, IsCa, KeyPair};

use crate::support::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const EXPIRY: &str = "certificate_expiry_timestamp_seconds";

type Authority = CertifiedIssuer<'static, KeyPair>;

/// Has the cluster trust one more authority, with a name such as companies give theirs.
fn trust_another(cluster: &Cluster, expiry: SystemTime) -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = expiry.into();
    let country = DnValue::PrintableString("DE".try_into().unwrap());
    params.distinguished_name.push(DnType::CountryName, country);
    params.distinguished_name.push(DnType::OrganizationName, "Prüfstelle");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    cluster.edit("ca.crt", |trusted| trusted + &authority.pem());
    authority
}

fn issue(cluster: &Cluster, by: &Authority, usages: &[ExtendedKeyUsagePurpose], end: SystemTime) {
    let file = cluster.run_bare(&["--json", "check", "client", "client.toml"]).json();
    let name = certificate_name(file["cluster"].as_str().unwrap().parse().unwrap(), MemberId(1));
    let mut params = CertificateParams::new([name, "127.0.0.1".to_owned()]).unwrap();
    params.extended_key_usages = usages.to_vec();
    params.not_after = end.into();
    let key = KeyPair::generate().unwrap();
    cluster.edit("node-1.crt", |_| params.signed_by(&key, by).unwrap().pem());
    cluster.edit("node-1.key", |_| key.serialize_pem());
}

fn trust_only(cluster: &mut Cluster, authority: &Authority) {
    std::fs::write(cluster.path("only.crt"), authority.pem()).unwrap();
    let ca = cluster.path("only.crt");
    cluster.http = Http::new(cluster.sandbox.base_port(), "127.0.0.1", Some(&ca));
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_secs() as f64
}

#[test]
fn an_expiry_is_announced_and_a_renewal_needs_no_restart() {
    let mut cluster = Cluster::init("--member 1:a", "--tls");
    let (soon, later) = (SystemTime::now() + DAY, SystemTime::now() + 400 * DAY);
    let old = trust_another(&cluster, later);
    issue(&cluster, &old, &[ClientAuth, ServerAuth], soon);
    trust_only(&mut cluster, &old);
    let mut cluster = cluster.running();
    assert_eq!(cluster.http.metric(1, EXPIRY), seconds(soon));
    assert_mentions(&cluster.text("status"), &["Member 1's certificate EXPIRES at"]);
    cluster.await_faults("", &["emergencies_off 1", "certificate_due 1"]);

    cluster.edit("node-1.crt", |_| "half a file".to_owned());
    assert_mentions(&cluster.reload(1), &["cannot reload the certificates", "node-1.crt"]);
    trust_only(&mut cluster, &old);
    assert_eq!(cluster.http.metric(1, EXPIRY), seconds(soon));

    // The new authority is the second of its name, and ends before what it issues.
    let new = trust_another(&cluster, later);
    cluster.edit("ca.key", |_| new.key().serialize_pem());
    cluster.edit("ca.crt", |_| new.pem());
    cluster.ok("certificate 1");
    assert_mentions(&cluster.reload(1), &["reloaded the certificates"]);
    trust_only(&mut cluster, &new);
    assert_eq!(cluster.http.metric(1, EXPIRY), seconds(later));
    assert!(!cluster.text("status").contains("EXPIRES"));

    // This peer knows only the new authority, and member 1 began without it.
    cluster.ok("member add 2 --zone a --version 1.2");
    cluster.start(&[2]);
    cluster.http.put(2, "key", "value");
}

#[test]
fn nothing_is_issued_or_passed_that_would_not_verify() {
    let mut cluster = Cluster::init("--member 1:a", "--tls");
    let (good, trusted) = (cluster.read("node-1.crt"), cluster.read("ca.crt"));
    cluster.edit("ca.key", |_| KeyPair::generate().unwrap().serialize_pem());
    assert_mentions(&cluster.refused("certificate 1", "bad_file"), &["belongs to ca.key"]);
    let expired = trust_another(&cluster, SystemTime::now() - DAY);
    cluster.edit("ca.key", |_| expired.key().serialize_pem());
    assert_mentions(&cluster.refused("certificate 1", "bad_file"), &["expired"]);
    assert_eq!(cluster.read("node-1.crt"), good);

    let check = |cluster: &Cluster| cluster.run_bare(&["check", "node", "node-1.toml"]);
    cluster.edit("ca.crt", |_| trusted);
    let later = SystemTime::now() + 400 * DAY;
    let other = trust_another(&cluster, later);
    cluster.edit("ca.key", |_| other.key().serialize_pem());
    cluster.ok("certificate 1");
    assert_eq!(check(&cluster).status, 0);
    issue(&cluster, &expired, &[ClientAuth, ServerAuth], later);
    assert_eq!(check(&cluster).status, 1);
    issue(&cluster, &other, &[ClientAuth], later);
    assert_mentions(&check(&cluster).stderr, &["node-1.crt", "both client and server use"]);
    cluster.start(&[1]);
    assert_mentions(&cluster.await_failure(1), &["both client and server use"]);

    std::fs::remove_file(cluster.path("node-1.key")).unwrap();
    let elsewhere = check(&cluster);
    assert!(elsewhere.status == 0 && elsewhere.stderr.contains("node-1.key was not checked"));
}

#[test]
fn keys_work_as_a_supervisor_mounts_them_and_as_openssl_writes_them() {
    let cluster = Cluster::init("--member 1:a", "--tls");
    let (secret, start) = ([7; 32], "MC4CAQAwBQYDK2VwBCIEIA==");
    let der = [&BASE64_STANDARD.decode(start).unwrap()[..], &secret].concat();
    let pem = format!(
        "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n",
        BASE64_STANDARD.encode(der)
    );
    std::fs::write(cluster.path("laptop.pem"), pem).unwrap();
    let set_mode = |name, mode| {
        std::fs::set_permissions(cluster.path(name), Permissions::from_mode(mode)).unwrap()
    };
    set_mode("laptop.pem", 0o660);
    assert_eq!(cluster.run_bare(&["check", "key", "laptop.pem"]).status, 1);
    ["laptop.pem", "node-1.key"].into_iter().for_each(|name| set_mode(name, 0o440));
    let public = SecretKey::from_bytes(secret).public_key().to_string();
    let shown = cluster.run_bare(&["--json", "check", "key", "laptop.pem"]).json();
    assert_eq!((&shown["name"], &shown["public_key"]), (&"laptop".into(), &public.clone().into()));

    cluster.ok(&format!("operator add alice --public-key {public}"));
    let cluster = cluster.running();
    cluster.ok("--key laptop.pem version hold");
    assert_mentions(&cluster.sandbox.log(1), &["operator: alice"]);
    assert_mentions(&cluster.refused("--key ca.key version hold", "bad_file"), &["Ed25519"]);
}
