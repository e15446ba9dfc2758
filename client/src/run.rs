//! What `rowcall run` must do to bring one event to its end: submit it, restart it, or follow it.

use std::collections::BTreeSet;

use rowcall_common::operator::{Command, Verb};
use rowcall_common::pool;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{EventStatus, Params};
use rowcall_controller::plan::{self, Plan};
use rowcall_store::{NewEvent, PastCommand, Store};

use crate::definitions::{Change, DefinitionFiles, Mode};
use crate::error::ensure_no_faults;
use crate::inspect::is_alive;
use crate::operate::{new_command, with_refresh};
use crate::submit::stored_params;
use crate::{Client, Error, Result, job};

pub struct RunRequest<'a> {
    pub event: &'a NewEvent,
    /// The file that defines the event's map, unless that is a stored map.
    pub files: Option<&'a DefinitionFiles>,
    /// Whether the file may replace stored definitions that are not drafts.
    pub replace: bool,
    /// Whether a restart gives the event today's definitions.
    pub refresh: bool,
    /// The names of the tasks and artifacts that the caller's own task server has.
    pub tasks: Vec<String>,
    pub artifacts: Vec<String>,
}

#[derive(PartialEq)]
pub enum RunStep {
    /// Submit the event, and follow it.
    Submit,
    /// Give these commands, if any, and follow the event.
    Follow(Vec<Command>),
    /// The event is in the middle of a stop. Follow it to its end, and ask for the next step.
    AwaitStop,
    /// The event has ended for good.
    Ended(EventStatus),
}

impl Client {
    /// Checks all that could refuse the run, and only then stores the file's definitions as drafts.
    pub async fn prepare_run(&self, store: &mut Store, run: &RunRequest<'_>) -> Result<RunStep> {
        let (event, mode) = (run.event, Mode::Draft { replace: run.replace });
        let change = match run.files {
            Some(files) => Some(Change::new(files, mode, store.catalog().await?)?),
            None => None,
        };
        let is_new = stored_params(store, event).await?.is_none();
        let compiled = change.as_ref().map(|it| plan::compile(it.definitions(), &event.nodemapid));
        let file_plan = compiled.transpose().map_err(Error::faults)?;
        let step = if is_new {
            event.check(self.database.dialect()).map_err(Error::Usage)?;
            if let Some(change) = &change {
                change.check_job_params(&event.params, &self.settings)?;
            }
            let plan = match file_plan {
                Some(plan) => plan,
                None => self.stored_plan(store, &event.nodemapid).await?,
            };
            check_served(store, &plan, run, &self.settings.taskserver.pools).await?;
            RunStep::Submit
        } else {
            self.next_run_step(store, run, file_plan).await?
        };
        if let Some(change) = change.filter(|_| !matches!(step, RunStep::Ended(_))) {
            change.commit(store).await?;
        }
        Ok(step)
    }

    /// Decides how to go on with an event that exists. `file_plan` is the plan of a file that has
    /// yet to be stored.
    pub async fn next_run_step(
        &self,
        store: &mut Store,
        &RunRequest { event, refresh, .. }: &RunRequest<'_>,
        file_plan: Option<Plan>,
    ) -> Result<RunStep> {
        let own = stored_params(store, event).await?.unwrap_or_default();
        let past = store.commands_of(&event.eventid).await?;
        let in_force = past.iter().filter(|it| it.result.is_none() || it.was_accepted());
        let mut verbs = in_force.filter_map(|it| Verb::parse(&it.command.command));
        let is_stopping =
            verbs.rfind(|it| matches!(it, Verb::Stop | Verb::Restart)) == Some(Verb::Stop);
        let changed = differing(&event.params, &after_restarts(&own, &past));
        let status = store.event_status(&event.eventid).await?;
        let refuse = |advice: &str| {
            let (id, word) =
                (quoted(&event.eventid), status.map_or("WAITING", EventStatus::as_str));
            Err(Error::Refused(format!("event {id} is {word}{advice}")))
        };
        match status {
            Some(EventStatus::Failed | EventStatus::Stopped | EventStatus::Rejected) => {
                // An earlier amendment may not reach all the work that is left, so the restart
                // repeats it. An amendment outranks tasks' outputs, so unchanged values make none.
                let mut amendments = differing(&event.params, &own);
                amendments.overlay(&changed);
                let mut restart = new_command(Verb::Restart, &event.eventid, "rowcall run");
                restart.params = amendments.to_string();
                let unstored =
                    file_plan.zip(Some(self.settings.controller.system_properties.clone()));
                Ok(RunStep::Follow(with_refresh(self, store, restart, refresh, unstored).await?))
            }
            _ if is_stopping && !status.is_some_and(EventStatus::has_ended) => {
                Ok(RunStep::AwaitStop)
            }
            _ if !changed.is_empty() => refuse(&format!(
                ", with other values for {}; leave those out, or choose another --event-id",
                changed.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
            )),
            Some(end @ (EventStatus::Completed | EventStatus::Abandoned)) => {
                Ok(RunStep::Ended(end))
            }
            _ if refresh => refuse("; stop it first, or leave out --refresh"),
            _ => Ok(RunStep::Follow(Vec::new())),
        }
    }
}

