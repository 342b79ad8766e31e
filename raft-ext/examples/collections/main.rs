//! A store that runs on raft-rs adopts raft-ext without a stop, and then lives through the loss of a
//! zone. It has the shape of a large store: it is async, its members join by address, its log is
//! truncated behind a state machine on disk, and it makes a snapshot only when a peer needs one. It
//! builds under either codec.
//!
//! | Module | Holds |
//! |---|---|
//! | `old` | The old release's loop, around a `RawNode` |
//! | `new` | The new release's, around a `Node`. Read the two side by side |
//! | `tools`, `join` | What the new release adds: the operator's tools, and joining by address |
//! | `store`, `network` | The disk and the network of both |
//! | `drill` | The hosts, the clients and the operator of the story below |

mod drill;
mod join;
mod network;
mod new;
mod old;
mod store;
mod tools;

use std::process::ExitCode;

use drill::{Clients, Hosts, Operator, Release};
use raft_ext::MemberInfo;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What a member is started with.
#[derive(Clone)]
struct Settings {
    me: MemberInfo,
    origin: Origin,
    /// Where `operators.toml` is.
    operators: std::path::PathBuf,
    has_emergencies: bool,
}

#[derive(Clone)]
enum Origin {
    /// It is one of these, the members that the old release had.
    Founders(Vec<MemberInfo>),
    /// It joins through the member at this address, and knows nothing else of the cluster.
    Bootstrap(String),
}

fn main() -> Result<ExitCode> {
    // The operator types commands at this same program.
    if std::env::args().nth(1).is_some_and(|word| word == "-c") {
        return Ok(tools::run_command());
    }
    let mut hosts = Hosts::new()?;
    let operator = Operator::new(&hosts)?;
    let clients = Clients::start(hosts.addresses());
    adopt(&mut hosts, &operator, &clients)?;
    prepare(&mut hosts, &operator, &clients)?;
    lose_a_zone(&mut hosts, &operator, &clients)?;
    lose_a_zone_that_commits_alone(&mut hosts, &operator, &clients)?;
    Ok(ExitCode::SUCCESS)
}

/// Members 1 and 2 are in zone a, and 3 is in zone b. Clients write all along.
fn adopt(hosts: &mut Hosts, operator: &Operator, clients: &Clients) -> Result {
    hosts.start(&[1, 2, 3], Release::Old)?;
    // That makes 32.4 MiB, which every snapshot holds from here on.
    (0..34).try_for_each(|_| clients.write(1, 1_000_000))?;

    // Member 3 is away for so long that it needs a snapshot from a `RawNode`.
    hosts.stop(&[3]);
    (0..=2 * store::KEPT_ENTRIES).try_for_each(|_| clients.write(1, 1))?;
    for id in [3, 2, 1] {
        hosts.start(&[id], Release::New)?;
        clients.write(id, 1)?;
    }
    operator.repeat("found")?;
    println!("The layer has taken over, after {} writes.", clients.count());
    Ok(())
}

fn prepare(hosts: &mut Hosts, operator: &Operator, clients: &Clients) -> Result {
    // Every log has been truncated, so the new member needs a snapshot.
    hosts.start(&[4], Release::New)?;
    assert_eq!(clients.missing_on(4)?, [""; 0]);
    println!("Member 4 has joined zone b, and caught up.");

    for id in 1..=4 {
        hosts.start(&[id], Release::NewWithEmergencies)?;
        clients.write(id, 1)?;
    }
    operator.promote("4")?;
    operator.repeat("commit-rule cross-zone")?;
    operator.await_protection_on(3)?;
    operator.repeat("doctor").map(drop)
}

fn lose_a_zone(hosts: &mut Hosts, operator: &Operator, clients: &Clients) -> Result {
    hosts.stop(&[1, 2]);
    operator.give_up_zone_a(1, "")?;
    clients.write(3, 1)?;

    hosts.start(&[1, 2], Release::NewWithEmergencies)?;
    operator.promote("1 2")?;
    for id in 1..=4 {
        assert_eq!(clients.missing_on(id)?, [""; 0]);
    }
    println!("Zone a was lost, and is back. Every member has all {} writes.", clients.count());
    Ok(())
}

/// Zone a's state machines have then applied what the new history lacks, so they start over.
fn lose_a_zone_that_commits_alone(
    hosts: &mut Hosts,
    operator: &Operator,
    clients: &Clients,
) -> Result {
    operator.repeat("zone drain b")?;
    hosts.stop(&[3, 4]);
    clients.write(1, 1)?;
    hosts.stop(&[1, 2]);
    hosts.start(&[3, 4], Release::NewWithEmergencies)?;
    operator.give_up_zone_a(2, "--accept-data-loss")?;

    hosts.start(&[1, 2], Release::NewWithEmergencies)?;
    let lost = clients.missing_on(1)?;
    assert_eq!(clients.missing_on(2)?, lost);
    let export = operator.repeat("--node 1 quarantine export")?;
    let export = export + &operator.repeat("--node 2 quarantine export")?;
    assert!(!lost.is_empty() && lost.iter().all(|name| export.contains(&format!("\"{name}\""))));
    println!("It was lost again with {} writes, and all are in quarantine.", lost.len());
    Ok(())
}
