//! A tool's definition.

mod operation;
mod request;
mod template;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::limits;
use everturn_base::{Definition, Invalid, check_id, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;
use utoipa::ToSchema;

pub use self::{
    operation::{METHODS, Operation, QueryParameter, RequestBody, Style},
    request::{FORM_BYTES, FilledRequest, URL_BYTES},
    template::is_one_segment,
};
use crate::{account::check_integration_name, is_false, seconds};

/// The name of the built-in tool that reads more of a result that was too large to show whole.
pub const READ_RESULT: &str = "read_result";
/// The name of the built-in tool that ends a turn with no reply.
pub const STAY_SILENT: &str = "stay_silent";
/// Stands between an MCP server's name and that of one of its functions.
pub const SERVER_SEPARATOR: &str = "__";

const MINUTE: u32 = 60;
const DAY: u32 = 24 * 60 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ToolKind)]
pub enum Kind {
    /// Sends the arguments to `url`, with a POST unless `method` names another.
    Http,
    /// Offers the functions of the MCP server at `url`, or of the one that `command` starts. A tool with neither is
    /// named `SERVER__FUNCTION`, and holds the settings of that one function.
    Mcp,
    /// Offers the operations of the REST API at `url` that an OpenAPI document describes. A tool with no `url` is named
    /// `API__OPERATION`, and holds the settings of that one operation.
    Openapi,
    /// Runs JavaScript: the tool's `source`, or else whatever the model writes.
    Script,
    /// Requests an address that the caller chooses, if an egress rule allows it.
    Fetch,
    /// Hands a task to `agent`.
    Agent,
    /// Calls a Rust function that `domain` hosts.
    Function,
    /// Calls a function in your worker, which declares the tool.
    Worker,
}

/// One revision of a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Tool {
    pub kind: Kind,
    /// Tells the model what it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The JSON Schema of its arguments, which are an object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub parameters: Option<Value>,
    /// The tool is safe to call twice, so a call whose outcome is unknown is made again, with the same idempotency key.
    #[serde(default)]
    pub repeatable: bool,
    /// The tool changes nothing, so an evaluation may be allowed to call it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub read_only: bool,
    /// Each call waits for a person's approval. The default is false, except for `open_pull_request`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<bool>,
    /// A JSON Schema. A call whose arguments pass it waits for a person's approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub approval_when: Option<Value>,
    /// A model's call does not hold up its turn, and the result starts a turn of its own.
    #[serde(default, skip_serializing_if = "is_false")]
    pub background: bool,
    /// The conversation's user is shown each result, with its files.
    #[serde(default, skip_serializing_if = "is_false")]
    pub show_result: bool,
    /// The holder of the conversation's chat token may give the approval.
    #[serde(default, skip_serializing_if = "is_false")]
    pub user_may_approve: bool,
    /// How long a call may wait for approval, or for its user to answer a question or connect an account. The default is a day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval_expiry_seconds: Option<u32>,
    /// How long one attempt may take. The default is 600 seconds, or a week for a task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u32>,
    /// How long after a 202 the result may be reported. The default is a day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_timeout_seconds: Option<u32>,
    /// The tool's address. In the path of an `http` tool, `{name}` stands for that argument.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The method of an `http` tool. The default is POST.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Parameters to add to the query. In the values of an `http` tool, `{name}` stands for that argument.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub query: BTreeMap<String, String>,
    /// The OpenAPI document: its URL, its text in JSON or YAML, or the object itself. With none, `url` is its URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub document: Option<Arc<Value>>,
    /// Headers to send with each request. A value may hold `{{secret:NAME}}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The integration in which the tool acts as the user. Each request carries the calling principal's credential.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// The program that runs an MCP server, followed by its arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The program's variables. A value may hold `{{secret:NAME}}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The server's functions, or the API's operations, that are offered. The default is all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<String>,
    /// All callers in the project use one session with the server. Set it only if the server keeps no state.
    #[serde(default, skip_serializing_if = "is_false")]
    pub shared_session: bool,
    /// The body of an async function of `args` and `tools`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The tools that the script may call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
}
event!(Tool = "tool/revised");

impl Definition for Tool {
    const KIND: &'static str = "tools";
}

/// One revision of a project's tool, or one mount on a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolRef {
    pub name: String,
    /// The tool's revision. For a mount it is the mount's offset in the conversation, and for a built-in tool it is 0.
    pub revision: u64,
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_mounted: bool,
}

/// Checks a tool's name. Models see this name, so every provider must accept it.
pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
    let reason = if !is_plain || !starts_well || name.len() > limits::TOOL_NAME_BYTES {
        format!(
            "must be up to {} letters, digits, `_` and `-`, and begin with a letter",
            limits::TOOL_NAME_BYTES
        )
    } else if [READ_RESULT, STAY_SILENT].contains(&name) {
        "is the name of a built-in tool".to_owned()
    } else {
        return Ok(());
    };
    Err(Invalid::new(field, reason))
}

