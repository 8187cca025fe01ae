//! The one processor that hosts tools.

use std::time::Duration;

use everturn_contracts::{
    calls::{Target, ToolCall, ToolResult},
    conversation,
    mounts::{Function, Listing},
};
use everturn_processor::{
    Attempt, Consumed, Effects, EventSet, Failure, Lists, Obligations, Performs, Plan, Processor, Recorded,
    Reducer, Streams, Terms,
};

use super::{Content, State, dispatch, results};

/// How long a function is put off while memory is short. It is well within the time after which a call is overdue.
const WAIT_FOR_MEMORY: Duration = Duration::from_secs(2 * 60);

/// The processor that carries out a domain's tool calls: `Domain::new("mine").with(ToolHost(MyTools))`.
///
/// It cancels calls that nobody waits for, holds those that await an approval, refuses revoked tools, traces
/// each call and stores its result. A conversation is loaded only for the calls that the domain hosts.
/// During a rolling deploy, a call to a new function waits for the build that has it.
pub struct ToolHost<T>(pub T);

/// One attempt of a call to the tools `T`.
pub type ToolAttempt<T> = Attempt<ToolHost<T>, ToolCall>;

/// What one domain's tools do. Implement it for tools that need state of their own, and use `Functions` otherwise.
pub trait Tools: Sized + Send + Sync + 'static {
    /// The [name](Processor::NAME) of the processor.
    const NAME: &'static str;

    /// Either [`State`] itself, or a reducer that holds one and passes it each [`Event`](super::Event).
    type State: Reducer + AsRef<State>;
    /// The events that the hooks and the calls may append.
    type Emits: EventSet;
    /// It is `(ToolCall,)`, or `(ToolCall, Listing)` for a host that implements [`ListsFunctions`].
    type Performs: Obligations<ToolHost<Self>> + Lists<ToolCall>;

    /// Returns the name of the domain, by which a call names its host.
    fn domain(&self) -> &str;

    /// Returns the names of the functions that this build has. A call to any other fails with
    /// `tool_not_found`. The default is the built-in functions in the domain's descriptor.
    fn functions(&self) -> Vec<String> {
        let sets = everturn_descriptor::built_in::sets().filter(|set| set.domain == self.domain());
        sets.flat_map(|set| set.functions).map(|function| function.name.to_owned()).collect()
    }

    /// Returns whether this host carries out a call. The default takes the calls that name its domain.
    fn claims(&self, call: &ToolCall) -> bool {
        super::is_hosted_by(call, self.domain())
    }

    /// Makes one attempt of a call. For a function, the host has checked that it exists and is not revoked.
    fn call(&self, attempt: &ToolAttempt<Self>) -> impl Future<Output = Result<Reply, Failure>> + Send;

    /// Works like [`Processor::on_event`], but runs only while the conversation is loaded. See [`Tools::wakes_for`].
    fn on_event(
        &self,
        state: &Self::State,
        event: &Recorded<<Self::State as Reducer>::Consumes>,
        effects: &mut Effects<ToolHost<Self>>,
    ) {
        let _ = (state, event, effects);
    }

    /// Adds to the host's own plan, like [`Processor::reconcile`].
    fn reconcile(&self, state: &Self::State, plan: &mut Plan<ToolHost<Self>>) {
        let _ = (state, plan);
    }

    /// Returns whether an event gives the host work in a conversation where it has no open call and no timer.
    /// The default is that none does, because a call that it claims always wakes it.
    fn wakes_for(&self, event: &<Self::State as Reducer>::Consumes) -> bool {
        let _ = event;
        false
    }
}

/// A host of MCP servers, which must also ask each server for its functions.
pub trait ListsFunctions: Tools<Performs: Lists<Listing>> {
    /// Returns the terms of a listing.
    fn listing_terms(&self) -> Terms;

    /// Makes one attempt at listing a server's functions.
    fn list(
        &self,
        attempt: &Attempt<ToolHost<Self>, Listing>,
    ) -> impl Future<Output = Result<Vec<Function>, Failure>> + Send;
}

