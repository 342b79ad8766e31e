//! `zonekv certificate` and `client-certificate`. They change only local files.

use raft_ext::MemberId;
use raft_ext::admin::Failure;
use raft_ext::admin::cli::Console;
use raft_ext::admin::client::Host;
use raft_ext::admin::files::NewFile;
use serde_json::json;

use crate::Result;
use crate::pki::Authority;

pub fn run(console: &Console, id: MemberId, mut hosts: Vec<Host>) -> Result<()> {
    let client = console.client()?;
    hosts.push(client.find(id)?.endpoint().host.clone());
    let file = client.file();
    let authority = Authority::load(file)?;
    // The operator's own would otherwise expire, or be left behind by a change of authority.
    let (files, own) = (authority.issue(id, &hosts)?, authority.renew_operator()?);
    own.iter().flatten().chain(&files).rev().try_for_each(NewFile::write)?;
    let also = own.map(|[own, _]| format!(" Also renewed {}.", own.path().display()));
    let next = format!("Copy both to member {id}, and send it SIGHUP.{}", also.unwrap_or_default());
    announce(console, files, &next);
    Ok(())
}

pub fn for_client(console: &Console, name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    if !(1..=48).contains(&name.len()) || !name.chars().all(is_plain) {
        return Err(Failure::usage("a client's name is 1 to 48 letters, digits or any of -_.@"));
    }
    let files = Authority::load(console.client()?.file())?.issue_to_client(name)?;
    NewFile::create_all(&files)?;
    announce(console, files, "Members take it if their `tls.client_ca` names this authority.");
    Ok(())
}

fn announce(console: &Console, files: [NewFile; 2], next: &str) {
    let [certificate, key] = files.map(|file| file.path().display().to_string());
    let text = format!("Wrote {certificate} and {key}. {next}");
    console.announce(&json!({ "certificate": certificate, "key": key }), text);
}
