//! What a member or an autopilot shares its host with: the reader of its log, the commands that it
//! runs, and a supervisor's probes.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::process::{Child, Stdio};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process};

use crate::autopilot::AUTOPILOT;
use crate::support::*;

struct Process(Child);

impl Process {
    fn start(cluster: &Cluster, line: &str, log: &PipeWriter) -> Self {
        let line = format!("{line} --exit-with-stdin");
        let mut command = cluster.command(&line.split(' ').collect::<Vec<_>>());
        command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
        Self(command.env("TMPDIR", cluster.path("absent")).stdin(Stdio::piped()).spawn().unwrap())
    }

    #[track_caller]
    fn await_exit(&mut self) -> Option<i32> {
        eventually(|| self.0.try_wait().unwrap().ok_or("it runs on".to_owned())).code()
    }

    #[track_caller]
    fn stop(&mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        assert_eq!(self.await_exit(), Some(0));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(b"\n").is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer)
}

#[test]
fn a_zone_is_recovered_although_nothing_reads_the_logs_and_there_is_no_temporary_directory() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT);
    cluster.edit("autopilot.toml", |text| text + "fence = { command = ['true'] }\n");
    let (_reader, log) = full_pipe();
    cluster.start(&[1, 2]);
    let mut survivor = Process::start(&cluster, "serve node-3.toml", &log);
    let mut pilot =
        Process::start(&cluster, "--json autopilot autopilot.toml --grace-ms 1000", &log);
    cluster.http.put(3, "key", "before");
    cluster.text("doctor");
    cluster.kill(&[1, 2]);
    cluster.http.put(3, "key", "after");
    pilot.stop();
    survivor.stop();
    assert_eq!(Process::start(&cluster, "serve none.toml", &log).await_exit(), Some(1));
}

#[test]
fn a_member_whose_log_is_closed_serves_and_counts_what_it_drops() {
    let cluster = Cluster::init("--member 1:a", "");
    let mut member = Process::start(&cluster, "serve node-1.toml", &std::io::pipe().unwrap().1);
    cluster.http.put(1, "key", "value");
    until("nothing is dropped", || cluster.http.metric(1, "log_lines_dropped_total") > 0.0);
    member.stop();
}

#[test]
fn a_fencing_command_and_its_children_die_with_an_autopilot_that_is_killed() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).running();
    assert!(
        std::process::Command::new("mkfifo").arg(cluster.path("pipe")).status().unwrap().success()
    );
    let fence = "['sh', '-c', 'exec 3>pipe; (sleep 30; echo late >&3) & touch begun; wait']";
    cluster.edit("autopilot.toml", |text| format!("{text}fence = {{ command = {fence} }}\n"));
    let pipe = cluster.path("pipe");
    let heard = std::thread::spawn(move || {
        let mut heard = String::new();
        std::fs::File::open(pipe).unwrap().read_to_string(&mut heard).map(|_| heard).unwrap()
    });
    let (_reader, log) = std::io::pipe().unwrap();
    let pilot = Process::start(&cluster, "autopilot autopilot.toml --grace-ms 1000", &log);
    cluster.text("doctor");
    cluster.kill(&[3]);
    until("nothing is fenced", || cluster.path("begun").exists());
    drop(pilot);
    assert_eq!(heard.join().unwrap(), "");
}

#[test]
fn a_member_is_alive_without_a_quorum_whichever_method_a_probe_uses() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).running();
    let expect = |cluster: &Cluster, path: &str, status| {
        for request in ["GET", "HEAD", "OPTIONS"].map(|method| format!("{method} {path}")) {
            until(&request, || cluster.http.ask(3, &request, &[]).status == status);
        }
    };
    expect(&cluster, "/health", 200);
    cluster.kill(&[1, 2]);
    expect(&cluster, "/health", 503);
    expect(&cluster, "/livez", 200);
}
