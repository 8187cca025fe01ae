use everturn_contracts::model::Usage;
use everturn_sdk::limits::ID_BYTES;
use serde_json::{Value, json};

use crate::model::{
    draft::{Decode, PartialReply},
    failure::RequestError,
    history::unless_blank,
    json::{compact, embedded, items, string, sum},
};

/// Each row holds an item's type, its tool's name, and the fields with its input and its result.
const HOSTED: [(&str, &str, &str, &str); 5] = [
    ("web_search_call", "web_search", "action", "action"),
    ("code_interpreter_call", "code_execution", "code", "outputs"),
    ("file_search_call", "file_search", "queries", "results"),
    ("image_generation_call", "image_generation", "revised_prompt", "status"),
    ("mcp_call", "mcp", "arguments", "output"),
];

#[derive(Default)]
pub struct Decoder {
    /// The request was made in the background, so it can be read back.
    is_stored: bool,
    response: Option<String>,
    items: Vec<Item>,
    /// Text has come in deltas since the last message was done.
    has_deltas: bool,
}

struct Item {
    index: Option<u64>,
    /// The item as the provider last sent it. A call is stored only as a placeholder.
    value: Value,
    /// The item's index in the draft's calls.
    call: Option<usize>,
    is_done: bool,
}

impl Decoder {
    pub fn new(is_stored: bool) -> Self {
        Self { is_stored, ..Self::default() }
    }

    /// Finds an open item. Compatible servers leave out the index or the id, or change the id on the way.
    fn find(&self, kind: &str, index: Option<u64>, id: &Value) -> Option<usize> {
        let open = || {
            self.items
                .iter()
                .enumerate()
                .rev()
                .filter(|(_, item)| !item.is_done && item.value["type"] == kind)
        };
        let by_id = open().find(|(_, item)| id.is_string() && item.value["id"] == *id);
        let by_index = || open().find(|(_, item)| index.is_none() || item.index == index);
        by_id.or_else(by_index).map(|(place, _)| place)
    }

    fn add(&mut self, index: Option<u64>, item: &Value, draft: &mut PartialReply) -> usize {
        let (mut value, mut call) = (item.clone(), None);
        if item["type"] == "function_call" {
            call = Some(draft.call(
                string(&item["call_id"]),
                string(&item["name"]),
                embedded(&item["arguments"]),
            ));
            value = compact(json!({ "type": "function_call", "id": item["id"] }));
        } else if let Some((_, tool, input, _)) = hosted(item) {
            draft.begin_hosted(
                string(&item["id"]),
                self.response.clone(),
                tool,
                compact(json!({ input: item[input] })),
            );
        }
        draft.hold_item(&value);
        self.items.push(Item { index, value, call, is_done: false });
        self.items.len() - 1
    }

    fn finish_item(&mut self, index: Option<u64>, done: &Value, draft: &mut PartialReply) {
        let place = self
            .find(string(&done["type"]), index, &done["id"])
            .unwrap_or_else(|| self.add(index, done, draft));
        let item = &mut self.items[place];
        if let Some(call) = item.call {
            item.is_done = true;
            return draft.restate_call(
                call,
                string(&done["call_id"]),
                string(&done["name"]),
                embedded(&done["arguments"]),
            );
        }
        if hosted(done).is_some() {
            let Some(result) = outcome(done) else { return };
            draft.end_hosted(string(&item.value["id"]), result);
        } else if done["type"] == "message" && !std::mem::take(&mut self.has_deltas) {
            draft.text(&text_of(done));
        }
        draft.hold_item(done);
        (item.value, item.is_done) = (done.clone(), true);
    }

    /// Reads the last event, which repeats the output. Some servers send the output nowhere else.
    fn finish(&mut self, response: &Value, draft: &mut PartialReply) -> Result<(), RequestError> {
        let had_none = |kind: &Value| self.items.iter().all(|item| item.value["type"] != *kind);
        let is_open =
            |done: &Value| self.items.iter().any(|item| !item.is_done && item.value["id"] == done["id"]);
        let unseen = Vec::from_iter(
            items(&response["output"]).filter(|done| had_none(&done["type"]) || is_open(done)),
        );
        for done in unseen {
            self.finish_item(None, done, draft);
            draft.check_size()?;
        }
        let fallback = if response["status"] == "incomplete" { "length" } else { "stop" };
        draft.read_reason(response["incomplete_details"]["reason"].as_str().unwrap_or(fallback));
        draft.is_over = true;
        Ok(())
    }
}

