//! A real kube-apiserver on loopback, and a client that writes and watches ConfigMaps.

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::{Value, json};
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::peers::{Peer, command};
use crate::support::*;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct ApiServer {
    process: Peer,
    agent: Agent,
    origin: String,
    authorization: String,
}

impl ApiServer {
    /// Starts one that has the `members` of a cluster with TLS, on the port of member `id`.
    pub fn start(cluster: &Cluster, id: u64, members: &[u64]) -> Self {
        let (name, port) = (format!("kube-{id}"), cluster.http.port(id));
        let token = format!("{:x}", getrandom::u64().unwrap());
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        for (kind, contents) in [
            ("crt", own.cert.pem()),
            ("key", own.signing_key.serialize_pem()),
            ("csv", format!("{token},admin,admin,system:masters\n")),
        ] {
            std::fs::write(cluster.path(&format!("{name}.{kind}")), contents).unwrap();
        }
        cluster.ok(&format!("client-certificate {name}"));
        let endpoints =
            members.iter().map(|&id| format!("https://127.0.0.1:{}", cluster.http.port(id)));
        // The range of services is only numbers. Nothing listens on them or dials them.
        let arguments = format!(
            "--etcd-servers={} --etcd-cafile=ca.crt \
             --etcd-certfile=client-{name}.crt --etcd-keyfile=client-{name}.key \
             --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --external-hostname=127.0.0.1 \
             --secure-port={port} --tls-cert-file={name}.crt --tls-private-key-file={name}.key \
             --service-account-key-file={name}.crt --service-account-signing-key-file={name}.key \
             --service-account-issuer=https://127.0.0.1:{port} --token-auth-file={name}.csv \
             --service-cluster-ip-range=192.0.2.0/24 --endpoint-reconciler-type=none --cert-dir=. \
             --authorization-mode=RBAC --anonymous-auth=false --profiling=false",
            Vec::from_iter(endpoints).join(","),
        );
        let mut server = command("kube-apiserver");
        server.args(arguments.split_whitespace()).current_dir(cluster.path(""));
        let roots = RootCerts::new_with_certs(&[Certificate::from_der(own.cert.der()).to_owned()]);
        #[allow(deprecated, reason = "`ring` lacks post-quantum key exchange")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(ring).root_certs(roots);
        Self {
            process: Peer::spawn(&mut server, &cluster.path(&format!("{name}.log"))),
            agent: Agent::config_builder().proxy(None).tls_config(tls.build()).build().into(),
            origin: format!("https://127.0.0.1:{port}"),
            authorization: format!("Bearer {token}"),
        }
    }

    #[track_caller]
    pub fn await_ready(&mut self) {
        for path in ["/livez", "/readyz", "/api/v1/namespaces/default"] {
            eventually(|| {
                assert_eq!(self.process.0.try_wait().unwrap(), None, "the API server has exited");
                self.get(path, Some(TIMEOUT)).map_err(|error| format!("{path}: {error}"))
            });
        }
    }

    fn get(&self, path: &str, timeout: Option<Duration>) -> Result<ureq::Body, ureq::Error> {
        let request = self
            .agent
            .get(format!("{}{path}", self.origin))
            .header("Authorization", &self.authorization);
        Ok(request.config().timeout_global(timeout).build().call()?.into_body())
    }

    /// One attempt, whose failure may still have taken effect.
    pub fn create(&self, name: &str) -> Result<(), String> {
        let body = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name } });
        let request = self.agent.post(format!("{}{CONFIG_MAPS}", self.origin));
        let request =
            request.header("Authorization", &self.authorization).content_type("application/json");
        let sent = request.config().timeout_global(Some(TIMEOUT)).build().send(body.to_string());
        let read = sent.and_then(|answer| answer.into_body().read_to_vec());
        read.map(drop).map_err(|error| format!("creating {name}: {error}"))
    }

    /// The list's version, and each object's version and name in the order of their writing.
    pub fn list(&self, query: &str) -> Result<(i64, Vec<(i64, String)>), String> {
        let body = self.get(&format!("{CONFIG_MAPS}?{query}"), Some(TIMEOUT));
        let body =
            body.and_then(|mut body| body.read_to_vec()).map_err(|error| error.to_string())?;
        let list: Value = serde_json::from_slice(&body).unwrap();
        let mut objects: Vec<_> = list["items"].as_array().unwrap().iter().map(describe).collect();
        objects.sort();
        Ok((describe(&list).0, objects))
    }

    /// The events after `version`. The channel closes when the watch does.
    #[track_caller]
    pub fn watch(&self, version: i64) -> Receiver<Value> {
        let body = self.get(&format!("{CONFIG_MAPS}?watch=true&resourceVersion={version}"), None);
        let (lines, (sender, events)) =
            (BufReader::new(body.unwrap().into_reader()).lines(), mpsc::channel());
        let mut parsed = lines.map_while(|line| serde_json::from_str(&line.ok()?).ok());
        std::thread::spawn(move || parsed.try_for_each(|event| sender.send(event)));
        events
    }
}

/// An object's version and name.
#[track_caller]
pub fn describe(object: &Value) -> (i64, String) {
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
    (
        field("resourceVersion").parse().unwrap_or_else(|_| panic!("{object}")),
        field("name").to_owned(),
    )
}