/// Returns each beginning of a name that could be the server in `SERVER__FUNCTION`.
pub fn possible_servers(name: &str) -> impl Iterator<Item = &str> {
    let is_followed = |rest: &str| rest.strip_prefix(SERVER_SEPARATOR).is_some_and(|rest| !rest.is_empty());
    name.char_indices().skip(1).filter(move |(at, _)| is_followed(&name[*at..])).map(|(at, _)| &name[..at])
}

pub(crate) fn check_names(field: &str, names: &[String]) -> Result<(), Invalid> {
    if names.len() > limits::NAMED_TOOLS {
        return Err(Invalid::new(field, format!("may name {} tools at most", limits::NAMED_TOOLS)));
    }
    names.iter().enumerate().try_for_each(|(index, name)| check_name(&format!("{field}[{index}]"), name))
}

impl Tool {
    pub fn of_kind(kind: Kind) -> Self {
        Self {
            kind,
            description: None,
            parameters: None,
            repeatable: false,
            read_only: false,
            approval: None,
            approval_when: None,
            background: false,
            show_result: false,
            user_may_approve: false,
            approval_expiry_seconds: None,
            timeout_seconds: None,
            job_timeout_seconds: None,
            url: None,
            method: None,
            query: BTreeMap::new(),
            document: None,
            headers: BTreeMap::new(),
            account: None,
            command: Vec::new(),
            env: BTreeMap::new(),
            functions: Vec::new(),
            shared_session: false,
            source: None,
            capabilities: Vec::new(),
            agent: None,
            domain: None,
        }
    }

    /// Checks every field except `parameters`, because checking that needs a schema compiler.
    pub fn check(&self) -> Result<(), Invalid> {
        self.check_fields()?;
        if self.approval_when.is_some() && self.approval.is_some() {
            return Err(Invalid::new(
                "approval_when",
                "cannot be set beside `approval`, which decides for every call",
            ));
        }
        let longest = limits::TOOL_WAIT.as_secs() as u32;
        for (field, value) in [
            ("approval_expiry_seconds", self.approval_expiry_seconds),
            ("timeout_seconds", self.timeout_seconds),
            ("job_timeout_seconds", self.job_timeout_seconds),
        ] {
            if value.is_some_and(|value| !(1..=longest).contains(&value)) {
                return Err(Invalid::new(field, format!("must be from 1 to {longest}")));
            }
        }
        self.url.as_deref().map_or(Ok(()), |url| parse_url("url", url).map(drop))?;
        self.check_operation()?;
        self.check_document()?;
        self.agent.as_deref().map_or(Ok(()), |agent| check_id("agent", agent))?;
        self.domain.as_deref().map_or(Ok(()), |domain| check_id("domain", domain))?;
        self.account.as_deref().map_or(Ok(()), |name| check_integration_name("account", name))?;
        check_names("capabilities", &self.capabilities)?;
        self.headers
            .iter()
            .try_for_each(|(name, value)| check_header(&format!("headers.{name}"), name, value))
    }

    fn check_fields(&self) -> Result<(), Invalid> {
        use Kind::{Agent, Fetch, Function, Http, Mcp, Openapi, Script, Worker};
        let (kind, has_url, has_command) = (self.kind, self.url.is_some(), !self.command.is_empty());
        let has_own_parameters = matches!(kind, Http | Function | Worker) || self.source.is_some();
        let is_documented = kind == Openapi && self.document.is_some();
        // Each row holds a field's name, whether it is given, whether it is allowed, and whether it is required.
        let fields = [
            ("url", has_url, matches!(kind, Http | Mcp | Openapi), kind == Http || is_documented),
            ("method", self.method.is_some(), kind == Http, false),
            ("query", !self.query.is_empty(), has_url && kind != Mcp, false),
            ("document", self.document.is_some(), kind == Openapi, false),
            ("command", has_command, kind == Mcp && !has_url, false),
            ("headers", !self.headers.is_empty(), has_url || kind == Fetch, false),
            ("env", !self.env.is_empty(), has_command, false),
            ("functions", !self.functions.is_empty(), self.is_server(), false),
            ("account", self.account.is_some(), has_url, false),
            (
                "shared_session",
                self.shared_session,
                kind == Mcp && self.is_server() && self.account.is_none(),
                false,
            ),
            ("source", self.source.is_some(), kind == Script, false),
            ("capabilities", !self.capabilities.is_empty(), kind == Script, false),
            ("agent", self.agent.is_some(), kind == Agent, kind == Agent),
            ("domain", self.domain.is_some(), kind == Function, kind == Function),
            ("parameters", self.parameters.is_some(), has_own_parameters, false),
            ("job_timeout_seconds", self.job_timeout_seconds.is_some(), kind == Http, false),
            (
                "read_only",
                self.read_only,
                !matches!(kind, Fetch | Agent) && self.capabilities.is_empty() && !self.is_server(),
                false,
            ),
            ("repeatable", self.repeatable, !matches!(kind, Script | Agent), false),
        ];
        fields.into_iter().try_for_each(|(field, is_given, is_allowed, is_required)| match is_given {
            true if !is_allowed => {
                Err(Invalid::new(field, "does not apply to this kind of tool, as it is declared"))
            }
            false if is_required => Err(Invalid::new(field, "is required for this kind of tool")),
            _ => Ok(()),
        })
    }

