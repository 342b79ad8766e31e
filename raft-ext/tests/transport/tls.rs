//! Mutual TLS, with certificates bound to member ids.

use std::io::Write;
use std::sync::Arc;

use raft_ext::transport::{
    BindError, TcpConfig, TcpTransport, TlsConfig, TlsError, Transport, certificate_name,
};
use raft_ext::{ClusterId, MemberId};
use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::support::{
    CLUSTER, Member, call, envelope, envelope_frame, eventually, hello, hung_up, info, listener,
};

struct Authority(CertifiedIssuer<'static, KeyPair>);

type Identity = (Certificate, KeyPair);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue_until(&self, cluster: ClusterId, id: u64, year: i32) -> Identity {
        let mut params = CertificateParams::new([certificate_name(cluster, MemberId(id))]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    fn issue(&self, id: u64) -> Identity {
        self.issue_until(CLUSTER, id, 4000)
    }

    fn config(&self, (certificate, key): &Identity) -> Result<TlsConfig, TlsError> {
        let [ca, certificate, key] = [self.0.pem(), certificate.pem(), key.serialize_pem()];
        TlsConfig::from_pem(ca.as_bytes(), certificate.as_bytes(), key.as_bytes())
    }

    fn member(&self, id: u64) -> Member {
        Member::with(id, |config| config.tls = self.config(&self.issue(id)).ok())
    }

    /// Calls `member` with any identity or none, says it is member 1, and waits for the hang-up.
    fn call_as_member_1(&self, member: &Member, identity: Option<Identity>) {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let builder = builder.with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                builder.with_client_auth_cert(vec![certificate.into()], key).unwrap()
            }
        };
        let name = certificate_name(CLUSTER, MemberId(member.id)).try_into().unwrap();
        let connection = ClientConnection::new(Arc::new(config), name).unwrap();
        let mut stream = StreamOwned::new(connection, call(member, b""));
        let opening = [hello(1, member.id), envelope_frame(&envelope(1, member.id, 1, 0))];
        let _ = stream.write_all(&opening.concat());
        assert_eq!(hung_up(stream), b"");
    }
}

#[test]
fn envelopes_and_snapshots_travel_over_tls() {
    let authority = Authority::new();
    let (mut one, mut two) = (authority.member(1), authority.member(2));
    crate::tcp::assert_delivery_in_order(&mut one, &two);
    crate::snapshots::assert_snapshots_arrive(&mut one, &two);
    crate::resuming::assert_a_snapshot_is_resumed(&mut one, &two);
    two.reach(&one, 1);
}

#[test]
fn a_caller_needs_the_certificate_of_the_member_it_claims_to_be() {
    let authority = Authority::new();
    let cases = [
        (None, "TLS failed"),
        (Some(Authority::new().issue(1)), "TLS failed"),
        (Some(authority.issue_until(CLUSTER, 1, 2001)), "expired"),
        (Some(authority.issue(3)), "not for member-1."),
        (Some(authority.issue_until(ClusterId(8), 1, 4000)), "not for member-1."),
    ];
    for (identity, complaint) in cases {
        let two = authority.member(2);
        authority.call_as_member_1(&two, identity);
        two.logs(complaint);
        assert!(two.numbers().is_empty());
    }
}

#[test]
fn an_authenticated_member_cannot_speak_for_another() {
    let authority = Authority::new();
    let (mut one, two) = (authority.member(1), authority.member(2));
    one.knows(&two);
    one.transport.send(envelope(3, 2, 1, 0));
    one.send(2, 2, 0);
    two.receives(&[2]);
    two.logs("claims to be from member 3");
}

#[test]
fn nothing_is_sent_to_a_listener_without_the_recipients_certificate() {
    let authority = Authority::new();
    for listener in [authority.member(3), Authority::new().member(2)] {
        let mut one = authority.member(1);
        one.transport.set_peers(&[info(2, listener.address())]);
        one.send(2, 1, 0);
        one.logs("invalid peer certificate");
        assert!(listener.numbers().is_empty());
    }
}

#[test]
fn members_with_and_without_tls_say_why_they_cannot_talk() {
    let (mut secure, mut plain) = (Authority::new().member(1), Member::new(2));
    secure.knows(&plain);
    plain.knows(&secure);
    secure.send(2, 1, 0);
    plain.send(1, 1, 0);
    secure.logs("check that both ends use TLS");
    plain.logs("the other end uses TLS and this member does not");
    assert_eq!((secure.numbers(), plain.numbers()), (vec![], vec![]));
}

#[test]
fn a_member_does_not_start_on_a_certificate_that_its_peers_would_refuse() {
    let authority = Authority::new();
    let refusal = |identity| {
        let mut config = TcpConfig::new(CLUSTER, &info(1, "advertised-only"));
        config.tls = Some(authority.config(&identity).unwrap());
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        match TcpTransport::from_listener(config, listener(), &logger) {
            Err(BindError::Tls(error)) => error,
            other => panic!("{other:?}"),
        }
    };
    assert!(matches!(refusal(authority.issue(2)), TlsError::WrongName { .. }));
    assert!(matches!(refusal(Authority::new().issue(1)), TlsError::Unusable(_)));
    assert!(refusal(authority.issue_until(CLUSTER, 1, 2001)).to_string().contains("expired"));
}

