use everturn_contracts::mounts::Function;
use serde_json::{Value, json};

use super::calls::Calls;
use crate::model::{
    draft::{Decode, Draft},
    failure::Failure,
    json::{append, items, string, sum},
    options::compact,
};

pub struct Decoder<'a> {
    calls: Calls<'a>,
    /// DeepSeek, Kimi and others need it back with the calls that it led to.
    reasoning: String,
    /// OpenRouter's form of it, which holds the signatures.
    details: Vec<Value>,
}

impl<'a> Decoder<'a> {
    pub fn new(offered: &'a [Function]) -> Self {
        Self { calls: Calls::new(offered), reasoning: String::new(), details: Vec::new() }
    }

    fn read_detail(&mut self, detail: &Value, draft: &mut Draft) {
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
    fn read(&mut self, data: &Value, draft: &mut Draft) -> Result<(), Failure> {
        let (choice, usage) = (&data["choices"][0], &data["usage"]);
        let delta = &choice["delta"];
        draft.text(string(&delta["content"]));
        // Mistral's content is a list of typed parts.
        for part in items(&delta["content"]).filter(|part| part["type"] == "text") {
            draft.text(string(&part["text"]));
        }
        draft.text(string(&delta["refusal"]));

        draft.hold(string(&delta["reasoning_content"]).len());
        self.reasoning.push_str(string(&delta["reasoning_content"]));
        items(&delta["reasoning_details"]).for_each(|detail| self.read_detail(detail, draft));
        for (position, call) in items(&delta["tool_calls"]).enumerate() {
            self.calls.read(call, position > 0, draft)?;
        }
        if delta["function_call"].is_object() && items(&delta["tool_calls"]).len() == 0 {
            self.calls.read(&json!({ "function": delta["function_call"] }), false, draft)?;
        }
        draft.count(sum(usage, &["prompt_tokens"]), sum(usage, &["completion_tokens"]));
        draft.read_reason(string(&choice["finish_reason"]))
    }

    fn end(&mut self, draft: &mut Draft) -> Vec<Value> {
        let reasoning = Some(&self.reasoning).filter(|text| !text.is_empty());
        if draft.calls.is_empty() || (reasoning.is_none() && self.details.is_empty()) {
            return Vec::new();
        }
        vec![compact(json!({ "reasoning_content": reasoning, "reasoning_details": self.details }))]
    }
}
