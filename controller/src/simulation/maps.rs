//! Random nested maps, in a form of their own that owes nothing to the plan compiler.

use fastrand::Rng;
use rowcall_common::definitions::{Definitions, FinallyRow, MapRow, NodeRow, RelationRow};
use rowcall_common::path;

/// Task names stand for the three ways in which a task can be lost.
pub const NAMES: [&str; 3] = ["command", "sql", "idempotent"];

#[derive(Clone, Debug)]
pub struct Node {
    pub id: String,
    pub name: &'static str,
    pub rerun: u32,
    pub maxattempts: u32,
    pub maxparallel: Option<u32>,
    pub once: bool,
    pub pool: &'static str,
}

#[derive(Clone, Debug)]
pub enum Body {
    Task(Node),
    Map(usize),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub key: String,
    /// Positions of steps, which are earlier ones unless the map has been edited.
    pub parents: Vec<usize>,
    pub layer: usize,
    pub body: Body,
    pub splitby: Option<&'static str>,
    pub runif: Option<Condition>,
    pub rules: StepRules,
}

/// The further keys of a step, which only some worlds use.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepRules {
    pub when: &'static str,
    /// It has [`WITH`].
    pub has_with: bool,
    pub locks: &'static str,
}

pub const WITH: &str = "x=with {few},y=with";
pub const POOL: &str = "gl";

/// The one lock that may have several holders, and their number.
pub const SHARED_LOCK: (&str, u32) = ("shared", 2);

/// A parameter, whether it must equal or differ, and a value without wildcards.
pub type Condition = (&'static str, bool, &'static str);

/// The parameters of the map with this index.
pub fn params_of_map(index: usize) -> String {
    format!("from=map{index},map={index},twins=yes;;yes,gaps=g;;h;")
}

/// Conditions on a plain value, on lists and ranges, and on those that steps are split by.
fn condition(random: &mut Rng, splitby: Option<&'static str>) -> Condition {
    let (name, value) = match (splitby, random.u32(..16)) {
        (Some("few"), 0..12) | (_, 0) => ("few", "a"),
        (Some("range"), ..12) => ("range", "3"),
        (Some("gaps"), ..12) => ("gaps", "g"),
        (Some("none"), ..12) => ("none", ""),
        (_, 1) => ("few", "a;b"),
        (_, 6 | 7) => ("range", ["3", "9", "1..7", "1;2;3;4;5;6;7"][random.usize(..4)]),
        (_, 2..6) => ("twins", "yes"),
        _ => ("flag", "yes"),
    };
    (name, random.bool(), value)
}

#[derive(Clone, Debug)]
pub struct Map {
    pub layered: bool,
    pub maxparallel: Option<u32>,
    pub timeout: Option<u32>,
    pub locks: &'static str,
    pub unique_by: &'static str,
    pub steps: Vec<Step>,
    pub finally: Vec<Step>,
}

/// A map uses only later ones as sub-maps.
#[derive(Clone, Debug)]
pub struct Maps(pub Vec<Map>);

fn one_in(random: &mut Rng, chances: u32) -> bool {
    random.u32(..chances) == 0
}

fn node(random: &mut Rng, id: String, stormy: bool) -> Node {
    Node {
        id,
        name: NAMES[random.usize(..NAMES.len())],
        rerun: random.u32(..if stormy { 4 } else { 3 }),
        maxattempts: random.u32(1..4),
        maxparallel: one_in(random, 5).then(|| random.u32(1..3)),
        once: stormy && one_in(random, 8),
        pool: "",
    }
}

impl Maps {
    pub fn random(random: &mut Rng, stormy: bool) -> Self {
        let count = random.usize(1..4);
        Self((0..count).map(|index| Map::random(random, index, count, stormy)).collect())
    }

