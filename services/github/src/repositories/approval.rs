//! An approval names paths and not content, so it holds only while the files at those paths stay as they are.

use everturn_base::limits;
use everturn_contracts::{
    approval::Decided,
    calls::ToolCall,
    workspace::{Changed, FilePath},
};
use everturn_journal::Stream;
use everturn_processor::{EventSet, Failure, Settled, events, patiently};

events! {
    enum Seen { Changed(Changed), Decided(Decided), Settled(Settled<ToolCall>) }
}

/// Looks at the events after the request at `call`, as far as `until`. Calls that were requested before it
/// may go on changing the files, since a model may edit and offer in one reply, but not after the verdict.
pub(super) async fn check_unchanged(
    conversation: &Stream,
    call: u64,
    until: u64,
    paths: &[FilePath],
) -> Result<(), Failure> {
    let (mut after, mut is_decided) = (call, false);
    let (mut changed_before, mut changed_after) = (false, false);
    while after < until {
        let page = patiently(|| conversation.read(after, limits::PAGE_ITEMS)).await?;
        for event in page.iter().filter(|event| event.offset <= until) {
            match Seen::decode(event).and_then(Result::ok) {
                Some(Seen::Changed(changed)) if touches(&changed, paths) => {
                    changed_before |= !is_decided;
                    changed_after |= is_decided;
                }
                Some(Seen::Decided(decided)) if decided.call == call => is_decided = true,
                Some(Seen::Settled(settled)) if settled.request < call => changed_before = false,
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
