//! JSON Schemas that users supply. None can make Everturn read a file or a URL.

use std::ops::RangeInclusive;

use everturn_base::{Invalid, limits};
use everturn_contracts::{agent::Agent, tool::Tool};
use serde_json::Value;

const MISTAKES_SHOWN: usize = 5;
const MISTAKE_BYTES: usize = 300;

/// Everything about a tool's definition.
pub fn check_tool(tool: &Tool) -> Result<(), Invalid> {
    tool.check()?;
    let Some(parameters) = &tool.parameters else { return Ok(()) };
    check("parameters", parameters)?;
    match parameters.get("type") {
        Some(kind) if kind != "object" => Err(Invalid::new("parameters.type", "must be \"object\"")),
        _ => Ok(()),
    }
}

/// Everything about an agent's definition.
pub fn check_agent(agent: &Agent) -> Result<(), Invalid> {
    agent.check()?;
    agent.response_schema.as_ref().map_or(Ok(()), |schema| check("response_schema", schema))
}

pub fn check(field: &str, schema: &Value) -> Result<(), Invalid> {
    compile(schema).map(drop).map_err(|reason| Invalid::new(field, reason))
}

/// Says what is wrong, in words that a model can act on.
pub fn validate(schema: &Value, value: &Value) -> Result<(), String> {
    let validator = compile(schema).map_err(|reason| format!("the schema {reason}"))?;
    judge(&validator, value)
}

/// The schema of a Rust type, which takes only the numbers that the type does.
pub struct Typed(jsonschema::Validator);

impl Typed {
    pub fn new(schema: &Value) -> Result<Self, String> {
        let options =
            jsonschema::options().with_keyword("format", |_, format, _| Ok(Box::new(Whole::of(format))));
        options.build(schema).map(Self).map_err(|error| describe(&error))
    }

    pub fn validate(&self, value: &Value) -> Result<(), String> {
        judge(&self.0, value)
    }
}

/// The range that a format such as `uint32` stands for. To JSON Schema alone, 1.0 and 1e30 are integers too.
struct Whole(Option<RangeInclusive<i128>>);

impl Whole {
    fn of(format: &Value) -> Self {
        let range = || {
            let (sign, bits) = format.as_str()?.split_once("int")?;
            let bits = if bits.is_empty() { 64 } else { bits.parse::<u32>().ok()?.clamp(1, 64) };
            match sign {
                "" => Some(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1),
                "u" => Some(0..=(1 << bits) - 1),
                _ => None,
            }
        };
        Self(range())
    }
}

impl<'i> jsonschema::Keyword<'i> for Whole {
    fn validate(&self, value: &'i Value) -> Result<(), jsonschema::ValidationError<'i>> {
        match (&self.0, value.as_number()) {
            (Some(range), Some(number)) if number.as_i128().is_none_or(|whole| !range.contains(&whole)) => {
                let (least, most) = (range.start(), range.end());
                Err(jsonschema::ValidationError::custom(format!(
                    "{number} is not an integer from {least} to {most}"
                )))
            }
            _ => Ok(()),
        }
    }

    fn is_valid(&self, value: &'i Value) -> bool {
        self.validate(value).is_ok()
    }
}

fn judge(validator: &jsonschema::Validator, value: &Value) -> Result<(), String> {
    let mistakes: Vec<_> =
        validator.iter_errors(value).take(MISTAKES_SHOWN).map(|error| describe(&error)).collect();
    if mistakes.is_empty() { Ok(()) } else { Err(mistakes.join("; ")) }
}

fn compile(schema: &Value) -> Result<jsonschema::Validator, String> {
    if !schema.is_object() {
        return Err("must be an object".to_owned());
    }
    if schema.to_string().len() > limits::SCHEMA_BYTES {
        return Err(format!("is larger than {} bytes", limits::SCHEMA_BYTES));
    }
    jsonschema::validator_for(schema)
        .map_err(|error| format!("is not a usable JSON Schema: {}", describe(&error)))
}

fn describe(error: &jsonschema::ValidationError) -> String {
    let (place, mut text) = (error.instance_path().to_string(), error.to_string());
    if text.len() > MISTAKE_BYTES {
        text = error.masked().to_string();
    }
    let text = if place.is_empty() { text } else { format!("at {place}: {text}") };
    text[..text.floor_char_boundary(MISTAKE_BYTES)].to_owned()
}
