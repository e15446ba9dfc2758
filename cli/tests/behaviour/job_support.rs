//! Short ways to write the jobs that the tests of job XML run.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rowcall::Registry;
use rowcall::chunk::{Fault, Result};
use rowcall_testkit::Project;

use crate::job_kit::artifacts::{self, Probe};
use crate::job_kit::{Ended, Rig, Running};

pub const JAKARTA: &str = r#"xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0""#;

/// The batchlet `do`. It notes its step and `say`, and then does what its other properties ask.
fn act(it: &Probe) -> Result<Option<String>> {
    let (job, step) = (it.context.job(), it.context.step());
    let given = |name| Some(it.get(name)).filter(|value| !value.is_empty());
    it.note(format!("do {} {}", step.name(), it.get("say")).trim_end());
    if given("look").is_some() {
        let [shared, own, kept]: [Option<String>; 3] =
            [job.transient()?, step.transient()?, step.persistent()?];
        it.note(format!(
            "sees {}",
            [job.exit_status(), shared, own, kept].map(|it| it.unwrap_or("-".into())).join(" ")
        ));
    }
    if given("list").is_some() {
        it.note(format!("has {} | {} | {}", it.properties, step.properties(), job.properties()));
    }
    given("set").inspect(|it| step.set_exit_status(it));
    given("job").inspect(|it| job.set_exit_status(it));
    given("share")
        .map(|it| job.set_transient(it).and_then(|()| step.set_transient(it)))
        .transpose()?;
    given("keep").map(|it| step.set_persistent(it)).transpose()?;
    let is_for_me =
        |name| given(name).is_some_and(|who| who == "yes" || it.context.split_value() == Some(who));
    if is_for_me("hold") {
        it.hold();
    }
    if is_for_me("fail") {
        Err(Fault::fatal("as asked"))
    } else {
        Ok(given("exit").map(str::to_owned))
    }
}

/// Has `do`, `probe`, and the decider `decide`, which notes what it gets and returns its `say`.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    artifacts::batchlet(&mut registry, "do", act);
    artifacts::probe(&mut registry, "probe", |properties| properties);
    registry.decider("decide", |properties, steps, context| {
        let it = Probe::new(properties, context);
        let seen = steps.iter().map(|it| {
            format!("{}:{}:{}", it.step_name, it.execution, it.exit_status.as_deref().unwrap_or(""))
        });
        it.note(format!("decide {}", seen.collect::<Vec<_>>().join(" ")));
        if it.get("fail").is_empty() {
            Ok(it.get("say").to_owned())
        } else {
            Err(Fault::fatal("undecided"))
        }
    });
    registry
}

/// Writes `{{a=1|b=2}}` out as a list of properties, and `P(name)` as a job parameter.
pub fn expand(short: &str, (list, entry): (&str, &str)) -> String {
    let between = |text: &str, (open, close): (&str, &str), write: &dyn Fn(&str) -> String| {
        let mut pieces = text.split(open);
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |done, piece| {
            let end = piece.find(close).expect("a closing mark");
            // A value may itself end in a brace.
            let end = end
                + piece[end + close.len()..]
                    .chars()
                    .take_while(|c| *c == '}' && close == "}}")
                    .count();
            done + &write(&piece[..end]) + &piece[end + close.len()..]
        })
    };
    let listed = between(short, ("{{", "}}"), &|pairs| {
        let pairs = pairs.split('|').filter_map(|pair| pair.split_once('='));
        let entries: String = pairs
            .map(|(name, value)| format!(r#"<{entry} name="{name}" value="{value}"/>"#))
            .collect();
        format!("<{list}>{entries}</{list}>")
    });
    between(&listed, ("P(", ")"), &|name| format!("#{{jobParameters['{name}']}}"))
}

/// A JSL document. `body` may begin with more attributes of the job, up to a `>`.
pub fn jsl(id: &str, body: &str) -> String {
    let close = if body.starts_with(['<', '{', '\n']) || body.is_empty() { ">" } else { " " };
    expand(&format!(r#"<job id="{id}" {JAKARTA}{close}{body}</job>"#), ("properties", "property"))
}

/// A step of `do`. `head` is its id and any attributes, and `tail` what follows the batchlet.
pub fn step(head: &str, properties: &str, tail: &str) -> String {
    let (id, attributes) = head.split_once(' ').unwrap_or((head, ""));
    format!(
        r#"<step id="{id}" {attributes}><batchlet ref="do">{{{{{properties}}}}}</batchlet>{tail}</step>"#
    )
}

pub const LISTENER: &str = r#"<listeners><listener ref="probe"/></listeners>"#;

/// A running project with [`registry`].
pub struct Jobs<'a> {
    pub p: &'a Project,
    pub rig: Rig,
}

impl<'a> Jobs<'a> {
    pub fn new(p: &'a Project) -> Self {
        Self::with(p, registry())
    }

    pub fn with(p: &'a Project, registry: Registry) -> Self {
        Self { p, rig: Rig::new(p, registry) }
    }

    #[track_caller]
    pub fn start_document(&self, document: &str, parameters: &str) -> Running<'_> {
        self.p.write("job.xml", document);
        self.rig.start(&self.p.path("job.xml"), parameters)
    }

    #[track_caller]
    pub fn start(&self, body: &str, parameters: &str) -> Running<'_> {
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        self.start_document(&jsl(&format!("job{}", NUMBER.fetch_add(1, Relaxed)), body), parameters)
    }

    #[track_caller]
    pub fn run(&self, body: &str, parameters: &str) -> Ended<'_> {
        self.start(body, parameters).end()
    }

    /// The event's message.
    pub fn message(&self, ended: &Ended<'_>) -> String {
        self.p.event(&ended.id.instance, "message")
    }
}

/// What `rowcall check` says against a document.
#[track_caller]
pub fn faults(p: &Project, document: &str) -> String {
    p.write("bad.xml", document);
    p.rowcall(&["check", "bad.xml"]).exits(1)
}
