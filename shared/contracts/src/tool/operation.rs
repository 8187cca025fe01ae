//! One operation of a REST API: its method, and the place of each argument in its request.

use std::collections::BTreeMap;

use everturn_base::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Tool, parse_url, template::placeholders};
use crate::is_false;

/// The methods that a tool may use.
pub const METHODS: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];

/// How a call's arguments become an HTTP request. An `http` tool declares one, and an OpenAPI document has many.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Operation {
    pub method: String,
    /// The address. Each `{name}` in its path stands for an argument.
    pub url: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub query: Vec<QueryParameter>,
    /// For each header that an argument fills, the argument's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The body takes the arguments that have no other place. If there is none, the query does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<RequestBody>,
    /// A 202 means that the server will report the result to a callback.
    #[serde(default, skip_serializing_if = "is_false")]
    pub may_call_back: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueryParameter {
    pub name: String,
    /// A template. The parameter is left out if an argument in it is missing.
    pub value: String,
    #[serde(default)]
    pub style: Style,
}

/// How a list or an object is written in a query or a form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    /// A list repeats the name, and an object is JSON.
    #[default]
    Repeated,
    /// A list repeats the name, and each member of an object is a parameter of its own.
    Exploded,
    /// This character stands between the items.
    Joined(char),
    /// The names are nested, as in `items[0][price]`.
    Deep,
    /// The value is JSON.
    Json,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestBody {
    /// It is [`RequestBody::FORM`], or a type of JSON.
    pub media_type: String,
    /// The argument that is the whole body, if the body is not made of the remaining arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// The fields of a form that are not in the default style.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub styles: BTreeMap<String, Style>,
}

impl RequestBody {
    pub const JSON: &str = "application/json";
    pub const FORM: &str = "application/x-www-form-urlencoded";
}

impl Operation {
    /// Returns whether the method changes nothing.
    pub fn is_safe(&self) -> bool {
        matches!(self.method.as_str(), "GET" | "HEAD")
    }
}

impl Tool {
    /// Returns the operation of an `http` tool that has a method or a template. Any other POSTs its arguments as they are.
    pub fn operation(&self) -> Option<Operation> {
        let url = self.url.as_ref().filter(|_| self.kind == Kind::Http)?;
        let has_template = placeholders(url).any(|name| self.has_parameter(name));
        if self.method.is_none() && self.query.is_empty() && !has_template {
            return None;
        }
        let method = self.method.as_deref().unwrap_or("POST").to_ascii_uppercase();
        let parameter = |(name, value): (&String, &String)| QueryParameter {
            name: name.clone(),
            value: value.clone(),
            style: Style::Repeated,
        };
        Some(Operation {
            url: url.clone(),
            query: self.query.iter().map(parameter).collect(),
            headers: BTreeMap::new(),
            body: matches!(method.as_str(), "POST" | "PUT" | "PATCH").then(|| RequestBody {
                media_type: RequestBody::JSON.to_owned(),
                argument: None,
                styles: BTreeMap::new(),
            }),
            may_call_back: method == "POST" || self.job_timeout_seconds.is_some(),
            method,
        })
    }

    fn has_parameter(&self, name: &str) -> bool {
        self.parameters.as_ref().is_some_and(|schema| schema["properties"].get(name).is_some())
    }

    /// Checks the method and the templates.
    pub(super) fn check_operation(&self) -> Result<(), Invalid> {
        for (name, value) in &self.query {
            let field = format!("query.{name}");
            if value.contains("{{secret:") {
                return Err(Invalid::new(
                    field,
                    "must not hold credentials: put `{{secret:NAME}}` in a header",
                ));
            }
            self.check_placeholders(&field, value)?;
        }
        let Some(Operation { method, url: template, .. }) = self.operation() else { return Ok(()) };
        if !METHODS.contains(&method.as_str()) {
            return Err(Invalid::new("method", format!("must be one of {}", METHODS.join(", "))));
        }
        if parse_url("url", &template)?.host_str().is_some_and(|host| host.contains(['{', '}'])) {
            return Err(Invalid::new("url", "must not have a placeholder in its host"));
        }
        if template.split_once(['?', '#']).is_some_and(|(_, rest)| placeholders(rest).next().is_some()) {
            return Err(Invalid::new(
                "url",
                "may have placeholders only in its path: move this one to `query`",
            ));
        }
        self.check_placeholders("url", &template)
    }

    fn check_placeholders(&self, field: &str, template: &str) -> Result<(), Invalid> {
        match placeholders(template).find(|name| !self.has_parameter(name)) {
            Some(name) => {
                Err(Invalid::new(field, format!("has {{{name}}}, which is not a property in `parameters`")))
            }
            None => Ok(()),
        }
    }
}
