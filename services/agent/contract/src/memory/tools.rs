//! The tools with which an agent keeps its memory of a user.

use everturn_contracts::sources::MEMORY_TOOLS;
use everturn_descriptor::built_in::{BuiltIn, Set};
use serde_json::{Value, json};

pub const REMEMBER: &str = "remember";
pub const EDIT: &str = "edit_memory";
pub const READ: &str = "read_memory";

pub const TOOLS: Set = Set {
    name: MEMORY_TOOLS,
    domain: "agent",
    needs_approval: false,
    functions: &[
        BuiltIn {
            name: REMEMBER,
            description: "Saves a lasting fact about this user, such as a preference, for your later conversations \
                with them. Call it when they tell you one, or ask you to remember something.",
            parameters: || {
                let text = json!({
                    "type": "string",
                    "minLength": 1,
                    "description": "The fact, as a short sentence that is clear by itself",
                });
                with_file(json!({"text": text}), &["text"])
            },
            repeatable: true,
        },
        BuiltIn {
            name: EDIT,
            description: "Corrects or deletes something in your memory of this user.",
            parameters: || {
                let properties = json!({
                    "old": {"type": "string", "minLength": 1, "description": "Exactly as the memory has it, and long enough to occur once"},
                    "new": {"type": "string", "description": "Leave it empty to delete"},
                    "all": {"type": "boolean", "description": "Replace every occurrence"},
                });
                with_file(properties, &["old", "new"])
            },
            repeatable: true,
        },
        BuiltIn {
            name: READ,
            description: "Reads a whole file of your memory of this user, and lists the other files.",
            parameters: || with_file(json!({}), &[]),
            repeatable: true,
        },
    ],
};

fn with_file(mut properties: Value, required: &[&str]) -> Value {
    properties["file"] = json!({
        "type": "string",
        "description": "Leave it out for notes.md, the only file that you are shown in every conversation",
    });
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
