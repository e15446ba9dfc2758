//! What a map means, by plain recursion, with no regard for time, storage or speed.

use std::collections::BTreeMap;

use rowcall_common::{EventStatus, Params};

use super::maps::{Body, Map, Maps, Node, Step};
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
    /// It failed, or something before it did.
    Never,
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
    let given = |position: &usize| match &ends[*position] {
        End::Well(outputs) => outputs.clone(),
        _ => Params::new(),
    };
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
    fn scope(&mut self, index: usize, mut context: Context) -> Option<Params> {
        let map = &self.maps.0[index];
        context.maps.overlay(&format!("from=map{index},map={index}").parse().unwrap());
        let mut ends = Vec::new();
        for step in &map.steps {
            let parents: Vec<_> = step.parents.iter().map(|position| &ends[*position]).collect();
            let end = if parents.iter().any(|end| matches!(end, End::Never)) {
                End::Never
            } else if !map.layered
                && !parents.is_empty()
                && parents.iter().all(|end| matches!(end, End::Skipped))
            {
                End::Skipped
            } else {
                self.step(step, &context, &outputs_of(map, map.ancestors(step), &ends))
            };
            ends.push(end);
        }
        let mut well = !ends.iter().any(|end| matches!(end, End::Never));
        let mut outputs = outputs_of(map, (0..ends.len()).collect(), &ends);
        for step in &map.finally {
            match self.step(step, &context, &outputs) {
                End::Well(more) => outputs.overlay(&more),
                _ => well = false,
            }
        }
        well.then_some(outputs)
    }

    fn step(&mut self, step: &Step, context: &Context, ancestors: &Params) -> End {
        let mut context = context.clone();
        context.outputs.overlay(ancestors);
        let node = if let Body::Task(node) = &step.body { Some(node) } else { None };
        let params = self.params(&context, node);
        if step.runif.is_some_and(|value| params.get("flag").unwrap() != value) {
            return End::Skipped;
        }
        let values: Vec<Option<String>> = match step.splitby.map(|name| params.get(name)) {
            None => vec![None],
            Some(Some(range)) if range == "1..7" => {
                (1..=7).map(|it| Some(it.to_string())).collect()
            }
            Some(Some(list)) => list.split_terminator(';').map(|it| Some(it.to_owned())).collect(),
            Some(None) => return self.failure(node),
        };
        let mut all = Vec::new();
        for value in values {
            let mut context = context.clone();
            context.path =
                rowcall_common::path::of_task(&(context.path + &step.key), value.as_deref());
            if let (Some(name), Some(value)) = (step.splitby, value) {
                context.split_values.set(name, value);
            }
            all.push(match &step.body {
                Body::Task(node) => self.task(node, &context),
                Body::Map(inner) => {
                    context.path.push('/');
                    self.scope(*inner, context).map_or(End::Never, End::Well)
                }
            });
        }
        let outputs: Option<Vec<_>> =
            all.iter().map(|end| if let End::Well(it) = end { Some(it) } else { None }).collect();
        outputs.map_or(End::Never, |all| End::Well(lists(all.into_iter())))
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
            return End::Well(Params::new());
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
        let outputs = reading.scope(event.nodemapid.parse().unwrap(), Context::default());
        let mut attempts = BTreeMap::<String, u32>::new();
        for task in world.started.iter().filter(|task| task.work.eventid == eventid) {
            let path = task.path();
            let (params, _) =
                reading.tasks.get(&path).unwrap_or_else(|| panic!("{path} should not run"));
            // After a failure, what a finally node sees depends on how far the others had come.
            if !(reading.fails && task.work.event_status.is_some()) {
                assert_eq!(task.params(), *params, "the parameters of {path}");
            }
            *attempts.entry(path).or_default() += 1;
        }
        let (_, summary) = world.tables.head(eventid).unwrap();
        assert_eq!(
            summary.status,
            if reading.fails { EventStatus::Failed } else { EventStatus::Completed }
        );
        if let Some(outputs) = outputs {
            assert_eq!(summary.outputs, Some(outputs.to_json()));
            assert_eq!(
                attempts,
                reading.tasks.into_iter().map(|(path, (_, count))| (path, count)).collect()
            );
        }
    }
}
