//! Finds the names that a program has registered twice.

use std::collections::HashMap;
use std::panic::Location;

use rowcall_common::text::quoted;
use rowcall_config::FileError;

use super::Registry;

/// The role, the name, and the line of the program that registered it.
pub(super) type Registration = (&'static str, String, &'static Location<'static>);

/// A [`Registry`] has been given some names twice. The message lists each, with both places.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub struct RegistryError(pub(crate) Vec<FileError>);

impl Registry {
    /// Checks the names. A task server does this when it starts, and so does `rowcall check`.
    ///
    /// # Errors
    /// A name is registered twice in one role. Splitters, batchlets and deciders count as tasks.
    pub fn check(&self) -> Result<(), RegistryError> {
        let (mut seen, mut duplicates) = (HashMap::new(), Vec::new());
        for (role, name, at) in &self.registrations {
            if let Some(first) = seen.insert((role, name), at) {
                let (name, file, line) = (quoted(name), first.file(), first.line());
                let cause = format!("{role} {name} is already defined in {file}:{line}");
                let line = Some(at.line() as usize);
                duplicates.push(FileError { file: at.file().into(), line, cause });
            }
        }
        if duplicates.is_empty() { Ok(()) } else { Err(RegistryError(duplicates)) }
    }

    #[track_caller]
    pub(crate) fn note(&mut self, role: &'static str, name: &str) -> &'static Location<'static> {
        self.registrations.push_mut((role, name.to_owned(), Location::caller())).2
    }
}
