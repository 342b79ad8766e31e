//! One signature for the plans of many groups.
//!
//! The operator signs the root of a hash tree over the plans. Each group is then given an ordinary
//! [`SignedPlan`], whose signature carries the path to that root, and goes through an ordinary
//! emergency.
//!
//! A plan that is aborted is spent, and among thousands some will be. So the tree holds several
//! *attempts* at each plan. A later attempt is the plan that a new probe would have made while the
//! survivors were sealed for the earlier ones: the same, with the next number, superseding them.

use std::sync::Arc;

use bytes::Bytes;

use super::merkle::{self, Hash, Tree};
use crate::emergency::{Plan, SecretKey, SignedPlan, Verdict};
use crate::types::limits::MAX_GROUPS;
use crate::types::{ClusterId, DecodeError, Refusal};
use crate::wire;

/// How often each plan of a batch can be tried.
const ATTEMPTS: usize = 4;

/// Why plans do not make a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// Two groups have one cluster id.
    #[error("two groups have cluster id {0}; give each group an id of its own")]
    SharedId(ClusterId),
    /// A plan was given for another group than its own.
    #[error("the plan given for group {0} is another group's; pair each plan with its own group")]
    WrongGroup(ClusterId),
    /// The plans name different operators.
    #[error("the plan of group {0} names another operator than the rest; plan them all as one")]
    MixedOperators(ClusterId),
    /// There are too many groups.
    #[error("a batch has at most {MAX_GROUPS} groups; split it")]
    TooLarge,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unplanned {
    pub cluster: ClusterId,
    pub refusal: Refusal,
}

/// The plans of many groups for one outage. Its `Display` is the summary to read before signing.
/// That shortens long lists, and the alternate form, `{:#}`, names every group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanBatch {
    /// Both in order of cluster id.
    pub(crate) plans: Vec<Plan>,
    pub(crate) unplanned: Vec<Unplanned>,
}

impl PlanBatch {
    /// Gathers what came of [planning](crate::Node::plan_emergency) in each group, once each. A
    /// group that has no plan is named in the summary, and is otherwise left alone.
    pub fn new(
        groups: impl IntoIterator<Item = (ClusterId, Result<Plan, Refusal>)>,
    ) -> Result<Self, BatchError> {
        let mut batch = Self { plans: Vec::new(), unplanned: Vec::new() };
        for (cluster, result) in groups {
            match result {
                Ok(plan) if plan.cluster() != cluster => {
                    return Err(BatchError::WrongGroup(cluster));
                }
                Ok(plan) => batch.plans.push(plan),
                Err(refusal) => batch.unplanned.push(Unplanned { cluster, refusal }),
            }
        }
        batch.plans.sort_by_key(Plan::cluster);
        batch.unplanned.sort_by_key(|group| group.cluster);
        batch.check().map(|()| batch)
    }

    pub(crate) fn check(&self) -> Result<(), BatchError> {
        let mut ids: Vec<_> = self.plans.iter().map(Plan::cluster).collect();
        ids.extend(self.unplanned.iter().map(|group| group.cluster));
        ids.sort();
        if ids.len() > MAX_GROUPS {
            return Err(BatchError::TooLarge);
        }
        if let Some(pair) = ids.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(BatchError::SharedId(pair[0]));
        }
        let mixed = self.plans.windows(2).find(|pair| pair[0].operator() != pair[1].operator());
        mixed.map_or(Ok(()), |pair| Err(BatchError::MixedOperators(pair[1].cluster())))
    }

    /// The plans, in order of cluster id.
    pub fn plans(&self) -> &[Plan] {
        &self.plans
    }

    /// The groups that have no plan, each with the reason.
    pub fn unplanned(&self) -> impl Iterator<Item = (ClusterId, &Refusal)> {
        self.unplanned.iter().map(|group| (group.cluster, &group.refusal))
    }

    /// The worst verdict of any plan.
    pub fn verdict(&self) -> Verdict {
        let mut verdicts = self.plans.iter().map(Plan::verdict);
        verdicts.find(|verdict| *verdict != Verdict::Lossless).unwrap_or(Verdict::Lossless)
    }

    /// Encodes it, with a format version.
    pub fn encode(&self) -> Bytes {
        wire::encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::decode(bytes)
    }

    /// Every plan has `ATTEMPTS` leaves. Those of attempts that it lacks hold no plan.
    fn tree(&self) -> Tree {
        let leaves = |plan: &Plan| {
            let mut leaves: [Hash; ATTEMPTS] = [merkle::leaf(&[]); ATTEMPTS];
            for (leaf, attempt) in leaves.iter_mut().zip(attempts(plan)) {
                *leaf = merkle::leaf(&attempt.encode());
            }
            leaves
        };
        Tree::new(self.plans.iter().flat_map(leaves).collect())
    }
}

fn attempts(plan: &Plan) -> impl Iterator<Item = Plan> {
    std::iter::successors(Some(plan.clone()), Plan::next_attempt).take(ATTEMPTS)
}

impl SecretKey {
    /// Signs every plan of a batch. If any may lose writes, that needs `accept_data_loss`.
    pub fn sign_batch(
        &self,
        batch: PlanBatch,
        accept_data_loss: bool,
    ) -> Result<SignedBatch, Refusal> {
        if batch.verdict() == Verdict::MayLose && !accept_data_loss {
            return Err(Refusal::DataLossNotAccepted);
        }
        let mut signed = SignedBatch::new(batch, Bytes::new());
        signed.signature = self.sign_root(&signed.tree.root());
        Ok(signed)
    }
}

/// A [`PlanBatch`] with one signature, for [`Node::apply_batch`](crate::Node::apply_batch). It is
/// cheap to clone.
#[derive(Clone, Debug)]
pub struct SignedBatch {
    batch: Arc<PlanBatch>,
    pub(crate) signature: Bytes,
    tree: Arc<Tree>,
}

impl SignedBatch {
    pub(crate) fn new(batch: PlanBatch, signature: Bytes) -> Self {
        Self { tree: Arc::new(batch.tree()), batch: Arc::new(batch), signature }
    }

    /// The batch.
    pub fn batch(&self) -> &PlanBatch {
        &self.batch
    }

    /// The plan of one group.
    pub fn plan(&self, cluster: ClusterId) -> Option<&Plan> {
        self.place(cluster).map(|place| &self.batch.plans[place])
    }

    fn place(&self, cluster: ClusterId) -> Option<usize> {
        self.batch.plans.binary_search_by_key(&cluster, Plan::cluster).ok()
    }

    /// The attempts at one group's plan, in order.
    pub(crate) fn attempts(&self, cluster: ClusterId) -> impl Iterator<Item = SignedPlan> {
        self.place(cluster).into_iter().flat_map(|place| {
            (place * ATTEMPTS..).zip(attempts(&self.batch.plans[place])).map(|(leaf, plan)| {
                let mut signature = self.signature.to_vec();
                self.tree.prove(leaf as u32, &mut signature);
                SignedPlan { plan, signature: signature.into() }
            })
        })
    }

    /// Encodes it, with a format version.
    pub fn encode(&self) -> Bytes {
        wire::encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote, without checking the signature.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::decode(bytes)
    }
}
