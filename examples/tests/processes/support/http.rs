//! A plain HTTP client, which shares no code with the `zonekv` command.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderMap, Request};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::eventually;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub epoch: Option<u64>,
    pub index: Option<u64>,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The status, and the name of the cause.
    pub fn refusal(&self) -> String {
        format!("{} {}", self.status, self.json()["code"].as_str().unwrap_or("?"))
    }
}

#[derive(Clone)]
pub struct Http {
    agent: Agent,
    origin: String,
    base_port: u16,
    timeout: Duration,
}

impl Http {
    /// Shows the certificate that `init` put beside `ca`, if it did.
    pub fn new(base_port: u16, host: &str, ca: Option<&Path>) -> Self {
        let own = ca.map(|ca| ca.with_file_name("client-operator.crt"));
        Self::showing(own.as_deref().filter(|own| own.exists()), base_port, host, ca)
    }

    /// The key of `certificate` is beside it.
    pub fn showing(
        certificate: Option<&Path>,
        base_port: u16,
        host: &str,
        ca: Option<&Path>,
    ) -> Self {
        let identity = certificate.map(|path| {
            let [chain, key] =
                [path, &path.with_extension("key")].map(|path| std::fs::read(path).unwrap());
            let chain = [Certificate::from_pem(&chain).unwrap()];
            ClientCert::new_with_certs(&chain, PrivateKey::from_pem(&key).unwrap())
        });
        let mut config = Agent::config_builder().http_status_as_error(false).proxy(None);
        if let Some(path) = ca {
            let ca = Certificate::from_pem(&std::fs::read(path).unwrap()).unwrap();
            let roots = RootCerts::new_with_certs(&[ca]);
            #[allow(deprecated, reason = "`ring` lacks post-quantum key exchange")]
            let ring = Arc::new(rustls::crypto::ring::default_provider());
            let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(ring);
            config = config.tls_config(tls.client_cert(identity).root_certs(roots).build());
        }
        Self {
            agent: config.build().into(),
            origin: format!("{}://{host}", if ca.is_some() { "https" } else { "http" }),
            base_port,
            timeout: Duration::from_secs(20),
        }
    }

    /// A client that soon gives up on a member that is paused or cut off.
    pub fn impatient(&self) -> Self {
        Self { timeout: Duration::from_millis(500), ..self.clone() }
    }

    pub fn port(&self, id: u64) -> u16 {
        self.base_port + 2 * id as u16
    }

    /// Sends `request`, which is a method and a path, once.
    pub fn send(
        &self,
        id: u64,
        request: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Answer, ureq::Error> {
        let (method, path) = request.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!(
            "{}:{}{path}",
            self.origin,
            self.port(id)
        ));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = self.agent.configure_request(request.body(body)?);
        let mut response = self.agent.run(request.timeout_global(Some(self.timeout)).build())?;
        let number = |name| response.headers().get(name)?.to_str().ok()?.parse().ok();
        Ok(Answer {
            status: response.status().as_u16(),
            epoch: number("Raft-Epoch"),
            index: number("Raft-Index"),
            headers: response.headers().clone(),
            body: response.body_mut().read_to_vec()?,
        })
    }

    /// The first answer of any kind to a request that is safe to repeat.
    #[track_caller]
    pub fn ask(&self, id: u64, request: &str, body: &[u8]) -> Answer {
        eventually(|| {
            self.send(id, request, &[], body)
                .map_err(|error| format!("{request} on member {id}: {error}"))
        })
    }

    /// The first answer other than 503 or 504 to a request that is safe to repeat.
    #[track_caller]
    pub fn insist(&self, id: u64, request: &str, body: &[u8]) -> Answer {
        eventually(|| match self.ask(id, request, body) {
            answer if answer.status < 500 => Ok(answer),
            answer => Err(format!("{request} on member {id}: {}", answer.text())),
        })
    }

    #[track_caller]
    pub fn put(&self, id: u64, key: &str, value: impl AsRef<[u8]>) -> Answer {
        let answer = self.insist(id, &format!("PUT /kv/{key}"), value.as_ref());
        assert_eq!(answer.status, 200, "{}", answer.text());
        answer
    }

    #[track_caller]
    pub fn get(&self, id: u64, key: &str) -> Option<String> {
        let answer = self.insist(id, &format!("GET /kv/{key}"), &[]);
        assert!([200, 404].contains(&answer.status), "{}", answer.text());
        (answer.status == 200).then(|| answer.text())
    }

    #[track_caller]
    pub fn status(&self, id: u64) -> Value {
        self.insist(id, "GET /status", &[]).json()
    }

    #[track_caller]
    pub fn await_status(&self, id: u64, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(|| match self.status(id) {
            status if wanted(&status) => Ok(status),
            status => Err(format!("member {id}'s status is {status:#}")),
        })
    }

    /// The value of one series, named with its labels and without its prefix.
    #[track_caller]
    pub fn metric(&self, id: u64, series: &str) -> f64 {
        let page = self.insist(id, "GET /metrics", &[]).text();
        let value = page.lines().find_map(|line| line.strip_prefix(&format!("zonekv_{series} ")));
        value.unwrap_or_else(|| panic!("no {series} in:\n{page}")).parse().unwrap()
    }
}
