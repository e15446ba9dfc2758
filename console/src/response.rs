//! Error responses, and the headers that every response gets.

use axum::Json;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use rowcall_store::Error;
use schemars::JsonSchema;
use serde::Serialize;

/// Only the console's own files load, and no script can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

/// Adds each header that the response has not set itself.
pub async fn add_security_headers(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    let is_unauthorized = response.status() == StatusCode::UNAUTHORIZED;
    let challenge = is_unauthorized.then_some((header::WWW_AUTHENTICATE, "Bearer"));
    for (name, value) in headers.into_iter().chain(challenge) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Why a request was not carried out.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Problem {
    #[serde(skip)]
    status: StatusCode,
    /// The cause and, where there is one, the mend.
    error: String,
}

pub type ApiResult<T> = Result<T, Problem>;

impl Problem {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string() }
    }

    pub fn bad_request(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn forbidden(error: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub fn not_found(error: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn conflict(error: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, error)
    }

    pub fn unavailable(error: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    /// For a failed write. If its commit is in doubt, the advice says how to repeat the request.
    pub fn of_write(error: Error, advice: &str) -> Self {
        match error {
            Error::InDoubt(_) => Self::unavailable(format!("it may be stored: {error}; {advice}")),
            _ => error.into(),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Damaged { .. } => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            Error::InDoubt(_) => Self::unavailable(format!("it may be stored: {error}")),
            Error::Conflict(_) => Self::conflict(error),
            _ => Self::unavailable(format!("the database is unavailable: {error}")),
        }
    }
}

impl From<rowcall_client::Error> for Problem {
    fn from(error: rowcall_client::Error) -> Self {
        use rowcall_client::Error::{Database, EditConflict, MayBeStored, NotFound};
        match error {
            Database(error) => error.into(),
            NotFound(_) => Self::not_found(error),
            EditConflict(_) => Self::conflict(error),
            MayBeStored { .. } => Self::unavailable(error),
            _ => Self::new(StatusCode::UNPROCESSABLE_ENTITY, error),
        }
    }
}
