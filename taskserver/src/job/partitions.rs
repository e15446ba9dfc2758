//! The two tasks around a step's partitions.

use rowcall_common::job::{self, Artifact, BatchStatus, Begin, End, Metrics, PartitionPlan};
use rowcall_common::params::LIST_SEPARATOR;
use rowcall_common::text::quoted;
use rowcall_common::{Params, limits};
use rowcall_record::{Fault, Result, fail};

use super::artifacts::{Analyzer, Instance, Mapper, Reducer};
use super::driver::Driver;
use super::listeners::Callback;

/// Explains a plan without partitions that an empty output has caused. Its author may have meant one
/// partition with an empty value, and the outputs cannot tell.
fn explain_empty_output(outputs: &Params) -> Option<String> {
    let mut lists = outputs.iter().filter(|(name, _)| *name != "override");
    let (name, _) = lists.find(|(_, value)| value.trim().is_empty())?;
    outputs.get("partitions").is_none().then(|| {
        format!(
            "the mapper's output {} is an empty list; to pass an empty value, also output partitions",
            quoted(name)
        )
    })
}

/// Reads a mapper's outputs. Each is a list with an entry for each partition, or one entry for all.
/// An empty output is an empty list, unless `partitions` or a longer list shows it to be one entry.
fn plan_of(mut outputs: Params) -> Result<PartitionPlan> {
    let mut number = |name| {
        let number = outputs.remove(name).map(|it| it.trim().parse::<usize>()).transpose();
        number.map_err(|_| Fault::fatal(format!("its output {name} is no number")))
    };
    let (count, threads) = (number("partitions")?, number("threads")?.unwrap_or(0));
    let overrides = outputs.remove("override").is_some_and(|it| it == "true");
    let lists: Vec<(_, Vec<_>)> =
        outputs.iter().map(|(name, it)| (name, it.split(LIST_SEPARATOR).collect())).collect();
    let longest = lists.iter().map(|(_, list)| list.len()).max();
    let is_empty = longest == Some(1) && outputs.iter().any(|(_, it)| it.trim().is_empty());
    let count = count.or(is_empty.then_some(0)).or(longest);
    let count =
        count.ok_or_else(|| Fault::fatal("it gives neither the output partitions nor a list"))?;
    check_count(count)?;
    if let Some((name, list)) = lists.iter().find(|(_, list)| ![1, count].contains(&list.len())) {
        fail!("its output {} has {} entries for {count} partitions", quoted(name), list.len());
    }
    let properties = |index: usize| {
        lists.iter().map(|(name, list)| (name.as_str(), list[index % list.len()].trim())).collect()
    };
    Ok(PartitionPlan { partitions: (0..count).map(properties).collect(), threads, overrides })
}

fn check_count(count: usize) -> Result<()> {
    if count as u64 > limits::JOB_PARTITIONS {
        fail!("{count} partitions are over the limit of {}", limits::JOB_PARTITIONS);
    }
    Ok(())
}

impl Driver<'_> {
    async fn reduce(
        &self,
        reducer: &Option<Instance<dyn Reducer>>,
        call: impl FnOnce(&mut dyn Reducer) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let Some(reducer) = reducer else { return Ok(()) };
        self.call(reducer, |it| call(it)).await.map_err(|fault| fault.at("the reducer"))
    }

    async fn map(&self, mapper: Artifact, earlier: Option<&Vec<Params>>) -> Result<PartitionPlan> {
        let is_rust = self.artifacts.maker::<dyn Mapper>(&mapper.name).is_some();
        let Some(kind) = self.kinds.get(&mapper.name).filter(|_| !is_rust) else {
            return self
                .blocking(move |all, it| crate::lock(&*all.make::<dyn Mapper>(&mapper, it)?).map())
                .await;
        };
        let params = job::as_parameters(&mapper.properties);
        let outputs = self.run_inside(&**kind, "mapper", params).await?;
        let reason = explain_empty_output(&outputs);
        let mut plan = plan_of(outputs)?;
        if let Some(reason) = reason.filter(|_| plan.partitions.is_empty()) {
            self.attempt.print(&format!("there are no partitions: {reason}\n"));
            self.contexts.state().answer.why_no_partitions = Some(reason.into());
        }
        // Partitions resume by number, and a list of what is left to do would have shifted.
        if let Some(earlier) = earlier.filter(|_| !plan.overrides) {
            plan.partitions.clone_from(earlier);
        }
        Ok(plan)
    }

    pub async fn begin_partitions(&self, begin: &Begin) -> Result<()> {
        self.notify(&self.listeners().await?, Callback::BeforeStep).await?;
        let reducer = self.make(begin.reducer.as_ref()).await?;
        self.reduce(&reducer, |it| it.begin()).await?;
        let plan = match begin.mapper.clone() {
            Some(mapper) => self.map(mapper, begin.earlier.as_ref()).await,
            None => Ok(begin.plan.clone()),
        };
        let mut plan = plan.map_err(|fault| fault.at("the mapper"))?;
        check_count(plan.partitions.len())?;
        match &begin.earlier {
            Some(_) if plan.overrides => self.reduce(&reducer, |it| it.rollback()).await?,
            Some(earlier) => plan.partitions.resize(earlier.len(), Params::new()),
            None => {}
        }
        self.contexts.state().answer.plan = Some(plan);
        Ok(())
    }

    /// Makes every callback, even after one has failed, and returns the first fault.
    pub async fn end_partitions(&self, end: &End) -> Result<()> {
        let metrics = end.partitions.iter().fold(Metrics::default(), |sum, it| sum + it.metrics);
        {
            let mut state = self.contexts.state();
            (state.answer.metrics, state.error) = (metrics, end.error.as_ref().map(Fault::fatal));
            let counts = [
                ("read", metrics.read),
                ("written", metrics.write),
                ("filtered", metrics.filter),
                ("skipped", metrics.skips()),
                ("commits", metrics.commit),
            ];
            let counts = counts.into_iter().filter(|_| metrics.commit > 0);
            state.answer.outputs = counts.map(|(name, count)| (name, count.to_string())).collect();
        }
        let (listeners, reducer) =
            (self.listeners().await?, self.make(end.reducer.as_ref()).await?);
        let mut result = self.analyze(end.clone()).await.map_err(|fault| fault.at("the analyzer"));
        if result.is_ok() && end.status == BatchStatus::Completed {
            result = self.reduce(&reducer, |it| it.before_completion()).await;
        }
        let committed = result.is_ok() && end.status == BatchStatus::Completed;
        if !committed {
            result = result.and(self.reduce(&reducer, |it| it.rollback()).await);
        }
        result = result.and(self.reduce(&reducer, move |it| it.after_completion(committed)).await);
        self.contexts.state().status = end.status;
        self.contexts.state().answer.status = Some(end.status);
        if let Err(fault) = &result {
            self.contexts.note_failure(fault);
        }
        result.and(self.notify(&listeners, Callback::AfterStep).await)
    }

    async fn analyze(&self, end: End) -> Result<()> {
        let Some(artifact) = end.analyzer else { return Ok(()) };
        self.blocking(move |all, attempt| {
            let analyzer = all.make::<dyn Analyzer>(&artifact, attempt)?;
            let mut analyzer = crate::lock(&analyzer);
            end.partitions.iter().try_for_each(|partition| {
                partition.collected.iter().try_for_each(|data| analyzer.analyze_data(data))?;
                analyzer.analyze_status(partition.batch_status, &partition.exit_status)
            })
        })
        .await
    }
}
