//! Files, shared folders, mounts and sandboxes. None of these routes needs the workspace domain to be running.

mod files;
mod folders;
mod mounts;
mod own;
mod sandbox;
mod skills;

use everturn_base::Event;
use everturn_descriptor::api::Level::{Admin, Operate};
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_workspace_contract::files::{Error, Workspace};
use utoipa_axum::routes;

use crate::{
    conversations::{self, birth},
    http::{
        problem::{Code, Problem, Result},
        routes::{Access, Routes},
        store::{Store, append_work, gateway},
    },
};

pub(crate) fn routes() -> Routes {
    let files = [routes!(own::list), routes!(own::read, own::write, own::edit, own::delete)];
    let operate = [
        routes!(mounts::get),
        routes!(sandbox::get, sandbox::patch, sandbox::destroy),
        routes!(folders::list),
        routes!(folders::get),
        routes!(folders::list_files),
        routes!(folders::read),
        routes!(skills::list),
    ];
    let admin = [
        routes!(mounts::patch),
        routes!(folders::put, folders::remove),
        routes!(folders::write, folders::edit, folders::delete),
    ];
    Routes::default()
        .with(Access::from(Operate).for_tenants().for_traffic(), files)
        .with(Operate, operate)
        .with(Admin, admin)
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Journal(error) => return error.into(),
            Error::Invalid(invalid) => return invalid.into(),
            Error::NotFound(_) => Code::FILE_NOT_FOUND,
            Error::ReadOnly(_) => Code::READ_ONLY,
            Error::Conflict(_) | Error::Outdated => Code::FILE_CONFLICT,
            Error::OverQuota(_) => Code::QUOTA_EXCEEDED,
        };
        Self::new(code, error.to_string())
    }
}

/// Opens the files of a conversation or a folder, which must exist.
async fn open(stream: &Stream) -> Result<Workspace> {
    match Workspace::open(stream).await? {
        workspace if workspace.exists() => Ok(workspace),
        _ if stream.id().kind() == everturn_workspace_contract::workspace::FOLDERS => {
            Err(folders::not_found())
        }
        _ => Err(conversations::not_found()),
    }
}

/// Checks that a folder exists, without loading its files.
pub(crate) async fn check_folder(store: &Store, project: &str, name: &str) -> Result<()> {
    let stream = folders::stream(store, project, name)?;
    let head = store.with_deadline(async { Ok(stream.refresh().await?) }).await?;
    if head.is_empty() { Err(folders::not_found()) } else { Ok(()) }
}

/// Appends to a conversation, creating it if need be, unless it has moved past `offset`.
async fn decide<E: Event>(stream: &Stream, offset: u64, first: Option<NewEvent>, event: &E) -> Result<bool> {
    let events = [Some(birth()?), first, Some(NewEvent::new(gateway(), event)?)];
    let decision = Append { expect_offset: Some(offset), ..Append::of(events.into_iter().flatten()) };
    Ok(!matches!(append_work(stream, decision, 0, Ok(())).await?, Outcome::Moved { .. }))
}
