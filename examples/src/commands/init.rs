//! `zonekv init`: the files for a new cluster.

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;

use raft_ext::admin::cli::Console;
use raft_ext::admin::client::{Endpoint, Founding, Host};
use raft_ext::admin::files::NewFile;
use raft_ext::admin::{Failure, shell_word};
use raft_ext::limits::MAX_MEMBERS;
use raft_ext::{ClusterId, CommitRule, MemberId, MemberInfo, ReleaseLine, Role, Zone, driver};
use serde_json::json;

use super::restore;
use crate::cli::{InitArgs, member_id};
use crate::config::{Clients, FOUNDING_BACKUP, NodeTemplate};
use crate::pki::{Authority, OPERATOR, OPERATOR_FILES};
use crate::{PROGRAM, Result};

/// `ID:ZONE` or `ID:ZONE:learner`.
#[derive(Clone)]
pub struct FounderSpec {
    id: MemberId,
    zone: Zone,
    role: Role,
}

impl FromStr for FounderSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (id, zone, role) = match text.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            [id, zone] => (id, zone, Role::Voter),
            [id, zone, role] if role.eq_ignore_ascii_case("learner") => (id, zone, Role::Learner),
            _ => return Err("write ID:ZONE or ID:ZONE:learner".to_owned()),
        };
        Ok(Self {
            id: member_id(id)?,
            zone: zone.parse().map_err(|error| format!("{error}"))?,
            role,
        })
    }
}

/// `ID=HOST`.
#[derive(Clone)]
pub struct HostSpec(MemberId, Host);

impl FromStr for HostSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (id, host) = text.split_once('=').ok_or("write ID=HOST")?;
        Ok(Self(member_id(id)?, host.parse().map_err(|error| format!("{error}"))?))
    }
}

pub fn run(console: &Console, args: &InitArgs) -> Result<()> {
    check(args)?;
    let cluster = ClusterId(driver::random_seed());
    let rule = commit_rule(args)?;
    let files = compose(args, cluster, rule)?;
    if let Some(data) = args
        .members
        .iter()
        .map(|spec| args.dir.join(format!("data-{}", spec.id)))
        .find(|data| data.exists())
    {
        return Err(Failure::file(
            &data,
            "already exists, and may hold another cluster's data; choose another directory",
        ));
    }
    std::fs::create_dir_all(&args.dir).map_err(|error| Failure::file(&args.dir, error))?;
    let mut paths: Vec<_> = files.iter().map(|file| file.path().display().to_string()).collect();
    let line = match &args.from_backup {
        None => NewFile::create_all(&files).map(|()| None)?,
        Some(source) => {
            let target = args.dir.join(FOUNDING_BACKUP);
            paths.push(target.display().to_string());
            Some(create_with_data(console, &files, source, &target)?)
        }
    };
    console.announce(
        &json!({ "cluster": cluster.to_string(), "files": paths }),
        summary(args, cluster, rule, line),
    );
    Ok(())
}

/// The rule for the founders' files. It stays unnamed if nobody chose one and emergencies are off,
/// so that it does not pass for a choice when they are turned on.
fn commit_rule(args: &InitArgs) -> Result<CommitRule> {
    let mut rule = args.commit_rule.unwrap_or(CommitRule::Unnamed);
    if let Some(source) = &args.from_backup {
        rule = restore::info(source)?.restored_rule(rule);
    }
    Ok(match rule {
        CommitRule::Unnamed if args.enable_emergency || args.autopilot => CommitRule::CrossZone,
        rule => rule,
    })
}

/// The long work comes after all that can be refused at once, and before any file gets its name.
fn create_with_data(
    console: &Console,
    files: &[NewFile],
    source: &Path,
    target: &Path,
) -> Result<ReleaseLine> {
    if let Some(taken) = files.iter().map(NewFile::path).chain([target]).find(|path| path.exists())
    {
        return Err(Failure::file(
            taken,
            "already exists and was left alone; choose another directory",
        ));
    }
    let (draft, line) = restore::draft(console, source, target)?;
    draft.finish()?;
    NewFile::create_all(files).inspect_err(|_| drop(std::fs::remove_file(target)))?;
    Ok(line)
}

fn check(args: &InitArgs) -> Result<()> {
    let (mut ids, mut hosted) = (BTreeSet::new(), BTreeSet::new());
    if let Some(spec) = args.members.iter().find(|spec| !ids.insert(spec.id)) {
        return Err(Failure::usage(format!(
            "member {} is given twice; each needs an id of its own",
            spec.id
        )));
    }
    if let Some(HostSpec(id, _)) =
        args.hosts.iter().find(|HostSpec(id, _)| !ids.contains(id) || !hosted.insert(*id))
    {
        return Err(Failure::usage(format!("--host {id}=... must name a --member, and only once")));
    }
    if ids.len() > MAX_MEMBERS {
        return Err(Failure::usage(format!("a cluster has at most {MAX_MEMBERS} members")));
    }
    if args.members.iter().all(|spec| spec.role == Role::Learner) {
        return Err(Failure::usage(
            "every member is a learner; a cluster needs at least one voter",
        ));
    }
    Ok(())
}

