//! The specification's `JobOperator`, as a view of events and commands.

use std::path::Path;
use std::time::{Duration, Instant};

use rowcall_common::job::{BatchStatus, ExecutionId, JobExecution, REPLACE, StepExecution};
use rowcall_common::operator::{Command, Verb};
use rowcall_common::{Params, Text};
use rowcall_controller::inspect::{self, ExecutionView};
use rowcall_store::{NewEvent, Store};
use tokio::sync::{Mutex, MutexGuard};

use super::file::check_params;
use super::types::{JobInstance, OperatorError as Error};
use crate::polling::pause;
use crate::{Cause, Client, new_command};

type Result<T> = std::result::Result<T, Error>;

/// Starts, stops and inspects jobs. An instance is an event and each operation a command, so the
/// command line sees the same. The jobs run wherever controllers and task servers do.
pub struct JobOperator {
    client: Client,
    store: Mutex<Store>,
}

fn command(verb: Verb, id: &ExecutionId) -> Command {
    new_command(verb, &id.instance, "JobOperator")
}

impl JobOperator {
    /// Connects to the database of a settings file.
    pub async fn open(settings: impl AsRef<Path>) -> Result<Self> {
        Self::load(Some(settings.as_ref()), None).await
    }

    /// Connects to the database at a URL.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::load(None, Some(url)).await
    }

    async fn load(file: Option<&Path>, url: Option<&str>) -> Result<Self> {
        let unavailable = |error| Error::classify(error, Error::Unavailable);
        let client = Client::load(file, url).map_err(unavailable)?;
        Ok(Self { store: Mutex::new(client.open().await.map_err(unavailable)?), client })
    }

    /// Submits a new instance of a job that has been applied.
    pub async fn start(&self, job_name: &str, parameters: &Params) -> Result<ExecutionId> {
        let store = &mut *self.store.lock().await;
        let not_started = |error| Error::classify(error, Error::JobStart);
        let refuse = |cause: String| Error::JobStart(cause.into());
        let plan = self.client.stored_plan(store, job_name).await.map_err(not_started)?;
        let job = plan.root().job.as_ref();
        let job = job.ok_or_else(|| refuse(format!("the map {job_name:?} is no job XML")))?;
        check_params(job, plan.root().params.clone(), parameters, &self.client.settings)
            .map_err(|fault| refuse(fault.to_string()))?;
        let event = NewEvent { params: parameters.clone(), ..NewEvent::of_map(job_name.into()) };
        let submitted = store.submit(&event).await.map_err(|error| {
            let error = crate::Error::of_write(error, &format!("the instance {:?}", event.eventid));
            not_started(error.with_advice("look for it before you start the job again"))
        })?;
        if !submitted.map_err(refuse)? {
            return Err(refuse(format!("the event {:?} exists already", event.eventid)));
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
        let stored =
            self.client.store_job(&mut *self.store.lock().await, file.as_ref(), parameters).await;
        self.start(&stored.map_err(|it| Error::classify(it, Error::JobStart))?, parameters).await
    }

    /// Adds an execution to a stopped or failed instance. It sees these parameters and no earlier
    /// ones. It is refused if a step would insert its committed rows again.
    pub async fn restart(&self, id: &ExecutionId, parameters: &Params) -> Result<ExecutionId> {
        self.add_execution(id, parameters, false).await
    }

    /// Like [`Self::restart`], but lets steps that run again insert their committed rows again.
    pub async fn restart_writing_again(
        &self,
        id: &ExecutionId,
        parameters: &Params,
    ) -> Result<ExecutionId> {
        self.add_execution(id, parameters, true).await
    }

    async fn add_execution(
        &self,
        id: &ExecutionId,
        parameters: &Params,
        write_again: bool,
    ) -> Result<ExecutionId> {
        if self.latest(id).await?.batch_status == BatchStatus::Completed {
            return Err(Error::JobExecutionAlreadyComplete(id.clone()));
        }
        let mut replacing = parameters.clone();
        replacing.set(REPLACE, id.number.to_string());
        let restart =
            Command { params: replacing.to_string(), write_again, ..command(Verb::Restart, id) };
        self.operate(restart, Error::JobRestart).await?;
        Ok(ExecutionId { number: id.number + 1, ..id.clone() })
    }

    /// Stops a running execution, and returns when its status is `STOPPING` or already `STOPPED`.
    pub async fn stop(&self, id: &ExecutionId) -> Result<()> {
        let not_running = || Error::JobExecutionNotRunning(id.clone());
        match self.execution(id).await?.batch_status {
            BatchStatus::Stopping => Ok(()),
            BatchStatus::Starting | BatchStatus::Started => {
                self.operate(command(Verb::Stop, id), |_| not_running()).await
            }
            _ => Err(not_running()),
        }
    }

    /// Closes an instance for good, by its latest execution.
    pub async fn abandon(&self, id: &ExecutionId) -> Result<()> {
        let is_running = || Error::JobExecutionIsRunning(id.clone());
        match self.latest(id).await? {
            latest if latest.is_running() => Err(is_running()),
            latest if latest.batch_status == BatchStatus::Abandoned => Ok(()),
            _ => self.operate(command(Verb::Abandon, id), |_| is_running()).await,
        }
    }

    /// Gives a command and waits for its result, on its own connection so that queries can go on.
    async fn operate(&self, command: Command, refused: impl FnOnce(Cause) -> Error) -> Result<()> {
        let store = &mut self.client.database.store();
        let on_slow = || tracing::warn!("no controller has answered yet; the command is stored");
        let result = self.client.operate(store, command, false, Duration::MAX, on_slow).await;
        let advice = "it is harmless to repeat";
        result.map(drop).map_err(|error| Error::classify(error.with_advice(advice), refused))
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

    /// The names of the jobs that have been applied, sorted.
    pub async fn job_names(&self) -> Result<Vec<String>> {
        Ok(self.store.lock().await.job_names().await?.into_iter().map(String::from).collect())
    }

    async fn store_having_job(&self, job_name: &str) -> Result<MutexGuard<'_, Store>> {
        let mut store = self.store.lock().await;
        let is_known = store.job_names().await?.iter().any(|name| name == job_name);
        if is_known { Ok(store) } else { Err(Error::NoSuchJob(job_name.to_owned())) }
    }

    /// How many instances a job has that are not purged.
    pub async fn instance_count(&self, job_name: &str) -> Result<u64> {
        Ok(self.store_having_job(job_name).await?.count_events_of(job_name).await? as u64)
    }

    /// Up to `count` of a job's instances, newest first, after skipping the first `start`.
    pub async fn instances(
        &self,
        job_name: &str,
        start: u32,
        count: u32,
    ) -> Result<Vec<JobInstance>> {
        let ids = self.store_having_job(job_name).await?.events_of(job_name, start, count).await?;
        let instance = |id: Text| JobInstance { id: id.into(), job_name: job_name.to_owned() };
        Ok(ids.into_iter().map(instance).collect())
    }

    /// A job's executions that are starting, started or stopping.
    pub async fn running_executions(&self, job_name: &str) -> Result<Vec<ExecutionId>> {
        let events = self.store_having_job(job_name).await?.unfinished_events_of(job_name).await?;
        Ok(events
            .into_iter()
            .map(|(id, number)| ExecutionId { instance: id.into(), number })
            .collect())
    }

    /// An instance's executions, from the first.
    pub async fn executions(&self, instance: &str) -> Result<Vec<JobExecution>> {
        let all = inspect::job(&mut *self.store.lock().await, instance).await?;
        let all = all.ok_or_else(|| Error::NoSuchJobInstance(instance.to_owned()))?;
        Ok(all.into_iter().map(|it| it.execution).collect())
    }

    /// The execution, and whether it is its instance's latest.
    async fn find(&self, id: &ExecutionId) -> Result<(ExecutionView, bool)> {
        let all =
            inspect::job(&mut *self.store.lock().await, &id.instance).await?.unwrap_or_default();
        let is_latest = all.len() == id.number as usize;
        let found = all.into_iter().find(|it| it.execution.id.number == id.number);
        Ok((found.ok_or_else(|| Error::NoSuchJobExecution(id.clone()))?, is_latest))
    }

    async fn latest(&self, id: &ExecutionId) -> Result<JobExecution> {
        match self.find(id).await? {
            (view, true) => Ok(view.execution),
            _ => Err(Error::JobExecutionNotMostRecent(id.clone())),
        }
    }

    /// One execution, with its statuses, times and parameters.
    pub async fn execution(&self, id: &ExecutionId) -> Result<JobExecution> {
        Ok(self.find(id).await?.0.execution)
    }

    /// The instance that an execution belongs to.
    pub async fn instance(&self, id: &ExecutionId) -> Result<JobInstance> {
        Ok(JobInstance { id: id.instance.clone(), job_name: self.execution(id).await?.job_name })
    }

    /// The steps that an execution has started, in that order.
    pub async fn step_executions(&self, id: &ExecutionId) -> Result<Vec<StepExecution>> {
        Ok(self.find(id).await?.0.steps)
    }
}
