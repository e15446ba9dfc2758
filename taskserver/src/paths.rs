//! Paths in definitions, which may have parameters in them.

use std::path::{Component, Path, PathBuf};

use rowcall_common::Params;
use rowcall_common::text::quoted;

use crate::template::Template;

/// Values cannot lead it out of its fixed folder or, if it has none, out of the root.
#[derive(Debug)]
pub(crate) struct PathTemplate {
    template: Template,
    root: PathBuf,
}

/// A file that a path matches.
#[derive(Clone)]
pub(crate) struct Found {
    pub path: PathBuf,
    /// How messages call it: from the root, if it lies there.
    pub name: String,
}

/// Resolves `.` and `..` without asking the file system.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(tidy.pop()),
            other => tidy.push(other),
        }
    }
    tidy
}

impl PathTemplate {
    pub fn new(text: &str, root: &Path) -> Self {
        Self { template: Template::new(text), root: root.to_owned() }
    }

    pub fn mentions(&self, parameter: &str) -> bool {
        self.template.names().any(|name| name == parameter)
    }

    pub fn fill(&self, params: &Params) -> Result<Found, String> {
        self.confine(self.root.join(self.template.fill(params)?))
    }

    /// The file of this name or else, in the order of their names, those that match it as a glob.
    /// Only the definition's own `*`, `?` and `[…]` are special, and never a value's.
    pub fn find(&self, params: &Params) -> Result<Vec<Found>, String> {
        match self.find_any(params)? {
            found if found.is_empty() => {
                Err(format!("{}: no file matches it", self.fill(params)?.name))
            }
            found => Ok(found),
        }
    }

    /// The same, but a glob may match nothing.
    pub fn find_any(&self, params: &Params) -> Result<Vec<Found>, String> {
        let literal = self.fill(params)?;
        let pattern = self.template.fill_with(params, glob::Pattern::escape)?;
        if literal.path.exists() || !self.is_glob(params)? {
            return Ok(vec![literal]);
        }
        let root = glob::Pattern::escape(&self.root.to_string_lossy());
        let pattern = Path::new(&root).join(pattern);
        // Hidden files are those that are still being written.
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let unfit = |cause: &dyn std::fmt::Display| format!("{}: {cause}", literal.name);
        let mut found = Vec::new();
        for path in glob::glob_with(&pattern.to_string_lossy(), options).map_err(|it| unfit(&it))? {
            let path = path.map_err(|it| unfit(&it))?;
            if !path.is_dir() {
                found.push(self.confine(path)?);
            }
        }
        found.sort_by(|a, b| a.path.cmp(&b.path));
        found.dedup_by(|a, b| a.path == b.path);
        Ok(found)
    }

    /// The one file that it can match, unless it is a glob.
    pub fn only_match(&self, params: &Params) -> Result<Option<PathBuf>, String> {
        Ok(Some(self.fill(params)?.path).filter(|_| self.is_glob(params) == Ok(false)))
    }

    fn is_glob(&self, params: &Params) -> Result<bool, String> {
        Ok(self.template.fill_with(params, |_| String::new())?.contains(['*', '?', '[']))
    }

    fn confine(&self, path: PathBuf) -> Result<Found, String> {
        let prefix = self.template.prefix();
        let folder = tidy(&self.root.join(&prefix[..prefix.rfind('/').map_or(0, |it| it + 1)]));
        let resolved = tidy(&path);
        let name =
            resolved.strip_prefix(tidy(&self.root)).unwrap_or(&resolved).display().to_string();
        match self.template.first_name() {
            Some(parameter) if !resolved.starts_with(&folder) => Err(format!(
                "the value of {parameter} leads to {}, outside {}; \
                 to allow another folder, name it as the task's root",
                quoted(&name),
                folder.display()
            )),
            _ => Ok(Found { path, name }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_inside_its_folder_and_is_no_pattern() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("in")).unwrap();
        for name in ["in/b.csv", "in/a.csv", "in/.c.csv", "secret.csv"] {
            std::fs::write(root.path().join(name), "").unwrap();
        }
        let find = |text: &str, value: &str| {
            let found =
                PathTemplate::new(text, root.path()).find(&[("x", value)].into_iter().collect());
            found.map(|found| found.into_iter().map(|it| it.name).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(find("{x}/*.csv", "in").unwrap(), "in/a.csv in/b.csv");
        assert_eq!(
            find("{x}", root.path().join("in/a.csv").to_str().unwrap()).unwrap(),
            "in/a.csv"
        );
        assert_eq!(find("in/{x}.csv", "*").unwrap(), "in/*.csv");
        for (text, value) in [
            ("{x}", "../a"),
            ("{x}", "/a"),
            ("in/{x}", "../secret.csv"),
            ("in/{x}*/secret.csv", "."),
        ] {
            assert!(find(text, value).is_err(), "{text} with {value}");
        }
    }
}
