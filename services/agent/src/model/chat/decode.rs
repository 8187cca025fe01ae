use everturn_contracts::{model::Usage, mounts::Function};
use serde_json::{Value, json};

use super::calls::Calls;
use crate::model::{
    draft::{Decode, PartialReply},
    failure::RequestError,
    json::{append, compact, items, string, sum},
};

pub struct Decoder<'a> {
    calls: Calls<'a>,
    /// DeepSeek, Kimi and others need the reasoning back, with the calls that it led to.
    reasoning: String,
    /// OpenRouter sends the reasoning in this form, which holds the signatures.
    details: Vec<Value>,
}

impl<'a> Decoder<'a> {
    pub fn new(offered: &'a [Function]) -> Self {
        Self { calls: Calls::new(offered), reasoning: String::new(), details: Vec::new() }
    }

    fn read_detail(&mut self, detail: &Value, draft: &mut PartialReply) {
        let continues = |last: &&mut Value| {
            detail["type"] == "reasoning.text"
                && (&last["type"], &last["index"]) == (&detail["type"], &detail["index"])
        };
        let Some(last) = self.details.last_mut().filter(continues) else {
            draft.hold_item(detail);
            return self.details.push(detail.clone());
        };
        for field in ["text", "signature"].into_iter().filter(|field| detail[field].is_string()) {
            draft.hold(string(&detail[field]).len());
            append(last, field, string(&detail[field]));
        }
    }
}

impl Decode for Decoder<'_> {
    fn read(&mut self, data: &Value, draft: &mut PartialReply) -> Result<(), RequestError> {
        let (choice, usage) = (&data["choices"][0], &data["usage"]);
        let delta = &choice["delta"];
        draft.text(string(&delta["content"]));
        // Mistral's content is a list of typed parts.
        for part in items(&delta["content"]).filter(|part| part["type"] == "text") {
            draft.text(string(&part["text"]));
        }
        draft.text(string(&delta["refusal"]));

        draft.think(delta["reasoning_content"].as_str().unwrap_or(string(&delta["reasoning"])));
        draft.hold(string(&delta["reasoning_content"]).len());
        self.reasoning.push_str(string(&delta["reasoning_content"]));
        items(&delta["reasoning_details"]).for_each(|detail| self.read_detail(detail, draft));
        for (position, call) in items(&delta["tool_calls"]).enumerate() {
            self.calls.read(call, position > 0, draft)?;
        }
        if delta["function_call"].is_object() && items(&delta["tool_calls"]).len() == 0 {
            self.calls.read(&json!({ "function": delta["function_call"] }), false, draft)?;
        }
        // Groq reports its counts under a field of its own.
        draft.count(counts(if usage.is_null() { &data["x_groq"]["usage"] } else { usage }));
        draft.read_reason(string(&choice["finish_reason"]));
        Ok(())
    }

    fn end(&mut self, draft: &mut PartialReply) -> Vec<Value> {
        let reasoning = Some(&self.reasoning).filter(|text| !text.is_empty());
        if draft.calls.is_empty() || (reasoning.is_none() && self.details.is_empty()) {
            return Vec::new();
        }
        vec![compact(json!({ "reasoning_content": reasoning, "reasoning_details": self.details }))]
    }
}

fn counts(usage: &Value) -> Usage {
    let (input, stated) = (sum(usage, &["/prompt_tokens"]), sum(usage, &["/completion_tokens"]));
    // xAI and Google leave reasoning out of the completion's count, and have it only in the total.
    let output = stated.max(sum(usage, &["/total_tokens"]).saturating_sub(input));
    let cached = ["/prompt_tokens_details/cached_tokens", "/prompt_cache_hit_tokens", "/cached_tokens"];
    Usage {
        cached_input_tokens: cached.iter().map(|pointer| sum(usage, &[pointer])).max().unwrap_or(0),
        cache_write_tokens: sum(usage, &["/prompt_tokens_details/cache_write_tokens"]),
        reasoning_tokens: sum(usage, &["/completion_tokens_details/reasoning_tokens"]).max(output - stated),
        // OpenRouter says what it charged.
        cost_usd: usage["cost"].as_f64(),
        ..Usage::new(input, output)
    }
}