    fn check_document(&self) -> Result<(), Invalid> {
        let Some(document) = &self.document else { return Ok(()) };
        if !document.is_string() && !document.is_object() {
            return Err(Invalid::new("document", "must be a URL, the document's text, or an object"));
        }
        if self.url.as_ref().is_some_and(|url| url.contains(['?', '#'])) {
            return Err(Invalid::new("url", "must end with its path: put fixed parameters in `query`"));
        }
        self.document_url().map_or(Ok(()), |url| parse_url("document", url).map(drop))
    }

    /// Returns the address of an `openapi` tool's document, unless the tool holds the document itself.
    pub fn document_url(&self) -> Option<&str> {
        let Some(document) = &self.document else {
            return self.url.as_deref().filter(|_| self.kind == Kind::Openapi);
        };
        document
            .as_str()
            .map(str::trim)
            .filter(|text| text.contains("://") && !text.contains(['\n', ' ', '"']))
    }

    /// Returns whether the tool's kind offers several functions, each named `SERVER__FUNCTION`.
    pub fn has_functions(&self) -> bool {
        matches!(self.kind, Kind::Mcp | Kind::Openapi)
    }

    /// Returns whether it declares an MCP server or a REST API, and not only the settings of one function.
    pub fn is_server(&self) -> bool {
        self.has_functions() && (self.url.is_some() || !self.command.is_empty())
    }

    /// Returns whether the server's functions can be listed only with a user's account. An API's document needs none.
    pub fn lists_for_each_user(&self) -> bool {
        self.kind == Kind::Mcp && self.account.is_some()
    }

    /// Returns what messages call this server.
    pub fn server_noun(&self) -> &'static str {
        if self.kind == Kind::Openapi { "API" } else { "MCP server" }
    }

    /// Checks that the name suits the tool, since only a function's settings may lack an address.
    pub fn check_named(&self, name: &str) -> Result<(), Invalid> {
        if self.has_functions() && !self.is_server() && possible_servers(name).next().is_none() {
            let noun = self.server_noun();
            let reason =
                format!("is required for an {noun}; only a tool named SERVER__FUNCTION may leave it out");
            return Err(Invalid::new("url", reason));
        }
        Ok(())
    }

    pub fn timeout(&self) -> Duration {
        let default = if self.kind == Kind::Agent { seconds(7 * DAY) } else { limits::CALL_TIME };
        self.timeout_seconds.map_or(default, seconds)
    }

    pub fn job_timeout(&self) -> Duration {
        seconds(self.job_timeout_seconds.unwrap_or(DAY))
    }

    pub fn approval_expiry(&self) -> Duration {
        seconds(self.approval_expiry_seconds.unwrap_or(DAY))
    }
}

/// Parses an address to which a tool's requests may be sent.
pub fn parse_url(field: &str, text: &str) -> Result<Url, Invalid> {
    let url = Url::parse(text).map_err(|error| Invalid::new(field, format!("is not a URL: {error}")))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Invalid::new(field, "must start with http:// or https://"));
    }
    if !url.username().is_empty() || url.password().is_some() || text.contains("{{secret:") {
        return Err(Invalid::new(field, "must not hold credentials: put `{{secret:NAME}}` in a header"));
    }
    Ok(url)
}

/// Checks a header that a user supplies. Users may not set the headers that frame a request, or those that a receiver
/// trusts to come from Everturn.
pub fn check_header(field: &str, name: &str, value: &str) -> Result<(), Invalid> {
    const RESERVED: [&str; 7] = [
        "host",
        "content-length",
        "transfer-encoding",
        "connection",
        "upgrade",
        "idempotency-key",
        "traceparent",
    ];
    let name = name.to_ascii_lowercase();
    let reason = if name.is_empty()
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    {
        "is not a header's name"
    } else if RESERVED.contains(&name.as_str()) || name.starts_with("everturn-") {
        "is a header that Everturn sets"
    } else if value.contains(char::is_control) {
        "must not hold control characters"
    } else {
        return Ok(());
    };
    Err(Invalid::new(field, reason))
}
