//! Where a member may listen.

use std::net::{SocketAddr, ToSocketAddrs};

use raft_ext::admin::Failure;
use raft_ext::admin::client::Endpoint;

use crate::Result;
use crate::config::NodeConfig;

/// Resolves an address to listen on, and refuses to expose it without TLS unless told to.
pub(super) fn guarded(node: &NodeConfig, setting: &str, endpoint: &Endpoint) -> Result<SocketAddr> {
    let unresolved = |problem: &dyn std::fmt::Display| {
        Failure::refused("listen", format!("cannot resolve {setting} {endpoint}: {problem}"))
    };
    let mut addresses = (endpoint.host.as_str(), endpoint.port)
        .to_socket_addrs()
        .map_err(|error| unresolved(&error))?;
    let address = addresses.next().ok_or_else(|| unresolved(&"it has no address"))?;
    if address.ip().is_loopback() || node.tls.is_some() || node.allow_plaintext {
        return Ok(address);
    }
    let message = format!(
        "{setting} would listen on {endpoint}, beyond loopback, without TLS; set `tls` (`init --tls` makes certificates), \
         or pass --allow-plaintext if everyone on that network is trusted"
    );
    Err(Failure::refused("plaintext", message))
}

/// What to tell the operator if a host name, which is meant for other hosts, has led to loopback.
/// Debian maps a host's own name to 127.0.1.1. Listening more widely than told is not for the
/// member to decide, so it only says how: with `setting`.
pub(super) fn loopback_warning(
    setting: &str,
    endpoint: &Endpoint,
    address: SocketAddr,
) -> Option<String> {
    (address.ip().is_loopback() && !endpoint.host.is_loopback()).then(|| {
        format!(
            "{endpoint} leads to {address} on this host, so no other host can reach that port; \
             set {setting} = \"0.0.0.0:{}\", or correct /etc/hosts",
            endpoint.port
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_that_leads_to_loopback_is_pointed_out() {
        let warning = |endpoint: &str, address: &str| {
            loopback_warning("peer_listen", &endpoint.parse().unwrap(), address.parse().unwrap())
        };
        let told = warning("db1:7003", "127.0.1.1:7003").unwrap();
        assert!(told.contains("127.0.1.1") && told.contains("peer_listen = \"0.0.0.0:7003\""));
        assert_eq!(warning("db1:7003", "192.0.2.1:7003"), None);
        assert_eq!(warning("localhost:7003", "127.0.0.1:7003"), None);
        assert_eq!(warning("127.0.1.1:7003", "127.0.1.1:7003"), None);
    }

    #[test]
    fn listening_beyond_loopback_needs_tls_or_consent() {
        let check = |address: &str, more: &str| {
            let text = format!(
                "cluster = '00000000000000ab'\nid = 1\nzone = 'a'\ndata_dir = 'd'\noperators = 'o'\n\
                 client_address = '{address}'\npeer_address = '127.0.0.1:2'\n{more}"
            );
            let node = NodeConfig::parse("node.toml".as_ref(), text.as_bytes()).unwrap();
            guarded(&node, "client_address", &node.client_address.0).is_ok()
        };
        assert!(check("127.0.0.1:1", "") && check("[::1]:1", ""));
        assert!(!check("0.0.0.0:1", "") && !check("[::]:1", ""));
        assert!(check("0.0.0.0:1", "allow_plaintext = true"));
        assert!(check("0.0.0.0:1", "tls = { ca = 'a', certificate = 'b', key = 'c' }"));
    }
}
