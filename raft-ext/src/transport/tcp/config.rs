//! The TCP transport's settings, and what makes them unfit to start with.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::time::Duration;

#[cfg(feature = "tls")]
use super::{TlsConfig, TlsError};
use crate::{Address, ClusterId, MemberId, MemberInfo};

/// Settings of a [`TcpTransport`](super::TcpTransport).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TcpConfig {
    /// Callers from any other cluster are refused.
    pub cluster: ClusterId,
    /// This member.
    pub id: MemberId,
    /// The `host:port` at which others reach this member. Those it calls answer there if they
    /// know no address for it, or if the one they know fails.
    pub advertise: Address,
    /// The `host:port` to listen on, if not the advertised one.
    pub listen: Option<String>,
    /// Members that are dialled here and nowhere else, whatever address they are known by: through
    /// a tunnel, say, or because one has moved while no quorum is left to record it.
    pub routes: BTreeMap<MemberId, Address>,
    /// Allows listening and dialling beyond loopback without TLS. Anyone who can reach the port
    /// can then pose as any member. Off by default.
    pub allow_plaintext: bool,
    /// Mutual TLS. Either all members use it or none.
    #[cfg(feature = "tls")]
    pub tls: Option<TlsConfig>,
    /// How long connecting, a handshake, a stalled write or a peer's silence may last: 5 s by
    /// default. A snapshot may stall six times as long, and is resumed after a break of up to sixty
    /// times as long. Use one value on all members.
    pub timeout: Duration,
    /// The most inbound connections: 256 by default. Each peer needs up to three.
    pub max_connections: usize,
    /// The most bytes waiting on one connection to a peer, past which envelopes are dropped:
    /// 64 MiB by default. Keep it well above the driver's `max_inflight_bytes`.
    pub max_queued_bytes: usize,
}

impl TcpConfig {
    /// The defaults for `member`, which listens on the address it advertises.
    pub fn new(cluster: ClusterId, member: &MemberInfo) -> Self {
        Self {
            cluster,
            id: member.id,
            advertise: member.address.clone(),
            listen: None,
            routes: BTreeMap::new(),
            allow_plaintext: false,
            #[cfg(feature = "tls")]
            tls: None,
            timeout: Duration::from_secs(5),
            max_connections: 256,
            max_queued_bytes: 64 << 20,
        }
    }

    /// Checks before binding, so that a refused port is never open, even for a moment.
    pub(super) fn bind(&self) -> Result<TcpListener, BindError> {
        let resolved = self.listen_address().to_socket_addrs();
        let addresses: Vec<_> = resolved.map_err(|e| self.cannot_listen(e))?.collect();
        addresses.iter().try_for_each(|&a| self.check(a))?;
        TcpListener::bind(&addresses[..]).map_err(|e| self.cannot_listen(e))
    }

    pub(super) fn check(&self, address: SocketAddr) -> Result<(), BindError> {
        if !(MIN_TIMEOUT..=MAX_TIMEOUT).contains(&self.timeout) {
            return Err(BindError::Setting("timeout must be from 10 ms to 1 hour"));
        }
        if self.max_connections == 0 {
            return Err(BindError::Setting("max_connections must be at least 1"));
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            tls.check_identity(self.cluster, self.id)?;
        }
        if !self.permits(address) {
            return Err(BindError::Plaintext { address });
        }
        Ok(())
    }

    /// Whether traffic may flow to or from `address`.
    pub(super) fn permits(&self, address: SocketAddr) -> bool {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return true;
        }
        self.allow_plaintext || address.ip().to_canonical().is_loopback()
    }

    /// Whether the name that is meant for other hosts has led to loopback here. Debian maps a
    /// host's own name to 127.0.1.1.
    pub(super) fn is_local_by_accident(&self, listening: SocketAddr) -> bool {
        let name = self.advertise.as_str();
        let is_meant = self.listen.is_some()
            || name.parse::<SocketAddr>().is_ok()
            || name.to_ascii_lowercase().starts_with("localhost:");
        !is_meant && listening.ip().to_canonical().is_loopback()
    }

    pub(super) fn cannot_listen(&self, source: io::Error) -> BindError {
        let address = self.listen_address().to_owned();
        BindError::Listen { address, source }
    }

    /// How often an end of a connection shows that it is alive. Several signs fit in a time-out.
    pub(super) fn pulse(&self) -> Duration {
        self.timeout / 5
    }

    /// A snapshot waits on disks at both ends, so it is given longer than a message.
    pub(super) fn snapshot_timeout(&self) -> Duration {
        self.timeout * 6
    }

    /// How long both ends of a snapshot transfer wait for a broken link to mend.
    pub(super) fn resume_timeout(&self) -> Duration {
        self.timeout * 60
    }

    fn listen_address(&self) -> &str {
        self.listen.as_deref().unwrap_or(self.advertise.as_str())
    }
}

const MIN_TIMEOUT: Duration = Duration::from_millis(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// Why a [`TcpTransport`](super::TcpTransport) could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// The port could not be opened.
    #[error(
        "cannot listen for peers on {address}: {source}; \
         use a host:port of this machine that nothing else listens on"
    )]
    Listen {
        /// The address as configured.
        address: String,
        /// What the system said.
        source: io::Error,
    },
    /// The port would be open to the network with no authentication.
    #[error(
        "refusing to listen for peers on {address} without TLS, since anyone who reaches it \
         could pose as a member; set up TLS, or allow plaintext explicitly"
    )]
    Plaintext {
        /// The address that is not a loopback one.
        address: SocketAddr,
    },
    /// A setting is out of range.
    #[error("{0}")]
    Setting(&'static str),
    /// The certificate is not fit for this member.
    #[cfg(feature = "tls")]
    #[error(transparent)]
    Tls(#[from] TlsError),
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config() -> TcpConfig {
        let (zone, address) = ("a".parse().unwrap(), "localhost:1".parse().unwrap());
        TcpConfig::new(ClusterId(1), &MemberInfo::new(MemberId(1), zone, address))
    }

    #[test]
    fn plaintext_stays_on_loopback_unless_allowed() {
        let mut config = config();
        for local in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(config.check(local.parse().unwrap()).is_ok(), "{local}");
        }
        for open in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            let address = open.parse().unwrap();
            config.allow_plaintext = false;
            let refusal = config.check(address);
            assert!(matches!(refusal, Err(BindError::Plaintext { .. })), "{open}");
            config.allow_plaintext = true;
            assert!(config.check(address).is_ok(), "{open}");
        }
    }

    #[test]
    fn only_a_host_name_leads_to_loopback_by_accident() {
        let is_accident = |advertise: &str, listening: &str| {
            let config = TcpConfig { advertise: advertise.parse().unwrap(), ..config() };
            config.is_local_by_accident(listening.parse().unwrap())
        };
        assert!(is_accident("db1:1", "127.0.1.1:1") && is_accident("db1:1", "[::1]:1"));
        assert!(!is_accident("db1:1", "192.0.2.1:1"));
        assert!(!is_accident("localhost:1", "127.0.0.1:1"));
        assert!(!is_accident("127.0.1.1:1", "127.0.1.1:1"));
    }

    #[test]
    fn settings_that_could_never_work_are_refused() {
        let changes: [fn(&mut TcpConfig); 3] = [
            |config| config.timeout = Duration::ZERO,
            |config| config.timeout = Duration::MAX,
            |config| config.max_connections = 0,
        ];
        for change in changes {
            let mut config = config();
            change(&mut config);
            let refusal = config.check("127.0.0.1:1".parse().unwrap());
            assert!(matches!(refusal, Err(BindError::Setting(_))));
        }
    }
}
