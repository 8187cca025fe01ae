//! The small pages that a user sees while connecting an account.

use axum::{
    http::{
        HeaderName, StatusCode,
        header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS},
    },
    response::{Html, IntoResponse, Response},
};

const STYLE: &str = "body{font:1rem/1.5 system-ui,sans-serif;max-width:34rem;margin:4rem auto;padding:0 1rem;\
    color-scheme:light dark;overflow-wrap:anywhere}input,button{font:inherit;padding:.5rem 1rem}";

/// A page's address holds a secret, so it is neither cached nor passed on. No other site may frame it.
pub(super) const PRIVATE: [(HeaderName, &str); 4] = [
    (CACHE_CONTROL, "no-store"),
    (REFERRER_POLICY, "no-referrer"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"),
];

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

/// A form that posts to the page's own address.
pub(super) struct Form<'a> {
    /// The browser's cookie. Another site cannot read it, and so cannot post the form in the user's name.
    pub browser: &'a str,
    pub asks_for_key: bool,
}

/// Makes a page. All its text is escaped here, so no caller writes markup.
pub(super) fn page(status: StatusCode, title: &str, paragraphs: &[String], form: Option<Form>) -> Response {
    let title = escape(title);
    let mut body = String::from_iter(paragraphs.iter().map(|text| format!("<p>{}</p>", escape(text))));
    if let Some(Form { browser, asks_for_key }) = form {
        let key =
            r#"<label>Your key <input type="password" name="key" autocomplete="off" required></label> "#;
        body += &format!(
            r#"<form method="post"><input type="hidden" name="browser" value="{}">{}<button>Connect</button></form>"#,
            escape(browser),
            if asks_for_key { key } else { "" },
        );
    }
    let html = format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title><style>{STYLE}</style><h1>{title}</h1>{body}</html>"#
    );
    (status, PRIVATE, Html(html)).into_response()
}
