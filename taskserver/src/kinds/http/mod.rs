//! `http`: one request, with outputs from its reply.

mod body;
mod reply;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use rowcall_common::task::{Effect, Task};
use rowcall_common::text::{quoted, shorten};
use rowcall_common::{Params, limits, params};
use rowcall_config::{FileError, Seconds};
use serde::Deserialize;
use toml::Spanned;

use self::body::{Body, Json};
use self::reply::Pick;
use super::{Host, Kind, effect_without_marks};
use crate::attempt::{Attempt, Ending};
use crate::definitions::Definition;
use crate::paths::PathTemplate;
use crate::template::Template;

const TIMEOUT: Duration = Duration::from_secs(60);

/// How much of a refusal its message quotes. The log has more.
const QUOTED_BYTES: usize = 300;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A redirect could carry the headers to another host, or turn a POST into a GET. And a request on
/// a connection that the server has just closed would leave it in doubt whether it had arrived.
static CLIENT: LazyLock<Result<Client, String>> = LazyLock::new(|| {
    #[allow(deprecated, reason = "the database drivers bring this provider, and one is enough")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder().user_agent(concat!("rowcall/", env!("CARGO_PKG_VERSION")));
    let builder = builder.redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0);
    builder.build().map_err(describe)
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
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
    idempotent: Option<bool>,
    root: Option<String>,
}

struct Http {
    method: Method,
    url: Template,
    /// The method and the address as they are written, without a login or query.
    shown: String,
    headers: Vec<(HeaderName, Template)>,
    body: Body,
    /// Without a list, any 2xx.
    accept: Option<Vec<u16>>,
    timeout: Duration,
    outputs: Vec<(String, Pick)>,
    idempotent: bool,
    /// The values of the variables used, which no message may show.
    secrets: Vec<String>,
}

pub(super) fn build(definition: &Definition<'_>) -> Result<Arc<dyn Kind>, FileError> {
    let written: Written = definition.parse()?;
    let mut variables = definition.variables.clone();
    let mut template = |text: &str, at| {
        let expanded =
            Template::new(text).map_text(|text| variables.expand(text, |_, it| it.to_owned()));
        expanded.map_err(|cause| definition.fault(at, cause))
    };
    let url = template(written.url.get_ref(), written.url.span())?;
    check_url(&url).map_err(|cause| definition.fault(written.url.span(), cause))?;
    let mut headers = Vec::new();
    for (name, value) in &written.headers {
        let unfit =
            |_| definition.fault(value.span(), format!("{} is no name for a header", quoted(name)));
        headers.push((
            HeaderName::try_from(name).map_err(unfit)?,
            template(value.get_ref(), value.span())?,
        ));
    }
    let body = written.body(definition, &mut template)?;
    let method = match &written.method {
        None if matches!(body, Body::None) => Method::GET,
        None => Method::POST,
        Some(name) => Method::try_from(name.get_ref().to_uppercase().as_str()).map_err(|_| {
            definition.fault(name.span(), "the method must be one word, such as POST")
        })?,
    };
    let mut outputs = Vec::new();
    for (name, pick) in &written.outputs {
        let named = params::check_name(name).map_err(|error| error.to_string());
        let picked = named.and_then(|()| Pick::new(pick.get_ref()));
        outputs.push((name.clone(), picked.map_err(|cause| definition.fault(pick.span(), cause))?));
    }
    let is_list =
        |list: &Vec<u16>| !list.is_empty() && list.iter().all(|it| (200..600).contains(it));
    if let Some(list) = written.accept.as_ref().filter(|list| !is_list(list.get_ref())) {
        return Err(definition.fault(list.span(), "accept must list statuses from 200 to 599"));
    }
    let is_secret =
        |(name, value): &(&str, &str)| variables.used().contains(*name) && !value.is_empty();
    Ok(Arc::new(Http {
        shown: format!("{method} {}", without_secrets(written.url.get_ref())),
        idempotent: written.idempotent.unwrap_or(method.is_safe()),
        accept: written.accept.map(Spanned::into_inner),
        timeout: written.timeout.map_or(TIMEOUT, |it| it.0),
        secrets: variables.iter().filter(is_secret).map(|(_, value)| value.to_owned()).collect(),
        method,
        url,
        headers,
        body,
        outputs,
    }))
}

impl Written {
    fn body(
        &self,
        definition: &Definition<'_>,
        template: &mut impl FnMut(&str, std::ops::Range<usize>) -> Result<Template, FileError>,
    ) -> Result<Body, FileError> {
        let root = definition.root(self.root.as_deref());
        let file = self.file.as_deref().map(|path| PathTemplate::new(path, &root));
        Ok(match (&self.json, file, &self.file_field, &self.form) {
            (None, None, None, None) => Body::None,
            (None, Some(file), None, None) => Body::File(file),
            (Some(json), None, None, None) if !json.get_ref().is_str() => {
                Body::Json(Json::new(json.get_ref(), &self.numbers, &mut |it| {
                    template(it, json.span())
                })?)
            }
            (None, file, field, form) if file.is_some() || field.is_none() => {
                let fields = form
                    .iter()
                    .flatten()
                    .map(|(name, it)| Ok((name.clone(), template(it.get_ref(), it.span())?)));
                let field = field.clone().unwrap_or_else(|| "file".to_owned());
                Body::Form(fields.collect::<Result<_, _>>()?, file.map(|file| (field, file)))
            }
            _ => {
                let cause =
                    "the body is json (a table or list), a file, or a form with or without a file";
                return Err(definition.fault(definition.span(), cause));
            }
        })
    }
}

