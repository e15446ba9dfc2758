//! The specification's `JobOperator`, as a view of events and commands.

use std::path::Path;
use std::time::Instant;

use rowcall_common::job::{BatchStatus, REPLACE, StepExecution};
use rowcall_common::operator::Verb;
use rowcall_common::{Params, Text};
use rowcall_controller::inspect::{self, ExecutionView, JobView};
use rowcall_store::{NewEvent, Store};
use tokio::sync::{Mutex, MutexGuard};

use super::types::{ExecutionId, JobExecution, JobInstance, OperatorError as Error};
use crate::arguments::{Global, Order};
use crate::commands::maps::{Given, stored_plan};
use crate::commands::operate::{command, issue};
use crate::commands::serve::Role;
use crate::commands::storing::{Change, Mode};
use crate::project::{MayBeStored, Project};
use crate::waiting::pause;

type Result<T> = std::result::Result<T, Error>;

/// Starts, stops and inspects jobs. An instance is an event and each operation a command, so the
/// command line sees the same. The jobs run wherever controllers and task servers do.
pub struct JobOperator {
    project: Project,
    store: Mutex<Store>,
}

/// An error of the database, or else what `otherwise` makes of its text.
fn classify(error: anyhow::Error, otherwise: impl FnOnce(String) -> Error) -> Error {
    if let Some(MayBeStored(text)) = error.downcast_ref() {
        return Error::MayBeStored(text.clone());
    }
    error
        .downcast::<rowcall_store::Error>()
        .map_or_else(|it| otherwise(format!("{it:#}")), Error::from)
}

impl JobOperator {
    /// Connects to the database of a settings file.
    pub async fn open(settings: impl AsRef<Path>) -> Result<Self> {
        Self::of(Global { config: Some(settings.as_ref().to_owned()), database: None }).await
    }

