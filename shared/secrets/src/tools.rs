//! Seals the values that are written out in a tool's `headers` and `env`, since any of them may be a credential.
//!
//! A revision holds `{{sealed:SEAL}}` in the place of each.

use everturn_base::{Invalid, TraceContext};
use everturn_contracts::{limits, tool::Tool};
use everturn_journal::Revision;

use crate::{Credentials, InForce, Plaintext, Result, Scrubber, Vault, WithCredentials};

/// These headers never carry a credential, so their values stay readable.
const PLAIN_HEADERS: [&str; 4] = ["accept", "accept-language", "content-type", "user-agent"];
/// A header or a variable whose name holds one of these is known to carry a credential.
const CREDENTIAL_WORDS: [&str; 9] =
    ["auth", "cookie", "credential", "dsn", "key", "pass", "secret", "signature", "token"];
/// A shorter value is not scrubbed from answers, because it would match innocent text.
const SHORTEST_SCRUBBED: usize = 8;

/// Returns each header and variable with its field's name, such as `headers.Authorization`.
fn values(tool: &mut Tool) -> impl Iterator<Item = (String, &mut String)> {
    let headers = tool.headers.iter_mut().map(|(name, value)| (format!("headers.{name}"), value));
    headers.chain(tool.env.iter_mut().map(|(name, value)| (format!("env.{name}"), value)))
}

fn seal_in(value: &str) -> Option<&str> {
    value.strip_prefix("{{sealed:")?.strip_suffix("}}")
}

fn placeholder(seal: &str) -> String {
    ["{{sealed:", seal, "}}"].concat()
}

/// Returns whether a value is written out, and may be a credential. One with a `{{…}}` in it only names one.
fn is_literal(field: &str, value: &str) -> bool {
    let is_plain = |name: &str| PLAIN_HEADERS.iter().any(|plain| name.eq_ignore_ascii_case(plain));
    let is_template = value.split_once("{{").is_some_and(|(_, rest)| rest.contains("}}"));
    !value.is_empty() && !is_template && !field.strip_prefix("headers.").is_some_and(is_plain)
}

fn names_credential(field: &str) -> bool {
    let field = field.to_ascii_lowercase();
    CREDENTIAL_WORDS.iter().any(|word| field.contains(word))
}

/// A sealed value goes only where it was given for, because whoever may declare the tool may not read it.
fn have_one_address(one: &Tool, other: &Tool) -> bool {
    (one.kind, &one.url, &one.command) == (other.kind, &other.url, &other.command)
        && (&one.method, &one.query, &one.document) == (&other.method, &other.query, &other.document)
}

/// Returns whether a tool has a value to seal, or one that is sealed.
pub fn needs_sealing(tool: &Tool) -> bool {
    tool.seal().is_some() || values(&mut tool.clone()).any(|(field, value)| is_literal(&field, value))
}

/// Returns the field of a credential that is written out or sealed. A tool that cannot be sealed must have none.
pub fn unsealable_field(tool: &Tool) -> Option<String> {
    let mut tool = tool.clone();
    let mut values = values(&mut tool);
    let found = values.find(|(field, value)| {
        seal_in(value).is_some() || (is_literal(field, value) && names_credential(field))
    });
    found.map(|(field, _)| field)
}

impl WithCredentials for Tool {
    fn holder(name: &str) -> String {
        format!("tool:{name}")
    }

    fn seal(&self) -> Option<&str> {
        self.headers.values().chain(self.env.values()).find_map(|value| seal_in(value))
    }

    fn with_seal(mut self, seal: Option<&str>) -> Self {
        for (_, value) in values(&mut self).filter(|(_, value)| seal_in(value).is_some()) {
            *value = placeholder(seal.unwrap_or_default());
        }
        self
    }
}

/// Takes the values to seal out of a tool. A placeholder keeps the value that `old` has for its field.
fn split(mut tool: Tool, old: Option<&InForce<Tool>>) -> Result<(Tool, Option<Credentials>)> {
    let old = old.filter(|old| have_one_address(&old.definition, &tool));
    let mut credentials = Credentials::new();
    for (field, value) in values(&mut tool) {
        let plaintext = if seal_in(value).is_some() {
            let stored = old.map(|old| old.credentials.clone()).transpose()?.flatten();
            let reason = "must be given again, because no value is stored for it at this `url` or `command`, with this `method`, \
                          `query` and `document`";
            stored.and_then(|mut stored| stored.remove(&field)).ok_or_else(|| Invalid::new(&field, reason))?
        } else if is_literal(&field, value) {
            Plaintext::new(value.as_str())
        } else {
            continue;
        };
        *value = placeholder("");
        credentials.insert(field.clone(), plaintext);
        let bytes: usize = credentials.iter().map(|(field, value)| field.len() + value.expose().len()).sum();
        if bytes > limits::SECRET_BYTES {
            let reason = format!("makes the tool's sealed values larger than {} bytes", limits::SECRET_BYTES);
            return Err(Invalid::new(field, reason).into());
        }
    }
    Ok((tool, Some(credentials).filter(|credentials| !credentials.is_empty())))
}

impl Vault {
    /// Declares a tool with its values sealed, and erases those of earlier revisions.
    pub async fn declare_tool(
        &self,
        project: &str,
        name: &str,
        tool: &Tool,
        trace: Option<TraceContext>,
    ) -> Result<Revision<Tool>> {
        self.declare(project, name, trace, |old| split(tool.clone(), old)).await
    }

    /// Returns one of a project's tools with its sealed values put back, and a scrubber for its credentials.
    ///
    /// A call may have waited since before the values were replaced. It then gets the present ones.
    pub async fn unseal_tool(&self, project: &str, name: &str, tool: &Tool) -> Result<(Tool, Scrubber)> {
        let (mut tool, mut scrubber) = (tool.clone(), Scrubber::default());
        let mut seal = tool.seal().map(str::to_owned);
        let mut credentials = Credentials::new();
        while let Some(tried) = seal {
            if let Some(stored) = self.open_credentials(project, &Tool::holder(name), &tried).await? {
                credentials = stored;
                break;
            }
            let stream = self.journal.definition::<Tool>(project, name)?;
            stream.refresh().await?;
            let latest = stream.latest_revision::<Tool>().await?.map(|latest| latest.definition);
            let latest = latest.filter(|latest| have_one_address(latest, &tool));
            seal = latest.and_then(|latest| latest.seal().filter(|seal| *seal != tried).map(str::to_owned));
        }
        for (field, value) in values(&mut tool).filter(|(_, value)| seal_in(value).is_some()) {
            let erased = || Invalid::new(&field, "is no longer stored for this revision of the tool");
            *value = credentials.get(&field).ok_or_else(erased)?.expose().to_owned();
            // A server may quote a token without the word that stands before it.
            let forms = [value.as_str(), value.trim().rsplit(' ').next().unwrap_or_default()];
            for form in
                forms.into_iter().filter(|form| names_credential(&field) && form.len() >= SHORTEST_SCRUBBED)
            {
                scrubber.add(&Plaintext::new(form));
            }
        }
        Ok((tool, scrubber))
    }
}
