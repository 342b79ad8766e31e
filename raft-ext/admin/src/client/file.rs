//! `client.toml`: how a command finds a cluster.

use std::path::{Path, PathBuf};

use raft_ext_core::{ClusterId, MemberId};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use toml::Spanned;
use toml_edit::{ArrayOfTables, Table, value};

use super::Endpoint;
use crate::claim::{self, Place, PlaceForm};
use crate::failure::{Failure, Result};
use crate::files::{self, FORMAT, NewFile, TomlFile, directory_of, edit_tables};
use crate::forms::plain::Field;
use crate::keys::OperatorKey;
use crate::operators_file;
use crate::program::Program;

/// The largest member id that a file can list: TOML has no larger integer.
pub(crate) const MAX_ID: u64 = i64::MAX as u64;

const FILE_NAME: &str = "client.toml";
const KEY_FILE_NAME: &str = "operator.key";
const CA_FILE_NAME: &str = "ca.crt";
const CLAIM_FILE_NAME: &str = "claim";
const AUTOPILOT_KEY_FILE_NAME: &str = "autopilot.key";

/// What a `client.toml` says: which cluster it is for, and where that cluster's routes are.
///
/// Paths in the file are relative to it, so its directory can be moved or copied to another host.
#[derive(Clone, Debug)]
pub struct ClientFile {
    program: Program,
    path: PathBuf,
    cluster: ClusterId,
    operator_key: Option<PathBuf>,
    ca: Option<PathBuf>,
    /// A certificate to show to members, and its key.
    identity: Option<(PathBuf, PathBuf)>,
    base_port: Option<u16>,
    claim: Option<Place>,
    only_listed: bool,
    members: Vec<(MemberId, Endpoint)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(rename = "format")]
    _format: Option<u64>,
    cluster: Field<ClusterId>,
    operator_key: Option<Field<PathBuf>>,
    ca: Option<Field<PathBuf>>,
    identity: Option<Spanned<Identity>>,
    base_port: Option<Spanned<i64>>,
    claim: Option<Spanned<PlaceForm>>,
    #[serde(default)]
    only_listed: bool,
    members: Spanned<Vec<Listed>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Identity {
    certificate: Field<PathBuf>,
    key: Field<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    id: Spanned<i64>,
    address: Field<Endpoint>,
}

impl ClientFile {
    /// Reads the file at `path`.
    pub fn load(program: Program, path: &Path) -> Result<Self> {
        Self::parse(program, path, &files::read(path)?)
    }

    /// Reads `bytes` as the contents of the file at `path`.
    pub fn parse(program: Program, path: &Path, bytes: &[u8]) -> Result<Self> {
        let file = TomlFile::new(path, bytes)?;
        let contents: Contents = file.parse(FORMAT)?;
        if contents.members.get_ref().is_empty() {
            return Err(file.complain(&contents.members, "list at least one member"));
        }
        if let (Some(identity), None) = (&contents.identity, &contents.ca) {
            return Err(file.complain(identity, "a certificate is shown only over TLS; set `ca`"));
        }
        file.check_distinct("member", contents.members.get_ref().iter().map(|one| &one.id))?;
        let member =
            |Listed { id, address }| Ok((MemberId(file.within(&id, 1, MAX_ID)?), address.0));
        let port = |port| file.within(&port, 0, u16::MAX.into()).map(|port| port as u16);
        let identity = contents.identity.map(Spanned::into_inner);
        let resolve = |relative: Field<PathBuf>| directory_of(path).join(relative.0);
        let claim = |form| Place::parse(&file, directory_of(path), &form);
        Ok(Self {
            program,
            path: path.to_owned(),
            cluster: contents.cluster.0,
            operator_key: contents.operator_key.map(resolve),
            ca: contents.ca.map(resolve),
            identity: identity.map(|files| (resolve(files.certificate), resolve(files.key))),
            base_port: contents.base_port.map(port).transpose()?,
            claim: contents.claim.map(claim).transpose()?,
            only_listed: contents.only_listed,
            members: contents
                .members
                .into_inner()
                .into_iter()
                .map(member)
                .collect::<Result<_>>()?,
        })
    }

