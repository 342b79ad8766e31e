//! `operator`: keys. These commands only write local files, which members read when they start or
//! reload.

use std::path::{Path, PathBuf};

use raft_ext_core::{Operator, PublicKey};
use serde_json::json;

use super::Console;
use super::arguments::OperatorCommand;
use crate::failure::Result;
use crate::files::NewFile;
use crate::forms::KeyView;
use crate::keys::OperatorKey;
use crate::operators_file::{self, with_added, with_retired};
use crate::text::table;

pub(super) fn run(console: &Console, command: OperatorCommand) -> Result<()> {
    let listing = || -> Result<PathBuf> {
        Ok(console.client()?.file().directory().join(operators_file::FILE_NAME))
    };
    match command {
        OperatorCommand::List => list(console, &listing()?),
        OperatorCommand::Add { name, public_key, automatic } => {
            add(console, &listing()?, name.as_str(), public_key, automatic)
        }
        OperatorCommand::Retire { name } => retire(console, &listing()?, name.as_str()),
        OperatorCommand::Keygen { name, out } => generate(console, name.as_str(), out),
    }
}

fn list(console: &Console, path: &Path) -> Result<()> {
    let operators = operators_file::load(path)?;
    let row = |operator: &Operator| {
        let state = KeyView::from(operator).state();
        [operator.name.clone(), state.to_owned(), operator.key.to_string()]
    };
    let rows: Vec<_> = operators.iter().map(row).collect();
    console.show(&operators_file::describe(&operators), table(&rows))
}

fn add(
    console: &Console,
    path: &Path,
    name: &str,
    public_key: Option<PublicKey>,
    automatic: bool,
) -> Result<()> {
    let with_key = |key| {
        let mut operator = Operator::new(name, key);
        operator.automatic = automatic;
        with_added(path, &operator)
    };
    if let Some(key) = public_key {
        with_key(key)?.write()?;
        announce(console, path, name, "is listed");
        return Ok(());
    }
    let key = OperatorKey::generate(console.program(), name)?;
    let listing = with_key(key.operator().key)?;
    // The secret comes first, so that no key is ever listed that nobody has.
    let key_file = [key.to_file(path.with_file_name(format!("operator-{name}.key")))];
    NewFile::create_all(&key_file)?;
    listing.write().inspect_err(|_| NewFile::remove_all(&key_file))?;
    let usage = if automatic { "an autopilot's `key` is" } else { "signs with --key" };
    let news = format!("is listed, and {usage} {}", key_file[0].path().display());
    announce(console, path, name, &news);
    Ok(())
}

fn retire(console: &Console, path: &Path, name: &str) -> Result<()> {
    with_retired(path, name)?.write()?;
    announce(console, path, name, "is retired");
    Ok(())
}

fn announce(console: &Console, path: &Path, name: &str, news: &str) {
    let text = format!(
        "Operator {name} {news}.\nThis takes effect on each member once it has {} and reloads it, or restarts.",
        path.display()
    );
    console.announce(&json!({ "outcome": "done", "operator": name }), text);
}

fn generate(console: &Console, name: &str, out: PathBuf) -> Result<()> {
    let key = OperatorKey::generate(console.program(), name)?;
    let public = key.operator().key;
    let text = format!(
        "Wrote {}. To have a cluster accept it:\n  {} -c client.toml operator add {name} --public-key {public}",
        out.display(),
        console.program()
    );
    NewFile::create_all(&[key.to_file(out)])?;
    console.announce(&json!({ "name": name, "public_key": public.to_string() }), text);
    Ok(())
}
