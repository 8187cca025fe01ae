//! An approval names paths and not content, so it is valid only while the files at those paths stay
//! unchanged.

use everturn_contracts::{approval::Decided, calls::ToolCall};
use everturn_sdk::{EventSet, Failure, Settled, StreamHandle, events, limits};
use everturn_workspace_contract::workspace::{Changed, FilePath};

events! {
    enum RelevantEvent { Changed(Changed), Decided(Decided), Settled(Settled<ToolCall>) }
}

/// Checks the events after the request at `call`, up to `until`. Calls that were requested earlier may still
/// change the files before the verdict, because a model may edit and open a pull request in one reply.
pub(super) async fn check_unchanged(
    conversation: &StreamHandle,
    call: u64,
    until: u64,
    paths: &[FilePath],
) -> Result<(), Failure> {
    let (mut after, mut is_decided) = (call, false);
    let (mut changed_before, mut changed_after) = (false, false);
    while after < until {
        let page = conversation.read(after, limits::PAGE_ITEMS).await?;
        for event in page.iter().filter(|event| event.offset <= until) {
            match RelevantEvent::decode(event).and_then(Result::ok) {
                Some(RelevantEvent::Changed(changed)) if touches(&changed, paths) => {
                    changed_before |= !is_decided;
                    changed_after |= is_decided;
                }
                Some(RelevantEvent::Decided(decided)) if decided.call == call => is_decided = true,
                Some(RelevantEvent::Settled(settled)) if settled.request < call => changed_before = false,
                _ => {}
            }
        }
        after = page.last().map_or(until, |last| last.offset);
    }
    if changed_before || changed_after {
        let message = "the files changed after this call was made, so its approval does not cover them; \
            call again when they are final";
        return Err(Failure::permanent("files_changed", message));
    }
    Ok(())
}

fn touches(changed: &Changed, paths: &[FilePath]) -> bool {
    changed
        .files
        .keys()
        .chain(&changed.reverted)
        .any(|file| paths.iter().any(|path| file.is_within(path.as_str()) || path.is_within(file.as_str())))
}
