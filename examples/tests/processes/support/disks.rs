//! Disks whose syncs can be slowed or hung from outside, without the member's knowledge.
//!
//! Members are started with the library in `slow_sync.rs` preloaded. The benchmarks use this file
//! too.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const LIBRARY: &str = "slow_sync.so";

pub struct Disks {
    directory: PathBuf,
}

impl Disks {
    /// Compiles the library into `directory`, which also takes the files that steer it.
    pub fn new(directory: &Path) -> Self {
        let source = directory.join("slow_sync.rs");
        fs::write(&source, include_str!("slow_sync.rs")).unwrap();
        let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc.args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=debuginfo", "-o"]);
        let status = rustc.arg(directory.join(LIBRARY)).arg(source).status();
        assert!(status.expect("rustc is on the PATH").success(), "cannot compile {LIBRARY}");
        Self { directory: directory.to_owned() }
    }

    /// Makes `command` run on member `id`'s disk.
    pub fn attach(&self, id: u64, command: &mut Command) {
        fs::create_dir_all(self.controls(id)).unwrap();
        command.env("LD_PRELOAD", self.directory.join(LIBRARY));
        command.env("SLOW_SYNC_DIRECTORY", self.controls(id));
    }

    /// Adds `delay` to each of member `id`'s syncs.
    pub fn slow(&self, id: u64, delay: Duration) {
        let controls = self.controls(id);
        let _ = fs::remove_file(controls.join("held"));
        // Renamed into place, so that no sync reads half a number.
        fs::write(controls.join("next"), delay.as_millis().to_string()).unwrap();
        fs::rename(controls.join("next"), controls.join("delay")).unwrap();
    }

    /// No sync of member `id` returns until its disk is mended.
    pub fn hang(&self, id: u64) {
        self.slow(id, Duration::from_millis(u64::MAX));
    }

    /// No read of member `id`'s state returns while the result lives.
    #[allow(dead_code, reason = "the benchmarks do not use it")]
    pub fn hang_reads(&self, id: u64) -> tempfile::TempPath {
        let _ = fs::remove_file(self.controls(id).join("held"));
        let control = self.controls(id).join("read-delay");
        fs::write(&control, u64::MAX.to_string()).unwrap();
        tempfile::TempPath::try_from_path(control).unwrap()
    }

    pub fn mend(&self, id: u64) {
        fs::remove_file(self.controls(id).join("delay")).unwrap();
    }

    /// Whether a sync or a read of member `id` has had to wait since its disk was last slowed or hung.
    pub fn has_held(&self, id: u64) -> bool {
        self.controls(id).join("held").exists()
    }

    fn controls(&self, id: u64) -> PathBuf {
        self.directory.join(format!("disk-{id}"))
    }
}
