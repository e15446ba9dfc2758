//! `/api/openapi.json`, made from the endpoints themselves.

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::endpoint::{Endpoint, JSON};
use crate::response::Problem;

const PROBLEMS: [(&str, &str); 4] = [
    ("401", "The token is missing or wrong"),
    ("403", "A viewer's action, a request from another site, or an unknown host"),
    ("4XX", "The request is malformed, too large or refused, or names nothing that exists"),
    ("503", "The database is unavailable"),
];

fn content(schema: &Schema) -> Value {
    json!({ JSON: { "schema": schema } })
}

pub fn document(endpoints: &[Endpoint]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut inputs = settings.clone().for_deserialize().into_generator();
    let mut outputs = settings.for_serialize().into_generator();
    let text = |about| json!({ "description": about, "content": { "text/plain": { "schema": { "type": "string" } } } });
    let mut paths = json!({
        "/healthz": { "get": {
            "summary": "Whether this process reaches its database",
            "security": [],
            "responses": { "200": text("It does"), "503": text("It does not") },
        } },
        "/metrics": { "get": {
            "summary": "Metrics for Prometheus",
            "responses": responses(&mut outputs, [("200".to_owned(), text("The metrics"))]),
        } },
    });
    for endpoint in endpoints {
        let method = endpoint.method.as_str().to_lowercase();
        paths[endpoint.path][method] = operation(endpoint, &mut inputs, &mut outputs);
    }
    let mut schemas = inputs.take_definitions(true);
    schemas.extend(outputs.take_definitions(true));
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Rowcall", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas,
        },
    })
}

fn responses(
    outputs: &mut SchemaGenerator,
    successes: impl IntoIterator<Item = (String, Value)>,
) -> Map<String, Value> {
    let problem = content(&outputs.subschema_for::<Problem>());
    let problems = PROBLEMS.map(|(status, about)| {
        (status.to_owned(), json!({ "description": about, "content": problem }))
    });
    successes.into_iter().chain(problems).collect()
}

fn operation(
    endpoint: &Endpoint,
    inputs: &mut SchemaGenerator,
    outputs: &mut SchemaGenerator,
) -> Value {
    let input = (endpoint.input)(inputs);
    let output = json!({ endpoint.media_type: { "schema": (endpoint.output)(outputs) } });
    let successes = endpoint.successes.iter().map(|(status, about)| {
        (status.as_str().to_owned(), json!({ "description": about, "content": output }))
    });
    let in_path = endpoint.path.split(['{', '}']).nth(1).map(|name| {
        json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string", "minLength": 1 } })
    });
    let mut parameters = Vec::from_iter(in_path);
    let mut operation =
        json!({ "summary": endpoint.summary, "responses": responses(outputs, successes) });
    if endpoint.method == Method::GET {
        let fields = input.get("properties").and_then(Value::as_object);
        parameters.extend(fields.into_iter().flatten().map(query_parameter));
    } else {
        operation["requestBody"] = json!({ "required": true, "content": content(&input) });
    }
    operation["parameters"] = parameters.into();
    operation
}

/// Every query parameter is optional, and none can be null.
fn query_parameter((name, schema): (&String, &Value)) -> Value {
    let mut schema = schema.clone();
    if let Some(first) = schema["type"].get(0).cloned() {
        schema["type"] = first;
    }
    let about = schema.as_object_mut().and_then(|it| it.remove("description")).unwrap_or("".into());
    json!({ "name": name, "in": "query", "description": about, "schema": schema })
}
