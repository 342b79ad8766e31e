//! What `put`, `append`, `del` and `get` remember from one run to the next.
//!
//! Each run is a new client. If the zone that recovered is out of reach and the one that was given
//! up answers, nothing but this memory shows that the two differ.

use std::path::PathBuf;

use raft_ext::admin::Failure;
use raft_ext::admin::cli::Console;
use raft_ext::admin::client::{Client, Remote};
use raft_ext::admin::files::{self, NewFile};
use raft_ext::admin::forms::EpochView;

use crate::Result;

/// As [`Client::with_failover`], in the latest epoch that any run has used or in a successor.
pub fn with_failover<T>(console: &Console, attempt: impl Fn(&Remote) -> Result<T>) -> Result<T> {
    let client = console.client()?;
    if console.options().node.is_some() {
        return client.with_failover(attempt);
    }
    let path = path_for(&client);
    let read = |text: String| {
        serde_json::from_str::<EpochView>(&text).map_err(|error| {
            Failure::file(&path, format!("{error}; delete it to forget the epoch that was seen"))
        })
    };
    let before = path.exists().then(|| files::read_text(&path).and_then(read)).transpose()?;
    let known = before.as_ref().map_or(0, |before| before.epoch);
    let client = before.into_iter().fold(client, Client::having_seen);
    let result = client.with_failover(attempt);
    if let Some(seen) = client.seen().filter(|seen| seen.epoch > known)
        && let Err(failure) = NewFile::public(path, serde_json::json!(seen).to_string()).write()
    {
        console.warn(format!("later commands will not know of epoch {seen}: {failure}"));
    }
    result
}

/// The cluster is in the name, since a restored one starts again at epoch 0.
fn path_for(client: &Client) -> PathBuf {
    client.file().directory().join(format!("seen-{}.json", client.file().cluster()))
}
