//! An operation of the API. Its handler's types give both its parsing and its OpenAPI entry.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::routing::{self, MethodRouter};
use axum::{Json, RequestPartsExt};
use rowcall_client::Client;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::app::App;
use crate::extract::Input;
use crate::guard::Access;
use crate::pool::PooledStore;
use crate::response::{ApiResult, Problem};

pub struct ApiState {
    pub app: Arc<App>,
    pub client: Arc<Client>,
    /// Limits how many commands wait for their results at once.
    pub command_permits: Semaphore,
}

/// An authenticated request, without its input.
pub struct ApiCall {
    pub api: Arc<ApiState>,
    pub access: Access,
    pub peer: IpAddr,
    /// The value of the placeholder in the endpoint's path, or empty if that has none.
    pub id: String,
}

impl ApiCall {
    pub async fn store(&self) -> ApiResult<PooledStore<'_>> {
        self.api.app.pool.acquire().await
    }
}

impl FromRequestParts<Arc<ApiState>> for ApiCall {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<ApiState>) -> ApiResult<Self> {
        let id = match parts.extract::<Option<Path<String>>>().await {
            Ok(None) => String::new(),
            Ok(Some(Path(id))) if !id.contains('\0') => id,
            _ => return Err(Problem::bad_request("the id in the path must be UTF-8, without NUL")),
        };
        let access = *parts.extensions.get().expect("the router authenticates API requests");
        let peer: &ConnectInfo<SocketAddr> = parts.extensions.get().expect("the server adds it");
        Ok(Self { api: api.clone(), access, peer: peer.ip(), id })
    }
}

/// The statuses of success, and what each means.
pub type Successes = &'static [(StatusCode, &'static str)];

pub const ONLY_OK: Successes = &[(StatusCode::OK, "The answer")];

pub const JSON: &str = "application/json";

pub struct Endpoint {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    pub successes: Successes,
    pub input: fn(&mut SchemaGenerator) -> Schema,
    pub output: fn(&mut SchemaGenerator) -> Schema,
    pub media_type: &'static str,
    pub route: MethodRouter<Arc<ApiState>>,
    /// Whether a page's refreshes take their turns with those of other pages.
    pub is_paced: bool,
}

impl Endpoint {
    /// For an endpoint that waits for users' databases, and so could hold up other pages.
    pub fn unpaced(self) -> Self {
        Self { is_paced: false, ..self }
    }
}

pub fn get<I, O, F>(
    path: &'static str,
    summary: &'static str,
    handler: fn(ApiCall, I) -> F,
) -> Endpoint
where
    I: DeserializeOwned + JsonSchema + Send + 'static,
    O: Serialize + JsonSchema + 'static,
    F: Future<Output = ApiResult<O>> + Send + 'static,
{
    let route = routing::get(move |call: ApiCall, Input(input): Input<I>| async move {
        handler(call, input).await.map(Json)
    });
    let (input, output) = (I::json_schema, SchemaGenerator::subschema_for::<O>);
    let (method, successes) = (Method::GET, ONLY_OK);
    Endpoint {
        method,
        path,
        summary,
        successes,
        input,
        output,
        media_type: JSON,
        route,
        is_paced: true,
    }
}

/// An endpoint that streams text of any length.
pub fn get_text<I, F>(
    path: &'static str,
    summary: &'static str,
    handler: fn(ApiCall, I) -> F,
) -> Endpoint
where
    I: DeserializeOwned + JsonSchema + Send + 'static,
    F: Future<Output = ApiResult<Body>> + Send + 'static,
{
    let route = routing::get(move |call: ApiCall, Input(input): Input<I>| async move {
        handler(call, input)
            .await
            .map(|text| ([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], text))
    });
    let (input, output) = (I::json_schema, SchemaGenerator::subschema_for::<String>);
    let (method, successes, media_type) = (Method::GET, ONLY_OK, "text/plain");
    Endpoint { method, path, summary, successes, input, output, media_type, route, is_paced: false }
}

pub fn post<I, O, F>(
    path: &'static str,
    summary: &'static str,
    successes: Successes,
    handler: fn(ApiCall, I) -> F,
) -> Endpoint
where
    I: DeserializeOwned + JsonSchema + Send + 'static,
    O: Serialize + JsonSchema + Send + 'static,
    F: Future<Output = ApiResult<(StatusCode, O)>> + Send + 'static,
{
    let route = routing::post(move |call: ApiCall, Input(input): Input<I>| async move {
        // The action is spawned so that a client who hangs up does not leave it half done.
        let joined = tokio::spawn(handler(call, input)).await;
        let result = joined.map_err(|it| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, it))?;
        result.map(|(status, output)| (status, Json(output)))
    });
    let (input, output) =
        (SchemaGenerator::subschema_for::<I>, SchemaGenerator::subschema_for::<O>);
    let method = Method::POST;
    Endpoint {
        method,
        path,
        summary,
        successes,
        input,
        output,
        media_type: JSON,
        route,
        is_paced: false,
    }
}
