//! `zonekv member`: changes to the membership, and to the local files that follow from them.

use std::collections::BTreeSet;

use raft_ext::{MemberId, MemberInfo};

use super::Console;
use super::change::{announce, make, submit};
use crate::api::{AdminRequest, ChangeRequest, StatusView};
use crate::cli::{AddArgs, MemberCommand};
use crate::client::Cluster;
use crate::config::{ClientConfig, Endpoint, NodeTemplate, Typed};
use crate::failure::{Failure, Kind, Result};
use crate::files::NewFile;
use crate::pki::Authority;
use crate::text::{joined, shell_word, warn};

pub fn run(cluster: &Cluster, console: Console, command: MemberCommand) -> Result<()> {
    let make = |change, text: String| make(cluster, console, change, text);
    match command {
        MemberCommand::Add(args) => add(cluster, console, &args),
        MemberCommand::Promote { ids } => make(
            ChangeRequest::Promote(ids.clone()),
            format!("Promoted to voter: {}.", joined(&ids, ", ")),
        ),
        MemberCommand::Demote { id } => {
            make(ChangeRequest::Demote(id), format!("Member {id} is now a learner."))
        }
        MemberCommand::Remove { id } => make(
            ChangeRequest::Remove(id),
            format!("Member {id} is removed, and its id is retired."),
        ),
        MemberCommand::Replace { old, new } => make(
            ChangeRequest::Replace { old, new },
            format!("Member {new} has taken the place of member {old}, whose id is retired."),
        ),
        MemberCommand::SetAddress { id, address, client_address } => {
            let text = format!(
                "Members now reach member {id} at {address}. Set `peer_address` in its node-{id}.toml to match, and restart it."
            );
            make(ChangeRequest::SetAddress { id, address: Typed(address.to_address()?) }, text)?;
            client_address.inspect(|address| list_member(cluster, id, address));
            Ok(())
        }
        MemberCommand::TransferLeader { id } => {
            announce(
                console,
                &submit(cluster, &AdminRequest::TransferLeader { id })?,
                format!("Member {id} is the leader."),
            );
            Ok(())
        }
    }
}

fn add(cluster: &Cluster, console: Console, args: &AddArgs) -> Result<()> {
    let [client, peer] = endpoints(cluster, args)?;
    let member = MemberInfo::new(MemberId(args.id), args.zone.clone(), peer.to_address()?);
    let status = cluster.best()?.status;
    let files = compose(cluster, &member, &client, status.emergencies_enabled)?;
    let change = ChangeRequest::Add {
        id: args.id,
        zone: Typed(member.zone),
        address: Typed(member.address),
        version: Typed(args.version.clone()),
        follows: args.follows.map(Typed),
    };
    // The files come first, so that the cluster never gains a member that cannot be started. Any
    // that an earlier attempt left, and that may have been edited since, are kept.
    let (kept, new): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.path.exists());
    crate::files::create_all(&new)?;
    let result = submit(cluster, &AdminRequest::Change { change });
    if result.as_ref().is_err_and(|failure| failure.kind != Kind::Unknown) {
        crate::files::remove_all(&new);
    } else {
        kept.iter().for_each(|file| {
            warn(format!(
                "{} already existed and was kept; check that it suits this member",
                file.path.display()
            ))
        });
        list_member(cluster, args.id, &client);
    }
    announce(console, &result?, next_steps(cluster, args));
    warn_of_new_zone(&status, args);
    Ok(())
}

/// A misspelt zone would make two machines in one building count as two zones.
fn warn_of_new_zone(status: &StatusView, AddArgs { id, zone, .. }: &AddArgs) {
    let known: BTreeSet<_> = status.members.iter().map(|member| member.zone.as_str()).collect();
    if !known.contains(zone.as_str()) {
        let known = joined(known, ", ");
        warn(format!(
            "zone {zone} is new; the others are: {known}. If that is a slip, remove member {id} and do not promote it"
        ));
    }
}

fn endpoints(cluster: &Cluster, args: &AddArgs) -> Result<[Endpoint; 2]> {
    let given =
        args.client_address.clone().zip(args.peer_address.clone()).map(<[Endpoint; 2]>::from);
    given
        .or_else(|| Endpoint::of_member(args.id, &args.host, cluster.config.base_port()?))
        .ok_or_else(|| {
            Failure::usage(format!(
                "`base_port` gives member {} no ports; pass --peer-address and --client-address",
                args.id
            ))
        })
}

fn compose(
    cluster: &Cluster,
    member: &MemberInfo,
    client: &Endpoint,
    enable_emergency: bool,
) -> Result<Vec<NewFile>> {
    let (directory, id, tls) =
        (cluster.directory(), cluster.config.cluster.0, cluster.config.ca.is_some());
    let template = NodeTemplate { directory, cluster: id, enable_emergency, tls, founding: None };
    let mut files = vec![template.file_for(member, client)];
    if tls && directory.join("ca.key").exists() {
        files.extend(Authority::load(directory, id)?.issue(
            directory,
            member.id,
            std::slice::from_ref(&client.host),
        )?);
    } else if tls {
        let name = raft_ext::transport::certificate_name(id, member.id);
        warn(format!(
            "there is no ca.key here, so get node-{0}.crt and node-{0}.key from your authority, for the DNS name {name}",
            member.id.0
        ));
    }
    Ok(files)
}

/// The cluster has changed already, so failing to note it here does not fail the command.
fn list_member(cluster: &Cluster, id: u64, address: &Endpoint) {
    if let Err(failure) =
        ClientConfig::with_member(&cluster.path, id, address).and_then(|file| file.write())
    {
        warn(format!("{failure}; list member {id} there yourself, at {address}"));
    }
}

fn next_steps(cluster: &Cluster, args: &AddArgs) -> String {
    let file = cluster.directory().join(format!("node-{}.toml", args.id));
    let follows = args.follows.map(|line| format!(" --follows {line}")).unwrap_or_default();
    format!(
        "Member {} is a learner in zone {}. Start it, and promote it once it has caught up.\nNext:\n  zonekv serve {} --binary-version {}{follows} &\n  {}",
        args.id,
        args.zone,
        shell_word(file.display()),
        args.version,
        cluster.command(format!("member promote {}", args.id))
    )
}