    /// The directory that holds it, and the operator's other files.
    pub fn directory(&self) -> &Path {
        directory_of(&self.path)
    }

    /// The cluster. A member of another is never used.
    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    /// The certificates to trust. With them, members are reached over TLS.
    pub fn ca(&self) -> Option<&Path> {
        self.ca.as_deref()
    }

    /// Where [`Endpoint::of_member`] counts ports from, when a member is added.
    pub fn base_port(&self) -> Option<u16> {
        self.base_port
    }

    /// The members that it lists, and where their routes are. A [`Client`](super::Client) finds the rest.
    pub fn members(&self) -> &[(MemberId, Endpoint)] {
        &self.members
    }

    pub(crate) fn lists(&self, id: MemberId) -> bool {
        self.members.iter().any(|(listed, _)| *listed == id)
    }

    /// Whether no address is to be taken from members' cards.
    pub(crate) fn is_only_listed(&self) -> bool {
        self.only_listed
    }

    pub(crate) fn program(&self) -> Program {
        self.program
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn identity(&self) -> Option<(&Path, &Path)> {
        self.identity.as_ref().map(|(certificate, key)| (certificate.as_path(), key.as_path()))
    }

    pub(crate) fn operator_key(&self) -> Option<&Path> {
        self.operator_key.as_deref()
    }

    pub(crate) fn claim(&self) -> Option<&Place> {
        self.claim.as_ref()
    }

    /// The file as it is now on disk, with member `id` at `address`.
    pub(crate) fn with_member(&self, id: MemberId, address: &Endpoint) -> Result<NewFile> {
        let id = i64::try_from(id.0).map_err(|error| Failure::file(&self.path, error))?;
        edit_tables(&self.path, "members", |members| {
            unlist(members, id);
            let fields = [("id", value(id)), ("address", value(address.to_string()))];
            members.push(Table::from_iter(fields));
        })
    }

    /// The file as it is now on disk, without member `id`.
    pub(crate) fn without_member(&self, id: MemberId) -> Result<NewFile> {
        let id = i64::try_from(id.0).map_err(|error| Failure::file(&self.path, error))?;
        edit_tables(&self.path, "members", |members| unlist(members, id))
    }
}

fn unlist(members: &mut ArrayOfTables, id: i64) {
    members.retain(|member| member.get("id").and_then(|id| id.as_integer()) != Some(id));
}

/// The file's keys, with its paths resolved.
impl Serialize for ClientFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let member =
            |(id, at): &(MemberId, Endpoint)| json!({ "id": id.0, "address": at.to_string() });
        let fields = json!({
            "cluster": self.cluster.to_string(),
            "operator_key": text(&self.operator_key),
            "ca": text(&self.ca),
            "identity": self.identity().map(|(certificate, key)| {
                json!({ "certificate": certificate.to_string_lossy(), "key": key.to_string_lossy() })
            }),
            "base_port": self.base_port,
            "claim": self.claim.as_ref().map(Place::describe),
            "only_listed": self.only_listed,
            "members": self.members.iter().map(member).collect::<Vec<_>>(),
        });
        fields.serialize(serializer)
    }
}

/// Composes the operator's files for a new cluster: `client.toml`, a new `operator.key`, and an
/// `operators.toml` that lists it.
#[derive(Clone, Debug)]
pub struct Founding {
    program: Program,
    cluster: ClusterId,
    members: Vec<(MemberId, Endpoint)>,
    base_port: Option<u16>,
    has_tls: bool,
    identity: Option<&'static str>,
    has_autopilot: bool,
}

impl Founding {
    /// For `cluster`, whose `members` serve their routes at these endpoints.
    pub fn new(
        program: Program,
        cluster: ClusterId,
        members: impl IntoIterator<Item = (MemberId, Endpoint)>,
    ) -> Self {
        let members = members.into_iter().collect();
        let (base_port, identity) = (None, None);
        Self {
            program,
            cluster,
            members,
            base_port,
            identity,
            has_tls: false,
            has_autopilot: false,
        }
    }

