//! The operator's tools, at both ends.

use std::process::ExitCode;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};
use raft_ext::Config;
use raft_ext::admin::server::{LocalMember, LoopAdapter, LoopMember, Rejection, Service};
use raft_ext::admin::{Failure, Program, cli, operators_file};

use crate::network::{Network, TICK};
use crate::store::Store;
use crate::{Result, Settings, join};

pub const PROGRAM: Program = Program::new("collections");

#[derive(clap::Parser)]
struct Arguments {
    #[command(flatten)]
    options: cli::Options,
    #[command(subcommand)]
    command: cli::Command,
}

pub fn run_command() -> ExitCode {
    let Arguments { options, command } = clap::Parser::parse();
    let console = cli::Console::new(PROGRAM, options);
    console.exit(console.run(command))
}

/// The adapter for the loop, and the routes that reach the node through it.
pub fn attach(
    settings: &Settings,
    config: &Config,
    network: &Network,
) -> Result<(LoopAdapter<Store>, Router)> {
    let (adapter, member) = LoopAdapter::new(network.waker());
    let service = Service::new(PROGRAM, config, TICK, member.clone())?;
    // `found` needs an operator before emergencies are on.
    service.authenticator().set_operators(operators_file::load(&settings.operators)?);
    let own = Router::new().route("/list", get(list)).route("/join", post(join::admit));
    Ok((adapter, Arc::new(service).routes().merge(own.with_state(member))))
}

/// A linearizable read of each collection's name and size.
async fn list(State(member): State<LoopMember<Store>>) -> std::result::Result<String, Rejection> {
    let (read_in, _) = member.confirm_read().await?;
    let listed = member.with_node(move |node| match node.epoch() {
        epoch if epoch == read_in => node.store().machine.list(),
        _ => Err("an emergency came after the read".into()),
    });
    Ok(listed.await?.map_err(|error| Failure::refused("unreadable", error))?)
}
