//! Turns the elements of JSL into actions and partition plans.

use rowcall_common::job::{
    self, Action, Begin, ChunkSpec, Classes, ErrorRule, PartitionPlan, Stream,
};
use rowcall_common::{Params, Text, limits};

use super::resolver::Result;
use super::{Partitioning, Resolver, Tag};

const ITEM_COUNT: u64 = 10;
const TIMEOUT_SECONDS: u64 = 180;
const TIMEOUT_PROPERTIES: [&str; 2] =
    ["jakarta.transaction.global.timeout", "javax.transaction.global.timeout"];

impl Tag {
    /// The steps, decisions, flows and splits directly inside it.
    pub(crate) fn elements(&self) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(|it| it.is_element())
    }

    pub(super) fn is_element(&self) -> bool {
        matches!(&*self.name, "step" | "decision" | "flow" | "split" | "job-step")
    }

    pub(crate) fn transitions(&self) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(|it| matches!(&*it.name, "next" | "end" | "fail" | "stop"))
    }
}

/// Call these methods on the resolver for the inside of the step.
impl Resolver<'_> {
    pub(super) fn jsl_task(&self, step: &Tag) -> Result<Text> {
        let name = |tag: &Tag| self.name(tag, tag.get("ref"));
        match step.listed("chunk", "writer").next() {
            Some(writer) => Ok(job::chunk_task(&name(writer)?)),
            None => name(step.child("batchlet").unwrap_or(step)),
        }
    }

    pub(super) fn jsl_action(&self, step: &Tag, properties: &Params) -> Result<Action> {
        Ok(match (step.child("chunk"), step.child("batchlet")) {
            (Some(chunk), _) => Action::Chunk(Box::new(self.chunk(chunk, properties)?)),
            (_, Some(batchlet)) => Action::Batchlet(self.artifact(batchlet)?),
            _ => {
                let name = self.jsl_task(step)?;
                Action::Decide(job::Artifact { name, properties: properties.clone() }, Vec::new())
            }
        })
    }

    fn optional(&self, tag: &Tag, child: &str) -> Result<Option<job::Artifact>> {
        tag.child(child).map(|it| self.artifact(it)).transpose()
    }

    fn chunk(&self, tag: &Tag, step_properties: &Params) -> Result<ChunkSpec> {
        let stream = |child, logical_name: &str| {
            let job::Artifact { name, properties } = self.optional(tag, child)?.unwrap_or_default();
            let logical_name = logical_name.into();
            Ok(Stream { logical_name, names: vec![name], properties, ..Stream::default() })
        };
        let error_rule = |list, limit| {
            Ok(ErrorRule { classes: self.classes(tag, list)?, limit: self.number(tag, limit, 0)? })
        };
        let policy = self.text(tag, "checkpoint-policy")?;
        let is_custom =
            self.one_of(tag, "checkpoint-policy", &policy, &["item", "custom"])? == Some("custom");
        let algorithm = self.optional(tag, "checkpoint-algorithm")?;
        if is_custom && algorithm.is_none() {
            return Err(tag.error("checkpoint-policy=\"custom\" needs a <checkpoint-algorithm>"));
        }
        let timeout =
            TIMEOUT_PROPERTIES.iter().find_map(|name| Some((name, step_properties.get(name)?)));
        let timeout =
            timeout.map(|(name, it)| self.as_number(tag, name, it, 0..=limits::COUNT.into()));
        Ok(ChunkSpec {
            streams: vec![
                stream("reader", job::INPUT_STREAM)?,
                stream("writer", job::OUTPUT_STREAM)?,
            ],
            processor: self.optional(tag, "processor")?,
            item_count: Some(self.number(tag, "item-count", 1)?.unwrap_or(ITEM_COUNT)),
            seconds: self.number(tag, "time-limit", 0)?.filter(|it| *it > 0),
            algorithm: algorithm.filter(|_| is_custom || self.is_unknown(&policy)),
            timeout: timeout.transpose()?.flatten().unwrap_or(TIMEOUT_SECONDS),
            skip: error_rule("skippable-exception-classes", "skip-limit")?,
            retry: error_rule("retryable-exception-classes", "retry-limit")?,
            no_rollback: self.classes(tag, "no-rollback-exception-classes")?,
            ..ChunkSpec::default()
        })
    }

    fn classes(&self, chunk: &Tag, list: &str) -> Result<Classes> {
        let all = |sort| -> Result<Vec<_>> {
            chunk.listed(list, sort).filter_map(|it| self.word(it, "class").transpose()).collect()
        };
        Ok(Classes { include: all("include")?, exclude: all("exclude")? })
    }

    pub(super) fn jsl_partitioning(&self, partition: &Tag) -> Result<Partitioning> {
        let begin = Begin {
            plan: self.plan(partition.child("plan").unwrap_or(partition))?,
            mapper: self.optional(partition, "mapper")?,
            reducer: self.optional(partition, "reducer")?,
            earlier: None,
        };
        let collector = self.optional(partition, "collector")?;
        Ok(Partitioning { begin, collector, analyzer: self.optional(partition, "analyzer")? })
    }

    fn plan(&self, tag: &Tag) -> Result<PartitionPlan> {
        let written = self.text(tag, "partitions")?;
        let allowed = self.rules.fewest_partitions()..=limits::JOB_PARTITIONS;
        let count = self.as_number(tag, "partitions", &written, allowed)?;
        let count =
            count.unwrap_or(if self.is_unknown(&written) { limits::JOB_PARTITIONS } else { 1 });
        let mut partitions = vec![Params::new(); count as usize];
        for list in tag.all("properties").filter(|_| count > 0) {
            let index = self.text(list, "partition")?;
            if index.is_empty() {
                return Err(list.error("in a <plan>, <properties> needs its partition, from 0"));
            }
            let index = self.as_number(list, "partition", &index, 0..=count - 1)?.unwrap_or(0);
            partitions[index as usize].overlay(&self.clone().resolve_all(list.all("property"))?);
        }
        let threads = self.number(tag, "threads", 0)?.unwrap_or(0) as usize;
        Ok(PartitionPlan { partitions, threads, overrides: false })
    }
}
