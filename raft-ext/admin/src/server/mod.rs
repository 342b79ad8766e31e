//! A member's routes, for `axum`. They need a `tokio` runtime with its timer on.
//!
//! Make a [`Service`] for your member, and merge its [`routes`](Service::routes) with your own. The
//! member is a `driver::Handle` or, for a `Ready` loop of your own, comes from a [`LoopAdapter`].
//!
//! | Route | Gives | Needs |
//! |---|---|---|
//! | `GET /status`, `/events`, `/emergencies`, `/quarantines` | This member's view, as JSON [forms](crate::forms) | nothing |
//! | `GET /metrics` | Prometheus text | nothing |
//! | `GET /health` | 200 after a linearizable read has just succeeded | a quorum |
//! | `GET /livez` | 200 while the member's thread answers, whether or not the cluster serves | nothing |
//! | `GET /admin/challenge` | A challenge to sign | nothing |
//! | `POST /admin` | The outcome of a [`Request`](crate::forms::Request) | an operator's credential |
//! | `POST /admin/keyless` | A plan, or the outcome of applying a signed one | nothing, or that plan's signature |
//!
//! `/health` and `/livez` answer `HEAD` and `OPTIONS` too, as load balancers send those.
//!
//! Left out: the socket, and so TLS, limits on connections and time-outs on headers.

mod automatic;
mod backup;
mod body;
mod check_ins;
mod coalesced;
mod founding;
mod guards;
mod keyless;
mod member;
mod observe;
mod own_loop;
mod rejection;
mod requests;
mod seats;
mod seen;
mod stream;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use raft_ext_core::Config;
use slog::Logger;
use tokio::sync::Semaphore;

pub use backup::BackupWriter;
pub use body::BodyReader;
pub use member::LocalMember;
pub use own_loop::{LoopAdapter, LoopMember, QuarantineStore, QuarantineWriter};
pub use rejection::Rejection;
pub use seen::SeenEpoch;

use crate::export::ExportWriter;
use crate::failure::{BoxError, Result};
use crate::keys::Authenticator;
use crate::program::Program;
use crate::report::Report;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

