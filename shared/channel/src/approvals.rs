//! This module reads approvals for a channel to show, and records its users' verdicts.

use everturn_contracts::{
    approval::{Decided, Decider, Verdict, parse_id},
    audit::{self, Act, Actor},
    calls::{ApprovalStatus, Call},
    turns::{OpenTurns, Wait},
};
use everturn_sdk::{Appended, Batch, Failure, Recorded, Store, StreamHandle, limits};

/// Reads the current state of the call that an approval is about. The call may belong to a task, in another
/// conversation. Call it before you post, because its errors say that nothing has happened.
pub async fn read_approval(store: &Store, project: &str, id: &str) -> Result<Option<Call>, Failure> {
    let Some((stream, offset)) = parse_id(project, id) else { return Ok(None) };
    let found = async { read_call(&store.open(&stream).await?, offset).await };
    Ok(found.await.map_err(Failure::before_effect)?.map(|(_, call)| call))
}

/// Records a verdict. Returns whether it took effect, or whether the same person's same verdict already had.
pub(crate) async fn decide(
    conversation: &StreamHandle,
    id: &str,
    verdict: Verdict,
    by: &Decider,
    actor: Actor,
) -> Result<bool, Failure> {
    let store = conversation.store();
    let Some((stream, offset)) = parse_id(conversation.id().project(), id) else { return Ok(false) };
    loop {
        let stream = store.open(&stream).await?;
        let Some((read_to, call)) = read_call(&stream, offset).await? else { return Ok(false) };
        let Some(approval) = call.approval else { return Ok(false) };
        if approval.status != ApprovalStatus::Pending {
            let wanted =
                if verdict == Verdict::Approve { ApprovalStatus::Approved } else { ApprovalStatus::Rejected };
            return Ok(approval.status == wanted && approval.decided_by.as_ref() == Some(by));
        }
        if store.host().now() >= approval.expires_at || !waits_for(conversation, id).await? {
            return Ok(false);
        }
        // The record comes first, so that no verdict lacks one. Its key stores it once if this is repeated.
        let trail = store.open(&audit::stream(stream.id().project())?).await?;
        trail.write(Batch::new().event(id, &Act::verdict(id, verdict, actor.clone()))).await?;
        let decided = Decided { call: offset, verdict, by: by.clone(), comment: None, arguments: None };
        if let Appended::Stored(_) = stream.write(Batch::new().unkeyed(&decided).if_at(read_to)).await? {
            return Ok(true);
        }
    }
}

/// Returns whether this conversation waits for the approval. A thread's approvers may not decide for any
/// other conversation.
async fn waits_for(conversation: &StreamHandle, id: &str) -> Result<bool, Failure> {
    conversation.refresh().await?;
    let turns = conversation.view::<OpenTurns>("open-turns").await?.state;
    let wait = Wait::Approval { id: id.to_owned() };
    Ok(turns.0.values().any(|open| open.turn.waiting_for.contains(&wait)))
}

/// Returns the offset up to which the stream was read, and the call's state there.
async fn read_call(stream: &StreamHandle, offset: u64) -> Result<Option<(u64, Call)>, Failure> {
    let request = stream.event_at(offset).await?.and_then(|event| Recorded::decode(&event)?.ok());
    let Some(mut call) = request.as_ref().and_then(Call::begun_by) else { return Ok(None) };
    let mut position = offset;
    while call.is_open() {
        let events = stream.read(position, limits::PAGE_ITEMS).await?;
        let Some(last) = events.last() else { break };
        position = last.offset;
        for event in events.iter().filter_map(|event| Recorded::decode(event)?.ok()) {
            call.advance(&event);
        }
    }
    Ok((!stream.is_removed().await?).then_some((position, call)))
}

/// Replaces the characters that would hide or reorder text with their Unicode escapes.
pub fn escape_invisible(json: &str) -> String {
    let spell = |c: char| match c {
        '\u{200b}'..='\u{200f}'
        | '\u{2028}'..='\u{202e}'
        | '\u{2060}'..='\u{2069}'
        | '\u{feff}'
        | '\u{e0000}'..='\u{e007f}' => c.escape_unicode().to_string(),
        _ => c.to_string(),
    };
    json.chars().map(spell).collect()
}
