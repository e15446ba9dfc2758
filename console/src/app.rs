//! The state that all requests share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use rowcall_client::Client;
use rowcall_store::{Database, Transport};

use crate::extract::is_read;
use crate::guard::Guard;
use crate::pool::StorePool;

/// What a process serves besides `/healthz`.
pub enum Service {
    /// The pages, the API and all metrics.
    Console(Arc<Client>),
    /// All metrics.
    Controller,
    /// The metrics that a task server's database login may read, if it has a login.
    TaskServer(Arc<dyn Transport>),
}

pub struct App {
    pub pool: StorePool,
    pub service: Service,
    pub guard: Guard,
}

impl App {
    pub fn new(database: Database, service: Service, guard: Guard) -> Self {
        let transport: &dyn Transport = match &service {
            Service::TaskServer(transport) => &**transport,
            _ => &database,
        };
        Self { pool: StorePool::new(database.clone(), transport), service, guard }
    }
}

/// Middleware that closes the idle connections when a request finds the database unavailable. A
/// read that fails so within a second has probably met a stale connection, and is tried once more.
pub async fn retry_stale_connection(
    app: State<Arc<App>>,
    request: Request,
    next: Next,
) -> Response {
    let (start, (head, body)) = (Instant::now(), request.into_parts());
    let response = next.clone().run(Request::from_parts(head.clone(), body)).await;
    if response.status() == StatusCode::SERVICE_UNAVAILABLE {
        app.pool.close_idle();
        if is_read(&head.method) && start.elapsed() < Duration::from_secs(1) {
            return next.run(Request::from_parts(head, Body::empty())).await;
        }
    }
    response
}
