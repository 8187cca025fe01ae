//! Reading the file that `apply` is given, and finding all of its mistakes.

use std::{collections::BTreeMap, fmt, ops::Range};

use everturn_base::{check_id, limits};
use everturn_contracts::agent::Agent;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

#[derive(Debug, PartialEq)]
pub struct Mistake {
    line: usize,
    message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.line, self.message)
    }
}

struct Reader<'a, E> {
    text: &'a str,
    environment: E,
    mistakes: Vec<Mistake>,
}

pub fn parse(
    text: &str,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<BTreeMap<String, Agent>, Vec<Mistake>> {
    // Otherwise a multi-line string would hold the line endings of whoever saved the file.
    let text = &text.replace("\r\n", "\n");
    let mut reader = Reader { text, environment, mistakes: Vec::new() };
    let agents = match DeTable::parse(text) {
        Ok(file) => reader.file(file.get_ref()),
        Err(error) => {
            let span = error.span().unwrap_or_default();
            let written = text.lines().nth(reader.line(&span) - 1).unwrap_or_default();
            reader.note(&span, written.split('=').next().unwrap_or_default().trim(), error.message());
            BTreeMap::new()
        }
    };
    reader.mistakes.sort_by_key(|mistake| mistake.line);
    if reader.mistakes.is_empty() { Ok(agents) } else { Err(reader.mistakes) }
}

impl<E: Fn(&str) -> Option<String>> Reader<'_, E> {
    fn line(&self, span: &Range<usize>) -> usize {
        1 + self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count()
    }

    fn note(&mut self, span: &Range<usize>, key: &str, reason: impl fmt::Display) {
        self.mistakes.push(Mistake { line: self.line(span), message: format!("{key}: {reason}") });
    }

    fn file(&mut self, file: &DeTable) -> BTreeMap<String, Agent> {
        let mut agents = BTreeMap::new();
        for (section, value) in file {
            match (section.get_ref().as_ref(), value.get_ref()) {
                ("agents", DeValue::Table(table)) => {
                    for (name, value) in table {
                        agents.extend(
                            self.agent(name.get_ref(), &name.span(), value)
                                .map(|agent| (name.get_ref().to_string(), agent)),
                        );
                    }
                }
                (key, _) => self.note(&section.span(), key, "the file holds only tables named [agents.NAME]"),
            }
        }
        agents
    }

    fn agent(&mut self, name: &str, span: &Range<usize>, value: &Spanned<DeValue>) -> Option<Agent> {
        let key = format!("agents.{name}");
        let named = check_id("the name", name)
            .map_err(anyhow::Error::from)
            .and_then(|()| crate::client::segment(name));
        if let Err(error) = named {
            self.note(span, &key, error);
        }
        let DeValue::Table(table) = value.get_ref() else {
            self.note(span, &key, format!("must be a table: write [{key}]"));
            return None;
        };
        let mut fields = Map::new();
        for (field, value) in table {
            match self.field(field.get_ref(), value) {
                Ok(value) => drop(fields.insert(field.get_ref().to_string(), value)),
                Err(reason) => self.note(&field.span(), &format!("{key}.{}", field.get_ref()), reason),
            }
        }
        let fields = Value::Object(fields);
        if fields.to_string().len() > limits::REQUEST_BYTES {
            self.note(span, &key, format!("is larger than {} bytes", limits::REQUEST_BYTES));
        }
        serde_json::from_value(fields).map_err(|error| self.note(span, &key, error)).ok()
    }

    /// Each field is judged alone, so that one mistake hides no other.
    fn field(&self, name: &str, value: &Spanned<DeValue>) -> Result<Value, String> {
        let value = toml::Value::deserialize(ValueDeserializer::from(value.clone()))
            .map_err(|error| error.message().to_owned())?;
        let value = self.resolve(value)?;
        let mut is_known = true;
        let agent: Agent = serde_ignored::deserialize(json!({name: value}), |_| is_known = false)
            .map_err(|error| error.to_string())?;
        agent.check().map_err(|invalid| invalid.reason)?;
        if !is_known && value.is_object() {
            return Err("is not a key of an agent; put quotes around a name that holds a dot".to_owned());
        }
        if is_known {
            Ok(value)
        } else {
            Err(format!("is not a key of an agent; those are {}", known_keys()))
        }
    }

    /// Replaces `{ env = "NAME" }` by that variable's text.
    fn resolve(&self, value: toml::Value) -> Result<Value, String> {
        match value {
            toml::Value::Table(table) if table.len() == 1 && table.contains_key("env") => {
                let name = table["env"].as_str().ok_or("`env` must name a variable")?;
                (self.environment)(name)
                    .map(Value::String)
                    .ok_or_else(|| format!("the variable {name} is not set"))
            }
            toml::Value::Array(items) => items.into_iter().map(|item| self.resolve(item)).collect(),
            // JSON would turn these into null, which means "not set".
            toml::Value::Float(number) if !number.is_finite() => Err("must be a finite number".to_owned()),
            other => serde_json::to_value(other).map_err(|error| error.to_string()),
        }
    }
}

fn known_keys() -> String {
    let schema = schemars::schema_for!(Agent);
    let keys = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    keys.cloned().collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<BTreeMap<String, Agent>, Vec<String>> {
        let environment = |name: &str| (name == "MODEL").then(|| "openai/m".to_owned());
        super::parse(text, environment).map_err(|mistakes| mistakes.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let clean = "[agents.\"a b\"]\ninstructions = \"\"\"\nOne\nTwo\"\"\"\nmodel = { env = \"MODEL\" }\ntemperature = 1\n";
        let agents = parse(clean).unwrap();
        assert_eq!(agents["a b"].instructions.as_deref(), Some("One\nTwo"));
        assert_eq!(agents["a b"].model, Some("openai/m".parse().unwrap()));
        assert_eq!(agents["a b"].temperature, Some(1.0));
        assert_eq!(parse(&format!("\u{feff}\r\n{}\r\n\r\n", clean.replace('\n', "\r\n"))).unwrap(), agents);
    }

    #[test]
    fn every_mistake_is_reported_with_its_line_and_key() {
        let text = "[agents.a]\nmodle = 'demo'\ntemperature = nan\n\n[agents.b]\nmodel = 'gpt'\ncontext_window = 0\n\
            instructions = { env = 'UNSET' }\ndeadline_seconds = 'long'\n[tools.c]\n";
        let mistakes = parse(text).unwrap_err();
        let expected = [
            "2: agents.a.modle: is not a key of an agent; those are instructions, model,",
            "3: agents.a.temperature: must be a finite number",
            "6: agents.b.model: a model is `openai/NAME`",
            "7: agents.b.context_window: must be from 1 to",
            "8: agents.b.instructions: the variable UNSET is not set",
            "9: agents.b.deadline_seconds: invalid type: string",
            "10: tools: the file holds only",
        ];
        assert_eq!(mistakes.len(), expected.len(), "{mistakes:#?}");
        for (mistake, start) in mistakes.iter().zip(expected) {
            assert!(mistake.starts_with(start), "{mistake}");
        }
    }

    #[test]
    fn a_syntax_error_names_its_line_and_key() {
        assert!(parse("[agents.a]\nmodel = demo\n").unwrap_err()[0].starts_with("2: model: "));
    }
}
