//! What a replay tells the operator.

use raft_ext_core::MemberId;
use serde::Serialize;
use serde_json::Value;

use super::gather::Gathered;
use super::{LostKey, Replayed};
use crate::cli::Console;
use crate::client::Client;
use crate::failure::{Failure, FailureKind, Result};
use crate::forms::plain;
use crate::text::{joined, plain_line, table};

#[derive(Default, Serialize)]
pub(super) struct Summary {
    dry_run: bool,
    written: Vec<String>,
    present: Vec<String>,
    left: Vec<Left>,
    #[serde(with = "plain")]
    unheard: Vec<MemberId>,
    #[serde(with = "plain")]
    unacknowledged: Vec<MemberId>,
    #[serde(skip)]
    sources: Vec<(MemberId, u64)>,
}

#[derive(Serialize)]
struct Left {
    key: Option<String>,
    why: String,
    /// The last lost write to the key: its index, and the store's fields for it.
    index: u64,
    write: Value,
}

impl Summary {
    pub fn new(dry_run: bool, Gathered { sources, unheard, unacknowledged, .. }: Gathered) -> Self {
        let unacknowledged = unacknowledged.into_iter().collect();
        Self { dry_run, unheard, unacknowledged, sources, ..Self::default() }
    }

    pub fn add(&mut self, key: &str, lost: &LostKey, replayed: Replayed) {
        let key = key.to_owned();
        match replayed {
            Replayed::Written => self.written.push(key),
            Replayed::Present => self.present.push(key),
            Replayed::Left(why) => self.left.extend(lost.writes.last().map(|last| Left {
                key: Some(key),
                why,
                index: last.index,
                write: last.fields.clone(),
            })),
        }
    }

    pub fn add_unreadable(&mut self, lost: &LostKey) {
        self.left.extend(lost.writes.iter().map(|write| Left {
            key: None,
            why: "this build cannot read the write".to_owned(),
            index: write.index,
            write: write.fields.clone(),
        }));
    }

    /// A refusal says that nothing has changed, which is no longer so once a key has been written.
    pub fn cut_short(&self, failure: Failure) -> Failure {
        if self.dry_run || self.written.is_empty() && failure.kind() != FailureKind::Unknown {
            return failure.harmless();
        }
        let message = format!(
            "{failure}\nThe replay stopped part-way, with at least {} keys written. It is safe to run it again.",
            self.written.len()
        );
        Failure::new(FailureKind::Unknown, failure.code(), message)
    }

    pub fn show(mut self, console: &Console, client: &Client) -> Result<()> {
        self.written.sort();
        self.present.sort();
        self.left.sort_by_key(|left| left.index);
        if !self.unheard.is_empty() {
            console.warn(format!(
                "these members do not answer or have not rejoined, and may hold more: {}",
                joined(&self.unheard, ", ")
            ));
        }
        if !self.unacknowledged.is_empty() {
            console.warn(format!(
                "these members hold writes that were never acknowledged, which only --include-unacknowledged applies: {}",
                joined(&self.unacknowledged, ", ")
            ));
        }
        let sections = [self.counts(), self.to_write(), self.left_alone(), self.next(client)];
        let text = joined(sections.iter().filter(|section| !section.is_empty()), "\n");
        if self.dry_run {
            return console.show(&self, text);
        }
        console.announce(&self, text);
        Ok(())
    }

    fn counts(&self) -> String {
        let (present, left) = (self.present.len(), self.left.len());
        let verb = if self.dry_run { "Nothing was changed. Keys to write" } else { "Keys written" };
        format!("{verb}: {}. Already so: {present}. Left alone: {left}.", self.written.len())
    }

    fn to_write(&self) -> String {
        if !self.dry_run || self.written.is_empty() {
            return String::new();
        }
        format!("To write:\n  {}", joined(self.written.iter().map(|key| plain_line(key)), "\n  "))
    }

    fn left_alone(&self) -> String {
        if self.left.is_empty() {
            return String::new();
        }
        let row = |Left { key, why, index, .. }: &Left| {
            [plain_line(key.as_deref().unwrap_or("?")), format!("index {index}"), why.clone()]
        };
        let rows: Vec<_> = self.left.iter().map(row).collect();
        format!("Left alone; --json shows what was lost:\n{}", table(&rows))
    }

    fn next(&self, client: &Client) -> String {
        if self.dry_run || self.sources.is_empty() {
            return String::new();
        }
        let delete = |(id, epoch): &(MemberId, u64)| {
            client.command(format!(
                "--node {id} quarantine delete --epoch {epoch} --accept-data-loss"
            ))
        };
        let commands = joined(self.sources.iter().map(delete), "\n  ");
        format!("The quarantines are kept. Once you need nothing more from them:\n  {commands}")
    }
}
