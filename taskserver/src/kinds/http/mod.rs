//! The kind `http`: sends one request, and takes outputs from its reply.

mod body;
mod download;
mod reply;
mod url;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, RANGE};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, StatusCode};
use rowcall_chunk::config::PathConfig;
use rowcall_common::task::{Effect, Outcome, Task};
use rowcall_common::template::Template;
use rowcall_common::text::{quoted, shorten};
use rowcall_common::{Params, Reread, limits, params};
use rowcall_config::{FileError, Seconds};
use rowcall_location::{LocatedFile, PathTemplate};
use serde::Deserialize;
use toml::Spanned;

use self::body::{Body, JsonTemplate};
use self::reply::{OutputSelector, RetryAfter};
use super::{ServerContext, TaskKind, effect_without_commit_records};
use crate::attempt::{Attempt, AttemptResult};
use crate::definitions::Definition;
use crate::mask::Mask;

const TIMEOUT: Duration = Duration::from_secs(60);

/// How much of an error reply's body the task's message quotes. The log has more.
const QUOTED_BYTES: usize = 300;

/// The pause for `Retry-After: 0`, so that a busy server is not asked again and again at once.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// The longest that a failure is delayed for `Retry-After`. The attempt holds capacity meanwhile.
const LONGEST_PAUSE: Duration = Duration::from_secs(15 * 60);

static CLIENT: LazyLock<Result<Client, String>> = LazyLock::new(|| client(Client::builder()));
static LOOPBACK_CLIENT: LazyLock<Result<Client, String>> =
    LazyLock::new(|| client(Client::builder().no_proxy()));

/// Follows no redirect, which could carry the headers to another host or turn a POST into a GET.
/// Reuses no connection: if the server had just closed it, nobody would know if a request arrived.
fn client(builder: ClientBuilder) -> Result<Client, String> {
    #[allow(deprecated, reason = "the database drivers bring this provider, and one is enough")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = builder.user_agent(concat!("rowcall/", env!("CARGO_PKG_VERSION")));
    let builder = builder.redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0);
    builder.build().map_err(describe)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HttpConfig {
    url: Spanned<String>,
    method: Option<Spanned<String>>,
    #[serde(default)]
    headers: BTreeMap<String, Spanned<String>>,
    json: Option<Spanned<toml::Value>>,
    #[serde(default)]
    numbers: Vec<String>,
    file: Option<String>,
    file_field: Option<String>,
    form: Option<BTreeMap<String, Spanned<String>>>,
    accept: Option<Spanned<Vec<u16>>>,
    timeout: Option<Seconds>,
    #[serde(default)]
    outputs: BTreeMap<String, Spanned<String>>,
    save: Option<PathConfig>,
    idempotent: Option<bool>,
    root: Option<String>,
}

struct Http {
    method: Method,
    url: Reread<Template>,
    /// The method and the address as they are written, without a login or query.
    shown: String,
    headers: Vec<(HeaderName, Reread<Template>)>,
    body: Body,
    /// The statuses that count as success. The default is any 2xx.
    accept: Option<Vec<u16>>,
    timeout: Duration,
    outputs: Vec<(String, OutputSelector)>,
    save: Option<PathTemplate>,
    idempotent: bool,
    /// Hides the values of all the variables that it uses, whatever their names.
    mask: Mask,
}

