//! A claim in an object of an S3-compatible store, changed by conditional writes.
//!
//! The object holds the line that a new claim file does. A swap reads it, compares the value, and
//! writes with `If-Match` on the ETag that it has read, or with `If-None-Match: *`.
//!
//! `object_store` repeats a write after a 5xx, or a connection that closed with no answer. If the
//! first had been made, the second fails its condition, and the swap says `false`. The caller then
//! reads its own change, and goes on from there.
//!
//! Its site is its bucket and key. The endpoint is left out, since signers may reach one store by
//! different addresses. So a copy under the same name in another store is found out only by marks.

use std::fmt::Display;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, S3ConditionalPut};
use object_store::path::Path;
use object_store::{
    BackoffConfig, Certificate, ClientConfigKey, ClientOptions, Error, ObjectStore, ObjectStoreExt,
    PutMode, RetryConfig, UpdateVersion,
};
use raft_ext_core::{Claim, ClaimSite};
use sha2::{Digest, Sha256};

use super::place::ObjectUrl;
use super::{ClaimStore, compares_nothing, from_line, to_line};
use crate::failure::{BoxError, Failure, Result};
use crate::text::plain_line;

/// Several times the largest claim.
const MAX_BYTES: u64 = 16 << 20;
/// How often a write may be refused although the value is the one expected. S3 does that to writes
/// that overlap, and an encrypted object gets a new ETag when the same value is written again.
const MAX_WRITES: usize = 4;
/// Formed as an ETag is, and that of no object.
const WRONG_ETAG: &str = "\"00000000000000000000000000000000\"";

pub(super) struct ObjectClaim {
    url: ObjectUrl,
    timeout: Duration,
    /// It keeps credentials, and no connection. So each call can have a runtime of its own.
    client: OnceLock<AmazonS3>,
    /// Set once the store has been seen to refuse a write. Some ignore `If-Match` in silence.
    has_refused: OnceLock<()>,
}

struct Found {
    line: Bytes,
    value: Bytes,
    etag: Option<String>,
}

impl ClaimStore for ObjectClaim {
    fn read(&self) -> Result<Option<Bytes>> {
        Ok(self.get()?.map(|found| found.value))
    }

    fn swap(&self, expected: Option<&[u8]>, new: &[u8]) -> Result<bool> {
        let claim = Claim::decode(Bytes::copy_from_slice(new)).map_err(|why| self.fault(why))?;
        let line = Bytes::from(to_line(&claim.stored_at(self.site()).encode()));
        for _ in 0..MAX_WRITES {
            let found = self.get()?;
            if found.as_ref().map(|found| &found.value[..]) != expected {
                return Ok(false);
            }
            found.iter().try_for_each(|found| self.check_refuses(found))?;
            let mode = found.map_or(PutMode::Create, |found| if_match(found.etag));
            if self.put(line.clone(), mode)? {
                return Ok(true);
            }
        }
        Err(self.fault("it refuses writes whose condition holds; see that it has the bucket, and that no proxy alters ETags"))
    }

    /// A store checks the right to write before it checks the condition.
    fn rehearse(&self, _: &[u8]) -> Result<()> {
        self.get()?.iter().try_for_each(|found| self.check_refuses(found))
    }
}

fn if_match(e_tag: Option<String>) -> PutMode {
    PutMode::Update(UpdateVersion { e_tag, version: None })
}

impl ObjectClaim {
    pub fn new(url: ObjectUrl, timeout: Duration) -> Self {
        Self { url, timeout, client: OnceLock::new(), has_refused: OnceLock::new() }
    }

    fn site(&self) -> ClaimSite {
        let digest = Sha256::digest(self.url.to_string());
        ClaimSite::new(u64::from_be_bytes(std::array::from_fn(|n| digest[n])), None)
    }

    fn check_refuses(&self, found: &Found) -> Result<()> {
        let wrong = || if_match(Some(WRONG_ETAG.to_owned()));
        if self.has_refused.get().is_none() && self.put(found.line.clone(), wrong())? {
            return Err(compares_nothing());
        }
        self.has_refused.get_or_init(|| ());
        Ok(())
    }

