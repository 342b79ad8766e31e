//! The two halves of an emergency in many groups. An operator signs between them.

use std::collections::BTreeMap;

use raft_ext::{ClusterId, Event, PlanBatch, PlanRequest, Refusal, SignedBatch};

use super::fleet::Fleet;
use super::member::Result;

/// Asks one survivor of each group for a plan. All groups probe at once, so it takes no more ticks
/// than one does.
pub fn plan(fleet: &mut Fleet, request: &PlanRequest) -> Result<PlanBatch> {
    let (coordinators, mut results) = (fleet.one_of_each(), Vec::new());
    for &(group, host) in &coordinators {
        let begun = fleet.ask((group, host), |node| node.plan_emergency(request.clone()))?;
        results.extend(begun.err().map(|refusal| (group, Err(refusal))));
    }
    while results.len() < coordinators.len() {
        for (group, event) in fleet.tick()? {
            if let Event::Planned { result, .. } = event {
                results.push((group, result.map(|plan| *plan)));
            }
        }
    }
    Ok(PlanBatch::new(results)?)
}

/// Gives the batch to each plan's coordinator, and returns the groups that are not done, with the
/// reason. It remembers nothing, so after any interruption it is simply run again.
pub fn apply(fleet: &mut Fleet, signed: &SignedBatch) -> Result<BTreeMap<ClusterId, Refusal>> {
    let (mut under_way, mut undone) = (BTreeMap::new(), BTreeMap::new());
    for plan in signed.batch().plans() {
        let group = plan.cluster();
        match fleet.ask((group, plan.coordinator()), |node| node.apply_batch(signed))? {
            Ok(Some(request)) => drop(under_way.insert(group, request)),
            Ok(None) => {}
            Err(refusal) => drop(undone.insert(group, refusal)),
        }
    }
    while !under_way.is_empty() {
        for (group, event) in fleet.tick()? {
            if let Event::EmergencyEnded { request, result } = event
                && under_way.get(&group) == Some(&request)
            {
                under_way.remove(&group);
                undone.extend(result.err().map(|refusal| (group, refusal)));
            }
        }
    }
    Ok(undone)
}