pub(super) fn build(definition: &Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    let config: HttpConfig = definition.parse()?;
    let written = config.url.get_ref().clone();
    let mut used = definition.values_in(&written);
    let (_, url) = definition.reread(config.url.span(), move |it| url::expand(&written, it))?;
    let mut template = |text: &str, at| {
        used.extend(definition.values_in(text));
        Ok(definition.expand(at, Template::new(text))?.1)
    };
    let mut headers = Vec::new();
    for (name, value) in &config.headers {
        let cause = format!("{} is no name for a header", quoted(name));
        let name = HeaderName::try_from(name).map_err(|_| definition.fault(value.span(), cause))?;
        headers.push((name, template(value.get_ref(), value.span())?));
    }
    let body = config.body(definition, &mut template)?;
    let method = match &config.method {
        None if matches!(body, Body::None) => Method::GET,
        None => Method::POST,
        Some(name) => Method::try_from(name.get_ref().to_uppercase().as_str()).map_err(|_| {
            definition.fault(name.span(), "the method must be one word, such as POST")
        })?,
    };
    let mut outputs = Vec::new();
    for (name, selector) in &config.outputs {
        let named = params::check_name(name).map_err(|error| error.to_string());
        let parsed = named.and_then(|()| OutputSelector::new(selector.get_ref()));
        outputs.push((
            name.clone(),
            parsed.map_err(|cause| definition.fault(selector.span(), cause))?,
        ));
    }
    let is_list =
        |list: &Vec<u16>| !list.is_empty() && list.iter().all(|it| (200..600).contains(it));
    if let Some(list) = config.accept.as_ref().filter(|list| !is_list(list.get_ref())) {
        return Err(definition.fault(list.span(), "accept must list statuses from 200 to 599"));
    }
    let save = config
        .save
        .as_ref()
        .map(|it| definition.located(it, config.root.as_deref()))
        .transpose()?;
    if save.is_some() && outputs.iter().any(|(_, it)| !matches!(it, OutputSelector::Header(_))) {
        return Err(
            definition.fault(definition.span(), "with save, outputs can come only from headers")
        );
    }
    let mask = Mask::new(used.iter().map(String::as_str));
    Ok(Arc::new(Http {
        shown: format!("{method} {}", url::without_secrets(config.url.get_ref())),
        idempotent: config.idempotent.unwrap_or(method.is_safe()),
        accept: config.accept.map(Spanned::into_inner),
        timeout: config.timeout.map_or(TIMEOUT, |it| it.0),
        mask,
        method,
        url,
        headers,
        body,
        outputs,
        save,
    }))
}

impl HttpConfig {
    fn body(
        &self,
        definition: &Definition<'_>,
        template: &mut impl FnMut(&str, std::ops::Range<usize>) -> Result<Reread<Template>, FileError>,
    ) -> Result<Body, FileError> {
        let file = self.file.as_deref().map(|it| definition.path(it, self.root.as_deref(), None));
        let file = file.transpose()?;
        Ok(match (&self.json, file, &self.file_field, &self.form) {
            (None, None, None, None) => Body::None,
            (None, Some(file), None, None) => Body::File(file),
            (Some(json), None, None, None) if !json.get_ref().is_str() => {
                let mut template = |it: &str| template(it, json.span());
                Body::Json(JsonTemplate::new(json.get_ref(), &self.numbers, &mut template)?)
            }
            (None, file, field, form) if file.is_some() || field.is_none() => {
                let mut fields = BTreeMap::new();
                for (name, value) in form.iter().flatten() {
                    fields.insert(name.clone(), template(value.get_ref(), value.span())?);
                }
                let field = field.clone().unwrap_or_else(|| "file".to_owned());
                Body::Form(fields, file.map(|file| (field, file)))
            }
            _ => {
                let cause =
                    "the body is json (a table or list), a file, or a form with or without a file";
                return Err(definition.fault(definition.span(), cause));
            }
        })
    }
}

fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::from(error.without_url()))
}

impl TaskKind for Http {
    fn effect(&self) -> Effect {
        effect_without_commit_records(self.idempotent)
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        _: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            let deadline = Instant::now() + self.timeout;
            // What the requests so far may have left behind.
            let mut effect = Effect::None;
            loop {
                let (result, retry_after) = self.send(attempt, deadline, effect).await;
                let Some(RetryAfter { pause, is_unprocessed }) = retry_after else { return result };
                let pause = pause.max(SHORTEST_PAUSE);
                let may_repeat = (is_unprocessed || self.idempotent)
                    && pause < deadline.saturating_duration_since(Instant::now());
                if !may_repeat {
                    return delay_failure(result, pause, attempt).await;
                }
                if !is_unprocessed {
                    effect = self.effect();
                }
                attempt.print(&format!("trying again in {}\n", Seconds(pause)));
                attempt.end.run_until_cancelled(tokio::time::sleep(pause)).await;
            }
        })
    }
}

