//! `once_per`: a task loads each file in one event only.
//!
//! A task claims its files in the source that keeps its checkpoint, with its first commit. It also
//! looks at the claims before it starts, to fail early and with the right cause. Until its last
//! commit it keeps a note of the files' names too, since a half-loaded file that somebody has mended
//! has other content.

use std::collections::{HashMap, HashSet};

use rowcall_chunk::files::LocatedFile;
use rowcall_chunk::{BlockingSession, ReaderPlan, TaskContext};
use rowcall_common::params::LIST_SEPARATOR;
use rowcall_common::task::Task;
use rowcall_common::text::quoted;
use rowcall_common::{Text, path};
use rowcall_datasource::{Claim, CommitKey};
use rowcall_record::{Fault, Result, fail};
use serde::{Deserialize, Serialize};

/// The parameter that names the events whose files may be loaded again.
const RELOAD_PARAM: &str = "rowcall_reload";

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum OncePer {
    Content,
    Name,
}

/// A file that has records, and what makes it the same as another.
#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    file: String,
    value: String,
}

/// The payload of a claim.
#[derive(Serialize, Deserialize)]
struct Owner {
    run: String,
    event: Text,
    /// The task's path or, for partitions, their node's.
    path: String,
    file: String,
}

impl OncePer {
    /// Takes each file with the name that it arrived under. Files without records are left out,
    /// since they cannot be posted twice, and many nights may bring the same.
    pub fn identify<'a>(
        self,
        files: impl Iterator<Item = (&'a str, &'a LocatedFile)>,
        reader: &ReaderPlan,
        context: &dyn TaskContext,
    ) -> Result<Vec<Identity>> {
        let (params, mut seen, mut identities) =
            (context.task().template_params(), HashMap::new(), Vec::new());
        for (name, file) in files {
            if reader.has_no_records(file, &params, context.end()) {
                continue;
            }
            let value = match self {
                Self::Content => {
                    format!("content {}", rowcall_chunk::files::digest(file, context.end())?)
                }
                Self::Name => format!("name {name}"),
            };
            if let Some(twin) = seen.insert(value.clone(), name) {
                fail!("{name} has the same content as {twin} (once_per); remove one of them");
            }
            identities.push(Identity { file: name.to_owned(), value });
        }
        Ok(identities)
    }
}

/// The claims that a task has yet to make.
#[derive(Default)]
pub(super) struct Claims {
    claims: Vec<Claim>,
    files: Vec<String>,
    /// The notes that its load is unfinished.
    notes: Vec<Claim>,
}

/// The notes of the unfinished loads of all tasks that have this one's name.
fn unfinished_loads(target: &BlockingSession) -> Result<Vec<(CommitKey, Owner)>> {
    let key = CommitKey::of_unfinished_load(&target.context.task().work.name, "");
    let notes = target.call(async |it| it.claims_beside(&key).await)?.into_iter();
    notes.map(|(key, owner)| Ok((key, serde_json::from_str(&owner)?))).collect()
}

fn is_reload_allowed(task: &Task, event: &str) -> bool {
    let allowed = task.work.params.get(RELOAD_PARAM).map_or("", Text::as_str);
    allowed == event || allowed.split(LIST_SEPARATOR).any(|it| it == event)
}

/// Deletes the task's notes that its load is unfinished, and those that it was allowed to pass.
pub(super) fn note_finished(target: &BlockingSession) -> Result<()> {
    let (task, mut notes) = (target.context.task(), unfinished_loads(target)?);
    let is_own = |it: &Owner| it.run == task.run_key() && it.path == task.path();
    let files: HashSet<_> =
        notes.iter().filter(|it| is_own(&it.1)).map(|it| it.1.file.clone()).collect();
    notes.retain(|(_, it)| {
        is_own(it) || (files.contains(&it.file) && is_reload_allowed(task, &it.event))
    });
    target.call(async |it| it.drop_claims(&Vec::from_iter(notes.iter().map(|it| &it.0))).await)
}

