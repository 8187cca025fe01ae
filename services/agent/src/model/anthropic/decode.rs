use everturn_contracts::model::{Finish, Usage};
use serde_json::{Value, json};

use super::is_thinking;
use crate::model::{
    draft::{Decode, PartialReply},
    failure::RequestError,
    history::unless_blank,
    json::{append, embedded, items, object, string, sum},
};

#[derive(Default)]
pub struct Decoder {
    blocks: Vec<Block>,
}

struct Block {
    index: Option<u64>,
    /// A call is stored here only as a placeholder, which keeps its position.
    value: Value,
    kind: Kind,
}

enum Kind {
    Content,
    Call {
        place: usize,
        has_deltas: bool,
    },
    /// The input of a hosted call is still arriving. The provider runs the call once the input is complete.
    Forming(String),
    Running,
    /// The block is a hosted call that has its result, or it is that result.
    Ran,
    /// The provider will run this hosted call when the reply is sent back.
    Deferred,
}

impl Decoder {
    fn start(&mut self, index: Option<u64>, block: &Value, draft: &mut PartialReply) {
        let mut value = block.clone();
        let kind = match string(&block["type"]) {
            "tool_use" => {
                value = json!({ "type": "tool_use" });
                let input =
                    if block["input"] == json!({}) { String::new() } else { embedded(&block["input"]) };
                let place = draft.call(string(&block["id"]), string(&block["name"]), input);
                Kind::Call { place, has_deltas: false }
            }
            "server_tool_use" | "mcp_tool_use" => Kind::Forming(String::new()),
            kind if kind.ends_with("_tool_result") => {
                if !self.settle(block, draft) {
                    return;
                }
                Kind::Ran
            }
            _ => Kind::Content,
        };
        draft.text(string(&block["text"]));
        draft.hold_item(&value);
        let mut block = Block { index, value, kind };
        if block.value["input"].as_object().is_some_and(|input| !input.is_empty()) {
            block.stop(draft);
        }
        self.blocks.push(block);
    }

    /// Ends the hosted call that a result belongs to. Returns false if neither this reply nor the one before
    /// has that call.
    fn settle(&mut self, result: &Value, draft: &mut PartialReply) -> bool {
        let id = &result["tool_use_id"];
        let is_call = |block: &&mut Block| {
            matches!(block.kind, Kind::Forming(_) | Kind::Running) && block.value["id"] == *id
        };
        if let Some(call) = self.blocks.iter_mut().rfind(is_call) {
            call.stop(draft);
            call.kind = Kind::Ran;
        }
        draft.end_hosted(string(id), outcome(result))
    }

    fn find(&mut self, index: Option<u64>) -> Option<&mut Block> {
        self.blocks.iter_mut().rfind(|block| index.is_none() || block.index == index)
    }
}

impl Block {
    fn add(&mut self, delta: &Value, draft: &mut PartialReply) {
        let json = embedded(&delta["partial_json"]);
        match &mut self.kind {
            Kind::Call { place, has_deltas } if !json.is_empty() => {
                if !std::mem::replace(has_deltas, true) {
                    draft.calls[*place].arguments.clear();
                }
                draft.add_arguments(*place, &json);
            }
            Kind::Forming(input) => {
                draft.hold(json.len());
                input.push_str(&json);
            }
            Kind::Content => {
                for field in
                    ["text", "thinking", "signature"].into_iter().filter(|field| delta[field].is_string())
                {
                    draft.hold(string(&delta[field]).len());
                    append(&mut self.value, field, string(&delta[field]));
                }
                if delta["citation"].is_object() && self.value["type"] == "text" {
                    draft.hold_item(&delta["citation"]);
                    match &mut self.value["citations"] {
                        Value::Array(citations) => citations.push(delta["citation"].clone()),
                        none => *none = json!([delta["citation"]]),
                    }
                }
            }
            _ => {}
        }
    }

    fn stop(&mut self, draft: &mut PartialReply) {
        let Kind::Forming(input) = &self.kind else { return };
        if !input.is_empty() || !self.value["input"].is_object() {
            self.value["input"] = object(input);
        }
        self.kind = Kind::Running;
        let call = &self.value;
        draft.begin_hosted(string(&call["id"]), None, string(&call["name"]), call["input"].clone());
    }

    /// Returns whether the provider would accept this block in a later request.
    fn can_be_sent_back(&self) -> bool {
        match (&self.kind, string(&self.value["type"])) {
            (Kind::Content, "text") => unless_blank(string(&self.value["text"])).is_some(),
            (Kind::Content, "thinking") => !string(&self.value["signature"]).is_empty(),
            (Kind::Content, kind) => kind == "redacted_thinking",
            (kind, _) => matches!(kind, Kind::Call { .. } | Kind::Ran | Kind::Deferred),
        }
    }
}

impl Decode for Decoder {
    fn read(&mut self, data: &Value, draft: &mut PartialReply) -> Result<(), RequestError> {
        let index = data["index"].as_u64();
        match string(&data["type"]) {
            "message_start" => count(&data["message"]["usage"], draft),
            "content_block_start" => self.start(index, &data["content_block"], draft),
            "content_block_delta" => {
                draft.text(string(&data["delta"]["text"]));
                draft.think(string(&data["delta"]["thinking"]));
                if let Some(block) = self.find(index) {
                    block.add(&data["delta"], draft);
                }
            }
            "content_block_stop" => {
                if let Some(block) = self.find(index) {
                    block.stop(draft);
                }
            }
            "message_delta" => {
                count(&data["usage"], draft);
                draft.read_reason(string(&data["delta"]["stop_reason"]));
            }
            "message_stop" => draft.is_over = true,
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, draft: &mut PartialReply) -> Vec<Value> {
        // The provider may have gone on with a call whose end never reached us.
        self.blocks.iter_mut().for_each(|block| block.stop(draft));
        let goes_on = draft.finish == Some(Finish::Paused)
            || (draft.finish == Some(Finish::Stop) && !draft.calls.is_empty());
        for block in self.blocks.iter_mut().filter(|block| goes_on && matches!(block.kind, Kind::Running)) {
            if draft.defer_hosted(string(&block.value["id"])) {
                block.kind = Kind::Deferred;
            }
        }
        self.blocks.retain(Block::can_be_sent_back);
        let is_needed = self
            .blocks
            .iter()
            .any(|block| matches!(block.kind, Kind::Ran | Kind::Deferred) || is_thinking(&block.value));
        self.blocks.drain(..).filter(|_| is_needed).map(|block| block.value).collect()
    }
}

fn outcome(result: &Value) -> Result<String, String> {
    let content = &result["content"];
    if let Some(code) = content["error_code"].as_str() {
        return Err(code.to_owned());
    }
    // The pages themselves are encrypted.
    let text = if result["type"] == "web_search_tool_result" {
        Value::from_iter(items(content).map(|page| json!({ "title": page["title"], "url": page["url"] })))
            .to_string()
    } else {
        embedded(content)
    };
    if result["is_error"] == true { Err(text) } else { Ok(text) }
}

fn count(usage: &Value, draft: &mut PartialReply) {
    let input = sum(usage, &["/input_tokens", "/cache_creation_input_tokens", "/cache_read_input_tokens"]);
    draft.count(Usage {
        cached_input_tokens: sum(usage, &["/cache_read_input_tokens"]),
        cache_write_tokens: sum(usage, &["/cache_creation_input_tokens"]),
        reasoning_tokens: sum(usage, &["/output_tokens_details/thinking_tokens"]),
        ..Usage::new(input, sum(usage, &["/output_tokens"]))
    });
}