/// Delays a failure, so that the node's next attempt comes no sooner than the server asked.
async fn delay_failure(result: AttemptResult, pause: Duration, attempt: &Attempt) -> AttemptResult {
    if !attempt.task.spec.fatal {
        let pause = pause.min(LONGEST_PAUSE);
        attempt.print(&format!("waiting {} before the attempt fails\n", Seconds(pause)));
        tokio::select! {
            () = tokio::time::sleep(pause) => {}
            () = attempt.paused() => {}
            () = attempt.end.cancelled() => return AttemptResult { outcome: Outcome::Stopped, ..result },
        }
    }
    result
}

impl Http {
    fn failed(&self, effect: Effect, cause: &str) -> AttemptResult {
        AttemptResult::failed(effect, format!("{}: {}", self.shown, self.mask.apply(cause)))
    }

    /// Sends one request. `unsent` is the attempt's effect if this one does not reach the server.
    async fn send(
        &self,
        attempt: &Attempt,
        deadline: Instant,
        unsent: Effect,
    ) -> (AttemptResult, Option<RetryAfter>) {
        let prepared = self.request(&attempt.task).await;
        let (request, file) = match prepared.and_then(|it| Ok((it, self.file_to_save(attempt)?))) {
            Ok(prepared) => prepared,
            Err(cause) => return (self.failed(unsent, &cause), None),
        };
        if !attempt.confirm_claim().await {
            return (AttemptResult::stopped(unsent), None);
        }
        let mut retry_after = None;
        let send = async {
            let mut reply = request.send().await?;
            retry_after = RetryAfter::of(&reply).filter(|_| !self.accepts(reply.status()));
            Ok::<_, reqwest::Error>((self.read_reply(&mut reply, attempt).await?, reply))
        };
        let send = tokio::time::timeout_at(deadline.into(), send);
        let result = match attempt.end.run_until_cancelled(send).await {
            None => AttemptResult::stopped(self.effect()),
            Some(Ok(Ok((Ok(outputs), reply)))) => {
                self.complete(outputs, reply, file, attempt).await
            }
            Some(Ok(Ok((Err(cause), _)))) => self.failed(self.effect(), &cause),
            Some(Ok(Err(error))) if error.is_connect() => self.failed(unsent, &describe(error)),
            Some(Ok(Err(error))) => self.failed(self.effect(), &describe(error)),
            Some(Err(_)) => self.failed(
                self.effect(),
                &format!("no whole reply within its timeout of {}", Seconds(self.timeout)),
            ),
        };
        (result, retry_after)
    }

    fn file_to_save(&self, attempt: &Attempt) -> Result<Option<LocatedFile>, String> {
        let Some(path) = &self.save else { return Ok(None) };
        let params = attempt.task.template_params();
        let file = path.until(&attempt.end).fill(&params)?;
        if path.ends_in_slash(&params) {
            return Err(format!("save names the folder {}; name a file in it", file.name));
        }
        Ok(Some(file))
    }

    /// Saves the body, unless it is that of an error which `accept` lets pass.
    async fn complete(
        &self,
        mut outputs: Params,
        reply: Response,
        file: Option<LocatedFile>,
        attempt: &Attempt,
    ) -> AttemptResult {
        let Some(file) = file else { return AttemptResult::completed(outputs) };
        let status = reply.status();
        let lack = match status {
            StatusCode::ACCEPTED | StatusCode::NO_CONTENT => Some("no file"),
            StatusCode::PARTIAL_CONTENT if !self.headers.iter().any(|it| it.0 == RANGE) => {
                Some("only a part of the file")
            }
            _ => None,
        };
        if let Some(lack) = lack.filter(|_| self.accept.is_none()) {
            let cause = format!("the reply is {status}, which has {lack} to save");
            return self.failed(self.effect(), &cause);
        }
        let is_wanted = status.is_success() && lack.is_none();
        outputs.set("saved", if is_wanted { &*file.name } else { "" });
        match if is_wanted {
            download::save(reply, file, self.timeout, &attempt.end).await
        } else {
            Ok(())
        } {
            Ok(()) => AttemptResult::completed(outputs),
            Err(_) if attempt.end.is_cancelled() => AttemptResult::stopped(self.effect()),
            Err(cause) => self.failed(self.effect(), &cause),
        }
    }

