//! Hosts and ports as people write them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

/// A host name, an IPv4 address, or an IPv6 address without its brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host(String);

impl Host {
    pub fn loopback() -> Self {
        Self("127.0.0.1".to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_loopback(&self) -> bool {
        self.0 == "localhost" || self.0.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(ip) = bare.parse::<IpAddr>() {
            return Ok(Self(ip.to_string()));
        }
        match rustls::pki_types::DnsName::try_from(text) {
            Ok(_) => Ok(Self(text.to_ascii_lowercase())),
            Err(_) => Err(format!("{text:?} is not a host name or an IP address")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// Member `id`'s usual endpoints for clients and for peers, if those ports exist.
    pub fn of_member(id: u64, host: &Host, base_port: u16) -> Option<[Self; 2]> {
        let port = u16::try_from(id).ok()?.checked_mul(2)?.checked_add(base_port)?;
        Some([port, port.checked_add(1)?].map(|port| Self { host: host.clone(), port }))
    }

    pub fn to_address(&self) -> Result<raft_ext::Address, crate::Failure> {
        self.to_string().parse().map_err(crate::Failure::usage)
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let malformed = || {
            format!(
                "{text:?} is not an address; write HOST:PORT, as in db1.example.com:7002, 10.0.0.1:7002 or [::1]:7002"
            )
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
