//! Artifacts that their properties steer, and that note each call under their job's execution.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use rowcall::chunk::{Batch, Fault, Position, Processor, Reader, Record, Result, Writer};
use rowcall::job::{
    Analyzer, BatchStatus, Batchlet, CheckpointAlgorithm, Collector, Data, ExecutionId, Listener,
    Mapper, PartitionPlan, Reducer,
};
use rowcall::{Context, Params, Registry};
use rowcall_testkit::wait_until;

static TRACES: Mutex<BTreeMap<ExecutionId, Vec<String>>> = Mutex::new(BTreeMap::new());
static RELEASED: Mutex<BTreeSet<ExecutionId>> = Mutex::new(BTreeSet::new());

pub fn trace(id: &ExecutionId) -> Vec<String> {
    TRACES.lock().expect("the traces").get(id).cloned().unwrap_or_default()
}

pub fn release(id: &ExecutionId) {
    RELEASED.lock().expect("the releases").insert(id.clone());
}

/// One instance of any artifact.
#[derive(Clone)]
pub struct Probe {
    pub properties: Params,
    pub context: Context,
    /// Items read, or calls counted.
    count: u64,
    /// The entries of the list `fail` that have yet to cause an error.
    failures: Vec<String>,
}

impl Probe {
    pub fn new(properties: Params, context: Context) -> Self {
        let listed = properties.get("fail").into_iter().flat_map(|it| it.split(';'));
        Self { failures: listed.map(str::to_owned).collect(), properties, context, count: 0 }
    }

    /// A property, or the empty text.
    pub fn get(&self, name: &str) -> &str {
        self.properties.get(name).map_or("", |it| it)
    }

    pub fn number(&self, name: &str) -> u64 {
        self.get(name).parse().unwrap_or(0)
    }

    fn lists(&self, name: &str, entry: impl ToString) -> bool {
        self.get(name).split(';').any(|it| it == entry.to_string())
    }

    fn id(&self) -> ExecutionId {
        let job = self.context.job();
        ExecutionId { instance: job.instance_id().to_owned(), number: job.execution() }
    }

    /// Inside a partition, its number follows.
    pub fn note(&self, text: impl std::fmt::Display) {
        let partition = self.context.split_value().map(|it| format!(" @{it}")).unwrap_or_default();
        let note = format!("{}{text}{partition}", self.get("tag"));
        TRACES.lock().expect("the traces").entry(self.id()).or_default().push(note);
    }

    /// Waits until the test releases the execution, or the attempt is ended.
    pub fn hold(&self) {
        self.note("holding");
        let is_released = || RELEASED.lock().expect("the releases").contains(&self.id());
        wait_until("a release", || is_released() || self.context.is_cancelled());
    }

    /// Fails once for each time that `fail` lists the cause, with the ancestry in `class.CAUSE` or `class`.
    fn may_fail(&mut self, cause: impl ToString) -> Result<()> {
        let cause = cause.to_string();
        let Some(index) = self.failures.iter().position(|it| *it == cause) else { return Ok(()) };
        self.failures.remove(index);
        let classes = [self.get(&format!("class.{cause}")), self.get("class")];
        let class = classes.into_iter().find(|it| !it.is_empty()).unwrap_or("Child;Parent");
        Err(Fault::of_class(&class.split(';').collect::<Vec<_>>(), format!("failed at {cause}")))
    }

    /// Notes a call that has no items, and may fail at it.
    fn hear(&mut self, call: &str, detail: impl std::fmt::Display) -> Result<()> {
        self.note(format!("{call} {detail}").trim_end());
        self.may_fail(call)
    }
}

fn numbers<'a>(items: impl IntoIterator<Item = &'a Record>) -> String {
    items.into_iter().map(|it| it.text("n").unwrap_or("?")).collect::<Vec<_>>().join(",")
}

