//! Signed requests, with no carrier at all.

use std::path::Path;

use base64::prelude::*;
use ed25519_dalek::{Signer, SigningKey};
use raft_ext::admin::{Authenticator, OperatorKey, Program};
use raft_ext::{ClusterId, MemberId, Operator};

use crate::support::*;

const MEMBER: MemberId = MemberId(1);

fn key(name: &str) -> OperatorKey {
    OperatorKey::generate(PROGRAM, name).unwrap()
}

fn authenticator(operators: Vec<Operator>) -> Authenticator {
    Authenticator::new(PROGRAM, CLUSTER, MEMBER, operators).unwrap()
}

fn admits(authenticator: &Authenticator, key: &OperatorKey) -> bool {
    let credential = key.sign(CLUSTER, MEMBER, &authenticator.challenge(), b"body");
    authenticator.admit(&credential, b"body").is_ok()
}

#[test]
fn a_key_file_and_a_credential_keep_their_first_format() {
    let file = format!("mystore-operator-key-v1 alice {}\n", BASE64_STANDARD.encode([7; 32]));
    let key = OperatorKey::parse(PROGRAM, Path::new("key"), &file).unwrap();
    let message = b"mystore admin request v1\n0000000000000007\n1\nalice\n5\nr.0.0body";
    let signature =
        BASE64_STANDARD.encode(SigningKey::from_bytes(&[7; 32]).sign(message).to_bytes());
    let expected = format!("Mystore-v1 alice r.0.0 {signature}");
    assert_eq!(key.sign(CLUSTER, MEMBER, "r.0.0", b"body"), expected);

    for (program, file) in [(PROGRAM, file.replace("v1", "v2")), (Program::new("other"), file)] {
        let failure = OperatorKey::parse(program, Path::new("key"), &file).unwrap_err();
        assert!(failure.to_string().contains("-operator-key-v1 NAME SECRET"), "{failure}");
    }
}

#[test]
fn a_credential_is_good_once_for_its_bytes_on_one_run_of_one_member() {
    let key = key("alice");
    let (member, restarted) =
        (authenticator(vec![key.operator()]), authenticator(vec![key.operator()]));
    let challenge = member.challenge();
    let good = key.sign(CLUSTER, MEMBER, &challenge, b"body");
    let bad = [
        key.sign(CLUSTER, MEMBER, &challenge, b"other body"),
        key.sign(CLUSTER, MemberId(2), &challenge, b"body"),
        key.sign(ClusterId(8), MEMBER, &challenge, b"body"),
        good.replace("Mystore-v1", "Mystore-v2"),
        format!("{good} more"),
        String::new(),
    ];
    for credential in &bad {
        assert_eq!(member.admit(credential, b"body").unwrap_err().code(), "unauthorized");
    }
    assert!(restarted.admit(&good, b"body").is_err());
    assert_eq!(member.admit(&good, b"body").unwrap(), key.operator());
    assert!(member.admit(&good, b"body").is_err());
}

#[test]
fn operators_are_replaced_while_running_and_spent_credentials_stay_spent() {
    let (old, new) = (key("alice"), key("alice"));
    let member = authenticator(vec![old.operator()]);
    let spent = old.sign(CLUSTER, MEMBER, &member.challenge(), b"body");
    assert!(member.admit(&spent, b"body").is_ok() && !admits(&member, &new));

    member.set_operators(vec![old.operator(), new.operator()]);
    assert!(admits(&member, &old) && admits(&member, &new));
    assert!(member.admit(&spent, b"body").is_err());

    let mut retired = old.operator();
    retired.retired = true;
    member.set_operators(vec![retired, new.operator()]);
    assert!(!admits(&member, &old) && admits(&member, &new));
}
