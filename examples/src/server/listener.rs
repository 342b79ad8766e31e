//! Accepts clients. Each connection is a task of its own with deadlines of its own, so a slow or
//! silent client holds up nobody else. Past the limit of connections, only `/kv/` and
//! etcd's API are refused.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use raft_ext::admin::Failure;
use raft_ext::admin::server::Rejection;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::reserve::{Place, Reserve};
use super::{Identity, Member, etcd};
use crate::Result;
use crate::config::NodeConfig;
use crate::limits::{MAX_HEAD_BYTES, RESERVED_CONNECTIONS};

/// File descriptors that clients can never take from peers and the store.
const RESERVED_FILES: u64 = 512;
/// As long as a full reserve, so that a caller in this queue waits for one round of making way.
const BACKLOG: u32 = RESERVED_CONNECTIONS as u32;
/// How long the requests under way may take once the member is asked to stop. An upload over a slow
/// link needs far longer than a commit does, and a supervisor's patience is 30 s or more.
const FINISH_TIMEOUT: Duration = Duration::from_secs(15);
/// How long answers have to reach their clients once the driver has stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a member that is stopping keeps an idle connection. A request that crosses the closing
/// of its connection gets no answer, so a busy client must be told in an answer instead.
const LAST_CALL: Duration = Duration::from_millis(250);

/// How long a connection can outlast its client's certificate.
const EXPIRY_CHECK: Duration = Duration::from_secs(60);

/// A port that is taken but not yet listened on: while the member loads its state, clients are
/// refused outright and go elsewhere.
pub(super) struct Listener {
    socket: TcpSocket,
    max_connections: usize,
    reserved_connections: usize,
    timeout: Duration,
}

impl Listener {
    pub fn bind(node: &NodeConfig, address: SocketAddr) -> Result<Self> {
        let bind = || -> std::io::Result<TcpSocket> {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok(socket)
        };
        let socket = bind().map_err(|error| {
            Failure::refused(
                "listen",
                format!("cannot listen on {address}: {error}; free it or change client_address"),
            )
        })?;
        let spare = spare_files();
        let reserved = (RESERVED_CONNECTIONS as u64).min(spare / 8).max(1);
        Ok(Self {
            socket,
            max_connections: node.max_connections().min(spare.saturating_sub(reserved)) as usize,
            reserved_connections: reserved as usize,
            timeout: node.client_timeout(),
        })
    }

    pub fn serve(self, member: &Arc<Member>) -> Result<Clients> {
        let (stop, stopping) = watch::channel(());
        let acceptor = Acceptor {
            member: member.clone(),
            routes: TowerToHyperService::new(super::routes(member)),
            max_connections: self.max_connections,
            places: Arc::new(Semaphore::new(self.max_connections)),
            strangers: Arc::new(Semaphore::new(self.max_connections.div_ceil(4))),
            timeout: self.timeout,
            stopping,
        };
        let reserve = Reserve::new(self.reserved_connections);
        tokio::spawn(accept(self.socket.listen(BACKLOG)?, Arc::new(acceptor), reserve));
        Ok(Clients(stop))
    }
}

fn spare_files() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    files.saturating_sub(RESERVED_FILES).max(files / 4)
}

/// The listener and its connections.
pub(super) struct Clients(watch::Sender<()>);

impl Clients {
    /// Stops accepting, and has each connection close once it has no request under way.
    pub fn dismiss(&self) {
        let _ = self.0.send(());
    }

    /// Waits for the requests under way.
    pub async fn finish(&self) {
        let _ = timeout(FINISH_TIMEOUT, self.0.closed()).await;
    }

    /// Waits a moment for the connections that are left to end.
    pub async fn drain(&self) {
        let _ = timeout(DRAIN_TIMEOUT, self.0.closed()).await;
    }
}

/// Gives each connection an ordinary place if there is one, and otherwise a reserved one.
async fn accept(listener: TcpListener, acceptor: Arc<Acceptor>, reserve: Reserve) {
    let (mut stopping, mut closes_at) = (acceptor.stopping.clone(), None);
    loop {
        // Callers that are queued have sent their requests already, so they are let in first.
        let accepted = tokio::select! {
            biased;
            accepted = listener.accept() => accepted,
            _ = stopping.changed(), if closes_at.is_none() => {
                closes_at = Some(super::closing::begin(&listener));
                continue;
            }
            Some(()) = async { tokio::time::sleep_until(closes_at?).await; Some(()) } => return,
        };
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let acceptor = acceptor.clone();
        if let Ok(stranger) = acceptor.strangers.clone().try_acquire_owned()
            && let Ok(place) = acceptor.places.clone().try_acquire_owned()
        {
            // Without TLS nobody has a certificate to show.
            let stranger = acceptor.member.identity.is_some().then_some(stranger);
            tokio::spawn(async move {
                acceptor.admit(stream, None, stranger).await;
                drop(place);
            });
        } else if let Some(place) = reserve.enter().await {
            tokio::spawn(async move { acceptor.admit_to_reserve(stream, &place).await });
        }
    }
}

/// Resolves once `chain` no longer opens the keys: its authority was removed, or it has expired.
async fn distrusted(mut identity: watch::Receiver<Identity>, chain: &[CertificateDer<'_>]) {
    loop {
        let _ = timeout(EXPIRY_CHECK, identity.changed()).await;
        if !identity.borrow_and_update().access.admits(chain) {
            return;
        }
    }
}

/// What is known of the other end of a connection.
#[derive(Clone, Copy)]
struct Caller<'a> {
    reserved: Option<&'a Place>,
    /// It was asked for a certificate, and has shown none that opens the keys.
    is_uncertified: bool,
}

