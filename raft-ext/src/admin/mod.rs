//! The operator's tools: all of [`raft_ext_admin`], and what joins it to the driver.
//!
//! With the `driver` feature, a `driver::Handle` is a `server::LocalMember`, its `Metrics` make a
//! [`Report`], its errors make a [`Failure`], and `cli::BackupArgs` reads its backups.

#[cfg(all(feature = "driver", feature = "admin-cli"))]
pub mod cli;
#[cfg(all(feature = "driver", feature = "admin-server"))]
mod member;
#[cfg(feature = "driver")]
mod report;

#[doc(inline)]
pub use raft_ext_admin::*;

#[cfg(feature = "driver")]
impl From<crate::driver::Error> for Failure {
    fn from(error: crate::driver::Error) -> Self {
        let kind = if error.is_unknown() {
            FailureKind::Unknown
        } else if error.is_transient() {
            FailureKind::Transient
        } else {
            FailureKind::Refused
        };
        Self::new(kind, error.code(), error)
    }
}
