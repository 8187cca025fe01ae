//! The functions that a toolbox offers to a model or a script.

use std::{borrow::Cow, collections::BTreeSet};

use everturn_contracts::limits;
use everturn_contracts::{
    mounts::{Function, Mounts},
    tool::{self, Kind, Operation, READ_RESULT, SERVER_SEPARATOR, Tool, ToolRef},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Toolbox, listings::listed};

/// One function that can be called.
pub struct Offer<'a> {
    /// The name by which it is called.
    pub name: String,
    pub source: &'a ToolRef,
    /// The tool's definition. For an MCP function, this is the server's definition.
    pub tool: &'a Tool,
    /// What is declared under the name `SERVER__FUNCTION`, if that has been looked up.
    pub settings: Option<&'a Tool>,
    /// Whether the MCP server says that this function changes nothing.
    pub is_read_only: bool,
    /// The request that the function makes, if it is an operation of an API.
    listed_operation: Option<&'a Operation>,
    /// Whether the function was asked for by its own name, and not only through its server's name.
    is_named: bool,
    /// The function's description. For an MCP function, the name in it is the one that the server uses.
    function: Cow<'a, Function>,
    /// This is set if the function only connects the account without which its server lists nothing.
    unlisted: Option<(&'a Toolbox, &'a Mounts)>,
}

impl<'a> Offer<'a> {
    /// Offers another function of a server that could not be listed for want of an account. A call of it then waits
    /// for the user, and the server checks the name and the arguments afterwards.
    pub(crate) fn stand_in_for(&self, name: &str) -> Option<Offer<'a>> {
        let (Self { source, tool, .. }, (toolbox, mounts)) = (self, self.unlisted?);
        let function = name.strip_prefix(&source.name)?.strip_prefix(SERVER_SEPARATOR)?.to_owned();
        let is_wanted = (toolbox.names(source) || toolbox.1.contains(name))
            && (tool.functions.is_empty() || tool.functions.contains(&function));
        // A function whose name is respelled has its settings under that spelling, and must not evade them.
        (is_wanted && served_name(&source.name, &function) == name).then(|| Offer {
            name: name.to_owned(),
            settings: mounts.tools.get(name).map(|(_, settings)| settings),
            is_read_only: false,
            function: Cow::Owned(Function {
                name: function,
                description: String::new(),
                parameters: json!({}),
            }),
            unlisted: None,
            ..*self
        })
    }

    /// Returns the name that an MCP server or an API uses for this function, or `None` if it belongs to neither.
    pub fn served_as(&self) -> Option<&str> {
        self.tool.is_server().then_some(&self.function.name)
    }

    /// Returns how the arguments become a request, for an API's operation and for an `http` tool with a method or templates.
    pub(crate) fn operation(&self) -> Option<Operation> {
        self.listed_operation.cloned().or_else(|| self.tool.operation())
    }

    /// Returns whether its owner has marked it as read-only, here or in the `settings` of one function. A tool that acts as
    /// the user never runs, because it could ask that user to connect an account.
    pub fn may_run_in_evaluation(&self, settings: Option<&Tool>) -> bool {
        (self.tool.read_only || settings.is_some_and(|own| own.read_only)) && self.tool.account.is_none()
    }

    pub fn description(&self) -> &str {
        self.settings
            .and_then(|settings| settings.description.as_deref())
            .unwrap_or(&self.function.description)
    }

    pub fn parameters(&self) -> &Value {
        &self.function.parameters
    }

    /// Returns the function as a model is shown it.
    pub fn function(&self) -> Function {
        Function {
            name: self.name.clone(),
            description: self.description().to_owned(),
            parameters: self.parameters().clone(),
        }
    }
}

impl Toolbox {
    /// Returns the functions that can be called. If two have the same name, only the earlier tool's is offered.
    pub fn offers<'a>(&'a self, mounts: &'a Mounts) -> Vec<Offer<'a>> {
        let (mut offers, by_name) = (Vec::new(), self.by_name());
        for (source, tool) in &self.0 {
            let is_named = self.names(source);
            if !tool.has_functions() && is_named {
                let (name, function) = (source.name.clone(), Cow::Owned(own_function(&source.name, tool)));
                offers.push(Offer {
                    name,
                    source,
                    tool,
                    settings: None,
                    is_read_only: false,
                    listed_operation: None,
                    is_named,
                    function,
                    unlisted: None,
                });
            }
            let Some(listed) = listed(mounts, source) else { continue };
            for function in listed.functions() {
                let name = served_name(&source.name, &function.name);
                let is_named_alone = self.1.contains(&name);
                if is_named || is_named_alone || listed.described.lacks_account {
                    let mounted = mounts.tools.get(&name).map(|(_, settings)| settings);
                    offers.push(Offer {
                        settings: mounted.or_else(|| by_name.get(name.as_str()).copied()),
                        name,
                        source,
                        tool,
                        is_read_only: listed.described.read_only.contains(&function.name),
                        listed_operation: listed.described.operations.get(&function.name),
                        is_named: is_named_alone,
                        function: Cow::Borrowed(function),
                        unlisted: listed.described.lacks_account.then_some((self, mounts)),
                    });
                }
            }
        }
        let mut taken = BTreeSet::new();
        offers.retain(|offer| taken.insert(offer.name.clone()));
        offers
    }
}

/// Chooses the `room` offers that a request lists. If not all fit, those that were named one by one come first.
pub fn most_direct<'a, 'b>(offers: &'a [Offer<'b>], room: usize) -> Vec<&'a Offer<'b>> {
    let mut chosen = Vec::from_iter(offers);
    if chosen.len() > room {
        chosen.sort_by_key(|offer| !offer.is_named);
        chosen.truncate(room);
    }
    chosen
}

/// Returns the name by which a server's function is called.
pub fn served_name(server: &str, function: &str) -> String {
    callable_name(format!("{server}{SERVER_SEPARATOR}{function}"))
}

/// Respells a tool's name if a provider would refuse it. A digest then keeps it apart from its neighbours.
pub fn callable_name(name: String) -> String {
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

/// Returns the built-in tool with which a model reads more of a large result.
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

pub(crate) fn closed_object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
