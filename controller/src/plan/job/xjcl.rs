//! Turns the elements of xJCL into actions and partition plans.

use rowcall_common::job::{
    self, Action, Artifact, Begin, ChunkSpec, Classes, ErrorRule, PartitionPlan, Stream, Threshold,
};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Params, Text, limits};

use super::resolver::Result;
use super::{Partitioning, Resolver, Tag};

const RECORD_COUNT: u64 = 10_000;
const INTERVAL_SECONDS: u64 = 60;
const TIMEOUT_SECONDS: u64 = 60;
const THRESHOLD_RECORDS: u64 = 100;
const THRESHOLD_PERCENT: u64 = 25;

const STOCK_STREAMS: &str = "com.ibm.websphere.batch.devframework.datastreams.patterns.";
const THRESHOLD_STEP: &str = "ThresholdBatchStep";
const PARALLEL: &str = "com.ibm.websphere.batch.parallel.";

/// These props are dropped, because only a task server's settings say where a database is.
pub(super) const CONNECTION_PROPS: [&str; 6] =
    ["jdbc_url", "jdbc_driver", "userid", "user_id", "pswd", "ds_jndi_name"];

/// A class without its package, or a JNDI name without its context.
fn simple_name(class: &str) -> &str {
    class.rsplit(['.', '/']).next().unwrap_or(class)
}

