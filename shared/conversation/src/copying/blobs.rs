use everturn_base::{Blob, StoredEvent};
use serde::Deserialize;
use serde_json::Value;

/// Returns the blobs that an event refers to. They are recognised by their JSON shape, so that blobs in the events of a
/// user's own processor are found too.
pub fn blobs_in(event: &StoredEvent) -> Vec<Blob> {
    event.payload.decode().map(blobs_among).unwrap_or_default()
}

pub fn blobs_among(json: Value) -> Vec<Blob> {
    let (mut blobs, mut values) = (Vec::new(), vec![json]);
    while let Some(value) = values.pop() {
        match value {
            Value::Object(_) if let Ok(blob) = Blob::deserialize(&value) => blobs.push(blob),
            Value::Object(members) => values.extend(members.into_values()),
            Value::Array(items) => values.extend(items),
            _ => {}
        }
    }
    blobs.retain(|blob| blob.bytes > 0 && hex::decode(&blob.digest).is_ok_and(|digest| digest.len() == 32));
    blobs
}
