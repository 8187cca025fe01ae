//! The checks that need nothing but the answer.

use everturn_contracts::turns::{STEP_SEPARATOR, Status};
use everturn_evals_contract::{
    expect::{Expect, Texts},
    trial::Check,
};
use everturn_tool_calls::schema;
use serde_json::Value;

use crate::trial::Answer;

/// Returns the checks that a case asks for. The first is always that the turn did not fail.
pub(crate) fn of_answer(expect: &Expect, answer: &Answer) -> Vec<Check> {
    let Answer { turn, text, calls } = answer;
    let was_called = |tool: &str| calls.iter().any(|call| call.tool == tool);
    let diverged =
        || Vec::from_iter(calls.iter().filter(|call| call.has_diverged()).map(|call| call.tool.as_str()));
    let of_calls = |tools: &Texts| match (tools.all(), calls.first()) {
        ([], Some(call)) => Some(format!("{} was called", call.tool)),
        _ => first(tools, |tool| !was_called(tool), "was not called"),
    };
    let failures = [
        (
            "contains",
            expect
                .contains
                .as_ref()
                .map(|texts| first(texts, |it| !text.contains(it), "is not in the reply")),
        ),
        (
            "not_contains",
            expect.not_contains.as_ref().map(|texts| first(texts, |it| text.contains(it), "is in the reply")),
        ),
        (
            "equals",
            expect
                .equals
                .as_ref()
                .map(|it| (text.trim() != it.trim()).then(|| format!("the reply is not {it:?}"))),
        ),
        ("matches", expect.matches.as_ref().map(|pattern| mismatch(pattern, text))),
        (
            "schema",
            expect
                .schema
                .as_ref()
                .map(|wanted| json_of(answer).and_then(|json| schema::validate(wanted, &json)).err()),
        ),
        ("calls", expect.calls.as_ref().map(of_calls)),
        ("not_calls", expect.not_calls.as_ref().map(|tools| first(tools, was_called, "was called"))),
        (
            "no_divergence",
            expect
                .no_divergence
                .then(|| diverged().first().map(|tool| format!("a call to {tool} matched no recorded one"))),
        ),
    ];
    let ended = match (&turn.error, turn.status) {
        (Some(error), _) => Check::of_error("turn", error),
        (None, Status::Cancelled) => Check::unless("turn", Some("it was cancelled".to_owned())),
        (None, Status::Waiting) if turn.question().is_none() => {
            Check::unless("turn", Some("it reached the limit of steps".to_owned()))
        }
        (None, _) => Check::unless("turn", None),
    };
    [ended]
        .into_iter()
        .chain(failures.into_iter().filter_map(|(name, failure)| Some(Check::unless(name, failure?))))
        .collect()
}

fn first(texts: &Texts, is_wrong: impl Fn(&str) -> bool, what: &str) -> Option<String> {
    texts.all().iter().find(|text| is_wrong(text)).map(|text| format!("{text:?} {what}"))
}

fn mismatch(pattern: &str, text: &str) -> Option<String> {
    let is_match = regex_lite::Regex::new(pattern).is_ok_and(|regex| regex.is_match(text));
    (!is_match).then(|| format!("{pattern:?} matches nothing in the reply"))
}

/// An agent may say something before it calls a tool, so the JSON may be only the end of the text.
fn json_of(Answer { turn, text, .. }: &Answer) -> Result<Value, String> {
    let text = turn.output.as_ref().map_or(text.as_str(), |output| output.json());
    let mut later_steps = text.match_indices(STEP_SEPARATOR).take(100).map(|(at, _)| &text[at..]);
    serde_json::from_str(text)
        .or_else(|error| later_steps.find_map(|rest| serde_json::from_str(rest).ok()).ok_or(error))
        .map_err(|error| format!("the reply is not JSON: {error}"))
}
