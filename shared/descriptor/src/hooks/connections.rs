//! Declaring, opening and deleting connections.

use everturn_base::{Author, Invalid, check_id};
use everturn_contracts::limits;
use everturn_contracts::{
    connection::{self, Connection},
    tool::parse_url,
};
use everturn_journal::{Journal, Revision};
use everturn_secrets::{Credentials, Keyring, Plaintext, Result, Vault};
use everturn_telemetry::current_trace;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub(crate) fn author() -> Author {
    Author::Service("connections".to_owned())
}

/// A connection as an operator gave it, checked.
pub struct Declaration {
    /// The connection's fields. Its `seal` is not set until the credentials are stored.
    connection: Connection,
    credentials: Credentials,
}

impl Declaration {
    pub fn parse(mut fields: Map<String, Value>) -> std::result::Result<Self, Invalid> {
        fields.retain(|_, value| !value.is_null());
        let steer = fields.remove("steer").map_or(Some(false), |steer| steer.as_bool());
        let steer = steer.ok_or_else(|| Invalid::new("steer", "must be true or false"))?;
        let mut take = |field: &str| match fields.remove(field) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(Invalid::new(field, "must be a string")),
        };
        let kind = crate::hooks::kind(&take("kind")?.unwrap_or_default())?;
        let (agent, api_url) = (take("agent")?, take("api_url")?);
        agent.as_ref().map_or(Ok(()), |agent| check_id("agent", agent))?;
        api_url.as_ref().map_or(Ok(()), |url| parse_url("api_url", url).map(drop))?;
        let mut credentials = Credentials::new();
        for field in kind.credentials() {
            let Some(value) = take(field)? else { continue };
            // A credential that was read from a file often ends in a line break.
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
            steer,
            settings: fields,
            credentials: credentials.keys().cloned().collect(),
            seal: String::new(),
        };
        Ok(Self { connection, credentials })
    }

    pub fn agent(&self) -> Option<&str> {
        self.connection.agent.as_deref()
    }

    /// Returns each field that holds a server's URL, with that URL.
    pub fn addresses(&self) -> Vec<(&'static str, &str)> {
        let Connection { kind, api_url, settings, .. } = &self.connection;
        let own = crate::hooks::kind(kind).map(|kind| kind.addresses()).unwrap_or_default();
        let own = own.iter().filter_map(|field| Some((*field, settings.get(*field)?.as_str()?)));
        api_url.as_deref().map(|url| ("api_url", url)).into_iter().chain(own).collect()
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

    /// Parses the fields that belong to the connection's kind. It ignores unknown ones, which a later build may have
    /// stored.
    pub fn settings<T: DeserializeOwned>(&self) -> std::result::Result<T, Invalid> {
        T::deserialize(&self.connection.settings)
            .map_err(|error| Invalid::new("connection", error.to_string()))
    }

    /// Returns the vendor's base address, with no slash at its end.
    pub fn api_url<'a>(&'a self, default: &'a str) -> &'a str {
        self.connection.api_url.as_deref().unwrap_or(default).trim_end_matches('/')
    }
}

/// Reads and changes connections and their sealed credentials. It is cheap to create.
pub struct Connections {
    pub(super) journal: Journal,
    pub(super) vault: Vault,
}

impl Connections {
    pub fn new(journal: &Journal, keyring: &Keyring) -> Self {
        Self { journal: journal.clone(), vault: Vault::new(journal, keyring) }
    }

    /// Declares a connection. It makes a new revision only if a field or a credential differs.
    pub async fn put(
        &self,
        project: &str,
        name: &str,
        declared: &Declaration,
    ) -> Result<Revision<Connection>> {
        connection::check_name("name", name)?;
        let Declaration { connection, credentials } = declared;
        let revision = self
            .vault
            .declare(project, name, current_trace(), |_| Ok((connection.clone(), Some(credentials.clone()))))
            .await?;
        self.erase_replacements(project, name, credentials).await?;
        Ok(revision)
    }

    /// Deletes a connection. This needs no secret key, and is safe to repeat.
    pub async fn delete(&self, project: &str, name: &str) -> Result<()> {
        self.vault.withdraw::<Connection>(project, name, current_trace()).await?;
        self.erase_replacements(project, name, &Credentials::new()).await
    }

    /// Returns the connection's current revision with its credentials, if the connection exists.
    pub async fn open(&self, project: &str, name: &str) -> Result<Option<Connected>> {
        let Ok(stream) = self.journal.definition::<Connection>(project, name) else { return Ok(None) };
        stream.refresh().await?;
        let Some(Revision { definition: connection, .. }) = stream.latest_revision::<Connection>().await?
        else {
            // Anybody can put a connection's name in a webhook's path, and wrong guesses must not fill the memory with
            // stream handles.
            stream.release().await;
            return Ok(None);
        };
        let credentials = self.vault.open_credentials(project, name, &connection.seal).await?;
        let changing =
            || everturn_journal::Error::Unavailable(format!("the connection {name} is being changed"));
        let credentials = credentials.ok_or_else(changing)?;
        Ok(Some(Connected { project: project.to_owned(), name: name.to_owned(), connection, credentials }))
    }
}
