//! Reading the file that `apply` is given, and finding all of its mistakes.

use std::{collections::BTreeMap, fmt, ops::Range, path::Path};

use everturn_base::Invalid;
use everturn_contracts::limits;
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use super::{included, sections::Section};

/// These fields hold the user's own JSON, in which `{ env = … }` and `{ file = … }` mean nothing special.
const VERBATIM: [&str; 5] = ["parameters", "approval_when", "response_schema", "arguments", "extra_body"];

/// The bodies to send, by section and name. The one table of a section with no names has the name "".
pub type Declared = BTreeMap<String, BTreeMap<String, Value>>;

#[derive(Debug, PartialEq)]
pub struct Mistake {
    line: usize,
    pub message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.line, self.message)
    }
}

struct Reader<'a, E> {
    text: &'a str,
    sections: &'a [Section],
    /// The directory from which relative paths count.
    directory: &'a Path,
    environment: E,
    mistakes: Vec<Mistake>,
}

pub fn parse(
    text: &str,
    sections: &[Section],
    directory: &Path,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Declared, Vec<Mistake>> {
    // Otherwise a multi-line string would hold the line endings of whoever saved the file.
    let text = &text.replace("\r\n", "\n");
    let mut reader = Reader { text, sections, directory, environment, mistakes: Vec::new() };
    let declared = match DeTable::parse(text) {
        Ok(file) => reader.file(file.get_ref()),
        Err(error) => {
            let span = error.span().unwrap_or_default();
            let written = text.lines().nth(reader.line(&span) - 1).unwrap_or_default();
            // Only a key is quoted: the rest of a line may be a credential.
            let key = written.split_once('=').map(|(key, _)| key.trim()).filter(|key| !key.is_empty());
            reader.note(&span, key.unwrap_or("syntax"), error.message());
            Declared::new()
        }
    };
    reader.mistakes.sort_by_key(|mistake| mistake.line);
    if reader.mistakes.is_empty() { Ok(declared) } else { Err(reader.mistakes) }
}

impl<E: Fn(&str) -> Option<String>> Reader<'_, E> {
    fn line(&self, span: &Range<usize>) -> usize {
        1 + self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count()
    }

    fn note(&mut self, span: &Range<usize>, key: &str, reason: impl fmt::Display) {
        self.mistakes.push(Mistake { line: self.line(span), message: format!("{key}: {reason}") });
    }

    fn file(&mut self, file: &DeTable) -> Declared {
        let mut declared = Declared::new();
        for (key, value) in file {
            let section = self.sections.iter().find(|section| section.name == *key.get_ref());
            let (Some(section), DeValue::Table(tables)) = (section, value.get_ref()) else {
                self.note(
                    &key.span(),
                    key.get_ref(),
                    format!("the file holds only the tables {}", headings(self.sections)),
                );
                continue;
            };
            let bodies = declared.entry(section.name.clone()).or_default();
            if !section.is_named {
                bodies.extend(
                    self.table(section, &section.name, &key.span(), value).map(|body| (String::new(), body)),
                );
                continue;
            }
            for (name, value) in tables {
                let (span, name) = (name.span(), name.get_ref().to_string());
                let key = format!("{}.{name}", section.name);
                let named = section.check_name("the name", &name).map_err(anyhow::Error::from);
                if let Err(error) = named.and_then(|()| crate::client::segment(&name)) {
                    self.note(&span, &key, error);
                }
                bodies.extend(self.table(section, &key, &span, value).map(|body| (name, body)));
            }
        }
        declared
    }

    /// Reads and checks one table. A faulty field is taken out and the rest is checked again, so that one mistake hides
    /// no other.
    fn table(
        &mut self,
        section: &Section,
        key: &str,
        span: &Range<usize>,
        value: &Spanned<DeValue>,
    ) -> Option<Value> {
        let DeValue::Table(table) = value.get_ref() else {
            self.note(span, key, format!("must be a table: write [{key}]"));
            return None;
        };
        let mut fields = Map::new();
        for (field, value) in table {
            match self.field(section, field.get_ref(), value) {
                Ok(value) => {
                    fields.insert(field.get_ref().to_string(), value);
                }
                Err(reason) => self.note(&field.span(), &format!("{key}.{}", field.get_ref()), reason),
            }
        }
        loop {
            let Invalid { field: path, reason } = match section.check(fields.clone().into()) {
                Ok(body) if body.to_string().len() <= limits::REQUEST_BYTES => return Some(body),
                Ok(_) => Invalid::new("", format!("is larger than {} bytes", limits::REQUEST_BYTES)),
                Err(invalid) => invalid,
            };
            let field = path.split(['.', '[']).next().unwrap_or_default();
            let (written, was_judged) =
                (table.iter().find(|(name, _)| name.get_ref() == field), fields.remove(field));
            // A field that is missing only because it was faulty has been reported already.
            if was_judged.is_some() || written.is_none() {
                let span = written.map_or(span.clone(), |(name, _)| name.span());
                self.note(&span, format!("{key}.{path}").trim_end_matches('.'), reason);
            }
            was_judged?;
        }
    }

    fn field(&self, section: &Section, name: &str, value: &Spanned<DeValue>) -> Result<Value, String> {
        let (keys, table) = (&section.fields, &section.name);
        if !keys.iter().any(|key| key == name) {
            let hint =
                if value.get_ref().is_table() { "; put quotes around a name that holds a dot" } else { "" };
            return Err(format!("is not a key of {table}; those are {}{hint}", keys.join(", ")));
        }
        let value = toml::Value::deserialize(ValueDeserializer::from(value.clone()))
            .map_err(|error| error.message().to_owned())?;
        // A document may come from a file, but one that is written out as a table is the user's own JSON too.
        let is_written_out = name == "document" && value.get("openapi").is_some();
        self.resolve(value, !VERBATIM.contains(&name) && !is_written_out)
    }

    /// Replaces `{ env = "NAME" }` by that variable's text, and `{ file = "PATH" }` by that file's.
    fn resolve(&self, value: toml::Value, has_variables: bool) -> Result<Value, String> {
        match value {
            toml::Value::Table(table) if has_variables && table.len() == 1 && table.contains_key("env") => {
                let name = table["env"].as_str().ok_or("`env` must name a variable")?;
                (self.environment)(name)
                    .map(Value::String)
                    .ok_or_else(|| format!("the variable {name} is not set"))
            }
            toml::Value::Table(table) if has_variables && table.len() == 1 && table.contains_key("file") => {
                let path = table["file"].as_str().ok_or("`file` must be a path")?;
                included::read(&self.directory.join(path)).map(Value::String)
            }
            toml::Value::Table(table) => {
                let members = table.into_iter().map(|(key, value)| {
                    let has_variables = has_variables && key != "arguments";
                    Ok((key, self.resolve(value, has_variables)?))
                });
                members.collect::<Result<Map<_, _>, String>>().map(Value::Object)
            }
            toml::Value::Array(items) => {
                items.into_iter().map(|item| self.resolve(item, has_variables)).collect()
            }
            toml::Value::Datetime(time) => Ok(time.to_string().into()),
            // JSON would turn these into null, which means "not set".
            toml::Value::Float(number) if !number.is_finite() => Err("must be a finite number".to_owned()),
            other => serde_json::to_value(other).map_err(|error| error.to_string()),
        }
    }
}

