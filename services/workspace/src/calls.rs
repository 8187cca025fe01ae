//! The processor of conversations: it hosts the tools, and stops a sandbox that is idle.
//! No event of a turn without tools wakes it.

use everturn_base::{Author, limits};
use everturn_capabilities::host;
use everturn_contracts::{
    calls::{Target, ToolCall, ToolResult},
    conversation,
    sandbox::{Created, EXEC, Sandbox, SandboxEvent, Started, StopReason, Stopped},
    workspace::DOMAIN,
};
use everturn_files::{Error, Workspace, Writer};
use everturn_processor::{
    Failure, Keeper, Keeps, Performs, Plan, Processor, Recorded, Reducer, Skip, Streams, Terms, Timestamp,
    events,
};
use everturn_telemetry::current_trace;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{WorkspaceSettings, exec, file_tools, pool::Pool};

pub(crate) type Attempt = everturn_processor::Attempt<Calls, ToolCall>;

pub(crate) struct Calls {
    pub settings: WorkspaceSettings,
    pub pool: Pool,
}

events! {
    pub(crate) enum Consumed { Host(host::Event), Sandbox(SandboxEvent) }
}

events! {
    pub(crate) enum Emitted { Created(Created), Started(Started), Stopped(Stopped) }
}

/// The files are not here: their fold takes every message, and would be woken by every turn.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub host: host::State,
    pub sandbox: Sandbox,
    /// When a command last ended.
    used_at: Timestamp,
}

#[derive(PartialEq)]
pub(crate) enum Job {
    /// The conversation's sandbox lives no longer than this job and the attempt that uses it.
    HoldSandbox,
    /// Stops the command of this call, which nobody waits for.
    Interrupt(u64),
}

fn is_ours(call: &ToolCall) -> bool {
    matches!(&call.target, Target::Function { domain, .. } if domain == DOMAIN)
}

impl State {
    fn open_commands(&self) -> usize {
        self.host
            .calls
            .open
            .values()
            .filter(|call| is_ours(&call.request) && call.request.tool == EXEC)
            .count()
    }
}

impl Reducer for State {
    type Consumes = Consumed;

    fn reduce(&mut self, Recorded { offset, time, event, .. }: &Recorded<Consumed>) -> Result<(), Skip> {
        let commands = self.open_commands();
        match event {
            Consumed::Host(event) => self.host.apply(*offset, *time, event),
            Consumed::Sandbox(event) => self.sandbox.apply(*offset, event)?,
        }
        if self.open_commands() < commands {
            self.used_at = *time;
        }
        Ok(())
    }
}

impl Processor for Calls {
    const NAME: &'static str = "workspace";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);

    type State = State;
    type Emits = Emitted;
    type Performs = (ToolCall,);

    fn reconcile(&self, state: &State, plan: &mut Plan<Self>) {
        state.host.reconcile(plan);

        // One at a time and in order, so that a command finds the file that the call before it wrote.
        let ours = || state.host.calls.open.iter().filter(|(_, call)| is_ours(&call.request));
        let running = ours().find(|(id, _)| plan.is_running(**id));
        let ready = ours().find(|(_, call)| call.may_start() && plan.now() < call.overdue_at);
        let chosen = running.or(ready);
        ours()
            .filter(|(id, _)| chosen.is_none_or(|(chosen, _)| chosen != *id))
            .for_each(|(id, _)| plan.hold(*id));

        match chosen.filter(|(_, call)| call.request.tool == EXEC) {
            Some((id, command)) => {
                plan.keep(Job::HoldSandbox);
                if command.is_abandoned {
                    plan.keep(Job::Interrupt(*id));
                }
            }
            None if state.sandbox.started.is_none() => {}
            None if plan.is_due(state.used_at + limits::SANDBOX_IDLE) => {
                plan.emit(Stopped { reason: StopReason::Idle });
            }
            None => plan.keep(Job::HoldSandbox),
        }
    }
}

impl Keeps<Job> for Calls {
    async fn keep(&self, keeper: &Keeper<Self>, job: &Job) -> Result<(), Failure> {
        let slot = self.pool.slot(keeper.stream().id());
        if let Job::Interrupt(call) = job {
            slot.interrupted.set(*call);
        }
        std::future::pending().await
    }
}

impl Performs<ToolCall> for Calls {
    fn claims(&self, call: &ToolCall) -> bool {
        is_ours(call)
    }

    fn terms(&self, call: &ToolCall) -> Terms {
        host::terms(call)
    }

    async fn perform(&self, attempt: &Attempt) -> Result<ToolResult, Failure> {
        if let Some(tool) = attempt.request.target.tool() {
            host::definition(attempt, &attempt.state.host, tool).await?;
        }
        let work = async {
            let answer = match attempt.request.tool.as_str() {
                EXEC => Box::pin(exec::call(self, attempt)).await,
                _ => Box::pin(file_tools::call(attempt)).await,
            };
            Ok(host::keep(attempt, answer.map_err(host::bounded)?).await)
        };
        host::traced(attempt.id, &attempt.request, work).await
    }
}

pub(crate) fn arguments<T: DeserializeOwned>(attempt: &Attempt) -> Result<T, Failure> {
    attempt.request.arguments.decode().map_err(|error| Failure::permanent("invalid_arguments", error))
}

/// The files of the conversation that the call was made in, and not of a later one with its name.
pub(crate) async fn open(attempt: &Attempt) -> everturn_files::Result<Workspace> {
    let workspace = Workspace::open(&attempt.journal().stream(attempt.stream())).await?;
    if workspace.incarnation() == attempt.incarnation() { Ok(workspace) } else { Err(Error::Outdated) }
}

pub(crate) async fn writer(attempt: &Attempt) -> Result<Writer, Failure> {
    Ok(Writer {
        author: Author::Service(DOMAIN.to_owned()),
        key: Some(host::idempotency_key(attempt).await?),
        fence: Some(attempt.fence().clone()),
        trace: current_trace(),
    })
}

/// Repeats work on files for as long as the broker is away.
pub(crate) async fn patiently<T, F>(work: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = everturn_files::Result<T>>,
{
    let sorted = || async {
        match work().await {
            Err(Error::Journal(error)) => Err(error),
            ended => Ok(ended),
        }
    };
    everturn_processor::patiently(sorted).await?.map_err(|error| Failure::permanent(error.code(), error))
}