fn compose(args: &InitArgs, cluster: ClusterId, rule: CommitRule) -> Result<Vec<NewFile>> {
    let directory = &args.dir;
    let (founders, clients): (Vec<_>, Vec<_>) =
        args.members.iter().map(|spec| place(args, spec)).collect::<Result<_>>()?;
    let operators = Founding::new(PROGRAM, cluster, clients.clone()).with_autopilot(args.autopilot);
    let operators = operators.with_base_port(args.base_port).with_tls(args.tls);
    let mut files = operators.with_identity(OPERATOR_FILES).files(directory)?;
    let founding = Some((rule, &founders[..]));
    let template = NodeTemplate {
        directory,
        cluster,
        enable_emergency: args.enable_emergency || args.autopilot,
        tls: args.tls.then(|| match args.anonymous_clients {
            true => Clients::Anonymous,
            false => Clients::of_own_authority(),
        }),
        founding,
        from_backup: args.from_backup.is_some(),
    };
    files.extend(
        founders
            .iter()
            .zip(&clients)
            .map(|((member, _), (_, address))| template.file_for(member, address)),
    );
    if args.tls {
        let (authority, own_files) = Authority::generate(directory, cluster)?;
        files.extend(own_files);
        files.extend(authority.issue_to_client(OPERATOR)?);
        for (id, address) in &clients {
            files.extend(authority.issue(*id, std::slice::from_ref(&address.host))?);
        }
    }
    Ok(files)
}

/// A founder as its peers know it, and as clients do.
type Placed = ((MemberInfo, Role), (MemberId, Endpoint));

fn place(args: &InitArgs, spec: &FounderSpec) -> Result<Placed> {
    let host = args
        .hosts
        .iter()
        .find(|host| host.0 == spec.id)
        .map_or_else(Host::loopback, |host| host.1.clone());
    let [client, peer] = Endpoint::of_member(spec.id, &host, args.base_port).ok_or_else(|| {
        Failure::usage(format!(
            "member {}'s ports, from {} + 2*ID, would pass 65535; lower --base-port or the id",
            spec.id, args.base_port
        ))
    })?;
    Ok((
        (MemberInfo::new(spec.id, spec.zone.clone(), peer.to_address()?), spec.role),
        (spec.id, client),
    ))
}

fn summary(
    args: &InitArgs,
    cluster: ClusterId,
    rule: CommitRule,
    backup_line: Option<ReleaseLine>,
) -> String {
    let rule = if rule == CommitRule::Unnamed { CommitRule::Majority } else { rule };
    let path = |name: &str| shell_word(args.dir.join(name).display());
    let zones: BTreeSet<_> = args.members.iter().map(|spec| spec.zone.as_str()).collect();
    let mut lines = vec![format!(
        "Wrote cluster {cluster} to {}. Members: {}. Zones: {}. Commit rule: {}.",
        args.dir.display(),
        args.members.len(),
        Vec::from_iter(zones.iter().copied()).join(", "),
        rule
    )];
    lines.push(match args.enable_emergency || args.autopilot {
        true => format!(
            "Keep a copy of {} outside every zone: a person needs it to sign an emergency.",
            path("operator.key")
        ),
        false => {
            "Emergencies are off, so a lost quorum stays lost; --enable-emergency turns them on."
                .to_owned()
        }
    });
    if rule == CommitRule::CrossZone && zones.len() > 1 {
        lines.push("A write is acknowledged once two zones hold it, so losing a zone loses none; with only two, writes then stop until an emergency.".to_owned());
    }
    if args.tls && !args.anonymous_clients {
        lines.push("Clients need a certificate: client.toml names one, and `client-certificate NAME` issues more.".to_owned());
    }
    if args.autopilot && rule == CommitRule::Majority {
        lines.push("Under the majority rule, losing the larger zone may lose writes, so the autopilot leaves that to a person; --commit-rule cross-zone lets it recover.".to_owned());
    }
    if !args.tls && args.hosts.iter().any(|host| !host.1.is_loopback()) {
        lines.push(
            "Without --tls, members on real hosts start only with --allow-plaintext.".to_owned(),
        );
    }
    if backup_line.is_some() {
        lines.push(format!("Every founder needs {} when it first starts.", path(FOUNDING_BACKUP)));
    }
    let version = backup_line.map(|line| format!(" --binary-version {line}.0")).unwrap_or_default();
    lines.push("Next:".to_owned());
    lines.extend(args.members.iter().map(|spec| {
        format!("  zonekv serve {}{version} &", path(&format!("node-{}.toml", spec.id)))
    }));
    if args.autopilot {
        lines.push(format!("  zonekv autopilot {} &", path("autopilot.toml")));
    }
    lines.push(format!("  zonekv -c {} status", path("client.toml")));
    lines.join("\n")
}
