//! `zonekv serve`: one member, which is the library's driver with HTTP and etcd's API in front of it.

mod access;
mod addresses;
mod closing;
mod data;
mod download;
mod ending;
mod etcd;
mod export;
mod guard;
mod identity;
mod import;
mod listener;
mod preconditions;
mod reload;
mod reserve;
mod store;
mod vigil;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::response::Response;
use raft_ext::admin::cli::Console;
use raft_ext::admin::server::{BodyReader, Rejection, Service};
use raft_ext::admin::{Failure, log, operators_file};
use raft_ext::driver::{self, DiskSpace, Handle, StopReason};
use raft_ext::store::{RedbStore, Store as _};
use raft_ext::transport::{TcpConfig, TcpTransport};
use raft_ext::{Binary, Config, Operator};
use slog::{Logger, info, warn};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

pub use data::{
    RAFT_EPOCH, RAFT_IF_UNMODIFIED, RAFT_INDEX, RAFT_MODIFIED, RAFT_PLAN, RAFT_POSITION,
};
pub use identity::Identity;

use crate::cli::ServeArgs;
use crate::config::NodeConfig;
use crate::kv::Machine;
use crate::limits::MAX_UPLOAD_BYTES;
use crate::{PROGRAM, Result};
use ending::Ending;
use listener::Listener;
use store::Store;
use vigil::Vigil;

type Answer<T = Response> = Result<T, Rejection>;

/// What every request handler shares.
struct Member {
    driver: Handle<Machine>,
    store: Store,
    config: Config,
    node: NodeConfig,
    identity: Option<watch::Sender<Identity>>,
    admin: Arc<Service<Handle<Machine>>>,
    etcd: etcd::Api,
    uploads: BodyReader,
    downloads: download::Downloads,
    position: data::LastPosition,
    logger: Logger,
}

pub fn serve(console: &Console, args: &ServeArgs) -> Result<()> {
    let Err(Ending { failure, is_permanent }) = live(args) else { return Ok(()) };
    match args.permanent_exit_status.filter(|_| is_permanent) {
        None => Err(failure),
        Some(status) => {
            console.exit(Err(failure));
            std::process::exit(status.into())
        }
    }
}

fn live(args: &ServeArgs) -> Result<(), Ending> {
    let logger = log::logger(args.log_level.into());
    let mut node = NodeConfig::load(&args.file)?;
    node.allow_plaintext |= args.allow_plaintext;
    let binary = args
        .follows
        .into_iter()
        .try_fold(args.binary_version.clone(), Binary::following)
        .map_err(Failure::usage)?;
    // The driver's threads need the other cores more than HTTP does.
    let workers =
        std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let ended = runtime.block_on(run(node, binary, logger, args.exit_with_stdin));
    runtime.shutdown_timeout(Duration::from_secs(1));
    let (member, reason) = ended?;
    close(member, reason)
}

async fn run(
    node: NodeConfig,
    binary: Binary,
    logger: Logger,
    exit_with_stdin: bool,
) -> Result<(Arc<Member>, StopReason), Ending> {
    let asked_to_stop = stop_request(exit_with_stdin)?;
    // One that comes during a long start must not kill the member, and is acted on afterwards.
    let hangups = signal(SignalKind::hangup())?;
    let (member, listener) = start(node, binary, logger)?;
    let member = Arc::new(member);
    etcd::start(&member);
    let (clients, node) = (listener.serve(&member)?, &member.node);
    tokio::spawn(reload::on_hangup(hangups, member.clone()));
    info!(member.logger, "serving"; "version" => %member.config.binary, "clients" => %node.client_address, "peers" => %node.peer_address);
    let failure = tokio::select! {
        reason = member.driver.stopped() => Some(reason),
        () = asked_to_stop => None,
    };
    // Requests in flight get their answers before leadership moves. The driver goes on with any
    // that are slow, and their answers must still be sent.
    clients.dismiss();
    member.etcd.dismiss();
    let reason = match failure {
        Some(reason) => reason,
        None => {
            clients.finish().await;
            member.driver.shutdown().await
        }
    };
    clients.drain().await;
    Ok((member, reason))
}

