//! zonekv's part of `member add`: the new member's `node-ID.toml` and certificate.

use raft_ext::admin::cli::{Console, MemberSetup, NewMember};
use raft_ext::admin::client::ClientFile;
use raft_ext::admin::files::NewFile;
use raft_ext::admin::shell_word;
use raft_ext::transport::certificate_name;

use crate::Result;
use crate::config::{Clients, NodeConfig, NodeTemplate};
use crate::pki::Authority;

pub struct NodeFiles;

impl MemberSetup for NodeFiles {
    fn files(&self, console: &Console, file: &ClientFile, new: &NewMember) -> Result<Vec<NewFile>> {
        let (directory, cluster, tls) = (file.directory(), file.cluster(), file.ca().is_some());
        let (id, enable_emergency) = (new.info.id, new.emergencies_enabled);
        let template = NodeTemplate {
            directory,
            cluster,
            enable_emergency,
            tls: tls.then(|| clients_of_others(file)),
            founding: None,
            from_backup: false,
        };
        let mut files = vec![template.file_for(&new.info, &new.client_address)];
        if tls && directory.join("ca.key").exists() {
            let hosts = std::slice::from_ref(&new.client_address.host);
            files.extend(Authority::load(file)?.issue(id, hosts)?);
        } else if tls {
            console.warn(format!(
                "there is no ca.key here, so get node-{id}.crt and node-{id}.key from your authority, for the DNS name {}",
                certificate_name(cluster, id)
            ));
        }
        Ok(files)
    }

    fn start_command(&self, file: &ClientFile, new: &NewMember) -> String {
        let path =
            shell_word(file.directory().join(format!("node-{}.toml", new.info.id)).display());
        let follows = new.follows.map(|line| format!(" --follows {line}")).unwrap_or_default();
        format!("zonekv serve {path} --binary-version {}{follows} &", new.binary)
    }
}

/// Whom the other members admit, as far as their files are here. A new member is open to anyone
/// only if all of those say so.
fn clients_of_others(file: &ClientFile) -> Clients {
    let directory = file.directory();
    let load = |(id, _): &(_, _)| NodeConfig::load(&directory.join(format!("node-{id}.toml"))).ok();
    let others = file.members().iter().filter_map(load);
    let others: Vec<_> = others.map(|node| node.tls?.clients()).collect();
    let certified = others.iter().find_map(|clients| match clients {
        Some(Clients::Certified(path)) => Some(path.strip_prefix(directory).unwrap_or(path)),
        _ => None,
    });
    match certified {
        Some(path) => Clients::Certified(path.to_owned()),
        None if !others.is_empty() && others.iter().all(Option::is_some) => Clients::Anonymous,
        None => Clients::of_own_authority(),
    }
}
