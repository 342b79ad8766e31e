//! Files that the tools replace, and text that they must take as it is.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use base64::prelude::*;
use raft_ext::SecretKey;
use raft_ext::admin::files::Draft;

use crate::support::*;

#[test]
fn the_file_behind_a_link_is_the_one_that_changes_and_keeps_its_mode_and_owner() {
    let cluster = Cluster::init("--member 1:a", "");
    let (link, real) = (cluster.path("operators.toml"), cluster.path("real.toml"));
    fs::rename(&link, &real).unwrap();
    symlink("real.toml", &link).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o660)).unwrap();
    // Only root can give it away.
    _ = chown(&real, Some(65534), Some(65534));
    let access = || real.metadata().map(|file| (file.mode(), file.uid(), file.gid())).unwrap();
    let before = access();
    cluster.ok("operator add alice");
    assert!(link.is_symlink() && cluster.read("real.toml").contains("alice"));
    assert_eq!(access(), before);
}

#[test]
fn a_secret_goes_where_a_dangling_link_points_and_is_never_left_open_to_all() {
    let directory = tempfile::tempdir().unwrap();
    let (link, real) = (directory.path().join("link"), directory.path().join("real"));
    symlink(&real, &link).unwrap();
    for (before, after) in [(None, 0o600), (Some(0o640), 0o640), (Some(0o644), 0o600)] {
        if let Some(mode) = before {
            fs::set_permissions(&real, Permissions::from_mode(mode)).unwrap();
        }
        Draft::secret(&link).unwrap().finish().unwrap();
        assert_eq!((link.is_symlink(), real.metadata().unwrap().mode() & 0o777), (true, after));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_draft_has_no_name_that_a_killed_writer_could_leave_behind() {
    let directory = tempfile::tempdir().unwrap();
    let _draft = Draft::secret(&directory.path().join("backup")).unwrap();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn a_string_of_several_lines_keeps_its_spaces_with_either_line_end() {
    let cluster = Cluster::init("--member 1:a --member 2:b", crate::autopilot::AUTOPILOT);
    let script = "if true; then\n    echo\u{a0}off  \nfi\n";
    let text = cluster.read("autopilot.toml");
    let text = format!("{text}[fence]\ncommand = ['sh', '-c', '''\n{script}''']\n");
    for saved in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        fs::write(cluster.path("typed.toml"), saved).unwrap();
        let read = cluster.run_bare(&["--json", "check", "autopilot", "typed.toml"]).json();
        assert_eq!(read["fence"]["command"][2], script);
    }
}

#[test]
fn a_key_that_holds_its_public_half_too_is_read() {
    let cluster = Cluster::init("--member 1:a", "");
    let (secret, public) = ([7; 32], SecretKey::from_bytes([7; 32]).public_key());
    let start = b"\x30\x51\x02\x01\x01\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    let der = [&start[..], &secret, b"\x81\x21\x00", &public.to_bytes()].concat();
    let body = BASE64_STANDARD.encode(der);
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\n");
    cluster.edit("operator.key", |_| pem);
    let shown = cluster.run_bare(&["--json", "check", "key", "operator.key"]).json();
    assert_eq!(shown["public_key"], public.to_string());
}
