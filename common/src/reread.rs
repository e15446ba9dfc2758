//! Values that are made from secrets, and so can change while a process runs.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};

/// A value that is made anew each time it is read. Callers read it when they need it, and do not
/// keep the result. There is no `Debug`, since it may hold a secret.
pub struct Reread<T>(Arc<dyn Fn() -> Result<T, String> + Send + Sync>);

/// A text of the settings, in which `${secrets.NAME}` may stand.
pub type SecretText = Reread<String>;

impl<T> Reread<T> {
    pub fn new(make: impl Fn() -> Result<T, String> + Send + Sync + 'static) -> Self {
        Self(Arc::new(make))
    }

    /// The value as it is now. An error never shows a secret.
    pub fn read(&self) -> Result<T, String> {
        self.0()
    }
}

impl<T: Clone + Send + Sync + 'static> Reread<T> {
    pub fn fixed(value: impl Into<T>) -> Self {
        Ok(value.into()).into()
    }
}

impl<T: Clone + Send + Sync + 'static> From<Result<T, String>> for Reread<T> {
    fn from(result: Result<T, String>) -> Self {
        Self::new(move || result.clone())
    }
}

impl<T> Clone for Reread<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<'de> Deserialize<'de> for SecretText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::fixed)
    }
}
