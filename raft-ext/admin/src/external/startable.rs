//! Whether a command could start, judged by the files that the kernel would look at.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access};

/// Where the C library looks if there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// As much of a script's first line as Linux reads.
const HEAD_BYTES: u64 = 256;
/// How many scripts Linux follows to their interpreters.
const MAX_SCRIPTS: usize = 4;

pub(super) fn check(command: &Command) -> io::Result<()> {
    let directory = command.get_current_dir().unwrap_or(Path::new("."));
    access(directory.join("."), Access::EXEC_OK).map_err(|error| {
        io::Error::other(format!("cannot enter {}: {error}", directory.display()))
    })?;
    check_program(directory, command.get_program(), MAX_SCRIPTS)
}

/// `program` is a path, or a name to look for.
fn check_program(directory: &Path, program: &OsStr, scripts: usize) -> io::Result<()> {
    let is_path = program.as_bytes().contains(&b'/');
    let path = if is_path { directory.join(program) } else { find(directory, program)? };
    check_file(directory, &path, scripts)
}

fn find(directory: &Path, name: &OsStr) -> io::Result<PathBuf> {
    let places = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    let mut paths = std::env::split_paths(&places).map(|place| directory.join(place).join(name));
    paths.find(|path| check_executable(path).is_ok()).ok_or_else(|| {
        io::Error::other(format!("it is not in this process's PATH, {}", places.display()))
    })
}

fn check_executable(path: &Path) -> io::Result<()> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    // This also fails on a mount with `noexec`.
    access(path, Access::EXEC_OK)
        .map_err(|_| io::Error::other("this user may not execute it; see its mode and its mount"))
}

fn check_file(directory: &Path, path: &Path, scripts: usize) -> io::Result<()> {
    check_executable(path)?;
    let mut head = Vec::new();
    File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    let Some(script) = head.strip_prefix(b"#!") else {
        // A compiled program has a zero among its first bytes, and text has none.
        let problem = || io::Error::other("it is a script, and does not begin with `#!`");
        return head.contains(&0).then_some(()).ok_or_else(problem);
    };
    let scripts =
        scripts.checked_sub(1).ok_or_else(|| io::Error::other("scripts run in a circle"))?;
    // A carriage return is part of a name, as it is for the kernel.
    let line = script.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let mut words = words.map(OsStr::from_bytes);
    let fault = |name: &OsStr, error| {
        io::Error::other(format!("its interpreter {} cannot start: {error}", name.display()))
    };
    let interpreter = words.next().unwrap_or_default();
    check_file(directory, &directory.join(interpreter), scripts)
        .map_err(|error| fault(interpreter, error))?;
    let is_name =
        |word: &&OsStr| !word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b'=');
    match words.find(|word| *word != "-S").filter(is_name) {
        Some(name) if Path::new(interpreter).ends_with("env") => {
            check_program(directory, name, scripts).map_err(|error| fault(name, error))
        }
        _ => Ok(()),
    }
}
