//! From tools' names to the functions that a model or a script is offered.

use std::time::Duration;

use everturn_base::limits;
use everturn_contracts::{
    built_in,
    mounts::{Function, Listed, Listing, Mounts},
    tool::{self, Kind, READ_RESULT, SERVER_SEPARATOR, Tool, ToolRef},
    turns::TurnError,
};
use everturn_processor::{Includes, Lookup, Outcome, Plan, Processor, Settled};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// A server is asked for its functions again, at a turn's start, after this long.
const LISTING_LIFE: Duration = Duration::from_secs(60 * 60);
/// With no tools domain running, nobody else would end a listing.
const LISTING_PATIENCE: Duration = Duration::from_secs(90);

/// Tools at fixed revisions.
#[derive(Clone, Debug, Default)]
pub struct Toolbox(pub Vec<(ToolRef, Tool)>);

pub struct Offer<'a> {
    pub function: Function,
    pub source: &'a ToolRef,
    pub tool: &'a Tool,
    /// Its own server's name for it.
    pub served_as: Option<&'a str>,
}

impl Toolbox {
    /// The tools that these names mean now. A built-in tool or set counts where nothing of its name is
    /// declared, and a name that means none is left out.
    /// `None` means that the plan must end here, to be made again.
    pub fn resolve<'a, P: Processor>(
        plan: &mut Plan<P>,
        mounts: &Mounts,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Option<Self> {
        let (mut tools, mut is_pending) = (Vec::<(ToolRef, Tool)>::new(), false);
        let mut declared = |name: &str| match mounts.tools.get(name) {
            Some((revision, tool)) => Some(entry(name, *revision, true, tool.clone())),
            None => match plan.definition::<Tool>(name, None) {
                Lookup::Found(latest) => Some(entry(name, latest.number, false, latest.definition.clone())),
                lookup => {
                    is_pending |= lookup == Lookup::Pending;
                    None
                }
            },
        };
        for name in names {
            let meant = match declared(name).or_else(|| undeclared(name)) {
                Some(tool) => vec![tool],
                None => built_in::members(name)
                    .filter_map(|member| declared(member).filter(may_stand_in).or_else(|| undeclared(member)))
                    .collect(),
            };
            for (source, tool) in meant {
                if tools.iter().all(|(known, _)| known.name != source.name) {
                    tools.push((source, tool));
                }
            }
        }
        (!is_pending).then_some(Self(tools))
    }

    /// Whether every MCP server has been asked for its functions. If not, the plan asks, and must end here.
    /// Only a listing from before the offset `since` is renewed, so one turn sees one list.
    #[must_use]
    pub fn is_listed<P: Processor>(&self, plan: &mut Plan<P>, mounts: &Mounts, since: u64) -> bool
    where
        P::Emits: Includes<Listing> + Includes<Settled<Listing>>,
    {
        let mut is_listed = true;
        for (server, _) in self.0.iter().filter(|(_, tool)| tool.kind == Kind::Mcp) {
            let now = plan.now();
            let is_stale = |listed: &Listed| {
                let has_worked = matches!(listed.outcome, Some(Outcome::Succeeded(_)));
                listed.request < since && (!has_worked || now.since(listed.requested_at) > LISTING_LIFE)
            };
            match mounts.listings.get(&server.name) {
                Some(listed) if listed.outcome.is_none() => {
                    if plan.is_due(listed.requested_at + LISTING_PATIENCE) {
                        plan.settle::<Listing>(listed.request, 0, Outcome::Expired { last_error: None });
                    }
                }
                Some(listed) if listed.server == *server && !is_stale(listed) => continue,
                _ => plan.emit(Listing { server: server.clone() }),
            }
            is_listed = false;
        }
        is_listed
    }

    /// Each has a name of its own: of two with one name, the earlier tool's is offered.
    pub fn offers<'a>(&'a self, mounts: &'a Mounts) -> Vec<Offer<'a>> {
        let mut offers = Vec::<Offer>::new();
        for (source, tool) in &self.0 {
            let served = match listing(mounts, source) {
                Some(Outcome::Succeeded(functions)) => functions.as_slice(),
                _ => &[],
            };
            let served = served.iter().map(|function| {
                let name = served_name(&source.name, &function.name);
                (Function { name, ..function.clone() }, Some(function.name.as_str()))
            });
            let own = (tool.kind != Kind::Mcp).then(|| (own_function(&source.name, tool), None));
            for (function, served_as) in served.chain(own) {
                if offers.iter().all(|offer| offer.function.name != function.name) {
                    offers.push(Offer { function, source, tool, served_as });
                }
            }
        }
        offers
    }

