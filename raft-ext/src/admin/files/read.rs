//! Reading small files, whatever editor saved them.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::admin::failure::{Failure, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads a file of at most 1 MiB.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Failure::file(path, error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let problem = format!("larger than {MAX_FILE_BYTES} bytes; is it the right file?");
        return Err(Failure::file(path, problem));
    }
    Ok(bytes)
}

/// Reads such a file as text, in UTF-8 or UTF-16, with any line ends and with each line trimmed.
pub fn read_text(path: &Path) -> Result<String> {
    decode_text(path, &read(path)?)
}

/// Reads a key as text, unless it is open to everyone, or its group could change it. A group may
/// read it: that is how systemd and Kubernetes hand a key to a service.
pub fn read_secret(path: &Path) -> Result<String> {
    #[cfg(unix)]
    check_private(path)?;
    read_text(path)
}

#[cfg(unix)]
fn check_private(path: &Path) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let metadata = path.metadata().map_err(|error| Failure::file(path, error))?;
    let mode = metadata.permissions().mode() & 0o777;
    if mode & 0o027 == 0 {
        return Ok(());
    }
    let word = crate::admin::text::shell_word(path.display());
    let problem = format!("this key is open to other users (mode {mode:o}); run: chmod 600 {word}");
    Err(Failure::file(path, problem))
}

/// Undoes what editors, Windows and pasting do to a text file, keeping each line's number.
pub(crate) fn decode_text(path: &Path, bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(path, rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(path, rest, u16::from_be_bytes)?,
        _ => utf8(path, bytes)?,
    };
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}');
    Ok(text.lines().flat_map(|line| [line.trim_matches(is_blank), "\n"]).collect())
}

fn utf8(path: &Path, bytes: &[u8]) -> Result<String> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        fault_at(path, bytes, error.valid_up_to(), "not UTF-8; save the file as UTF-8")
    })
}

fn utf16(path: &Path, bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units)
        .map_err(|_| Failure::file(path, "not valid UTF-16; save the file as UTF-8"))
}

/// A failure that names the line on which `offset` falls. It never quotes `text`, which may be a key.
pub(super) fn fault_at(path: &Path, text: &[u8], offset: usize, problem: impl Display) -> Failure {
    let line = 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count();
    Failure::refused("bad_file", format!("{}:{line}: {problem}", path.display()))
}
