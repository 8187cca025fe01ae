//! What a client's options change about a turn.

use everturn_capabilities::schema;
use everturn_contracts::{
    client::Options,
    conversation::Reply,
    model::{AskedCall, Finish},
    mounts::Function,
};
use everturn_processor::Fault;
use serde_json::Value;

use crate::model::Prompt;

/// All but the functions, which share their room with the agent's tools.
pub(crate) fn adjust(prompt: &mut Prompt, options: &Options) {
    let instructions = [&prompt.instructions, &options.standing_instructions, &options.instructions];
    let instructions = instructions.into_iter().flatten().filter(|text| !text.trim().is_empty()).cloned();
    prompt.instructions = instructions.reduce(|first, second| format!("{first}\n\n{second}"));
    prompt.must_call = options.must_call;
    prompt.temperature = options.temperature.or(prompt.temperature);
    prompt.thinking_tokens = options.thinking_tokens.or(prompt.thinking_tokens);
    prompt.max_output_tokens = prompt.max_output_tokens.into_iter().chain(options.max_output_tokens).min();
}

/// Makes a reply end its turn if its calls are all the client's, and fit to be run.
pub(crate) fn hand_over(reply: &mut Reply, options: &Options) {
    if reply.calls.is_empty() || reply.calls.iter().any(|call| options.function(&call.name).is_none()) {
        return;
    }
    if reply.finish != Finish::Stop {
        reply.calls.clear();
        return reply.native.clear();
    }
    if options.single_call {
        reply.calls.truncate(1);
    }
    let is_sound = |call: &AskedCall| options.function(&call.name).is_some_and(|it| check(it, call).is_ok());
    if reply.calls.iter().all(is_sound) {
        reply.finish = Finish::Calls;
        // Clients parse the arguments, which models leave out for a function that takes none.
        for call in reply.calls.iter_mut().filter(|call| call.arguments.trim().is_empty()) {
            call.arguments = "{}".to_owned();
        }
    }
}

/// Why a call to one of the client's functions, in a reply that did not end its turn, is not run.
pub(crate) fn refusal(call: &AskedCall, options: &Options) -> Option<Fault> {
    Some(match check(options.function(&call.name)?, call) {
        Err(mistake) => Fault::new("invalid_arguments", mistake),
        Ok(()) => Fault::new(
            "not_run",
            "this tool cannot run beside the other calls of that reply; call it again, by itself",
        ),
    })
}

fn check(function: &Function, call: &AskedCall) -> Result<(), String> {
    let written = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
    let arguments: Value =
        serde_json::from_str(written).map_err(|error| format!("the arguments are not JSON: {error}"))?;
    schema::validate(&function.parameters, &arguments)
}