type Exporter<M> = dyn Fn(&M, &mut ExportWriter<'_>) -> Result<(), BoxError> + Send + Sync;

/// What the operator's routes of one member share.
///
/// # Example
///
/// ```
/// use std::{sync::Arc, time::Duration};
///
/// use raft_ext_core::Config;
/// use raft_ext_admin::server::{LocalMember, Service};
/// use raft_ext_admin::{Failure, Program};
///
/// async fn serve(config: &Config, tick: Duration, member: impl LocalMember) -> Result<(), Failure> {
///     let service = Service::new(Program::new("mystore"), config, tick, member)?;
///     let listener = tokio::net::TcpListener::bind("127.0.0.1:7002").await?;
///     Ok(axum::serve(listener, Arc::new(service).routes()).await?)
/// }
/// ```
#[derive(derive_more::Debug)]
#[debug("Service({config:?})")]
pub struct Service<M> {
    program: Program,
    config: Config,
    tick: Duration,
    member: M,
    authenticator: Authenticator,
    /// Its memory is bounded by `seats`.
    bodies: BodyReader,
    seats: seats::Seats,
    questions: coalesced::Questions,
    keyless_plans: keyless::Queue,
    check_ins: check_ins::CheckIns,
    exporter: Box<Exporter<M>>,
    reporter: Box<dyn Fn(&mut Report) + Send + Sync>,
    rebuilder: Option<Arc<backup::Rebuilder<M>>>,
    /// Requests turned away before they reached the member, which counts its own.
    refusals: Mutex<BTreeMap<&'static str, u64>>,
    upkeep: Mutex<upkeep::Upkeep>,
    /// One count of the quarantines at a time, so that a disk that hangs holds one thread and no status.
    counting_turn: Arc<Semaphore>,
    logger: Logger,
}

impl<M: LocalMember> Service<M> {
    /// The service of `member`, whose node was made with `config` and is ticked every `tick`.
    ///
    /// It admits the requests of `config.operators`. With emergencies off there are none, so give
    /// the [`authenticator`](Self::authenticator) its operators yourself.
    pub fn new(program: Program, config: &Config, tick: Duration, member: M) -> Result<Self> {
        let (cluster, id, operators) = (config.cluster, config.member.id, config.operators.clone());
        Ok(Self {
            program,
            config: config.clone(),
            tick,
            member,
            authenticator: Authenticator::new(program, cluster, id, operators)?,
            bodies: BodyReader::new(usize::MAX, BODY_TIMEOUT),
            seats: seats::Seats::default(),
            questions: coalesced::Questions::default(),
            keyless_plans: keyless::Queue::default(),
            check_ins: check_ins::CheckIns::new(),
            exporter: Box::new(M::write_quarantine),
            reporter: Box::new(|_| ()),
            rebuilder: None,
            refusals: Mutex::default(),
            upkeep: Mutex::default(),
            counting_turn: Arc::new(Semaphore::new(1)),
            logger: Logger::root(slog::Discard, slog::o!()),
        })
    }

    /// Logs each admin request there, with its operator. By default nothing is logged.
    pub fn with_logger(self, logger: Logger) -> Self {
        Self { logger, ..self }
    }

    /// Waits so long for the body of an admin request. The default is 30 s.
    pub fn with_body_timeout(self, timeout: Duration) -> Self {
        Self { bodies: BodyReader::new(usize::MAX, timeout), ..self }
    }

    /// Has `exporter` write each quarantine, in place of [`LocalMember::write_quarantine`]. That is
    /// how a store on the driver shows lost writes in its own terms. It may block.
    pub fn with_exporter(
        self,
        exporter: impl Fn(&M, &mut ExportWriter<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { exporter: Box::new(exporter), ..self }
    }

    /// Has `reporter` add the store's own figures and alarms to each report. It must not block.
    pub fn with_reporter(self, reporter: impl Fn(&mut Report) + Send + Sync + 'static) -> Self {
        Self { reporter: Box::new(reporter), ..self }
    }

    /// What checks credentials. Its operators can be replaced at any time.
    pub fn authenticator(&self) -> &Authenticator {
        &self.authenticator
    }

    /// The routes. They have no fallback, so they can be merged with any others.
    pub fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/status", get(observe::status))
            .route("/health", get(observe::health).options(observe::health))
            .route("/livez", get(observe::livez).options(observe::livez))
            .route("/metrics", get(observe::metrics))
            .route("/events", get(observe::events))
            .route("/emergencies", get(observe::emergencies))
            .route("/quarantines", get(observe::quarantines))
            .route("/admin/challenge", get(requests::challenge))
            .route("/admin", post(requests::handle))
            .route("/admin/keyless", post(keyless::handle))
            .method_not_allowed_fallback(async || {
                let message =
                    "this route does not take that method; the Allow header lists those it does";
                Rejection::new(StatusCode::METHOD_NOT_ALLOWED, "bad_method", message)
            })
            .layer(map_response(uncached))
            .with_state(self)
    }

    /// Turns `rejection` into a response, and counts it in the metrics unless it is the member's
    /// own. Call it from your routes to have their refusals counted too.
    pub fn refuse(&self, rejection: Rejection) -> Response {
        if let Some(code) = rejection.uncounted_code() {
            *self.refusals().entry(code).or_default() += 1;
        }
        rejection.into_response()
    }

    fn refusals(&self) -> MutexGuard<'_, BTreeMap<&'static str, u64>> {
        self.refusals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work`, which reads or writes the disk, where it holds up no other request.
    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&M) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, Rejection> {
        let service = self.clone();
        let ended = tokio::task::spawn_blocking(move || work(&service.member)).await;
        let result = ended.unwrap_or_else(|panic| Err(panic.into()));
        result.map_err(|error| Rejection::unavailable("disk_error", error))
    }
}

/// A cache would report a member healthy that is not, and give out a challenge that is spent.
async fn uncached(mut response: Response) -> Response {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
