//! `sign`: puts an operator's signature into a plan's file. It uses no network.

use std::path::Path;

use raft_ext_core::{Plan, SignedPlan};
use serde_json::json;

use super::Console;
use super::arguments::SignArgs;
use crate::failure::{Failure, Result};
use crate::files::NewFile;
use crate::keys::OperatorKey;
use crate::plan_file;
use crate::text::shell_word;

pub(super) fn run(console: &Console, args: &SignArgs) -> Result<()> {
    let (plan, program) = (plan_file::load(&args.file)?, console.program());
    let options = console.options();
    let (key, again) = match (&options.operator_key, &options.config) {
        (Some(path), _) => (OperatorKey::load(program, path)?, command(console, &args.file, path)),
        (None, Some(_)) => {
            let client = console.client()?;
            (client.key()?, command(console, &args.file, client.key_path()?))
        }
        (None, None) => return Err(Failure::usage("name the key to sign with, as in --key FILE")),
    };
    let signed = sign(&key, &plan, args.accept_data_loss, &format!("{again} --accept-data-loss"))?;
    NewFile::public(args.file.clone(), plan_file::signed_contents(&signed)).write()?;
    let file = shell_word(args.file.display());
    let text = format!(
        "{plan}\n\nThe plan in {file} is signed. Whoever has that file can apply it, with no key.\nNext:\n  {program} -c client.toml emergency apply {file}"
    );
    let json = json!({
        "outcome": "done",
        "epoch": plan.epoch().number(),
        "plan_id": plan.epoch().plan().to_string(),
        "verdict": plan.verdict().to_string(),
        "operator": plan.operator(),
    });
    console.announce(&json, text);
    Ok(())
}

pub(super) fn command(console: &Console, file: &Path, key: &Path) -> String {
    let [file, key] = [file, key].map(|path| shell_word(path.display()));
    format!("{} sign {file} --key {key}", console.program())
}

/// `consenting` is the command with which the operator would accept a loss.
pub(super) fn sign(
    key: &OperatorKey,
    plan: &Plan,
    accept_data_loss: bool,
    consenting: &str,
) -> Result<SignedPlan> {
    // Members check this too, but can say less about what went wrong.
    if plan.operator() != key.name() {
        let problem = format!(
            "the plan was made by operator {}, and this key is {}'s; pass that operator's --key, or make a plan of your own",
            plan.operator(),
            key.name()
        );
        return Err(Failure::refused("wrong_plan", problem));
    }
    key.secret_key().sign_plan(plan, accept_data_loss).map_err(|refusal| {
        let failure = Failure::from(refusal).with_line(plan.explanation());
        failure.with_line(format!("Nothing has changed. To go ahead:\n  {consenting}"))
    })
}
