//! Takes a file by itself, so that a message or a reply can then refer to it.

use axum::{
    Json,
    extract::Request,
    http::{StatusCode, header::CONTENT_TYPE},
};
use everturn_base::{Author, EventSet, Invalid, check_id, text};
use everturn_contracts::{
    conversation::File,
    limits,
    upload::{COMMON_IMAGES, FileUploaded, PDF, true_type},
};
use everturn_descriptor::api::header;
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_workspace_contract::limits::FILE_BYTES;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, ToSchema};

use super::{
    ConversationPath,
    attachments::{Upload, stored_media_type},
    birth, not_found,
    submission::{Submission, UPLOAD_TIME},
};
use crate::http::{
    caller::Caller,
    input::{At, Query, aside_if_large, confirmed, offset_id, raw_body_within},
    problem::{Code, Problem, Result},
    store::{Store, gateway},
};

const UNKNOWN: &str = "application/octet-stream";
/// `curl --data-binary` says this of any body.
const CURLS_DEFAULT: &str = "application/x-www-form-urlencoded";
/// A PDF may have other bytes before its signature, up to this many.
const PDF_PREAMBLE_BYTES: usize = 1024;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Named {
    /// The file's name, such as `photo.jpg`.
    name: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct StoredUpload {
    /// Give it as `upload` in an attachment of the same conversation.
    id: String,
    name: String,
    /// The type that was stated, or else the one that the file's content shows.
    media_type: String,
    bytes: u64,
}

fn bad_type(reason: impl Into<String>) -> Invalid {
    Invalid::new("Content-Type", reason.into())
}

fn stated_type(request: &Request) -> std::result::Result<String, Invalid> {
    let stated = header(request.headers(), CONTENT_TYPE.as_str())?.filter(|it| !it.trim().is_empty());
    let stated = stored_media_type(stated.unwrap_or(UNKNOWN)).map_err(|invalid| bad_type(invalid.reason))?;
    match text::essence(&stated).as_str() {
        "multipart/form-data" => {
            Err(bad_type("must be the file's own type, and the body its bytes, with no form"))
        }
        CURLS_DEFAULT => Ok(UNKNOWN.to_owned()),
        _ => Ok(stated),
    }
}

/// Returns the type to store, or refuses a file whose content contradicts the stated one.
fn checked_type(stated: String, bytes: &[u8]) -> std::result::Result<String, Invalid> {
    let essence = text::essence(&stated);
    let is_image = essence.starts_with("image/") && !text::is_textual(&essence);
    let has_signature = COMMON_IMAGES.contains(&essence.as_str())
        || ["image/jpg", "image/heic", "image/heif", "image/avif"].contains(&essence.as_str());
    let is_late_pdf = || bytes.windows(5).take(PDF_PREAMBLE_BYTES).any(|window| window == b"%PDF-");
    let found = match true_type(bytes) {
        // Browsers go by a file's name, and many an image has another format's ending.
        Some(found) if essence == UNKNOWN || essence == found || (is_image && found != PDF) => {
            return Ok(found.to_owned());
        }
        Some(found) if is_image || essence == PDF => found,
        Some(found) if text::is_textual(&essence) && text::decode(bytes, &stated).is_err() => found,
        None if has_signature || (essence == PDF && !is_late_pdf()) => "not of that type",
        _ => return Ok(stated),
    };
    Err(bad_type(format!("says {essence}, but the file's content is {found}")))
}

/// Upload a file
///
/// The body is the file's bytes. A message or a reply of this conversation can then have the attachment
/// `{"upload": ID}`. It creates the conversation if need be, and the same file again gets the same id.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/uploads", operation_id = "upload_file",
    params(ConversationPath, Named), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 201, description = "The file is stored", body = StoredUpload)))]
pub(crate) async fn post(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
    Query(Named { name }): Query<Named>,
    request: Request,
) -> Result<(StatusCode, Json<StoredUpload>)> {
    let (stream, stated) = (store.conversation(&at.project, &at.id)?, stated_type(&request));
    // A client that is still sending would not see a refusal, so the body is read before anything is judged.
    let bytes =
        confirmed(request, |request| raw_body_within(request, FILE_BYTES, limits::UPLOAD_BODY_TIME)).await?;
    check_id("name", &name)?;
    if bytes.is_empty() {
        return Err(Invalid::new("body", "must not be empty").into());
    }
    let incarnation = match caller.incarnation() {
        Some(incarnation) => incarnation,
        None => store.with_deadline(async { Ok(stream.refresh().await?) }).await?.incarnation,
    };
    let upload = aside_if_large(bytes.len(), || {
        Upload::new(name, &checked_type(stated?, &bytes)?, bytes, incarnation)
    })?;
    let File { name, media_type, blob } = upload.file.clone();
    let uploaded = FileUploaded { file: upload.file.clone(), is_from_chat: caller.pin().is_some() };
    let event = NewEvent::new(gateway(), &uploaded)?;
    let key = format!("upload/{}", hex::encode(Sha256::digest(event.payload.json())));
    let append = Append { incarnation: Some(incarnation), ..Append::of([birth()?, event.with_key(key)]) };
    let submission = Submission { append, speakers: Vec::new(), uploads: vec![upload], bytes: 0 };
    let id = match store.in_time(UPLOAD_TIME, submission.write(&caller, &stream, Ok(()))).await? {
        Outcome::Committed(offsets) | Outcome::Duplicate(offsets) => offsets.last().copied(),
        Outcome::Conflict { .. } | Outcome::Removed | Outcome::Moved { .. } | Outcome::Fenced => None,
    };
    let id = id.ok_or_else(not_found)?.to_string();
    Ok((StatusCode::CREATED, Json(StoredUpload { id, name, media_type, bytes: blob.bytes })))
}

/// Returns the file of an upload. A chat token cannot use what the backend has uploaded, which may be a draft.
pub(super) async fn file_of(caller: &Caller, stream: &Stream, id: &str, incarnation: u64) -> Result<File> {
    let event = match offset_id(id) {
        Some(offset) => stream.event_at(offset).await?,
        None => None,
    };
    event
        .filter(|event| event.author != Author::Client)
        .and_then(|event| FileUploaded::decode(&event)?.ok())
        .filter(|it| it.file.blob.incarnation == incarnation && (it.is_from_chat || caller.pin().is_none()))
        .map(|it| it.file)
        .ok_or_else(|| Problem::new(Code::UPLOAD_NOT_FOUND, "this conversation has no such upload"))
}