    /// The servers whose functions are missing, and why.
    pub fn unavailable<'a>(&'a self, mounts: &'a Mounts) -> impl Iterator<Item = (&'a str, String)> {
        self.0
            .iter()
            .filter_map(|(source, _)| Some((&*source.name, TurnError::of(listing(mounts, source)?)?.message)))
    }
}

fn entry(name: &str, revision: u64, is_mounted: bool, tool: Tool) -> (ToolRef, Tool) {
    (ToolRef { name: name.to_owned(), revision, is_mounted }, built_in::completed(name, tool))
}

fn undeclared(name: &str) -> Option<(ToolRef, Tool)> {
    Some(entry(name, built_in::REVISION, false, built_in::tool(name)?))
}

/// Naming a set must not grant a project's own tool that happens to have a member's name.
fn may_stand_in((source, tool): &(ToolRef, Tool)) -> bool {
    source.is_mounted || built_in::is_adjusted_by(&source.name, tool)
}

fn listing<'a>(mounts: &'a Mounts, server: &ToolRef) -> Option<&'a Outcome<Vec<Function>>> {
    mounts.listings.get(&server.name).filter(|listed| listed.server == *server)?.outcome.as_ref()
}

/// A name that a provider would refuse is respelled, and a digest keeps it apart from its neighbours.
fn served_name(server: &str, function: &str) -> String {
    let name = format!("{server}{SERVER_SEPARATOR}{function}");
    if tool::check_name("", &name).is_ok() {
        return name;
    }
    let digest = hex::encode(&Sha256::digest(&name)[..4]);
    let plain = name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
    format!("{}_{digest}", plain.take(limits::TOOL_NAME_BYTES - 1 - digest.len()).collect::<String>())
}

fn own_function(name: &str, tool: &Tool) -> Function {
    let text = |about: &str| json!({"type": "string", "description": about});
    let (usual, mut parameters) = match tool.kind {
        Kind::Fetch => {
            let properties = json!({
                "url": text("An http or https URL"),
                "method": {"type": "string", "enum": ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]},
                "headers": {"type": "object", "additionalProperties": {"type": "string"}},
                "body": {"type": "string"},
            });
            ("Makes an HTTP request.", closed_object(properties, &["url"]))
        }
        Kind::Agent => {
            let task = json!({"type": "string", "pattern": "\\S", "description": "The whole task: the agent sees nothing else"});
            (
                "Hands a task to another agent, and gives its answer.",
                closed_object(json!({"task": task}), &["task"]),
            )
        }
        Kind::Script if tool.source.is_none() => {
            let reach = match tool.capabilities.as_slice() {
                [] => "It has no network, files or modules.".to_owned(),
                names => format!("It reaches only `await tools.NAME(arguments)`, for: {}.", names.join(", ")),
            };
            let code = text(&format!("The body of an async function, which returns the result. {reach}"));
            ("Runs JavaScript.", closed_object(json!({"code": code}), &["code"]))
        }
        _ => ("", tool.parameters.clone().unwrap_or_else(|| json!({"properties": {}}))),
    };
    if let Some(schema) = parameters.as_object_mut() {
        schema.entry("type").or_insert_with(|| "object".into());
    }
    Function {
        name: name.to_owned(),
        description: tool.description.as_deref().unwrap_or(usual).to_owned(),
        parameters,
    }
}

/// The built-in tool that reads on in a large result.
pub fn read_result() -> Function {
    let number = |about: &str| json!({"type": "integer", "minimum": 0, "description": about});
    let properties =
        json!({"result": number("The result's number"), "from": number("The first byte to read")});
    Function {
        name: READ_RESULT.to_owned(),
        description: "Reads more of a tool's result that was cut short.".to_owned(),
        parameters: closed_object(properties, &["result", "from"]),
    }
}

fn closed_object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