    fn accepts(&self, status: StatusCode) -> bool {
        self.accept.as_ref().map_or(status.is_success(), |it| it.contains(&status.as_u16()))
    }

    async fn request(&self, task: &Task) -> Result<RequestBuilder, String> {
        let params = task.template_params();
        // `fill_path` refuses `..` as a segment, which a URL parser resolves even if it is encoded.
        let url = self.url.read()?.fill_path(&params, url::encode)?;
        let mut headers = HeaderMap::new();
        headers.insert("idempotency-key", task.key().parse().expect("a key is hexadecimal"));
        // With gzip, the reply to HEAD would give the length of the compressed body, and a saved
        // file that is gzipped itself could not be told from one that was compressed for the way.
        if self.save.is_some() {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        } else if self.method != Method::HEAD {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        // Many servers answer 411 to a POST that states no length.
        if matches!(self.body, Body::None) && !self.method.is_safe() {
            headers.insert(CONTENT_LENGTH, HeaderValue::from(0));
        }
        for (name, value) in &self.headers {
            let value = HeaderValue::from_bytes(
                value.read()?.fill_with(&params, str::to_owned)?.as_bytes(),
            );
            let mut value = value.map_err(|_| {
                format!("the header {name} would hold a line break or control character")
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let client = if url::is_loopback(&url) { &LOOPBACK_CLIENT } else { &CLIENT };
        let request = client.as_ref()?.request(self.method.clone(), url);
        Ok(self.body.attach(request, &params).await?.headers(headers))
    }

    /// The inner error is what is wrong with the reply.
    async fn read_reply(
        &self,
        reply: &mut Response,
        attempt: &Attempt,
    ) -> reqwest::Result<Result<Params, String>> {
        let status = reply.status();
        attempt.print(&format!("{}: {status}\n", self.shown));
        let accepted = self.accepts(status);
        let needs_body =
            self.outputs.iter().any(|(_, selector)| !matches!(selector, OutputSelector::Header(_)));
        let limit = if accepted { limits::PARAMS_BYTES } else { limits::LOG_HEAD_BYTES };
        let mut body = Vec::new();
        while (needs_body || !accepted) && body.len() <= limit {
            let Some(bytes) = reply.chunk().await? else { break };
            body.extend(bytes);
        }
        let body = reply::decompress(reply.headers(), body, limit);
        if !accepted {
            let text = body.map_or_else(|cause| cause, |it| String::from_utf8_lossy(&it).into());
            let text = attempt.membership.mask.apply(text.trim());
            let text = self.mask.apply(&text);
            attempt.print(&format!("{text}\n"));
            let note = match RetryAfter::of(reply) {
                Some(retry_after) => format!(" (Retry-After is {})", Seconds(retry_after.pause)),
                None if status.is_redirection() => " (no redirect is followed)".to_owned(),
                None => String::new(),
            };
            let said = format!("the reply is {status}{note}: {}", shorten(&text, QUOTED_BYTES));
            return Ok(Err(said.trim_end_matches([':', ' ']).to_owned()));
        }
        let body = match body {
            Ok(body) if body.len() <= limit => body,
            Ok(_) => return Ok(Err(reply::too_large(limit) + " for one that gives outputs")),
            Err(cause) => return Ok(Err(cause)),
        };
        let headers = reply.headers();
        let taken =
            self.outputs.iter().map(|(name, it)| Ok((&**name, it.take(name, headers, &body)?)));
        Ok([Ok(("status", status.as_u16().to_string()))].into_iter().chain(taken).collect())
    }
}
