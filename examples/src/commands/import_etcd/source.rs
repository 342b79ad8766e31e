//! The etcd cluster that is read.

use std::cell::Cell;
use std::error::Error;
use std::time::Duration;

use raft_ext::admin::{Failure, files};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Response, Status};

use super::ImportArgs;
use crate::Result;
use crate::etcd::Client;
use crate::etcd::pb::{Header, LeasesRequest, RangeRequest, RangeResponse, TimeToLiveRequest};
use crate::kv::{LeaseId, Revision};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Source {
    members: Vec<(String, Client)>,
    /// The one that answered last.
    current: Cell<usize>,
    cluster: Cell<Option<u64>>,
}

impl Source {
    pub fn open(args: &ImportArgs) -> Result<Self> {
        let tls = tls(args)?;
        let member = |url: &String| {
            let url = url.trim();
            Ok((url.to_owned(), Client::new(endpoint(url, tls.as_ref())?.connect_lazy())))
        };
        let members = args.endpoints.iter().map(member).collect::<Result<_>>()?;
        Ok(Self { members, current: Cell::new(0), cluster: Cell::new(None) })
    }

    pub async fn revision(&self) -> Result<Revision> {
        let any = RangeRequest { key: "any".into(), count_only: true, ..Default::default() };
        Ok(self.range(any).await?.header.unwrap_or_default().revision)
    }

    pub async fn range(&self, range: RangeRequest) -> Result<RangeResponse> {
        self.ask(async |mut etcd| etcd.kv.range(range.clone()).await, |page| page.header).await
    }

    pub async fn leases(&self) -> Result<Vec<LeaseId>> {
        let list = async |mut etcd: Client| etcd.leases.lease_leases(LeasesRequest {}).await;
        Ok(self.ask(list, |all| all.header).await?.leases.iter().map(|lease| lease.id).collect())
    }

    /// `None` if the lease has ended.
    pub async fn granted_ttl(&self, id: LeaseId) -> Result<Option<i64>> {
        let request = TimeToLiveRequest { id, keys: false };
        let inspect = async |mut etcd: Client| etcd.leases.lease_time_to_live(request).await;
        Ok(Some(self.ask(inspect, |lease| lease.header).await?.granted).filter(|ttl| *ttl > 0))
    }

    /// Tries each member once, beginning with the one that answered last.
    async fn ask<T>(
        &self,
        call: impl AsyncFn(Client) -> Result<Response<T>, Status>,
        header: fn(&T) -> Option<Header>,
    ) -> Result<T> {
        let (mut problems, first) = (Vec::new(), self.current.get());
        for turn in (first..self.members.len()).chain(0..first) {
            let (url, client) = &self.members[turn];
            let answer = tokio::time::timeout(CALL_TIMEOUT, call(client.clone())).await;
            match answer
                .unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer came in time")))
            {
                Ok(answer) => {
                    self.check_cluster(url, header(answer.get_ref()).unwrap_or_default())?;
                    self.current.set(turn);
                    return Ok(answer.into_inner());
                }
                Err(status)
                    if status.code() == Code::OutOfRange
                        && status.message().ends_with("compacted") =>
                {
                    let message = "etcd compacted the revision that was being copied; stop its clients, and import again";
                    return Err(Failure::refused("compacted", message));
                }
                Err(status) => problems.push(format!("{url}: {}", cause(&status))),
            }
        }
        let remedy = "check --endpoints, --cacert, --cert and --key as you would for etcdctl";
        let message = format!("cannot read from etcd ({}); {remedy}", problems.join("; "));
        Err(Failure::refused("unreachable", message))
    }

    /// One revision means nothing in two clusters.
    fn check_cluster(&self, url: &str, header: Header) -> Result<()> {
        if self.cluster.replace(Some(header.cluster)).is_none_or(|known| known == header.cluster) {
            return Ok(());
        }
        let message = format!(
            "{url} is of another etcd cluster than the endpoints before it; name the members of one"
        );
        Err(Failure::refused("wrong_cluster", message))
    }
}

/// The innermost error says most.
fn cause(status: &Status) -> String {
    let innermost = std::iter::successors(status.source(), |&error| error.source()).last();
    innermost.map_or_else(|| status.message().to_owned(), ToString::to_string)
}

fn tls(args: &ImportArgs) -> Result<Option<ClientTlsConfig>> {
    let identity = match (&args.cert, &args.operator_key) {
        (Some(cert), Some(key)) => Some(Identity::from_pem(files::read(cert)?, files::read(key)?)),
        (None, None) => None,
        _ => return Err(Failure::usage("give both --cert and --key, or neither")),
    };
    let Some(authority) = &args.cacert else { return Ok(None) };
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(files::read(authority)?));
    Ok(Some(identity.into_iter().fold(tls, ClientTlsConfig::identity)))
}

/// As for etcdctl, an address without a scheme uses TLS if there are files for it.
fn endpoint(url: &str, tls: Option<&ClientTlsConfig>) -> Result<Endpoint> {
    let unusable =
        |problem: &dyn std::fmt::Display| Failure::usage(format!("cannot use {url:?}: {problem}"));
    let (scheme, address) =
        url.split_once("://").unwrap_or((if tls.is_some() { "https" } else { "http" }, url));
    let endpoint = Endpoint::try_from(format!("{scheme}://{address}"));
    let endpoint = endpoint
        .map_err(|_| unusable(&"it is not like https://HOST:PORT"))?
        .connect_timeout(CONNECT_TIMEOUT);
    match (scheme, tls) {
        ("http", None) => Ok(endpoint),
        ("https", Some(tls)) => endpoint.tls_config(tls.clone()).map_err(|error| {
            let problem = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            unusable(&format!("{problem}; check --cacert, --cert and --key"))
        }),
        ("https", None) => Err(unusable(&"name the authority of its certificate with --cacert")),
        ("http", Some(_)) => Err(unusable(&"--cacert is for endpoints that begin with https://")),
        _ => Err(unusable(&"it must begin with http:// or https://")),
    }
}
