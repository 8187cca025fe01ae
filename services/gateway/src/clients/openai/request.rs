//! The parameters that both APIs have. Each is honoured or refused.

use std::collections::BTreeMap;

use everturn_base::{Invalid, check_id, limits};
use everturn_capabilities::schema;
use everturn_contracts::{client::Options, conversation::Principal, mounts::Function, tool};
use serde_json::{Map, Value, json};

use super::{ids::TurnId, transcript::Transcript};
use crate::clients::fields::{Fields, Parsed};

/// Room is kept for the built-in tools.
const MOST_FUNCTIONS: usize = limits::TOOLS - 2;

pub(super) struct Request {
    pub agent: String,
    pub transcript: Transcript,
    pub thread: Thread,
    pub options: Options,
    pub response_schema: Option<Value>,
    pub principal: Option<Principal>,
    pub is_streamed: bool,
    /// The parameters that a response repeats, and that nothing else in the message shows.
    pub shown: Map<String, Value>,
}

/// What a request goes on from.
pub(super) enum Thread {
    /// Nothing but its own transcript.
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
    /// Chat Completions keeps in a member what Responses keeps beside the `type`.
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
    /// Leaves in `body` what only one API has.
    pub fn parse(api: Api, body: &mut Fields, transcript: Transcript) -> Parsed<Self> {
        let agent: String = body.require("model")?;
        check_id("model", &agent)?;
        let repeated = ["metadata", "tool_choice", "user", "safety_identifier", "text", "reasoning"];
        let shown =
            repeated.iter().filter_map(|name| Some(((*name).to_owned(), body.peek(name)?.clone()))).collect();
        body.take::<BTreeMap<String, String>>("metadata")?;
        body.allow_only("top_p", &[json!(1)])?;
        body.allow_only("top_logprobs", &[json!(0)])?;
        body.allow_only("service_tier", &[json!("auto"), json!("default")])?;
        if body.take("store")? == Some(false) {
            return Err(Invalid::new(
                "store",
                "cannot be false: every turn is stored; set a retention instead",
            ));
        }
        let mut options = tools(api, body)?;
        options.temperature = body.take("temperature")?;
        if options.temperature.is_some_and(|temperature| !(0.0..=2.0).contains(&temperature)) {
            return Err(Invalid::new("temperature", "must be from 0 to 2"));
        }
        Ok(Self {
            agent,
            transcript,
            thread: Thread::Own,
            options,
            response_schema: None,
            principal: principal(body)?,
            is_streamed: body.take("stream")?.unwrap_or(false),
            shown,
        })
    }
}

fn principal(body: &mut Fields) -> Parsed<Option<Principal>> {
    let mut named = None;
    for member in ["user", "safety_identifier"] {
        let Some(user) = body.take::<String>(member)? else { continue };
        check_id(member, &user)?;
        if named.replace(user.clone()).is_some_and(|other| other != user) {
            return Err(Invalid::new(member, "differs from `user`, and both name the principal"));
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
        functions.push(api.read(tool, "function", |fields| function(fields, &functions))?);
    }
    let must_call = match body.take_if_text("tool_choice").as_deref() {
        None if body.peek("tool_choice").is_some() => {
            let mut choice = body.object("tool_choice")?;
            choice.allow_only("type", &[json!("function")])?;
            let name: String = api.read(choice, "function", |fields| fields.require("name"))?;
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
    // Arguments are always checked.
    fields.take::<bool>("strict")?;
    Ok(Function { name, description: fields.take("description")?.unwrap_or_default(), parameters })
}

pub(super) fn response_schema(api: Api, mut format: Fields) -> Parsed<Option<Value>> {
    let read = |fields: &mut Fields| {
        let mut schema: Map<String, Value> = fields.require("schema")?;
        if let Some(description) = fields.take::<String>("description")? {
            schema.insert("description".to_owned(), description.into());
        }
        // Replies are always checked, and a name asks for nothing.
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

/// Providers that take a level get this same one back.
pub(super) fn thinking_tokens(holder: &mut Fields, member: &str) -> Parsed<Option<u32>> {
    Ok(Some(match holder.take::<String>(member)?.as_deref() {
        None => return Ok(None),
        Some("low") => 2048,
        Some("medium") => 8192,
        Some("high") => 24_576,
        Some(_) => return Err(holder.invalid(member, "must be `low`, `medium` or `high`")),
    }))
}

pub(super) fn token_limit(body: &mut Fields, member: &str) -> Parsed<Option<u32>> {
    Ok(body.take::<std::num::NonZeroU32>(member)?.map(u32::from))
}