#[test]
fn mixed_up_files_are_named_and_no_key_is_shown() {
    let authority = Authority::new();
    let (certificate, key) = authority.issue(1);
    let (ca, certificate, key) = (authority.0.pem(), certificate.pem(), key.serialize_pem());
    let other_key = authority.issue(1).1.serialize_pem();
    let load = |files: [&str; 3]| {
        let [ca, certificate, key] = files.map(str::as_bytes);
        TlsConfig::from_pem(ca, certificate, key)
    };
    let refusal = |files| load(files).unwrap_err();
    assert!(matches!(refusal([&key, &certificate, &key]), TlsError::Pem("certificate authority")));
    assert!(matches!(refusal([&ca, &key, &key]), TlsError::Pem("certificate")));
    assert!(matches!(refusal([&ca, &certificate, &ca]), TlsError::Pem("private key")));
    assert!(matches!(refusal([&ca, &certificate, &other_key]), TlsError::Unusable(_)));
    assert_eq!(format!("{:?}", load([&ca, &certificate, &key]).unwrap()), "TlsConfig { .. }");
}

#[test]
fn a_renewal_reaches_every_clone_unless_it_is_unfit() {
    let (authority, id) = (Authority::new(), MemberId(1));
    let until = |id, year| authority.config(&authority.issue_until(CLUSTER, id, year)).unwrap();
    let start_of = |year| Some(rcgen::date_time_ymd(year, 1, 1).into());
    let kept = until(1, 3000);
    let running = kept.clone();
    assert_eq!(running.expiry(), start_of(3000));
    for unfit in [until(2, 4000), until(1, 2000)] {
        assert!(kept.renew(&unfit, CLUSTER, id).is_err());
    }
    assert_eq!(running.expiry(), start_of(3000));
    kept.renew(&until(1, 4000), CLUSTER, id).unwrap();
    assert_eq!(running.expiry(), start_of(4000));
}

#[test]
fn a_certificate_ends_with_the_intermediate_that_issued_it() {
    let (root, mut params) = (Authority::new(), CertificateParams::default());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "intermediate");
    params.not_after = rcgen::date_time_ymd(3000, 1, 1);
    let key = KeyPair::generate().unwrap();
    let middle = Authority(CertifiedIssuer::signed_by(params, key, &root.0).unwrap());
    let (certificate, key) = middle.issue(1);
    let [ca, chain, key] = [root.0.pem(), certificate.pem() + &middle.0.pem(), key.serialize_pem()];
    let config = TlsConfig::from_pem(ca.as_bytes(), chain.as_bytes(), key.as_bytes()).unwrap();
    assert_eq!(config.expiry(), Some(rcgen::date_time_ymd(3000, 1, 1).into()));
}

#[test]
fn a_certificate_for_one_direction_only_is_refused_beforehand() {
    use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
    let authority = Authority::new();
    let check = |usages: &[_]| {
        let mut params = CertificateParams::new([certificate_name(CLUSTER, MemberId(1))]).unwrap();
        params.extended_key_usages = usages.to_vec();
        let key = KeyPair::generate().unwrap();
        let identity = (params.signed_by(&key, &authority.0).unwrap(), key);
        authority.config(&identity).unwrap().check_identity(CLUSTER, MemberId(1))
    };
    for usage in [ClientAuth, ServerAuth] {
        assert!(check(&[usage]).unwrap_err().to_string().contains("both client and server use"));
    }
    check(&[ClientAuth, ServerAuth]).unwrap();
}

#[test]
fn an_open_link_ends_when_its_authority_is_removed() {
    for (sender, receiver) in [(1, 2), (2, 1)] {
        let (old, new) = (Authority::new(), Authority::new());
        let config = |trusted: String, (certificate, key): Identity| {
            let [certificate, key] = [certificate.pem(), key.serialize_pem()];
            TlsConfig::from_pem(trusted.as_bytes(), certificate.as_bytes(), key.as_bytes()).unwrap()
        };
        let both = || old.0.pem() + &new.0.pem();
        let configs = [config(both(), old.issue(1)), config(both(), new.issue(2))];
        let start =
            |id: u64| Member::with(id, |tcp| tcp.tls = Some(configs[id as usize - 1].clone()));
        let (mut from, to) = (start(sender), start(receiver));
        from.knows(&to);
        from.reach(&to, 1);

        configs[1].renew(&config(new.0.pem(), new.issue(2)), CLUSTER, MemberId(2)).unwrap();
        eventually("member 2 to turn member 1 away", || {
            from.send(receiver, 2, 0);
            let two = if sender == 2 { &from } else { &to };
            two.has_logged("no longer trusted") || two.has_logged("invalid peer certificate")
        });
        assert!(!to.numbers().contains(&2));
    }
}
