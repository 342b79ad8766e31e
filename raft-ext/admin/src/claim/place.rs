//! Where `client.toml` says that the claim is.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use toml::Spanned;

use super::command::CommandClaim;
use super::file::FileClaim;
use super::{ClaimStore, Impatient};
use crate::external::External;
use crate::failure::Result;
use crate::files::TomlFile;
use crate::forms::plain::Field;
use crate::text::plain_line;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// Long enough to wait for an older signer's lock, and then for a slow disk.
const FILE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    File(PathBuf),
    Command(External),
    #[cfg(feature = "s3")]
    Object(ObjectUrl, Duration),
}

/// `s3://BUCKET/KEY`. The key is taken as it stands, as AWS's own tools take it.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("s3://{bucket}/{key}")]
pub(crate) struct ObjectUrl {
    pub bucket: String,
    pub key: String,
}

impl ObjectUrl {
    fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://")?;
        let (bucket, key) = rest.split_once('/')?;
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let is_part = |part: &str| !["", ".", ".."].contains(&part) && plain_line(part) == part;
        let is_bucket = is_part(bucket) && bucket.chars().all(is_in_name);
        (scheme.eq_ignore_ascii_case("s3") && is_bucket && key.split('/').all(is_part))
            .then(|| Self { bucket: bucket.to_owned(), key: key.to_owned() })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { file = \"claim\" }")]
pub(crate) struct PlaceForm {
    file: Option<Field<PathBuf>>,
    url: Option<Spanned<String>>,
    command: Option<Spanned<Vec<String>>>,
    timeout_ms: Option<Spanned<i64>>,
}

impl Place {
    pub fn parse(file: &TomlFile<'_>, directory: &Path, form: &Spanned<PlaceForm>) -> Result<Self> {
        let PlaceForm { file: path, url, command, timeout_ms } = form.get_ref();
        let timeout = file.milliseconds(timeout_ms.as_ref())?.unwrap_or(DEFAULT_TIMEOUT);
        match (path, url, command) {
            (Some(path), None, None) if timeout_ms.is_none() => {
                Ok(Self::File(directory.join(&path.0)))
            }
            (None, Some(url), None) => match ObjectUrl::parse(url.get_ref()) {
                None => Err(file.complain(
                    url,
                    "write s3://BUCKET/KEY, and put any endpoint in AWS_ENDPOINT_URL",
                )),
                #[cfg(feature = "s3")]
                Some(url) => Ok(Self::Object(url, timeout)),
                #[cfg(not(feature = "s3"))]
                Some(_) => Err(file
                    .complain(url, "this program was built without raft-ext's feature `admin-s3`")),
            },
            (None, None, Some(words)) => {
                Ok(Self::Command(file.command(directory, words, timeout)?))
            }
            _ => Err(file
                .complain(form, "give either `file`, or `url` or `command` and any `timeout_ms`")),
        }
    }

    /// It contacts nothing yet. No call of the store takes longer than its time-out.
    pub fn open(&self) -> Arc<dyn ClaimStore> {
        match self.clone() {
            Self::File(path) => {
                let name = path.display().to_string();
                Arc::new(Impatient { name, store: Arc::new(FileClaim(path)), limit: FILE_TIMEOUT })
            }
            Self::Command(command) => Arc::new(CommandClaim(command)),
            #[cfg(feature = "s3")]
            Self::Object(url, limit) => {
                let name = url.to_string();
                let store = Arc::new(super::object::ObjectClaim::new(url, limit));
                Arc::new(Impatient { name, store, limit })
            }
        }
    }

    pub fn describe(&self) -> Value {
        match self {
            Self::File(path) => json!({ "file": path.display().to_string() }),
            Self::Command(command) => command.describe(),
            #[cfg(feature = "s3")]
            Self::Object(url, timeout) => {
                json!({ "url": url.to_string(), "timeout_ms": timeout.as_millis() as u64 })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_one_object_or_is_refused() {
        let url = ObjectUrl::parse(" S3://my-bucket/prod/a b%20c ").unwrap();
        assert_eq!((&*url.bucket, &*url.key), ("my-bucket", "prod/a b%20c"));
        for rest in ["b", "b/", "/k", "b//k", "b/../k", "host:9000/b/k", "user@b/k", "b/k\u{1b}k"] {
            assert_eq!(ObjectUrl::parse(&format!("s3://{rest}")), None, "{rest}");
        }
        assert_eq!(ObjectUrl::parse("https://b/k"), None);
    }
}
