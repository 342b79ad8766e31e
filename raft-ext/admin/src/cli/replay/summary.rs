//! What a replay tells the operator.

use std::io::{self, BufWriter, Write as _};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use raft_ext_core::MemberId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Replayed;
use super::gather::Gathered;
use super::keys::Version;
use super::merge::Write;
use super::sorter::{Item, Sorter};
use crate::client::Client;
use crate::failure::{Failure, FailureKind, Result};
use crate::text::{joined, plain, plain_line};

/// How far a replay has got. It can be read while that goes on.
#[derive(Default)]
pub(super) struct Tally {
    dry_run: bool,
    /// Settled by whichever comes first: a key for the store, or an interruption.
    has_begun: OnceLock<bool>,
    written: AtomicUsize,
    present: AtomicUsize,
    left: AtomicUsize,
}

impl Tally {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, ..Self::default() }
    }

    /// A refusal says that nothing has changed, which is no longer so once a key has been written.
    pub fn cut_short(&self, failure: Failure) -> Failure {
        let [written, present, left] = self.counts();
        if self.dry_run || written == 0 && failure.kind() != FailureKind::Unknown {
            return failure.harmless();
        }
        let message = format!(
            "{failure}\nThe replay stopped part-way, with at least {written} keys written, {present} already so and {left} left alone. It is safe to run it again, which does the rest."
        );
        let counts = json!({ "keys_written": written, "keys_present": present, "keys_left": left });
        Failure::new(FailureKind::Unknown, failure.code(), message).with_details(counts)
    }

    pub fn interrupted(&self) -> Failure {
        if self.dry_run || !self.has_begun.get_or_init(|| false) {
            let message = "interrupted; nothing was written, so run it again from the start";
            return Failure::refused("interrupted", message);
        }
        self.cut_short(Failure::new(FailureKind::Unknown, "interrupted", "interrupted"))
    }

    fn counts(&self) -> [usize; 3] {
        [&self.written, &self.present, &self.left].map(|count| count.load(SeqCst))
    }
}

pub(super) struct Summary<'a> {
    tally: &'a Tally,
    written: Sorter<String>,
    present: Sorter<String>,
    left: Sorter<Left>,
    unheard: Vec<MemberId>,
    unacknowledged: Vec<MemberId>,
    sources: Vec<(MemberId, u64)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Left {
    /// Of the last lost write to the key, as are `fields`.
    index: u64,
    key: Option<String>,
    why: String,
    fields: String,
}

impl Item for Left {
    fn heap_bytes(&self) -> usize {
        self.key.as_ref().map_or(0, String::len) + self.why.len() + self.fields.len()
    }
}

impl<'a> Summary<'a> {
    pub fn new(tally: &'a Tally, gathered: &Gathered) -> Self {
        let (written, present, left) = Default::default();
        let (unheard, sources) = (gathered.unheard.clone(), gathered.sources.clone());
        let unacknowledged = gathered.unacknowledged.iter().copied().collect();
        Self { tally, written, present, left, unheard, unacknowledged, sources }
    }

    /// Call it before a key goes to the store.
    pub fn begin(&self) -> Result<()> {
        let may_write = *self.tally.has_begun.get_or_init(|| true);
        if may_write { Ok(()) } else { Err(self.tally.interrupted()) }
    }

    pub fn add(&mut self, version: Version, replayed: Replayed) -> io::Result<()> {
        let (count, keys) = match replayed {
            Replayed::Written => (&self.tally.written, &mut self.written),
            Replayed::Present => (&self.tally.present, &mut self.present),
            Replayed::Left(why) => return self.leave(Some(&version.key), version.last(), &why),
        };
        count.fetch_add(1, SeqCst);
        keys.push(version.key)
    }

    pub fn leave(&mut self, key: Option<&str>, last: &Write, why: &str) -> io::Result<()> {
        self.tally.left.fetch_add(1, SeqCst);
        let (key, why, fields) = (key.map(str::to_owned), why.to_owned(), last.fields.clone());
        self.left.push(Left { index: last.index, key, why, fields })
    }

