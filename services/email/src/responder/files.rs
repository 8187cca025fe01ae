//! This module divides the files of one message among mails, and reads them.

use everturn_channel::Post;
use everturn_contracts::conversation::File;
use everturn_email_contract::limits;
use everturn_sdk::{Attempt, Failure};

use super::{Responder, compose::Attached};

/// A file is in memory as its bytes, and twice in a mail that is a third larger.
const COPIES: u64 = 4;
const ROOM: u64 = limits::MAIL_FILE_BYTES as u64;

/// Returns the files of the mail with this index, and whether another mail follows.
pub(super) fn of_part(files: &[File], part: usize) -> (&[File], bool) {
    let mut rest = files;
    for _ in 0..part {
        rest = &rest[fitting(rest)..];
    }
    (&rest[..fitting(rest)], fitting(rest) < rest.len())
}

/// Counts the files that fit in one mail. One that fits in none takes no room, since only its name is sent.
fn fitting(files: &[File]) -> usize {
    let mut bytes = 0;
    let fits = |file: &&File| {
        bytes += if is_sendable(file) { file.blob.bytes } else { 0 };
        bytes <= ROOM
    };
    files.iter().take_while(fits).count()
}

fn is_sendable(file: &File) -> bool {
    file.blob.bytes <= ROOM
}

/// Reads the files that can be sent.
pub(super) async fn read<'a>(
    attempt: &Attempt<Responder, Post>,
    files: &'a [File],
) -> Result<Vec<Attached<'a>>, Failure> {
    let (sendable, mut attached) =
        (Vec::from_iter(files.iter().filter(|file| is_sendable(file))), Vec::new());
    if !sendable.is_empty() {
        attempt.reserve_memory(COPIES * sendable.iter().map(|file| file.blob.bytes).sum::<u64>()).await;
    }
    for file in sendable {
        let content = attempt.blob(&file.blob).await.map_err(Failure::before_effect)?;
        attached.extend(content.map(|content| Attached { file, content }));
    }
    Ok(attached)
}

/// Adds a note for each of the files that is not attached.
pub(super) fn with_notes(markdown: &str, files: &[File], attached: &[Attached]) -> String {
    let unsent = files.iter().filter(|file| attached.iter().all(|it| it.file != *file));
    unsent.fold(markdown.to_owned(), |text, file| text + "\n\n" + &everturn_channel::unsent_note(file))
}
