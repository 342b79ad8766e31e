//! The demo's props: processes, narration, and a ledger of acknowledged writes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use raft_ext::MemberId;
use raft_ext::admin::client::http::Method;
use raft_ext::admin::client::{Client, ClientFile, Remote};
use raft_ext::admin::forms::StatusView;
use raft_ext::admin::{Failure, FailureKind, files, shell_word};
use tokio::signal::unix::{SignalKind, signal};

use crate::sandbox::Sandbox;
use crate::{PROGRAM, Result};

const PATIENCE: Duration = Duration::from_secs(30);
/// The autopilot runs in the sandbox as if it were this member.
const AUTOPILOT: u64 = 15;

pub fn ensure(holds: bool, claim: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure::refused("demo", claim)) }
}

pub struct Stage {
    sandbox: Sandbox,
    acknowledged: BTreeMap<String, String>,
    interrupted: Arc<AtomicBool>,
}

impl Stage {
    pub fn new() -> Result<Self> {
        // Signals are caught before there is anything to leave behind.
        let interrupted = catch_signals()?;
        Ok(Self {
            sandbox: Sandbox::new(&std::env::current_exe()?)?,
            acknowledged: BTreeMap::new(),
            interrupted,
        })
    }

    /// Fails after a signal, so that the demo unwinds and the sandbox is dropped.
    fn carry_on(&self) -> Result<()> {
        ensure(!self.interrupted.load(Ordering::Relaxed), "interrupted")
    }

    pub fn say(&self, text: impl Display) -> Result<()> {
        self.carry_on()?;
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }

    pub fn heading(&self, title: &str) -> Result<()> {
        self.say(format!("\n== {title} =="))
    }

    pub fn explain(&self, failure: Failure) -> Failure {
        if let Err(interrupted) = self.carry_on() {
            return interrupted;
        }
        let tail = |id| {
            let log = self.sandbox.log(id);
            let lines: Vec<_> = log.lines().collect();
            format!(
                "member {id}'s log ends:\n{}",
                lines[lines.len().saturating_sub(10)..].join("\n")
            )
        };
        Failure::refused(
            "demo",
            format!("the demo failed: {failure}\n{}", [1, 2, 3].map(tail).join("\n")),
        )
    }

    pub fn init(&self, args: &str) -> Result<()> {
        let args = format!("init . {args} --base-port {}", self.sandbox.base_port());
        self.say(format!("$ zonekv {args}"))?;
        let output = self.sandbox.command(args.split(' ')).output()?;
        ensure(output.status.success(), String::from_utf8_lossy(&output.stderr))
    }

    pub fn file(&self, name: &str) -> Result<Vec<u8>> {
        files::read(&self.sandbox.directory().join(name))
    }

    pub fn start(&mut self, ids: &[u64]) -> Result<()> {
        for &id in ids {
            self.say(format!("$ zonekv serve node-{id}.toml &"))?;
            self.sandbox.start(id, &[])?;
        }
        Ok(())
    }

    pub fn edit(&self, name: &str, old: &str, new: &str) -> Result<()> {
        self.say(format!("$ sed -i 's/{old}/{new}/' {name}"))?;
        let path = self.sandbox.directory().join(name);
        Ok(std::fs::write(&path, files::read_text(&path)?.replace(old, new))?)
    }

    pub fn start_autopilot(&mut self, options: &[&str]) -> Result<()> {
        let args = [&["autopilot", "autopilot.toml"], options].concat();
        self.say(format!("$ zonekv {} &", args.join(" ")))?;
        let command = self.sandbox.command(args.iter().chain(&["--exit-with-stdin"]));
        self.sandbox.spawn(AUTOPILOT, command)?;
        self.await_autopilot("started:")
    }

    /// Waits until the autopilot has logged `words`.
    pub fn await_autopilot(&self, words: &str) -> Result<()> {
        self.retry(|| match self.sandbox.log(AUTOPILOT) {
            log if log.contains(words) => Ok(()),
            log => {
                let message = format!("gave up waiting for {words:?} from the autopilot:\n{log}");
                Err(Failure::new(FailureKind::Transient, "demo", message))
            }
        })
    }

