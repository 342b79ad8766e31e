//! TOML whose every complaint names the file and the line.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml_edit::{ArrayOfTables, DocumentMut};

use super::NewFile;
use super::read::{decode_text, fault_at, read_text};
use crate::external::External;
use crate::failure::{Failure, Result};

/// The format of the tools' own TOML files.
pub(crate) const FORMAT: u64 = 1;

/// The longest time that a setting can give: a day.
pub(crate) const MAX_MILLISECONDS: u64 = 86_400_000;

/// What the paths in the file at `path` are relative to.
pub(crate) fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

/// The text of a TOML file, kept so that a complaint can name its line.
#[derive(derive_more::Debug)]
#[debug("TomlFile({path:?})")]
pub struct TomlFile<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> TomlFile<'a> {
    /// Takes `bytes` as the contents of the file at `path`.
    pub fn new(path: &'a Path, bytes: &[u8]) -> Result<Self> {
        Ok(Self { path, text: decode_text(path, bytes)? })
    }

    /// Reads the file as a `T`, unless its key `format` has another value than `format`.
    pub fn parse<T: DeserializeOwned>(&self, format: u64) -> Result<T> {
        #[derive(Deserialize)]
        struct Versioned {
            format: Option<Spanned<u64>>,
        }
        // The format comes first: a newer file's unknown keys are not the cause of its refusal.
        if let Some(found) = self.deserialize::<Versioned>()?.format
            && *found.get_ref() != format
        {
            let problem = format!(
                "this build reads format {format}, not {found}; use the build that wrote the file"
            );
            return Err(self.complain(&found, problem));
        }
        self.deserialize()
    }

    /// A failure that names the line of the value that it is `about`.
    pub fn complain<T>(&self, about: &Spanned<T>, problem: impl Display) -> Failure {
        fault_at(self.path, self.text.as_bytes(), about.span().start, problem)
    }

    /// Refuses the first of `values` that repeats an earlier one. `what` says what each is.
    pub fn check_distinct<'v, T: PartialEq + Display + 'v>(
        &self,
        what: &str,
        values: impl Iterator<Item = &'v Spanned<T>>,
    ) -> Result<()> {
        let mut seen = Vec::new();
        for value in values {
            if seen.contains(&value.get_ref()) {
                return Err(self.complain(value, format!("{what} {value} is listed twice")));
            }
            seen.push(value.get_ref());
        }
        Ok(())
    }

    pub(crate) fn within(&self, number: &Spanned<i64>, min: u64, max: u64) -> Result<u64> {
        let within = u64::try_from(*number.get_ref()).ok().filter(|n| (min..=max).contains(n));
        let problem = || format!("{number} is out of range; give a number from {min} to {max}");
        within.ok_or_else(|| self.complain(number, problem()))
    }

    pub(crate) fn milliseconds(&self, number: Option<&Spanned<i64>>) -> Result<Option<Duration>> {
        let time = |number| self.within(number, 1, MAX_MILLISECONDS).map(Duration::from_millis);
        number.map(time).transpose()
    }

    /// A program and its arguments, to run in `directory`. The arguments are taken as they are.
    pub(crate) fn command(
        &self,
        directory: &Path,
        words: &Spanned<Vec<String>>,
        timeout: Duration,
    ) -> Result<External> {
        match &words.get_ref()[..] {
            [program, arguments @ ..] if !program.trim().is_empty() => Ok(External {
                directory: directory.to_owned(),
                program: program.trim().to_owned(),
                arguments: arguments.to_vec(),
                timeout,
            }),
            _ => Err(self.complain(words, "name a program, and then each of its arguments")),
        }
    }

    fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            // Text that was pasted from a page has these, and no editor shows them.
            let problem = match self.text.get(error.span().unwrap_or_default()) {
                Some(text) if text.contains('\u{a0}') => {
                    "a no-break space; type a plain one in its place"
                }
                _ => error.message(),
            };
            fault_at(self.path, self.text.as_bytes(), offset, problem)
        })
    }
}

/// The file at `path` with its `[[name]]` tables changed by `edit`, and its comments kept.
pub(crate) fn edit_tables(
    path: &Path,
    name: &str,
    edit: impl FnOnce(&mut ArrayOfTables),
) -> Result<NewFile> {
    let mut document: DocumentMut =
        read_text(path)?.parse().map_err(|error| Failure::file(path, error))?;
    let tables = document.remove(name).and_then(|item| item.into_array_of_tables().ok());
    let mut tables = tables.unwrap_or_default();
    edit(&mut tables);
    document.insert(name, tables.into());
    Ok(NewFile::public(path.to_owned(), document.to_string()))
}
