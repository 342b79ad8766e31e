//! Reading the files that people edit, and writing files whole or not at all.
//!
//! The tools treat their own files so. Use the same calls for a member's configuration, and an
//! operator meets one set of rules. Files are kept private only on Unix.

mod draft;
mod read;
mod toml_file;
mod write;

pub use draft::Draft;
#[cfg(unix)]
pub(crate) use draft::give_away;
pub(crate) use draft::{behind_links, parent, sync_directory};
pub(crate) use read::{decode_text, read_open};
pub use read::{read, read_secret, read_text};
pub use toml_file::TomlFile;
pub(crate) use toml_file::{FORMAT, MAX_MILLISECONDS, directory_of, edit_tables};
pub use write::NewFile;
