//! `member`: changes to the membership, and to the local files that follow from them.

use std::collections::BTreeSet;

use raft_ext_core::{Binary, Change, MemberId, MemberInfo, ReleaseLine};

use super::Console;
use super::arguments::{AddArgs, MemberCommand, RemovalLosses};
use super::change::{announce, submit, submit_guarded};
use crate::client::{Client, ClientFile, Endpoint};
use crate::failure::{Failure, FailureKind, Result};
use crate::files::NewFile;
use crate::forms::{MemberView, Request, StatusView};
use crate::text::joined;

/// The part of `member add` that depends on how your members are configured and started.
pub trait MemberSetup {
    /// The files that `member` needs in order to start, such as its configuration and certificate.
    ///
    /// They are written before the cluster is asked, and removed again if it refuses. One that
    /// exists already is kept as it is.
    fn files(
        &self,
        console: &Console,
        file: &ClientFile,
        member: &NewMember,
    ) -> Result<Vec<NewFile>>;

    /// The shell command that starts `member`, for the operator to paste.
    fn start_command(&self, file: &ClientFile, member: &NewMember) -> String;
}

/// A member that `member add` is about to add.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewMember {
    /// Who it is, and where its peers will reach it.
    pub info: MemberInfo,
    /// Where it will serve its routes.
    pub client_address: Endpoint,
    /// The binary that it will run.
    pub binary: Binary,
    /// The line that this binary follows, if the operator named one.
    pub follows: Option<ReleaseLine>,
    /// Whether the member that was asked has emergencies on. The new one should do as it does.
    pub emergencies_enabled: bool,
}

pub(super) fn run(console: &Console, client: &Client, command: MemberCommand) -> Result<()> {
    let make = |change, text: String| submit(console, client, Request::Change { change }, text);
    match command {
        MemberCommand::Add(args) => add(console, client, args),
        MemberCommand::Promote { ids } => {
            let text = format!("Promoted to voter: {}.", joined(&ids, ", "));
            make(Change::Promote(ids), text)
        }
        MemberCommand::Demote { id, protection } => {
            let text = format!("Member {id} is now a learner.");
            submit_guarded(console, client, Change::Demote(id), protection, text)
        }
        MemberCommand::Remove { id, losses } => retiring(client, id, losses, || {
            let text = format!("Member {id} is removed, and its id is retired.");
            submit_guarded(console, client, Change::Remove(id), losses.protection, text)
        }),
        MemberCommand::Replace { old, new, losses } => retiring(client, old, losses, || {
            let text =
                format!("Member {new} has taken the place of member {old}, whose id is retired.");
            submit_guarded(console, client, Change::Replace { old, new }, losses.protection, text)
        }),
        MemberCommand::SetAddress { id, address, client_address } => {
            let text = format!(
                "Members now reach member {id} at {address}. Set the peer address in its own configuration to match, and restart it."
            );
            make(Change::SetAddress { id, address: address.to_address()? }, text)?;
            client_address.inspect(|address| list_member(client, id, address));
            Ok(())
        }
        MemberCommand::TransferLeader { id } => {
            let text = format!("Member {id} is the leader.");
            submit(console, client, Request::TransferLeader { id }, text)
        }
    }
}

fn add(console: &Console, client: &Client, args: AddArgs) -> Result<()> {
    let [client_address, peer_address] = endpoints(client.file(), &args)?;
    let info = MemberInfo::new(args.id, args.zone, peer_address.to_address()?);
    let status = client.best()?.status;
    let binary = args.follows.into_iter().try_fold(args.version, Binary::following);
    let member = NewMember {
        info,
        client_address,
        binary: binary.map_err(|error| Failure::refused("bad_request", error))?,
        follows: args.follows,
        emergencies_enabled: status.emergencies_enabled,
    };
    let change = Change::AddLearner { member: member.info.clone(), binary: member.binary.clone() };
    let ask = || client.submit(&client.key()?, &Request::Change { change });
    let done = with_files(console, client, &member, ask)?;
    announce(console, done, next_steps(console, client, &member));
    warn_of_new_zone(console, &status, &member.info);
    Ok(())
}

