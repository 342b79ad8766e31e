//! Clients of both stores, on the same HTTP library so that neither costs the machine more.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use raft_ext::Bytes;
use tokio::net::TcpStream;

#[derive(Clone, Copy)]
pub enum Endpoint {
    /// HTTP/1.1, with a connection for each client.
    Zonekv(SocketAddr),
    /// gRPC, with a connection for each client.
    Etcd(SocketAddr),
    /// gRPC, with all clients on one connection, as in etcd's own client library.
    EtcdShared(SocketAddr),
}

pub enum Client {
    Zonekv(Http),
    Etcd(Grpc),
}

impl Endpoint {
    pub async fn connect(self, count: usize) -> Result<Vec<Client>> {
        let mut clients = Vec::new();
        while clients.len() < count {
            clients.push(match (self, clients.first()) {
                (Self::Zonekv(address), _) => Client::Zonekv(Http::connect(address).await?),
                (Self::EtcdShared(_), Some(Client::Etcd(first))) => Client::Etcd(first.clone()),
                (Self::Etcd(address) | Self::EtcdShared(address), _) => {
                    Client::Etcd(Grpc::connect(address).await?)
                }
            });
        }
        Ok(clients)
    }

    /// Connects and writes once.
    pub async fn try_write(self) -> Result<()> {
        let value = Bytes::from_static(&[7; 256]);
        self.connect(1).await?[0].put("probe", value).await
    }
}

impl Client {
    pub async fn put(&mut self, key: &str, value: Bytes) -> Result<()> {
        match self {
            Self::Zonekv(http) => http.call(Method::PUT, &format!("/kv/{key}"), value).await?,
            Self::Etcd(grpc) => {
                let key = key.to_owned();
                grpc.call("KV/Put", &PutRequest { key, value }).await?
            }
        };
        Ok(())
    }

    /// A linearizable read, which is the default of both stores. The key must exist.
    pub async fn get(&mut self, key: &str) -> Result<Bytes> {
        match self {
            Self::Zonekv(http) => http.call(Method::GET, &format!("/kv/{key}"), Bytes::new()).await,
            Self::Etcd(grpc) => {
                let answer = grpc.call("KV/Range", &RangeRequest { key: key.to_owned() }).await?;
                Ok(RangeResponse::decode(answer)?.found.pop().context("no such key")?.value)
            }
        }
    }
}

#[derive(Message)]
struct RangeRequest {
    #[prost(string, tag = "1")]
    key: String,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    found: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "bytes", tag = "5")]
    value: Bytes,
}

#[derive(Message)]
struct PutRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

pub struct Http(http1::SendRequest<Full<Bytes>>);

impl Http {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let (sender, connection) = http1::handshake(socket(address).await?).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub async fn call(&mut self, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        let request = Request::builder().method(method).uri(path);
        let request = request.header("host", "localhost").body(Full::new(body))?;
        self.0.ready().await?;
        let response = self.0.send_request(request).await?;
        let status = response.status();
        let body = response.collect().await?.to_bytes();
        ensure!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}

#[derive(Clone)]
pub struct Grpc(http2::SendRequest<Full<Bytes>>);

impl Grpc {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let socket = socket(address).await?;
        let (sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// Sends `message` so many `times`. Each is prefixed by a compression flag and its length.
    pub async fn send(
        &mut self,
        method: &str,
        message: &impl Message,
        times: usize,
    ) -> Result<Response<Incoming>> {
        let length = message.encoded_len();
        let mut body = Vec::with_capacity(times * (5 + length));
        for _ in 0..times {
            body.push(0);
            body.extend(u32::try_from(length)?.to_be_bytes());
            message.encode(&mut body)?;
        }
        let request = Request::post(format!("http://localhost/etcdserverpb.{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Full::new(body.into()))?;
        self.0.ready().await?;
        Ok(self.0.send_request(request).await?)
    }

    /// A call of one request and one answer.
    pub async fn call(&mut self, method: &str, message: &impl Message) -> Result<Bytes> {
        let (head, body) = self.send(method, message, 1).await?.into_parts();
        let body = body.collect().await?;
        let outcome = body.trailers().unwrap_or(&head.headers);
        let status = outcome.get("grpc-status").context("no gRPC status")?;
        ensure!(status == "0", "{method}: {:?}", outcome.get("grpc-message"));
        let body = body.to_bytes();
        Ok(body.slice(body.len().min(5)..))
    }
}

async fn socket(address: SocketAddr) -> Result<TokioIo<TcpStream>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(TokioIo::new(socket))
}
