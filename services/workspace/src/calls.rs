//! The workspace's processor for conversations. It hosts the file tools and `exec`, and stops a sandbox that is idle. A
//! turn that calls no tools does not wake it.

use everturn_contracts::calls::ToolCall;
use everturn_sdk::{
    Author, Failure, Keeper, Keeps, Plan, Recorded, Reducer, Skip, Timestamp, events,
    host::{self, Reply, ToolAttempt, ToolHost, Tools},
};
use everturn_telemetry::current_trace;
use everturn_workspace_contract::limits;
use everturn_workspace_contract::{
    files::{Error, Workspace, Writer},
    sandbox::{Created, EXEC, Sandbox, SandboxEvent, Started, StopReason, Stopped},
    workspace::{DOMAIN, SEND},
};
use serde::{Deserialize, Serialize};

use crate::{WorkspaceSettings, exec, file_tools, pool::Pool};

pub(crate) type Attempt = ToolAttempt<Calls>;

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

/// What the processor knows of a conversation. The files are left out, because their reducer consumes every message, so
/// every turn would wake the processor.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub host: host::State,
    pub sandbox: Sandbox,
    /// When a command last ended.
    used_at: Timestamp,
}

#[derive(PartialEq)]
pub(crate) enum Job {
    /// Keeps the conversation's sandbox alive. The sandbox ends once this job and any attempt that uses it have ended.
    HoldSandbox,
    /// Stops the command of the call at this offset, because nobody waits for its result any more.
    Interrupt(u64),
}

impl State {
    fn open_commands(&self) -> usize {
        self.host
            .calls
            .open
            .values()
            .filter(|call| host::is_hosted_by(&call.request, DOMAIN) && call.request.tool == EXEC)
            .count()
    }
}

impl Reducer for State {
    const VERSION: u32 = 2;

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

impl AsRef<host::State> for State {
    fn as_ref(&self) -> &host::State {
        &self.host
    }
}

impl Tools for Calls {
    const NAME: &'static str = "workspace";

    type State = State;
    type Emits = Emitted;
    type Performs = (ToolCall,);

    fn domain(&self) -> &str {
        DOMAIN
    }

    async fn call(&self, attempt: &Attempt) -> Result<Reply, Failure> {
        match attempt.request.tool.as_str() {
            EXEC => Box::pin(exec::call(self, attempt)).await.map(Reply::from),
            SEND => Box::pin(file_tools::send(attempt)).await.map(Reply::ForUser),
            _ => Box::pin(file_tools::call(attempt)).await.map(Reply::from),
        }
    }

    fn reconcile(&self, state: &State, plan: &mut Plan<ToolHost<Self>>) {
        // A command must find the file that the call before it wrote.
        let chosen = state.host.run_in_order(DOMAIN, plan);
        match chosen.filter(|(_, call)| call.request.tool == EXEC) {
            Some((id, command)) => {
                plan.keep(Job::HoldSandbox);
                if command.is_abandoned {
                    plan.keep(Job::Interrupt(id));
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

impl Keeps<Job> for ToolHost<Calls> {
    async fn keep(&self, keeper: &Keeper<Self>, job: &Job) -> Result<(), Failure> {
        let slot = self.0.pool.slot(keeper.stream().id());
        if let Job::Interrupt(call) = job {
            slot.interrupted.set(*call);
        }
        std::future::pending().await
    }
}

/// Opens the files of the conversation in which the call was made. It fails if that conversation has been replaced by a
/// later one with the same name.
pub(crate) async fn open(attempt: &Attempt) -> everturn_workspace_contract::files::Result<Workspace> {
    let workspace = Workspace::open(attempt.own_stream().raw()).await?;
    if workspace.incarnation() == attempt.incarnation() { Ok(workspace) } else { Err(Error::Outdated) }
}

pub(crate) fn writer(attempt: &Attempt) -> Writer {
    Writer {
        author: Author::Service(DOMAIN.to_owned()),
        key: Some(host::call_key(attempt)),

        trace: current_trace(),
    }
}

/// Repeats work on files for as long as the broker is unavailable. A change to a file is one commit, and a command has
/// no effect but its changes to files, so an error means that nothing has happened.
pub(crate) async fn retry_while_unavailable<T, F>(work: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = everturn_workspace_contract::files::Result<T>>,
{
    let sorted = || async {
        match work().await {
            Err(Error::Journal(error)) => Err(error),
            ended => Ok(ended),
        }
    };
    everturn_sdk::retry_while_unavailable(sorted)
        .await
        .map_err(Failure::before_effect)?
        .map_err(|error| Failure::permanent(error.code(), error))
}
