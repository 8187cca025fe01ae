//! Confines a token that is limited to a tenant or to a user. A conversation is a tenant's if it is bound to one of the
//! tenant's users. For any other caller, these methods read nothing.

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
/// A schedule that names no conversation writes to the one with this prefix and the schedule's name.
const SCHEDULE_PREFIX: &str = "schedule-";

fn is_task(id: &StreamId) -> bool {
    task::call_of(id).is_some() && id.name().split('-').nth(1).is_some_and(|it| it.len() == TASK_DIGEST_CHARS)
}

/// Returns whether a user's chat token reaches a conversation with this id once it is bound to the user. A task is
/// between agents, and a channel's thread may have other readers and writers.
pub(crate) fn may_be_a_users(id: &StreamId) -> bool {
    id.kind() == conversation::KIND && id.channel().is_none() && !is_task(id)
}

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
        self.user().cloned().or_else(|| Some(Principal::stand_in(self.tenant()?, &self.actor().id)))
    }

    /// Returns whether a conversation's principal decides if the caller reaches it.
    pub fn is_confined(&self) -> bool {
        self.tenant().is_some() || self.user().is_some()
    }

    fn is_owner(&self, id: &StreamId, binding: &Binding) -> bool {
        if let Some(user) = self.user() {
            return may_be_a_users(id) && matches!(binding, Binding::Bound(owner) if owner == user);
        }
        self.tenant().is_none_or(|own| binding.principal().and_then(|it| it.tenant.as_deref()) == Some(own))
    }

    /// Returns whether the caller may reach a conversation that exists.
    pub async fn owns(&self, stream: &Stream) -> Result<bool> {
        if !self.is_confined() {
            return Ok(true);
        }
        stream.refresh().await?;
        Ok(self.is_owner(stream.id(), &Binding::of(stream).await?.state))
    }

    /// Checks that a conversation is the caller's, or is empty and may become the caller's.
    pub fn check_owner(&self, id: &StreamId, binding: &Folded<Binding>) -> Result<()> {
        if binding.offset == binding.incarnation {
            self.check_new_id("id", id)
        } else if self.is_owner(id, &binding.state) {
            Ok(())
        } else {
            Err(conversation_not_found().into())
        }
    }

    pub(super) async fn confirm_owner(&self, stream: &Stream) -> Result<()> {
        self.check_owner(stream.id(), &Binding::of(stream).await?)
    }

    /// Checks that the caller may create a conversation with this id. A task's id can be foreseen, so a tenant that
    /// took one would be sent another tenant's task.
    pub fn check_new_id(&self, field: &str, id: &StreamId) -> Result<()> {
        // A user gets the same answer whether or not such a conversation exists.
        if self.user().is_some() && (is_task(id) || id.name().starts_with(SCHEDULE_PREFIX)) {
            return Err(conversation_not_found().into());
        }
        if self.tenant().is_some() && is_task(id) {
            return Err(
                Invalid::new(field, "has the form of a task's id, which only an agent may use").into()
            );
        }
        Ok(())
    }

    /// Checks that the conversation which a request is about is the caller's. Another's is refused as if it did not
    /// exist. The request then ends if the conversation is removed, because the next one of its id may be another's.
    pub async fn enter_conversation(&self, stream: &Stream, may_create: bool) -> Result<()> {
        if self.pinned_conversation().is_some_and(|own| own != stream.id().name()) {
            return Err(forbidden("this token is for another conversation"));
        }
        if !self.is_confined() {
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
