//! Checks what JSL's grammar cannot express: ids, targets and values.

use rowcall_common::limits;
use rowcall_common::text::{did_you_mean, quoted};
use rustc_hash::FxHashMap;

use super::expression::has_stray_opening;
use super::{Job, Resolver, Tag, XmlError, is_substituted};

pub(super) fn check(job: &Job, errors: &mut Vec<XmlError>) {
    let (root, values) = (&job.root, Resolver::as_written(job));
    let mut ids = FxHashMap::default();
    for tag in root.descendants() {
        errors.extend(tag.values().filter_map(|value| values.clone().fill(tag, value).err()));
        if tag.attribute("id").is_none() {
            continue;
        }
        let id = quoted(tag.id());
        if !is_xml_name(tag.id()) {
            let rule = "begin with a letter or _, and go on with those, digits, - and .";
            let most = limits::ID_CHARS;
            errors.push(tag.error(format!("{id} is no id: {rule}, for {most} characters at most")));
        } else if let Some(first) = ids.insert(tag.id(), tag.line) {
            errors
                .push(tag.error(format!("the id {id} is in use at line {first}; choose another")));
        }
    }
    errors.extend(values.flag(root, "restartable").err());
    errors.extend(values.listeners(root).err());
    for step in job.steps() {
        errors.extend(values.step_spec(step).err());
        errors.extend(values.flag(step, "allow-start-if-complete").err());
        errors.extend(values.number(step, "start-limit", 0).err());
        errors.extend(Job::is_partitioned(step).then(|| values.partitioning(step).err()).flatten());
    }
    check_first(root, errors);
    check_scope(job, root, errors);
}

fn is_xml_name(id: &str) -> bool {
    id.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && id.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
        && id.chars().count() <= limits::ID_CHARS
}

fn check_first(scope: &Tag, errors: &mut Vec<XmlError>) {
    let count = if scope.name == "split" { usize::MAX } else { 1 };
    for first in scope.elements().take(count) {
        if first.name == "decision" {
            let cause = "a decision cannot run first, with no step to decide on; put one before it";
            errors.push(first.error(cause));
        }
        check_first(first, errors);
    }
}

fn check_scope(job: &Job, scope: &Tag, errors: &mut Vec<XmlError>) {
    if scope.elements().next().is_none() {
        let (name, id) = (&scope.name, quoted(scope.id()));
        errors.push(scope.error(format!("the {name} {id} has nothing to run; give it a step")));
    }
    for element in scope.elements() {
        let id = quoted(element.id());
        let attribute = element.attribute("next").map(|to| (element, &**to));
        let children = element.all("next").map(|next| (next, next.get("to")));
        for (tag, to) in attribute.into_iter().chain(children) {
            if scope.name == "split" {
                let cause = format!("the flow {id} is in a split, and so cannot have a next");
                errors.push(tag.error(format!("{cause}; give that to the split")));
            } else {
                check_target(job, tag, to, scope, errors);
            }
        }
        for stop in element.all("stop").filter(|stop| !stop.get("restart").is_empty()) {
            check_target(job, stop, stop.get("restart"), &job.root, errors);
        }
        if matches!(&*element.name, "flow" | "split") {
            check_scope(job, element, errors);
        }
    }
}

fn check_target(job: &Job, tag: &Tag, target: &str, scope: &Tag, errors: &mut Vec<XmlError>) {
    /// Each suggestion reads all ids, so their number is limited.
    const MOST_SUGGESTIONS: usize = 20;
    if !is_substituted(target) && job.position_in(scope, target.trim()).is_none() {
        let known = scope.elements().map(Tag::id).filter(|_| errors.len() < MOST_SUGGESTIONS);
        let hint = did_you_mean(target, known);
        errors.push(tag.error(format!("{}{hint}", scope.lacks(target))));
    }
}

impl Tag {
    /// The error message for a transition to an id that is not directly inside this element.
    pub(crate) fn lacks(&self, id: &str) -> String {
        let (id, name, own) = (quoted(id), &self.name, quoted(self.id()));
        format!("there is no element {id} directly in the {name} {own}, so nothing can lead there")
    }
}

pub(super) fn notes(job: &Job) -> Vec<XmlError> {
    let mut notes = Vec::new();
    for tag in job.root.descendants() {
        if tag.values().any(|value| has_stray_opening(value)) {
            let form = "#{jobParameters['name']}?:default;";
            let note = format!("a #{{ begins no expression like {form} and stays as text");
            notes.push(tag.error(note));
        }
        let policy = tag.get("checkpoint-policy");
        if let Some(unused) =
            tag.child("checkpoint-algorithm").filter(|_| ["", "item"].contains(&policy))
        {
            notes
                .push(unused.error("the algorithm is used only with checkpoint-policy=\"custom\""));
        }
    }
    notes
}
