//! Responses, and the problems that become one.

use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use rowcall_store::Error;
use schemars::JsonSchema;
use serde::Serialize;

pub type Reply = hyper::Response<Full<Bytes>>;

pub const HTML: &str = "text/html; charset=utf-8";

/// Only the console's own files load, and no script can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Reply::new(Full::new(body.into()));
    *reply.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    reply
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    if status == StatusCode::UNAUTHORIZED {
        reply = with_header(reply, header::WWW_AUTHENTICATE, "Bearer");
    }
    reply
}

/// A value that no header can hold is left out.
pub fn with_header(mut reply: Reply, name: HeaderName, value: &str) -> Reply {
    if let Ok(value) = HeaderValue::from_str(value) {
        reply.headers_mut().insert(name, value);
    }
    reply
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Reply {
    let body = serde_json::to_vec(value).expect("answers have only text for keys");
    reply(status, "application/json", body)
}

/// Why a request was not carried out.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Problem {
    #[serde(skip)]
    pub status: StatusCode,
    /// The cause and, where there is one, the mend.
    pub error: String,
}

pub type Answer<T> = Result<T, Problem>;

impl Problem {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string() }
    }

    pub fn bad(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn forbidden(error: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub fn missing(error: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn refused(error: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, error)
    }

    pub fn unavailable(error: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn is_outage(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    pub fn reply(&self) -> Reply {
        json(self.status, self)
    }
}

impl Problem {
    /// The problem of a request that stores something. If it may be stored, the advice says how to
    /// repeat it.
    pub fn of_request(error: Error, advice: &str) -> Self {
        let is_in_doubt = matches!(error, Error::InDoubt(_));
        let problem = Self::from(error);
        if is_in_doubt {
            Self::unavailable(format!("{}; {advice}", problem.error))
        } else {
            problem
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Damaged { .. } => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            Error::InDoubt(_) => Self::unavailable(format!("it may be stored: {error}")),
            Error::Conflict(_) => Self::refused(error),
            _ => Self::unavailable(format!("the database is unavailable: {error}")),
        }
    }
}
