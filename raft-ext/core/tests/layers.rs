//! Keeps imports going in one direction, in the core, in the tools and in the crate that runs them.
//!
//! Each table lists a folder's modules from the bottom up. A module may use only those in earlier
//! rows. Comments and tests are not looked at.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

type Rows = &'static [&'static [&'static str]];

const CORE: Rows = &[
    &["types"],
    &["emergency"],
    &["registry"],
    &["message"],
    &["node"],
    &["autopilot", "conformance", "simulation"],
];

const NODE: Rows = &[
    &["config", "event", "storage"],
    &["status", "load", "import", "outbox", "registry_events"],
    &["ready", "raft"],
    &["parts"],
    &["health", "heartbeats"],
    &["greetings"],
    &["election"],
    &["proposals", "reads", "changes"],
    &["requests", "admission"],
    &["recovery"],
    &[
        "start",
        "tick",
        "inbound",
        "verbs",
        "tuning",
        "snapshots",
        "cycle",
        "applying",
        "view",
        "bare",
        "invariants",
    ],
];

const PARTS: Rows = &[
    &["clock", "contacts", "delivery", "durability", "gate", "local", "settings"],
    &["leadership", "liveness", "progress"],
    &["headers", "permits", "start"],
];

const CONFORMANCE: Rows = &[
    &["polling", "violation"],
    &["support"],
    &["memory", "writable"],
    &["expected"],
    &["storage", "cluster"],
];

const TEST_CLUSTER: Rows = &[
    &["contents", "coverage", "dice", "disk_faults", "finding"],
    &["ledger", "network", "outside"],
    &["embedder", "reads"],
    &["async_embedder"],
    &["host"],
    &["world"],
    &["traffic"],
    &["clock"],
    &["operator"],
    &["tearing", "versions"],
    &["story"],
];

const RUNTIME: Rows =
    &[&["common"], &["store", "transport"], &["driver"], &["admin"], &["conformance", "fuzzing"]];

const ADMIN: Rows = &[
    &["program", "text"],
    &["bounded", "failure", "log"],
    &["external", "forms"],
    &["files"],
    &["claim", "keys"],
    &["export", "operators_file", "plan_file", "report", "survey"],
    &["client", "server"],
    &["autopilot"],
    &["cli"],
];

/// A file's path below `src`, without `.rs`, and its code.
fn sources(src: &Path, folder: &Path) -> Vec<(Vec<String>, String)> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(sources(src, &path));
        } else if !path.ends_with("tests.rs") && !path.ends_with("fixture.rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code: Vec<_> = lines.map(|line| line.split("//").next().unwrap()).collect();
            let name = path.strip_prefix(src).unwrap().with_extension("");
            let name = name.iter().map(|part| part.to_str().unwrap().to_owned());
            files.push((
                name.filter(|part| part != "mod" && part != "lib").collect(),
                code.join("\n"),
            ));
        }
    }
    files
}

/// The paths that `code` starts with `crate::` or `super::`, from the root of the crate. Of a list
/// in braces, each item gives one.
fn paths(module: &[String], code: &str) -> Vec<Vec<String>> {
    let is_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let mut found = Vec::new();
    for word in code
        .split(|c| !is_path(c))
        .filter(|word| word.starts_with("crate::") || word.starts_with("super::"))
    {
        let mut path = module.to_vec();
        for part in word.split("::").filter(|part| !part.is_empty()) {
            match part {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                _ => path.push(part.to_owned()),
            }
        }
        let rest = &code[word.as_ptr() as usize - code.as_ptr() as usize + word.len()..];
        match rest.strip_prefix('{').and_then(|rest| rest.split(';').next()) {
            Some(list) => found.extend(list.split(',').map(|item| {
                let head = item.trim().split(|c| !is_path(c) || c == ':').next().unwrap();
                [&path[..], &[head.to_owned()]].concat()
            })),
            None => found.push(path),
        }
    }
    found
}

fn src(package: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(package).join("src")
}

/// Names each use of a module that is not below the user, among the children of `parent`.
fn upward_uses(src: &Path, parent: &[&str], rows: Rows) -> Vec<String> {
    let row = |name: &str| rows.iter().position(|row| row.contains(&name));
    let child = |path: &[String]| {
        let is_inside = path.iter().zip(parent).all(|(ours, theirs)| ours == theirs);
        path.get(parent.len()).filter(|_| is_inside).cloned()
    };
    let mut faults = Vec::new();
    for (module, code) in sources(src, src) {
        // The frozen formats stand together, and are the one exception.
        let Some(user) = child(&module).filter(|user| user != "wire") else { continue };
        let own_row = row(&user).unwrap_or_else(|| panic!("`{user}` is in no row of this test"));
        for used in paths(&module, &code).iter().filter_map(|path| child(path)) {
            // A type that the parent defines or re-exports is as high as the parent's last row.
            let used_row = row(&used)
                .or((used != "wire" && used.starts_with(char::is_uppercase) && rows != RUNTIME)
                    .then_some(rows.len()));
            let is_top = own_row + 1 == rows.len();
            if used != user && used_row.is_some_and(|row| row >= own_row) && !is_top {
                faults.push(format!("{} uses {used}", module.join("::")));
            }
        }
    }
    faults
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let mut faults = upward_uses(&src("."), &[], CORE);
    faults.extend(upward_uses(&src("."), &["node"], NODE));
    faults.extend(upward_uses(&src("."), &["node", "parts"], PARTS));
    faults.extend(upward_uses(&src("."), &["conformance"], CONFORMANCE));
    faults.extend(upward_uses(&src("."), &["conformance", "cluster"], TEST_CLUSTER));
    faults.extend(upward_uses(&src(".."), &[], RUNTIME));
    faults.extend(upward_uses(&src("../admin"), &[], ADMIN));
    assert_eq!(faults, [""; 0]);
}