/// What a tool gave. `String` and [`Content`] convert into it.
pub enum Reply {
    /// The whole result.
    Whole(Content),
    /// The whole result, which the conversation's user is shown too.
    ForUser(Content),
    /// The beginning of a text that was too large to receive.
    Excerpt(String),
}

impl From<Content> for Reply {
    fn from(content: Content) -> Self {
        Self::Whole(content)
    }
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self::Whole(text.into())
    }
}

impl<T: Tools> Processor for ToolHost<T> {
    const NAME: &'static str = T::NAME;
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    const ADDRESSED_ONLY: bool = true;

    type State = T::State;
    type Emits = T::Emits;
    type Performs = T::Performs;

    fn on_event(&self, state: &T::State, event: &Recorded<Consumed<Self>>, effects: &mut Effects<Self>) {
        self.0.on_event(state, event, effects);
    }

    fn reconcile(&self, state: &T::State, plan: &mut Plan<Self>) {
        state.as_ref().reconcile(plan);
        self.0.reconcile(state, plan);
    }

    fn wakes_for(&self, event: &Consumed<Self>) -> bool {
        self.0.wakes_for(event)
    }

    fn features(&self) -> Vec<String> {
        self.0.functions()
    }
}

impl<T: Tools> Performs<ToolCall> for ToolHost<T> {
    fn claims(&self, call: &ToolCall) -> bool {
        self.0.claims(call)
    }

    fn needs(&self, call: &ToolCall) -> Option<String> {
        match &call.target {
            Target::Function { tool, .. } => Some(tool.name.clone()),
            _ => None,
        }
    }

    /// A guard or an approver may have changed the arguments, and a guard may have asked for an approval.
    fn amend(&self, state: &T::State, id: u64, call: ToolCall) -> ToolCall {
        state.as_ref().calls.open.get(&id).map_or(call, |open| open.request.clone())
    }

    fn terms(&self, call: &ToolCall) -> Terms {
        super::terms(call)
    }

    async fn perform(&self, attempt: &ToolAttempt<T>) -> Result<ToolResult, Failure> {
        dispatch::traced(attempt.stream(), attempt.id, &attempt.request, Box::pin(self.call(attempt))).await
    }
}

impl<T: Tools> ToolHost<T> {
    async fn call(&self, attempt: &ToolAttempt<T>) -> Result<ToolResult, Failure> {
        let (memory, project) = (attempt.store().host().memory(), attempt.stream().project());
        let is_function = matches!(attempt.request.target, Target::Function { .. });
        if let Target::Function { domain, tool } = &attempt.request.target {
            if !self.0.functions().contains(&tool.name) {
                let message = format!("{domain} has no function named {}", tool.name);
                return Err(Failure::permanent("tool_not_found", message));
            }
            // A function's result cannot wait once it is made, so no function starts while memory is short.
            drop(attempt.queue_for(tokio::time::timeout(WAIT_FOR_MEMORY, memory.acquire(project, 0))).await);
            dispatch::definition(attempt, T::State::as_ref(&attempt.state), tool).await?;
        }
        let reply = self.0.call(attempt).await.map_err(results::bounded)?;
        let is_for_user = matches!(reply, Reply::ForUser(_));
        Ok(match reply {
            Reply::Whole(content) | Reply::ForUser(content) => {
                let _counted = is_function.then(|| memory.charge(project, content.bytes() as u64));
                let result = results::keep_content(attempt, content).await;
                ToolResult { for_user: result.for_user || is_for_user, ..result }
            }
            Reply::Excerpt(text) => results::keep_excerpt(&text),
        })
    }
}

impl<T: ListsFunctions> Performs<Listing> for ToolHost<T> {
    fn terms(&self, _: &Listing) -> Terms {
        self.0.listing_terms()
    }

    async fn perform(&self, attempt: &Attempt<Self, Listing>) -> Result<Vec<Function>, Failure> {
        self.0.list(attempt).await
    }
}
