//! Declaring, opening and deleting connections.

use everturn_base::{Author, Event, Invalid, check_id, limits, system::DefinitionDeleted};
use everturn_contracts::{
    connection::{self, Connection},
    tool::parse_url,
};
use everturn_journal::{Append, Journal, NewEvent, Revision, Stream};
use everturn_secrets::{Credentials, Error, Keyring, Plaintext, Result, Vault};
use everturn_telemetry::current_trace;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub(crate) fn author() -> Author {
    Author::Service("connections".to_owned())
}

/// A connection as an operator gave it, checked.
pub struct Declaration {
    /// It has no seal yet.
    connection: Connection,
    credentials: Credentials,
}

impl Declaration {
    pub fn parse(mut fields: Map<String, Value>) -> std::result::Result<Self, Invalid> {
        fields.retain(|_, value| !value.is_null());
        let mut take = |field: &str| match fields.remove(field) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(Invalid::new(field, "must be a string")),
        };
        let kind = crate::kind(&take("kind")?.unwrap_or_default())?;
        let (agent, api_url) = (take("agent")?, take("api_url")?);
        agent.as_ref().map_or(Ok(()), |agent| check_id("agent", agent))?;
        api_url.as_ref().map_or(Ok(()), |url| parse_url("api_url", url).map(drop))?;
        let mut credentials = Credentials::new();
        for field in kind.credentials() {
            let Some(value) = take(field)? else { continue };
            // One that was read from a file often ends in a line break.
            let value = value.trim_matches(['\r', '\n']);
            if !(1..=limits::SECRET_BYTES).contains(&value.len()) {
                return Err(Invalid::new(
                    *field,
                    format!("must be 1 to {} bytes long", limits::SECRET_BYTES),
                ));
            }
            credentials.insert((*field).to_owned(), Plaintext::new(value));
        }
        if serde_json::to_vec(&fields).is_ok_and(|json| json.len() > limits::CONNECTION_BYTES) {
            return Err(Invalid::new("body", format!("is larger than {} bytes", limits::CONNECTION_BYTES)));
        }
        kind.check(&fields, &credentials)?;
        let connection = Connection {
            kind: kind.name().to_owned(),
            agent,
            api_url,
            settings: fields,
            credentials: credentials.keys().cloned().collect(),
            seal: String::new(),
        };
        Ok(Self { connection, credentials })
    }

    pub fn agent(&self) -> Option<&str> {
        self.connection.agent.as_deref()
    }
}

/// A connection with its credentials in the clear. Keep it out of state, events and logs.
#[derive(Clone)]
pub struct Connected {
    pub project: String,
    pub name: String,
    pub connection: Connection,
    pub credentials: Credentials,
}

impl Connected {
    pub fn credential(&self, field: &str) -> Option<&str> {
        self.credentials.get(field).map(Plaintext::expose)
    }

    /// Its kind's own fields. Unknown ones, which a later build may have stored, are ignored.
    pub fn settings<T: DeserializeOwned>(&self) -> std::result::Result<T, Invalid> {
        T::deserialize(&self.connection.settings)
            .map_err(|error| Invalid::new("connection", error.to_string()))
    }

    /// The vendor's base address, with no slash at its end.
    pub fn api_url<'a>(&'a self, default: &'a str) -> &'a str {
        self.connection.api_url.as_deref().unwrap_or(default).trim_end_matches('/')
    }
}

/// Cheap to make.
pub struct Connections {
    journal: Journal,
    vault: Vault,
}

impl Connections {
    pub fn new(journal: &Journal, keyring: &Keyring) -> Self {
        Self { journal: journal.clone(), vault: Vault::new(journal, keyring) }
    }

    /// Makes a new revision only if a field or a credential differs. The credentials are sealed first,
    /// and one append then switches both, so no token ever meets another revision's `api_url`.
    pub async fn put(
        &self,
        project: &str,
        name: &str,
        declared: &Declaration,
    ) -> Result<Revision<Connection>> {
        connection::check_name("name", name)?;
        let stream = self.journal.definition::<Connection>(project, name)?;
        loop {
            let (head, current) = current(&stream).await?;
            if let Some(current) = current {
                let seal = current.definition.seal.clone();
                let stored = match self.vault.open_credentials(project, name, &seal).await {
                    Err(Error::UnknownKey(_) | Error::Damaged(_)) => None,
                    stored => stored?,
                };
                let is_same = current.definition == Connection { seal, ..declared.connection.clone() };
                if is_same && stored.as_ref() == Some(&declared.credentials) {
                    return Ok(current);
                }
            }
            stream.check_room(0).await?;
            let seal = self.vault.seal_credentials(project, name, &declared.credentials).await?;
            let connection = Connection { seal, ..declared.connection.clone() };
            if !self.supersede(&stream, head, &connection, Some(&connection.seal)).await? {
                self.vault.erase_credentials(project, name, &connection.seal).await?;
            } else if let Some(revision) = stream.revision(head + 1).await? {
                return Ok(revision);
            }
        }
    }

    /// Needs no key. Safe to repeat.
    pub async fn delete(&self, project: &str, name: &str) -> Result<()> {
        let stream = self.journal.definition::<Connection>(project, name)?;
        loop {
            let (head, current) = current(&stream).await?;
            if current.is_none() && self.vault.credential_seals(project, name).await.is_empty() {
                return Ok(());
            }
            if self.supersede(&stream, head, &DefinitionDeleted {}, None).await? {
                return Ok(());
            }
        }
    }

    /// The revision in force, if there is one.
    pub async fn open(&self, project: &str, name: &str) -> Result<Option<Connected>> {
        let Ok(stream) = self.journal.definition::<Connection>(project, name) else { return Ok(None) };
        let Some(Revision { definition: connection, .. }) = current(&stream).await?.1 else {
            // Anybody can name one in a webhook's path, and guesses must not fill the memory with handles.
            stream.release().await;
            return Ok(None);
        };
        let credentials = self.vault.open_credentials(project, name, &connection.seal).await?;
        let changing =
            || everturn_journal::Error::Unavailable(format!("the connection {name} is being changed"));
        let credentials = credentials.ok_or_else(changing)?;
        Ok(Some(Connected { project: project.to_owned(), name: name.to_owned(), connection, credentials }))
    }

    /// False if the stream has moved past `head`.
    async fn supersede(
        &self,
        stream: &Stream,
        head: u64,
        event: &impl Event,
        kept: Option<&str>,
    ) -> Result<bool> {
        let events = [NewEvent::new(author(), event)?];
        let decision = Append { expect_offset: Some(head), trace: current_trace(), ..Append::of(events) };
        self.vault.supersede(stream, stream.id().name(), decision, kept).await
    }
}

async fn current(stream: &Stream) -> Result<(u64, Option<Revision<Connection>>)> {
    Ok((stream.refresh().await?.offset, stream.latest_revision().await?))
}
