//! `node-ID.toml`: what one member needs to start.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use raft_ext::admin::client::Endpoint;
use raft_ext::admin::files::{self, NewFile, TomlFile};
use raft_ext::{Address, ClusterId, CommitRule, MemberId, MemberInfo, Role, Zone, driver};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{FORMAT, FilePath, Id, Typed, Within, quoted};
use crate::Result;

/// What `init` calls the data that the founders begin with.
pub(crate) const FOUNDING_BACKUP: &str = "founding.backup";

/// A member's configuration. `docs/reference/configuration.md` describes each key.
#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct NodeConfig {
    #[serde(rename = "format", skip_serializing)]
    _format: Option<u64>,
    pub(crate) cluster: Typed<ClusterId>,
    id: Spanned<Id>,
    zone: Spanned<Typed<Zone>>,
    pub(crate) data_dir: FilePath,
    pub(crate) client_address: Typed<Endpoint>,
    advertise: Option<Spanned<Typed<Endpoint>>>,
    pub(crate) peer_address: Typed<Endpoint>,
    pub(crate) peer_listen: Option<Typed<Endpoint>>,
    #[serde(default)]
    pub(crate) dial: BTreeMap<Typed<u64>, Typed<Endpoint>>,
    pub(crate) operators: FilePath,
    #[serde(default)]
    pub(crate) enable_emergency: bool,
    #[serde(default)]
    pub(crate) allow_plaintext: bool,
    pub(crate) tls: Option<TlsFiles>,
    pub(crate) commit_rule: Option<Typed<CommitRule>>,
    #[serde(default)]
    founders: Vec<Founder>,
    pub(crate) from_backup: Option<FilePath>,
    tick_ms: Option<Within<5, 10_000>>,
    request_timeout_ms: Option<Within<10, 60_000>>,
    client_timeout_ms: Option<Within<100, 3_600_000>>,
    max_connections: Option<Within<1, 1_000_000>>,
    max_pending: Option<Within<1, 1_000_000>>,
    snapshot_entries: Option<Within<1, 1_000_000_000>>,
    retain_entries: Option<Within<0, 1_000_000_000>>,
    catch_up_mib_per_second: Option<Within<1, 1_000_000>>,
    quota_mib: Option<Within<1, 1_000_000_000>>,
    watch_progress_ms: Option<Within<10, 86_400_000>>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TlsFiles {
    pub ca: FilePath,
    pub certificate: FilePath,
    pub key: FilePath,
    /// With it, `/kv/` is only for clients whose certificates these authorities issued.
    pub client_ca: Option<FilePath>,
    /// In place of `client_ca`, opens `/kv/` to anyone.
    anonymous_clients: Option<Spanned<bool>>,
}

/// Whom a member with TLS lets reach `/kv/`.
pub(crate) enum Clients {
    /// Those with a certificate from an authority in this file.
    Certified(PathBuf),
    Anonymous,
}

impl Clients {
    pub fn of_own_authority() -> Self {
        Self::Certified("ca.crt".into())
    }
}

impl TlsFiles {
    /// `None` if the file does not say.
    pub fn clients(&self) -> Option<Clients> {
        let is_open = self.anonymous_clients.as_ref().is_some_and(|open| *open.get_ref());
        let certified = self.client_ca.as_ref().map(|path| Clients::Certified(path.0.clone()));
        certified.or(is_open.then_some(Clients::Anonymous))
    }

