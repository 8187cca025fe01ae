//! The tool with which an agent searches its knowledge, and its user's memory and past conversations.

use everturn_contracts::sources::SEARCH_TOOLS;
use everturn_descriptor::built_in::{BuiltIn, Set};
use serde_json::json;

pub const SEARCH: &str = "search";

pub const TOOLS: Set = Set {
    name: SEARCH_TOOLS,
    // The agent domain asks on the model's behalf, so a call ends soon even if this domain is not running.
    domain: "agent",
    needs_approval: false,
    functions: &[BuiltIn {
        name: SEARCH,
        description: "Searches your documents, and what this user has told you before, by their words. It gives the \
            best passages, each with its source. Name the path of a document that you rely on.",
        parameters: || {
            let properties = json!({
                "query": {"type": "string", "description": "A question, or the words that the passage would hold"},
                "in": {
                    "type": "string",
                    "enum": ["documents", "memory", "conversations"],
                    "description": "Leave it out to search everything",
                },
            });
            json!({"type": "object", "properties": properties, "required": ["query"], "additionalProperties": false})
        },
        repeatable: true,
    }],
};
