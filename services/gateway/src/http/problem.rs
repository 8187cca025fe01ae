//! Errors as responses. The API's reference gives each code's remedy.

use std::borrow::Borrow;

use axum::{
    Json,
    http::{
        StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use everturn_descriptor::api;

pub(crate) use everturn_descriptor::api::{Code, Document};

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// An [`api::Problem`] that a handler can answer with. That type's crate knows nothing of axum.
#[derive(Debug)]
pub(crate) struct Problem(pub api::Problem);

pub(crate) type Result<T> = std::result::Result<T, Problem>;

impl Problem {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self(api::Problem::new(code, detail))
    }

    pub fn field(self, field: impl Into<String>) -> Self {
        Self(self.0.field(field))
    }

    pub fn offset(self, offset: u64) -> Self {
        Self(self.0.offset(offset))
    }

    pub fn code(&self) -> Code {
        self.0.code()
    }

    pub fn document(&self) -> &Document {
        self.0.document()
    }
}

pub(crate) fn forbidden(detail: impl Into<String>) -> Problem {
    Problem::new(Code::FORBIDDEN, detail)
}

macro_rules! problems_from {
    ($($source:ty),+) => {$(
        impl From<$source> for Problem {
            fn from(source: $source) -> Self {
                Self(source.into())
            }
        }
    )+};
}

problems_from!(api::Problem, everturn_base::Invalid, everturn_journal::Error, everturn_secrets::Error);

impl Borrow<api::Problem> for Problem {
    fn borrow(&self) -> &api::Problem {
        &self.0
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.code().status;
        let wait =
            self.document().retry_after_seconds.or((status == StatusCode::SERVICE_UNAVAILABLE).then_some(1));
        let retry = wait.map(|seconds| [(RETRY_AFTER, seconds.to_string())]);
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, [(CONTENT_TYPE, MEDIA_TYPE)], retry, challenge, Json(self.document())).into_response()
    }
}
