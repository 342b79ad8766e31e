use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn external(directory: &Path, words: &[&str], timeout: Duration) -> External {
    let arguments = words[1..].iter().map(|word| word.to_string()).collect();
    External { directory: directory.to_owned(), program: words[0].to_owned(), arguments, timeout }
}

fn shell(script: &str) -> External {
    external(Path::new("/"), &["sh", "-c", script], MINUTE)
}

#[test]
fn large_input_and_output_pass_and_endless_output_is_cut_off() {
    let input = "x".repeat(3 << 20);
    assert!(shell("tee /dev/stderr").run(&input, |_| ()).unwrap() == input);
    assert_eq!(shell("echo unread").run(&input, |_| ()).unwrap(), "unread\n");
    let failure = shell("yes").run("", |_| ()).unwrap_err();
    assert!(failure.to_string().contains("printed over"), "{failure}");
}

#[test]
fn what_a_command_has_started_ends_with_it() {
    for (ending, timeout) in [("exit 0", MINUTE), ("exit 1", MINUTE), ("wait", MINUTE / 30)] {
        let directory = tempfile::tempdir().unwrap();
        let pipe = directory.path().join("pipe");
        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        // The child holds the command's own pipes too. This one ends only once it is dead.
        let script = format!("exec 3>pipe; (sleep 30; echo late >&3) & {ending}");
        let reader = std::thread::spawn(move || {
            let mut heard = String::new();
            File::open(pipe).unwrap().read_to_string(&mut heard).map(|_| heard).unwrap()
        });
        let ran = external(directory.path(), &["sh", "-c", &script], timeout).run("", |_| ());
        assert_eq!(ran.is_ok(), ending == "exit 0", "{ran:?}");
        assert_eq!(reader.join().unwrap(), "", "{ending}");
    }
}

#[test]
fn a_check_runs_nothing_and_says_why_a_command_could_not_start() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, script) = (directory.path(), directory.path().join("power-off"));
    let check = |directory: &Path, program| external(directory, &[program], MINUTE).check();
    for (head, mode, fault) in [
        ("#!/bin/sh", 0o755, None),
        ("#! /usr/bin/env sh", 0o755, None),
        ("#!/bin/sh", 0o644, Some("may not execute")),
        ("#!/bin/sh\r", 0o755, Some("interpreter /bin/sh\\r")),
        ("#!/no/such/shell -e", 0o755, Some("interpreter /no/such/shell")),
        ("#!/usr/bin/env no-such-shell", 0o755, Some("interpreter no-such-shell")),
        ("#!./power-off", 0o755, Some("circle")),
        ("", 0o755, Some("`#!`")),
    ] {
        fs::write(&script, format!("{head}\ntouch ran\n")).unwrap();
        fs::set_permissions(&script, Permissions::from_mode(mode)).unwrap();
        match (check(directory, "./power-off").map_err(|failure| failure.to_string()), fault) {
            (Ok(()), None) => {}
            (Err(said), Some(fault)) if said.contains(fault) && said.starts_with("./power-off") => {
            }
            (checked, _) => panic!("{head:?}: {checked:?}"),
        }
    }
    assert!(!directory.join("ran").exists());
    assert!(check(directory, "sh").is_ok());
    for (directory, program) in [(directory, "power-off"), (directory, "./none"), (&script, "sh")] {
        assert!(check(directory, program).is_err(), "{program}");
    }
}
