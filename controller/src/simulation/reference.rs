//! What a map means, by plain recursion, with no regard for time, storage or speed.

use std::collections::BTreeMap;

use rowcall_common::{EventStatus, Params};

use super::maps::{Body, Condition, Map, Maps, Node, Step, params_of_map};
use super::servers::Script;
use super::world::World;

/// What surrounds a scope.
#[derive(Clone, Default)]
struct Context {
    path: String,
    maps: Params,
    outputs: Params,
    split_values: Params,
}

struct Reading<'a> {
    maps: &'a Maps,
    script: Script,
    eventid: &'a str,
    params: Params,
    /// Every task that may run, with its parameters and its number of attempts.
    tasks: BTreeMap<String, (Params, u32)>,
    fails: bool,
}

#[derive(Clone)]
enum End {
    Skipped,
    Well(Params),
    /// A task's failure was ignored: its own, or in a branch that of one of its steps.
    Ignored(Params),
    /// It failed, or something before it did.
    Never,
}

impl End {
    fn outputs(&self) -> Params {
        match self {
            Self::Well(outputs) | Self::Ignored(outputs) => outputs.clone(),
            Self::Skipped | Self::Never => Params::new(),
        }
    }
}

/// The events have only this one range.
fn written_out(value: &str) -> &str {
    if value == "1..7" { "1;2;3;4;5;6;7" } else { value }
}

/// `None` if the entries of a list disagree.
fn holds((_, equal, wanted): Condition, value: &str) -> Option<bool> {
    let list = written_out(value);
    let entries: Vec<_> = list.split(';').filter(|entry| !entry.is_empty()).collect();
    let fits = match entries.iter().filter(|entry| **entry == wanted).count() {
        _ if value == wanted || list == wanted => true,
        _ if entries.is_empty() => wanted.is_empty(),
        0 => false,
        count if count == entries.len() => true,
        _ => return None,
    };
    Some(fits == equal)
}

/// For each name that any gives, a list with an entry for each of them.
fn lined_up(all: &[Params]) -> Params {
    let list = |name: &str| {
        let entries = all.iter().map(|it| it.get(name).map_or("", |value| value.as_str()));
        entries.collect::<Vec<_>>().join(";")
    };
    all.iter().flat_map(Params::iter).map(|(name, _)| (name.clone(), list(name))).collect()
}

fn lists<'a>(all: impl Iterator<Item = &'a Params>) -> Params {
    let mut lists = BTreeMap::<&str, Vec<&str>>::new();
    for (name, value) in all.flat_map(Params::iter) {
        lists.entry(name).or_default().push(value);
    }
    lists.into_iter().map(|(name, values)| (name, values.join(";"))).collect()
}

/// The outputs of these steps: each but those that a descendant among them replaces, by path.
fn outputs_of(map: &Map, mut positions: Vec<usize>, ends: &[End]) -> Params {
    positions.sort_by_key(|position| &map.steps[*position].key);
    let given = |position: &usize| ends[*position].outputs();
    let surviving = |position: &usize| {
        let mut own = given(position);
        for later in
            positions.iter().filter(|it| map.ancestors(&map.steps[**it]).contains(position))
        {
            for (name, _) in given(later).iter() {
                own.remove(name);
            }
        }
        own
    };
    lists(positions.iter().map(surviving).collect::<Vec<_>>().iter())
}

