//! `client.toml`: how the command line finds a cluster.

use std::path::Path;

use raft_ext::ClusterId;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml_edit::{Table, value};

use super::{Endpoint, FORMAT, FilePath, Id, Source, Typed, Within, edit_tables};
use crate::failure::Result;
use crate::files::{self, NewFile};

/// A client's configuration. `docs/deployment.md` describes each key.
#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ClientConfig {
    #[serde(rename = "format", skip_serializing)]
    _format: Option<u64>,
    pub(crate) cluster: Typed<ClusterId>,
    pub(crate) operator_key: Option<FilePath>,
    /// With it, members are reached over TLS.
    pub(crate) ca: Option<FilePath>,
    base_port: Option<Within<0, 65_535>>,
    members: Spanned<Vec<Member>>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Member {
    id: Spanned<Id>,
    address: Typed<Endpoint>,
}

impl ClientConfig {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        Self::parse(path, &files::read(path)?)
    }

    /// Reads `bytes` as the contents of the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let source = Source::new(path, bytes)?;
        let mut config: Self = source.parse()?;
        if config.members.get_ref().is_empty() {
            return Err(source.complain(&config.members, "list at least one member"));
        }
        source.distinct("member", config.members.get_ref().iter().map(|member| &member.id))?;
        config.operator_key.iter_mut().chain(&mut config.ca).for_each(|path| source.resolve(path));
        Ok(config)
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (u64, &Endpoint)> {
        self.members.get_ref().iter().map(|member| (member.id.get_ref().0, &member.address.0))
    }

    pub(crate) fn base_port(&self) -> Option<u16> {
        self.base_port.map(|port| port.0 as u16)
    }

    pub(crate) fn new_file(
        directory: &Path,
        cluster: ClusterId,
        base_port: u16,
        tls: bool,
        members: &[(u64, Endpoint)],
    ) -> NewFile {
        let ca = if tls { "ca = \"ca.crt\"\n" } else { "" };
        let mut text = format!(
            "# How the zonekv command reaches this cluster. Paths are relative to this file.\n\
             format = {FORMAT}\ncluster = \"{cluster}\"\noperator_key = \"operator.key\"\n{ca}\
             # `member add` gives member ID the ports base_port + 2*ID and the next.\nbase_port = {base_port}\n"
        );
        text.extend(
            members.iter().map(|(id, address)| {
                format!("\n[[members]]\nid = {id}\naddress = \"{address}\"\n")
            }),
        );
        NewFile::public(directory.join("client.toml"), text)
    }

    /// The file at `path` with member `id` at `address`.
    pub(crate) fn with_member(path: &Path, id: u64, address: &Endpoint) -> Result<NewFile> {
        edit_tables(path, "members", |members| {
            members.retain(|member| {
                member.get("id").and_then(|id| id.as_integer()) != Some(id as i64)
            });
            members.push(Table::from_iter([
                ("id", value(id as i64)),
                ("address", value(address.to_string())),
            ]));
        })
    }
}
