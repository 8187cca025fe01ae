//! Searching folders, conversations and memory. The search domain answers, so these routes need it to be running.

use axum::Json;
use everturn_base::{Invalid, Timestamp};
use everturn_contracts::{DEFAULT, conversation::Principal};
use everturn_descriptor::api::{Level, Page};
use everturn_search_contract::{
    Filter, FolderIndex, Hit, Location, Place, Role, Search, check_query, limits,
};
use everturn_workspace_contract::workspace::folder;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::{
    conversations::{channel_of, id_of, list::time_of},
    http::{
        caller::Caller,
        input::{At, NamePath, ProjectPath, Query},
        problem::{Result, forbidden},
        routes::{Access, Routes},
        store::Store,
    },
    workspaces::check_folder,
};

pub(crate) fn routes() -> Routes {
    Routes::default()
        .with(Access::from(Level::Operate).for_tenants(), [routes!(search)])
        .with(Level::Operate, [routes!(folder_index)])
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Asked {
    /// A question, or some words. No character in it has a special meaning.
    query: String,
    /// Searches this folder's files. Without it, the project's conversations are searched.
    folder: Option<String>,
    /// Searches the memory of `user` and `tenant`, in place of conversations.
    memory: Option<bool>,
    /// Searches only the conversations whose principal is this user.
    user: Option<String>,
    tenant: Option<String>,
    channel: Option<String>,
    /// Finds only what was said from this time on. It is an RFC 3339 time, or a date in UTC.
    since: Option<String>,
    /// Finds only what was said before this time.
    until: Option<String>,
    /// The most results, from 1 to 100. The default is 10.
    limit: Option<usize>,
}

/// A passage, and where it stands.
#[derive(Default, Serialize, ToSchema)]
struct SearchResult {
    /// The whole passage.
    excerpt: String,
    /// A higher score is better. Scores of different searches cannot be compared.
    score: f32,
    /// The file in the folder or in the memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    /// The headings that the passage stands under.
    #[serde(skip_serializing_if = "Option::is_none")]
    heading: Option<String>,
    /// The page of a PDF, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    page: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    turn: Option<String>,
    /// Whether it is the turn's message or its reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<Role>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    time: Option<Timestamp>,
}

impl From<Hit> for SearchResult {
    fn from(Hit { stream, location, text, score, .. }: Hit) -> Self {
        let result = Self { excerpt: text, score, ..Self::default() };
        match location {
            Location::File { path, heading, page } => Self { path: Some(path), heading, page, ..result },
            Location::Memory { path, time } => Self { path: Some(path), time: Some(time), ..result },
            Location::Turn { turn, role, time } => Self {
                conversation: Some(id_of(&stream)),
                channel: channel_of(&stream),
                turn: Some(turn.to_string()),
                role: Some(role),
                time: Some(time),
                ..result
            },
        }
    }
}

impl Asked {
    fn into_search(self, caller: &Caller) -> Result<Search> {
        check_query("query", &self.query)?;
        let limit = self.limit.unwrap_or(limits::SEARCH_RESULTS_DEFAULT);
        if !(1..=limits::SEARCH_RESULTS).contains(&limit) {
            return Err(Invalid::new("limit", format!("must be from 1 to {}", limits::SEARCH_RESULTS)).into());
        }
        let mut filter = Filter {
            user: self.user,
            tenant: caller.own_tenant("tenant", self.tenant)?,
            channel: self.channel,
            since: time_of("since", self.since)?,
            until: time_of("until", self.until)?,
        };
        let place = match (self.folder, self.memory == Some(true)) {
            (Some(_), _) if caller.tenant().is_some() => {
                return Err(
                    forbidden("a folder is no tenant's, so this token cannot search one").field("folder")
                );
            }
            (Some(_), true) => return Err(Invalid::new("memory", "cannot be true beside `folder`").into()),
            (Some(_), false) if filter != Filter::default() => {
                let reason = "cannot stand beside `user`, `tenant`, `channel`, `since` or `until`, which a file has not";
                return Err(Invalid::new("folder", reason).into());
            }
            (Some(name), false) => Place::Folder(folder(DEFAULT, &name).map(|_| name)?),
            (None, true) if filter.channel.is_some() => {
                return Err(Invalid::new("channel", "cannot stand beside `memory`").into());
            }
            (None, true) => {
                let user =
                    filter.user.take().ok_or_else(|| Invalid::new("memory", "needs `user` beside it"))?;
                Place::MemoryOf(Principal { tenant: filter.tenant.take(), user })
            }
            (None, false) => Place::Conversations,
        };
        Ok(Search { query: self.query, limit, places: vec![place], filter, except: None })
    }
}

/// Search a folder, the conversations or a user's memory, best first
#[utoipa::path(get, path = "/v1/projects/{project}/search", operation_id = "search",
    params(ProjectPath, Asked), responses((status = 200, description = "The only page", body = Page<SearchResult>)))]
async fn search(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    Query(asked): Query<Asked>,
) -> Result<Json<Page<SearchResult>>> {
    let search = asked.into_search(&caller)?;
    let hits = everturn_search_contract::search(&store.0, &at.project, search.clone()).await?;
    // Only a search that finds nothing pays for loading the folder.
    if let ([], [Place::Folder(name)]) = (&hits[..], &search.places[..]) {
        check_folder(&store, &at.project, name).await?;
    }
    Ok(Json(Page { items: hits, next: None }.map(SearchResult::from)))
}

/// Read how much of a folder can be searched, and which of its files cannot be read
#[utoipa::path(get, path = "/v1/projects/{project}/folders/{name}/index", operation_id = "get_folder_index",
    params(NamePath), responses((status = 200, description = "The folder's part of the index", body = FolderIndex)))]
async fn folder_index(store: Store, At(at): At<NamePath>) -> Result<Json<FolderIndex>> {
    check_folder(&store, &at.project, &at.name).await?;
    Ok(Json(everturn_search_contract::folder_index(&store.0, &at.project, &at.name).await?))
}
