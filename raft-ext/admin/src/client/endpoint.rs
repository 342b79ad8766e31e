//! Hosts and ports as people write them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use raft_ext_core::{Address, MemberId};

use crate::failure::{Failure, Result};

/// A host name, an IPv4 address, or an IPv6 address without its brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host(String);

impl Host {
    /// 127.0.0.1.
    pub fn loopback() -> Self {
        Self("127.0.0.1".to_owned())
    }

    /// Its one spelling.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it is written as a loopback address, or as `localhost`. Nothing is resolved.
    pub fn is_loopback(&self) -> bool {
        self.0 == "localhost" || self.0.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Whether it is `0.0.0.0` or `::`, which can be listened on and not reached.
    pub fn is_wildcard(&self) -> bool {
        self.0.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }
}

impl FromStr for Host {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(ip) = bare.parse::<IpAddr>() {
            return Ok(Self(ip.to_string()));
        }
        match rustls::pki_types::DnsName::try_from(text) {
            Ok(_) => Ok(Self(text.to_ascii_lowercase())),
            Err(_) => Err(Failure::usage(format!("{text:?} is not a host name or an IP address"))),
        }
    }
}

/// A host and a port, written `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// The host.
    pub host: Host,
    /// The port.
    pub port: u16,
}

impl Endpoint {
    /// Where member `id` is reached unless the operator says otherwise: by commands on port
    /// `base_port + 2 * id`, and by its peers on the next. `None` if there are no such ports.
    pub fn of_member(id: MemberId, host: &Host, base_port: u16) -> Option<[Self; 2]> {
        let port = u16::try_from(id.0).ok()?.checked_mul(2)?.checked_add(base_port)?;
        Some([port, port.checked_add(1)?].map(|port| Self { host: host.clone(), port }))
    }

    /// The same as an address for the registry, unless it is too long for one.
    pub fn to_address(&self) -> Result<Address> {
        Ok(self.to_string().parse()?)
    }
}

impl FromStr for Endpoint {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let malformed = || {
            Failure::usage(format!(
                "{text:?} is not an address; write HOST:PORT, as in db1.example.com:7002, 10.0.0.1:7002 or [::1]:7002"
            ))
        };
        let (host, port) = text.rsplit_once(':').ok_or_else(malformed)?;
        // Without brackets, the last group of an IPv6 address would be taken for the port.
        if host.parse::<Ipv6Addr>().is_ok() {
            return Err(malformed());
        }
        let port = port.trim().parse().ok().filter(|&port| port != 0).ok_or_else(malformed)?;
        Ok(Self { host: host.parse().map_err(|_| malformed())?, port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.as_str() {
            ipv6 if ipv6.contains(':') => write!(f, "[{ipv6}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_endpoint_has_one_spelling() {
        for (typed, spelt) in
            [(" DB1.example.com:80 ", "db1.example.com:80"), ("[0:0::1]:7002", "[::1]:7002")]
        {
            assert_eq!(typed.parse::<Endpoint>().unwrap().to_string(), spelt);
        }
    }

    #[test]
    fn ambiguous_endpoints_are_refused() {
        for typed in [
            "db1",
            "::1:7002",
            "http://db1:80",
            "db1:0",
            "db1:65536",
            ":80",
            "a b:80",
            "10.0.0.256:80",
        ] {
            assert!(typed.parse::<Endpoint>().is_err(), "{typed}");
        }
    }
}
