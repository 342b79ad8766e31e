//! All that an autopilot reads from its files. It reads them again for every rehearsal, so that
//! what is proved is what a restart would find, over connections that are new.

use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::path::Path;
use std::time::Duration;

use raft_ext_core::autopilot::Settings;
use raft_ext_core::{MemberId, Zone};
use serde_json::json;

use super::AutopilotFile;
use crate::client::Client;
use crate::failure::Result;
use crate::keys::OperatorKey;

/// A member that is lost in the middle of a request must not hold up the next attempt for long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Where the files come from.
pub(crate) trait Source: Send + 'static {
    /// Reads `autopilot.toml`.
    fn file(&self) -> Result<AutopilotFile>;

    /// Reads `client.toml`, and the certificates that it names.
    fn connect(&self, path: &Path) -> Result<Client>;

    /// Whether an operator has asked, since the last call, for `autopilot.toml` to be read again.
    fn is_reload_wanted(&self) -> bool;
}

pub(super) struct Kit {
    pub file: AutopilotFile,
    pub client: Client,
    pub key: OperatorKey,
}

impl Kit {
    pub fn load(source: &dyn Source, file: AutopilotFile) -> Result<Self> {
        let client = source.connect(&file.client)?.with_timeout(REQUEST_TIMEOUT);
        client.claim()?;
        let key = OperatorKey::load(client.file().program(), &file.key)?;
        Ok(Self { file, client, key })
    }

    pub fn settings(&self) -> Settings {
        let mut settings = Settings::new(self.key.name(), self.key.secret_key());
        settings.grace = self.file.grace;
        settings.promote_after = self.file.promote.then_some(self.file.promote_after);
        settings.fences = self.file.fence.is_some();
        settings.relies_on = self.file.relies_on.clone();
        settings
    }

    pub fn has_settings_of(&self, other: &Self) -> bool {
        let of = |kit: &Self| (json!(kit.file), kit.key.name().to_owned(), kit.key.operator().key);
        of(self) == of(other)
    }

    /// The zones of the members on this very host, which the autopilot would not outlive. A cluster
    /// that is all on one host is a trial, and its zones are make-believe.
    pub fn zones_on_this_host(&self, members: &[(MemberId, Zone)]) -> Vec<Zone> {
        let is_here = |id| {
            let found = self.client.remote(id).ok()?.endpoint().to_string().to_socket_addrs();
            Some(found.ok()?.any(|address| is_own(address.ip())))
        };
        let placed: Vec<_> = members.iter().map(|(id, zone)| (is_here(*id), zone)).collect();
        let is_spread = placed.iter().any(|(here, _)| *here == Some(false));
        let own = placed.into_iter().filter(|(here, _)| is_spread && *here == Some(true));
        own.map(|(_, zone)| zone.clone()).collect()
    }
}

/// Connecting a datagram socket sends nothing, and picks the address that this host would send from.
fn is_own(address: IpAddr) -> bool {
    let source = || {
        let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        socket.connect((address, 9))?;
        socket.local_addr()
    };
    address.is_loopback() || source().is_ok_and(|source| source.ip() == address)
}