    /// Lets `member add` take a new member's ports from [`Endpoint::of_member`].
    pub fn with_base_port(self, base_port: u16) -> Self {
        Self { base_port: Some(base_port), ..self }
    }

    /// Whether commands use TLS, and trust the `ca.crt` that you put beside these files.
    pub fn with_tls(self, has_tls: bool) -> Self {
        Self { has_tls, ..self }
    }

    /// With TLS, has commands show the `STEM.crt` and `STEM.key` that you put beside these files.
    pub fn with_identity(self, stem: &'static str) -> Self {
        Self { identity: Some(stem), ..self }
    }

    /// Whether to add `autopilot.toml`, an automatic key for it, and a claim in a file beside them.
    pub fn with_autopilot(self, has_autopilot: bool) -> Self {
        Self { has_autopilot, ..self }
    }

    /// The files, to be written to `directory` by [`NewFile::create_all`].
    pub fn files(&self, directory: &Path) -> Result<Vec<NewFile>> {
        let key = OperatorKey::generate(self.program, "operator")?;
        let mut operators = vec![key.operator()];
        let mut files = vec![
            NewFile::public(directory.join(FILE_NAME), self.client_text()),
            key.to_file(directory.join(KEY_FILE_NAME)),
        ];
        if self.has_autopilot {
            let key = OperatorKey::generate(self.program, "autopilot")?;
            let mut operator = key.operator();
            operator.automatic = true;
            operators.push(operator);
            files.extend([
                NewFile::public(directory.join("autopilot.toml"), self.autopilot_text()),
                key.to_file(directory.join(AUTOPILOT_KEY_FILE_NAME)),
                claim::new_file(directory.join(CLAIM_FILE_NAME), self.cluster),
            ]);
        }
        files.insert(1, operators_file::first(directory, &operators));
        Ok(files)
    }

    fn autopilot_text(&self) -> String {
        format!(
            "# For `{} autopilot`. Paths are relative to this file.\n\
             format = {FORMAT}\n# It lists the members, and names the claim.\n\
             client = \"{FILE_NAME}\"\nkey = \"{AUTOPILOT_KEY_FILE_NAME}\"\n\n\
             # For how long nothing must commit before a silent zone is given up.\ngrace_ms = 5000\n\
             # Whether members that return get their votes back, and for how long they must be stable.\n\
             promote = true\npromote_after_ms = 10000\n\n\
             # The zones that it runs in, or keeps its claim in. It cannot cover their loss.\n\
             # relies_on = [\"a\"]\n\n\
             # Must succeed before a plan is signed.\n\
             # fence = {{ command = [\"./power-off\"], timeout_ms = 30000 }}\n",
            self.program
        )
    }

    fn client_text(&self) -> String {
        let Self { program, cluster, .. } = self;
        let mut text = format!(
            "# How the {program} command reaches this cluster. Paths are relative to this file.\n\
             format = {FORMAT}\ncluster = \"{cluster}\"\noperator_key = \"{KEY_FILE_NAME}\"\n"
        );
        if self.has_tls {
            text += &format!("ca = \"{CA_FILE_NAME}\"\n");
            if let Some(stem) = self.identity {
                let files = ["crt", "key"].map(|kind| toml::Value::from(format!("{stem}.{kind}")));
                let [certificate, key] = files;
                text += &format!("identity = {{ certificate = {certificate}, key = {key} }}\n");
            }
        }
        if self.has_autopilot {
            text +=
                "# Every signer must reach this same claim. A copy of the file is another claim.\n";
            text += &format!("claim = {{ file = \"{CLAIM_FILE_NAME}\" }}\n");
        }
        if let Some(port) = self.base_port {
            text += "# `member add` gives member ID the ports base_port + 2*ID and the next.\n";
            text += &format!("base_port = {port}\n");
        }
        for (id, address) in &self.members {
            text += &format!("\n[[members]]\nid = {id}\naddress = \"{address}\"\n");
        }
        text
    }
}
