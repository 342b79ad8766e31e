//! `check_embedder` passes sound loops, and names the mistake in broken ones.

use std::ops::Range;

use raft_ext::conformance::{Contents, Coverage, Embedder, Failure, Outside, check_embedder};
use raft_ext::{Config, Node, Refusal};

use crate::member::{Member, Result};
use crate::on_disk::{Disk, HALF_STARTED_OVER, OnDisk, Quirk};
use crate::storage::Memory;

/// The `ready_loop` example. Its state is a string of bytes, and all that it stores is durable.
impl Embedder for Member {
    type Disk = Memory;
    type Storage = Memory;

    fn start(config: Config, disk: &mut Memory) -> Result<Self> {
        Member::start(config, disk.clone())
    }

    fn node(&mut self) -> &mut Node<Memory> {
        &mut self.node
    }

    fn work(&mut self, outside: &mut Outside) -> Result {
        let mut sent = Vec::new();
        outside.report(Member::work(self, &mut sent)?);
        outside.send(sent);
        Ok(())
    }

    fn compact(&mut self, _: &mut Outside) -> Result {
        self.node.checkpoint(self.applied).map_or(Ok(()), |_| self.snapshot())
    }

    fn crash(self, disk: &mut Memory) {
        *disk = self.node.store().clone();
    }

    fn propose(&mut self, write: u64) -> std::result::Result<(), Refusal> {
        self.node.propose("", write.to_be_bytes().to_vec())
    }

    fn contents(&mut self) -> Result<Contents> {
        let writes = self.state.as_chunks().0.iter().copied().map(u64::from_be_bytes);
        Ok(Contents::new(self.applied, writes).with_state(&self.state))
    }
}

#[test]
fn the_example_passes_and_a_seed_gives_the_same_run() {
    let check = || check_embedder::<Member>(0..1, || Ok(Memory::default())).unwrap();
    assert_eq!(check(), check());
}

fn check(quirk: Quirk, seeds: Range<u64>) -> std::result::Result<Coverage, Failure> {
    check_embedder::<OnDisk>(seeds, || Ok(Disk::new(quirk)))
}

/// Runs seeds until each kind of fault has struck, and at least `KIT_SEEDS` of them.
#[track_caller]
fn assert_passes(quirk: Quirk) {
    let least = std::env::var("KIT_SEEDS").map_or(1, |count| count.parse().unwrap());
    let mut struck = [false; 6];
    for seed in 0..least + 60 {
        let run = check(quirk, seed..seed + 1).unwrap();
        let counts = [
            run.crashes_mid_emergency,
            run.snapshots,
            run.lossless_emergencies,
            run.lost_writes,
            run.machines_put_back,
            HALF_STARTED_OVER.take(),
        ];
        struck.iter_mut().zip(counts).for_each(|(struck, count)| *struck |= count > 0);
        if seed + 1 >= least && !struck.contains(&false) {
            return;
        }
    }
    panic!("a kind of fault never struck: {struck:?}");
}

/// `words` are from the rule, from what was found, and from the likely mistake.
#[track_caller]
fn assert_caught(quirk: Quirk, words: [&str; 3]) -> u64 {
    let failure = check(quirk, 0..20).unwrap_err();
    let parts = [failure.rule, &failure.found, &failure.likely];
    assert!(parts.iter().zip(words).all(|(part, words)| part.contains(words)), "{failure}");
    assert!(failure.to_string().starts_with(&format!("seed {} ", failure.seed)));
    let seed = failure.seed;
    assert_eq!(check(quirk, seed..seed + 1), Err(failure));
    seed
}

#[test]
fn a_machine_that_saves_its_position_passes_when_it_is_put_back_or_its_reset_is_cut_short() {
    assert_passes(Quirk::None);
}

#[test]
fn a_machine_that_saves_a_bare_index_is_caught() {
    assert_caught(Quirk::SavesBareIndex, ["never reappear", "holds write", "`Node::position`"]);
}

#[test]
fn a_loop_that_syncs_in_the_background_passes() {
    assert_passes(Quirk::SyncsLater);
}

/// `Quirk::None` has the other order.
#[test]
fn a_machine_may_be_emptied_before_the_order_is_stored() {
    assert_passes(Quirk::ResetsFirst);
}

#[test]
fn a_machine_that_is_not_emptied_durably_is_refused() {
    assert_caught(Quirk::ResetsLazily, ["starts", "another history", "not durably emptied"]);
}

#[test]
fn a_machine_that_is_never_emptied_is_caught() {
    assert_caught(Quirk::NeverResets, ["", "holds write", "not emptied when `Rewind::keep`"]);
}

#[test]
fn a_loop_that_does_not_start_over_is_stopped() {
    assert_caught(Quirk::IgnoresStartOver, ["keeps running", "`Write::rewind`", "its rewind"]);
}

#[test]
fn a_loop_that_never_takes_the_write_is_stopped() {
    for quirk in [Quirk::NeverTakesWrite, Quirk::StoresAllButTheRareParts] {
        assert_caught(quirk, ["keeps running", "the Ready loop is faulty", "`Ready::take_write`"]);
    }
}

/// A power cut loses the commit index, and leaves a write in the machine that an emergency drops.
/// A node that is told nothing allows for that. One that is misled cannot, on the same seeds.
#[test]
fn a_machine_that_is_ahead_of_the_commit_index_starts_over_unless_the_node_is_misled() {
    let seed = assert_caught(Quirk::ClaimsToBeEmpty, ["", "holds write", "`applied_is_exact`"]);
    assert!(check(Quirk::TellsNothing, 0..seed + 1).unwrap().lost_writes > 0);
}

#[test]
fn other_mistakes_are_caught_and_named() {
    assert_caught(Quirk::AppliesAgain, ["once", "twice", "handed its entries again"]);
    assert_caught(Quirk::SendsBeforeSync, ["keeps running", "rolled back", "before a write"]);
    assert_caught(Quirk::SkipsLightEntries, ["", "", "`LightReady`"]);
    assert_caught(Quirk::NeverSnapshotsOnRequest, ["recovers", "waited", "snapshot_wanted"]);
}
