//! One request's way: the guard, then the page, file or endpoint that it names.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode, header};
use percent_encoding::percent_decode_str;
use rowcall_common::text::quoted;
use rowcall_store::Database;
use tokio::sync::Semaphore;

use crate::endpoint::{Call, Endpoint};
use crate::guard::{Access, Guard, header_text};
use crate::pace::{self, Pace};
use crate::reply::{Answer, Problem, Reply, json, reply, with_header};
use crate::stores::Stores;
use crate::{Service, api, login, metrics, openapi, pages};

const BODY_BYTES: usize = 2 << 20;
const LOGIN_BYTES: usize = 4096;
const BODY_PATIENCE: Duration = Duration::from_secs(30);

/// Commands that wait for their results at once. Each has a connection of its own.
const COMMANDS: usize = 4;

/// A read that fails sooner than this has met a stale connection, and is tried once more.
const AT_ONCE: Duration = Duration::from_secs(1);

pub struct App {
    pub stores: Stores,
    pub service: Service,
    pub commands: Semaphore,
    guard: Guard,
    pace: Pace,
    endpoints: Vec<Endpoint>,
    /// From a request's path to that of its endpoints.
    paths: matchit::Router<&'static str>,
}

impl App {
    pub fn new(database: Database, service: Service, guard: Guard) -> Self {
        let (endpoints, mut paths) = (api::endpoints(), matchit::Router::new());
        for endpoint in &endpoints {
            // Refused only for a path that another method has already.
            let _ = paths.insert(endpoint.path, endpoint.path);
        }
        let transport: &dyn rowcall_store::Transport = match &service {
            Service::TaskServer(transport) => &**transport,
            _ => &database,
        };
        let (stores, commands) =
            (Stores::new(database.clone(), transport), Semaphore::new(COMMANDS));
        Self { stores, service, commands, guard, pace: Pace::default(), endpoints, paths }
    }

    pub async fn answer(self: Rc<Self>, request: Request<Incoming>, peer: IpAddr) -> Reply {
        let (mut head, body) = request.into_parts();
        if head.method == Method::HEAD {
            head.method = Method::GET;
        }
        self.route(&head, body, peer).await.unwrap_or_else(|problem| problem.reply())
    }

    async fn route(self: &Rc<Self>, head: &Parts, body: Incoming, peer: IpAddr) -> Answer<Reply> {
        let (path, reads) = (head.uri.path(), head.method == Method::GET);
        if reads && path == "/healthz" {
            return Ok(self.health().await);
        }
        self.guard.check_host(&head.headers)?;
        let has_pages = matches!(self.service, Service::Console(_));
        let now = self.stores.database.clock().now();
        if has_pages && path == "/login" && (reads || head.method == Method::POST) {
            let form = read_body(body, LOGIN_BYTES).await?;
            let query = head.uri.query().unwrap_or_default();
            return Ok(login::log_in(&self.guard, &head.headers, query, &form, now));
        }
        let is_page = has_pages && reads && !path.starts_with("/api/") && path != "/metrics";
        let Some(access) = self.guard.access(&head.headers, now) else {
            let accepted = header_text(&head.headers, header::ACCEPT).unwrap_or_default();
            if is_page && accepted.contains("text/html") {
                return Ok(login::form(StatusCode::UNAUTHORIZED, &head.uri.to_string(), ""));
            }
            let cause = "the token is missing or wrong; send `Authorization: Bearer TOKEN`";
            return Err(Problem::new(StatusCode::UNAUTHORIZED, cause));
        };
        if !reads {
            self.guard.check_origin(&head.headers)?;
        }
        match path {
            "/metrics" if reads => self.read_twice(|| metrics::metrics(self)).await,
            _ if !has_pages => {
                Err(Problem::missing("this process serves only /healthz and /metrics"))
            }
            "/logout" if head.method == Method::POST => Ok(login::log_out(&self.guard)),
            "/api/openapi.json" if reads => {
                Ok(json(StatusCode::OK, &openapi::document(&self.endpoints)))
            }
            _ if is_page => Ok(pages::asset(path).unwrap_or_else(|| pages::shell(path))),
            _ if !reads && access == Access::Viewer => Err(Problem::forbidden(
                "the viewer's token may only look; acting needs console.token",
            )),
            _ => self.call(head, body, access, peer).await,
        }
    }

    async fn call(
        self: &Rc<Self>,
        head: &Parts,
        body: Incoming,
        access: Access,
        peer: IpAddr,
    ) -> Answer<Reply> {
        let path = head.uri.path();
        let found = self.paths.at(path).map_err(|_| {
            Problem::missing(format!("there is nothing at {}; see /api/openapi.json", quoted(path)))
        })?;
        let at_path = || self.endpoints.iter().filter(|it| it.path == *found.value);
        let Some(endpoint) = at_path().find(|it| it.method == head.method) else {
            let allowed = at_path().map(|it| it.method.as_str()).collect::<Vec<_>>().join(", ");
            let problem =
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed} here"));
            return Ok(with_header(problem.reply(), header::ALLOW, &allowed));
        };
        let id =
            percent_decode_str(found.params.iter().next().map_or("", |(_, id)| id)).decode_utf8();
        let id = id.ok().filter(|id| !id.contains('\0'));
        let id = id.ok_or_else(|| Problem::bad("the id in the path must be UTF-8, without NUL"))?;
        let call = Call { app: self.clone(), access, peer, id: id.into_owned() };
        if head.method != Method::GET {
            let body = read_body(body, BODY_BYTES).await?;
            let answer = (endpoint.handle)(call, &body).await;
            return answer.inspect_err(|problem| self.note(problem));
        }
        let query = head.uri.query().unwrap_or_default();
        let read = self.read_twice(|| (endpoint.handle)(call.clone(), query.as_bytes()));
        if !head.headers.contains_key(pace::HEADER) || endpoint.asks_sources {
            return read.await;
        }
        let read = async { read.await.unwrap_or_else(|problem| problem.reply()) };
        Ok(self.pace.answer(format!("{access:?} {}", head.uri), read).await)
    }

    async fn read_twice<F: Future<Output = Answer<Reply>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Answer<Reply> {
        let start = Instant::now();
        match read().await.inspect_err(|problem| self.note(problem)) {
            Err(problem) if problem.is_outage() && start.elapsed() < AT_ONCE => read().await,
            answer => answer,
        }
    }

    fn note(&self, problem: &Problem) {
        if problem.is_outage() {
            self.stores.forget_idle();
        }
    }

    /// It tells a stranger no more than this.
    async fn health(&self) -> Reply {
        if self.stores.is_healthy().await {
            reply(StatusCode::OK, "text/plain", "ok\n")
        } else {
            reply(StatusCode::SERVICE_UNAVAILABLE, "text/plain", "the database is unavailable\n")
        }
    }
}

/// A body that is too large is still read to its end, or its sender might never see the refusal.
async fn read_body(mut body: Incoming, limit: usize) -> Answer<Bytes> {
    let (mut kept, mut size) = (Vec::new(), 0);
    let read = async {
        while let Some(frame) = body.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            size += data.len();
            if size <= limit {
                kept.extend_from_slice(&data);
            }
        }
        Ok::<_, hyper::Error>(())
    };
    match tokio::time::timeout(BODY_PATIENCE, read).await {
        _ if size > limit => Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over the limit of {limit} bytes; the command line takes more"),
        )),
        Ok(Ok(())) => Ok(kept.into()),
        Ok(Err(error)) => Err(Problem::bad(format!("the body cannot be read: {error}"))),
        Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
    }
}