fn shown(position: Option<&Position>) -> String {
    position.map_or("-".to_owned(), Position::to_string)
}

type Work = fn(&Probe) -> Result<Option<String>>;

struct Scripted(Probe, Work);

impl Batchlet for Scripted {
    fn process(&self) -> Result<Option<String>> {
        self.1(&self.0)
    }

    fn stop(&self) -> Result<()> {
        self.0.note("stop");
        Ok(())
    }
}

pub fn batchlet(registry: &mut Registry, name: &str, work: Work) {
    registry.batchlet(name, move |properties, context| {
        Ok(Scripted(Probe::new(properties, context), work))
    });
}

/// Yields `n` from 1 to `count`. An item that fails is used up, unless it is to `stay`.
impl Reader for Probe {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.count = at.and_then(Position::as_u64).unwrap_or(0);
        self.hear("reader.open", shown(at))
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if self.count >= self.number("count") {
            return self.hear("read", "end").map(|()| false);
        }
        self.count += 1;
        std::thread::sleep(Duration::from_millis(self.number("millis")));
        self.note(format!("read {}", self.count));
        if self.lists("hold", self.count) {
            self.hold();
        }
        if !self.get("keep").is_empty() {
            self.context.step().set_persistent(self.count)?;
        }
        record.set_number("n", self.count);
        self.may_fail(self.count).inspect_err(|_| self.count -= self.number("stay"))?;
        Ok(true)
    }

    fn position(&mut self) -> Result<Position> {
        self.hear("reader.position", "")?;
        Ok(if self.get("forget").is_empty() { self.count.into() } else { Position::Null })
    }

    fn close(&mut self) -> Result<()> {
        self.hear("reader.close", "")
    }
}

impl Processor for Probe {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let n: u64 = record.parse("n")?;
        self.note(format!("process {n}"));
        self.may_fail(n).map(|()| !self.lists("filter", n))
    }

    fn close(&mut self) -> Result<()> {
        self.properties.get("code").inspect(|code| self.context.step().set_exit_status(code));
        Ok(())
    }
}

/// Its position is the count of what it has written.
impl Writer for Probe {
    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.count = at.and_then(Position::as_u64).unwrap_or(0);
        self.hear("writer.open", shown(at))
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        for record in batch.records() {
            self.may_fail(record.text("n")?)?;
        }
        self.count += batch.records().count() as u64;
        self.note(format!("write [{}]", numbers(batch.records())));
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        self.hear("writer.position", "")?;
        Ok(if self.get("forget").is_empty() { self.count.into() } else { Position::Null })
    }

    fn close(&mut self) -> Result<()> {
        self.hear("writer.close", "")
    }
}

/// Each call is noted by its name, with what the expression gives. `hears` may list parts of names.
macro_rules! hears {
    ($probe:ident: $($call:ident($($argument:ident: $type:ty),*) => $detail:expr;)+) => {$(
        fn $call(&mut self, $($argument: $type),*) -> Result<()> {
            let $probe = &*self;
            if !$probe.get("hears").split(';').any(|part| stringify!($call).contains(part)) {
                return Ok(());
            }
            let detail = $detail.to_string();
            $probe.note(format!("{} {detail}", stringify!($call)).trim_end());
            self.may_fail(stringify!($call))
        }
    )+};
}

fn end_of(status: BatchStatus, exit_status: Option<String>) -> String {
    format!("{status} {}", exit_status.unwrap_or_default())
}

fn class_of(error: &Fault) -> &str {
    if let Fault::Classed(classes, _) = error { &classes[0] } else { "" }
}

