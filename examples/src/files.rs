//! Reading the files that people edit, and writing files whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::failure::{Failure, Result};
use crate::limits::MAX_FILE_BYTES;
use crate::text::shell_word;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Failure::file(path, error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Failure::file(
            path,
            format!("larger than {MAX_FILE_BYTES} bytes; is it the right file?"),
        ));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path) -> Result<String> {
    decode_text(path, &read(path)?)
}

/// Reads a key, unless someone other than its owner could read it too.
pub fn read_secret(path: &Path) -> Result<String> {
    let metadata = path.metadata().map_err(|error| Failure::file(path, error))?;
    let mode = metadata.permissions().mode() & 0o777;
    if mode & 0o077 != 0 {
        let path_word = shell_word(path.display());
        return Err(Failure::file(
            path,
            format!("this key is open to other users (mode {mode:o}); run: chmod 600 {path_word}"),
        ));
    }
    read_text(path)
}

/// Undoes what editors, Windows and pasting do to a text file, keeping each line's number.
pub fn decode_text(path: &Path, bytes: &[u8]) -> Result<String> {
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
        at_line(path, line_of(bytes, error.valid_up_to()), "not UTF-8; save the file as UTF-8")
    })
}

fn utf16(path: &Path, bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units)
        .map_err(|_| Failure::file(path, "not valid UTF-16; save the file as UTF-8"))
}

pub fn line_of(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

pub fn at_line(path: &Path, line: usize, problem: impl std::fmt::Display) -> Failure {
    Failure::refused("bad_file", format!("{}:{line}: {problem}", path.display()))
}

/// The directory that holds `path`.
pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file that has been composed but not yet written.
pub struct NewFile {
    pub path: PathBuf,
    contents: String,
    mode: u32,
}

impl NewFile {
    pub fn public(path: PathBuf, contents: String) -> Self {
        Self { path, contents, mode: 0o644 }
    }

    pub fn secret(path: PathBuf, contents: String) -> Self {
        Self { path, contents, mode: 0o600 }
    }

    /// Replaces the file atomically and durably. A secret is private from its first byte.
    pub fn write(&self) -> Result<()> {
        self.try_write().map_err(|error| Failure::file(&self.path, error))
    }

    fn try_write(&self) -> io::Result<()> {
        let directory = directory_of(&self.path);
        if self.path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("not a regular file"));
        }
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(self.mode))
            .tempfile_in(directory)?;
        file.write_all(self.contents.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        File::open(directory)?.sync_all()
    }
}

/// Writes all of `files`, or none if one of them exists or cannot be written.
pub fn create_all(files: &[NewFile]) -> Result<()> {
    if let Some(file) = files.iter().find(|file| file.path.exists()) {
        return Err(Failure::file(
            &file.path,
            "already exists and was left alone; move it away or choose another place",
        ));
    }
    files.iter().try_for_each(NewFile::write).inspect_err(|_| remove_all(files))
}

/// Undoes [`create_all`].
pub fn remove_all(files: &[NewFile]) {
    for file in files {
        let _ = std::fs::remove_file(&file.path);
    }
}