/// Closes the data directory, which writes to it and so must not be waited for without end.
fn close(member: Arc<Member>, reason: StopReason) -> Result<(), Ending> {
    let (id, logger) = (member.config.member.id, member.logger.clone());
    let patience = member.node.driver_options().stop_timeout;
    let (closed, closing) = mpsc::channel();
    std::thread::spawn(move || {
        drop(member);
        closed.send(())
    });
    let reason = match closing.recv_timeout(patience) {
        Err(RecvTimeoutError::Timeout) if reason.is_clean() => StopReason::Stalled,
        _ => reason,
    };
    if !reason.is_clean() {
        return Err(Ending::of_stop(id, &reason));
    }
    info!(logger, "stopped");
    Ok(())
}

/// Checks all that can be checked before the data directory is opened, and then starts the driver.
fn start(node: NodeConfig, binary: Binary, logger: Logger) -> Result<(Member, Listener), Ending> {
    let operators = operators_file::load(&node.operators.0)?;
    let mut config = core_config(&node, binary, &operators)?;
    let identity = Identity::load(&node)?;
    let [client_socket, peer_socket] = sockets(&node, &logger)?;

    let data_dir = &node.data_dir.0;
    let store = RedbStore::open(data_dir).map_err(|error| Ending::of_store(data_dir, &error))?;
    check_clients_chosen(&node, &store, &logger)?;
    if let Some(backup) = &node.from_backup {
        import::if_empty(&config, &store, data_dir, &backup.0, &logger)?;
    }
    let listener = Listener::bind(&node, client_socket)?;
    let transport = transport(&node, peer_socket, identity.as_ref(), &logger)?;
    let machine = Machine::open(config.binary.line(), data_dir).map_err(Ending::of_state)?;
    let (mut options, disk, views) =
        (node.driver_options(), DiskSpace::of(data_dir)?, machine.views());
    disk.fit(&mut options);
    options.logger = logger.clone();
    let (id, tick, space) = (config.member.id, options.tick, (node.quota_bytes(), disk));
    let vigil = Vigil::new(id, data_dir.clone(), space, options.clone(), views.clone());
    config.card.data = vigil.card_data().into();
    let driver = driver::start(&config, options, store, transport, machine)
        .map_err(|error| Ending::of_start(&error))?;
    let (store, findings) =
        (Store::new(driver.clone(), views.clone(), vigil.findings()), vigil.findings());
    tokio::spawn(vigil.keep(driver.clone(), logger.clone()));
    let export_dir = data_dir.clone();
    let (own_config, scratch_dir) = (config.clone(), data_dir.clone());
    let etcd = etcd::Api::new();
    let report_streams = etcd.reporter();
    let admin = Service::new(PROGRAM, &config, tick, driver.clone())?
        .with_logger(logger.clone())
        .with_body_timeout(node.client_timeout())
        .with_reporter(move |report| {
            findings.borrow().report(&views.borrow(), report);
            report_streams(report);
        })
        .with_exporter(move |driver, out| export::write(driver, &export_dir, out))
        .with_quarantine_backups(move |member, epoch| {
            let export = member.export_quarantine(epoch)?.ok_or("the quarantine was deleted")?;
            let spare = Machine::scratch(own_config.binary.line(), &scratch_dir)?;
            Ok(export.backup(&own_config, spare)?.ok_or("the quarantine has no state")?)
        });
    // Operators change the cluster also while emergencies are off, when the node has none.
    admin.authenticator().set_operators(operators);
    if let Some(identity) = &identity {
        identity.report_to(&admin);
    }
    let member = Member {
        driver,
        store,
        admin: Arc::new(admin),
        etcd,
        uploads: BodyReader::new(MAX_UPLOAD_BYTES, node.client_timeout()),
        downloads: download::Downloads::new(logger.clone()),
        position: data::LastPosition::default(),
        identity: identity.map(watch::Sender::new),
        config,
        node,
        logger,
    };
    Ok((member, listener))
}