    fn get(&self) -> Result<Option<Found>> {
        self.call(async |client, key| {
            let object = match client.get(key).await {
                // Both are a 404, and only its body tells a missing bucket from a missing key.
                Err(Error::NotFound { source, .. }) => {
                    let has_bucket = !source.to_string().contains("NoSuchBucket");
                    let problem = "there is no such bucket; check its name and the endpoint";
                    return if has_bucket { Ok(None) } else { Err(problem.into()) };
                }
                object => object?,
            };
            if object.meta.size > MAX_BYTES {
                return Err("it is too large for a claim; is it the right object?".into());
            }
            let etag = object.meta.e_tag.clone();
            let line = object.bytes().await?;
            let value = Claim::decode(from_line(&line)?)?.found_at(self.site()).encode();
            Ok(Some(Found { line, value, etag }))
        })
    }

    /// Says whether the condition held.
    fn put(&self, line: Bytes, mode: PutMode) -> Result<bool> {
        self.call(async |client, key| match client.put_opts(key, line.into(), mode.into()).await {
            Ok(_) => Ok(true),
            Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        })
    }

    fn call<T>(
        &self,
        work: impl AsyncFnOnce(&AmazonS3, &Path) -> Result<T, BoxError>,
    ) -> Result<T> {
        let call = || {
            let client = match self.client.get() {
                Some(client) => client,
                None => self.connect().map(|client| self.client.get_or_init(|| client))?,
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(work(client, &Path::parse(&self.url.key)?))
        };
        call().map_err(|error| self.fault(with_cause(&*error)))
    }

    /// A request and its repeats end within the time-out, so that its own error is what is told.
    fn connect(&self) -> Result<AmazonS3, BoxError> {
        // `reqwest` uses the process's provider. One that the program has chosen stays.
        #[allow(deprecated, reason = "`ring` lacks post-quantum key exchange")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut options =
            ClientOptions::new().with_timeout(self.timeout / 2).with_pool_max_idle_per_host(0);
        if let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
            let roots = Certificate::from_pem_bundle(&crate::files::read(path.as_ref())?)?;
            options = roots.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        let backoff = BackoffConfig { max_backoff: self.timeout / 10, ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 3, retry_timeout: self.timeout / 4 };
        let builder = with_environment(AmazonS3Builder::new().with_client_options(options));
        let builder = builder.with_bucket_name(&self.url.bucket).with_retry(retry);
        Ok(builder.with_conditional_put(S3ConditionalPut::ETagMatch).build()?)
    }

    fn fault(&self, problem: impl Display) -> Failure {
        Failure::refused("object_store", plain_line(&format!("{}: {problem}", self.url)))
    }
}

/// As `AmazonS3Builder::from_env`, which cannot be given options. Like AWS's own tools, it passes
/// over an empty variable, and takes an endpoint that begins with `http://` at its word.
fn with_environment(mut builder: AmazonS3Builder) -> AmazonS3Builder {
    for (name, value) in std::env::vars_os() {
        if let Some(name) = name.to_str().filter(|name| name.starts_with("AWS_"))
            && let Ok(key) = name.to_ascii_lowercase().parse()
            && let Some(value) = value.to_str().map(str::trim).filter(|value| !value.is_empty())
        {
            builder = builder.with_config(key, value);
        }
    }
    let setting = |key| builder.get_config_value(&key);
    let endpoint = setting(Key::S3Endpoint).or_else(|| setting(Key::Endpoint));
    if !endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
        return builder;
    }
    // With a key at hand nothing needs TLS, and a host that has no roots would fail to load them.
    let needs_no_roots = setting(Key::AccessKeyId).is_some().to_string();
    builder
        .with_allow_http(true)
        .with_config(Key::Client(ClientConfigKey::NoSystemCertificates), needs_no_roots)
}

/// The text of a failed request stops short of why, such as a certificate that is not trusted.
fn with_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let last = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    let (text, cause) = (error.to_string(), last.to_string());
    if text.contains(&cause) { text } else { format!("{text} ({cause})") }
}
