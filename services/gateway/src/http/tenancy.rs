//! Confines a token that is limited to a tenant. A conversation is a tenant's if it is bound to one of the tenant's
//! users. For any other caller, these methods allow everything and read nothing.

use everturn_base::{Invalid, StreamId};
use everturn_contracts::{
    conversation::{self, Principal},
    task,
};
use everturn_conversation::binding::Binding;
use everturn_descriptor::api::references::conversation_not_found;
use everturn_journal::{Folded, Stream};
use futures::StreamExt;

use crate::http::{
    caller::Caller,
    problem::{Result, forbidden},
};

/// The length of the digest in the id of a task's conversation.
const TASK_DIGEST_CHARS: usize = 24;

impl Caller {
    /// Returns the tenant that a request is about: the token's own, or else the one that `field` names.
    pub fn own_tenant(&self, field: &str, named: Option<String>) -> Result<Option<String>> {
        match (self.tenant(), named) {
            (Some(own), Some(named)) if own != named => {
                Err(forbidden("this token is for another tenant").field(field))
            }
            (own, named) => Ok(named.or_else(|| own.map(str::to_owned))),
        }
    }

    /// Puts a principal that a request names under the token's tenant.
    pub fn own_principal(&self, named: Option<Principal>) -> Result<Option<Principal>> {
        let Some(Principal { tenant, user }) = named else { return Ok(None) };
        Ok(Some(Principal { tenant: self.own_tenant("principal.tenant", tenant)?, user }))
    }

    /// Returns the principal of a conversation that this token creates without naming a user.
    pub fn default_principal(&self) -> Option<Principal> {
        Some(Principal::stand_in(self.tenant()?, &self.actor().id))
    }

    fn is_owner(&self, binding: &Binding) -> bool {
        self.tenant().is_none_or(|own| binding.principal().and_then(|it| it.tenant.as_deref()) == Some(own))
    }

    /// Returns whether the caller may reach a conversation that exists.
    pub async fn owns(&self, stream: &Stream) -> Result<bool> {
        if self.tenant().is_none() {
            return Ok(true);
        }
        stream.refresh().await?;
        Ok(self.is_owner(&Binding::of(stream).await?.state))
    }

    /// Checks that a conversation is the tenant's, or is empty and may become the tenant's.
    pub fn check_owner(&self, id: &StreamId, binding: &Folded<Binding>) -> Result<()> {
        if binding.offset == binding.incarnation {
            self.check_new_id("id", id)
        } else if self.is_owner(&binding.state) {
            Ok(())
        } else {
            Err(conversation_not_found().into())
        }
    }

    /// Checks that the caller may create a conversation with this id. A task's id can be foreseen, so a tenant that
    /// took one would be sent another tenant's task.
    pub fn check_new_id(&self, field: &str, id: &StreamId) -> Result<()> {
        let digest = id.name().split('-').nth(1).unwrap_or_default();
        if self.tenant().is_some() && task::call_of(id).is_some() && digest.len() == TASK_DIGEST_CHARS {
            return Err(
                Invalid::new(field, "has the form of a task's id, which only an agent may use").into()
            );
        }
        Ok(())
    }

    /// Checks that the conversation which a request is about is the tenant's. Another's is refused as if it did not
    /// exist. The request then ends if the conversation is removed, because the next one of its id may be another's.
    pub async fn enter_conversation(&self, stream: &Stream, may_create: bool) -> Result<()> {
        if self.tenant().is_none() {
            return Ok(());
        }
        if stream.id().kind() != conversation::KIND {
            return Err(forbidden("a token that is limited to a tenant reaches only conversations"));
        }
        stream.refresh().await?;
        let binding = Binding::of(stream).await?;
        if binding.offset == binding.incarnation && !may_create {
            return Err(conversation_not_found().into());
        }
        self.check_owner(stream.id(), &binding)?;
        self.note_conversation(stream, binding.incarnation);
        Ok(())
    }

    /// Ends a stream of items from the request's conversation before any that comes after its removal.
    pub fn until_removed<S: futures::Stream>(
        &self,
        items: S,
    ) -> impl futures::Stream<Item = S::Item> + use<S> {
        let caller = self.clone();
        items.take_while(move |_| {
            let caller = caller.clone();
            async move { caller.confirm_conversation().await.is_ok() }
        })
    }
}
