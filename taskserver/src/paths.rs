//! Paths in definitions, which may have parameters in them.

use std::path::{Component, Path, PathBuf};

use rowcall_common::Params;
use rowcall_common::text::quoted;

use crate::patterns;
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

impl Found {
    /// What to say if it is a folder.
    pub fn not_a_file(&self) -> String {
        let name = &self.name;
        format!("{name} is a folder; name a file in it, or all of them as {name}/*")
    }
}

/// The path as text. A byte that is not UTF-8 is written like `\xd6`, so that names stay distinct.
fn shown(path: &Path) -> String {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    chunks.map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii())).collect()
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
        let mut found = self.find_any(params)?;
        let folders: Vec<_> = found.extract_if(.., |it| it.path.is_dir()).collect();
        match (found.is_empty(), folders.first()) {
            (true, Some(folder)) => Err(folder.not_a_file()),
            (true, None) => Err(format!("{}: no file matches it", self.fill(params)?.name)),
            (false, _) => Ok(found),
        }
    }

    /// The same, but a glob may match nothing, and folders match too.
    pub fn find_any(&self, params: &Params) -> Result<Vec<Found>, String> {
        let literal = self.fill(params)?;
        if literal.path.exists() || !self.is_glob(params)? {
            return Ok(vec![literal]);
        }
        let pattern = self.template.fill_with(params, glob::Pattern::escape)?;
        let paths = patterns::matches(&self.root, &pattern);
        let paths = paths.map_err(|cause| format!("{}: {cause}", literal.name))?;
        paths.into_iter().map(|path| self.confine(path)).collect()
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
        let name = shown(resolved.strip_prefix(tidy(&self.root)).unwrap_or(&resolved));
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