impl Listener for Probe {
    hears! { it:
        before_job() => "";
        after_job() => end_of(it.context.job().batch_status(), it.context.job().exit_status());
        before_step() => it.context.step().name();
        after_step() => {
            let step = it.context.step();
            let error = step.error().map(|error| format!("({error})")).unwrap_or_default();
            end_of(step.batch_status(), step.exit_status()) + &error
        };
        before_chunk() => "";
        on_chunk_error(error: &Fault) => class_of(error);
        after_chunk() => "";
        before_read() => "";
        after_read(item: Option<&Record>) => numbers(item);
        on_read_error(error: &Fault) => class_of(error);
        before_process(item: &Record) => numbers([item]);
        after_process(item: &Record, result: Option<&Record>) => format!("{}>{}", numbers([item]), numbers(result));
        on_process_error(item: &Record, _error: &Fault) => numbers([item]);
        before_write(items: &[&Record]) => numbers(items.iter().copied());
        after_write(items: &[&Record]) => numbers(items.iter().copied());
        on_write_error(items: &[&Record], _error: &Fault) => numbers(items.iter().copied());
        on_skip_read(error: &Fault) => class_of(error);
        on_skip_process(item: &Record, _error: &Fault) => numbers([item]);
        on_skip_write(items: &[&Record], _error: &Fault) => numbers(items.iter().copied());
        on_retry_read(error: &Fault) => class_of(error);
        on_retry_process(item: &Record, _error: &Fault) => numbers([item]);
        on_retry_write(items: &[&Record], _error: &Fault) => numbers(items.iter().copied());
    }
}

/// Is ready at the calls whose numbers `at` lists, or at `every` so many.
impl CheckpointAlgorithm for Probe {
    fn timeout(&mut self) -> Result<u64> {
        self.hear("algorithm.timeout", "").map(|()| self.number("timeout"))
    }

    fn begin(&mut self) -> Result<()> {
        self.hear("algorithm.begin", "")
    }

    fn is_ready(&mut self) -> Result<bool> {
        self.count += 1;
        self.note("algorithm.is_ready");
        Ok(self.lists("at", self.count) || self.count.checked_rem(self.number("every")) == Some(0))
    }

    fn end(&mut self) -> Result<()> {
        self.hear("algorithm.end", "")
    }
}

/// Gives `count` partitions, each with its `index` and the mapper's own properties.
impl Mapper for Probe {
    fn map(&mut self) -> Result<PartitionPlan> {
        self.hear("map", "")?;
        let properties = |index: u64| {
            let mut own = self.properties.clone();
            own.set("index", index.to_string());
            own
        };
        let partitions = (0..self.number("count")).map(properties).collect();
        Ok(PartitionPlan { partitions, threads: 0, overrides: self.get("override") == "true" })
    }
}

impl Collector for Probe {
    fn collect(&mut self) -> Result<Data> {
        self.hear("collect", "")?;
        Ok(self.context.split_value().into())
    }
}

impl Analyzer for Probe {
    fn analyze_data(&mut self, data: &Data) -> Result<()> {
        self.hear("analyze_data", data.as_str().unwrap_or_default())
    }

    fn analyze_status(&mut self, batch_status: BatchStatus, exit_status: &str) -> Result<()> {
        self.count += 1;
        if !self.get("exit").is_empty() {
            self.context.step().set_exit_status(format!("{}{}", self.get("exit"), self.count));
        }
        self.hear("analyze_status", format!("{batch_status} {exit_status}"))
    }
}

impl Reducer for Probe {
    hears! { it:
        begin() => "";
        before_completion() => "";
        rollback() => "";
        after_completion(committed: bool) => committed;
    }
}

/// Registers a probe under a name for every role that it can play. `adapt` gives its properties.
pub fn probe(registry: &mut Registry, name: &str, adapt: fn(Params) -> Params) {
    let make = move |properties, context| Ok(Probe::new(adapt(properties), context));
    registry.reader(name, make);
    registry.processor(name, make);
    registry.writer(name, make);
    registry.listener(name, make);
    registry.checkpoint_algorithm(name, make);
    registry.mapper(name, make);
    registry.collector(name, make);
    registry.analyzer(name, make);
    registry.reducer(name, make);
}