    /// Gives some steps a `when`, a `with`, locks and a pool, and some maps locks.
    pub fn add_rules(&mut self, random: &mut Rng) {
        let locks = |random: &mut Rng, chances| match one_in(random, chances) {
            true => ["a", "b", "a,b", "shared", "b,shared"][random.usize(..5)],
            false => "",
        };
        for map in &mut self.0 {
            map.locks = locks(random, 5);
            for position in 0..map.steps.len() {
                let step = &map.steps[position];
                let is_task = matches!(step.body, Body::Task(_));
                let when = match random.u32(..6) {
                    0 | 1 if is_task && !step.parents.is_empty() => "failure",
                    2 => "success_or_skipped",
                    _ if !is_task && map.runs_on_failure(step) => "success_or_skipped",
                    _ => "",
                };
                let per_value = step.splitby == Some("few") && random.bool();
                let locks = if per_value { "for-{few}" } else { locks(random, 3) };
                let step = &mut map.steps[position];
                step.rules = StepRules { when, has_with: one_in(random, 4), locks };
                if let (Body::Task(node), true) = (&mut step.body, one_in(random, 6)) {
                    node.pool = POOL;
                }
            }
        }
    }

    /// The same steps, and in the first map one more, perhaps as a new parent.
    pub fn edited(&self, random: &mut Rng) -> Self {
        let mut edited = self.clone();
        let map = &mut edited.0[0];
        let number = map.steps.len();
        let last = map.steps[number - 1].clone();
        map.steps.push(Step {
            // It sorts first, so that every other relation changes its position.
            key: format!("0-{number}"),
            parents: if map.layered { last.parents } else { vec![random.usize(..number)] },
            layer: last.layer,
            body: Body::Task(node(random, format!("added{number}"), true)),
            splitby: None,
            runif: None,
            rules: StepRules::default(),
        });
        let later = random.usize(..number);
        if !map.layered && random.bool() {
            map.steps[number].parents = map.steps[later].parents.clone();
            map.steps[later].parents.push(number);
        }
        edited
    }

    /// The step at a path of an event of map `map`, with the map that it is in.
    pub fn at(&self, mut map: usize, path: &str) -> (&Map, &Step) {
        let mut found = None;
        for wanted in path::parse(path).unwrap() {
            let inside = &self.0[map];
            let step =
                inside.steps.iter().chain(&inside.finally).find(|it| it.key == wanted.key).unwrap();
            if let Body::Map(inner) = step.body {
                map = inner;
            }
            found = Some((inside, step));
        }
        found.unwrap()
    }

    pub fn definitions(&self) -> Definitions {
        let text = |value: Option<u32>| value.map(|it| it.to_string()).unwrap_or_default().into();
        let mut all = Definitions::default();
        for (index, map) in self.0.iter().enumerate() {
            let nodemapid = rowcall_common::Text::from(index.to_string());
            all.maps.push(MapRow {
                nodemapid: nodemapid.clone(),
                params: params_of_map(index).into(),
                kind: text(Some(map.layered.into())),
                maxparallel: text(map.maxparallel),
                timeout: text(map.timeout),
                locks: map.locks.into(),
                unique_by: map.unique_by.into(),
                ..MapRow::default()
            });
            for step in map.steps.iter().chain(&map.finally) {
                let (kind, sourceid) = match &step.body {
                    Body::Map(inner) => ("1", inner.to_string()),
                    Body::Task(node) => {
                        all.nodes.push(NodeRow {
                            nodeid: node.id.as_str().into(),
                            name: node.name.into(),
                            params: format!("from={},x=node,y=node", node.id).into(),
                            rerun: text(Some(node.rerun)),
                            maxattempts: text(Some(node.maxattempts)),
                            maxparallel: text(node.maxparallel),
                            once: text(Some(node.once.into())),
                            pool: node.pool.into(),
                            ..NodeRow::default()
                        });
                        ("0", node.id.clone())
                    }
                };
                let nodemapid = nodemapid.clone();
                if let Some(ordercode) = step.key.strip_prefix("finally/") {
                    all.finally.push(FinallyRow {
                        nodemapid,
                        ordercode: ordercode.into(),
                        nodeid: sourceid.into(),
                    });
                    continue;
                }
                let parents: Vec<_> =
                    step.parents.iter().map(|it| map.steps[*it].key.as_str()).collect();
                let row = RelationRow {
                    nodemapid,
                    relaid: step.key.as_str().into(),
                    after: if map.layered { step.layer.to_string() } else { parents.join(",") }
                        .into(),
                    kind: kind.into(),
                    sourceid: sourceid.into(),
                    splitby: step.splitby.unwrap_or_default().into(),
                    runif: step
                        .runif
                        .map(|(name, equal, value)| {
                            format!("{name}{}={value}", if equal { "" } else { "!" })
                        })
                        .unwrap_or_default()
                        .into(),
                    run_when: step.rules.when.into(),
                    with_params: if step.rules.has_with { WITH } else { "" }.into(),
                    locks: step.rules.locks.into(),
                };
                if map.layered { all.layers.push(row) } else { all.tree.push(row) }
            }
        }
        all
    }
}

