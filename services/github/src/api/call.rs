//! One call, before it has an address and a token.

use std::fmt;

use bytes::Bytes;
use everturn_processor::Failure;
use http::{HeaderMap, HeaderValue, Method, Request, Response, header};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::verdict;

/// Whose token an App needs. A connection with a token has just that one.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    /// The App's own.
    Account,
    /// That of its installation in this repository, `OWNER/NAME`.
    Repository(String),
    /// That of its installation in this organisation.
    Organisation(String),
}

impl Scope {
    pub(super) fn owner(&self) -> Option<String> {
        match self {
            Self::Account => None,
            Self::Repository(name) | Self::Organisation(name) => {
                name.split('/').next().map(str::to_lowercase)
            }
        }
    }
}

/// A GET, until it is made something else.
#[derive(Clone)]
pub(crate) struct Call {
    pub scope: Scope,
    method: Method,
    path: String,
    query: String,
    accept: &'static str,
    body: Option<Value>,
    has_effect: bool,
}

impl Call {
    /// `path` begins with a slash.
    pub fn account(path: impl Into<String>) -> Self {
        Self {
            scope: Scope::Account,
            method: Method::GET,
            path: path.into(),
            query: String::new(),
            accept: "application/vnd.github+json",
            body: None,
            has_effect: false,
        }
    }

    /// `path` is what follows `/repos/OWNER/NAME`: empty, or beginning with a slash.
    pub fn repository(name: &str, path: impl fmt::Display) -> Self {
        Self { scope: Scope::Repository(name.to_owned()), ..Self::account(format!("/repos/{name}{path}")) }
    }

    /// `path` is what follows `/orgs/NAME`.
    pub fn organisation(name: &str, path: &str) -> Self {
        Self { scope: Scope::Organisation(name.to_owned()), ..Self::account(format!("/orgs/{name}{path}")) }
    }

    pub fn post(self, body: Value) -> Self {
        self.write(Method::POST, Some(body))
    }

    pub fn patch(self, body: Value) -> Self {
        self.write(Method::PATCH, Some(body))
    }

    pub fn delete(self) -> Self {
        self.write(Method::DELETE, None)
    }

    /// For a write that leaves no doubt worth keeping, since it can just be made again.
    pub fn harmless(self) -> Self {
        Self { has_effect: false, ..self }
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// Adds `name=value`, which needs no escapes.
    pub fn query(mut self, pair: &str) -> Self {
        self.query += if self.query.is_empty() { "?" } else { "&" };
        self.query += pair;
        self
    }

    /// Adds to the path.
    pub fn join(mut self, rest: impl fmt::Display) -> Self {
        self.path += &rest.to_string();
        self
    }

    fn write(self, method: Method, body: Option<Value>) -> Self {
        Self { method, body, has_effect: true, ..self }
    }

    pub(super) fn has_effect(&self) -> bool {
        self.has_effect
    }

    pub(super) fn url(&self, base: &str) -> String {
        format!("{base}{}{}", self.path, self.query)
    }

    pub(super) fn request(&self, url: &str, token: &str) -> Result<Request<Bytes>, Failure> {
        let unusable = || Failure::permanent("github_call_unusable", format!("{self} cannot be sent"));
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| unusable())?;
        bearer.set_sensitive(true);
        let mut request = Request::builder()
            .method(&self.method)
            .uri(url)
            .header(header::AUTHORIZATION, bearer)
            .header(header::ACCEPT, self.accept)
            .header("x-github-api-version", "2022-11-28");
        if self.body.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        request
            .body(self.body.as_ref().map(Value::to_string).unwrap_or_default().into())
            .map_err(|_| unusable())
    }

    /// It takes only the query from `Link`, whose host is GitHub's own even behind a proxy.
    pub(super) fn next_page(&self, headers: &HeaderMap) -> Option<Self> {
        let links = verdict::header(headers, "link")?;
        let (url, _) = links.split('<').find(|link| link.contains(r#"rel="next""#))?.split_once('>')?;
        Some(Self { query: url[url.find('?')?..].to_owned(), ..self.clone() })
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, response: &Response<Bytes>) -> Result<T, Failure> {
        // The parser's own words could quote the answer.
        serde_json::from_slice(response.body())
            .map_err(|_| self.doubt("github_bad_answer", "the answer is not one of GitHub's"))
    }

    /// The failure of a call that may have been carried out.
    pub(super) fn doubt(&self, code: &str, what: impl fmt::Display) -> Failure {
        let message = format!("{self}: {what}");
        if self.has_effect { Failure::unknown(code, message) } else { Failure::transient(code, message) }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}
