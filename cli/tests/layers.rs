//! Dependencies between crates, and between the controller's modules, point only one way.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may import only those before it.
const CONTROLLER_MODULES: &[&str] = &[
    "columns", "plan", "run", "engine", "schedule", "trigger", "lookup", "search", "awaited",
    "inspect", "forecast", "leader",
];

/// A crate may depend only on those before it, and never on those beside its name, not even
/// through another crate. Dependencies of tests do not count.
const CRATES: &[(&str, &[&str])] = &[
    ("common", &["sqlx", "tokio"]),
    ("config", &["sqlx"]),
    ("schema", &[]),
    ("submit", &["clap"]),
    ("connection", &[]),
    ("store", &[]),
    ("record", &["sqlx", "tokio"]),
    ("expression", &["sqlx", "tokio", "rowcall-config"]),
    ("datasource", &["rowcall-store"]),
    ("location", &["sqlx", "rowcall-record"]),
    ("chunk", &["rowcall-store", "roxmltree"]),
    ("controller", &["rowcall-record"]),
    ("taskserver", &["rowcall-controller"]),
    ("broker", &["rowcall-controller", "rowcall-taskserver"]),
    ("client", &["clap", "axum", "rowcall-taskserver"]),
    ("console", &["clap"]),
    ("cli", &[]),
];

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate lies in the workspace")
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

fn files_in(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_in(entry.path())).collect(),
        Err(_) => vec![path],
    }
}

fn first_word(text: &str) -> &str {
    let is_end = |it: char| !it.is_alphanumeric() && it != '_' && it != '-';
    text.trim_start().split(is_end).next().unwrap_or_default()
}

/// The first segment of every path that starts with `crate::`, also within `crate::{...}`.
fn imported_modules(source: &str) -> Vec<String> {
    let code: String = source.lines().filter(|it| !it.trim_start().starts_with("//")).collect();
    let mut modules = Vec::new();
    for path in code.split("crate::").skip(1) {
        let group = path.strip_prefix('{').and_then(|it| it.split(';').next());
        let paths = group.map_or(vec![path], |it| it.split(',').collect());
        modules.extend(paths.into_iter().map(|it| first_word(it).to_owned()));
    }
    modules
}

/// What the crate in this folder names in its `[dependencies]`, for any target.
fn direct_dependencies(folder: &str) -> Vec<String> {
    let (mut counts, mut names) = (false, Vec::new());
    for line in read(&workspace().join(folder).join("Cargo.toml")).lines() {
        if line.starts_with('[') {
            counts = line == "[dependencies]" || line.ends_with(".dependencies]");
        } else if counts {
            names.push(first_word(line).to_owned());
        }
    }
    names
}

/// The same, with those of the workspace's crates that it depends on.
fn dependencies(folder: &str) -> Vec<String> {
    let direct = direct_dependencies(folder);
    let own = direct.iter().filter_map(|name| name.strip_prefix("rowcall-"));
    own.flat_map(dependencies).chain(direct.iter().cloned()).collect()
}

#[test]
fn no_module_of_the_controller_imports_a_later_one() {
    let sources = workspace().join("controller/src");
    let position = |module: &str| CONTROLLER_MODULES.iter().position(|it| *it == module);
    for file in files_in(sources.clone()) {
        let name = file.strip_prefix(&sources).expect("it was found there").display().to_string();
        if matches!(first_word(&name), "lib" | "simulation") {
            continue;
        }
        let own = position(first_word(&name));
        assert!(own.is_some(), "add the module of {name} to CONTROLLER_MODULES");
        for module in imported_modules(&read(&file)) {
            assert!(position(&module) <= own, "controller/src/{name} imports {module}");
        }
    }
}

#[test]
fn no_crate_depends_on_a_later_or_forbidden_one() {
    for (position, (folder, forbidden)) in CRATES.iter().enumerate() {
        for name in dependencies(folder) {
            let is_earlier = |own| CRATES[..position].iter().any(|(it, _)| *it == own);
            assert!(
                name.strip_prefix("rowcall-").is_none_or(is_earlier)
                    && !forbidden.contains(&&*name),
                "{folder} must not depend on {name}"
            );
        }
    }
}

#[test]
fn imports_are_found_in_every_form() {
    let source = "// crate::a\nuse crate::b::X;\nuse crate::{c, d::Y};\nlet _ = crate::e::f();";
    assert_eq!(imported_modules(source), ["b", "c", "d", "e"]);
}
