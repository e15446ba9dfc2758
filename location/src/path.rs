//! Paths in definitions, which may have parameters in them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use tokio_util::sync::CancellationToken;

use crate::location::normalize;
use crate::pattern::{has_wildcard, steps, walk};
use crate::{FileVersion, LocatedFile, Location, could_match, local, spooled};

/// A parameter's value cannot lead out of the path's fixed folder or, without one, out of the root.
#[derive(Clone)]
pub struct PathTemplate {
    location: Location,
    template: Arc<Template>,
}

fn invalid(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause)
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
                "a path with {} is a URL; put the server under [locations] in the settings, and \
                 name it with the key location",
                quoted(scheme)
            ));
        }
    }
    Ok(())
}

impl PathTemplate {
    pub fn new(text: &str, location: &Location) -> Self {
        Self { location: location.clone(), template: Template::new(text).into() }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// See [`Location::until`].
    pub fn until(&self, end: &CancellationToken) -> Self {
        Self { location: self.location.until(end), template: self.template.clone() }
    }

    /// See [`Location::without_waiting`].
    pub fn without_waiting(&self) -> Self {
        Self { location: self.location.without_waiting(), template: self.template.clone() }
    }

    pub fn mentions(&self, parameter: &str) -> bool {
        self.template.names().any(|name| name == parameter)
    }

    pub fn fill(&self, params: &Params) -> Result<LocatedFile, String> {
        let path = self.template.fill(params)?;
        refuse_url(&path)?;
        self.confine(self.location.file(path)?)
    }

    /// The file of exactly this name, or else those that match it as a glob, sorted by name. They
    /// are [`spooled`]. Only the definition's own `*`, `?` and `[…]` are special, and never a value's.
    pub fn find(&self, params: &Params) -> Result<Vec<LocatedFile>, String> {
        let literal = self.fill(params)?;
        // Whoever reads a local file says what is wrong with it.
        if self.location.is_local() && !self.is_glob(params)? && literal.version().is_err() {
            return Ok(vec![literal]);
        }
        let mut found = self.list(params).map_err(|error| error.to_string())?;
        let folders: Vec<_> = found.extract_if(.., |it| it.1.is_folder).collect();
        match (found.is_empty(), folders.first(), self.location.name()) {
            (true, Some((folder, _)), _) => Err(folder.not_a_file()),
            (true, None, None) => Err(format!("{}: no file matches it", literal.name)),
            (true, None, Some(name)) => Err(format!(
                "{}: no file matches it in the location {}",
                literal.name,
                quoted(name)
            )),
            (false, ..) => {
                found.iter().try_for_each(|(file, now)| file.check_is_what_arrived(now, params))?;
                Ok(spooled(found))
            }
        }
    }

    /// All that exists now and matches, folders too, sorted by name.
    pub fn list(&self, params: &Params) -> io::Result<Vec<(LocatedFile, FileVersion)>> {
        let literal = self.fill(params).map_err(invalid)?;
        let named = |name: &str, it: io::Error| io::Error::new(it.kind(), format!("{name}: {it}"));
        if !self.is_glob(params).map_err(invalid)? {
            let version = literal.existing().map_err(|error| named(&literal.name, error))?;
            return Ok(Vec::from_iter(version.map(|it| (literal, it))));
        }
        // A server that is away is waited for when it is asked for the listing.
        if let Ok(version) = self.location.without_waiting().found(literal.path.clone()).version() {
            return Ok(vec![(literal, version)]);
        }
        let (pattern, mut found) = (self.pattern(params).map_err(invalid)?, Vec::new());
        let root = self.location.found(self.location.shared.folder.clone());
        let wrong = |cause| named(&literal.name, invalid(cause));
        if self.location.is_local() {
            for path in local::matches(&root.path, &pattern).map_err(wrong)? {
                let file = self.location.found(path);
                let version = file.existing().map_err(|error| named(&file.name, error))?;
                found.extend(version.map(|it| (file, it)));
            }
        } else {
            let walked = walk(&root, &steps(&pattern).map_err(wrong)?, 0, &mut found);
            walked.map_err(|error| named(&literal.name, error))?;
            found.sort_by(|one, other| one.0.path.cmp(&other.0.path));
            found.dedup_by(|one, other| one.0.path == other.0.path);
        }
        let confined = |(file, version)| Ok((self.confine(file).map_err(invalid)?, version));
        found.into_iter().map(confined).collect()
    }

    /// The glob, in which no value is special. In a named location it has no `..` either.
    fn pattern(&self, params: &Params) -> Result<String, String> {
        let pattern = self.template.fill_with(params, glob::Pattern::escape)?;
        if self.location.name().is_some() {
            Ok(self.location.file(pattern)?.name)
        } else {
            Ok(pattern)
        }
    }

    /// Whether this file would be found, if it were there.
    pub fn would_match(&self, params: &Params, file: &LocatedFile) -> bool {
        let pattern = self.pattern(params).and_then(|it| self.location.file(it));
        let name = self.location.found(file.path.clone()).name;
        self.location.shared.server == file.location.shared.server
            && pattern.is_ok_and(|it| could_match(&it.name, &name))
    }

    /// Whether it is written as a folder.
    pub fn ends_in_slash(&self, params: &Params) -> bool {
        self.template.fill(params).is_ok_and(|it| it.is_empty() || it.ends_with('/'))
    }

    /// The path of one of its files, from the first step of the glob that has a wildcard. That is
    /// the file's own name, unless the glob goes through folders.
    pub fn tail_of(&self, params: &Params, file: &LocatedFile) -> Result<PathBuf, String> {
        let marked = self.template.fill_with(params, |it| it.replace(['*', '?', '['], "_"))?;
        let fixed = normalize(&self.location.shared.folder.join(marked));
        let below = fixed.iter().rev().map(|it| has_wildcard(&it.to_string_lossy()));
        let own = fixed.strip_prefix(normalize(&self.location.shared.folder)).unwrap_or(&fixed);
        let wild = below.take(own.iter().count()).enumerate().filter(|it| it.1).last();
        let skipped = fixed.iter().count().saturating_sub(wild.map_or(1, |it| it.0 + 1));
        Ok(normalize(&file.path).iter().skip(skipped).collect())
    }

    /// The only path that can match, or `None` for a glob.
    pub fn only_match(&self, params: &Params) -> Result<Option<PathBuf>, String> {
        Ok(Some(self.fill(params)?.path).filter(|_| self.is_glob(params) == Ok(false)))
    }

    fn is_glob(&self, params: &Params) -> Result<bool, String> {
        Ok(has_wildcard(&self.template.fill_with(params, |_| String::new())?))
    }

    fn confine(&self, file: LocatedFile) -> Result<LocatedFile, String> {
        let prefix = self.template.prefix();
        let fixed = Path::new(&prefix[..prefix.rfind('/').map_or(0, |it| it + 1)]);
        let folder = normalize(&self.location.shared.folder.join(fixed));
        match self.template.first_name() {
            Some(parameter) if !normalize(&file.path).starts_with(&folder) => Err(format!(
                "the value of {parameter} leads to {}, outside {}; \
                 to allow another folder, name it as the task's root",
                quoted(&file.name),
                folder.display()
            )),
            _ => Ok(file),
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
    fn the_tail_of_a_file_begins_at_the_first_wildcard() {
        let (root, params) =
            (Location::local(Path::new("/r[1]")), [("x", "i*/a")].into_iter().collect());
        for (text, path, tail) in [
            ("in/*.csv", "in/a.csv", "a.csv"),
            ("in/**/*.csv", "in/b/c/a.csv", "b/c/a.csv"),
            ("../in/*/a", "../in/b/a", "b/a"),
            ("{x}", "i*/a", "a"),
        ] {
            let found = PathTemplate::new(text, &root).tail_of(&params, &root.file(path).unwrap());
            assert_eq!(found.unwrap(), Path::new(tail), "{text}");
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
            let found = PathTemplate::new(text, &Location::local(root.path()))
                .find(&[("x", value)].into_iter().collect());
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
