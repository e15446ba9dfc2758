//! A Rust program's own parts of chunk steps.

use std::sync::Arc;

use rowcall_chunk::{Fault, Maker, Policy, Processor, Reader, Writer};
use serde::de::DeserializeOwned;

use super::{Context, Registry, typed};
use crate::attempt::Attempt;

/// Wraps a user's function, so that it gets typed parameters and its result is boxed.
pub(crate) fn maker<P: DeserializeOwned, T: 'static, Part: ?Sized + 'static>(
    make: impl Fn(P, Context) -> anyhow::Result<T> + Send + Sync + 'static,
    boxed: fn(T) -> Box<Part>,
) -> Maker<Part> {
    Arc::new(move |params, task| {
        Ok(boxed(make(typed::read(params).map_err(Fault::fatal)?, Context(Attempt::of(task)))?))
    })
}

/// A `chunk` definition names a part as `{ kind = "rust", name = "…", params = { … } }`. `make` is
/// called each time that the step starts or goes back to its checkpoint, with the task's parameters
/// and the part's own.
impl Registry {
    /// Adds a reader.
    #[track_caller]
    pub fn reader<P: DeserializeOwned, R: Reader + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(P, Context) -> anyhow::Result<R> + Send + Sync + 'static,
    ) {
        self.note("reader", name);
        self.parts.readers.insert(name.to_owned(), maker(make, |it| Box::new(it)));
    }

    /// Adds a processor.
    #[track_caller]
    pub fn processor<P: DeserializeOwned, R: Processor + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(P, Context) -> anyhow::Result<R> + Send + Sync + 'static,
    ) {
        self.note("processor", name);
        self.parts.processors.insert(name.to_owned(), maker(make, |it| Box::new(it)));
    }

    /// Adds a writer.
    #[track_caller]
    pub fn writer<P: DeserializeOwned, W: Writer + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(P, Context) -> anyhow::Result<W> + Send + Sync + 'static,
    ) {
        self.note("writer", name);
        self.parts.writers.insert(name.to_owned(), (maker(make, |it| Box::new(it)), W::rewinds()));
    }

    /// Adds a policy for where chunks end.
    #[track_caller]
    pub fn policy<P: DeserializeOwned, R: Policy + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(P, Context) -> anyhow::Result<R> + Send + Sync + 'static,
    ) {
        self.note("policy", name);
        self.parts.policies.insert(name.to_owned(), maker(make, |it| Box::new(it)));
    }
}
