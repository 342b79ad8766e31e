//! `zonekv certificate`. It only writes local files, which a member reads when it starts.

use raft_ext::MemberId;
use raft_ext::admin::cli::Console;
use raft_ext::admin::client::Host;
use serde_json::json;

use crate::Result;
use crate::pki::Authority;

pub fn run(console: &Console, id: MemberId, mut hosts: Vec<Host>) -> Result<()> {
    let client = console.client()?;
    client.remote(id)?;
    let file = client.file();
    let listed = file.members().iter().filter(|(member, _)| *member == id);
    hosts.extend(listed.map(|(_, address)| address.host.clone()));
    let authority = Authority::load(file.directory(), file.cluster())?;
    let [certificate, key] = authority.issue(file.directory(), id, &hosts)?;
    key.write()?;
    certificate.write()?;
    let [certificate, key] = [certificate, key].map(|file| file.path().display().to_string());
    let text = format!("Wrote {certificate} and {key}. Copy both to member {id} and restart it.");
    console.announce(&json!({ "certificate": certificate, "key": key }), text);
    Ok(())
}
