//! What a member has last heard from each autopilot. A restart forgets it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use raft_ext_core::autopilot::{Heard, Proof};
use raft_ext_core::{Fingerprint, Operator};

use crate::forms::{AutopilotView, Problem, ProofView};
use crate::report::Report;
use crate::text::plain_line;

const MAX_CODE_CHARS: usize = 32;
const MAX_CONCERN_CHARS: usize = 1024;

pub(super) struct CheckIns {
    began: Instant,
    /// By the name of its key.
    words: Mutex<BTreeMap<String, Word>>,
}

struct Word {
    key: Fingerprint,
    at: Instant,
    concern: Option<Problem>,
    /// With its age on arrival.
    proof: Option<(Proof, Duration)>,
}

impl CheckIns {
    pub fn new() -> Self {
        Self { began: Instant::now(), words: Mutex::default() }
    }

    fn words(&self) -> MutexGuard<'_, BTreeMap<String, Word>> {
        self.words.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, operator: &Operator, concern: Option<Problem>, proof: Option<ProofView>) {
        let cut = |text: &str, most| plain_line(text).chars().take(most).collect();
        let concern = concern.map(|Problem { code, error }| Problem {
            code: cut(&code, MAX_CODE_CHARS),
            error: cut(&error, MAX_CONCERN_CHARS),
        });
        let (key, proof) = (operator.key.fingerprint(), proof.map(ProofView::into_proof));
        self.words()
            .insert(operator.name.clone(), Word { key, at: Instant::now(), concern, proof });
    }

    /// Adds what it has heard under each automatic key in use. The word of a key that has been
    /// retired counts for nothing, even if another has taken its name.
    pub fn add_to(&self, report: &mut Report, operators: &[Operator]) {
        let (words, mut proofs) = (self.words(), Vec::new());
        let in_use = || operators.iter().filter(|key| key.automatic && !key.retired);
        for Operator { name, .. } in in_use() {
            let is_in_use = |word: &&Word| in_use().any(|own| own.key.fingerprint() == word.key);
            let word = words.get(name).filter(is_in_use);
            report.autopilots.push(AutopilotView {
                operator: name.clone(),
                last_heard_ms: word.map(|word| word.at.elapsed().as_millis() as u64),
                concern: word.and_then(|word| word.concern.clone()),
            });
            if let Some(Word { at, proof: Some((proof, age)), .. }) = word {
                let age = age.saturating_add(at.elapsed());
                proofs.push(Heard { operator: name.clone(), proof: proof.clone(), age });
            }
        }
        report.proofs = (proofs, self.began.elapsed());
    }
}