#[test]
fn the_check_notices_a_layer_that_is_out_of_place() {
    const UPSIDE_DOWN: Rows =
        &[&["common", "driver"], &["store", "transport"], &["admin", "conformance", "fuzzing"]];
    assert!(upward_uses(&src(".."), &[], UPSIDE_DOWN).contains(&"driver::job uses store".into()));
}

#[test]
fn only_one_module_holds_a_raw_node_and_none_does_io() {
    for (module, code) in sources(&src("."), &src(".")) {
        let name = module.join("::");
        // The embedder is lent a view of the `RawNode`, and a span of time is no clock.
        let code = code.replace("Option<&RawNode<", "").replace("std::time::Duration;", "");
        let holds_raft = ["RawNode<", "RawNode::", "raft::Raft<", "raft_log"]
            .iter()
            .any(|use_| code.contains(use_));
        assert!(
            !holds_raft || name.starts_with("node::raft"),
            "{name} touches raft-rs's internals"
        );
        for outside in ["std::fs", "std::io", "Tcp", "Udp", "std::thread", "std::time", "std::env"]
        {
            assert!(!code.contains(outside), "{name} uses {outside}");
        }
    }
}

/// The driver's files by module, each with its code, less what only re-exports or sets a visibility.
fn driver_files() -> BTreeMap<Vec<String>, String> {
    let own = |code: String| {
        let statements = code.split_inclusive(';').filter_map(|s| s.split("pub use ").next());
        statements.collect::<String>().replace("pub(in crate::driver)", "")
    };
    let files = sources(&src(".."), &src("..").join("driver"));
    files.into_iter().map(|(module, code)| (module, own(code))).collect()
}

/// Every file that `from` uses, directly or not. A name that is re-exported leads to its definition.
fn reach(files: &BTreeMap<Vec<String>, String>, from: &[String]) -> BTreeSet<Vec<String>> {
    let defines = |code: &str, name: &str| {
        let heads = code.lines().filter(|line| !line.starts_with(' '));
        heads.map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_')).any(|words| {
            let kinds = ["struct", "enum", "trait", "type", "fn", "const"];
            words.skip_while(|word| !kinds.contains(word)).nth(1) == Some(name)
        })
    };
    let resolve = |path: &[String]| {
        let known = (1..=path.len()).rfind(|len| files.contains_key(&path[..*len]))?;
        let Some(name) = path.get(known).filter(|name| *name != "self") else {
            return Some(path[..known].to_vec());
        };
        let mut below = files.iter().filter(|(module, _)| module.starts_with(&path[..known]));
        below.find(|(_, code)| defines(code, name)).map(|(module, _)| module.clone())
    };
    let (mut reached, mut open) = (BTreeSet::new(), vec![from.to_vec()]);
    while let Some(user) = open.pop() {
        // A parent names its children with no prefix.
        let mut code = files[&user].clone();
        for child in files.keys().filter_map(|module| module.strip_prefix(&user[..])?.first()) {
            code = code.replace(
                &format!(" {child}::"),
                &format!(" crate::{}::{child}::", user.join("::")),
            );
        }
        let used = paths(&user, &code).into_iter().filter_map(|path| resolve(&path));
        open.extend(used.filter(|used| *used != user && reached.insert(used.clone())));
    }
    reached
}

#[test]
fn no_file_of_the_driver_is_in_a_circle_of_imports() {
    let circling = |files: &BTreeMap<Vec<String>, String>| -> Vec<String> {
        let modules = files.keys().filter(|module| reach(files, module).contains(*module));
        modules.map(|module| module.join("::")).collect()
    };
    let mut files = driver_files();
    assert_eq!(circling(&files), [""; 0]);

    let error = ["driver", "error"].map(String::from);
    files.get_mut(&error[..]).unwrap().push_str("use super::{Options, Handle};");
    assert!(circling(&files).contains(&"driver::job".into()), "a circle goes unnoticed");
}

#[test]
fn nothing_that_a_step_uses_has_a_thread_a_clock_or_randomness() {
    const OUTSIDE: &str = "thread sleep Condvar mpsc ::now elapsed random reseeded HashMap HashSet \
        std::fs std::net std::env std::process";
    let (files, member) = (driver_files(), ["driver", "step", "member"].map(String::from));
    let used = reach(&files, &member);
    assert!(used.iter().any(|module| module.ends_with(&["throttle".into()])));
    for module in used.iter().chain([&member.to_vec()]) {
        // Messages speak of threads, and every other piece is inside a string.
        let code: String = files[module].split('"').step_by(2).collect();
        for outside in OUTSIDE.split_whitespace() {
            assert!(!code.contains(outside), "{} uses {outside}", module.join("::"));
        }
    }
}