/// What is needed to serve each connection that is accepted.
struct Acceptor {
    member: Arc<Member>,
    routes: TowerToHyperService<Router>,
    max_connections: usize,
    /// The ordinary places.
    places: Arc<Semaphore>,
    /// The share of them that callers may hold who have not shown a certificate that opens the keys.
    strangers: Arc<Semaphore>,
    timeout: Duration,
    stopping: watch::Receiver<()>,
}

impl Acceptor {
    async fn admit_to_reserve(&self, stream: TcpStream, place: &Place) {
        let mut first_byte = [0];
        tokio::select! {
            biased;
            spoke = timeout(self.timeout, stream.peek(&mut first_byte)) => if spoke.is_err() { return },
            () = self.last_call() => return,
            () = place.lost_by_silence() => return,
        }
        tokio::select! {
            biased;
            () = self.admit(stream, Some(place), None) => {}
            () = place.lost_by_delay() => {}
        }
    }

    /// A connection in a `reserved` place is closed after one answer.
    async fn admit(
        &self,
        stream: TcpStream,
        reserved: Option<&Place>,
        stranger: Option<OwnedSemaphorePermit>,
    ) {
        let _ = stream.set_nodelay(true);
        // Ends a connection whose client has stopped reading its answer.
        #[cfg(target_os = "linux")]
        let _ =
            rustix::net::sockopt::set_tcp_user_timeout(&stream, self.timeout.as_millis() as u32);
        let Some(identity) = &self.member.identity else {
            return self.converse(stream, Caller { reserved, is_uncertified: false }).await;
        };
        let config = identity.borrow().clients.clone();
        let handshake = timeout(self.timeout, TlsAcceptor::from(config).accept(stream));
        let stream = tokio::select! {
            ended = handshake => if let Ok(Ok(stream)) = ended { stream } else { return },
            () = self.last_call() => return,
        };
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let mut identity = identity.subscribe();
        let is_uncertified = !identity.borrow_and_update().access.admits(&chain);
        let _stranger = stranger.filter(|_| is_uncertified);
        // Strangers may have sent a client to the reserve while there is room for it.
        let moving = reserved.filter(|_| !is_uncertified);
        let moved =
            moving.and_then(|place| self.places.try_acquire().ok().inspect(|_| place.leave()));
        let reserved = reserved.filter(|_| moved.is_none());
        tokio::select! {
            biased;
            () = distrusted(identity, &chain), if !is_uncertified => {}
            () = self.converse(stream, Caller { reserved, is_uncertified }) => {}
        }
    }

    /// Resolves when a connection that has no request under way must close.
    async fn last_call(&self) {
        let _ = self.stopping.clone().changed().await;
        tokio::time::sleep(LAST_CALL).await;
    }

    /// Reads and writes skip the router, which would cost as much as the rest of their handling.
    async fn answer(
        &self,
        request: Request<Incoming>,
        Caller { reserved, is_uncertified }: Caller<'_>,
    ) -> Result<Response, Infallible> {
        let path = request.uri().path();
        if path.starts_with("/kv/") {
            return Ok(match reserved {
                _ if is_uncertified => self.refuse_stranger(),
                None => super::data::handle(&self.member, request.map(Body::new)).await,
                Some(_) => self.refuse_client(),
            });
        }
        // Clients ask for `/health` too, and it is slow just when an operator is needed.
        let Some(place) = reserved.filter(|_| path != "/health") else {
            return self.routes.call(request).await;
        };
        let needs_credential = path == "/admin";
        let (head, body) = request.into_parts();
        let (body, _under_way) = place.keep_after(body);
        let response = self.routes.call(Request::from_parts(head, body)).await?;
        // Only an operator may take long over an answer, such as a backup.
        if !(needs_credential && response.status().is_success()) {
            place.release();
        }
        Ok(response)
    }

    fn mark_if_last(&self, mut response: Response) -> Response {
        if self.stopping.has_changed().unwrap_or(true) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    fn refuse_stranger(&self) -> Response {
        let message = "keys are only for clients that show a current certificate from an authority in this member's `client_ca`; pass one, as with `curl --cert --key` or `identity` in client.toml";
        self.member.admin.refuse(Rejection::new(StatusCode::FORBIDDEN, "no_certificate", message))
    }

    fn refuse_client(&self) -> Response {
        let message = format!(
            "this member has its limit of {} client connections; close some, or ask another member",
            self.max_connections
        );
        self.member.admin.refuse(Rejection::unavailable("too_many_connections", message))
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin, caller: Caller<'_>) {
        let mut stream = BufReader::with_capacity(etcd::PREFACE.len(), stream);
        let is_http2 = tokio::select! {
            biased;
            first = timeout(self.timeout, stream.fill_buf()) => {
                if let Ok(Ok(first)) = first { first == etcd::PREFACE } else { return }
            }
            () = self.last_call() => return,
        };
        if !is_http2 {
            self.converse_in_http1(stream, caller).await;
        } else if caller.reserved.is_none() {
            // etcd's client would keep a reserved place. Turned away, it uses another member.
            etcd::converse(&self.member, stream, caller.is_uncertified, self.last_call()).await;
        }
    }

    async fn converse_in_http1(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        caller: Caller<'_>,
    ) {
        let service = service_fn(|request| async {
            let answer = self.answer(request, caller).await;
            answer.map(|response| self.mark_if_last(response))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.timeout)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(2 * MAX_HEAD_BYTES)
            .keep_alive(caller.reserved.is_none())
            .half_close(true)
            .title_case_headers(true)
            .serve_connection(TokioIo::new(stream), service);
        tokio::pin!(connection);
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = self.last_call() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
