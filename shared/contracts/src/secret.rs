//! What the journal knows of a secret: where it may go and where it went, never its value.

use crate::limits;
use everturn_base::{Definition, Invalid, StreamId, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use crate::tool::parse_url;

/// One revision of a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Secret {
    /// The origins to which the secret may be sent, such as `https://api.example.com`. If there are none, it goes only
    /// to the address or the program that a tool declares.
    #[serde(default)]
    pub origins: Vec<String>,
}
event!(Secret = "secret/revised");

impl Definition for Secret {
    const KIND: &'static str = "secrets";
}

/// A secret is about to be sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = SecretUse)]
pub struct Used {
    pub tool: String,
    /// The path of the conversation's stream.
    pub conversation: String,
    /// The offset of the call, or of the listing of an MCP server's functions.
    pub call: u64,
    /// Where the secret was sent: an origin, or `stdio:PROGRAM`.
    pub origin: String,
}
event!(Used = "secret/used");

/// Where a secret is about to go.
#[derive(Clone, Copy, Debug)]
pub enum Destination<'a> {
    /// The origin of the tool's own `url`.
    Declared(&'a Url),
    /// An address that a model, a script or a redirect chose.
    Other(&'a Url),
    /// The program of the tool's own `command`.
    Program(&'a str),
}

impl Destination<'_> {
    pub fn origin(self) -> String {
        match self {
            Self::Declared(url) | Self::Other(url) => url.origin().ascii_serialization(),
            Self::Program(program) => format!("stdio:{program}"),
        }
    }
}

impl Secret {
    /// Checks the origins, and normalises each to the form in which origins are compared.
    pub fn new(origins: &[String]) -> Result<Self, Invalid> {
        if origins.len() > limits::SECRET_ORIGINS {
            return Err(Invalid::new("origins", format!("may hold {} at most", limits::SECRET_ORIGINS)));
        }
        let spelled = origins.iter().enumerate().map(|(index, origin)| {
            let field = format!("origins[{index}]");
            let url = parse_url(&field, origin)?;
            if url.path() != "/" || url.query().is_some() || url.fragment().is_some() || origin.contains('*')
            {
                return Err(Invalid::new(field, "must be only a scheme, a host and perhaps a port"));
            }
            Ok(url.origin().ascii_serialization())
        });
        Ok(Self { origins: spelled.collect::<Result<_, _>>()? })
    }

    pub fn allows(&self, destination: Destination) -> bool {
        if self.origins.is_empty() {
            return !matches!(destination, Destination::Other(_));
        }
        self.origins.contains(&destination.origin())
    }
}

/// Checks a secret's name, which must fit between `{{secret:` and `}}`.
pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    everturn_base::check_id(field, name)?;
    if name.contains(['{', '}']) || name.trim() != name {
        return Err(Invalid::new(field, "must not hold braces, or begin or end with a space"));
    }
    Ok(())
}

/// Returns the stream that holds a secret's `Used` events.
pub fn audit_stream(project: &str, name: &str) -> Result<StreamId, Invalid> {
    StreamId::new(project, ["audit", Secret::KIND, name])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_goes_only_to_its_origins_or_with_none_to_what_the_tool_declares() {
        let url = |text| Url::parse(text).unwrap();
        let (api, plain) = (url("https://api.example.com/v1"), url("http://api.example.com/v1"));
        let bound = Secret::new(&["HTTPS://API.example.com:443/".to_owned()]).unwrap();
        for (destination, if_bound, if_unbound) in [
            (Destination::Declared(&api), true, true),
            (Destination::Other(&api), true, false),
            (Destination::Declared(&plain), false, true),
            (Destination::Other(&url("https://api.example.com:8443")), false, false),
            (Destination::Program("server"), false, true),
        ] {
            assert_eq!(bound.allows(destination), if_bound, "{destination:?}");
            assert_eq!(Secret::default().allows(destination), if_unbound, "{destination:?}");
        }
    }

    #[test]
    fn an_origin_with_a_path_or_a_wildcard_is_refused() {
        for origin in ["https://example.com/v1", "https://*.example.com", "example.com"] {
            assert_eq!(Secret::new(&[origin.to_owned()]).unwrap_err().field, "origins[0]");
        }
    }
}
