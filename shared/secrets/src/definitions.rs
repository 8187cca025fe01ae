//! Declares and deletes the definitions whose credentials are sealed, which are connections and providers.

use everturn_base::{Author, Definition, Event, TraceContext, system::DefinitionDeleted};
use everturn_contracts::{
    connection::Connection,
    provider::{self, Provider},
};
use everturn_journal::{Append, NewEvent, Revision};

use crate::{Credentials, Error, Result, Vault};

/// A kind of definition whose revisions name their credentials by a seal.
pub trait WithCredentials: Definition + Clone + PartialEq {
    /// Returns the name under which the vault keeps the credentials of the definition with this name.
    fn holder(name: &str) -> String;

    fn seal(&self) -> Option<&str>;

    fn with_seal(self, seal: Option<&str>) -> Self;
}

impl WithCredentials for Connection {
    fn holder(name: &str) -> String {
        name.to_owned()
    }

    fn seal(&self) -> Option<&str> {
        Some(&self.seal)
    }

    fn with_seal(self, seal: Option<&str>) -> Self {
        Self { seal: seal.unwrap_or_default().to_owned(), ..self }
    }
}

impl WithCredentials for Provider {
    fn holder(name: &str) -> String {
        provider::holder(name)
    }

    fn seal(&self) -> Option<&str> {
        self.seal.as_deref()
    }

    fn with_seal(self, seal: Option<&str>) -> Self {
        Self { seal: seal.map(str::to_owned), ..self }
    }
}

/// The revision that a declaration would replace.
pub struct InForce<D> {
    pub definition: D,
    /// The revision's credentials, or `None` if it has none. It is an error if this process cannot decrypt them.
    pub credentials: Result<Option<Credentials>>,
}

impl Vault {
    /// Makes a new revision only if a field or a credential differs. The credentials are sealed first, and one append
    /// then switches both the fields and the credentials, so no credential is ever sent to another revision's address.
    ///
    /// `declare` returns the definition and what to seal, if anything. It is asked again whenever another
    /// revision comes first. With nothing to seal, no key is needed.
    pub async fn declare<D: WithCredentials>(
        &self,
        project: &str,
        name: &str,
        trace: Option<TraceContext>,
        declare: impl Fn(Option<&InForce<D>>) -> Result<(D, Option<Credentials>)>,
    ) -> Result<Revision<D>> {
        let (stream, holder) = (self.journal.definition::<D>(project, name)?, D::holder(name));
        loop {
            let head = stream.refresh().await?.offset;
            let current = stream.revision_to_replace::<D>().await?;
            let in_force = match &current {
                Some(current) => Some(self.in_force(project, name, current.definition.clone()).await?),
                None => None,
            };
            // A revision that came meanwhile has erased the credentials that were being opened.
            if stream.refresh().await?.offset != head {
                continue;
            }
            let (definition, credentials) = declare(in_force.as_ref())?;
            if let Some((current, in_force)) = current.zip(in_force)
                && current.definition == definition.clone().with_seal(current.definition.seal())
                && current.definition.seal().is_some() == credentials.is_some()
                && in_force.credentials.is_ok_and(|stored| stored == credentials)
            {
                return Ok(current);
            }
            stream.check_room(0).await?;
            let seal = match &credentials {
                Some(credentials) => Some(self.seal_credentials(project, &holder, credentials).await?),
                None => None,
            };
            let decision = decision::<D>(head, &definition.with_seal(seal.as_deref()), &trace)?;
            if self.supersede(&stream, &holder, decision, seal.as_deref()).await? {
                if let Some(revision) = stream.revision(head + 1).await? {
                    return Ok(revision);
                }
            } else if let Some(seal) = seal {
                self.erase_credentials(project, &holder, &seal).await?;
            }
        }
    }

    /// Deletes a definition and erases its credentials. It needs no key, and is safe to repeat.
    pub async fn withdraw<D: WithCredentials>(
        &self,
        project: &str,
        name: &str,
        trace: Option<TraceContext>,
    ) -> Result<()> {
        let (stream, holder) = (self.journal.definition::<D>(project, name)?, D::holder(name));
        loop {
            let head = stream.refresh().await?.offset;
            let is_gone = stream.latest_revision_number::<D>().await?.is_none()
                && self.credential_seals(project, &holder).await.is_empty();
            let deletion = decision::<D>(head, &DefinitionDeleted {}, &trace)?;
            if is_gone || self.supersede(&stream, &holder, deletion, None).await? {
                return Ok(());
            }
        }
    }

    async fn in_force<D: WithCredentials>(
        &self,
        project: &str,
        name: &str,
        definition: D,
    ) -> Result<InForce<D>> {
        let credentials = match definition.seal() {
            Some(seal) => self.open_credentials(project, &D::holder(name), seal).await,
            None => Ok(None),
        };
        match credentials {
            Err(error @ Error::Journal(_)) => Err(error),
            credentials => Ok(InForce { definition, credentials }),
        }
    }
}

fn decision<D: Definition>(head: u64, event: &impl Event, trace: &Option<TraceContext>) -> Result<Append> {
    let events = [NewEvent::new(Author::Service(D::KIND.to_owned()), event)?];
    Ok(Append { expect_offset: Some(head), trace: trace.clone(), ..Append::of(events) })
}
