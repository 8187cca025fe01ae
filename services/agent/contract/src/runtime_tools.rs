//! The tools that act on the conversation itself. The agent domain answers their calls with no attempt.

use everturn_contracts::{
    guard::REVIEW, limits, question::ASK_USER, sources::RUNTIME_TOOLS, work::TAKE_MESSAGES,
};
use everturn_descriptor::built_in::{BuiltIn, Set};
use serde_json::json;

pub const ASKING: Set = Set {
    name: ASK_USER,
    domain: "agent",
    needs_approval: false,
    functions: &[BuiltIn {
        name: ASK_USER,
        description: "Asks the user a question, and waits for the answer. Use it when you need something that only they \
            can tell you.",
        parameters: || {
            let text = json!({"type": "string", "minLength": 1});
            let properties = json!({
                "question": text,
                "choices": {"type": "array", "items": text, "maxItems": limits::CHOICES, "description": "Answers to choose from"},
                "schema": {"type": "object", "description": "A JSON Schema of an object, if the answer has several fields"},
            });
            json!({"type": "object", "properties": properties, "required": ["question"], "additionalProperties": false})
        },
        repeatable: true,
    }],
};

pub const INTERNAL: Set = Set {
    name: RUNTIME_TOOLS,
    domain: "agent",
    needs_approval: false,
    functions: &[
        BuiltIn {
            name: TAKE_MESSAGES,
            description: "Returns the messages that have come to steer the turn.",
            parameters: || json!({"type": "object", "additionalProperties": false}),
            repeatable: true,
        },
        BuiltIn {
            name: REVIEW,
            description: "Lets a message or a reply pass, once a person has approved it.",
            parameters: || {
                let properties = json!({"on": {"enum": ["message", "reply"]}, "text": {"type": "string", "pattern": "\\S"}});
                json!({"type": "object", "properties": properties, "required": ["text"], "additionalProperties": false})
            },
            repeatable: true,
        },
    ],
};
