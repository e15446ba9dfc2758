//! An operation of the API. Its handler's types give both its parsing and its OpenAPI entry.

use std::net::IpAddr;
use std::rc::Rc;

use hyper::{Method, StatusCode};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::guard::Access;
use crate::reply::{Answer, Problem, Reply, json};
use crate::routes::App;
use crate::stores::Lent;
use crate::{Host, Pending, Service};

/// A request that has passed the guard.
#[derive(Clone)]
pub struct Call {
    pub app: Rc<App>,
    pub access: Access,
    pub peer: IpAddr,
    /// What stands in the path for the endpoint's one placeholder.
    pub id: String,
}

impl Call {
    pub async fn store(&self) -> Answer<Lent<'_>> {
        self.app.stores.lend().await
    }

    pub fn host(&self) -> Answer<&dyn Host> {
        match &self.app.service {
            Service::Console(host) => Ok(host.as_ref()),
            _ => Err(Problem::missing("this process has no API")),
        }
    }
}

/// It is given the query of a GET, or the body of a POST.
type Handler = Box<dyn Fn(Call, &[u8]) -> Pending<'static, Answer<Reply>>>;

pub struct Endpoint {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    /// The statuses of success, and what each means.
    pub successes: &'static [(StatusCode, &'static str)],
    pub input: fn(&mut SchemaGenerator) -> Schema,
    pub output: fn(&mut SchemaGenerator) -> Schema,
    pub handle: Handler,
    /// Whether it waits for users' own databases, which must not hold up the refreshes of other pages.
    pub asks_sources: bool,
}

impl Endpoint {
    pub fn asking_sources(self) -> Self {
        Self { asks_sources: true, ..self }
    }
}

pub const DONE: &[(StatusCode, &str)] = &[(StatusCode::OK, "The answer")];

pub fn get<I, O, F>(
    path: &'static str,
    summary: &'static str,
    handler: fn(Call, I) -> F,
) -> Endpoint
where
    I: DeserializeOwned + JsonSchema + 'static,
    O: Serialize + JsonSchema + 'static,
    F: Future<Output = Answer<O>> + 'static,
{
    let handle: Handler = Box::new(move |call, query| {
        let input = from_query(query);
        Box::pin(async move { Ok(json(StatusCode::OK, &handler(call, input?).await?)) })
    });
    let (input, output) = (I::json_schema, SchemaGenerator::subschema_for::<O>);
    Endpoint {
        method: Method::GET,
        path,
        summary,
        successes: DONE,
        input,
        output,
        handle,
        asks_sources: false,
    }
}

pub fn post<I, O, F>(
    path: &'static str,
    summary: &'static str,
    successes: &'static [(StatusCode, &'static str)],
    handler: fn(Call, I) -> F,
) -> Endpoint
where
    I: DeserializeOwned + JsonSchema + 'static,
    O: Serialize + JsonSchema + 'static,
    F: Future<Output = Answer<(StatusCode, O)>> + 'static,
{
    let handle: Handler = Box::new(move |call, body| {
        let input = from_body(body);
        Box::pin(async move {
            // On its own, so that a client who hangs up leaves no action half done.
            let action = tokio::task::spawn_local(handler(call, input?));
            let ended = |error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error);
            action.await.map_err(ended)?.map(|(status, output)| json(status, &output))
        })
    });
    let (input, output) =
        (SchemaGenerator::subschema_for::<I>, SchemaGenerator::subschema_for::<O>);
    Endpoint {
        method: Method::POST,
        path,
        summary,
        successes,
        input,
        output,
        handle,
        asks_sources: false,
    }
}

const NUL: &str = "no text may hold a NUL character";

fn from_query<I: DeserializeOwned>(query: &[u8]) -> Answer<I> {
    let pairs = url::form_urlencoded::parse(query);
    if pairs.clone().any(|(_, value)| value.contains('\0')) {
        return Err(Problem::bad(NUL));
    }
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
        .map_err(|error| Problem::bad(format!("the query is not right: {error}")))
}

fn from_body<I: DeserializeOwned>(body: &[u8]) -> Answer<I> {
    let fault =
        |error: &dyn std::fmt::Display| Problem::bad(format!("the body is not right: {error}"));
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(fault(&"it must be a JSON object"));
    }
    // In JSON a backslash always begins an escape, and NUL has but one spelling.
    let mut rest = body;
    while let Some(at) = rest.iter().position(|byte| *byte == b'\\') {
        if rest[at..].starts_with(b"\\u0000") {
            return Err(Problem::bad(NUL));
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    let mut reader = serde_json::Deserializer::from_slice(body);
    let input = serde_path_to_error::deserialize(&mut reader).map_err(|error| fault(&error))?;
    reader.end().map_err(|error| fault(&error))?;
    Ok(input)
}