/// Refuses files that another event has loaded in part under the same names. Returns this task's
/// own notes.
fn check_unfinished(identities: &[Identity], target: &BlockingSession) -> Result<Vec<Claim>> {
    let (task, run) = (target.context.task(), target.context.task().run_key());
    let names: HashSet<_> = identities.iter().map(|it| &it.file).collect();
    for (_, Owner { run: other, event, path, file }) in unfinished_loads(target)? {
        if other != run && names.contains(&file) && !is_reload_allowed(task, &event) {
            fail!(
                "the event {} has begun to load another version of {file} in its step {path}, and \
                 has not finished (once_per), so rows could be posted twice. Restart that event with \
                 the step as its target; or, if this is a new delivery or those rows are removed, \
                 restart this one with the parameter {RELOAD_PARAM}={event}",
                quoted(&event)
            );
        }
    }
    let note = |Identity { file, .. }: &Identity| {
        let (event, path) = (task.work.eventid.clone(), task.path());
        let key = CommitKey::of_unfinished_load(&task.work.name, &format!("{run} {path} {file}"));
        let owner = Owner { run: run.clone(), event, path, file: file.clone() };
        Ok(Claim { key, owner: serde_json::to_string(&owner)?, replaces: None })
    };
    identities.iter().map(note).collect()
}

impl Claims {
    /// Fails if another event or step has one of the files.
    pub fn check(
        identities: Vec<Identity>,
        is_partition: bool,
        target: &BlockingSession,
    ) -> Result<Option<Self>> {
        let task = target.context.task();
        let path = if is_partition { path::of_task(&task.work.path, None) } else { task.path() };
        let notes = check_unfinished(&identities, target);
        let key = |it: Identity| (CommitKey::of_file(&task.work.name, &it.value), it);
        // All tasks lock their claims in the same order.
        let mut keyed: Vec<_> = identities.into_iter().map(key).collect();
        keyed.sort_by(|one, other| one.1.value.cmp(&other.1.value));
        let keys: Vec<_> = keyed.iter().map(|it| &it.0).collect();
        let owners = target.call(async |it| it.owners(&keys).await)?;

        let (mut due, mut refused) = (Self::default(), Vec::new());
        for ((key, Identity { file, .. }), replaces) in keyed.into_iter().zip(owners) {
            let own = Owner {
                run: task.run_key(),
                event: task.work.eventid.clone(),
                path: path.clone(),
                file,
            };
            match replaces.as_deref().map(serde_json::from_str::<Owner>).transpose()? {
                Some(other) if (&other.run, &other.path) == (&own.run, &own.path) => continue,
                Some(other) if !is_reload_allowed(task, &other.event) => {
                    refused.push((own.file, other));
                    continue;
                }
                Some(other) => target.context.print(&format!(
                    "loading {} again after the event {}, as {RELOAD_PARAM} allows\n",
                    own.file,
                    quoted(&other.event)
                )),
                None => {}
            }
            due.claims.push(Claim { key, owner: serde_json::to_string(&own)?, replaces });
            due.files.push(own.file);
        }
        due.notes = refusal(&refused).map_or(notes, Err)?;
        if is_partition {
            // One partition may fail before its first commit, while the others finish.
            let notes = std::mem::take(&mut due.notes);
            target.call(async |it| it.claim_all(&notes).await)?;
        }
        Ok(Some(due).filter(|it| it.claims.len() + it.notes.len() > 0))
    }

    /// Makes the claims in the transaction that is open.
    pub fn make(&self, target: &BlockingSession) -> Result<()> {
        match target.call(async |it| it.claim_in_chunk(&self.claims).await)? {
            // The next try finds out whose it is.
            Some(lost) => Err(Fault::transient(format!(
                "another task has just begun to load {} (once_per)",
                self.files[lost]
            ))),
            None => target.call(async |it| it.claim_in_chunk(&self.notes).await).map(drop),
        }
    }
}

fn refusal(refused: &[(String, Owner)]) -> Option<Fault> {
    let (file, Owner { event, path, file: earlier, .. }) = refused.first()?;
    let alias = if earlier == file { String::new() } else { format!(" as {earlier}") };
    let others = match refused.len() - 1 {
        0 => String::new(),
        more => format!(", and so are {more} more of its files"),
    };
    let mut events: Vec<_> = refused.iter().map(|it| it.1.event.as_str()).collect();
    events.sort_unstable();
    events.dedup();
    Some(Fault::fatal(format!(
        "{file} is a duplicate{others} (once_per): the event {} has loaded it{alias}, or begun to, \
         in its step {path}. To load it again, restart with the parameter {RELOAD_PARAM}={}",
        quoted(event),
        events.join(";")
    )))
}
