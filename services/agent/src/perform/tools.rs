//! Chooses the functions and tool instructions that a model is sent.

use everturn_agent_contract::skills;
use everturn_contracts::limits;
use everturn_contracts::{
    agent::Agent,
    mounts::{Function, Mounted},
    tool::{STAY_SILENT, Tool, ToolRef},
};
use everturn_descriptor::built_in;
use everturn_sdk::{Failure, Fault, retry_while_unavailable};
use everturn_tool_calls::{Toolbox, finder::Finder, most_direct, read_result};
use futures::future::try_join_all;
use serde_json::json;

use super::prompt::PromptSource;

/// How many of the tools' definitions are read at once.
const READ_TOGETHER: usize = 64;

/// The functions and instructions stay the same for as long as the tools do, because any change invalidates
/// the provider's cache.
pub(super) struct Offered {
    pub functions: Vec<Function>,
    /// These follow the agent's own instructions.
    pub instructions: Vec<String>,
    /// Says which skills are left out, and why.
    pub warnings: Vec<Fault>,
}

impl Offered {
    /// Returns the bytes that these add to a request.
    pub fn bytes(&self) -> u64 {
        let functions =
            self.functions.iter().map(|it| it.description.len() + it.parameters.to_string().len());
        functions.chain(self.instructions.iter().map(String::len)).sum::<usize>() as u64
    }
}

pub(super) async fn offered(attempt: &impl PromptSource, agent: &Agent) -> Result<Offered, Failure> {
    let options = attempt.state().run.as_ref().and_then(|run| run.options.as_deref());
    let (state, tools) = (attempt.state(), toolbox(attempt, agent).await?);
    let mut functions = options.map(|options| options.functions.clone()).unwrap_or_default();
    let mut offers = tools.offers(&state.mounts);
    let finder = Finder::among(&offers);
    let may_stay_silent = agent.may_stay_silent && options.is_none_or(|options| !options.must_call);
    // Any tool's result may be cut short, so the way to read on is there from the start.
    let built_in = [(!tools.0.is_empty()).then(read_result), may_stay_silent.then(stay_silent)];
    let taken = functions.len() + agent.hosted_tools.len() + built_in.iter().flatten().count();
    let room = limits::TOOLS.saturating_sub(taken);

    // A client's function takes the place of the agent's tool of that name.
    let is_free = |name: &str| options.is_none_or(|options| options.function(name).is_none());
    offers.retain(|offer| is_free(&offer.name));
    let finder = finder.filter(|_| offers.len() > room).into_iter().flat_map(|it| [it.find, it.call]);
    let finder: Vec<_> = finder.filter(|function| is_free(&function.name)).take(room).collect();
    functions.extend(most_direct(&offers, room - finder.len()).into_iter().map(|offer| offer.function()));
    functions.extend(finder.into_iter().chain(built_in.into_iter().flatten()));

    let (journal, project) = (attempt.store().raw(), attempt.stream().project());
    let folders = &attempt.request().sources.skills;
    let found = retry_while_unavailable(|| skills::list(journal, project, folders)).await?;
    let mut instructions = tools.instructions(&state.mounts);
    instructions.extend(skills::instructions(&found.skills));
    Ok(Offered { functions, instructions, warnings: found.warnings() })
}

async fn toolbox(attempt: &impl PromptSource, agent: &Agent) -> Result<Toolbox, Failure> {
    let (sources, mut tools) = (&attempt.request().tools, Vec::new());
    for some in sources.chunks(READ_TOGETHER) {
        let reads: Vec<_> = some.iter().map(|source| read(attempt, source)).collect();
        tools.extend(try_join_all(reads).await?.into_iter().flatten());
    }
    let mut tools = Toolbox::new(tools, &attempt.state().tool_names(agent, &attempt.request().sources));
    crate::runtime_tools::add_handoffs(&mut tools, agent);
    Ok(tools)
}

async fn read(attempt: &impl PromptSource, source: &ToolRef) -> Result<Option<(ToolRef, Tool)>, Failure> {
    let tool = if source.is_mounted {
        attempt.event::<Mounted>(source.revision).await?.map(|mounted| mounted.tool)
    } else if source.revision == built_in::REVISION {
        built_in::tool(&source.name)
    } else {
        Some(attempt.definition::<Tool>(&source.name, source.revision).await?)
    };
    Ok(tool.map(|tool| (source.clone(), built_in::completed(&source.name, tool))))
}

fn stay_silent() -> Function {
    Function {
        name: STAY_SILENT.to_owned(),
        description: "Ends your turn with no reply. Call it alone, when nothing needs saying.".to_owned(),
        parameters: json!({"type": "object", "properties": {}}),
    }
}
