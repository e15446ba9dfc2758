//! Paths in definitions, which may have parameters in them.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::template::Template;
use rowcall_common::text::quoted;

use super::location::{LocalFiles, LocatedFile, Location};

/// A parameter's value cannot lead out of the path's fixed folder or, without one, out of the root.
pub struct PathTemplate {
    location: Arc<dyn Location>,
    template: Template,
    root: PathBuf,
}

/// The path as text. A byte that is not UTF-8 is written like `\xd6`, so that names stay distinct.
fn escaped(path: &Path) -> String {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    chunks.map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii())).collect()
}

/// Resolves `.` and `..` without asking the file system.
fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

/// Refuses a URL, which the file system would take for a folder with a colon in its name. The
/// message has only the scheme, since the rest may hold a password.
pub fn refuse_url(path: &str) -> Result<(), String> {
    let is_in_scheme = |it: char| it.is_ascii_alphanumeric() || "+-.".contains(it);
    for (colon, _) in path.match_indices(":/") {
        let before = path[..colon].trim_end_matches(is_in_scheme);
        let scheme = &path[before.len()..=colon];
        // Java writes `file:/data`, with one slash, and a Windows drive looks the same.
        let begins_path = before.is_empty() && scheme.starts_with(char::is_alphabetic);
        if begins_path || path[colon..].starts_with("://") {
            return Err(format!(
                "a path with {} is a URL, but Rowcall reads and writes only local or mounted \
                 files; copy the file with a command task before or after this one",
                quoted(scheme)
            ));
        }
    }
    Ok(())
}

impl PathTemplate {
    pub fn new(text: &str, root: &Path) -> Self {
        Self {
            location: Arc::new(LocalFiles),
            template: Template::new(text),
            root: root.to_owned(),
        }
    }

    pub fn mentions(&self, parameter: &str) -> bool {
        self.template.names().any(|name| name == parameter)
    }

    pub fn fill(&self, params: &Params) -> Result<LocatedFile, String> {
        let path = self.template.fill(params)?;
        refuse_url(&path)?;
        self.confine(self.root.join(path))
    }

    /// The file of exactly this name, or else those that match it as a glob, sorted by name.
    /// Only the definition's own `*`, `?` and `[…]` are special, and never a value's.
    pub fn find(&self, params: &Params) -> Result<Vec<LocatedFile>, String> {
        let mut found = self.find_any(params)?;
        let folders: Vec<_> = found.extract_if(.., |it| it.is_folder()).collect();
        match (found.is_empty(), folders.first()) {
            (true, Some(folder)) => Err(folder.not_a_file()),
            (true, None) => Err(format!("{}: no file matches it", self.fill(params)?.name)),
            (false, _) => Ok(found),
        }
    }

    /// Like [`find`](Self::find), but a glob may match nothing, and folders match too.
    pub fn find_any(&self, params: &Params) -> Result<Vec<LocatedFile>, String> {
        let literal = self.fill(params)?;
        if literal.version().is_ok() || !self.is_glob(params)? {
            return Ok(vec![literal]);
        }
        let pattern = self.template.fill_with(params, glob::Pattern::escape)?;
        let paths = self.location.list(&self.root, &pattern);
        let paths = paths.map_err(|cause| format!("{}: {cause}", literal.name))?;
        paths.into_iter().map(|path| self.confine(path)).collect()
    }

    /// The only path that can match, or `None` for a glob.
    pub fn only_match(&self, params: &Params) -> Result<Option<PathBuf>, String> {
        Ok(Some(self.fill(params)?.path).filter(|_| self.is_glob(params) == Ok(false)))
    }

    fn is_glob(&self, params: &Params) -> Result<bool, String> {
        Ok(self.template.fill_with(params, |_| String::new())?.contains(['*', '?', '[']))
    }

    fn confine(&self, path: PathBuf) -> Result<LocatedFile, String> {
        let prefix = self.template.prefix();
        let folder =
            normalize(&self.root.join(&prefix[..prefix.rfind('/').map_or(0, |it| it + 1)]));
        let resolved = normalize(&path);
        let name = escaped(resolved.strip_prefix(normalize(&self.root)).unwrap_or(&resolved));
        match self.template.first_name() {
            Some(parameter) if !resolved.starts_with(&folder) => Err(format!(
                "the value of {parameter} leads to {}, outside {}; \
                 to allow another folder, name it as the task's root",
                quoted(&name),
                folder.display()
            )),
            _ => Ok(LocatedFile { location: self.location.clone(), path, name }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_refused_and_other_colons_are_not() {
        for url in ["s3://b/a", "sftp://u:hunter2@h/a", "file:/a", "out/gs://b/a", "{scheme}://a"] {
            assert!(!refuse_url(url).unwrap_err().contains("hunter2"), "{url}");
        }
        for path in ["out/12:30.csv", "a:b/c", "./s3:/a", "/mnt/host:/a", "12:/a", "in//a"] {
            assert_eq!(refuse_url(path), Ok(()));
        }
    }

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
