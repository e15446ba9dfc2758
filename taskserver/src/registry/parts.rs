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

/// Declares methods of the registry. Each hands `store` the name and a maker of its type `T`.
macro_rules! registrations {
    ($($(#[$doc:meta])* $method:ident: $role:ident as $noun:literal => $store:expr;)+) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method<P: DeserializeOwned, T: $role + 'static>(
            &mut self,
            name: &str,
            make: impl Fn(P, Context) -> anyhow::Result<T> + Send + Sync + 'static,
        ) {
            let store: fn(&mut Self, String, Maker<dyn $role>) -> _ = $store;
            self.note($noun, name);
            store(self, name.to_owned(), maker(make, |it| Box::new(it)));
        }
    )+};
}

pub(crate) use registrations;

/// A `chunk` definition names a part as `{ kind = "rust", name = "…", params = { … } }`. `make` is
/// called each time that the step starts or goes back to its checkpoint, with the task's parameters
/// and the part's own.
impl Registry {
    registrations! {
        /// Adds a reader.
        reader: Reader as "reader" => |it, name, maker| it.parts.readers.insert(name, maker);
        /// Adds a processor.
        processor: Processor as "processor" =>
            |it, name, maker| it.parts.processors.insert(name, maker);
        /// Adds a writer.
        writer: Writer as "writer" =>
            |it, name, maker| it.parts.writers.insert(name, (maker, T::rewinds()));
        /// Adds a policy for where chunks end.
        policy: Policy as "policy" => |it, name, maker| it.parts.policies.insert(name, maker);
    }
}
