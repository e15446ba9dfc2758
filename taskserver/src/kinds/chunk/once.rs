//! `once_per`: a task loads each file in one event only.
//!
//! A task claims its files in the source that keeps its checkpoint, with its first commit. It also
//! looks at the claims before it starts, to fail early and with the right cause.

use std::collections::HashMap;

use rowcall_chunk::files::LocatedFile;
use rowcall_chunk::{BlockingSession, ReaderPlan, TaskContext};
use rowcall_common::params::LIST_SEPARATOR;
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
pub(super) struct Claims {
    claims: Vec<Claim>,
    files: Vec<String>,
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
        let key = |it: Identity| (CommitKey::of_file(&task.work.name, &it.value), it);
        // All tasks lock their claims in the same order.
        let mut keyed: Vec<_> = identities.into_iter().map(key).collect();
        keyed.sort_by(|one, other| one.1.value.cmp(&other.1.value));
        let keys: Vec<_> = keyed.iter().map(|it| &it.0).collect();
        let owners = target.call(async |it| it.owners(&keys).await)?;

        let allowed = task.work.params.get(RELOAD_PARAM).map_or("", Text::as_str);
        let is_allowed =
            |event: &str| allowed == event || allowed.split(LIST_SEPARATOR).any(|it| it == event);
        let (mut due, mut refused) = (Self { claims: Vec::new(), files: Vec::new() }, Vec::new());
        for ((key, Identity { file, .. }), replaces) in keyed.into_iter().zip(owners) {
            let own = Owner {
                run: task.run_key(),
                event: task.work.eventid.clone(),
                path: path.clone(),
                file,
            };
            match replaces.as_deref().map(serde_json::from_str::<Owner>).transpose()? {
                Some(other) if (&other.run, &other.path) == (&own.run, &own.path) => continue,
                Some(other) if !is_allowed(&other.event) => {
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
        refusal(&refused).map_or(Ok(Some(due).filter(|it| !it.claims.is_empty())), Err)
    }

    /// Makes the claims in the transaction that is open.
    pub fn make(&self, target: &BlockingSession) -> Result<()> {
        match target.call(async |it| it.claim_in_chunk(&self.claims).await)? {
            // The next try finds out whose it is.
            Some(lost) => Err(Fault::transient(format!(
                "another task has just begun to load {} (once_per)",
                self.files[lost]
            ))),
            None => Ok(()),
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