fn endpoints(file: &ClientFile, args: &AddArgs) -> Result<[Endpoint; 2]> {
    let given = args.client_address.clone().zip(args.peer_address.clone());
    let usual = || Endpoint::of_member(args.id, &args.host, file.base_port()?);
    given.map(<[Endpoint; 2]>::from).or_else(usual).ok_or_else(|| {
        Failure::usage(format!(
            "`base_port` gives member {} no ports; pass --peer-address and --client-address",
            args.id
        ))
    })
}

/// The files come before `ask`, so that the cluster never gains a member that cannot be started.
/// Any that an earlier attempt left, and that may have been edited since, are kept.
fn with_files<T>(
    console: &Console,
    client: &Client,
    member: &NewMember,
    ask: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let files =
        console.member_setup.as_ref().map(|setup| setup.files(console, client.file(), member));
    let files = files.transpose()?.unwrap_or_default();
    let (kept, new): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.path().exists());
    NewFile::create_all(&new)?;
    let result = ask();
    if result.as_ref().is_err_and(|failure| failure.kind() != FailureKind::Unknown) {
        NewFile::remove_all(&new);
        return result;
    }
    for path in kept.iter().map(|file| file.path().display()) {
        console
            .warn(format!("{path} already existed and was kept; check that it suits this member"));
    }
    list_member(client, member.info.id, &member.client_address);
    result
}

/// The cluster has changed already, so failing to note it here does not fail the command.
fn list_member(client: &Client, id: MemberId, address: &Endpoint) {
    if let Err(failure) = client.file().with_member(id, address).and_then(|file| file.write()) {
        client.warn(format!("{failure}; list member {id} there yourself, at {address}"));
    }
}

/// Makes a `change` that retires member `id`, and takes that member out of `client.toml`.
///
/// One that an emergency has touched stays listed. It may have to be fenced by hand, or hold lost
/// writes that no other member has, and the registry no longer says where a removed member is.
fn retiring(
    client: &Client,
    id: MemberId,
    losses: RemovalLosses,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before = client.survey().unwrap_or_default();
    // One that is still fenced stays up for its quarantine. Any other stops for good.
    let strands_writes =
        |own: &StatusView| own.fenced_by.is_none() && own.quarantined_writes > Some(0);
    if before.status_of(id).is_some_and(strands_writes) && !losses.accept_data_loss {
        let message = format!(
            "member {id}'s quarantine may hold the only copy of acknowledged writes, and a removed member serves nothing; replay or export them and delete it first, or pass --accept-data-loss"
        );
        return Err(Failure::refused("data_loss_not_accepted", message));
    }
    change()?;
    let is_touched = |status: &StatusView| {
        let is_own = status.id == id;
        status.member(id).is_some_and(MemberView::is_fenced)
            || is_own && (!status.seals.is_empty() || status.quarantined_writes > Some(0))
    };
    let (file, path) = (client.file(), client.file().path().display());
    if before.statuses().iter().any(is_touched) {
        client.warn(format!(
            "member {id} stays in {path}, because it may hold lost writes; take it out once its quarantine is dealt with"
        ));
    } else if file.members().len() > 1
        && file.lists(id)
        && let Err(failure) = file.without_member(id).and_then(|file| file.write())
    {
        client.warn(format!("{failure}; take member {id} out of it yourself"));
    }
    Ok(())
}

fn next_steps(console: &Console, client: &Client, member: &NewMember) -> String {
    let MemberInfo { id, zone, .. } = &member.info;
    let start =
        console.member_setup.as_ref().map(|setup| setup.start_command(client.file(), member));
    let commands = start.into_iter().chain([client.command(format!("member promote {id}"))]);
    format!(
        "Member {id} is a learner in zone {zone}. Start it, and promote it once it has caught up.\nNext:\n  {}",
        joined(commands, "\n  ")
    )
}

/// A misspelt zone would make two machines in one building count as two zones.
fn warn_of_new_zone(console: &Console, status: &StatusView, new: &MemberInfo) {
    let MemberInfo { id, zone, .. } = new;
    let known: BTreeSet<_> = status.members.iter().map(|member| &member.zone).collect();
    if !known.contains(zone) {
        console.warn(format!(
            "zone {zone} is new; the others are: {}. If that is a slip, remove member {id} and do not promote it",
            joined(known, ", ")
        ));
    }
}
