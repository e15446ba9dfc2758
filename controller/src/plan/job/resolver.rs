//! Resolves the substitutions in a job's values, for one execution and perhaps one partition.

use std::cell::Cell;
use std::ops::RangeInclusive;

use rowcall_common::job::Artifact;
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, limits};

use super::expression::{self, Operator, Unresolved, Variable};
use super::rules::is_standard_property;
use super::{Job, Language, Partitioning, Rules, StepSpec, Tag, XmlError};

pub(super) type Result<T> = std::result::Result<T, XmlError>;

static NONE: Params = Params::new();

#[derive(Clone)]
pub(crate) struct Resolver<'a> {
    pub job: &'a Job,
    pub rules: Rules,
    pub(super) eventid: &'a str,
    params: &'a Params,
    partition: Params,
    /// JSL's properties in scope, or xJCL's defaults.
    pub(super) scope: Params,
    /// If set, an unknown substitution stays as it is written, and passes for any number or flag.
    is_lenient: bool,
    /// How many bytes substitution has produced, which is limited.
    given: Cell<usize>,
}

impl<'a> Resolver<'a> {
    pub fn new(job: &'a Job, rules: Rules, eventid: &'a str, params: &'a Params) -> Result<Self> {
        let values = Self { rules, eventid, params, is_lenient: false, ..Self::as_written(job) };
        values.inside(job.header())
    }

    /// A resolver for checking and describing a document without any event's parameters.
    pub(super) fn as_written(job: &'a Job) -> Self {
        let defaults = job.header().listed("substitution-props", "prop");
        Self {
            job,
            rules: Rules::CURRENT,
            eventid: "",
            params: &NONE,
            partition: Params::new(),
            scope: defaults.map(|prop| (prop.get("name"), prop.get("value"))).collect(),
            is_lenient: true,
            given: Cell::new(0),
        }
    }

    /// A lenient copy, for use before a parameterizer has given its variables.
    pub(super) fn lenient(&self) -> Self {
        Self { is_lenient: true, ..self.clone() }
    }

    /// The resolver for one partition. Call this before [`Self::inside`].
    pub fn of_partition(&self, properties: &Params) -> Self {
        let mut partition = properties.clone();
        if self.job.language == Language::Xjcl {
            let id = Text::from(self.eventid);
            let own = ["parallel.jobname", "parallel.jobmanager", "logicalTXID"]
                .map(|it| (it, id.clone()));
            partition = own.into_iter().collect();
            partition.overlay(properties);
        }
        Self { partition, ..self.clone() }
    }

    /// The resolver for the inside of a JSL element, where its properties are in scope.
    pub fn inside(&self, tag: &Tag) -> Result<Self> {
        let mut inner = self.clone();
        inner.resolve_all(tag.listed("properties", "property"))?;
        Ok(inner)
    }

