//! The tools that read and change files. A call that is repeated changes nothing again.

use everturn_base::{Invalid, limits};
use everturn_contracts::workspace::{DELETE, EDIT, FilePath, LIST, READ, WRITE};
use everturn_files::{Edit, Result, Workspace, list};
use everturn_processor::Failure;
use serde::Deserialize;
use serde_json::json;

use crate::calls::{Attempt, arguments, open, patiently, writer};

/// Leaves room to say how to go on. A larger answer would itself be stored as a file.
const PIECE_BYTES: usize = limits::EXCERPT_BYTES - 3 * limits::FILE_PATH_BYTES;

/// Each tool's schema says which of these it takes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    path: String,
    from: usize,
    recursive: bool,
    after: String,
}

#[derive(Deserialize)]
struct Written {
    text: String,
}

pub(crate) async fn call(attempt: &Attempt) -> std::result::Result<String, Failure> {
    let (given, writer): (Arguments, _) = (arguments(attempt)?, writer(attempt).await?);
    let path =
        || FilePath::parse(&given.path).map_err(|error| Failure::permanent("invalid_arguments", error));
    match attempt.request.tool.as_str() {
        LIST => patiently(|| async { list_piece(&open(attempt).await?, &given).await }).await,
        READ => {
            let path = path()?;
            let text =
                patiently(|| async { open(attempt).await?.file(&path).await?.text(&path).await }).await?;
            piece(&text, given.from).map_err(|error| Failure::permanent("invalid_arguments", error))
        }
        WRITE => {
            let (path, Written { text }) = (path()?, arguments(attempt)?);
            patiently(|| async { open(attempt).await?.write(&path, text.clone().into(), &writer).await })
                .await?;
            Ok(json!({"written": path, "bytes": text.len()}).to_string())
        }
        EDIT => {
            let (path, edit): (_, Edit) = (path()?, arguments(attempt)?);
            patiently(|| async { open(attempt).await?.edit(&path, &edit, &writer).await }).await?;
            Ok(json!({"edited": path}).to_string())
        }
        DELETE => {
            let path = path()?;
            patiently(|| async { open(attempt).await?.delete(&path, &writer).await }).await?;
            Ok(json!({"deleted": path}).to_string())
        }
        other => {
            Err(Failure::permanent("tool_not_found", format!("the workspace has no tool named {other}")))
        }
    }
}

fn piece(text: &str, from: usize) -> std::result::Result<String, Invalid> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    if from > text.len() {
        return Err(Invalid::new("from", format!("is past the end: the text has {} bytes", text.len())));
    }
    let start = text.floor_char_boundary(from);
    let end = text.floor_char_boundary(start + PIECE_BYTES);
    let (piece, length) = (&text[start..end], text.len());
    if end == length {
        return Ok(piece.to_owned());
    }
    Ok(format!("{piece}\n[Bytes {start} to {end} of {length}. To go on, call {READ} with \"from\": {end}.]"))
}

async fn list_piece(workspace: &Workspace, given: &Arguments) -> Result<String> {
    let listed = list(workspace, FilePath::parse_or_top(&given.path)?.as_ref(), given.recursive).await?;
    let (mut files, mut bytes, mut next) = (Vec::<everturn_files::Listed>::new(), 0, None);
    for file in listed.into_iter().filter(|file| file.path.as_str() > given.after.as_str()) {
        bytes += json!(file).to_string().len() + 1;
        if bytes > PIECE_BYTES {
            next = files.last().map(|last| last.path.clone());
            break;
        }
        files.push(file);
    }
    Ok(json!({"files": files, "next": next}).to_string())
}