impl Reading<'_> {
    fn scope(&mut self, index: usize, mut context: Context) -> End {
        let map = &self.maps.0[index];
        context.maps.overlay(&params_of_map(index).parse().unwrap());
        let mut ends = Vec::new();
        for step in &map.steps {
            let parents: Vec<_> = step.parents.iter().map(|position| &ends[*position]).collect();
            let is_ignored = |at: &usize| {
                matches!((&ends[*at], &map.steps[*at].body), (End::Ignored(_), Body::Task(_)))
            };
            let lacks_failure =
                step.rules.when == "failure" && !step.parents.iter().any(is_ignored);
            let inherits_skip = !map.layered
                && step.rules.when.is_empty()
                && !parents.is_empty()
                && parents.iter().all(|end| matches!(end, End::Skipped));
            let end = if parents.iter().any(|end| matches!(end, End::Never)) {
                End::Never
            } else if lacks_failure || inherits_skip {
                End::Skipped
            } else {
                self.step(step, &context, &outputs_of(map, map.ancestors(step), &ends))
            };
            ends.push(end);
        }
        let mut outputs = outputs_of(map, (0..ends.len()).collect(), &ends);
        for step in &map.finally {
            let end = self.step(step, &context, &outputs);
            outputs.overlay(&end.outputs());
            ends.push(end);
        }
        if ends.iter().any(|end| matches!(end, End::Never)) {
            End::Never
        } else if ends.iter().any(|end| matches!(end, End::Ignored(_))) {
            End::Ignored(outputs)
        } else {
            End::Well(outputs)
        }
    }

    fn step(&mut self, step: &Step, context: &Context, ancestors: &Params) -> End {
        let mut context = context.clone();
        context.outputs.overlay(ancestors);
        let node = if let Body::Task(node) = &step.body { Some(node) } else { None };
        let params = self.params(&context, node);
        let (on_each, on_all) = match step.runif {
            Some((name, ..)) if step.splitby == Some(name) => (step.runif, None),
            other => (None, other),
        };
        match on_all.map(|condition| holds(condition, params.get(condition.0).unwrap())) {
            Some(Some(false)) => return End::Skipped,
            Some(None) => return self.failure(node),
            _ => {}
        }
        let Some(name) = step.splitby else {
            return match self.body(step, context, None) {
                End::Ignored(outputs) if node.is_none() => End::Well(outputs),
                end => end,
            };
        };
        let entries: Vec<String> = match params.get(name) {
            Some(list) => written_out(list).split(';').map(str::to_owned).collect(),
            None => return self.failure(node),
        };
        let is_wanted = |value: &str| on_each.is_none_or(|it| holds(it, value) == Some(true));
        if entries.iter().all(String::is_empty) {
            return if is_wanted("") { End::Well(Params::new()) } else { End::Skipped };
        }
        let mut ends = Vec::new();
        for value in &entries {
            ends.push(match !value.is_empty() && is_wanted(value) {
                true => self.body(step, context.clone(), Some(value)),
                false => End::Skipped,
            });
        }
        let gives = |end: &End| end.outputs().get(name).is_some();
        let outputs = lined_up(&ends.iter().map(End::outputs).collect::<Vec<_>>());
        if ends.iter().all(|end| matches!(end, End::Skipped)) {
            End::Skipped
        } else if ends.iter().any(|end| matches!(end, End::Never)) {
            End::Never
        } else if ends.iter().any(gives)
            && ends.iter().any(|it| matches!(it, End::Well(_)) && !gives(it))
        {
            self.failure(None)
        } else if !ends
            .iter()
            .any(|end| matches!(end, End::Ignored(_)) && (node.is_some() || !gives(end)))
        {
            End::Well(outputs)
        } else {
            End::Ignored(outputs)
        }
    }

    /// One task or branch of a step.
    fn body(&mut self, step: &Step, mut context: Context, value: Option<&str>) -> End {
        context.path = rowcall_common::path::of_task(&(context.path + &step.key), value);
        if let (Some(name), Some(value)) = (step.splitby, value) {
            context.split_values.set(name, value);
        }
        if step.rules.has_with {
            let few = context.split_values.get("few").map_or("a;b", |it| it.as_str());
            context.outputs.set("x", format!("with {few}"));
            context.outputs.set("y", "with");
        }
        match &step.body {
            Body::Task(node) => self.task(node, &context),
            Body::Map(inner) => {
                context.path.push('/');
                self.scope(*inner, context)
            }
        }
    }

    fn task(&mut self, node: &Node, context: &Context) -> End {
        let failures = self.script.failures(self.eventid, &context.path);
        let attempts = node.maxattempts.min(failures + 1);
        self.tasks.insert(context.path.clone(), (self.params(context, Some(node)), attempts));
        if failures < attempts {
            End::Well(self.script.outputs(self.eventid, &context.path))
        } else {
            self.failure(Some(node))
        }
    }

    fn failure(&mut self, node: Option<&Node>) -> End {
        if node.is_some_and(|node| node.rerun == 1) {
            return End::Ignored(Params::new());
        }
        self.fails = true;
        End::Never
    }

    fn params(&self, context: &Context, node: Option<&Node>) -> Params {
        let own = node.map(|node| format!("from={},x=node,y=node", node.id)).unwrap_or_default();
        let mut params = context.maps.clone();
        for later in [&own.parse().unwrap(), &self.params, &context.outputs, &context.split_values]
        {
            params.overlay(later);
        }
        params
    }
}

pub fn compare(world: &World) {
    for event in &world.events {
        let eventid = event.eventid.as_str();
        let mut reading = Reading {
            maps: &world.maps,
            script: world.servers.script,
            eventid,
            params: str::from_utf8(event.params.as_ref().unwrap()).unwrap().parse().unwrap(),
            tasks: BTreeMap::new(),
            fails: false,
        };
        let end = reading.scope(event.nodemapid.parse().unwrap(), Context::default());
        let mut attempts = BTreeMap::<String, u32>::new();
        for task in world.started.iter().filter(|task| task.work.eventid == eventid) {
            let (path, mut given) = (task.path(), task.params());
            let (map, step) = world.maps.at(0, &task.work.path);
            if map.runs_on_failure(step) {
                let told =
                    ["failed_step", "failed_cause"].map(|it| given.remove(it).unwrap_or_default());
                assert!(told.iter().all(|it| !it.is_empty()), "{path} is told {told:?}");
                // Which of them run in a halted event depends on how far the others had come.
                if reading.fails {
                    continue;
                }
            }
            let (params, _) =
                reading.tasks.get(&path).unwrap_or_else(|| panic!("{path} should not run"));
            // After a failure, what a finally node sees depends on how far the others had come.
            if !(reading.fails && task.work.event_status.is_some()) {
                assert_eq!(given, *params, "the parameters of {path}");
            }
            *attempts.entry(path).or_default() += 1;
        }
        let (_, summary) = world.tables.head(eventid).unwrap();
        assert_eq!(
            summary.status,
            if reading.fails { EventStatus::Failed } else { EventStatus::Completed }
        );
        if let End::Well(outputs) | End::Ignored(outputs) = end {
            assert_eq!(summary.outputs, Some(outputs.to_json()));
            assert_eq!(
                attempts,
                reading.tasks.into_iter().map(|(path, (_, count))| (path, count)).collect()
            );
        }
    }
}
