//! A database's URL, whose password may change while the process runs.

use std::mem::discriminant;
use std::ops::Deref;
use std::sync::Mutex;

use rowcall_common::retry::Outage;
use rowcall_common::{SecretText, lock};

use crate::Endpoint;
use crate::error::{Result, bad_url};

/// It derefs to the endpoint that the URL first named. Connections are made to [`Self::current`].
pub struct Address {
    first: Endpoint,
    url: SecretText,
    latest: Mutex<Latest>,
}

struct Latest {
    url: String,
    /// It is kept while the URL stays the same, since it knows which hosts gave no answer.
    endpoint: Endpoint,
    outage: Outage,
}

impl Address {
    pub fn new(url: SecretText) -> Result<Self> {
        let text = url.read().map_err(bad_url)?;
        let first = Endpoint::parse(&text)?;
        let outage = Outage::of("reading a database's URL again");
        let latest = Mutex::new(Latest { url: text, endpoint: first.clone(), outage });
        Ok(Self { first, url, latest })
    }

    /// What the URL names now or, while a secret in it is missing or faulty, what it named last.
    pub fn current(&self) -> Endpoint {
        let mut latest = lock(&self.latest);
        match self.update(&mut latest) {
            Ok(()) => latest.outage.succeeded(),
            Err(error) => latest.outage.failed(&error),
        }
        latest.endpoint.clone()
    }

    fn update(&self, latest: &mut Latest) -> Result<()> {
        let url = self.url.read().map_err(bad_url)?;
        if url != latest.url {
            let endpoint = Endpoint::parse(&url)?;
            let kind = |it: &Endpoint| (discriminant(it), it.is_pooled());
            if kind(&endpoint) != kind(&self.first) || endpoint.file() != self.first.file() {
                return Err(bad_url("it names another kind of database now; restart to use that"));
            }
            (latest.url, latest.endpoint) = (url, endpoint);
        }
        Ok(())
    }
}

impl Deref for Address {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.first
    }
}
