//! `import-etcd`: a running etcd's keys and leases at one revision, as a backup.

mod source;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use raft_ext::admin::Failure;
use raft_ext::admin::cli::{Console, Progress};
use raft_ext::admin::files::Draft;
use serde_json::json;

use crate::Result;
use crate::etcd::pb::{KeyValue, RangeRequest};
use crate::kv::{LeaseId, Revision, Seed, Span};
use source::Source;

/// etcd walks all the remaining keys for each page, so pages grow to about this size.
const PAGE_BYTES: usize = 16 << 20;
const FIRST_PAGE_KEYS: usize = 16;
const MAX_PAGE_KEYS: usize = 10_000;
const LEASES_AT_ONCE: usize = 32;
/// For a lease that has ended since the revision. Its keys are copied, and soon expire.
const ENDED_TTL_SECONDS: i64 = 1;

#[derive(Args)]
pub struct ImportArgs {
    /// Members of the etcd cluster; the next is tried when one fails
    #[arg(long, required = true, value_delimiter = ',', value_name = "URL,...")]
    endpoints: Vec<String>,
    /// The new file, for `init --from-backup`
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The authority of etcd's certificates
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// The certificate to show to etcd
    #[arg(long, value_name = "FILE", requires = "cacert")]
    cert: Option<PathBuf>,
    /// That certificate's key
    // Under this name it takes the place of the `--key` that every other command has.
    #[arg(long = "key", value_name = "FILE")]
    operator_key: Option<PathBuf>,
}

struct Copied {
    seed: Seed,
    revision: Revision,
    keys: u64,
    leases: usize,
    /// How far etcd had gone on by the end.
    latest: Revision,
}

pub fn run(console: &Console, args: &ImportArgs) -> Result<()> {
    let out = &args.out;
    check_is_new(out)?;
    let mut draft = Draft::secret(out)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let copying = async { copy(&Source::open(args)?, out, Progress::new(console)).await };
    let Copied { seed, revision, keys, leases, latest } = runtime.block_on(copying)?;

    let backup = seed.finish().map_err(|error| Failure::file(out, error))?;
    let mut progress = Progress::new(console);
    let tell = |bytes| progress.tell_bytes("writing the file", bytes);
    backup.write_to(draft.file(), tell).map_err(|error| Failure::file(out, error))?;
    check_is_new(out)?;
    draft.finish()?;

    if latest > revision {
        console.warn(format!(
            "etcd is taking writes, and the file lacks those of revisions {} to {latest}; to move \
             a cluster, stop its clients and import again",
            revision + 1
        ));
    }
    let file = out.display().to_string();
    console.announce(
        &json!({ "file": file, "revision": revision, "keys": keys, "leases": leases }),
        format!("Saved {file}: {keys} keys and {leases} leases, at etcd's revision {revision}."),
    );
    Ok(())
}

/// Nothing tells whether an earlier file is the better one, so none is replaced.
fn check_is_new(out: &Path) -> Result<()> {
    match out.metadata() {
        Ok(old) if old.len() > 0 => Err(Failure::file(out, "already exists; choose another name")),
        _ => Ok(()),
    }
}

async fn copy(source: &Source, out: &Path, mut progress: Progress) -> Result<Copied> {
    let unwritable = |error| Failure::file(out, error);
    let revision = source.revision().await?;
    // etcd cannot list the leases of a past revision, so this comes at once.
    let mut leases: BTreeSet<LeaseId> = source.leases().await?.into_iter().collect();
    let beside = out.parent().filter(|parent| parent != &Path::new("")).unwrap_or(Path::new("."));
    let (mut seed, mut keys) = (Seed::new(beside, revision).map_err(unwritable)?, 0);

    let mut next = Some((Span::all().key, FIRST_PAGE_KEYS));
    while let Some((key, limit)) = next {
        let (range_end, limit) = (Span::all().end, limit as i64);
        let page = RangeRequest { key, range_end, limit, revision, ..Default::default() };
        let page = source.range(page).await?;
        next = page_after(&page.kvs).filter(|_| page.more);
        for found in page.kvs {
            leases.extend((found.lease != 0).then_some(found.lease));
            seed.key(found.into()).map_err(unwritable)?;
            keys += 1;
        }
        progress.tell(format!("copying etcd's keys: {keys} so far"));
    }

    let with_ttl = |id| async move { Ok::<_, Failure>((id, source.granted_ttl(id).await?)) };
    let mut granted = stream::iter(leases.iter().copied()).map(with_ttl).buffered(LEASES_AT_ONCE);
    while let Some((id, ttl)) = granted.try_next().await? {
        seed.lease(id, ttl.unwrap_or(ENDED_TTL_SECONDS));
    }
    Ok(Copied { seed, revision, keys, leases: leases.len(), latest: source.revision().await? })
}

/// The first key of the next page, and how many to ask for.
fn page_after(page: &[KeyValue]) -> Option<(Bytes, usize)> {
    let largest = page.iter().map(|found| found.key.len() + found.value.len()).max()?;
    let limit = (PAGE_BYTES / largest.max(1)).clamp(1, MAX_PAGE_KEYS).min(4 * page.len());
    Some(([&page.last()?.key[..], &[0]].concat().into(), limit))
}