impl Decode for Decoder {
    fn read(&mut self, data: &Value, draft: &mut PartialReply) -> Result<(), RequestError> {
        let (index, response) = (data["output_index"].as_u64(), &data["response"]);
        if let Some(id) = response["id"].as_str().filter(|id| self.is_stored && id.len() <= ID_BYTES) {
            self.response = Some(id.to_owned());
        }
        draft.count(counts(&response["usage"]));
        let call = || self.items[self.find("function_call", index, &data["item_id"])?].call;
        match string(&data["type"]).trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                self.has_deltas = true;
                draft.text(string(&data["delta"]));
            }
            "reasoning_text.delta" | "reasoning_summary_text.delta" => draft.think(string(&data["delta"])),
            "function_call_arguments.delta" => {
                if let Some(call) = call() {
                    draft.add_arguments(call, &embedded(&data["delta"]));
                }
            }
            "function_call_arguments.done" => {
                if let Some(call) = call() {
                    draft.restate_call(call, "", "", embedded(&data["arguments"]));
                }
            }
            "output_item.added" => {
                self.add(index, &data["item"], draft);
            }
            "output_item.done" => self.finish_item(index, &data["item"], draft),
            "completed" | "incomplete" => self.finish(response, draft)?,
            "failed" => return Err(RequestError::ErrorEvent(json!({ "error": response["error"] }))),
            "cancelled" => return Err(RequestError::Aborted("cancelled".to_owned())),
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, _: &mut PartialReply) -> Vec<Value> {
        // The native items stand for the whole reply, so they cannot lack any of its text.
        if self.has_deltas {
            return Vec::new();
        }
        let mut native: Vec<Value> = Vec::new();
        for Item { value, call, is_done, .. } in self.items.drain(..) {
            let can_be_sent_back = match string(&value["type"]) {
                "reasoning" => !string(&value["encrypted_content"]).is_empty(),
                "message" => unless_blank(&text_of(&value)).is_some(),
                _ => call.is_some() || (is_done && hosted(&value).is_some()),
            };
            if can_be_sent_back {
                native.push(value);
            } else if value["type"] != "reasoning" {
                // Reasoning is refused without the item that it led to.
                while native.pop_if(|last| last["type"] == "reasoning").is_some() {}
            }
        }
        let is_needed = native.iter().any(|item| item["type"] == "reasoning" || hosted(item).is_some());
        if is_needed { native } else { Vec::new() }
    }
}

/// Returns how a hosted call ended, according to the response that the provider has stored.
pub fn read_back(response: &Value, id: &str) -> Result<Option<Result<String, String>>, RequestError> {
    match items(&response["output"]).find(|item| item["id"] == id).and_then(outcome) {
        None if matches!(string(&response["status"]), "queued" | "in_progress") => {
            Err(RequestError::StillRunning)
        }
        known => Ok(known),
    }
}

fn counts(usage: &Value) -> Usage {
    let input = sum(usage, &["/input_tokens"]);
    let output = sum(usage, &["/output_tokens"]).max(sum(usage, &["/total_tokens"]).saturating_sub(input));
    Usage {
        cached_input_tokens: sum(usage, &["/input_tokens_details/cached_tokens"]),
        cache_write_tokens: sum(usage, &["/input_tokens_details/cache_write_tokens"]),
        reasoning_tokens: sum(usage, &["/output_tokens_details/reasoning_tokens"]),
        cost_usd: usage["cost"].as_f64(),
        ..Usage::new(input, output)
    }
}

fn hosted(item: &Value) -> Option<(&'static str, &'static str, &'static str, &'static str)> {
    HOSTED.into_iter().find(|(kind, ..)| item["type"] == *kind)
}

fn outcome(item: &Value) -> Option<Result<String, String>> {
    let (.., result) = hosted(item)?;
    match string(&item["status"]) {
        _ if !item["error"].is_null() => Some(Err(embedded(&item["error"]))),
        "completed" | "" => Some(Ok(embedded(&item[result]))),
        "failed" => Some(Err(format!("failed: {}", item[result]))),
        _ => None,
    }
}

fn text_of(message: &Value) -> String {
    items(&message["content"]).flat_map(|part| [string(&part["text"]), string(&part["refusal"])]).collect()
}
