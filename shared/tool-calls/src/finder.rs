//! Two built-in tools for an agent that has more tools than one request can list: one searches them all,
//! and the other calls what was found. The request's list of tools therefore never has to change.

use std::cmp::Reverse;

use everturn_base::Payload;
use everturn_contracts::limits;
use everturn_contracts::{
    calls::Target,
    mounts::Function,
    tool::{Tool, ToolRef},
};
use everturn_descriptor::built_in;
use everturn_processor::Fault;
use serde::Deserialize;
use serde_json::json;

use crate::{Offer, offers::closed_object};

/// The agent answers a search itself, because it alone knows the turn's tools.
const DOMAIN: &str = "agent";
const MOST_MATCHES: usize = 10;
/// The most words of a query that are used. Each word costs a pass over all descriptions.
const MOST_WORDS: usize = 16;

pub struct Finder {
    pub find: Function,
    pub call: Function,
}

/// A call that a model made through [`Finder::call`].
pub struct Forwarded {
    pub name: String,
    pub arguments: String,
}

/// The arguments of [`Finder::find`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    query: String,
    skip: usize,
}

impl Finder {
    /// Returns the two tools, or `None` if there is nothing to find. If an offer has one of their usual names, it keeps
    /// the name and the built-in tool takes another.
    pub fn among(offers: &[Offer]) -> Option<Self> {
        let free = |usual: &str| {
            let mut name = usual.to_owned();
            while offers.iter().any(|offer| offer.name == name) {
                name.push('_');
            }
            name
        };
        let (find, call) = (free("find_tools"), free("call_tool"));
        let searching = json!({
            "query": {"type": "string", "description": "Keywords, or a tool's name. With none, all tools are listed"},
            "skip": {"type": "integer", "minimum": 0, "description": "How many matches to pass over, to read on"},
        });
        let calling = json!({
            "name": {"type": "string", "description": format!("The tool's name, as {find} gave it")},
            "arguments": {"type": "object", "additionalProperties": true, "description": "As its parameters require"},
        });
        let about_finding = format!(
            "You have more tools than are listed here. This searches all of them, and gives each match's \
             name, description and parameters. Call a match with {call}."
        );
        let about_calling = format!("Calls a tool that {find} found.");
        (!offers.is_empty()).then(|| Self {
            find: Function {
                name: find,
                description: about_finding,
                parameters: closed_object(searching, &[]),
            },
            call: Function {
                name: call,
                description: about_calling,
                parameters: closed_object(calling, &["name"]),
            },
        })
    }

    pub(crate) fn target(&self) -> Target {
        let tool = ToolRef { name: self.find.name.clone(), revision: built_in::REVISION, is_mounted: false };
        Target::Function { domain: DOMAIN.to_owned(), tool }
    }
}

/// Returns whether a call is one of [`Finder::find`]. The agent domain's other functions all come with sources.
pub fn is_search(target: &Target) -> bool {
    matches!(target, Target::Function { domain, tool } if domain == DOMAIN && tool.revision == built_in::REVISION && !built_in::is_implied(&tool.name))
}

impl Forwarded {
    /// Reads the arguments of [`Finder::call`]. The inner ones stay exactly as they were written.
    pub fn parse(written: &str) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Written {
            name: String,
            arguments: Option<Payload>,
        }
        let Written { name, arguments } = serde_json::from_str(written).map_err(|error| {
            Fault::new("invalid_arguments", format!("give the tool's `name` and its `arguments`: {error}"))
        })?;
        // Some models can write an object of no fixed shape only inside a string.
        let arguments = arguments.map(|json| json.decode().unwrap_or_else(|_| json.json().to_owned()));
        Ok(Self { name, arguments: arguments.unwrap_or_default() })
    }
}

impl Search {
    /// Returns the best matches as JSON. `settings` looks up what is declared under a function's own name.
    pub fn answer<'a>(&self, offers: &[Offer], mut settings: impl FnMut(&str) -> Option<&'a Tool>) -> String {
        let query = self.query.trim().to_lowercase();
        let words = query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let words: Vec<_> = words.take(MOST_WORDS).collect();
        let mut matches: Vec<_> = offers.iter().map(|offer| (score(offer, &query, &words), offer)).collect();
        matches.retain(|(score, _)| *score > 0 || words.is_empty());
        matches.sort_by_key(|(score, _)| Reverse(*score));

        let (mut shown, mut bytes) = (Vec::new(), 0);
        for (_, offer) in matches.iter().skip(self.skip).take(MOST_MATCHES) {
            let mut function = offer.function();
            if offer.served_as().is_some()
                && offer.settings.is_none()
                && let Some(own) = settings(&offer.name).and_then(|tool| tool.description.clone())
            {
                function.description = own;
            }
            bytes += json!(function).to_string().len();
            if bytes > limits::EXCERPT_BYTES && !shown.is_empty() {
                break;
            }
            shown.push(function);
        }
        let next = Some(self.skip.saturating_add(shown.len())).filter(|next| *next < matches.len());
        json!({"matches": matches.len(), "tools": shown, "next_skip": next}).to_string()
    }
}

/// Scores how well an offer matches a query. A word counts most if it is a whole word, and more in the name than in the
/// description.
fn score(offer: &Offer, query: &str, words: &[&str]) -> usize {
    let (name, description) = (offer.name.to_lowercase(), offer.description().to_lowercase());
    if name == query || offer.served_as().is_some_and(|own| own.eq_ignore_ascii_case(query)) {
        return usize::MAX;
    }
    let weigh = |text: &str, word: &str| {
        let is_whole = || text.split(|c: char| !c.is_alphanumeric()).any(|other| other == word);
        if text.contains(word) { 1 + 2 * usize::from(is_whole()) } else { 0 }
    };
    words.iter().map(|word| 2 * weigh(&name, word) + weigh(&description, word)).sum()
}
