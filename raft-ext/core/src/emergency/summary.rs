//! The text that an operator reads in place of thousands of plans.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use crate::emergency::{Plan, PlanBatch, Verdict};
use crate::types::ClusterId;
use crate::types::names::list;

/// Lines under one heading, and groups named on one line. The rest are counted, unless the
/// alternate form is asked for.
const MAX_LINES: usize = 20;
const MAX_NAMED: usize = 8;

const TORN_TRANSACTIONS: &str = "\
Each group that may lose writes loses a different end of its log, so a transaction across groups
can be torn: kept in one and lost in another. Stop the fenced members first if you can.";

/// Writes each different remark once, with the groups that it is about, the commonest first.
fn write_section(
    f: &mut fmt::Formatter<'_>,
    heading: &str,
    remarks: impl Iterator<Item = (ClusterId, String)>,
) -> fmt::Result {
    let mut by_remark = BTreeMap::<_, Vec<_>>::new();
    remarks.for_each(|(group, remark)| by_remark.entry(remark).or_default().push(group));
    let mut lines = Vec::from_iter(by_remark);
    lines.sort_by_key(|(_, groups)| Reverse(groups.len()));
    if !lines.is_empty() {
        writeln!(f, "{heading}:")?;
    }
    let (max_lines, max_named) =
        if f.alternate() { (usize::MAX, usize::MAX) } else { (MAX_LINES, MAX_NAMED) };
    for (remark, groups) in lines.iter().take(max_lines) {
        let named = list(groups.iter().take(max_named));
        let more = if groups.len() > max_named { ", and more" } else { "" };
        writeln!(f, "  {remark}\n    groups: {} ({named}{more})", groups.len())?;
    }
    match lines.len().saturating_sub(max_lines) {
        0 => Ok(()),
        rest => writeln!(f, "  and {rest} more, which the full summary lists"),
    }
}

impl PlanBatch {
    fn remarks<I: IntoIterator<Item = String>>(
        &self,
        about: impl Fn(&Plan) -> I,
    ) -> impl Iterator<Item = (ClusterId, String)> {
        self.plans
            .iter()
            .flat_map(move |plan| about(plan).into_iter().map(|text| (plan.cluster(), text)))
    }
}

fn zones(plan: &Plan) -> [String; 1] {
    let kept = plan.survivors().iter().map(|survivor| &survivor.member.zone);
    let fenced = plan.fenced().iter().map(|member| &member.zone);
    let [kept, fenced] = [super::report::distinct(kept), super::report::distinct(fenced)].map(list);
    [format!("Survivors are in {kept}, and the fenced in {fenced}.")]
}

fn warnings(plan: &Plan) -> Vec<String> {
    let given_up = plan.given_up().iter().map(|earlier| format!("Gives up {earlier}"));
    given_up.chain(plan.unready().iter().map(|why| format!("{why}."))).collect()
}

impl fmt::Display for PlanBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let may_lose = |plan: &Plan| plan.verdict() == Verdict::MayLose;
        let (planned, unplanned) = (self.plans.len(), self.unplanned.len());
        let risky = self.plans.iter().filter(|plan| may_lose(plan)).count();
        writeln!(f, "Emergency plans for {planned} of {} groups", planned + unplanned)?;
        self.plans
            .iter()
            .take(1)
            .try_for_each(|plan| writeln!(f, "Operator: {}", plan.operator()))?;
        writeln!(f, "Verdicts: {} lossless, {risky} may-lose", planned - risky)?;
        write_section(f, "Reason", self.remarks(|plan| [plan.reason().to_owned()]))?;
        write_section(f, "Zones", self.remarks(zones))?;
        let stakes = self.remarks(|plan| may_lose(plan).then(|| plan.explanation()));
        write_section(f, "May lose writes", stakes)?;
        write_section(f, "Warnings", self.remarks(warnings))?;
        let refusals = self.unplanned().map(|(group, refusal)| (group, format!("{refusal}.")));
        write_section(f, "No plan, and left as they are", refusals)?;
        if risky > 0 {
            writeln!(f, "{TORN_TRANSACTIONS}")?;
        }
        write!(f, "Never run an emergency on the fenced side as well.")
    }
}