    /// Resolves a list, in which each property sees those before it.
    pub(super) fn resolve_all<'t>(
        &mut self,
        list: impl Iterator<Item = &'t Tag>,
    ) -> Result<Params> {
        let mut properties = Params::new();
        for tag in list {
            let (name, value) = (self.text(tag, "name")?, self.text(tag, "value")?);
            if self.job.language == Language::Jsl {
                self.scope.set(name.clone(), value.clone());
            }
            properties.set(name, value);
        }
        Ok(properties)
    }

    pub fn properties(&self, tag: &Tag) -> Result<Params> {
        let mut inner = self.clone();
        let all = tag.listed("properties", "property").chain(tag.listed("props", "prop"));
        let properties = inner.resolve_all(all)?;
        self.given.set(inner.given.get());
        Ok(properties)
    }

    pub fn job_properties(&self) -> Result<Params> {
        match self.job.language {
            Language::Jsl => Ok(self.scope.clone()),
            Language::Xjcl => self.lenient().properties(self.job.header()),
        }
    }

    pub(super) fn variable(&self, name: &str) -> Option<Variable> {
        let given = self.partition.get(name).or_else(|| self.params.get(name));
        let default = || self.scope.get(name).cloned().map(Variable::Default);
        let system = || self.system_property(name).map(Variable::Given);
        given.cloned().map(Variable::Given).or_else(default).or_else(system)
    }

    fn system_property(&self, name: &str) -> Option<Text> {
        self.job.system_properties.get(name).cloned().or(match name {
            "file.separator" => Some("/".into()),
            "path.separator" => Some(":".into()),
            "line.separator" => Some("\n".into()),
            _ => None,
        })
    }

    fn look_up(&self, operator: Operator, name: &str) -> std::result::Result<Text, String> {
        let value = match operator {
            Operator::JobParameters => self.params.get(name).cloned(),
            Operator::JobProperties => self.scope.get(name).cloned(),
            Operator::SystemProperties => self.system_property(name),
            Operator::PartitionPlan => self.partition.get(name).cloned(),
        };
        let is_required = operator == Operator::SystemProperties
            && self.rules != Rules::V1
            && is_standard_property(name);
        if value.is_none() && is_required {
            return Err(format!(
                "the system property {} has no value, since Rowcall runs no JVM; add {name}=VALUE \
                 to the setting controller.system_properties or write a default as ?:VALUE; behind \
                 the expression, then REFRESH and RESTART the event",
                quoted(name)
            ));
        }
        Ok(value.unwrap_or_default())
    }

    pub(super) fn fill(&self, tag: &Tag, written: &str) -> Result<Text> {
        let filled = match self.job.language {
            _ if !super::is_substituted(written) => return Ok(written.into()),
            Language::Jsl if self.is_lenient => {
                expression::jsl(written, &expression::no_values).map(|_| written.into())
            }
            Language::Jsl => {
                expression::jsl(written, &|operator, name| self.look_up(operator, name))
            }
            Language::Xjcl => match expression::xjcl(written, &|name| self.variable(name)) {
                Err(Unresolved::Variable(_)) if self.is_lenient => Ok(written.into()),
                filled => filled.map_err(|cause| cause.to_string()),
            },
        };
        let filled = filled.map_err(|cause| tag.error(cause))?;
        self.given.set(self.given.get() + filled.len());
        if self.given.get() > limits::JOB_BYTES {
            return Err(tag.error(expression::too_large()));
        }
        Ok(filled.into())
    }

    pub fn text(&self, tag: &Tag, attribute: &str) -> Result<Text> {
        self.fill(tag, tag.get(attribute))
    }

    /// An attribute without blanks around it, unless it is missing or empty.
    pub fn word(&self, tag: &Tag, attribute: &str) -> Result<Option<Text>> {
        Ok(Some(self.text(tag, attribute)?.trim().into()).filter(|it: &Text| !it.is_empty()))
    }

    pub(super) fn is_unknown(&self, value: &str) -> bool {
        self.is_lenient && super::is_substituted(value)
    }

    pub fn flag(&self, tag: &Tag, attribute: &str) -> Result<Option<bool>> {
        self.as_flag(tag, attribute, &self.text(tag, attribute)?)
    }

    pub(super) fn as_flag(&self, tag: &Tag, name: &str, value: &str) -> Result<Option<bool>> {
        let choice = self.one_of(tag, name, value, &["true", "false"])?;
        Ok(choice.map(|it| it == "true"))
    }

    /// Finds the value among the `known` words, in either letter case.
    pub(super) fn one_of(
        &self,
        tag: &Tag,
        name: &str,
        value: &str,
        known: &[&'static str],
    ) -> Result<Option<&'static str>> {
        let found = known.iter().copied().find(|it| it.eq_ignore_ascii_case(value.trim()));
        if found.is_none() && !value.trim().is_empty() && !self.is_unknown(value) {
            let known = known.join(" or ");
            return Err(tag.error(format!("{name} must be {known}, not {}", quoted(value))));
        }
        Ok(found)
    }

    pub fn number(&self, tag: &Tag, attribute: &str, least: u64) -> Result<Option<u64>> {
        self.as_number(tag, attribute, &self.text(tag, attribute)?, least..=limits::COUNT.into())
    }

    pub(super) fn as_number(
        &self,
        tag: &Tag,
        name: &str,
        value: &str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<u64>> {
        let number = value.trim().parse().ok().filter(|it| range.contains(it));
        if number.is_none() && !value.trim().is_empty() && !self.is_unknown(value) {
            let (least, most, value) = (range.start(), range.end(), quoted(value));
            let cause =
                format!("{name} must be a whole number from {least} to {most}, not {value}");
            return Err(tag.error(cause));
        }
        Ok(number)
    }

    /// Resolves and checks the name of an artifact.
    pub(super) fn name(&self, tag: &Tag, written: &str) -> Result<Text> {
        const ROOM_FOR_PREFIX: usize = 10;
        let name = Text::from(self.fill(tag, written)?.trim());
        let most = limits::ID_CHARS - ROOM_FOR_PREFIX;
        if !(1..=most).contains(&name.chars().count()) && !self.is_unknown(&name) {
            let cause = format!("<{}> must name an artifact, in 1 to {most} characters", tag.name);
            return Err(tag.error(format!("{cause}, but names {}", quoted(&name))));
        }
        Ok(name)
    }

    pub(super) fn artifact(&self, tag: &Tag) -> Result<Artifact> {
        Ok(Artifact { name: self.name(tag, tag.get("ref"))?, properties: self.properties(tag)? })
    }

    pub fn listeners(&self, tag: &Tag) -> Result<Vec<Artifact>> {
        tag.listed("listeners", "listener").map(|it| self.artifact(it)).collect()
    }

    /// The name under which the step's tasks are issued.
    pub fn task(&self, step: &Tag) -> Result<Text> {
        match self.job.language {
            Language::Jsl => self.inside(step)?.jsl_task(step),
            Language::Xjcl => self.lenient().xjcl_task(step),
        }
    }

    pub fn step_spec(&self, step: &Tag) -> Result<StepSpec> {
        let values = self.clone();
        let (properties, inner) = (values.properties(step)?, values.inside(step)?);
        let action = match self.job.language {
            Language::Jsl => inner.jsl_action(step, &properties)?,
            Language::Xjcl => inner.xjcl_action(step, &properties)?,
        };
        Ok(StepSpec {
            task: self.task(step)?,
            listeners: inner.listeners(step)?,
            properties,
            action,
        })
    }

    pub fn partitioning(&self, tag: &Tag) -> Result<Partitioning> {
        match (tag.child("partition"), tag.child("run")) {
            (Some(partition), _) => self.inside(tag)?.jsl_partitioning(partition),
            (_, run) => self.xjcl_partitioning(run.unwrap_or(tag)),
        }
    }

    /// A partitioned step's properties. Variables that only a partition knows stay unresolved.
    pub fn shared_properties(&self, tag: &Tag) -> Result<Params> {
        match self.job.language {
            Language::Jsl => self.properties(tag),
            Language::Xjcl => self.lenient().properties(tag),
        }
    }
}
