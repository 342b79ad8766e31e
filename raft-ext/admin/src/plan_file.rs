//! The file that `emergency plan` writes and `sign` or `emergency apply` signs.
//!
//! What gets signed is the exact bytes in its `plan` field. Every other field is derived from those
//! bytes for people and scripts to read, and is derived again and compared before signing: what the
//! operator read is what the operator signs.

use std::path::Path;

use raft_ext_core::{Plan, SignedPlan};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::failure::{Failure, Result};
use crate::files;
use crate::forms::plain::{self, Plain};
use crate::forms::{GivenUpView, Warning};
use crate::text::timestamp;

const FORMAT: u64 = 1;
/// Fields that the files of earlier releases may be without.
const LATER_FIELDS: [&str; 3] = ["given_up", "unready", "claimed"];
/// What `sign` adds: the plan with its signature.
const SIGNED_PLAN: &str = "signed_plan";
/// What `emergency plan` prints beside the plan. It tells of the moment, and is not signed.
pub(crate) const STILL_SERVING: &str = "still_serving";

/// The JSON form of a plan: its readable fields, and the bytes that they come from.
pub fn describe(plan: &Plan) -> Value {
    let bytes = plan.encode();
    let logs = plan.survivors().iter().map(|survivor| {
        json!({
            "id": survivor.member.id.0,
            "zone": survivor.member.zone.as_str(),
            "epoch": survivor.epoch.number(),
            "last_term": survivor.last_term,
            "last_index": survivor.last_index,
            "commit_index": survivor.commit_index,
        })
    });
    json!({
        "format": FORMAT,
        "cluster": plan.cluster().to_string(),
        "epoch": plan.epoch().number(),
        "coordinator": plan.coordinator().0,
        "survivors": plan.survivors().iter().map(|survivor| survivor.member.id.0).collect::<Vec<_>>(),
        "fenced": plan.fenced().iter().map(|member| member.id.0).collect::<Vec<_>>(),
        "logs": logs.collect::<Vec<_>>(),
        "source": plan.source().0,
        "verdict": plan.verdict().to_string(),
        "explanation": plan.explanation(),
        "highest_commit_heard": plan.highest_commit_heard(),
        "resolves_conflict": plan.resolves_conflict(),
        "given_up": plan.given_up().iter().map(GivenUpView::from).collect::<Vec<_>>(),
        "unready": plan.unready().iter().map(Warning::from).collect::<Vec<_>>(),
        "claimed": plan.is_claimed(),
        "operator": plan.operator(),
        "reason": plan.reason(),
        "planned_at": timestamp(plan.planned_at()),
        "plan": plain::base64(&bytes),
        "plan_sha256": hex::encode(Sha256::digest(&bytes)),
    })
}

/// The text of a plan's file.
pub fn contents(plan: &Plan) -> String {
    format!("{:#}\n", describe(plan))
}

/// The text of the file once the plan is signed.
pub fn signed_contents(signed: &SignedPlan) -> String {
    let mut fields = describe(signed.plan());
    fields[SIGNED_PLAN] = plain::base64(signed.encode()).into();
    format!("{fields:#}\n")
}

/// Reads the plan file at `path`, and refuses one that was edited.
pub fn load(path: &Path) -> Result<Plan> {
    parse(path, &files::read(path)?)
}

/// Reads `bytes` as the contents of the plan file at `path`, and refuses one that was edited.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Plan> {
    parse_signed(path, bytes).map(|(plan, _)| plan)
}

/// As [`parse`], and also gives the signed plan if the file has one. Members check the signature.
pub fn parse_signed(path: &Path, bytes: &[u8]) -> Result<(Plan, Option<SignedPlan>)> {
    let refuse = |problem: String| {
        let message = format!(
            "{}: {problem}. Nothing was signed or sent; make a new plan with `emergency plan`",
            path.display()
        );
        Failure::refused("bad_plan_file", message)
    };
    let found: Value = serde_json::from_str(&files::decode_text(path, bytes)?)
        .map_err(|error| refuse(format!("not a plan file ({error})")))?;
    if found["format"] != FORMAT {
        return Err(refuse(format!(
            "this build reads plan format {FORMAT}, not {}",
            found["format"]
        )));
    }
    let encoded = found["plan"].as_str();
    let encoded = encoded.ok_or_else(|| refuse("`plan` is missing or was edited".to_owned()))?;
    let plan = Plan::from_form(encoded.to_owned())
        .map_err(|error| refuse(format!("`plan` was edited or damaged ({error})")))?;
    if let Some(field) = first_difference(&found, &describe(&plan)) {
        return Err(refuse(format!(
            "the file was edited: `{field}` does not match the plan that would be signed"
        )));
    }
    let Some(signed) = found.get(SIGNED_PLAN) else { return Ok((plan, None)) };
    match signed.as_str().map(|text| SignedPlan::from_form(text.to_owned())) {
        Some(Ok(signed)) if *signed.plan() == plan => Ok((plan, Some(signed))),
        _ => Err(refuse(format!("`{SIGNED_PLAN}` is damaged, or is for another plan"))),
    }
}

fn first_difference(found: &Value, derived: &Value) -> Option<String> {
    let is_excused = |field: &str| {
        [STILL_SERVING, SIGNED_PLAN].contains(&field)
            || LATER_FIELDS.contains(&field) && found.get(field).is_none()
    };
    let mut fields =
        [found, derived].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    fields.find(|field| !is_excused(field) && found.get(field) != derived.get(field)).cloned()
}
