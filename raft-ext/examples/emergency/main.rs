//! An emergency from start to end, on a hand-written `Ready` loop with the operator's routes in
//! front of it. It does not use the driver.
//!
//! Members 1 and 2 are in zone a, and member 3 is in zone b. The link between the zones breaks, and
//! an operator who still reaches both gives up zone a.

mod node_loop;
mod quarantines;
#[allow(dead_code, reason = "this loop takes no snapshot")]
#[path = "../ready_loop/storage.rs"]
mod storage;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use raft_ext::admin::client::{Client, ClientFile, Founding};
use raft_ext::admin::files::NewFile;
use raft_ext::admin::server::{LoopAdapter, QuarantineStore, Service};
use raft_ext::admin::{ExportWriter, Program, operators_file};
use raft_ext::{Change, ClusterId, Config, MemberId, MemberInfo, Node, Role, Scope, Verdict};
use tokio::net::TcpListener;

use node_loop::{Member, NodeLoop};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const PROGRAM: Program = Program::new("tape");
const CLUSTER: ClusterId = ClusterId(7);
const TICK: Duration = Duration::from_millis(10);

static IS_LINK_BROKEN: AtomicBool = AtomicBool::new(false);

fn zone_of(id: MemberId) -> &'static str {
    if id.0 < 3 { "a" } else { "b" }
}

/// Writes the operator's files to `directory`, and starts the members with their routes.
async fn start(directory: &Path) -> Result<Vec<Member>, BoxError> {
    let (mut founders, mut listeners, mut endpoints) = (Vec::new(), Vec::new(), Vec::new());
    for id in (1..=3).map(MemberId) {
        let info = MemberInfo::new(id, zone_of(id).parse()?, format!("host-{id}:7000").parse()?);
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        founders.push((info, Role::Voter));
        endpoints.push((id, listener.local_addr()?.to_string().parse()?));
        listeners.push(listener);
    }
    NewFile::create_all(&Founding::new(PROGRAM, CLUSTER, endpoints).files(directory)?)?;

    let (mut members, logger) = (Vec::new(), slog::Logger::root(slog::Discard, slog::o!()));
    for ((me, _), listener) in founders.iter().zip(listeners) {
        // Each member starts only once here. Otherwise its seed must be new each time.
        let mut config = Config::new(CLUSTER, me.clone(), "1.0.0".parse()?, me.id.0);
        config.founders = founders.clone();
        // The default with emergencies on is the cross-zone rule, which leaves no write to lose.
        config.commit_rule = raft_ext::CommitRule::Majority;
        config.operators = operators_file::load(&directory.join("operators.toml"))?;
        let node = Node::new(&config, storage::Memory::default(), &logger)?;
        // A tick is short here, so a request can wait for the next, and need not wake the loop.
        let (adapter, for_routes) = LoopAdapter::new(|| ());
        let service = Service::new(PROGRAM, &config, TICK, for_routes)?;
        tokio::spawn(axum::serve(listener, Arc::new(service).routes()).into_future());
        members.push(Member::new(node, adapter));
    }
    tokio::spawn(run(members.clone()));
    Ok(members)
}

/// Ticks the members and carries their messages.
async fn run(members: Vec<Member>) {
    loop {
        tokio::time::sleep(TICK).await;
        members.iter().for_each(|member| member.with(|inner| inner.node.tick()));
        let take_outbox = |member: &Member| member.with(|inner| std::mem::take(&mut inner.outbox));
        for envelope in members.iter().flat_map(take_outbox) {
            let (from, to) = (envelope.from(), envelope.to());
            if zone_of(from) == zone_of(to) || !IS_LINK_BROKEN.load(Relaxed) {
                // An error only says why the envelope was dropped.
                let _ = members[to.0 as usize - 1].with(|inner| inner.node.step(envelope));
            }
        }
    }
}

/// Only for what is safe to repeat.
fn retry<T, E: Into<BoxError>>(attempt: impl Fn() -> Result<T, E>) -> Result<T, BoxError> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(TICK),
            result => return result.map_err(Into::into),
        }
    }
}

fn wait_until(member: &Member, holds: impl Fn(&NodeLoop) -> bool) -> Result<(), BoxError> {
    retry(|| member.with(|inner| holds(inner)).then_some(()).ok_or("the cluster made no progress"))
}

fn write(member: &Member, word: &'static str) -> Result<(), BoxError> {
    retry(|| member.with(|inner| inner.node.propose("", word)))?;
    wait_until(member, |inner| inner.state.ends_with(word.as_bytes()))
}

fn main() -> Result<(), BoxError> {
    let (runtime, directory) = (tokio::runtime::Runtime::new()?, tempfile::tempdir()?);
    let members = runtime.block_on(start(directory.path()))?;
    let (in_a, in_b) = (&members[0], &members[2]);
    wait_until(in_b, |inner| inner.node.registry().cluster_version().is_some())?;
    write(in_b, "before ")?;

    IS_LINK_BROKEN.store(true, Relaxed);
    wait_until(in_a, |inner| inner.node.leader().is_some_and(|id| zone_of(id) == "a"))?;
    write(in_a, "lost ")?;

    // The operator's side. The subcommands make these same calls.
    let file = ClientFile::load(PROGRAM, &directory.path().join("client.toml"))?;
    let client = Client::new(file)?.on_warning(|warning| println!("warning: {warning}"));
    let (key, scope) = (client.key()?, Scope::LostZone("a".parse()?));
    let plan = retry(|| client.plan_emergency(&key, scope.clone(), "the link to a is down"))?.plan;
    println!("{plan}\n");
    assert_eq!(plan.verdict(), Verdict::MayLose);
    let accept_data_loss = true;
    let signed = key.secret_key().sign_plan(&plan, accept_data_loss)?;
    let installed = client.apply_emergency(&key, &signed, Duration::from_secs(3))?;
    installed.carried.iter().for_each(|delivery| println!("{delivery}"));
    assert!(in_a.with(|inner| inner.node.propose("", "too late")).is_err());
    write(in_b, "after")?;

    IS_LINK_BROKEN.store(false, Relaxed);
    retry(|| client.change(&key, Change::Promote(vec![MemberId(1), MemberId(2)])))?;
    wait_until(in_a, |inner| inner.state == b"before after")?;
    let quarantine = in_a.with(|inner| inner.node.store().quarantines())?.remove(0);
    let export = in_a.with(|inner| inner.node.store().export_quarantine(quarantine.epoch))?;
    let mut lost = Vec::new();
    export(&mut ExportWriter::new(&quarantine, &mut lost))?;
    print!("Zone a votes again. Member 1 set aside:\n{}", String::from_utf8(lost)?);
    assert_eq!(quarantine.confirmed_lost, 1);
    Ok(())
}
