//! Applies the options that a client of a model API sent with its message.

use everturn_contracts::{
    client::Options,
    conversation::Reply,
    model::{AskedCall, Finish},
    mounts::Function,
};
use everturn_sdk::Fault;
use everturn_tool_calls::schema;
use serde_json::Value;

use crate::model::Prompt;

/// Applies every option but the functions, which are added later because they share a limit with the agent's
/// tools.
pub(crate) fn adjust(prompt: &mut Prompt, options: &Options) {
    let instructions = [&prompt.instructions, &options.standing_instructions, &options.instructions];
    let instructions = instructions.into_iter().flatten().filter(|text| !text.trim().is_empty()).cloned();
    prompt.instructions = instructions.reduce(|first, second| format!("{first}\n\n{second}"));
    prompt.must_call = options.must_call;
    prompt.temperature = options.temperature.or(prompt.temperature);
    (prompt.top_p, prompt.seed, prompt.stop) = (options.top_p, options.seed, options.stop.clone());
    if options.effort.is_some() || options.thinking_tokens.is_some() {
        (prompt.effort, prompt.thinking_tokens) = (options.effort, options.thinking_tokens);
    }
    prompt.max_output_tokens = prompt.max_output_tokens.into_iter().chain(options.max_output_tokens).min();
}

/// Makes a reply end its turn if all of its calls are valid calls of the client's functions.
pub(crate) fn end_turn_for_client_calls(reply: &mut Reply, options: &Options) {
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
    let is_valid = |call: &AskedCall| options.function(&call.name).is_some_and(|it| check(it, call).is_ok());
    if reply.calls.iter().all(is_valid) {
        reply.finish = Finish::Calls;
        // Clients parse the arguments, which models leave out for a function that takes none.
        for call in reply.calls.iter_mut().filter(|call| call.arguments.trim().is_empty()) {
            call.arguments = "{}".to_owned();
        }
    }
}

/// Returns the reason why a call of a client's function is not run, when its reply did not end the turn.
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