    fn check(&self, source: &TomlFile) -> Result<()> {
        match &self.anonymous_clients {
            Some(open) if *open.get_ref() == self.client_ca.is_some() => Err(source.complain(
                open,
                "set either `client_ca`, or `anonymous_clients = true` to let anyone in",
            )),
            _ => Ok(()),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let all = [&self.ca, &self.certificate, &self.key].into_iter().chain(&self.client_ca);
        all.map(|path| path.0.as_path())
    }
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Founder {
    id: Spanned<Id>,
    zone: Typed<Zone>,
    address: Spanned<Typed<Endpoint>>,
    #[serde(default)]
    learner: bool,
}

impl NodeConfig {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        Self::parse(path, &files::read(path)?)
    }

    /// Reads `bytes` as the contents of the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let source = TomlFile::new(path, bytes)?;
        let mut config: Self = source.parse(FORMAT)?;
        config.check_founders(&source)?;
        if let Some(advertise) =
            config.advertise.as_ref().filter(|at| at.get_ref().0.host.is_wildcard())
        {
            return Err(source.complain(
                advertise,
                "nobody can reach a wildcard; give this host's name or address",
            ));
        }
        config.tls.iter().try_for_each(|tls| tls.check(&source))?;
        let tls = config.tls.iter_mut().flat_map(|tls| {
            [&mut tls.ca, &mut tls.certificate, &mut tls.key].into_iter().chain(&mut tls.client_ca)
        });
        let own = [&mut config.data_dir, &mut config.operators];
        for FilePath(relative) in tls.chain(own).chain(&mut config.from_backup) {
            *relative = path.parent().unwrap_or(Path::new("")).join(&relative);
        }
        Ok(config)
    }

