//! A Rust program's own parts of chunk steps.

use std::sync::Arc;

use rowcall_common::Params;
use serde::de::DeserializeOwned;

use super::{Context, Registry, typed};
use crate::attempt::Attempt;
use crate::chunk::{Fault, Policy, Processor, Reader, Result, Writer};

/// Makes one instance of a part.
pub(crate) type Maker<T> = Arc<dyn Fn(&Params, Context) -> Result<Box<T>> + Send + Sync>;

pub(super) fn maker<P: DeserializeOwned, T: 'static, Part: ?Sized + 'static>(
    make: impl Fn(P, Context) -> anyhow::Result<T> + Send + Sync + 'static,
    boxed: fn(T) -> Box<Part>,
) -> Maker<Part> {
    Arc::new(move |params, context| {
        Ok(boxed(make(typed::read(params).map_err(Fault::Fatal)?, context)?))
    })
}

fn part<T: ?Sized + 'static>(maker: Maker<T>) -> rowcall_chunk::Maker<T> {
    Arc::new(move |params, task| maker(params, Context(Attempt::of(task))))
}

/// A `chunk` definition names a part as `{ kind = "rust", name = "…", params = { … } }`. `make` is
/// called each time that the step starts or goes back to its checkpoint, with the task's parameters
/// and the part's own.
impl Registry {
    /// Adds a reader.
    pub fn reader<P: DeserializeOwned, R: Reader + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(P, Context) -> anyhow::Result<R> + Send + Sync + 'static,
    ) {
        self.parts.readers.insert(name.to_owned(), part(maker(make, |it| Box::new(it))));
    }

    /// Adds a processor.
    pub fn processor<P: DeserializeOwned, R: Processor + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(P, Context) -> anyhow::Result<R> + Send + Sync + 'static,
    ) {
        self.parts.processors.insert(name.to_owned(), part(maker(make, |it| Box::new(it))));
    }

    /// Adds a writer.
    pub fn writer<P: DeserializeOwned, W: Writer + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(P, Context) -> anyhow::Result<W> + Send + Sync + 'static,
    ) {
        self.parts
            .writers
            .insert(name.to_owned(), (part(maker(make, |it| Box::new(it))), W::rewinds()));
    }

    /// Adds a policy for where chunks end.
    pub fn policy<P: DeserializeOwned, R: Policy + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(P, Context) -> anyhow::Result<R> + Send + Sync + 'static,
    ) {
        self.parts.policies.insert(name.to_owned(), part(maker(make, |it| Box::new(it))));
    }
}
