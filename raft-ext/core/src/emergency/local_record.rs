//! The local record. It reaches disk before any message that depends on it leaves.

use crate::emergency::{Plan, Promises};
use crate::types::{ClusterId, DiskId, MemberId, Refusal, ReleaseLine};

/// Who this member is, and what it has promised.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LocalRecord {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub disk: DiskId,
    /// The line of the binary that last ran here.
    pub line: ReleaseLine,
    pub disk_lost: bool,
    /// The last write told the state machine to start over, and it may not have done so yet.
    pub starting_over: bool,
    /// Its peers have turned its binary away, and named other lines than its own registry does.
    pub is_overruled: bool,
    /// It has left the bare phase on the operator's word, and may pass that on.
    pub was_bare: bool,
    /// What it had committed when it first stored this record. Up to there the log holds nothing of
    /// the layer's, so the founders stand for it. 0 if it began with no data, or its release did not say.
    pub adopted_at: u64,
    /// Absent until the first emergency, which most members never see.
    pub promises: Option<Box<Promises>>,
}

impl LocalRecord {
    pub fn new(cluster: ClusterId, member: MemberId, disk: DiskId, line: ReleaseLine) -> Self {
        Self {
            cluster,
            member,
            disk,
            line,
            disk_lost: false,
            starting_over: false,
            is_overruled: false,
            was_bare: false,
            adopted_at: 0,
            promises: None,
        }
    }

    #[inline]
    pub fn promises(&self) -> &Promises {
        static NONE: Promises = Promises::NONE;
        self.promises.as_deref().unwrap_or(&NONE)
    }

    pub fn promises_mut(&mut self) -> &mut Promises {
        self.promises.get_or_insert_with(|| Box::new(Promises::NONE))
    }

    /// Whether its log can only be empty if data is missing. A bare member may store this record
    /// ahead of what it has committed, and an emergency may have a member start over.
    pub fn began_with_data(&self) -> bool {
        self.adopted_at > 0 && !self.was_bare && self.promises().record.is_none()
    }

    /// Whether this member can promise its log to `plan`.
    pub fn check_seal(&self, plan: &Plan) -> Result<(), Refusal> {
        let member = self.member;
        let number = plan.epoch().number();
        let highest = self.promises().highest_number;
        if plan.cluster() != self.cluster {
            return Err(Refusal::WrongCluster);
        }
        if number <= highest {
            return Err(Refusal::StalePlan { number, highest });
        }
        if plan.survivor(member).ok_or(Refusal::NotSurvivor { member })?.disk != self.disk {
            return Err(Refusal::DiskLost { member });
        }
        match self.promises().known_epochs().rfind(|known| !plan.supersedes(*known)) {
            Some(epoch) => Err(Refusal::PlanOutdated { epoch }),
            None => Ok(()),
        }
    }
}
