//! `item_reference`: an item of an earlier response, which a client names in place of sending it back.

use std::collections::{HashMap, HashSet};

use everturn_base::Invalid;
use everturn_contracts::limits;
use serde_json::Value;

use super::{asked::Asked, ids::TurnId, responses::read};
use crate::http::{
    caller::Caller,
    problem::{Code, Problem, Result},
    store::Store,
};

/// Returns the id, if the item is a reference. Its `type` may be left out.
fn referred_id(item: &Value) -> Option<&str> {
    let is_bare = item["type"].is_null() && item["role"].is_null();
    item["id"].as_str().filter(|_| is_bare || item["type"] == "item_reference")
}

/// Puts the items themselves in the place of the references among `input`.
pub(super) async fn resolve(
    store: &Store,
    caller: &Caller,
    project: &str,
    input: &mut [Value],
) -> Result<()> {
    let wanted: HashSet<String> = input.iter().filter_map(referred_id).map(str::to_owned).collect();
    let (mut found, mut bytes) = (HashMap::new(), 0);
    for (index, item) in input.iter_mut().enumerate() {
        let Some(id) = referred_id(item) else { continue };
        if !found.contains_key(id) {
            for made in output_with(store, caller, project, id).await? {
                let made_id = made["id"].as_str().filter(|id| wanted.contains(*id)).map(str::to_owned);
                found.extend(made_id.map(|id| (id, made)));
            }
        }
        let missing = || {
            let detail = "no stored response has this item; with `store: false`, send the item itself";
            Problem::new(Code::TURN_NOT_FOUND, detail).field(format!("input[{index}].id"))
        };
        *item = found.get(id).cloned().ok_or_else(missing)?;
        bytes += item.to_string().len();
        if bytes > limits::REQUEST_BYTES {
            let reason = format!("refers to items of more than {} bytes", limits::REQUEST_BYTES);
            return Err(Invalid::new("input", reason).into());
        }
    }
    Ok(())
}

/// Returns the output of the response that an item's id names, or nothing if there is no such response.
async fn output_with(store: &Store, caller: &Caller, project: &str, item: &str) -> Result<Vec<Value>> {
    let Some(turn) = TurnId::of_item(item) else { return Ok(Vec::new()) };
    let reading =
        async { store.with_deadline(read(&Asked::find(store, caller, project, turn).await?, false)).await };
    match reading.await {
        Ok((mut response, _)) => {
            Ok(response["output"].as_array_mut().map(std::mem::take).unwrap_or_default())
        }
        Err(problem) if problem.code() == Code::TURN_NOT_FOUND => Ok(Vec::new()),
        Err(problem) => Err(problem),
    }
}
