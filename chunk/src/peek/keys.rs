//! The keys of a reader that is being worked out.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::template::Template;
use rowcall_config::{Document, FileError};
use rowcall_datasource::DataSource;
use rowcall_record::fail;
use tokio_util::sync::CancellationToken;
use toml::Value;
use toml_writer::ToTomlKey;

use crate::config::{Command, Definition, PartTable, PlanContext};
use crate::files::Location;
use crate::{Fault, Parts, Reader, ReaderPlan, Result};

/// They keep the order in which they were set.
#[derive(Clone, Default)]
pub(super) struct ReaderKeys {
    keys: Vec<(String, Value)>,
    /// The `fields` of an XML reader, which a TOML table would sort.
    paths: Vec<(String, String)>,
}

impl ReaderKeys {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.keys.iter().find(|it| it.0 == key).map(|it| &it.1)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub fn is_of(&self, kinds: &[&str]) -> bool {
        self.text("kind").is_some_and(|it| kinds.contains(&it))
    }

    /// Sets a key that has no value yet, so the user's own settings stay. Returns whether it did.
    pub fn propose(&mut self, key: &str, value: impl Into<Value>) -> bool {
        let is_new = !self.has(key);
        self.keys.extend(is_new.then(|| (key.to_owned(), value.into())));
        is_new
    }

    /// Proposes a file's path as a definition whose paths start at `root` must spell it.
    pub fn propose_path(&mut self, key: &str, file: &Path, root: &Path) -> Result<()> {
        let (file, root) = (std::path::absolute(file)?, std::path::absolute(root)?);
        let Some(path) = file.strip_prefix(root).unwrap_or(&file).to_str() else {
            fail!("a definition cannot name a file whose path is not UTF-8; rename it");
        };
        let has_placeholder = Template::new(path).first_name().is_some();
        self.propose(
            key,
            if has_placeholder { path.replace('{', "{literal=") } else { path.into() },
        );
        Ok(())
    }

    pub fn propose_paths(&mut self, paths: Vec<(String, String)>) {
        if !self.has("fields") {
            self.paths = paths;
        }
    }

    /// Makes the reader from the very text that is proposed.
    pub fn reader(&self, root: &Path) -> Result<Box<dyn Reader>> {
        let document = Document { file: root.join("reader"), text: self.to_toml("reader")? };
        let parsed = document.parse::<BTreeMap<String, PartTable>>();
        let table = parsed.map_err(|it| it.cause)?.remove("reader").ok_or("it has no keys")?;
        let (definition, root) = (Standalone::new(document), Location::local(root));
        let context = PlanContext::new(&definition, 0..0, &root);
        match ReaderPlan::new(table, &context).map_err(|it| Fault::fatal(it.cause))? {
            ReaderPlan::Files(plan) => Ok(plan.make(&Params::new(), &CancellationToken::new())?),
            _ => fail!("this kind of reader reads no file"),
        }
    }

    /// Spells them as the TOML table of this name, with the kind and the path first.
    pub fn to_toml(&self, table: &str) -> Result<String> {
        let mut keys: Vec<_> = self.keys.iter().collect();
        keys.sort_by_key(|(key, _)| (key != "kind", key != "path"));
        let mut text = format!("[{table}]\n");
        for (key, value) in keys {
            match value {
                Value::Array(items) if items.iter().any(Value::is_table) => {
                    writeln!(text, "{key} = [")?;
                    items.iter().try_for_each(|item| writeln!(text, "  {item},"))?;
                    text += "]\n";
                }
                // TOML takes a tab as it is, but nobody would see it.
                Value::String(tab) if tab == "\t" => writeln!(text, "{key} = \"\\t\"")?,
                _ => writeln!(text, "{key} = {value}")?,
            }
        }
        if !self.paths.is_empty() {
            writeln!(text, "\n[{table}.fields]")?;
        }
        for (name, path) in &self.paths {
            writeln!(text, "{} = {}", name.to_toml_key(), Value::from(&**path))?;
        }
        Ok(text)
    }
}

/// A definition that stands in no task file, so it has no sources and no parts in Rust.
pub(crate) struct Standalone(Document, Parts);

impl Standalone {
    pub fn new(document: Document) -> Self {
        Self(document, Parts::default())
    }
}

impl Definition for Standalone {
    fn document(&self) -> &Document {
        &self.0
    }

    fn error(&self, at: Range<usize>, cause: &dyn Display) -> FileError {
        self.0.fault(Some(at), cause.to_string())
    }

    fn source(&self, _: &str) -> Result<Arc<DataSource>> {
        fail!("only a task can have a source")
    }

    fn parts(&self) -> &Parts {
        &self.1
    }

    fn command(
        &self,
        _: Range<usize>,
        run: Vec<String>,
        _: BTreeMap<String, String>,
    ) -> Result<Command, FileError> {
        Ok(Box::new(run))
    }
}