fn headings(sections: &[Section]) -> String {
    let heading =
        |section: &Section| format!("[{}{}]", section.name, if section.is_named { ".NAME" } else { "" });
    sections.iter().map(heading).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Result<Declared, Vec<String>> {
        let environment = |name: &str| (name == "MODEL").then(|| "openai/m".to_owned());
        super::parse(text, &Section::linked(), Path::new(""), environment)
            .map_err(|mistakes| mistakes.iter().map(ToString::to_string).collect())
    }

    fn assert_mistakes(text: &str, expected: &[&str]) {
        let mistakes = parse(text).unwrap_err();
        assert_eq!(mistakes.len(), expected.len(), "{mistakes:#?}");
        for (mistake, start) in mistakes.iter().zip(expected) {
            assert!(mistake.starts_with(start) && !mistake.contains("1234"), "{mistake}");
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let clean = "[agents.\"a b\"]\ninstructions = \"\"\"\nOne\nTwo\"\"\"\nmodel = { env = \"MODEL\" }\ntemperature = 1\n";
        let declared = parse(clean).unwrap();
        assert_eq!(
            declared["agents"]["a b"],
            json!({"instructions": "One\nTwo", "model": "openai/m", "temperature": 1.0})
        );
        assert_eq!(parse(&format!("\u{feff}\r\n{}\r\n\r\n", clean.replace('\n', "\r\n"))).unwrap(), declared);
    }

    #[test]
    fn a_variable_is_taken_anywhere_but_in_a_schema() {
        let text = "[tools.a]\nkind = 'http'\nurl = 'http://a'\nheaders.X = { env = 'MODEL' }\nparameters.default = { env = 'MODEL' }";
        let tool = &parse(text).unwrap()["tools"]["a"];
        assert_eq!(
            (&tool["headers"]["X"], &tool["parameters"]["default"]),
            (&json!("openai/m"), &json!({"env": "MODEL"}))
        );
    }

    #[test]
    fn a_text_comes_from_a_file_however_it_was_saved_and_an_unusable_one_is_named() {
        let home = tempfile::tempdir().unwrap();
        let instructions = |bytes: Option<&[u8]>| {
            if let Some(bytes) = bytes {
                std::fs::write(home.path().join("a.md"), bytes).unwrap();
            }
            let text = "[agents.a]\ninstructions = { file = 'a.md' }";
            super::parse(text, &Section::linked(), home.path(), |_| None)
                .map(|declared| declared["agents"]["a"]["instructions"].clone())
                .map_err(|mistakes| mistakes[0].to_string())
        };
        let missing = instructions(None).unwrap_err();
        assert!(missing.starts_with("2: agents.a.instructions: cannot read ") && missing.contains("a.md"));
        let windows = "\u{feff}Café\r\nTwo\r\n";
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for saved in ["Café\nTwo".as_bytes(), windows.as_bytes(), &utf16] {
            assert_eq!(instructions(Some(saved)), Ok(json!("Café\nTwo")));
        }
        assert!(instructions(Some(b"Caf\xe9")).unwrap_err().ends_with("save it as UTF-8"));
        assert!(instructions(Some(b"\r\n")).unwrap_err().ends_with("is empty"));
    }

    #[test]
    fn every_mistake_is_reported_with_its_line_and_key() {
        assert_mistakes(
            "[agents.a]\nmodle = 'demo'\ntemperature = nan\n\n[agents.b]\nmodel = 'gpt'\ncontext_window = 0\n\
             instructions = { env = 'UNSET' }\ndeadline_seconds = 'long'\n[tool.c]\n",
            &[
                "2: agents.a.modle: is not a key of agents; those are worker, instructions, model,",
                "3: agents.a.temperature: must be a finite number",
                "6: agents.b.model: a model is `demo` or `PROVIDER/NAME`",
                "7: agents.b.context_window: must be from 1 to",
                "8: agents.b.instructions: the variable UNSET is not set",
                "9: agents.b.deadline_seconds: invalid type: string",
                "10: tool: the file holds only the tables [secrets.NAME], [egress], [providers.NAME]",
            ],
        );
        assert_mistakes(
            "[tools.a]\nkind = 'http'\n[tools.'b c']\nkind = 'http'\nurl = 'ftp://b'\ntimeout_seconds = 0\n\
             [[egress.rules]]\naction = 'allow'\nhost = 'https://a'\n[secrets.s]\nvalue = 1234",
            &[
                "1: tools.a.url: is required",
                "3: tools.b c: the name: must be up to 64",
                "5: tools.b c.url: must start with http",
                "6: tools.b c.timeout_seconds: must be from 1",
                "7: egress.rules[0].host: must be a host",
                "11: secrets.s.value: must be text",
            ],
        );
    }

    #[test]
    fn a_syntax_error_names_its_line_and_key_and_no_value() {
        assert_mistakes("[agents.a]\nmodel = demo\n", &["2: model: "]);
        assert_mistakes("[secrets.a]\nsk-1234\n", &["2: syntax: "]);
    }
}