    pub fn stop_autopilot(&mut self) -> Result<()> {
        self.sandbox.kill(AUTOPILOT);
        self.say("Stopping the autopilot. This is what it logged:")?;
        self.sandbox.log(AUTOPILOT).lines().try_for_each(|line| self.say(format!("    {line}")))
    }

    pub fn kill(&mut self, ids: &[u64]) -> Result<()> {
        for &id in ids {
            let pid = self.sandbox.process(id).map_or(0, |child| child.id());
            self.say(format!("$ kill -9 {pid}    # member {id}"))?;
            self.sandbox.kill(id);
        }
        Ok(())
    }

    /// Types a command that must succeed, and returns its output.
    pub fn zonekv(&self, args: &[&str]) -> Result<String> {
        self.run(args, 0)
    }

    /// Types a command that must be refused.
    pub fn refused(&self, args: &[&str]) -> Result<()> {
        self.run(args, 1).map(drop)
    }

    fn run(&self, args: &[&str], expected: i32) -> Result<String> {
        let args = [&["-c", "client.toml"], args].concat();
        self.say(format!("$ zonekv {}", Vec::from_iter(args.iter().map(shell_word)).join(" ")))?;
        let output = self.sandbox.command(&args).output()?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        stdout
            .lines()
            .chain(stderr.lines())
            .try_for_each(|line| self.say(format!("    {line}").trim_end()))?;
        ensure(
            output.status.code() == Some(expected),
            format!("that should have ended with status {expected}, not {}", output.status),
        )?;
        Ok(stdout.into_owned())
    }

    pub fn await_status(
        &self,
        id: u64,
        what: &str,
        wanted: impl Fn(&StatusView) -> bool,
    ) -> Result<()> {
        let remote = self.remote(id)?;
        let not_yet =
            || Failure::new(FailureKind::Transient, "demo", format!("gave up waiting for {what}"));
        self.retry(|| {
            remote.status().and_then(|status| wanted(&status).then_some(()).ok_or_else(not_yet))
        })
    }

    /// Writes `count` keys through member `id`, and returns them.
    pub fn write(&mut self, id: u64, prefix: &str, count: usize) -> Result<Vec<String>> {
        let remote = self.remote(id)?;
        let keys: Vec<_> = (1..=count).map(|n| format!("{prefix}-{n}")).collect();
        for key in &keys {
            let value = format!("value-{}", self.acknowledged.len() + 1);
            self.retry(|| {
                remote.send(remote.request(Method::PUT, &format!("/kv/{key}")), value.as_bytes())
            })?;
            self.acknowledged.insert(key.clone(), value);
        }
        self.say(format!(
            "Member {id} acknowledged {count} writes, {prefix}-1 to {prefix}-{count}."
        ))?;
        Ok(keys)
    }

    /// Checks every acknowledged write on each of `ids`, and returns how many there are.
    pub fn read_everything_back(&self, ids: &[u64]) -> Result<usize> {
        for &id in ids {
            let remote = self.remote(id)?;
            for (key, value) in &self.acknowledged {
                let response = self
                    .retry(|| remote.send(remote.request(Method::GET, &format!("/kv/{key}")), &[]));
                let found =
                    response.map(|found| String::from_utf8_lossy(found.body()).into_owned());
                ensure(
                    found.as_ref().is_ok_and(|found| found == value),
                    format!("{key} should be {value} on member {id}, not {found:?}"),
                )?;
            }
        }
        Ok(self.acknowledged.len())
    }

    /// Repeats `attempt`, which must be safe to repeat, until it succeeds or is refused outright.
    fn retry<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.carry_on()?;
            match attempt() {
                Err(failure)
                    if failure.kind() != FailureKind::Refused && Instant::now() < deadline =>
                {
                    std::thread::sleep(Duration::from_millis(25))
                }
                result => return result,
            }
        }
    }

    fn remote(&self, id: u64) -> Result<Remote> {
        let file = ClientFile::load(PROGRAM, &self.sandbox.directory().join("client.toml"))?;
        Client::new(file)?.remote(MemberId(id))
    }
}

fn catch_signals() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let _context = runtime.enter();
        let (mut signals, interrupted) = (signal(kind)?, interrupted.clone());
        runtime.spawn(async move {
            signals.recv().await;
            interrupted.store(true, Ordering::Relaxed);
        });
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(interrupted)
}
