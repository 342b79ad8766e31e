//! A command's process group, which ends when it is dropped or when this process dies.
//!
//! A process that is killed can clean up nothing. So the group is led by a *warden*, which reads a
//! pipe that only this process holds open, and kills the group when that closes. While the warden
//! is not reaped, the group's id cannot go to anybody else either.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::bounded;

/// It outlasts the signals that a script or a supervisor sends to a whole group.
const WARDEN: &str = "trap '' HUP INT QUIT TERM; read -r line; kill -s KILL 0";

pub(super) struct Group {
    /// An image with no shell has none. The command then leads, and outlives a killed parent.
    warden: Option<Child>,
    command: Option<Child>,
}

impl Group {
    pub fn new() -> io::Result<Self> {
        let mut warden = Command::new("/bin/sh");
        warden.args(["-c", WARDEN]).env_clear().process_group(0);
        warden.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let warden = match warden.spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            spawned => Some(spawned?),
        };
        Ok(Self { warden, command: None })
    }

    /// Starting hangs if the program is on a mount that does. A start that ends too late gives a
    /// group that nobody takes, so that is dropped at once.
    pub fn start(mut self, mut command: Command, limit: Duration) -> io::Result<Self> {
        command.process_group(self.warden.as_ref().map_or(0, |warden| warden.id() as i32));
        let name = command.get_program().to_string_lossy().into_owned();
        let spawn =
            move || command.spawn().map(|child| Self { warden: None, command: Some(child) });
        self.command = bounded::within(limit, &name, spawn)??.command.take();
        Ok(self)
    }

    pub fn command(&mut self) -> &mut Child {
        self.command.as_mut().expect("the command was started")
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let mut children: Vec<_> =
            self.warden.take().into_iter().chain(self.command.take()).collect();
        // The command may have made a group of its own, as `timeout` and `setsid` do.
        for child in &mut children {
            let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
            let _ = child.kill();
        }
        // A process that hangs on a mount dies only when the mount answers.
        if !children.is_empty() {
            let reap = move || children.iter_mut().for_each(|child| drop(child.wait()));
            let _ = std::thread::Builder::new().spawn(reap);
        }
    }
}
