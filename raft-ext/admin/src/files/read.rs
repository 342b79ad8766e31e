//! Reading small files.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::failure::{Failure, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads a file of at most 1 MiB.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    read_open(path, File::open(path).map_err(|error| Failure::file(path, error))?)
}

pub(crate) fn read_open(path: &Path, file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    read.map_err(|error| Failure::file(path, error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let problem = format!("larger than {MAX_FILE_BYTES} bytes; is it the right file?");
        return Err(Failure::file(path, problem));
    }
    Ok(bytes)
}

/// Reads such a file as text, with LF for CRLF. It is UTF-8, unless a byte-order mark says otherwise.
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
    let word = crate::text::shell_word(path.display());
    let problem = format!("this key is open to other users (mode {mode:o}); run: chmod 600 {word}");
    Err(Failure::file(path, problem))
}

pub(crate) fn decode_text(path: &Path, bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        return Err(fault_at(path, text.as_bytes(), offset, "not UTF-8; save the file as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n"))
}

/// A failure that names the line on which `offset` falls. It never quotes `text`, which may be a key.
pub(super) fn fault_at(path: &Path, text: &[u8], offset: usize, problem: impl Display) -> Failure {
    let line = 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count();
    Failure::refused("bad_file", format!("{}:{line}: {problem}", path.display()))
}