/// Parameters come from rows, and so may not choose the host.
fn check_url(url: &Template) -> Result<(), &'static str> {
    let after_scheme = url.prefix().split_once("://").map_or("", |(_, rest)| rest);
    if url.first_name().is_some() && !after_scheme.contains(['/', '?']) {
        return Err(
            "a parameter may stand only in the url's path or query; take a host from a ${VARIABLE}",
        );
    }
    match Url::parse(url.prefix()) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(()),
        _ => Err("the url must begin with http:// or https:// and a host"),
    }
}

fn without_secrets(url: &str) -> &str {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    url.rsplit_once('@').map_or(url, |(_, rest)| rest)
}

fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::from(error.without_url()))
}

impl Kind for Http {
    fn effect(&self) -> Effect {
        effect_without_marks(self.idempotent)
    }

    fn run<'a>(&'a self, attempt: &'a Arc<Attempt>, _: &'a Host) -> BoxFuture<'a, Ending> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            let request = match self.request(&attempt.task).await {
                Ok(request) => request,
                Err(cause) => return self.failed(Effect::None, &cause),
            };
            if !attempt.claim_stands().await {
                return Ending::stopped(Effect::None);
            }
            let exchange = async { self.read_reply(request.send().await?, attempt).await };
            match attempt.end.run_until_cancelled(exchange).await {
                None => Ending::stopped(self.effect()),
                Some(Ok(Ok(outputs))) => Ending::completed(outputs),
                Some(Ok(Err(cause))) => self.failed(self.effect(), &cause),
                Some(Err(error)) if error.is_connect() => {
                    self.failed(Effect::None, &describe(error))
                }
                Some(Err(error)) if error.is_timeout() => self.failed(
                    self.effect(),
                    &format!("no whole reply within its timeout of {}", Seconds(self.timeout)),
                ),
                Some(Err(error)) => self.failed(self.effect(), &describe(error)),
            }
        })
    }
}

impl Http {
    fn failed(&self, effect: Effect, cause: &str) -> Ending {
        Ending::failed(effect, format!("{}: {}", self.shown, self.redact(cause)))
    }

    fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }

    async fn request(&self, task: &Task) -> Result<RequestBuilder, String> {
        let params = task.params();
        // A URL's parser resolves a step of dots, however it is encoded.
        let url = self
            .url
            .fill_path(&params, |value| utf8_percent_encode(value, RESERVED).to_string())?;
        let mut headers = HeaderMap::new();
        headers.insert("idempotency-key", task.key().parse().expect("a key is hexadecimal"));
        for (name, value) in &self.headers {
            let value =
                HeaderValue::from_bytes(value.fill_with(&params, str::to_owned)?.as_bytes());
            let mut value = value.map_err(|_| {
                format!("the header {name} would hold a line break or control character")
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let request = CLIENT.as_ref()?.request(self.method.clone(), url).timeout(self.timeout);
        Ok(self.body.attach(request, &params).await?.headers(headers))
    }

    /// The inner error is what is wrong with the reply.
    async fn read_reply(
        &self,
        mut reply: Response,
        attempt: &Attempt,
    ) -> reqwest::Result<Result<Params, String>> {
        let status = reply.status();
        attempt.print(&format!("{}: {status}\n", self.shown));
        let accepted =
            self.accept.as_ref().map_or(status.is_success(), |it| it.contains(&status.as_u16()));
        let needs_body = self.outputs.iter().any(|(_, pick)| !matches!(pick, Pick::Header(_)));
        let most = if accepted { limits::PARAMS_BYTES } else { limits::LOG_HEAD_BYTES };
        let mut body = Vec::new();
        while (needs_body || !accepted) && body.len() <= most {
            let Some(bytes) = reply.chunk().await? else { break };
            body.extend(bytes);
        }
        if !accepted {
            let text = self.redact(String::from_utf8_lossy(&body).trim());
            attempt.print(&format!("{text}\n"));
            let redirect = if status.is_redirection() { " (no redirect is followed)" } else { "" };
            let said = format!("the reply is {status}{redirect}: {}", shorten(&text, QUOTED_BYTES));
            return Ok(Err(said.trim_end_matches([':', ' ']).to_owned()));
        } else if body.len() > most {
            return Ok(Err(format!(
                "the reply is over the limit of {most} bytes for one that gives outputs"
            )));
        }
        let taken = self
            .outputs
            .iter()
            .map(|(name, pick)| Ok((name.as_str(), pick.take(name, reply.headers(), &body)?)));
        Ok([Ok(("status", status.as_u16().to_string()))].into_iter().chain(taken).collect())
    }
}
