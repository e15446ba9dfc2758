//! The routes, and the checks that stand before each.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};

use crate::app::{App, Service, retry_stale_connection};
use crate::extract::{header_text, is_read};
use crate::response::{ApiResult, Problem, add_security_headers};
use crate::{api, login, metrics, pages};

/// The router is built from the inside out: a layer guards only the routes added before it.
pub fn router(app: &Arc<App>) -> Router {
    // A method that the new route lacks goes to the earlier routes, and so passes their layers.
    let add = |earlier: Router, path, route: MethodRouter<Arc<App>>| {
        earlier.clone().route(path, route.fallback_service(earlier).with_state(app.clone()))
    };
    let mut router = match &app.service {
        Service::Console(client) => {
            let api = api::router(app, client).layer(from_fn(pages::serve));
            add(api, "/logout", post(login::log_out))
        }
        _ => Router::new().fallback(async || {
            Problem::not_found("this process serves only /healthz and /metrics")
        }),
    };
    let retry = from_fn_with_state(app.clone(), retry_stale_connection);
    router = add(router, "/metrics", get(metrics::metrics).route_layer(retry));
    router = router.layer(from_fn_with_state(app.clone(), authenticate));
    if matches!(app.service, Service::Console(_)) {
        router = add(router, "/login", get(login::log_in).post(login::log_in));
    }
    router = router.layer(from_fn_with_state(app.clone(), check_host));
    add(router, "/healthz", get(health)).layer(map_response(add_security_headers))
}

async fn check_host(app: State<Arc<App>>, request: Request, next: Next) -> ApiResult<Response> {
    app.guard.check_host(request.headers())?;
    Ok(next.run(request).await)
}

/// Requires a token or a session, and adds the `Access` that it gives to the request.
async fn authenticate(
    app: State<Arc<App>>,
    mut request: Request,
    next: Next,
) -> ApiResult<Response> {
    let headers = request.headers();
    let Some(access) = app.guard.access(headers, app.pool.database.clock().now()) else {
        let wants_html =
            header_text(headers, header::ACCEPT).is_some_and(|it| it.contains("text/html"));
        if wants_html && matches!(app.service, Service::Console(_)) && pages::is_page(&request) {
            return Ok(login::form(StatusCode::UNAUTHORIZED, &request.uri().to_string(), ""));
        }
        let cause = "the token is missing or wrong; send `Authorization: Bearer TOKEN`";
        return Err(Problem::new(StatusCode::UNAUTHORIZED, cause));
    };
    if !is_read(request.method()) {
        app.guard.check_origin(headers)?;
    }
    request.extensions_mut().insert(access);
    Ok(next.run(request).await)
}

/// Anyone may ask for the health, so the answer gives no details.
async fn health(app: State<Arc<App>>) -> Response {
    let (status, text) = if app.pool.is_healthy().await {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the database is unavailable\n")
    };
    (status, [(header::CONTENT_TYPE, "text/plain")], text).into_response()
}
