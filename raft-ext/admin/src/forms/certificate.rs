//! How long a member's certificate has left.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::text::{timestamp, unix_seconds};

/// The end of a member's certificate. Links that are open outlive it, so nothing else shows that it
/// has passed until a link has to be made anew.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CertificateView {
    /// In RFC 3339.
    pub expires_at: String,
    /// By the member's clock. It is negative once the certificate has expired.
    pub seconds_left: i64,
}

impl CertificateView {
    /// How long before its end a certificate is due for renewal.
    const NOTICE: Duration = Duration::from_secs(14 * 24 * 60 * 60);

    /// The form of a certificate that ends at `expiry`, as of `now`.
    pub(crate) fn new(expiry: SystemTime, now: SystemTime) -> Self {
        let (expiry, now) = (unix_seconds(expiry), unix_seconds(now));
        Self { expires_at: timestamp(expiry), seconds_left: expiry.wrapping_sub(now) as i64 }
    }

    /// Whether it has less than [`NOTICE`](Self::NOTICE) left, or has expired.
    pub(crate) fn is_due(&self) -> bool {
        self.seconds_left < Self::NOTICE.as_secs() as i64
    }
}
