//! A question that a call puts to the conversation's user. The user's next message answers it.

use everturn_base::{Invalid, Payload, Timestamp, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::limits;

/// The name of the built-in tool with which an agent asks.
pub const ASK_USER: &str = "ask_user";

/// A question, as the user is shown it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Question {
    /// Give it as a message's `answers`, to be sure of which question the message answers.
    pub id: String,
    pub question: String,
    /// The suggested answers. The user may write another.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
    /// A JSON Schema for the answer, from which a client can draw a form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// A call waits for the user's answer. This event's offset is the question's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Asked {
    pub call: u64,
    /// The turns that wait.
    pub turns: Vec<u64>,
    pub question: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    pub expires_at: Timestamp,
    /// What the call's host needs in order to go on. No client is shown it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<Payload>,
}
event!(Asked = "question/asked");

impl Asked {
    /// Returns the question that this event, at `offset`, asks.
    pub fn shown(&self, offset: u64) -> Question {
        Question {
            id: offset.to_string(),
            question: self.question.clone(),
            choices: self.choices.clone(),
            schema: self.schema.clone(),
            expires_at: self.expires_at,
        }
    }

    /// Checks the sizes. It does not check that `schema` is one, because that needs a schema compiler.
    pub fn check(&self) -> Result<(), Invalid> {
        let bytes = self.question.len() + self.choices.iter().map(String::len).sum::<usize>();
        if self.question.trim().is_empty() || self.choices.iter().any(|choice| choice.trim().is_empty()) {
            Err(Invalid::new("question", "and its choices must not be blank"))
        } else if bytes > limits::QUESTION_BYTES {
            Err(Invalid::new(
                "question",
                format!("may be {} bytes at most, with its choices", limits::QUESTION_BYTES),
            ))
        } else if self.choices.len() > limits::CHOICES {
            Err(Invalid::new("choices", format!("may be {} at most", limits::CHOICES)))
        } else {
            Ok(())
        }
    }
}

/// A question can no longer be answered, and its call goes on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Closed {
    pub call: u64,
    /// The offset at which it was asked.
    pub question: u64,
    /// There is none if the question expired, or if the call has no user to ask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
}
event!(Closed = "question/closed");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    /// The turn of the message that answered.
    pub turn: u64,
    pub text: String,
    /// The answer as JSON, if the question has a schema and the answer passes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Payload>,
}

/// Returns the values that a typed answer could mean under a schema, the likeliest first. A person who has no form
/// may write the value of the only field, or a line `name: value` for each.
pub fn readings(schema: &Value, text: &str) -> Vec<Value> {
    let text = text.trim();
    let mut readings = Vec::from_iter(serde_json::from_str(text).ok());
    let Some(fields) = schema["properties"].as_object() else {
        readings.push(typed(schema, text));
        return readings;
    };
    let member = |line: &str| {
        let (label, value) = line.split_once(':')?;
        let is_label = |name: &str| name.eq_ignore_ascii_case(label.trim());
        let is_meant = |(name, field): &(&String, &Value)| {
            is_label(name) || field["title"].as_str().is_some_and(is_label)
        };
        fields.iter().find(is_meant).map(|(name, field)| (name.clone(), typed(field, value.trim())))
    };
    let members: Option<Map<_, _>> =
        text.lines().filter(|line| !line.trim().is_empty()).map(member).collect();
    readings.extend(members.map(Value::Object));
    if let [(name, field)] = Vec::from_iter(fields)[..] {
        readings.push(Value::Object(Map::from_iter([(name.clone(), typed(field, text))])));
    }
    readings
}

fn typed(field: &Value, text: &str) -> Value {
    let mut options = field["enum"].as_array().into_iter().flatten();
    if let Some(option) =
        options.find(|option| option.as_str().is_some_and(|it| it.eq_ignore_ascii_case(text)))
    {
        return option.clone();
    }
    match (field["type"].as_str(), text.to_ascii_lowercase().as_str()) {
        (Some("boolean"), "yes" | "true") => true.into(),
        (Some("boolean"), "no" | "false") => false.into(),
        (Some("string") | None, _) => text.into(),
        _ => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_that_was_typed_without_a_form_is_read_by_its_schema() {
        let one = |field| json!({"type": "object", "properties": {"it": field}});
        let two =
            json!({"properties": {"seats": {"type": "integer"}, "at": {"type": "string", "title": "Time"}}});
        for (schema, text, value) in [
            (one(json!({"type": "boolean"})), " Yes ", json!({"it": true})),
            (one(json!({"type": "string"})), "12", json!({"it": "12"})),
            (one(json!({"enum": ["Red"]})), "red", json!({"it": "Red"})),
            (json!({"type": "number"}), "2.5", json!(2.5)),
            (two.clone(), "Seats: 4\n\ntime: 19:30", json!({"seats": 4, "at": "19:30"})),
            (two.clone(), r#"{"seats": 4}"#, json!({"seats": 4})),
        ] {
            assert!(readings(&schema, text).contains(&value), "{text}");
        }
        assert!(readings(&two, "never mind").is_empty());
    }
}