impl Resolver<'_> {
    fn class(&self, tag: &Tag) -> Result<Text> {
        let named = ["classname", "impl-class", "jndi-name"].iter().find_map(|it| tag.child(it));
        match (tag.child("exec"), named) {
            (Some(exec), _) => self.name(exec, exec.get("executable")),
            (_, Some(named)) => self.name(named, &named.text),
            _ => Err(tag.error("<job-step> needs a <classname>, a <jndi-name> or an <exec>")),
        }
    }

    fn is_generic(&self, step: &Tag) -> Result<bool> {
        let class = self.class(step)?;
        Ok(step.child("exec").is_none()
            && ["GenericXDBatchStep", THRESHOLD_STEP].contains(&simple_name(&class)))
    }

    fn stream_tag<'t>(&self, step: &'t Tag, logical_name: &str) -> Result<&'t Tag> {
        for stream in step.listed("batch-data-streams", "bds") {
            if self.logical_name(stream)? == logical_name {
                return Ok(stream);
            }
        }
        Err(step.error(format!("this step needs a <bds> with the logical-name {logical_name}")))
    }

    fn logical_name(&self, stream: &Tag) -> Result<Text> {
        stream.child("logical-name").map_or(Ok(Text::default()), |it| self.name(it, &it.text))
    }

    pub(super) fn xjcl_task(&self, step: &Tag) -> Result<Text> {
        if !self.is_generic(step)? {
            return self.class(step);
        }
        let class = self.class(self.stream_tag(step, job::OUTPUT_STREAM)?)?;
        let is_stock = class.starts_with(STOCK_STREAMS);
        Ok(job::chunk_task(if is_stock { job::STOCK_STREAM } else { &class }))
    }

    pub(super) fn xjcl_action(&self, step: &Tag, properties: &Params) -> Result<Action> {
        let mut own = Artifact { name: self.class(step)?, properties: properties.clone() };
        if let Some(exec) = step.child("exec") {
            for (number, arg) in (1..).zip(exec.all("arg")) {
                let written = arg.attribute("line").map_or(arg.get("value"), Text::as_str);
                own.properties.set(format!("arg{number}"), self.fill(arg, written)?);
            }
            let variables = step.descendants().filter(|it| it.name == "env-var");
            own.properties.overlay(&self.clone().resolve_all(variables)?);
            return Ok(Action::Native(own));
        }
        let retry = self.error_rule(step, properties, "com.ibm.batch.step.retry.")?;
        let retry = retry.unwrap_or_default();
        let mut chunk = ChunkSpec { retry, is_xjcl: true, ..self.checkpoints(step)? };
        for tag in step.listed("batch-data-streams", "bds") {
            let stream = self.stream(tag)?;
            if chunk.streams.iter().any(|it| it.logical_name == stream.logical_name) {
                let name = quoted(&stream.logical_name);
                return Err(tag.error(format!("two streams are named {name}")));
            }
            chunk.streams.push(stream);
        }
        if !self.is_generic(step)? {
            return Ok(Action::OwnStep(own, Box::new(chunk)));
        }
        let mut needed = vec![job::INPUT_STREAM, job::OUTPUT_STREAM];
        if simple_name(&own.name) == THRESHOLD_STEP {
            needed.push(job::ERROR_STREAM);
            chunk.threshold = Some(self.threshold(step, properties)?);
        }
        needed.iter().try_for_each(|name| self.stream_tag(step, name).map(drop))?;
        if let Some(spare) = chunk.streams.iter().find(|it| !needed.contains(&&*it.logical_name)) {
            let (name, needed) = (quoted(&spare.logical_name), needed.join(", "));
            let cause = format!("this step would not use the stream {name}, only {needed}");
            return Err(step.error(cause));
        }
        let processor = properties.get("BATCHRECORDPROCESSOR").map(|it| it.trim().into());
        chunk.processor = processor.map(|name| Artifact { name, ..own });
        Ok(Action::Chunk(Box::new(chunk)))
    }

    fn count(&self, tag: &Tag, props: &Params, name: &str, least: u64) -> Result<Option<u64>> {
        let value = props.get(name).map_or("", Text::as_str);
        self.as_number(tag, name, value, least..=limits::COUNT.into())
    }

    fn threshold(&self, step: &Tag, props: &Params) -> Result<Threshold> {
        let limit = self.count(step, props, "error_threshold", 0)?;
        let policy = props.get("threshold_policy").map_or("", |it| simple_name(it));
        let known = ["RecordBasedThresholdPolicy", "PercentageBasedThresholdPolicy"];
        Ok(match self.one_of(step, "threshold_policy", policy, &known)? {
            Some(policy) if policy == known[1] => {
                Threshold::Percent(limit.unwrap_or(THRESHOLD_PERCENT))
            }
            _ => Threshold::Records(limit.unwrap_or(THRESHOLD_RECORDS)),
        })
    }

    /// Finds the element of `known` that a reference names, or `None` while the name is unresolved.
    fn referred<'t>(&self, reference: &Tag, known: &[&'t Tag]) -> Result<Option<&'t Tag>> {
        let name = self.text(reference, "name")?;
        let names = known.iter().map(|it| self.text(it, "name")).collect::<Result<Vec<_>>>()?;
        let found = names.iter().position(|it| *it == name).map(|index| known[index]);
        if found.is_none() && !self.is_unknown(&name) && !names.iter().any(|it| self.is_unknown(it))
        {
            let hint = did_you_mean(&name, &names);
            return Err(
                reference.error(format!("the job has no algorithm {}{hint}", quoted(&name)))
            );
        }
        Ok(found)
    }

    fn checkpoints(&self, step: &Tag) -> Result<ChunkSpec> {
        let mut chunk = ChunkSpec {
            item_count: Some(RECORD_COUNT),
            timeout: TIMEOUT_SECONDS,
            ..ChunkSpec::default()
        };
        let known: Vec<_> = self.job.header().all("checkpoint-algorithm").collect();
        let reference = step.child("checkpoint-algorithm-ref");
        let Some(tag) = reference.map(|it| self.referred(it, &known)).transpose()?.flatten() else {
            return Ok(chunk);
        };
        let (name, properties) = (self.class(tag)?, self.properties(tag)?);
        let timeout = self.count(tag, &properties, "TransactionTimeOut", 0)?;
        match simple_name(&name).to_lowercase().trim_end_matches("base") {
            "recordbased" => {
                chunk.item_count =
                    self.count(tag, &properties, "recordcount", 1)?.or(chunk.item_count);
            }
            "timebased" => {
                let interval =
                    self.count(tag, &properties, "interval", 1)?.unwrap_or(INTERVAL_SECONDS);
                (chunk.item_count, chunk.seconds) = (None, Some(interval));
            }
            _ => chunk.algorithm = Some(Artifact { name, properties }),
        }
        chunk.timeout = timeout.unwrap_or(TIMEOUT_SECONDS + chunk.seconds.unwrap_or(0));
        Ok(chunk)
    }

    fn stream(&self, tag: &Tag) -> Result<Stream> {
        let props =
            tag.listed("props", "prop").filter(|it| !CONNECTION_PROPS.contains(&it.get("name")));
        let (class, mut properties) = (self.class(tag)?, self.clone().resolve_all(props)?);
        let flag = |name| self.as_flag(tag, name, properties.get(name).map_or("", Text::as_str));
        let appends = flag("append")?.unwrap_or(simple_name(&class) == "FileByteWriter");
        if flag("AppendJobIdToFileName")? == Some(true)
            && let Some(file) = properties.remove("FILENAME")
        {
            properties.set("FILENAME", format!("{file}.{}", self.eventid));
        }
        let pattern = properties.get("PATTERN_IMPL_CLASS").or(properties.get("IMPLCLASS"));
        Ok(Stream {
            logical_name: self.logical_name(tag)?,
            names: pattern.map(|it| it.trim().into()).into_iter().chain([class]).collect(),
            skip: self.error_rule(tag, &properties, "com.ibm.batch.bds.skip.")?,
            properties,
            appends,
        })
    }

    fn error_rule(&self, tag: &Tag, props: &Params, prefix: &str) -> Result<Option<ErrorRule>> {
        let list = |sort: &str| -> Vec<Text> {
            let start = format!("{prefix}{sort}.exception.class.");
            let listed = props.iter().filter(|(name, _)| name.starts_with(&start));
            listed.map(|(_, class)| class.trim().into()).collect()
        };
        let mut classes = Classes { include: list("include"), exclude: list("exclude") };
        if classes.include.is_empty() {
            classes.include.push(job::THROWABLE.into());
        } else if !classes.exclude.is_empty() {
            return Err(tag.error(format!("give {prefix}include or {prefix}exclude, but not both")));
        }
        let limit = self.count(tag, props, &format!("{prefix}count"), 0)?;
        Ok(limit.map(|_| ErrorRule { classes, limit }))
    }

    pub(super) fn xjcl_partitioning(&self, run: &Tag) -> Result<Partitioning> {
        let props = self.properties(run)?;
        let artifact = |role: &str| {
            let name = props.get(&format!("{PARALLEL}{role}"))?.trim().into();
            Some(Artifact { name, properties: props.clone() })
        };
        let parameterizer = artifact("parameterizer")
            .ok_or_else(|| run.error(format!("<run> needs the prop {PARALLEL}parameterizer")))?;
        let threads =
            self.count(run, &props, "com.ibm.ws.batch.parallel.MAXIMUM_CONCURRENT_SUBJOBS", 0)?;
        let mut plan =
            PartitionPlan { threads: threads.unwrap_or(0) as usize, ..Default::default() };
        let is_built_in = simple_name(&parameterizer.name) == "BuiltInParameterizer";
        if is_built_in {
            plan.partitions = self.built_in_subjobs(run, &props)?;
        }
        let mapper = (!is_built_in).then_some(parameterizer);
        let begin = Begin { plan, mapper, reducer: artifact("synchronization"), earlier: None };
        let (collector, analyzer) = (artifact("subjobcollector"), artifact("subjobanalyzer"));
        Ok(Partitioning { begin, collector, analyzer })
    }

    fn built_in_subjobs(&self, run: &Tag, props: &Params) -> Result<Vec<Params>> {
        const JOBS: &str = "com.ibm.wsspi.batch.parallel.jobs";
        let jobs =
            props.get(JOBS).ok_or_else(|| run.error(format!("<run> needs the prop {JOBS}")))?;
        let allowed = self.rules.fewest_partitions()..=limits::JOB_PARTITIONS;
        let count = self.as_number(run, JOBS, jobs, allowed)?.unwrap_or(limits::JOB_PARTITIONS);
        let mut subjobs = vec![Params::new(); count as usize];
        for (prop, value) in props.iter().filter(|_| count > 0) {
            let Some(own) = prop.strip_prefix("com.ibm.wsspi.batch.parallel.prop.") else {
                continue;
            };
            let (name, number) = own.rsplit_once('.').unwrap_or((own, "?"));
            let what = format!("the number at the end of {prop}");
            let number = self.as_number(run, &what, number, 1..=count)?.unwrap_or(1);
            subjobs[number as usize - 1].set(name, value.clone());
        }
        Ok(subjobs)
    }

    /// Whether a step's return code counts for the job's.
    pub fn counts_in_jobsum(&self, step: &Tag) -> Result<bool> {
        let known: Vec<_> =
            self.job.header().listed("results-algorithms", "results-algorithm").collect();
        step.all("results-ref").try_for_each(|it| self.referred(it, &known).map(drop))?;
        Ok(step.child("results-ref").is_some())
    }

    /// Whether a step is to run, given the return codes of those that have.
    pub fn is_scheduled(&self, step: &Tag, code_of: &dyn Fn(&str) -> Option<i64>) -> Result<bool> {
        let Some(tag) = step.child("step-scheduling") else { return Ok(true) };
        let condition =
            self.one_of(tag, "condition", &self.text(tag, "condition")?, &["AND", "OR"])?;
        let mut verdicts = Vec::new();
        for test in tag.all("returncode-expression") {
            let (name, value) = (self.text(test, "step")?, self.text(test, "value")?);
            let position = |id| self.job.position_in(&self.job.root, id);
            let is_earlier = position(&name).is_some() && position(&name) < position(step.id());
            if !self.is_unknown(&name) && !is_earlier {
                let earlier = self.job.steps().take_while(|it| it.id() != step.id()).map(Tag::id);
                let (hint, name) = (did_you_mean(&name, earlier), quoted(&name));
                return Err(test.error(format!("no step {name} comes before this one{hint}")));
            }
            let number = value.trim().parse::<i64>().ok();
            if number.is_none() && !self.is_unknown(&value) {
                let value = quoted(&value);
                return Err(test.error(format!("value must be a whole number, not {value}")));
            }
            let known = ["eq", "ne", "lt", "gt", "le", "ge"];
            let operator = self.one_of(test, "operator", &self.text(test, "operator")?, &known)?;
            verdicts.push(code_of(&name).zip(number).is_some_and(|(code, value)| match operator {
                Some("ne") => code != value,
                Some("lt") => code < value,
                Some("gt") => code > value,
                Some("le") => code <= value,
                Some("ge") => code >= value,
                _ => code == value,
            }));
        }
        Ok(!verdicts.contains(&false) || (condition == Some("OR") && verdicts.contains(&true)))
    }

    /// Refuses what the job as a whole asks for and Rowcall does not do.
    pub(super) fn check_xjcl_settings(&self) -> Result<()> {
        for tag in self.job.root.descendants() {
            match &*tag.name {
                "scheduling-mode" => {
                    self.one_of(tag, &tag.name, &self.fill(tag, &tag.text)?, &["sequential"])?
                }
                "results-algorithm" => {
                    let class = self.class(tag)?;
                    self.one_of(tag, "a results algorithm", simple_name(&class), &["jobsum"])?
                }
                "run" if !["", "single", "multiple"].contains(&tag.get("instances")) => {
                    return Err(tag.error("instances must be written as single or multiple"));
                }
                "run" => {
                    self.one_of(tag, "jvm", &self.text(tag, "jvm")?, &["single", "multiple"])?
                }
                _ => None,
            };
        }
        Ok(())
    }
}
