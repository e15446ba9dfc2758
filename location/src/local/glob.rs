//! Finds the local paths that match a pattern.
//!
//! The walk of the crate `glob` panics at a name that is not UTF-8 and never finds a hidden file,
//! so only its matching of single names is used.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::Pattern;

use crate::pattern::{has_wildcard, matches_name, steps};

pub(crate) fn matches(root: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    let mut paths = vec![if pattern.starts_with('/') { "/".into() } else { root.to_owned() }];
    for step in steps(pattern)? {
        let mut next = Vec::new();
        for folder in paths {
            if step == "**" {
                add_tree(folder, &mut Vec::new(), &mut next)?;
            } else if has_wildcard(step) {
                next.extend(entries(&folder, step)?);
            } else {
                next.extend(Some(folder.join(step)).filter(|it| it.symlink_metadata().is_ok()));
            }
        }
        paths = next;
    }
    paths.retain(|path| !pattern.ends_with('/') || path.is_dir());
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// The entries whose names match. A path that is no folder, or is on an unmounted share, has none.
fn entries(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    let pattern = Pattern::new(pattern).map_err(|error| error.to_string())?;
    let unreadable = |error| format!("the folder {} cannot be read: {error}", folder.display());
    let listing = match folder.read_dir() {
        Ok(listing) => listing,
        Err(error) if error.kind() == ErrorKind::NotFound || !folder.is_dir() => {
            return Ok(Vec::new());
        }
        Err(error) => return Err(unreadable(error)),
    };
    let mut found = Vec::new();
    for entry in listing {
        let name = entry.map_err(unreadable)?.file_name();
        if matches_name(&pattern, &name.to_string_lossy()) {
            found.push(folder.join(&name));
        }
    }
    Ok(found)
}

/// Adds a folder and all folders below it. A link back to one of its `ancestors` is not followed,
/// since the same files would be found again under ever longer names.
fn add_tree(
    folder: PathBuf,
    ancestors: &mut Vec<(u64, u64)>,
    found: &mut Vec<PathBuf>,
) -> Result<(), String> {
    let identity = folder.metadata().ok().filter(|it| it.is_dir()).map(|it| (it.dev(), it.ino()));
    let Some(identity) = identity.filter(|it| !ancestors.contains(it)) else { return Ok(()) };
    ancestors.push(identity);
    for entry in entries(&folder, "*")? {
        add_tree(entry, ancestors, found)?;
    }
    ancestors.pop();
    found.push(folder);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_a_shell() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for name in ["in/a.csv", "in/.b.csv", "in/.rowcall-1.part", "in/x/c.csv", "in/.y/d.csv"] {
            std::fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            std::fs::write(root.join(name), "").unwrap();
        }
        std::os::unix::fs::symlink("..", root.join("in/x/up")).unwrap();
        for (pattern, expected) in [
            ("in/*", "in/a.csv in/x"),
            ("in/.*", "in/.b.csv in/.y"),
            ("in/**/*.csv", "in/a.csv in/x/c.csv"),
            ("i?/*/c.csv", "in/x/c.csv"),
            ("in/*/", "in/x"),
            ("in/[a-c].*", "in/a.csv"),
            ("out/*", ""),
            (&format!("{}/in/*.csv", root.display()), "in/a.csv"),
        ] {
            let found = matches(root, pattern).unwrap();
            let names: Vec<_> =
                found.iter().map(|it| it.strip_prefix(root).unwrap().to_str().unwrap()).collect();
            assert_eq!(names.join(" "), expected, "{pattern}");
        }
        assert!(matches(root, "in/[a").is_err());
    }
}
