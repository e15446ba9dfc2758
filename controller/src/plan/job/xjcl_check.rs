//! Checks what xJCL's grammar cannot express: names, references and variables.

use std::cell::RefCell;

use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, limits};
use rustc_hash::{FxHashMap, FxHashSet};

use super::expression::{self, Unresolved};
use super::xjcl::CONNECTION_PROPS;
use super::{Job, Resolver, Rules, SUBJOBS, Tag, XmlError};

pub(super) fn check(job: &mut Job, errors: &mut Vec<XmlError>) {
    fix_names(job, errors);
    let (root, values) = (&job.root, Resolver::as_written(job));
    let mut names = FxHashMap::default();
    for step in job.steps() {
        if let Some(first) = names.insert(step.id(), step.line) {
            let name = quoted(step.id());
            let cause = format!("the name {name} is in use at line {first}; choose another");
            errors.push(step.error(cause));
        }
        if Job::is_partitioned(job.header()) && (Job::is_partitioned(step) || step.id() == SUBJOBS)
        {
            let cause = "the job runs as subjobs, so a step can have no <run> and not the name";
            errors.push(step.error(format!("{cause} {SUBJOBS}")));
        }
    }
    if names.is_empty() {
        errors.push(root.error("the job has nothing to run; give it a <job-step>"));
    }
    for tag in root.descendants() {
        errors.extend(tag.values().filter_map(|value| values.clone().fill(tag, value).err()));
    }
    if errors.is_empty() {
        errors.extend(check_values(&values));
    }
}

/// Lists every error in the job's resolved values.
fn check_values(values: &Resolver<'_>) -> Vec<XmlError> {
    let job = values.job;
    let mut errors = Vec::from_iter(values.clone().check_xjcl_settings().err());
    for step in job.steps() {
        errors.extend(values.step_spec(step).err());
        errors.extend(values.clone().counts_in_jobsum(step).err());
        errors.extend(values.clone().is_scheduled(step, &|_| None).err());
    }
    let divided = job.steps().chain([&job.root]).filter(|tag| Job::is_partitioned(tag));
    errors.extend(divided.filter_map(|tag| values.clone().partitioning(tag).err()));
    errors
}

/// Resolves the names of the job and its steps from the defaults, since they become ids and paths.
fn fix_names(job: &mut Job, errors: &mut Vec<XmlError>) {
    let copy = job.clone();
    let (values, fixed) = (Resolver::as_written(&copy), RefCell::new(Params::new()));
    let look_up = |name: &str| {
        let value = expression::xjcl(values.scope.get(name)?, &|name| values.variable(name));
        fixed.borrow_mut().set(name, value.unwrap_or_default());
        values.variable(name)
    };
    let mut fix = |tag: &mut Tag| match expression::xjcl(tag.get("name"), &look_up) {
        Ok(name) if is_name(name.trim()) => {
            tag.attributes.retain(|(key, _)| key != "name");
            tag.attributes.push(("name".into(), name.trim().into()));
        }
        Ok(name) => {
            let rule = format!("use 1 to {} characters, without a colon", limits::ID_CHARS);
            errors.push(tag.error(format!("{} is no name: {rule}", quoted(&name))));
        }
        Err(Unresolved::Variable(name)) => {
            let cause = format!("a name is fixed when the job is applied, so {}", quoted(&name));
            errors.push(tag.error(format!("{cause} needs a default in <substitution-props>")));
        }
        Err(cause) => errors.push(tag.error(cause.to_string())),
    };
    fix(&mut job.root);
    job.root.children.iter_mut().filter(|tag| tag.name == "job-step").for_each(fix);
    job.fixed = fixed.into_inner();
}

fn is_name(name: &str) -> bool {
    (1..=limits::ID_CHARS).contains(&name.chars().count())
        && !name.contains(|c: char| c == ':' || c.is_control())
}

/// The variables without a value. Subjobs are left out, since a parameterizer may give theirs.
fn unresolved<'a>(values: &'a Resolver<'_>) -> impl Iterator<Item = (&'a Tag, Unresolved)> {
    let root = &values.job.root;
    let tags = root.children.iter().flat_map(move |tag| {
        let top = match &*tag.name {
            "substitution-props" => None,
            "job-step" if Job::is_partitioned(values.job.header()) || Job::is_partitioned(tag) => {
                tag.child("run")
            }
            _ => Some(tag),
        };
        top.into_iter().flat_map(Tag::descendants)
    });
    let is_used = |tag: &&Tag| tag.name != "prop" || !CONNECTION_PROPS.contains(&tag.get("name"));
    [root].into_iter().chain(tags).filter(is_used).flat_map(move |tag| {
        let resolve = move |it: &Text| expression::xjcl(it, &|name| values.variable(name)).err();
        tag.values().filter_map(resolve).map(move |cause| (tag, cause))
    })
}

pub(super) fn check_params(job: &Job, params: &Params) -> Result<(), XmlError> {
    let differs = |(name, value): &(&Text, _)| params.get(name).is_some_and(|it| it != *value);
    if let Some((name, _)) = job.fixed.iter().find(differs) {
        let cause = format!("{} names the job or a step, and must keep its default", quoted(name));
        return Err(job.root.error(cause));
    }
    let values = Resolver::new(job, Rules::CURRENT, "", params)?;
    if let Some((tag, cause)) = unresolved(&values).next() {
        return Err(tag.error(cause.to_string()));
    }
    check_values(&values.lenient()).into_iter().next().map_or(Ok(()), Err)
}

pub(super) fn notes(job: &Job) -> Vec<XmlError> {
    let (values, mut told) = (Resolver::as_written(job), FxHashSet::default());
    let mut notes = Vec::new();
    for (tag, cause) in unresolved(&values) {
        if let Unresolved::Variable(name) = cause
            && told.insert(name.clone())
        {
            let name = quoted(&name);
            notes.push(tag.error(format!("{name} has no default, so each event must give it")));
        }
    }
    let capabilities = job.root.listed("job-scheduling-criteria", "required-capability");
    let cause =
        "capabilities are not matched: a step goes to any server that defines its artifacts";
    notes.extend(capabilities.map(|tag| tag.error(cause)));
    let conditions = job.root.descendants().filter(|it| it.name == "returncode-expression");
    let tested: FxHashSet<_> = conditions.map(|it| it.get("step")).collect();
    let unheeded = job.steps().filter(|step| {
        step.child("exec").is_some()
            && step.child("results-ref").is_none()
            && !tested.contains(step.id())
    });
    let cause = "nothing reads this program's exit code, so the job completes even if it fails; \
                 give the step a results-ref";
    notes.extend(unheeded.map(|step| step.error(cause)));
    notes
}
