//! Builds a request.

use std::fmt;

use bytes::Bytes;
use reqwest::{
    Method,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use url::Url;

use crate::{Reach, SendError};

/// A request. Its `Debug` form shows only the method and the origin, since the rest may hold secrets.
#[derive(Clone)]
pub struct Request {
    /// The method.
    pub method: Method,
    /// The address.
    pub url: Url,
    /// The headers.
    pub headers: HeaderMap,
    /// The body, which is empty if there is none.
    pub body: Bytes,
    /// The addresses that the request may be sent to.
    pub reach: Reach,
}

impl Request {
    /// Makes a request with no headers and no body, which may reach any address.
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new(), reach: Reach::Any }
    }

    /// Makes a GET request, or fails if `url` is not a URL.
    pub fn get(url: &str) -> Result<Self, SendError> {
        Ok(Self::new(Method::GET, parse_url(url)?))
    }

    /// Makes a POST request, or fails if `url` is not a URL.
    pub fn post(url: &str) -> Result<Self, SendError> {
        Ok(Self::new(Method::POST, parse_url(url)?))
    }

    /// Sets a header. The value is trimmed, because a secret that was read from a file often ends with a line break.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, SendError> {
        let unusable = || SendError::NotSent(format!("the header {name} holds what a header cannot"));
        let mut value = HeaderValue::from_str(value.trim()).map_err(|_| unusable())?;
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name).map_err(|_| unusable())?, value);
        Ok(self)
    }

    /// Sets the `Authorization` header to a bearer token.
    pub fn bearer(self, token: &str) -> Result<Self, SendError> {
        self.header("authorization", &format!("Bearer {token}"))
    }

    /// Sets the body, and sets the content type to JSON unless the request already has one.
    pub fn json(mut self, body: &serde_json::Value) -> Self {
        self.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        Self { body: body.to_string().into(), ..self }
    }

    /// Fails if the URL's host is written as numbers that [`Request::reach`] forbids.
    ///
    /// Sending checks this too. A name can be checked only then, when it is resolved.
    pub fn check_reach(&self) -> Result<(), SendError> {
        self.reach.check_url(&self.url)
    }
}

fn parse_url(url: &str) -> Result<Url, SendError> {
    Url::parse(url).map_err(|error| SendError::NotSent(format!("the address is not a URL: {error}")))
}

impl fmt::Debug for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.method, self.url.origin().ascii_serialization())
    }
}
