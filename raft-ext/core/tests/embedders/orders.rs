//! The kit passes a store that writes in the safe order, and catches the others.

use std::cell::RefCell;
use std::ops::Range;

use raft_ext::conformance::{
    AsyncWritable, Coverage, Failure, Outside, check_embedder, check_storage_async,
};
use raft_ext::raft::eraftpb::Entry;
use raft_ext::{Checkpoint, Epoch, Write};

use crate::member::Result;
use crate::piecemeal::{Disk, Files, Order, Piecemeal};

fn check(order: Order, seeds: Range<u64>) -> std::result::Result<Coverage, Failure> {
    check_embedder::<Piecemeal>(seeds, || {
        let mut disk = Disk::default();
        disk.files.order = order;
        Ok(disk)
    })
}

#[test]
fn the_order_of_split_passes_with_a_checkpoint_alone() {
    let seeds = std::env::var("KIT_SEEDS").map_or(6, |count| count.parse().unwrap());
    let run = check(Order::Split, 0..seeds).unwrap();
    let counts = [run.crashes_mid_emergency, run.snapshots, run.machines_put_back, run.downgrades];
    assert!(!counts.contains(&0) && run.reads > 0, "{run:?}");
}

#[test]
fn other_orders_are_caught() {
    for order in [
        Order::RecordLast,
        Order::HardStateBeforeEntries,
        Order::HardStateBeforeSnapshot,
        Order::LogDroppedBeforeSnapshot,
        Order::LogDroppedBeforeCheckpoint,
        Order::CheckpointBeforeMachine,
    ] {
        let failure = check(order, 0..20).expect_err(&format!("{order:?} passes"));
        assert!(failure.likely.contains("`Write::split`"), "{order:?}: {failure}");
    }
}

thread_local! {
    /// What the last write has left, for the next opening.
    static WRITTEN: RefCell<Files> = RefCell::default();
}

impl AsyncWritable for Files {
    async fn write_async(&mut self, write: Write) -> Result {
        tokio::task::yield_now().await;
        self.write(write, &mut Outside::default())?;
        WRITTEN.set(self.clone());
        Ok(())
    }

    async fn save_snapshot_async(&mut self, checkpoint: &Checkpoint, through: u64) -> Result {
        self.keep_checkpoint(checkpoint.clone());
        self.drop_log(through);
        self.write_async(Write::default()).await
    }

    async fn quarantined_async(&self, epoch: Epoch) -> Result<(Vec<Entry>, Option<Checkpoint>)> {
        let (entries, state) = self.log.quarantines.get(&epoch).ok_or("it is missing")?;
        let parts = state.as_ref().map(Checkpoint::from_snapshot).transpose()?;
        Ok((entries.clone(), parts.map(|(checkpoint, _)| checkpoint)))
    }
}

#[tokio::test]
async fn its_storage_passes_with_async_writes_unless_they_are_lost() {
    // Number 0 is opened again after each of its writes, and number 1 only once.
    let open = async |number| Ok(if number == 0 { WRITTEN.take() } else { Files::default() });
    check_storage_async(open).await.unwrap();

    let violation = check_storage_async(async |_| Ok(Files::default())).await.unwrap_err();
    assert!(violation.to_string().starts_with("a vote is kept: after reopening"), "{violation}");
}