/// Returns an event's `own` parameters, overlaid with those of its accepted restarts.
fn after_restarts(own: &Params, commands: &[PastCommand]) -> Params {
    let mut latest = own.clone();
    for PastCommand { command, .. } in commands.iter().filter(|it| it.was_accepted()) {
        if Verb::parse(&command.command) == Some(Verb::Restart) {
            latest.overlay(&command.params.parse().unwrap_or_default());
        }
    }
    latest
}

fn differing(given: &Params, from: &Params) -> Params {
    let changed = given.iter().filter(|(name, value)| from.get(name) != Some(value));
    changed.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Refuses a map that needs a task or artifact which no server has, since it would wait for ever.
async fn check_served(
    store: &mut Store,
    plan: &Plan,
    run: &RunRequest<'_>,
    pools: &[String],
) -> Result<()> {
    let map = quoted(&plan.root().id);
    let own: Vec<_> = run.tasks.iter().chain(&run.artifacts).map(String::as_str).collect();
    let (mut tasks, artifacts): (BTreeSet<_>, _) = match &plan.root().job {
        Some(job) => (BTreeSet::new(), job::undefined_artifacts(job, &own)),
        None => (plan.nodes.iter().map(|node| node.queue_name.as_str()).collect(), Vec::new()),
    };
    let is_own = |name: &str| {
        let (task, pool) = pool::split(name);
        run.tasks.iter().any(|it| it == task)
            && pool.is_none_or(|pool| pools.iter().any(|it| it == pool))
    };
    tasks.retain(|name| !is_own(name));
    if tasks.is_empty() && artifacts.is_empty() {
        return Ok(());
    }
    let now = store.read_clock().await?;
    let mut others = store.live_servers().await?;
    others.retain(|row| is_alive(row, now) && row.server.only_event.is_none());
    // Servers do not announce all their artifacts, so any other task server may have them.
    if others.iter().all(|row| row.server.catalog.is_empty()) {
        let help = "`rowcall check --skeleton FILE` prints definitions to fill in";
        let fault = |what| format!("nobody has {what}, which {map} needs; {help}");
        ensure_no_faults(artifacts.iter().map(fault))?;
    }
    tasks.retain(|name| !others.iter().any(|row| row.server.catalog.contains_key(*name)));
    ensure_no_faults(tasks.iter().map(|name| {
        if pool::split(name).1.is_some() {
            let help = "add the pool to taskserver.pools, or start a task server that is in it";
            return format!("{}, which {map} needs; {help}", pool::unserved(name));
        }
        let suggestion = did_you_mean(name, &run.tasks);
        let define = "; define it in a file of taskserver.task_files (by default taskdefine.toml), \
                      or start a task server that has it";
        let help = if suggestion.is_empty() { define } else { &suggestion };
        format!("nobody serves the task {}, which {map} needs{help}", quoted(name))
    }))
}
