//! The tool with which an agent offers its changes.

use everturn_descriptor::built_in::{BuiltIn, Set};
use serde_json::json;

pub const OPEN_PULL_REQUEST: &str = "open_pull_request";

pub const TOOLS: Set = Set {
    name: OPEN_PULL_REQUEST,
    domain: super::DOMAIN,
    needs_approval: true,
    functions: &[BuiltIn {
        name: OPEN_PULL_REQUEST,
        description: "Offers your changes to a repository that is mounted in the workspace, as a branch and \
            a pull request on GitHub. Call it again with the same branch to update that pull request, which \
            then holds just the changes of the latest call.",
        parameters: || {
            let properties = json!({
                "paths": {
                    "type": "array", "minItems": 1, "items": {"type": "string"},
                    "description": "The files or directories whose changes to offer, deleted ones too, from the workspace's top",
                },
                "branch": {"type": "string", "pattern": "^[a-z0-9][a-z0-9-]{0,49}$", "description": "A short name, such as fix-totals"},
                "title": {"type": "string", "pattern": "\\S", "maxLength": 200, "description": "Also the commit's message"},
                "body": {"type": "string", "description": "What changed and why, in Markdown"},
            });
            json!({"type": "object", "properties": properties, "required": ["paths", "branch", "title"], "additionalProperties": false})
        },
        repeatable: true,
    }],
};
