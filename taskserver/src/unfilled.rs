//! Catches placeholders in texts of a definition that take no parameters, such as `json` keys.
//!
//! Whoever writes `{day}` there, in a task that has the parameter `day`, most likely expects its
//! value. The task then fails, since it would otherwise complete after work with the wrong text.
//! Scripts and SQL are left alone, since their languages and comments have braces of their own.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rowcall_common::Text;
use rowcall_common::task::{Effect, Mode};
use rowcall_common::template::Template;
use toml::Spanned;
use toml::de::{DeString, DeValue};

use crate::attempt::{Attempt, AttemptResult};
use crate::kinds::chunk::ChunkTask;
use crate::kinds::{FileWait, ServerContext, TaskKind};

/// The names in braces in such texts, each with the path of keys that leads to it.
#[derive(Clone, Default)]
pub(crate) struct Unfilled(Vec<(Text, String)>);

/// Whether the text under these keys becomes a [`Template`], which has a check of its own.
/// `part` is the kind of the reader, processor or writer that the text belongs to.
fn is_template(keys: &[&str], part: &str) -> bool {
    match keys {
        ["run" | "url" | "file" | "until" | "commit_every" | "skip_limit" | "partitions"]
        | ["done" | "rejects" | "expect" | "archive" | "save" | "from" | "to" | "cc"]
        | ["subject" | "text" | "attach"]
        | ["writer", "records", "header" | "trailer", "fields", "value"]
        | ["env" | "headers" | "form", _]
        | ["json" | "event", ..]
        | ["reader" | "writer" | "rejects" | "archive" | "save" | "from" | "to", "path"]
        | ["processors", "run" | "keep" | "rule"]
        | ["processors", "env", _]
        | [_, "params", _] => true,
        ["processors", "fields", _] => matches!(part, "set" | "compute"),
        _ => false,
    }
}

impl Unfilled {
    /// Finds the names in a task's table, and replaces each `{literal=…}` among them by its text.
    pub fn find(table: &mut DeValue<'_>) -> Self {
        let mut unfilled = Self::default();
        unfilled.visit(table, &[], "");
        unfilled
    }

    fn visit(&mut self, value: &mut DeValue<'_>, keys: &[&str], part: &str) {
        match value {
            DeValue::String(_) if matches!(keys, [.., "shell" | "sql" | "undo"]) => {}
            DeValue::String(text) if !is_template(keys, part) => {
                self.add(text, || keys.join("."));
            }
            DeValue::Array(items) => {
                items.iter_mut().for_each(|item| self.visit(item.get_mut(), keys, part));
            }
            DeValue::Table(table) => {
                let part = table.get("kind").and_then(|it| it.get_ref().as_str()).unwrap_or(part);
                let part = part.to_owned();
                let entries = std::mem::take(table).into_iter().map(|(key, mut value)| {
                    let (span, mut key) = (key.span(), key.into_inner());
                    self.add(&mut key, || format!("the keys of {}", keys.join(".")));
                    self.visit(value.get_mut(), &[keys, &[&*key]].concat(), &part);
                    (Spanned::new(span, key), value)
                });
                *table = entries.collect();
            }
            _ => {}
        }
    }

    fn add(&mut self, text: &mut DeString<'_>, describe: impl Fn() -> String) {
        if text.contains('{') {
            let (plain, names) = Template::without_placeholders(text);
            self.0.extend(names.into_iter().map(|name| (name, describe())));
            *text = plain.into();
        }
    }

    /// Wraps a task, so that it fails if it has a parameter with one of these names.
    pub fn guard(self, kind: Arc<dyn TaskKind>) -> Arc<dyn TaskKind> {
        if self.0.is_empty() { kind } else { Arc::new(Guarded { kind, unfilled: self }) }
    }
}

struct Guarded {
    kind: Arc<dyn TaskKind>,
    unfilled: Unfilled,
}

impl TaskKind for Guarded {
    fn effect(&self) -> Effect {
        self.kind.effect()
    }

    fn only_waits(&self) -> bool {
        self.kind.only_waits()
    }

    fn companion(&self) -> Option<(&'static str, Arc<dyn TaskKind>)> {
        self.kind.companion().map(|(suffix, kind)| (suffix, self.unfilled.clone().guard(kind)))
    }

    fn as_chunk(&self) -> Option<&ChunkTask> {
        self.kind.as_chunk()
    }

    fn as_file_wait(&self) -> Option<&FileWait> {
        self.kind.as_file_wait()
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        host: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        let mode = attempt.task.spec.mode;
        let (params, mut names) = (attempt.task.template_params(), self.unfilled.0.iter());
        // Settling an earlier attempt runs nothing, and must always be possible.
        let found = names.find(|(name, _)| mode != Mode::Settle && params.get(name).is_some());
        let Some((name, keys)) = found else { return self.kind.run(attempt, host) };
        let cause = format!(
            "{{{name}}} names a parameter, but is no placeholder in {keys}; \
             write {{literal={name}}} to keep the text"
        );
        let effect = if mode == Mode::Run { Effect::None } else { self.effect() };
        Box::pin(std::future::ready(AttemptResult::failed(effect, cause)))
    }
}
