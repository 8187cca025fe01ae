//! JSON Schemas that users supply. None can make Everturn read a file or a URL, or work without bound.

mod meter;
mod mistakes;
mod scopes;
#[cfg(test)]
mod tests;

use std::{ops::RangeInclusive, sync::Arc};

use everturn_base::Invalid;
use everturn_contracts::limits;
use everturn_contracts::{agent::Agent, tool::Tool};
use serde_json::Value;

use self::{
    meter::{Metered, Overdrawn, Patterns, Read},
    mistakes::Mistake,
};

type Validator = jsonschema::Validator<Metered>;
type Options<'a> = jsonschema::ValidationOptions<'a, Arc<dyn jsonschema::Retrieve>, Metered>;

const TOO_COSTLY: &str =
    "checking it against its schema takes too much work; make it smaller or less deeply nested";

/// Checks a tool's whole definition, including the schema of its parameters.
pub fn check_tool(tool: &Tool) -> Result<(), Invalid> {
    tool.check()?;
    if let Some(condition) = &tool.approval_when {
        check("approval_when", condition)?;
        check("approval_when", &negated(condition))?;
    }
    let Some(parameters) = &tool.parameters else { return Ok(()) };
    check("parameters", parameters)?;
    match parameters.get("type") {
        Some(kind) if kind != "object" => Err(Invalid::new("parameters.type", "must be \"object\"")),
        _ => Ok(()),
    }
}

/// Checks an agent's whole definition, including its response schema.
pub fn check_agent(agent: &Agent) -> Result<(), Invalid> {
    agent.check()?;
    agent.response_schema.as_ref().map_or(Ok(()), |schema| check("response_schema", schema))
}

pub fn check(field: &str, schema: &Value) -> Result<(), Invalid> {
    compile(schema).map(drop).map_err(|reason| Invalid::new(field, reason))
}

/// Checks a value against a schema. The error says what is wrong, in words that a model can act on.
pub fn validate(schema: &Value, value: &Value) -> Result<(), String> {
    compile(schema).map_err(|reason| format!("the schema {reason}"))?.validate(schema, value)
}

/// Reads a user's answer to a question that has a schema. The error says what is wrong with its likeliest reading.
pub fn read_answer(schema: &Value, text: &str) -> Result<Value, String> {
    let mut mistake = None;
    for reading in everturn_contracts::question::readings(schema, text) {
        match validate(schema, &reading) {
            Ok(()) => return Ok(reading),
            Err(found) => mistake = mistake.or(Some(found)),
        }
    }
    Err(mistake.unwrap_or_else(|| "it must be JSON, or a line `name: value` for each field".to_owned()))
}

/// Returns whether a value may pass a schema. If it is too costly to tell, it may.
pub fn may_pass(schema: &Value, value: &Value) -> bool {
    validate(&negated(schema), value).is_err()
}

fn negated(schema: &Value) -> Value {
    // References begin at the root, so the definitions must stand there too.
    let definitions = schema.get("$defs").cloned().unwrap_or_else(|| serde_json::json!({}));
    serde_json::json!({"not": schema, "$defs": definitions})
}

/// The schema of a Rust type, which takes only the numbers that the type does.
pub struct Typed {
    schema: Value,
    compiled: Compiled,
}

impl Typed {
    pub fn new(schema: &Value) -> Result<Self, String> {
        let options = || {
            jsonschema::options_for().with_keyword("format", |_, format, _| Ok(Box::new(Whole::of(format))))
        };
        Ok(Self { compiled: Compiled::new(options, schema, &schema.to_string())?, schema: schema.clone() })
    }

    pub fn validate(&self, value: &Value) -> Result<(), String> {
        self.compiled.validate(&self.schema, value)
    }
}

struct Compiled {
    validator: Validator,
    options: fn() -> Options<'static>,
    patterns: Patterns,
}

impl Compiled {
    fn new(options: fn() -> Options<'static>, schema: &Value, json: &str) -> Result<Self, String> {
        let validator = options().build(schema).map_err(|error| Mistake::of(&error).to_string())?;
        Ok(Self { validator, options, patterns: Patterns::in_schema(json) })
    }

    /// Checks a value. The validator alone decides whether it passes, and the search for mistakes only improves the
    /// message.
    fn validate(&self, schema: &Value, value: &Value) -> Result<(), String> {
        let verdict = meter::run(self.patterns, || self.validator.is_valid(Read(value)));
        if verdict.map_err(|Overdrawn| TOO_COSTLY)? {
            return Ok(());
        }
        match meter::run(self.patterns, || mistakes::find(self.options, schema, value)) {
            Ok(found) if !found.is_empty() => {
                Err(Vec::from_iter(found.iter().map(Mistake::to_string)).join("; "))
            }
            _ => Err("it does not fit its schema".to_owned()),
        }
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

impl<'i> jsonschema::Keyword<'i, Metered> for Whole {
    fn validate(&self, value: Read<&'i Value>) -> Result<(), jsonschema::ValidationError<'i>> {
        match (&self.0, value.0.as_number()) {
            (Some(range), Some(number)) if number.as_i128().is_none_or(|whole| !range.contains(&whole)) => {
                let (least, most) = (range.start(), range.end());
                Err(jsonschema::ValidationError::custom(format!(
                    "{number} is not an integer from {least} to {most}"
                )))
            }
            _ => Ok(()),
        }
    }

    fn is_valid(&self, value: Read<&'i Value>) -> bool {
        self.validate(value).is_ok()
    }
}

fn compile(schema: &Value) -> Result<Compiled, String> {
    if !schema.is_object() {
        return Err("must be an object".to_owned());
    }
    let json = schema.to_string();
    if json.len() > limits::SCHEMA_BYTES {
        return Err(format!("is larger than {} bytes", limits::SCHEMA_BYTES));
    }
    scopes::check(schema, &json).map_err(|Overdrawn| "has too many paths of `$ref`s between its `$id`s")?;
    Compiled::new(jsonschema::options_for, schema, &json)
        .map_err(|reason| format!("is not a usable JSON Schema: {reason}"))
}
