use everturn_contracts::model::{Finish, Usage};
use serde_json::{Value, json};

use crate::model::{
    draft::{Decode, PartialReply},
    failure::RequestError,
    json::{append, embedded, items, string, sum},
};

const SEARCH: &str = "web_search";

#[derive(Default)]
pub struct Decoder {
    /// A call is stored here only as a placeholder, which keeps its position.
    parts: Vec<Value>,
    /// The id and the place in `parts` of each hosted call that has no result yet.
    running: Vec<(String, usize)>,
    has_searched: bool,
    has_hosted_result: bool,
    /// The newest report of the searches that no part shows.
    grounding: Value,
}

impl Decoder {
    fn read_part(&mut self, part: &Value, draft: &mut PartialReply) {
        if let Some(call) = part.get("functionCall").filter(|call| call.is_object()) {
            let place = draft.call(string(&call["id"]), string(&call["name"]), embedded(&call["args"]));
            draft.hold(string(&part["thoughtSignature"]).len());
            draft.calls[place].signature = is_signed(part).then(|| part["thoughtSignature"].clone());
            self.parts.push(json!({ "functionCall": {} }));
        } else if let Some(code) = part.get("executableCode").filter(|code| code.is_object()) {
            self.begin(part, &code["id"], "code_execution", code, draft);
        } else if let Some(call) = part.get("toolCall").filter(|call| call.is_object()) {
            let kind = string(&call["toolType"]).to_ascii_lowercase();
            self.has_searched |= kind.contains("search");
            self.begin(
                part,
                &call["id"],
                if kind.contains("search") { SEARCH } else { &kind },
                &call["args"],
                draft,
            );
        } else if let Some(result) = part.get("codeExecutionResult").filter(|result| result.is_object()) {
            let output = string(&result["output"]).to_owned();
            let outcome = if result["outcome"] == "OUTCOME_OK" { Ok(output) } else { Err(output) };
            self.settle(part, &result["id"], outcome, draft);
        } else if let Some(result) = part.get("toolResponse").filter(|result| result.is_object()) {
            let response = &result["response"];
            let outcome =
                response.get("error").map_or_else(|| Ok(embedded(response)), |error| Err(embedded(error)));
            self.settle(part, &result["id"], outcome, draft);
        } else {
            self.read_text(part, draft);
        }
    }

    fn read_text(&mut self, part: &Value, draft: &mut PartialReply) {
        let (text, is_thought) = (string(&part["text"]), part["thought"] == true);
        if is_thought {
            draft.think(text);
        } else {
            draft.text(text);
        }
        // A signed part must go back as it came, joined to no other.
        if is_signed(part) {
            self.keep(part, draft);
        } else if !is_thought && !text.is_empty() {
            draft.hold(text.len());
            match self.parts.last_mut().filter(|last| last["text"].is_string() && !is_signed(last)) {
                Some(last) => append(last, "text", text),
                None => self.parts.push(json!({ "text": text })),
            }
        }
    }

    fn begin(&mut self, part: &Value, id: &Value, tool: &str, input: &Value, draft: &mut PartialReply) {
        draft.begin_hosted(string(id), None, tool, input.clone());
        self.running.push((string(id).to_owned(), self.parts.len()));
        self.keep(part, draft);
    }

    fn settle(&mut self, part: &Value, id: &Value, result: Result<String, String>, draft: &mut PartialReply) {
        if let Some(position) = self.running.iter().rposition(|(running, _)| running == string(id)) {
            self.running.remove(position);
            self.has_hosted_result = draft.end_hosted(string(id), result);
            self.keep(part, draft);
        }
    }

    fn keep(&mut self, part: &Value, draft: &mut PartialReply) {
        draft.hold_item(part);
        self.parts.push(part.clone());
    }
}

impl Decode for Decoder {
    fn read(&mut self, data: &Value, draft: &mut PartialReply) -> Result<(), RequestError> {
        let (candidate, usage) = (&data["candidates"][0], &data["usageMetadata"]);
        for part in items(&candidate["content"]["parts"]) {
            self.read_part(part, draft);
            draft.check_size()?;
        }
        if items(&candidate["groundingMetadata"]["webSearchQueries"]).len() > 0 {
            self.grounding = candidate["groundingMetadata"].clone();
        }
        draft.read_reason(string(&candidate["finishReason"]));
        if data["promptFeedback"]["blockReason"].is_string() {
            draft.finish = Some(Finish::Refusal);
        }
        draft.is_over = draft.has_reason();
        // Until the output is counted too, the prompt's count is a guess, which can be twice too high.
        let counts = counts(usage);
        if counts.output_tokens > 0 || draft.is_over {
            draft.count(counts);
        }
        Ok(())
    }

    fn end(&mut self, draft: &mut PartialReply) -> Vec<Value> {
        if !self.grounding.is_null() && !self.has_searched {
            let pages =
                Value::from_iter(items(&self.grounding["groundingChunks"]).map(|chunk| chunk["web"].clone()));
            draft.begin_hosted(
                SEARCH,
                None,
                SEARCH,
                json!({ "queries": self.grounding["webSearchQueries"] }),
            );
            draft.end_hosted(SEARCH, Ok(pages.to_string()));
        }
        for (_, place) in self.running.drain(..).rev() {
            self.parts.remove(place);
        }
        let is_needed = self.has_hosted_result || self.parts.iter().any(is_signed);
        if is_needed { std::mem::take(&mut self.parts) } else { Vec::new() }
    }
}

fn counts(usage: &Value) -> Usage {
    let input = sum(usage, &["/promptTokenCount", "/toolUsePromptTokenCount"]);
    let output = sum(usage, &["/candidatesTokenCount", "/thoughtsTokenCount"]);
    Usage {
        cached_input_tokens: sum(usage, &["/cachedContentTokenCount"]),
        reasoning_tokens: sum(usage, &["/thoughtsTokenCount"]),
        ..Usage::new(input.max(sum(usage, &["/totalTokenCount"]).saturating_sub(output)), output)
    }
}

fn is_signed(part: &Value) -> bool {
    !string(&part["thoughtSignature"]).is_empty()
}