    /// The lists are printed as they are read, since they can be as long as the store has keys.
    pub fn show(self, client: &Client, is_json: bool) -> Result<()> {
        if !self.unheard.is_empty() {
            client.warn(format!(
                "these members do not answer or have not rejoined, and may hold more: {}",
                joined(&self.unheard, ", ")
            ));
        }
        if !self.unacknowledged.is_empty() {
            client.warn(format!(
                "these members hold writes that were never acknowledged, which only --include-unacknowledged applies: {}",
                joined(&self.unacknowledged, ", ")
            ));
        }
        let (dry_run, mut out) = (self.tally.dry_run, BufWriter::new(io::stdout()));
        let shown =
            if is_json { self.write_json(&mut out) } else { self.write_text(client, &mut out) };
        match shown.and_then(|()| out.flush()) {
            Err(error) if dry_run => return Err(error.into()),
            // It stays done, and the exit status says so, if nobody is reading.
            Err(error) => {
                client.warn(format!("the replay is done, but its report is cut short: {error}"))
            }
            Ok(()) => {}
        }
        Ok(())
    }

    fn write_json(self, out: &mut impl io::Write) -> io::Result<()> {
        let ids = |ids: &[MemberId]| ids.iter().map(|id| id.0).collect::<Value>();
        let (unheard, unacknowledged) = (ids(&self.unheard), ids(&self.unacknowledged));
        write!(out, r#"{{"dry_run":{}"#, self.tally.dry_run)?;
        write_list(out, "written", self.written, |key| Ok(key.into()))?;
        write_list(out, "present", self.present, |key| Ok(key.into()))?;
        write_list(out, "left", self.left, |Left { index, key, why, fields }| {
            let write: Value = serde_json::from_str(&fields)?;
            Ok(json!({ "key": key, "why": why, "index": index, "write": write }))
        })?;
        writeln!(out, r#","unheard":{unheard},"unacknowledged":{unacknowledged}}}"#)
    }

    fn write_text(self, client: &Client, out: &mut impl io::Write) -> io::Result<()> {
        let ([written, present, left], dry_run) = (self.tally.counts(), self.tally.dry_run);
        let verb = if dry_run { "Nothing was changed. Keys to write" } else { "Keys written" };
        writeln!(out, "{verb}: {written}. Already so: {present}. Left alone: {left}.")?;
        if dry_run && written > 0 {
            writeln!(out, "To write:")?;
            self.written.sorted()?.try_for_each(|key| writeln!(out, "  {}", plain_line(&key?)))?;
        }
        if left > 0 {
            writeln!(out, "Left alone; --json shows what was lost:")?;
        }
        for left in self.left.sorted()? {
            let Left { index, key, why, .. } = left?;
            let line = format!("  {}  index {index}  {why}", key.as_deref().unwrap_or("?"));
            writeln!(out, "{}", plain_line(&line))?;
        }
        if dry_run || self.sources.is_empty() {
            return Ok(());
        }
        writeln!(out, "The quarantines are kept. Once you need nothing more from them:")?;
        self.sources.iter().try_for_each(|(id, epoch)| {
            let delete =
                format!("--node {id} quarantine delete --epoch {epoch} --accept-data-loss");
            writeln!(out, "  {}", plain(&client.command(delete)))
        })
    }
}

fn write_list<T: Item>(
    out: &mut impl io::Write,
    name: &str,
    items: Sorter<T>,
    to_json: impl Fn(T) -> io::Result<Value>,
) -> io::Result<()> {
    write!(out, r#","{name}":["#)?;
    for (n, item) in items.sorted()?.enumerate() {
        write!(out, "{}{}", if n == 0 { "" } else { "," }, to_json(item?)?)?;
    }
    write!(out, "]")
}
