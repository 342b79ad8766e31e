//! A replicated map on the driver, with the operator's routes and commands. Each member is a
//! process, on real sockets and disks. `docs/building/operator-tools.md` takes it through an
//! emergency.

use std::io::{BufRead, BufReader, Read};
use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, sync::Arc};

use axum::{Json, Router, extract::State, routing::get};
use raft_ext::admin::client::{ClientFile, Endpoint, Founding, Host};
use raft_ext::admin::server::{Rejection, Service};
use raft_ext::admin::{Failure, Program, cli, files::NewFile, operators_file};
use raft_ext::driver::{self, BoxError, Handle, Options, SnapshotWriter, StateMachine};
use raft_ext::store::RedbStore;
use raft_ext::transport::{TcpConfig, TcpTransport};
use raft_ext::{Bytes, ClusterId, Config, MemberId, MemberInfo, ReleaseLine, Role};

const PROGRAM: Program = Program::new("replicated_map");
const FOUNDERS: [(MemberId, &str); 3] =
    [(MemberId(1), "a"), (MemberId(2), "a"), (MemberId(3), "b")];

/// A command is `key=value`. A snapshot is commands, each ended by a byte that no text holds.
#[derive(Default)]
struct Map(BTreeMap<String, String>);

impl StateMachine for Map {
    /// The key's previous value.
    type Output = Option<String>;

    fn apply(&mut self, _index: u64, command: Bytes) -> Result<Option<String>, BoxError> {
        let text = String::from_utf8_lossy(&command);
        let (key, value) = text.split_once('=').unwrap_or((&text, ""));
        Ok(self.0.insert(key.into(), value.into()))
    }

    fn snapshot(&mut self, _line: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let view = self.0.clone();
        Ok(Box::new(move |out| {
            for (key, value) in view {
                write!(out, "{key}={value}")?;
                out.write_all(&[0xff])?;
            }
            Ok(())
        }))
    }

    fn restore(&mut self, at: u64, _: ReleaseLine, state: &mut dyn Read) -> Result<(), BoxError> {
        self.reset()?;
        let mut commands = BufReader::new(state).split(0xff);
        commands.try_for_each(|command| self.apply(at, command?.into()).map(drop))
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.0.clear();
        Ok(())
    }
}

async fn write(State(map): State<Handle<Map>>, command: String) -> Result<String, Rejection> {
    Ok(format!("written at index {}\n", map.propose(command).await?.index))
}

async fn read(State(map): State<Handle<Map>>) -> Result<Json<BTreeMap<String, String>>, Rejection> {
    Ok(Json(map.read(|map| map.0.clone()).await?.value))
}

/// Where member `id` serves its routes, and where its peers reach it.
fn endpoints(id: MemberId, base_port: Option<u16>) -> Result<[Endpoint; 2], Failure> {
    let usual = base_port.and_then(|port| Endpoint::of_member(id, &Host::loopback(), port));
    usual.ok_or_else(|| Failure::usage(format!("the base port gives member {id} no ports")))
}

fn init(directory: PathBuf, base_port: u16) -> Result<(), Failure> {
    let listed = FOUNDERS.map(|(id, _)| endpoints(id, Some(base_port)).map(|[at, _]| (id, at)));
    let listed: Vec<_> = listed.into_iter().collect::<Result<_, _>>()?;
    let founding = Founding::new(PROGRAM, ClusterId(driver::random_seed()), listed);
    NewFile::create_all(&founding.with_base_port(base_port).files(&directory)?)
}

#[tokio::main]
async fn serve(file: &ClientFile, id: MemberId, zone: &str) -> Result<(), BoxError> {
    let info = |id, zone: &str| -> Result<_, Failure> {
        Ok(MemberInfo::new(id, zone.parse()?, endpoints(id, file.base_port())?[1].to_address()?))
    };
    let (binary, seed) = ("1.0.0".parse()?, driver::random_seed());
    let mut config = Config::new(file.cluster(), info(id, zone)?, binary, seed);
    let [at, _] = endpoints(id, file.base_port())?;
    config.card.client_address = Some(at.to_address()?);
    // Named so that a drill has writes to get back. The default, cross-zone, loses none.
    config.commit_rule = raft_ext::CommitRule::Majority;
    config.operators = operators_file::load(&file.directory().join("operators.toml"))?;
    if FOUNDERS.iter().any(|founder| founder.0 == id) {
        let founder = |(id, zone)| info(id, zone).map(|info| (info, Role::Voter));
        config.founders = FOUNDERS.into_iter().map(founder).collect::<Result<_, _>>()?;
    }
    let options = Options::default();
    let store = RedbStore::open(file.directory().join(format!("data-{id}")))?;
    let tcp = TcpTransport::bind(TcpConfig::new(config.cluster, &config.member), &options.logger)?;
    let map = driver::start(&config, options.clone(), store, tcp, Map::default())?;

    let admin = Arc::new(Service::new(PROGRAM, &config, options.tick, map.clone())?).routes();
    let routes = Router::new().route("/map", get(read).post(write)).with_state(map.clone());
    let listener = tokio::net::TcpListener::bind(at.to_string()).await?;
    tokio::spawn(axum::serve(listener, routes.merge(admin)).into_future());
    Err(map.stopped().await.into())
}

#[derive(clap::Parser)]
struct Arguments {
    #[command(flatten)]
    options: cli::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write the files for members 1 and 2 in zone a, and member 3 in zone b
    Init { directory: PathBuf, base_port: u16 },
    /// Run one member
    Serve { id: MemberId, zone: String },
    #[command(flatten)]
    Admin(cli::Command),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Arguments { options, command } = clap::Parser::parse();
    let console = cli::Console::new(PROGRAM, options);
    console.exit(match command {
        Command::Init { directory, base_port } => init(directory, base_port),
        Command::Serve { id, zone } => console.client().and_then(|client| {
            serve(client.file(), id, &zone).map_err(|error| Failure::refused("stopped", error))
        }),
        Command::Admin(command) => console.run(command),
    })
}
