//! The tools that read and change files. A call that is repeated changes nothing again.

use everturn_sdk::{
    Failure, Invalid,
    host::{Content, NewFile, arguments, sniff},
    text,
};
use everturn_workspace_contract::limits;
use everturn_workspace_contract::{
    files::{Edit, Result, Workspace, list},
    workspace::{DELETE, EDIT, FilePath, LIST, READ, WRITE},
};
use serde::Deserialize;
use serde_json::json;

use crate::calls::{Attempt, open, retry_while_unavailable, writer};

/// The most text that one answer holds. It leaves room for a note on how to read on, because an answer over the excerpt
/// limit would itself be stored as a file.
const PIECE_BYTES: usize = limits::EXCERPT_BYTES - 3 * limits::FILE_PATH_BYTES;

/// A file is in memory as it is stored, and once more when it is decoded or changed.
const FILE_COPIES: u64 = 2;

/// The arguments of all the file tools. Each tool's schema says which of them it takes.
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

pub(crate) async fn call(attempt: &Attempt) -> std::result::Result<Content, Failure> {
    let (given, writer): (Arguments, _) = (arguments(&attempt.request)?, writer(attempt));
    let path =
        || FilePath::parse(&given.path).map_err(|error| Failure::permanent("invalid_arguments", error));
    let text = match attempt.request.tool.as_str() {
        LIST => retry_while_unavailable(|| async { list_piece(&open(attempt).await?, &given).await }).await,
        READ => {
            let path = path()?;
            let bytes = retry_while_unavailable(|| async {
                let file = open(attempt).await?.file(&path).await?;
                attempt.reserve_memory(file.entry.blob.bytes * FILE_COPIES).await;
                file.content(&path).await
            })
            .await?;
            if let Some(media_type) = sniff(&bytes) {
                return Ok(NewFile::new(path.as_str(), media_type, bytes).into());
            }
            let text = text::decode(&bytes, "").map_err(|_| {
                let size = bytes.len();
                let reason = "is not UTF-8 text, text with a byte order mark, an image or a PDF";
                Failure::permanent("file_conflict", format!("{path} {reason}; it has {size} bytes"))
            })?;
            piece(&text, given.from).map_err(|error| Failure::permanent("invalid_arguments", error))
        }
        WRITE => {
            let (path, Written { text }) = (path()?, arguments(&attempt.request)?);
            retry_while_unavailable(|| async {
                open(attempt).await?.write(&path, text.clone().into(), &writer).await
            })
            .await?;
            Ok(json!({"written": path, "bytes": text.len()}).to_string())
        }
        EDIT => {
            let (path, edit): (_, Edit) = (path()?, arguments(&attempt.request)?);
            retry_while_unavailable(|| async {
                let workspace = open(attempt).await?;
                // The edit itself says what is wrong with a file that cannot be found.
                let bytes = workspace.file(&path).await.map_or(0, |file| file.entry.blob.bytes);
                attempt.reserve_memory(bytes * FILE_COPIES).await;
                workspace.edit(&path, &edit, &writer).await
            })
            .await?;
            Ok(json!({"edited": path}).to_string())
        }
        DELETE => {
            let path = path()?;
            retry_while_unavailable(|| async { open(attempt).await?.delete(&path, &writer).await }).await?;
            Ok(json!({"deleted": path}).to_string())
        }
        other => {
            Err(Failure::permanent("tool_not_found", format!("the workspace has no tool named {other}")))
        }
    };
    text.map(Content::from)
}

fn piece(text: &str, from: usize) -> std::result::Result<String, Invalid> {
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
    let (mut files, mut bytes, mut next) =
        (Vec::<everturn_workspace_contract::files::Listed>::new(), 0, None);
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
