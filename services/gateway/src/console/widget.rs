//! Serves `<everturn-chat>` as one script, which is joined here from its modules.
//!
//! One classic script works in any tag on any origin, and costs a page one request. The modules keep to a simple form, so
//! that joining them needs no parser: each `import` is one line, and each `export` begins a declaration.

use std::sync::LazyLock;

use axum::{
    http::{
        HeaderMap, HeaderName,
        header::{ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS},
    },
    response::{IntoResponse, Response},
};
use serde_json::json;

use super::files::{files, respond};

/// Each module follows those that it imports, and no two have the same file name.
const MODULES: &[(&str, &str)] = files![
    "../../":
    "console/shared/dom.js",
    "console/shared/icons.js",
    "console/shared/json.js",
    "console/shared/http.js",
    "console/shared/markdown.js",
    "console/shared/files.js",
    "widget/styles.css",
    "widget/texts.js",
    "widget/storage.js",
    "widget/client.js",
    "widget/conversation.js",
    "widget/outbox.js",
    "widget/controls.js",
    "widget/attachments.js",
    "widget/messages.js",
    "widget/form.js",
    "widget/prompts.js",
    "widget/composer.js",
    "widget/thread.js",
    "widget/history.js",
    "widget/panel.js",
    "widget/element.js",
];

/// The script holds nothing secret, so any page may load it, also as a module or under an embedder policy.
const HEADERS: [(HeaderName, &str); 4] = [
    (ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    (HeaderName::from_static("cross-origin-resource-policy"), "cross-origin"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (CACHE_CONTROL, "no-cache"),
];

static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let modules: String = MODULES
        .iter()
        .map(|(path, source)| {
            format!("modules[{}] = {};\n", json!(file_name(path)), exports_of(path, source))
        })
        .collect();
    format!("(() => {{\n\"use strict\";\nconst modules = {{}};\n{modules}}})();\n")
});

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Returns an expression whose value is what a module exports. A style sheet exports its text.
fn exports_of(path: &str, source: &str) -> String {
    if path.ends_with(".css") {
        return json!(source).to_string();
    }
    let (mut body, mut exported) = (String::new(), Vec::new());
    for line in source.lines() {
        if let Some((names, rest)) = line.strip_prefix("import ").and_then(|rest| rest.split_once(" from \""))
        {
            let module = file_name(rest.split_once('"').map_or(rest, |(path, _)| path));
            body += &format!("const {names} = modules[{}];", json!(module));
        } else if let Some(declaration) = line.strip_prefix("export ") {
            let mut words = declaration.split([' ', '(', '*']);
            exported.extend(words.find(|word| !["", "async", "function", "const", "class"].contains(word)));
            body += declaration;
        } else {
            body += line;
        }
        body.push('\n');
    }
    format!("(() => {{\n{body}return {{ {} }};\n}})()", exported.join(", "))
}

pub(super) async fn script(headers: HeaderMap) -> Response {
    (HEADERS, respond("widget.js", SCRIPT.as_str(), &headers)).into_response()
}
