//! The two builds, and moving a member from one to the other.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::*;

pub const ALL: [u64; 3] = [1, 2, 3];
/// A member that is away for a moment needs a snapshot.
pub const SHORT_LOG: &str = "snapshot_entries = 30\nretain_entries = 5";

#[derive(Clone, Copy, PartialEq)]
pub enum Build {
    Released,
    Today,
}

impl Build {
    pub fn program(self) -> PathBuf {
        match self {
            Self::Released => std::env::var_os("RELEASED_ZONEKV")
                .expect("RELEASED_ZONEKV names the released binary; run .ci/release")
                .into(),
            Self::Today => env!("CARGO_BIN_EXE_zonekv").into(),
        }
    }
}

impl Cluster {
    /// Members 1 and 2 in zone a and member 3 in zone b, founded and operated by the release,
    /// on protocol level 2.
    pub fn released(options: &str) -> Self {
        let cluster = Self::init_by(Build::Released.program(), TWO_PLUS_ONE, options);
        let cluster = cluster.with(SHORT_LOG).proxied().running();
        cluster.await_everywhere("protocol_level", 2);
        cluster
    }

    /// Waits until `field` of every founder's status is `value`.
    #[track_caller]
    pub fn await_everywhere(&self, field: &str, value: impl Into<Value>) {
        let value = value.into();
        for id in ALL {
            self.http.await_status(id, |status| status[field] == value);
        }
    }

    /// From now on, commands are run and members are started with `build`.
    pub fn switch_to(&mut self, build: Build) {
        self.program = build.program();
    }

    /// Starts a member on `build`, with `kill -9` for the process that it had.
    pub fn start_on(&mut self, id: u64, build: Build) {
        let usual = std::mem::replace(&mut self.program, build.program());
        self.start(&[id]);
        self.program = usual;
    }

    /// Moves a member to `build` by way of a crash, and waits until writes flow again.
    #[track_caller]
    pub fn move_to(&mut self, id: u64, build: Build, load: &Load) {
        self.start_on(id, build);
        self.await_healthy(id);
        let is_today = self.http.status(id).to_string().contains("claim_witness");
        assert_eq!(is_today, build == Build::Today, "member {id} runs the wrong build");
        load.await_progress();
    }
}
