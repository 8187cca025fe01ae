//! Puts calls together from their deltas. No field can be relied on to say where one call ends.

use everturn_contracts::{model::AskedCall, mounts::Function};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::model::{
    draft::PartialReply,
    failure::RequestError,
    json::{embedded, string},
};

pub(super) struct Calls<'a> {
    offered: &'a [Function],
    /// There is one slot for each of the draft's calls.
    slots: Vec<CallSlot>,
}

struct CallSlot {
    index: Option<u64>,
    /// The name came again after the arguments were whole: as an echo, or to begin another call.
    is_named_again: bool,
}

struct Delta<'a> {
    index: Option<u64>,
    id: &'a str,
    name: &'a str,
    arguments: String,
}

impl Delta<'_> {
    fn opens_arguments(&self) -> bool {
        self.arguments.trim_start().starts_with('{')
    }
}

impl<'a> Calls<'a> {
    pub fn new(offered: &'a [Function]) -> Self {
        Self { offered, slots: Vec::new() }
    }

    /// Reads one delta of a call. `follows_another` says that the delta is not the first in its chunk.
    pub fn read(
        &mut self,
        data: &Value,
        follows_another: bool,
        draft: &mut PartialReply,
    ) -> Result<(), RequestError> {
        let delta = Delta {
            index: data["index"].as_u64(),
            id: string(&data["id"]),
            name: string(&data["function"]["name"]),
            arguments: embedded(&data["function"]["arguments"]),
        };
        let is_listed_apart =
            follows_another && delta.index.is_none() && !delta.name.is_empty() && delta.id.is_empty();
        let place = match self.nearest(&delta, &draft.calls) {
            Some(place) if !is_listed_apart && !self.begins_another(&delta, place, &draft.calls[place]) => {
                self.extend(&delta, place, draft);
                place
            }
            None if [delta.id, delta.name, &delta.arguments].concat().is_empty() => return Ok(()),
            nearest => {
                let announced =
                    nearest.filter(|&place| delta.name.is_empty() && self.slots[place].is_named_again);
                let name = announced.map_or(delta.name, |place| &draft.calls[place].name).to_owned();
                self.slots.push(CallSlot { index: delta.index, is_named_again: false });
                draft.call(delta.id, &name, delta.arguments)
            }
        };
        if let Some(extras) = extras(data) {
            draft.hold(extras.to_string().len());
            draft.calls[place].signature.get_or_insert(extras);
        }
        // One event can list any number of calls.
        draft.check_size()
    }

    /// Returns the call that this delta would continue.
    fn nearest(&self, delta: &Delta<'_>, calls: &[AskedCall]) -> Option<usize> {
        let newest_first = (0..calls.len()).rev();
        let same_index =
            newest_first.filter(|&place| delta.index.is_none() || self.slots[place].index == delta.index);
        let same_id = same_index.clone().find(|&place| !delta.id.is_empty() && calls[place].id == delta.id);
        // Some servers give each delta an index of its own.
        let last = calls.len().checked_sub(1).filter(|_| delta.name.is_empty() && delta.id.is_empty());
        same_id.or(same_index.clone().next()).or(last)
    }

    fn begins_another(&self, delta: &Delta<'_>, place: usize, call: &AskedCall) -> bool {
        let is_named = !delta.name.is_empty();
        if !delta.id.is_empty() && delta.id != call.id {
            // Some servers give each delta an id of its own, or give the id late.
            let is_middle = !delta.arguments.is_empty() && !delta.opens_arguments();
            let goes_on = !is_named || (delta.name == call.name && (call.id.is_empty() || is_middle));
            return !goes_on || is_whole(call);
        }
        if is_named && delta.name != call.name {
            return is_whole(call) || self.is_whole_name(&call.name, delta.name);
        }
        let is_sent_again = !delta.id.is_empty() && delta.arguments == call.arguments;
        (is_named || self.slots[place].is_named_again)
            && delta.opens_arguments()
            && !is_sent_again
            && is_whole(call)
    }

    /// Returns whether `name` is complete, so that `more` must begin the name of another function.
    fn is_whole_name(&self, name: &str, more: &str) -> bool {
        let mut names = self.offered.iter().map(|function| function.name.as_str());
        let goes_on = |offered: &str| offered.strip_prefix(name).is_some_and(|rest| rest.starts_with(more));
        names.clone().any(|offered| offered == name) && !names.any(goes_on)
    }

    fn extend(&mut self, delta: &Delta<'_>, place: usize, draft: &mut PartialReply) {
        let call = &mut draft.calls[place];
        let before = call.id.len() + call.name.len();
        if call.id.is_empty() {
            call.id.push_str(delta.id);
        }
        if !delta.name.is_empty() && delta.name == call.name {
            self.slots[place].is_named_again = delta.arguments.is_empty() && is_whole(call);
        } else {
            call.name.push_str(delta.name.strip_prefix(&call.name).unwrap_or(delta.name));
        }
        // Whole arguments come again at the end, or after `{}` has stood in for them.
        if delta.opens_arguments()
            && (call.arguments == "{}" || call.arguments == delta.arguments && is_whole(call))
        {
            call.arguments.clear();
        }
        let grown = call.id.len() + call.name.len() - before;
        draft.hold(grown);
        draft.add_arguments(place, &delta.arguments);
    }
}

fn is_whole(call: &AskedCall) -> bool {
    call.arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok()
}

/// Returns the fields that the format does not have. Servers put their signatures there, under many names.
fn extras(data: &Value) -> Option<Value> {
    let unknown = |object: &Value, known: &[&str]| -> Map<_, _> {
        let fields = object.as_object().into_iter().flatten();
        let fields = fields.filter(|(field, value)| !known.contains(&field.as_str()) && !value.is_null());
        fields.map(|(field, value)| (field.clone(), value.clone())).collect()
    };
    let mut extras = unknown(data, &["index", "id", "type", "function"]);
    let inner = unknown(&data["function"], &["name", "arguments"]);
    if !inner.is_empty() {
        extras.insert("function".to_owned(), json!(inner));
    }
    (!extras.is_empty()).then(|| extras.into())
}
