//! What a glob matches, and the walk that finds its matches on a server.

use std::io;

use glob::{MatchOptions, Pattern};

use crate::{FileVersion, LocatedFile};

/// Starts the name of every file that is still being written. No glob matches such a file.
pub const DRAFT_PREFIX: &str = ".rowcall-";

/// How deep `**` goes on a server, which may make up folders without end.
const DEEPEST: usize = 64;

/// As in a shell, a hidden name matches only a pattern that begins with a dot.
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// Whether a path is the one that a pattern spells, or is among its matches.
pub fn could_match(pattern: &str, path: &str) -> bool {
    let [pattern, path] = [pattern, path].map(|it| it.trim_start_matches("./"));
    pattern == path || Pattern::new(pattern).is_ok_and(|it| it.matches_with(path, OPTIONS))
}

pub(crate) fn matches_name(pattern: &Pattern, name: &str) -> bool {
    pattern.matches_with(name, OPTIONS) && !name.starts_with(DRAFT_PREFIX)
}

pub(crate) fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// The parts between the slashes. A last `**` stands for the files at any depth.
pub(crate) fn steps(pattern: &str) -> Result<Vec<&str>, String> {
    Pattern::new(pattern).map_err(|error| error.to_string())?;
    let mut steps: Vec<_> = pattern.split('/').filter(|step| !step.is_empty()).collect();
    if steps.last() == Some(&"**") {
        steps.push("*");
    }
    Ok(steps)
}

/// Adds what the steps match below a remote folder.
pub(crate) fn walk(
    folder: &LocatedFile,
    steps: &[&str],
    depth: usize,
    found: &mut Vec<(LocatedFile, FileVersion)>,
) -> io::Result<()> {
    let Some((&step, rest)) = steps.split_first() else { return Ok(()) };
    let child = |name: &str| folder.location.found(folder.path.join(name));
    if depth > DEEPEST {
        return Err(io::Error::other(format!("its folders are more than {DEEPEST} deep")));
    } else if !has_wildcard(step) && rest.is_empty() {
        found.extend(child(step).existing()?.map(|version| (child(step), version)));
        return Ok(());
    } else if !has_wildcard(step) {
        return walk(&child(step), rest, depth + 1, found);
    } else if step == "**" {
        walk(folder, rest, depth, found)?;
    }
    let pattern = Pattern::new(if step == "**" { "*" } else { step }).map_err(io::Error::other)?;
    for entry in folder.entries()?.into_iter().filter(|it| matches_name(&pattern, &it.name)) {
        // A link may lead back to a folder above it.
        let is_entered = entry.version.is_folder && !(step == "**" && entry.is_link);
        if rest.is_empty() {
            found.push((child(&entry.name), entry.version));
        } else if is_entered {
            walk(&child(&entry.name), if step == "**" { steps } else { rest }, depth + 1, found)?;
        }
    }
    Ok(())
}
