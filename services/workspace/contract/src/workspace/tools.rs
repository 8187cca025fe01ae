//! The tools with which an agent works on its files.

use everturn_descriptor::built_in::{BuiltIn, Set};
use serde_json::{Value, json};

pub const READ: &str = "read_file";
pub const WRITE: &str = "write_file";
pub const EDIT: &str = "edit_file";
pub const LIST: &str = "list_files";
pub const DELETE: &str = "delete_file";
pub const SEND: &str = "send_file";

pub const TOOLS: Set = Set {
    name: "files",
    domain: super::DOMAIN,
    needs_approval: false,
    functions: &[
        BuiltIn {
            name: READ,
            description: "Reads a text file, an image or a PDF of this conversation's workspace. A long text \
                comes in pieces.",
            parameters: || {
                let from = json!({"type": "integer", "minimum": 0, "description": "The first byte to read"});
                with_path(json!({"from": from}), &["path"])
            },
            repeatable: true,
        },
        BuiltIn {
            name: WRITE,
            description: "Creates or replaces a text file of the workspace, with the directories that it needs.",
            parameters: || with_path(json!({"text": {"type": "string"}}), &["path", "text"]),
            repeatable: true,
        },
        BuiltIn {
            name: EDIT,
            description: "Replaces a passage in a text file of the workspace.",
            parameters: || {
                let properties = json!({
                    "old": {"type": "string", "minLength": 1, "description": "Exactly as the file has it, and long enough to occur once"},
                    "new": {"type": "string"},
                    "all": {"type": "boolean", "description": "Replace every occurrence"},
                });
                with_path(properties, &["path", "old", "new"])
            },
            repeatable: true,
        },
        BuiltIn {
            name: LIST,
            description: "Lists a directory of the workspace, or with no path its top. Files that came with \
                messages are in attachments/, and tools' files and results that were cut short are in tool-results/.",
            parameters: || {
                let properties = json!({
                    "recursive": {"type": "boolean", "description": "List the files at every depth"},
                    "after": {"type": "string", "description": "The `next` of a list that was cut short"},
                });
                with_path(properties, &[])
            },
            repeatable: true,
        },
        BuiltIn {
            name: DELETE,
            description: "Deletes a file of the workspace, or a directory with all that is in it.",
            parameters: || with_path(json!({}), &["path"]),
            repeatable: true,
        },
    ],
};

/// This is a set of its own, because an agent that may read a file need not be meant to give it away.
pub const SENDING_TOOLS: Set = Set {
    name: SEND,
    domain: super::DOMAIN,
    needs_approval: false,
    functions: &[BuiltIn {
        name: SEND,
        description: "Sends a file of this conversation's workspace to the user, who gets it at once.",
        parameters: || with_path(json!({}), &["path"]),
        repeatable: true,
    }],
};

fn with_path(mut properties: Value, required: &[&str]) -> Value {
    properties["path"] =
        json!({"type": "string", "description": "From the workspace's top, such as notes/plan.md"});
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