impl Map {
    fn random(random: &mut Rng, index: usize, count: usize, stormy: bool) -> Self {
        let layered = one_in(random, 4);
        // Now and then more relations than one page of state holds.
        let size = if one_in(random, 60) { 35 } else { random.usize(1..6 - index) };
        let mut steps = Vec::<Step>::new();
        for position in 0..size {
            let layer = steps.last().map_or(0, |last| last.layer + usize::from(random.bool()));
            let is_parent = |(_, other): &(usize, &Step)| {
                if layered { other.layer + 1 == layer } else { random.usize(..position + 1) < 2 }
            };
            let parents = steps.iter().enumerate().filter(is_parent).map(|(at, _)| at).collect();
            let plain = size > 10;
            let splitby = match random.u32(..if plain { 200 } else { 40 }) {
                0..6 => Some("few"),
                6 if index == 0 => Some("range"),
                7 => Some("none"),
                8 if index == 0 => Some("made"),
                9 | 10 if index == 0 => Some("gaps"),
                _ => None,
            };
            steps.push(Step {
                key: format!("{}{position}", random.lowercase()),
                parents,
                layer,
                body: match index + 1 < count && !plain && one_in(random, 3) {
                    true => Body::Map(random.usize(index + 1..count)),
                    false => Body::Task(node(random, format!("n{index}-{position}"), stormy)),
                },
                splitby,
                runif: one_in(random, if splitby.is_some() { 3 } else { 8 })
                    .then(|| condition(random, splitby)),
                rules: StepRules::default(),
            });
        }
        let finally = (1..=random.usize(..3)).map(|order| Step {
            key: format!("finally/{order}"),
            parents: Vec::new(),
            layer: 0,
            body: Body::Task(node(random, format!("f{index}-{order}"), stormy)),
            splitby: None,
            runif: None,
            rules: StepRules::default(),
        });
        Self {
            locks: "",
            unique_by: "",
            finally: finally.collect(),
            layered,
            maxparallel: one_in(random, 4).then(|| random.u32(1..3)),
            timeout: (stormy && one_in(random, 8)).then(|| random.u32(1..10)),
            steps,
        }
    }

    /// Whether the step's `when` is `failure`, or it follows only such steps.
    pub fn runs_on_failure(&self, step: &Step) -> bool {
        let follows = step.rules.when.is_empty() && !self.layered && !step.parents.is_empty();
        step.rules.when == "failure"
            || (follows && step.parents.iter().all(|it| self.runs_on_failure(&self.steps[*it])))
    }

    /// The positions of all steps that this one comes after.
    pub fn ancestors(&self, step: &Step) -> Vec<usize> {
        let mut all = step.parents.clone();
        let mut next = 0;
        while let Some(position) = all.get(next) {
            let new: Vec<_> =
                self.steps[*position].parents.iter().filter(|it| !all.contains(it)).collect();
            all.extend(new);
            next += 1;
        }
        all.sort_unstable();
        all.dedup();
        all
    }
}
