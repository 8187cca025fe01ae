//! One request, and its answer.

use bytes::Bytes;
use everturn_base::Timestamp;
use http::{HeaderMap, Request, Response};
use serde_json::{Value, json};

use super::{BASE, auth::Caller};

#[derive(Clone)]
pub(super) struct ParsedRequest {
    pub method: String,
    /// The path under the API's base, or the whole path for a request from git.
    pub path: String,
    pub body: Value,
    pub now: Timestamp,
    /// The caller is anonymous until the request has passed `auth`.
    pub caller: Caller,
    /// The whole request, if it comes from git.
    pub for_git: Option<Request<Bytes>>,
    query: Vec<(String, String)>,
    headers: HeaderMap,
}

impl ParsedRequest {
    pub fn new(request: &Request<Bytes>, now: Timestamp) -> Self {
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let path = request.uri().path();
        let for_git = (!path.starts_with(BASE) && path.contains(".git/")).then(|| request.clone());
        let outside = if for_git.is_some() { path } else { "/outside-the-api" };
        Self {
            method: request.method().to_string(),
            path: path.strip_prefix(BASE).unwrap_or(outside).to_owned(),
            body: serde_json::from_slice(request.body()).unwrap_or_default(),
            now,
            caller: Caller::Nobody,
            for_git,
            query: query.into_owned().collect(),
            headers: request.headers().clone(),
        }
    }

    /// Returns the method, and then the path's segments.
    pub fn parts(&self) -> Vec<&str> {
        [self.method.as_str()].into_iter().chain(self.path.split('/').skip(1)).collect()
    }

    /// Works like [`Self::parts`] for a path under `/repos/OWNER/NAME`, and also returns that name.
    pub fn in_repository(&self) -> Option<(String, Vec<&str>)> {
        let [method, "repos", owner, name, rest @ ..] = &self.parts()[..] else { return None };
        Some((format!("{owner}/{name}"), [&[*method], rest].concat()))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Returns one page of a list, and the link to the next. `position` names the parameter that counts
    /// pages.
    pub fn page(&self, position: &str, items: Vec<Value>, wrap: impl Fn(&[Value]) -> Value) -> Answer {
        let number =
            |name, default| self.parameter(name).and_then(|text| text.parse().ok()).unwrap_or(default);
        let (size, page): (usize, usize) = (number("per_page", 30).clamp(1, 100), number(position, 1).max(1));
        let answer = Answer::json(200, wrap(items.chunks(size).nth(page - 1).unwrap_or_default()));
        let link = |page: usize, relation| {
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.extend_pairs(self.query.iter().filter(|(key, _)| key != position));
            let query = query.append_pair(position, &page.to_string()).finish();
            format!(r#"<https://github.test{BASE}{}?{query}>; rel="{relation}""#, self.path)
        };
        if page * size < items.len() {
            answer.with("link", format!("{}, {}", link(1, "first"), link(page + 1, "next")))
        } else {
            answer
        }
    }

    pub fn list(&self, items: Vec<Value>) -> Answer {
        self.page("page", items, |page| page.into())
    }
}

pub(super) struct Answer(pub Response<Bytes>);

impl Answer {
    pub fn text(status: u16, body: impl Into<Bytes>) -> Self {
        Self(Response::builder().status(status).body(body.into()).expect("the status is valid"))
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::text(status, body.to_string()).with("content-type", "application/json")
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::json(status, json!({"message": message}))
    }

    pub fn not_found() -> Self {
        Self::error(404, "Not Found")
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.0.headers_mut().insert(name, value.to_string().parse().expect("the header is valid"));
        self
    }
}
