//! The tools that read, change and send files. A call that is repeated changes nothing again.

use everturn_sdk::{
    Bytes, Failure,
    host::{Content, NewFile, PIECE_BYTES, arguments, file_piece},
};
use everturn_workspace_contract::{
    files::{Edit, Result, Workspace, list},
    workspace::{DELETE, EDIT, FilePath, LIST, READ, WRITE},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    calls::{Attempt, open, retry_while_unavailable, writer},
    media_type,
};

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

impl Arguments {
    fn path(&self) -> std::result::Result<FilePath, Failure> {
        FilePath::parse(&self.path).map_err(|error| Failure::permanent("invalid_arguments", error))
    }
}

#[derive(Deserialize)]
struct Written {
    text: String,
}

pub(crate) async fn call(attempt: &Attempt) -> std::result::Result<Content, Failure> {
    let (given, writer): (Arguments, _) = (arguments(&attempt.request)?, writer(attempt));
    let path = || given.path();
    let text = match attempt.request.tool.as_str() {
        LIST => retry_while_unavailable(|| async { list_piece(&open(attempt).await?, &given).await }).await,
        READ => {
            let path = path()?;
            return file_piece(path.as_str(), read(attempt, &path).await?, given.from, READ);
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

pub(crate) async fn send(attempt: &Attempt) -> std::result::Result<Content, Failure> {
    let given: Arguments = arguments(&attempt.request)?;
    let path = given.path()?;
    let bytes = read(attempt, &path).await?;
    let file = NewFile::new(path.as_str(), media_type::of(path.as_str(), &bytes), bytes);
    let text = format!("[Sent to the user: {file}.]");
    Ok(Content { text, ..file.into() })
}

async fn read(attempt: &Attempt, path: &FilePath) -> std::result::Result<Bytes, Failure> {
    retry_while_unavailable(|| async {
        let file = open(attempt).await?.file(path).await?;
        attempt.reserve_memory(file.entry.blob.bytes * FILE_COPIES).await;
        file.content(path).await
    })
    .await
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
