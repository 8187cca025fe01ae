//! The parameters that both APIs have. Each is honoured, accepted as a hint, or refused.

use std::collections::BTreeMap;

use everturn_base::{Invalid, check_id};
use everturn_contracts::{client::Options, conversation::Principal, limits, mounts::Function, tool};
use everturn_tool_calls::schema;
use serde_json::{Map, Value, json};

use super::{hints, ids::TurnId, transcript::Transcript};
use crate::clients::fields::{Fields, Parsed};

/// The most functions that a client may declare. It leaves room for two built-in tools.
const MOST_FUNCTIONS: usize = limits::TOOLS - 2;

pub(super) struct Request {
    pub agent: String,
    pub transcript: Transcript,
    pub thread: Thread,
    pub options: Options,
    pub response_schema: Option<Value>,
    pub principal: Option<Principal>,
    pub is_streamed: bool,
    pub is_background: bool,
    /// It is false if the client asks that nothing be kept.
    pub is_stored: bool,
    /// The parameters that a response repeats, and that nothing else in the message shows.
    pub shown: Map<String, Value>,
}

/// The earlier history that a request continues.
pub(super) enum Thread {
    /// The request has no history but its own transcript.
    Own,
    After(TurnId),
    In(String),
    /// A conversation that has the transcript already, up to its last reply.
    ResentTo(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Api {
    Responses,
    Chat,
}

impl Api {
    /// Reads an object whose fields Chat Completions nests under `member`, and Responses puts beside `type`.
    fn read<T>(
        self,
        mut outer: Fields,
        member: &str,
        read: impl FnOnce(&mut Fields) -> Parsed<T>,
    ) -> Parsed<T> {
        if self == Self::Chat {
            let inner = outer.object(member)?;
            outer.end()?;
            outer = inner;
        }
        let value = read(&mut outer)?;
        outer.end().map(|()| value)
    }
}

impl Request {
    /// Reads the parameters that both APIs share, and leaves the others in `body`.
    pub fn parse(api: Api, body: &mut Fields, transcript: Transcript) -> Parsed<Self> {
        let agent: String = body.require("model")?;
        check_id("model", &agent)?;
        let repeated = [
            "metadata",
            "tool_choice",
            "user",
            "safety_identifier",
            "text",
            "reasoning",
            "truncation",
            "prompt_cache_key",
        ];
        let shown =
            repeated.iter().filter_map(|name| Some(((*name).to_owned(), body.peek(name)?.clone()))).collect();
        body.take::<BTreeMap<String, String>>("metadata")?;
        body.allow_only("top_logprobs", &[json!(0)])?;
        body.skip(&hints::OF_BOTH_APIS);
        let mut caching = body.object("prompt_cache_options")?;
        caching.allow_only("prewarm", &[json!(false)])?;
        caching.end_with(&hints::OF_PROMPT_CACHE_OPTIONS)?;
        let mut options = tools(api, body)?;
        options.temperature = body.take("temperature")?;
        if options.temperature.is_some_and(|temperature| !(0.0..=2.0).contains(&temperature)) {
            return Err(Invalid::new("temperature", "must be from 0 to 2"));
        }
        // Clients send 1 for "no limit", and some models refuse any value.
        options.top_p = body.take("top_p")?.filter(|top_p| *top_p != 1.0);
        if options.top_p.is_some_and(|top_p| !(0.0..=1.0).contains(&top_p)) {
            return Err(Invalid::new("top_p", "must be from 0 to 1"));
        }
        Ok(Self {
            agent,
            transcript,
            thread: Thread::Own,
            options,
            response_schema: None,
            principal: principal(body)?,
            is_streamed: body.take("stream")?.unwrap_or(false),
            is_background: false,
            is_stored: body.take("store")?.unwrap_or(true),
            shown,
        })
    }
}

/// Reads the principal. `user` is preferred, because a client that sends both fields usually puts a digest of it in
/// `safety_identifier`.
fn principal(body: &mut Fields) -> Parsed<Option<Principal>> {
    let mut named = None;
    for member in ["user", "safety_identifier"] {
        if let Some(user) = body.take::<String>(member)?.filter(|user| !user.is_empty()) {
            check_id(member, &user)?;
            named.get_or_insert(user);
        }
    }
    Ok(named.map(|user| Principal { tenant: None, user }))
}

fn tools(api: Api, body: &mut Fields) -> Parsed<Options> {
    let (declared, mut functions) = (body.objects("tools")?, Vec::<Function>::new());
    if declared.len() > MOST_FUNCTIONS {
        return Err(Invalid::new("tools", format!("may be {MOST_FUNCTIONS} at most")));
    }
    for mut tool in declared {
        if tool.require::<String>("type")? != "function" {
            return Err(tool.invalid("type", "must be `function`; give the agent any other kind of tool"));
        }
        tool.skip(&hints::OF_FUNCTIONS);
        functions.push(api.read(tool, "function", |fields| function(fields, &functions))?);
    }
    let must_call = match body.take_if_text("tool_choice").as_deref() {
        None if body.peek("tool_choice").is_some_and(|choice| choice["type"] == "allowed_tools") => {
            let mut choice = body.object("tool_choice")?;
            choice.skip(&["type"]);
            api.read(choice, "allowed_tools", |allowed| keep_allowed(api, allowed, &mut functions))?
        }
        None if body.peek("tool_choice").is_some() => {
            let name = chosen_name(api, body.object("tool_choice")?)?;
            functions.retain(|function| function.name == name);
            true
        }
        None | Some("auto") => false,
        Some("none") => {
            functions.clear();
            false
        }
        Some("required") => true,
        Some(_) => {
            return Err(Invalid::new("tool_choice", "must be `auto`, `none`, `required` or a function"));
        }
    };
    if must_call && functions.is_empty() {
        return Err(Invalid::new("tool_choice", "asks for a function that is not in `tools`"));
    }
    let single_call = body.take("parallel_tool_calls")? == Some(false);
    Ok(Options { functions, must_call, single_call, ..Options::default() })
}

fn chosen_name(api: Api, mut choice: Fields) -> Parsed<String> {
    choice.allow_only("type", &[json!("function")])?;
    api.read(choice, "function", |fields| fields.require("name"))
}

/// Keeps the functions that `allowed_tools` lists, and returns whether one of them must be called.
fn keep_allowed(api: Api, allowed: &mut Fields, functions: &mut Vec<Function>) -> Parsed<bool> {
    let names = allowed.objects("tools")?.into_iter().map(|choice| chosen_name(api, choice));
    let names = names.collect::<Parsed<Vec<_>>>()?;
    functions.retain(|function| names.contains(&function.name));
    match allowed.require::<String>("mode")?.as_str() {
        "auto" => Ok(false),
        "required" => Ok(true),
        _ => Err(allowed.invalid("mode", "must be `auto` or `required`")),
    }
}

fn function(fields: &mut Fields, others: &[Function]) -> Parsed<Function> {
    let name: String = fields.require("name")?;
    tool::check_name(&fields.name("name"), &name)?;
    if others.iter().any(|other| other.name == name) {
        return Err(fields.invalid("name", "is that of another function"));
    }
    let mut parameters: Map<String, Value> = fields.take("parameters")?.unwrap_or_default();
    if parameters.entry("type").or_insert_with(|| "object".into()) != "object" {
        return Err(fields.invalid("parameters.type", "must be \"object\""));
    }
    let parameters = Value::Object(parameters);
    schema::check(&fields.name("parameters"), &parameters)?;
    // `strict` is ignored, because arguments are always checked.
    fields.take::<bool>("strict")?;
    fields.skip(&hints::OF_FUNCTIONS);
    Ok(Function { name, description: fields.take("description")?.unwrap_or_default(), parameters })
}

pub(super) fn response_schema(api: Api, mut format: Fields) -> Parsed<Option<Value>> {
    let read = |fields: &mut Fields| {
        let mut schema: Map<String, Value> = fields.require("schema")?;
        if let Some(description) = fields.take::<String>("description")? {
            schema.insert("description".to_owned(), description.into());
        }
        // `strict` is ignored because replies are always checked, and `name` has no effect.
        fields.skip(&["strict", "name"]);
        let schema = Value::Object(schema);
        schema::check(&fields.name("schema"), &schema).map(|()| Some(schema))
    };
    match format.take::<String>("type")?.as_deref() {
        None | Some("text") => format.end().map(|()| None),
        Some("json_object") => format.end().map(|()| Some(json!({"type": "object"}))),
        Some("json_schema") => api.read(format, "json_schema", read),
        Some(_) => Err(format.invalid("type", "must be `text`, `json_object` or `json_schema`")),
    }
}

pub(super) fn token_limit(body: &mut Fields, member: &str) -> Parsed<Option<u32>> {
    Ok(body.take::<std::num::NonZeroU32>(member)?.map(u32::from))
}
