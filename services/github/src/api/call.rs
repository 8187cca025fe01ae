//! A call describes one request before it has a base URL and a token.

use std::fmt;

use everturn_http::{Method, Request, Response};
use everturn_sdk::Failure;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The scope says which token an App needs. A connection with a personal token uses that for every scope.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    /// The App uses its own token.
    Account,
    /// The App uses the token of its installation in this repository, `OWNER/NAME`.
    Repository(String),
    /// The App uses the token of its installation in this organisation.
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

/// A call is a GET until a builder method changes it.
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
    /// Starts a call to `path`, which begins with a slash.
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

    /// Starts a call to `/repos/OWNER/NAME` followed by `path`, which is empty or begins with a slash.
    pub fn repository(name: &str, path: impl fmt::Display) -> Self {
        Self { scope: Scope::Repository(name.to_owned()), ..Self::account(format!("/repos/{name}{path}")) }
    }

    /// Starts a call to `/orgs/NAME` followed by `path`.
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

    /// Marks a write as safe to repeat, so that a lost response is a transient failure and not an unknown
    /// outcome.
    pub fn safe_to_repeat(self) -> Self {
        Self { has_effect: false, ..self }
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// Adds `name=value` to the query. The caller must ensure that it needs no escaping.
    pub fn query(mut self, pair: &str) -> Self {
        self.query += if self.query.is_empty() { "?" } else { "&" };
        self.query += pair;
        self
    }

    /// Appends to the path.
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

    pub(super) fn request(&self, url: &str, token: &str) -> Result<Request, Failure> {
        let build = || {
            let request = Request { method: self.method.clone(), ..Request::get(url)? };
            request.bearer(token)?.header("accept", self.accept)?.header("x-github-api-version", "2022-11-28")
        };
        let request = build()
            .map_err(|error| Failure::permanent("github_call_unusable", format!("{self}: {error}")))?;
        Ok(match &self.body {
            Some(body) => request.json(body),
            None => request,
        })
    }

    /// Returns the call for the next page. Only the query is taken from `Link`, because its host is GitHub's
    /// own even behind a proxy.
    pub(super) fn next_page(&self, page: &Response) -> Option<Self> {
        let links = page.header("link")?;
        let (url, _) = links.split('<').find(|link| link.contains(r#"rel="next""#))?.split_once('>')?;
        Some(Self { query: url[url.find('?')?..].to_owned(), ..self.clone() })
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, response: &Response) -> Result<T, Failure> {
        // The parser's error is dropped, because it could quote the response.
        serde_json::from_slice(&response.body)
            .map_err(|_| self.possibly_done("github_bad_answer", "the answer is not one of GitHub's"))
    }

    /// Returns the failure for a call that GitHub may have carried out.
    pub(super) fn possibly_done(&self, code: &str, what: impl fmt::Display) -> Failure {
        let message = format!("{self}: {what}");
        if self.has_effect { Failure::unknown(code, message) } else { Failure::transient(code, message) }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}