    fn check_founders(&self, source: &TomlFile) -> Result<()> {
        source.check_distinct("founder", self.founders.iter().map(|founder| &founder.id))?;
        source.check_distinct("address", self.founders.iter().map(|founder| &founder.address))?;
        match self.founders.iter().find(|founder| founder.id == self.id) {
            Some(founder) if founder.zone != *self.zone.get_ref() => {
                let problem = format!(
                    "the zone is {} here but {} under `founders`; make them the same",
                    self.zone, founder.zone
                );
                Err(source.complain(&self.zone, problem))
            }
            None if !self.founders.is_empty() => {
                let problem = format!(
                    "member {} is not under `founders`; a later member has no `founders`, and joins by `zonekv member add`",
                    self.id
                );
                Err(source.complain(&self.id, problem))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn member(&self) -> Result<MemberInfo> {
        let zone = self.zone.get_ref().0.clone();
        Ok(MemberInfo::new(MemberId(self.id.get_ref().0), zone, self.peer_address.0.to_address()?))
    }

    /// Where clients are told to reach it. A member that listens on every address of its host is
    /// taken to be where its peers reach it.
    pub(crate) fn advertised_address(&self) -> Result<Address> {
        let given = self.advertise.as_ref().map_or(&self.client_address, Spanned::get_ref);
        let mut endpoint = given.0.clone();
        if endpoint.host.is_wildcard() {
            endpoint.host = self.peer_address.0.host.clone();
        }
        endpoint.to_address()
    }

    pub(crate) fn founders(&self) -> Result<Vec<(MemberInfo, Role)>> {
        let convert = |founder: &Founder| {
            let address = founder.address.get_ref().0.to_address()?;
            let info =
                MemberInfo::new(MemberId(founder.id.get_ref().0), founder.zone.0.clone(), address);
            Ok((info, if founder.learner { Role::Learner } else { Role::Voter }))
        };
        self.founders.iter().map(convert).collect()
    }

    pub(crate) fn routes(&self) -> Result<BTreeMap<MemberId, Address>> {
        self.dial
            .iter()
            .map(|(id, endpoint)| Ok((MemberId(id.0), endpoint.0.to_address()?)))
            .collect()
    }

    pub(crate) fn driver_options(&self) -> driver::Options {
        let mut options = driver::Options::default();
        options.tick = self.tick_ms.map_or(options.tick, |ms| Duration::from_millis(ms.0));
        options.request_timeout = self
            .request_timeout_ms
            .map_or(options.request_timeout, |ms| Duration::from_millis(ms.0));
        options.max_pending =
            self.max_pending.map_or(options.max_pending, |count| count.0 as usize);
        options.snapshot_entries =
            self.snapshot_entries.map_or(options.snapshot_entries, |count| count.0);
        options.retain_entries =
            self.retain_entries.map_or(options.retain_entries, |count| count.0);
        options.catch_up_rate =
            self.catch_up_mib_per_second.map_or(options.catch_up_rate, |rate| rate.0 << 20);
        options
    }

    pub(crate) fn watch_progress(&self) -> Duration {
        Duration::from_millis(self.watch_progress_ms.map_or(5000, |ms| ms.0))
    }

    pub(crate) fn client_timeout(&self) -> Duration {
        Duration::from_millis(self.client_timeout_ms.map_or(30_000, |ms| ms.0))
    }

    pub(crate) fn quota_bytes(&self) -> u64 {
        self.quota_mib.map_or(crate::limits::DEFAULT_QUOTA_MIB, |mib| mib.0) << 20
    }

    pub(crate) fn max_connections(&self) -> u64 {
        self.max_connections.map_or(4096, |count| count.0)
    }
}

/// What the node files of one cluster have in common.
pub(crate) struct NodeTemplate<'a> {
    pub directory: &'a Path,
    pub cluster: ClusterId,
    pub enable_emergency: bool,
    /// `None` without TLS.
    pub tls: Option<Clients>,
    /// `None` for a member that joins later.
    pub founding: Option<(CommitRule, &'a [(MemberInfo, Role)])>,
    pub from_backup: bool,
}

impl NodeTemplate<'_> {
    pub fn file_for(&self, member: &MemberInfo, client_address: &Endpoint) -> NewFile {
        let id = member.id.0;
        let mut text = format!(
            "# zonekv member {id}. Paths are relative to this file.\n\
             format = {FORMAT}\ncluster = \"{}\"\nid = {id}\nzone = {}\ndata_dir = \"data-{id}\"\n\n\
             # Where this member listens for clients, and where other members reach it.\n\
             client_address = \"{client_address}\"\npeer_address = \"{}\"\n\n\
             operators = \"operators.toml\"\n# The same on every member.\nenable_emergency = {}\n",
            self.cluster,
            quoted(&member.zone),
            member.address,
            self.enable_emergency,
        );
        if let Some(clients) = &self.tls {
            let clients = match clients {
                Clients::Certified(file) => format!("client_ca = {}", quoted(file.display())),
                Clients::Anonymous => "anonymous_clients = true".to_owned(),
            };
            let _ = writeln!(
                text,
                "\ntls = {{ ca = \"ca.crt\", certificate = \"node-{id}.crt\", key = \"node-{id}.key\", {clients} }}"
            );
        }
        if let Some((rule, founders)) = self.founding {
            text += &founding_section(rule, founders);
        }
        if self.from_backup {
            let _ = writeln!(
                text,
                "# The data that it began with. The file is read only while data_dir is empty.\n\
                 from_backup = \"{FOUNDING_BACKUP}\""
            );
        }
        NewFile::public(self.directory.join(format!("node-{id}.toml")), text)
    }
}

fn founding_section(rule: CommitRule, founders: &[(MemberInfo, Role)]) -> String {
    let line = |(member, role): &(MemberInfo, Role)| {
        let learner = if *role == Role::Learner { ", learner = true" } else { "" };
        format!(
            "  {{ id = {}, zone = {}, address = \"{}\"{learner} }},\n",
            member.id.0,
            quoted(&member.zone),
            member.address
        )
    };
    let rule = match rule {
        CommitRule::Unnamed => String::new(),
        rule => format!("commit_rule = \"{rule}\"\n"),
    };
    format!(
        "\n# How the cluster began: the same on every founder, and fixed but for addresses.\n\
         # Change it after that with `zonekv member` and `zonekv commit-rule`.\n\
         {rule}founders = [\n{}]\n",
        founders.iter().map(line).collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_advertises_an_address_that_can_be_reached() {
        let advertised = |listen: &str, more: &str| {
            let text = format!(
                "cluster = '00000000000000ab'\nid = 1\nzone = 'a'\ndata_dir = 'd'\noperators = 'o'\n\
                 client_address = '{listen}'\npeer_address = 'db1:3'\n{more}"
            );
            let node = NodeConfig::parse("node.toml".as_ref(), text.as_bytes());
            node.ok().map(|node| node.advertised_address().unwrap().to_string())
        };
        assert_eq!(advertised("10.0.0.1:2", "").unwrap(), "10.0.0.1:2");
        assert_eq!(advertised("0.0.0.0:2", "").unwrap(), "db1:2");
        assert_eq!(advertised("[::]:2", "advertise = 'gate:9'").unwrap(), "gate:9");
        assert_eq!(advertised("[::]:2", "advertise = '[::]:2'"), None);
    }
}
