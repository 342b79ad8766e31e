//! The manual's links lead somewhere, and the tutorial's steps add up to the program that is run.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The files with one of these extensions. Hidden folders are left out, since `.ci` names the pages
/// of the last release.
fn files(folder: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if entry.file_type().unwrap().is_dir() {
            if !name.starts_with('.') && name != "target" {
                found.extend(files(&path, extensions));
            }
        } else if extensions.iter().any(|extension| name.ends_with(extension)) {
            found.push(path);
        }
    }
    found
}

/// The parts of a page that are outside its code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2)
}

/// The anchor that GitHub gives a line, if it is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    let kept = title.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    Some(kept.collect::<String>().replace(' ', "-"))
}

/// Whether `link`, which is relative to the file `from`, names a file and one of its headings.
fn resolves(from: &Path, link: &str) -> bool {
    let (path, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { from.to_owned() } else { from.with_file_name(path) };
    let has_heading =
        |page: &str| prose(page).flat_map(str::lines).filter_map(anchor).any(|a| a == wanted);
    target.exists() && (wanted.is_empty() || has_heading(&read(&target)))
}

#[test]
fn every_relative_link_resolves_and_the_readme_lists_every_page() {
    let readme = read(&root().join("README.md"));
    let pages = files(&root().join("docs"), &[".md"]);
    assert!(!pages.is_empty());
    for page in &pages {
        let name = page.strip_prefix(root()).unwrap().display();
        assert!(readme.contains(&format!("]({name})")), "the README does not list {name}");
    }

    let mut broken = Vec::new();
    for path in pages.into_iter().chain(["README.md", "CHANGELOG.md"].map(|f| root().join(f))) {
        let page = read(&path);
        let starts = prose(&page).flat_map(|text| text.split("](").skip(1));
        for link in starts.map(|rest| rest.split(')').next().unwrap()) {
            if !link.contains("://") && !resolves(&path, link) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_that_the_code_names_exists() {
    let mut named = Vec::new();
    for path in files(root(), &[".rs", ".toml", ".proto", ".yml"]) {
        let text = read(&path);
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"/._-#".contains(c));
        let links = words.map(|word| word.trim_matches(['.', '/']));
        let pages = links.filter(|link| link.starts_with("docs/") && link.contains('.'));
        named.extend(pages.map(|link| (path.clone(), link.to_owned())));
    }
    assert!(!named.is_empty());
    named.retain(|(_, link)| !resolves(&root().join("README.md"), link));
    assert!(named.is_empty(), "{named:#?}");
}

/// The finished program runs as a doctest.
#[test]
fn the_steps_of_the_tutorial_add_up_to_its_finished_program() {
    const END_OF_MAIN: &str = "    Ok(())\n}\n";
    let mut program = String::new();
    let blocks = include_str!("../../../docs/tutorial.md").split("```");
    for step in blocks.filter_map(|block| block.strip_prefix("rust,ignore\n")) {
        // An indented step goes at the end of `main`, and any other at the end of the file.
        let is_in_main = step.starts_with(' ');
        let at = if is_in_main { program.rfind(END_OF_MAIN).unwrap() } else { program.len() };
        program.insert_str(at, &format!("{step}\n"));
    }
    assert_eq!(program.trim_end(), include_str!("../doc/tutorial.rs").trim_end());
}