    /// Connects to the database at a URL.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::of(Global { config: None, database: Some(url.to_owned()) }).await
    }

    async fn of(global: Global) -> Result<Self> {
        let unavailable = |error| classify(error, Error::Unavailable);
        let project = Project::load(&global).map_err(unavailable)?;
        let store = project.open().await.map_err(unavailable)?;
        Ok(Self { project, store: Mutex::new(store) })
    }

    async fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().await
    }

    /// Submits a new instance of a job that has been applied.
    pub async fn start(&self, job_name: &str, parameters: &Params) -> Result<ExecutionId> {
        let store = &mut *self.store().await;
        let plan =
            stored_plan(store, job_name).await.map_err(|it| classify(it, Error::JobStart))?;
        let Some(job) = plan.root().job.clone() else {
            return Err(Error::JobStart(format!("the map {job_name:?} is no job XML")));
        };
        let mut all = plan.root().params.clone();
        all.overlay(parameters);
        let job =
            job.with_system_properties(self.project.settings.controller.system_properties.clone());
        job.check_params(&all).map_err(|flaw| Error::JobStart(flaw.to_string()))?;
        let event = NewEvent { params: parameters.clone(), ..NewEvent::of_map(job_name.into()) };
        let submitted = store.submit(&event).await.map_err(|error| {
            let what = format!("the instance {:?}", event.eventid);
            let advice = "look for it before you start the job again";
            classify(MayBeStored::or_failed(error, &what, advice), Error::JobStart)
        })?;
        if !submitted.map_err(Error::JobStart)? {
            return Err(Error::JobStart(format!("the event {:?} exists already", event.eventid)));
        }
        Ok(ExecutionId { instance: event.eventid, number: 1 })
    }

    /// Stores a file of job XML as `rowcall run` does, and starts its job. It is refused if a
    /// different job of that name has been applied.
    pub async fn start_file(
        &self,
        file: impl AsRef<Path>,
        parameters: &Params,
    ) -> Result<ExecutionId> {
        let given = Given::read(&[file.as_ref().to_owned()]);
        given.check_readable().map_err(|faults| Error::JobStart(faults.to_string()))?;
        let Some(job_name) = given.jobs.first().map(|it| it.job.id()) else {
            return Err(Error::JobStart(format!("{} is no job XML", file.as_ref().display())));
        };
        let stored = async {
            let store = &mut *self.store().await;
            let change =
                Change::new(&given, Mode::Draft { replace: false }, store.catalog().await?)?;
            given.check_params(change.definitions(), parameters, &self.project.settings)?;
            parameters.validate()?;
            change.commit(store).await
        };
        stored.await.map_err(|error| classify(error, Error::JobStart))?;
        self.start(job_name, parameters).await
    }

    /// Adds an execution to a stopped or failed instance. It sees these parameters and no earlier
    /// ones.
    pub async fn restart(&self, id: &ExecutionId, parameters: &Params) -> Result<ExecutionId> {
        if self.latest(id).await?.batch_status == BatchStatus::Completed {
            return Err(Error::JobExecutionAlreadyComplete(id.clone()));
        }
        let mut replacing = parameters.clone();
        replacing.set(REPLACE, id.number.to_string());
        self.order(Verb::Restart, id, &replacing)
            .await
            .map_err(|it| classify(it, Error::JobRestart))?;
        Ok(ExecutionId { number: id.number + 1, ..id.clone() })
    }

    /// Has a running execution stop. It returns when that is `STOPPING` or already `STOPPED`.
    pub async fn stop(&self, id: &ExecutionId) -> Result<()> {
        let not_running = |_| Error::JobExecutionNotRunning(id.clone());
        match self.execution(id).await?.batch_status {
            BatchStatus::Stopping => Ok(()),
            BatchStatus::Starting | BatchStatus::Started => self
                .order(Verb::Stop, id, &Params::new())
                .await
                .map_err(|it| classify(it, not_running)),
            _ => Err(Error::JobExecutionNotRunning(id.clone())),
        }
    }

    /// Closes an instance for good, by its latest execution.
    pub async fn abandon(&self, id: &ExecutionId) -> Result<()> {
        let is_running = || Error::JobExecutionIsRunning(id.clone());
        match self.latest(id).await? {
            latest if latest.is_running() => Err(is_running()),
            latest if latest.batch_status == BatchStatus::Abandoned => Ok(()),
            _ => self
                .order(Verb::Abandon, id, &Params::new())
                .await
                .map_err(|it| classify(it, |_| is_running())),
        }
    }

    /// Waits for the result, as the command line does. Queries go on meanwhile.
    async fn order(&self, verb: Verb, id: &ExecutionId, params: &Params) -> anyhow::Result<()> {
        let order = Order {
            eventid: id.instance.clone(),
            reason: Some("JobOperator".to_owned()),
            key: None,
        };
        let (mut store, mut guest) = (self.project.database.store(), Role::none());
        let issued =
            issue(&self.project, &mut store, &command(verb, &order, None, params), &mut guest)
                .await;
        guest.dismiss().await;
        issued
    }

    /// Waits until the execution has ended.
    pub async fn wait(&self, id: &ExecutionId) -> Result<JobExecution> {
        let start = Instant::now();
        loop {
            let execution = self.execution(id).await?;
            if !execution.is_running() {
                return Ok(execution);
            }
            pause(start).await;
        }
    }

    /// The jobs that have been applied, in order.
    pub async fn job_names(&self) -> Result<Vec<String>> {
        Ok(self.store().await.job_names().await?.into_iter().map(String::from).collect())
    }

    async fn store_with(&self, job_name: &str) -> Result<MutexGuard<'_, Store>> {
        let mut store = self.store().await;
        let is_known = store.job_names().await?.iter().any(|name| name == job_name);
        if is_known { Ok(store) } else { Err(Error::NoSuchJob(job_name.to_owned())) }
    }

    /// How many instances a job has that are not purged.
    pub async fn instance_count(&self, job_name: &str) -> Result<u64> {
        Ok(self.store_with(job_name).await?.count_events_of(job_name).await? as u64)
    }

    /// Up to `count` of a job's instances, newest first, behind the first `start`.
    pub async fn instances(
        &self,
        job_name: &str,
        start: u32,
        count: u32,
    ) -> Result<Vec<JobInstance>> {
        let ids = self.store_with(job_name).await?.events_of(job_name, start, count).await?;
        let instance = |id: Text| JobInstance { id: id.into(), job_name: job_name.to_owned() };
        Ok(ids.into_iter().map(instance).collect())
    }

    /// A job's executions that are starting, started or stopping.
    pub async fn running_executions(&self, job_name: &str) -> Result<Vec<ExecutionId>> {
        let events = self.store_with(job_name).await?.unfinished_events_of(job_name).await?;
        Ok(events
            .into_iter()
            .map(|(id, number)| ExecutionId { instance: id.into(), number })
            .collect())
    }

    async fn view(&self, instance: &str) -> Result<Option<JobView>> {
        Ok(inspect::job(&mut *self.store().await, instance).await?)
    }

    /// An instance's executions, from the first.
    pub async fn executions(&self, instance: &str) -> Result<Vec<JobExecution>> {
        let view = self
            .view(instance)
            .await?
            .ok_or_else(|| Error::NoSuchJobInstance(instance.to_owned()))?;
        let execution = |(number, it): (u32, ExecutionView)| JobExecution {
            id: ExecutionId { instance: instance.to_owned(), number },
            job_name: view.job_name.to_string(),
            batch_status: it.batch_status,
            exit_status: it.exit_status.map(String::from),
            parameters: it.params,
            start: it.start,
            end: it.end,
        };
        Ok((1..).zip(view.executions.iter().cloned()).map(execution).collect())
    }

    /// The execution, and whether it is its instance's latest.
    async fn find(&self, id: &ExecutionId) -> Result<(JobExecution, bool)> {
        let all = match self.executions(&id.instance).await {
            Err(Error::NoSuchJobInstance(_)) => Vec::new(),
            all => all?,
        };
        let is_latest = all.len() == id.number as usize;
        let found = all.into_iter().find(|it| it.id == *id);
        Ok((found.ok_or_else(|| Error::NoSuchJobExecution(id.clone()))?, is_latest))
    }

    async fn latest(&self, id: &ExecutionId) -> Result<JobExecution> {
        match self.find(id).await? {
            (execution, true) => Ok(execution),
            _ => Err(Error::JobExecutionNotMostRecent(id.clone())),
        }
    }

    /// One execution, with its statuses, times and parameters.
    pub async fn execution(&self, id: &ExecutionId) -> Result<JobExecution> {
        Ok(self.find(id).await?.0)
    }

    /// The instance that an execution belongs to.
    pub async fn instance(&self, id: &ExecutionId) -> Result<JobInstance> {
        Ok(JobInstance { id: id.instance.clone(), job_name: self.execution(id).await?.job_name })
    }

    /// The steps that an execution has started, in that order.
    pub async fn step_executions(&self, id: &ExecutionId) -> Result<Vec<StepExecution>> {
        let executions =
            self.view(&id.instance).await?.into_iter().flat_map(|view| view.executions);
        let found = (1..).zip(executions).find(|(number, _)| *number == id.number);
        found.map(|(_, it)| it.steps).ok_or_else(|| Error::NoSuchJobExecution(id.clone()))
    }
}
