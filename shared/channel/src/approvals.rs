//! Approvals, as a channel shows and answers them.

use everturn_base::{Author, Event, limits, system::Removed};
use everturn_contracts::{
    approval::{Decided, Decider, Verdict, parse_id},
    calls::{ApprovalStatus, Call},
    turns::{OpenTurns, Wait},
};
use everturn_journal::{Append, Journal, NewEvent, Outcome, Result, Stream};
use everturn_processor::{Failure, Recorded, patiently};
use everturn_telemetry::current_trace;

/// The call that an approval is about, as it is now. It may be a task's, in another conversation.
pub async fn approval(
    journal: &Journal,
    project: &str,
    id: &str,
) -> std::result::Result<Option<Call>, Failure> {
    let Some((stream, call)) = parse_id(project, id) else { return Ok(None) };
    let stream = journal.stream(&stream);
    Ok(patiently(|| read_call(&stream, call)).await?.1)
}

/// Whether the verdict counts, or the same person's same verdict already did.
pub(crate) async fn decide(
    conversation: &Stream,
    id: &str,
    verdict: Verdict,
    by: &Decider,
    author: Author,
) -> Result<bool> {
    let Some((stream, call)) = parse_id(conversation.id().project(), id) else { return Ok(false) };
    let stream = conversation.journal().stream(&stream);
    loop {
        let (head, found) = read_call(&stream, call).await?;
        let Some(approval) = found.and_then(|call| call.approval) else { return Ok(false) };
        if approval.status != ApprovalStatus::Pending {
            let wanted =
                if verdict == Verdict::Approve { ApprovalStatus::Approved } else { ApprovalStatus::Rejected };
            return Ok(approval.status == wanted && approval.decided_by.as_ref() == Some(by));
        }
        if stream.journal().host().now() >= approval.expires_at || !waits_for(conversation, id).await? {
            return Ok(false);
        }
        let decided =
            NewEvent::new(author.clone(), &Decided { call, verdict, by: by.clone(), comment: None })?;
        let append = Append { expect_offset: Some(head), trace: current_trace(), ..Append::of([decided]) };
        if let Outcome::Committed(_) = stream.append(append).await? {
            return Ok(true);
        }
    }
}

/// A thread's approvers have no say over any other conversation.
async fn waits_for(conversation: &Stream, id: &str) -> Result<bool> {
    conversation.refresh().await?;
    let (turns, wait) =
        (conversation.view::<OpenTurns>("open-turns").await?, Wait::Approval { id: id.to_owned() });
    Ok(turns.state.0.values().any(|open| open.turn.waiting_for.contains(&wait)))
}

/// Also returns the offset up to which it has read.
async fn read_call(stream: &Stream, offset: u64) -> Result<(u64, Option<Call>)> {
    let head = stream.refresh().await?.offset;
    let request = stream.event_at(offset).await?.and_then(|event| Recorded::decode(&event)?.ok());
    let Some(mut call) = request.as_ref().and_then(Call::begun_by) else { return Ok((head, None)) };
    let mut position = offset;
    while position < head && call.is_open() {
        for event in stream.read(position, limits::PAGE_ITEMS).await? {
            position = event.offset;
            if event.event_type == Removed::TYPE {
                return Ok((position, None));
            }
            if let Some(Ok(event)) = Recorded::decode(&event) {
                call.advance(&event);
            }
        }
    }
    Ok((position, Some(call)))
}

/// Spells out the characters that would hide or reorder text.
pub fn visible(json: &str) -> String {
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
