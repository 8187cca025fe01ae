//! Lets pages of the origins that the operator names call the API, with a bearer token and never a cookie.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{
        HeaderValue, Method, StatusCode,
        header::{
            ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
            ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
            ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
        },
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use everturn_contracts::tool::parse_url;

use crate::http::problem::forbidden;

const ANY: &str = "*";
const PREFLIGHT: [(axum::http::HeaderName, &str); 2] =
    [(ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, PATCH, DELETE"), (ACCESS_CONTROL_MAX_AGE, "7200")];
const EXPOSED: &str = "content-disposition, retry-after, x-should-retry, x-vercel-ai-ui-message-stream";

#[derive(Clone, Default, clap::Args)]
pub struct Cors {
    /// The origins whose pages may call the API, such as https://shop.example, or * for any [default: none]
    #[arg(long, env = "EVERTURN_CORS_ORIGINS", value_delimiter = ',', value_parser = origin)]
    cors_origins: Vec<String>,
}

/// Parses an origin into the form that browsers send. An empty one, from a variable that is set to nothing, matches no
/// page.
fn origin(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text == ANY || text.is_empty() {
        return Ok(text.to_owned());
    }
    let url = parse_url("an origin", text).map_err(|invalid| invalid.to_string())?;
    let origin = url.origin().ascii_serialization();
    if url.as_str().strip_prefix(&origin) == Some("/") && !origin.contains(ANY) {
        Ok(origin)
    } else {
        Err("an origin is a scheme, a host and perhaps a port, with no path and no wildcard".to_owned())
    }
}

pub(crate) async fn allow_origins(State(cors): State<Arc<Cors>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let is_named =
        |origin: &&HeaderValue| cors.cors_origins.iter().any(|named| named == ANY || named == *origin);
    let allowed = headers.get(ORIGIN).filter(is_named).cloned();
    let is_preflight =
        request.method() == Method::OPTIONS && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD);
    let mut response = match (is_preflight, &allowed) {
        (true, Some(_)) => {
            // SDKs add headers of their own, and none gives access without the token.
            let asked = headers.get(ACCESS_CONTROL_REQUEST_HEADERS).cloned();
            (
                StatusCode::NO_CONTENT,
                PREFLIGHT,
                asked.map(|asked| [(ACCESS_CONTROL_ALLOW_HEADERS, asked)]),
                (),
            )
                .into_response()
        }
        (true, None) => {
            forbidden("this origin is not in EVERTURN_CORS_ORIGINS").field("Origin").into_response()
        }
        (false, _) => next.run(request).await,
    };
    let headers = response.headers_mut();
    headers.append(VARY, HeaderValue::from_static("origin"));
    if let Some(origin) = allowed {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::origin;

    #[test]
    fn an_origin_is_spelled_as_browsers_do_and_what_could_never_match_is_refused() {
        assert_eq!(origin(" HTTPS://Shop.Example:443/").unwrap(), "https://shop.example");
        for mistake in ["shop.example", "https://shop.example/app", "https://*.shop.example", "null"] {
            assert!(origin(mistake).is_err(), "{mistake}");
        }
    }
}
