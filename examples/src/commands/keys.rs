//! Operator keys and certificates. These commands only write local files, which members read when
//! they start.

use std::path::{Path, PathBuf};

use raft_ext::{MemberId, Operator, PublicKey};
use serde_json::{Value, json};

use super::Console;
use crate::cli::OperatorCommand;
use crate::client::Cluster;
use crate::config::{Host, OperatorName, Operators};
use crate::credential::OperatorKey;
use crate::failure::Result;
use crate::files;
use crate::pki::Authority;
use crate::text::table;

pub fn operator(cluster: &Cluster, console: Console, command: OperatorCommand) -> Result<()> {
    let path = cluster.directory().join(Operators::FILE_NAME);
    let (name, what) = match command {
        OperatorCommand::List => return list(console, &path),
        OperatorCommand::Keygen { name, out } => return generate(console, name, out),
        OperatorCommand::Add { name, public_key } => {
            let what = add(&path, &name, public_key)?;
            (name, what)
        }
        OperatorCommand::Retire { name } => {
            Operators::with_retired(&path, &name)?.write()?;
            (name, "is retired".to_owned())
        }
    };
    let text = format!(
        "Operator {name} {what}.\nThis takes effect on each member once it has {} and restarts; restart them one at a time.",
        path.display()
    );
    console.announce(&json!({ "outcome": "done", "operator": name.as_str() }), text);
    Ok(())
}

fn add(path: &Path, name: &OperatorName, public_key: Option<PublicKey>) -> Result<String> {
    if let Some(key) = public_key {
        Operators::with_added(path, name, &key)?.write()?;
        return Ok("is listed".to_owned());
    }
    let key = OperatorKey::generate(name.clone())?;
    let listing = Operators::with_added(path, name, &key.secret_key().public_key())?;
    let key_file = [key.new_file(path.with_file_name(format!("operator-{name}.key")))];
    files::create_all(&key_file)?;
    listing.write().inspect_err(|_| files::remove_all(&key_file))?;
    Ok(format!("is listed, and signs with --key {}", key_file[0].path.display()))
}

fn list(console: Console, path: &Path) -> Result<()> {
    let operators = Operators::load(path)?;
    let state = |retired| if retired { "retired" } else { "active" }.to_owned();
    let rows: Vec<_> = operators
        .iter()
        .map(|operator| [operator.name.clone(), state(operator.retired), operator.key.to_string()])
        .collect();
    console.show(&describe(&operators), table(&rows))
}

pub fn describe(operators: &[Operator]) -> Value {
    let describe = |Operator { name, retired, key, .. }: &Operator| json!({ "name": name, "retired": retired, "public_key": key.to_string() });
    operators.iter().map(describe).collect()
}

pub fn generate(console: Console, name: OperatorName, out: PathBuf) -> Result<()> {
    let key = OperatorKey::generate(name)?;
    let (name, public) = (key.name(), key.secret_key().public_key());
    let text = format!(
        "Wrote {}. To have a cluster accept it:\n  zonekv -c client.toml operator add {name} --public-key {public}",
        out.display()
    );
    files::create_all(&[key.new_file(out)])?;
    console.announce(&json!({ "name": name.as_str(), "public_key": public.to_string() }), text);
    Ok(())
}

pub fn certificate(
    cluster: &Cluster,
    console: Console,
    id: u64,
    mut hosts: Vec<Host>,
) -> Result<()> {
    cluster.remote(id)?;
    hosts.extend(
        cluster
            .config
            .members()
            .filter(|(member, _)| *member == id)
            .map(|(_, address)| address.host.clone()),
    );
    let authority = Authority::load(cluster.directory(), cluster.config.cluster.0)?;
    let [certificate, key] = authority.issue(cluster.directory(), MemberId(id), &hosts)?;
    key.write()?;
    certificate.write()?;
    let [certificate, key] = [certificate, key].map(|file| file.path.display().to_string());
    let text = format!("Wrote {certificate} and {key}. Copy both to member {id} and restart it.");
    console.announce(&json!({ "certificate": certificate, "key": key }), text);
    Ok(())
}