/// A new member with TLS must say whom it admits. One that has run without saying so has clients
/// which an upgrade must not lock out, so it stays open, and `doctor` calls that a fault.
fn check_clients_chosen(
    node: &NodeConfig,
    store: &RedbStore,
    logger: &Logger,
) -> Result<(), Ending> {
    if node.tls.as_ref().is_none_or(|tls| tls.clients().is_some()) {
        return Ok(());
    }
    let problem = "`tls` lets anyone read and write every key; add `client_ca = \"ca.crt\"` to it, \
                   or `anonymous_clients = true` if that is what you want";
    if store.records().map_err(|error| Ending::of_store(&node.data_dir.0, &error))?.is_empty() {
        return Err(Failure::refused("bad_file", problem).into());
    }
    warn!(logger, "{}", problem);
    Ok(())
}

/// Where to listen for clients, and for peers.
fn sockets(node: &NodeConfig, logger: &Logger) -> Result<[SocketAddr; 2]> {
    let client_socket = addresses::guarded(node, "client_address", &node.client_address.0)?;
    let peer_endpoint = &node.peer_listen.as_ref().unwrap_or(&node.peer_address).0;
    let peer_socket = addresses::guarded(node, "peer_address", peer_endpoint)?;
    let warnings = [
        addresses::loopback_warning("client_address", &node.client_address.0, client_socket),
        addresses::loopback_warning("peer_listen", peer_endpoint, peer_socket),
    ];
    warnings.iter().flatten().for_each(|warning| warn!(logger, "{}", warning));
    Ok([client_socket, peer_socket])
}

fn transport(
    node: &NodeConfig,
    listen: SocketAddr,
    identity: Option<&Identity>,
    logger: &Logger,
) -> Result<TcpTransport> {
    let mut config = TcpConfig::new(node.cluster.0, &node.member()?);
    config.listen = Some(listen.to_string());
    config.allow_plaintext = node.allow_plaintext;
    config.tls = identity.map(|identity| identity.peers.clone());
    config.routes = node.routes()?;
    TcpTransport::bind(config, logger).map_err(|error| Failure::refused("listen", error))
}

fn core_config(node: &NodeConfig, binary: Binary, operators: &[Operator]) -> Result<Config> {
    // A member of the release before takes conditional writes only while all declare this. With a
    // version too long for it, this member only makes them wait for the upgrade.
    let binary = binary.with_ability("conditions").unwrap_or(binary);
    // That release lacks this one, so a member that goes back to it publishes anew, without a card.
    let binary = binary.with_ability(store::ABILITY).unwrap_or(binary);
    let mut config = Config::new(node.cluster.0, node.member()?, binary, driver::random_seed());
    config.card.client_address = Some(node.advertised_address()?);
    config.founders = node.founders()?;
    if let Some(rule) = &node.commit_rule {
        config.commit_rule = rule.0;
    }
    if node.enable_emergency {
        config.operators = operators.to_vec();
    }
    Ok(config)
}

/// Resolves on SIGTERM or SIGINT. The handlers are in place as soon as this returns.
fn stop_request(exit_with_stdin: bool) -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    if exit_with_stdin {
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(1);
        });
    }
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Every route but `/kv/`, which the listener hands to [`data::handle`] itself.
fn routes(member: &Member) -> Router {
    let unknown = async || {
        Rejection::new(
            StatusCode::NOT_FOUND,
            "no_such_route",
            "the routes are /kv/KEY, /status, /health, /livez, /metrics and /version",
        )
    };
    member
        .admin
        .clone()
        .routes()
        .route("/version", axum::routing::get(etcd::version))
        .fallback(unknown)
}
