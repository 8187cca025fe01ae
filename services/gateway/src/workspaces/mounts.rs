//! A conversation's mount table.

use std::collections::BTreeMap;

use axum::Json;
use everturn_base::Invalid;
use everturn_workspace_contract::{
    files::Workspace,
    workspace::{Contents, FilePath, Mount, MountMode, MountsPatched},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{decide, folders, open};
use crate::{
    conversations::ConversationPath,
    http::{
        input::{At, Body},
        problem::Result,
        store::Store,
    },
};

/// Changes to a mount. A field that is left out stays as it is.
#[derive(Deserialize, ToSchema)]
pub(super) struct MountPatch {
    /// The folder to mount. It is required for a new mount.
    folder: Option<String>,
    /// How the folder is mounted. The default for a new mount is `read_only`.
    mode: Option<MountMode>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct MountedFolder {
    folder: String,
    mode: MountMode,
    /// The version of the tree that the mount shows, if a domain fills the folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    /// How many paths the conversation has changed under a copy-on-write mount.
    changes: usize,
    /// It is true if the folder is among the knowledge or the skills of the latest turn's agent, and otherwise absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    from_agent: Option<bool>,
}

type Table = BTreeMap<String, MountedFolder>;

fn table(workspace: &Workspace) -> Json<Table> {
    let rows = workspace.contents().all_mounts().map(|(point, mounted)| {
        let Mount { folder, mode } = mounted.mount.clone();
        let version = workspace.version_at(point).map(str::to_owned);
        let from_agent = workspace.contents().agent_mounts.contains_key(point).then_some(true);
        (
            point.to_string(),
            MountedFolder { folder, mode, version, changes: mounted.changes.len(), from_agent },
        )
    });
    Json(rows.collect())
}

/// Read a conversation's mount table
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/mounts", operation_id = "get_mount_table",
    params(ConversationPath), responses((status = 200, description = "By path", body = BTreeMap<String, MountedFolder>)))]
pub(super) async fn get(store: Store, At(at): At<ConversationPath>) -> Result<Json<Table>> {
    Ok(table(&store.with_deadline(open(&store.conversation(&at.project, &at.id)?)).await?))
}

/// Mount and unmount folders
///
/// The body merges into the table, and `null` unmounts. A copy-on-write mount that ends, or gets another
/// folder or mode, loses its changes. It creates the conversation if need be.
#[utoipa::path(patch, path = "/v1/projects/{project}/conversations/{id}/mounts", operation_id = "patch_mount_table",
    params(ConversationPath), request_body(content = BTreeMap<String, MountPatch>, description = "By path; a member may also be `null`"),
    responses((status = 200, description = "The table", body = BTreeMap<String, MountedFolder>)))]
pub(super) async fn patch(store: Store, At(at): At<ConversationPath>, body: Body) -> Result<Json<Table>> {
    let (stream, asked) = (store.conversation(&at.project, &at.id)?, body.parse()?);
    let patching = async {
        loop {
            let workspace = Workspace::open(&stream).await?;
            let patch = merge(workspace.contents(), &asked)?;
            workspace.contents().patched(&patch)?;
            for (point, mount) in
                patch.mounts.iter().filter_map(|(point, mount)| Some((point, mount.as_ref()?)))
            {
                if folders::stream(&store, &at.project, &mount.folder)?.refresh().await?.is_empty() {
                    return Err(folders::not_found().field(format!("{point}.folder")));
                }
            }
            if patch.mounts.is_empty() || decide(&stream, workspace.offset(), None, &patch).await? {
                return Ok(table(&Workspace::open(&stream).await?));
            }
        }
    };
    store.with_deadline(patching).await
}

/// Merges the requested changes with the current mounts, and returns the complete mounts that differ from the table's.
fn merge(contents: &Contents, asked: &BTreeMap<String, Option<MountPatch>>) -> Result<MountsPatched> {
    let mut mounts = BTreeMap::new();
    for (given, patch) in asked {
        let point = FilePath::parse(given).map_err(|invalid| Invalid::new(given, invalid.reason))?;
        let current = contents.mounts.get(&point).map(|mounted| &mounted.mount);
        let merged = |patch: &MountPatch| {
            let folder = patch.folder.clone().or(current.map(|mount| mount.folder.clone()));
            let mode = patch.mode.or(current.map(|mount| mount.mode)).unwrap_or_default();
            folder
                .map(|folder| Mount { folder, mode })
                .ok_or_else(|| Invalid::new(format!("{given}.folder"), "is required"))
        };
        let wanted = patch.as_ref().map(merged).transpose()?;
        if wanted.as_ref() != current {
            mounts.insert(point, wanted);
        }
    }
    Ok(MountsPatched { mounts })
}
