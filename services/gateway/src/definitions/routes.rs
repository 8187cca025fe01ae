/// Declares `routes()`, with the six routes that a kind of definition has under a project.
macro_rules! definition_routes {
    ($definition:ident, $one:tt, $many:tt) => {
        pub(crate) use handlers::routes;

        mod handlers {
            use axum::{Json, http::StatusCode};
            use utoipa_axum::routes;

            use super::$definition;
            use $crate::{
                access::Level::{Admin, Operate},
                conversations::ProjectPath,
                definitions::{NamePath, Only, Revised, Rollback},
                input::{At, Body, Query},
                page::{Page, Paging},
                problem::Result,
                routes::Routes,
                store::Store,
            };

            pub(crate) fn routes() -> Routes {
                Routes::default()
                    .with(Operate, [routes!(list), routes!(get), routes!(revisions)])
                    .with(Admin, [routes!(put, delete), routes!(roll_back)])
            }

            #[utoipa::path(get, path = concat!("/v1/projects/{project}/", $many), operation_id = concat!("list_", $many),
                summary = concat!("List ", $many, ", the latest changed first"),
                params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Revised<$definition>>)))]
            async fn list(store: Store, At(at): At<ProjectPath>, Query(paging): Query<Paging>) -> Result<Json<Page<Revised<$definition>>>> {
                store.definitions(&at.project).list(paging).await.map(Json)
            }

            /// Read the revision in force
            #[utoipa::path(get, path = concat!("/v1/projects/{project}/", $many, "/{name}"), operation_id = concat!("get_", $one),
                params(NamePath), responses((status = 200, description = "The revision in force", body = Revised<$definition>)))]
            async fn get(store: Store, At(at): At<NamePath>) -> Result<Json<Revised<$definition>>> {
                store.definitions(&at.project).get(&at.name).await.map(Json)
            }

            #[utoipa::path(put, path = concat!("/v1/projects/{project}/", $many, "/{name}"), operation_id = concat!("put_", $one),
                summary = concat!("Declare the ", $one),
                description = "The body is the whole definition. One that differs from the revision in force becomes a new revision.",
                params(NamePath), request_body = $definition,
                responses((status = 200, description = "The revision in force", body = Revised<$definition>)))]
            async fn put(store: Store, At(at): At<NamePath>, body: Body) -> Result<Json<Revised<$definition>>> {
                store.definitions(&at.project).put(&at.name, &body).await.map(Json)
            }

            #[utoipa::path(delete, path = concat!("/v1/projects/{project}/", $many, "/{name}"), operation_id = concat!("delete_", $one),
                summary = concat!("Delete the ", $one),
                params(NamePath, Only), responses((status = 204, description = "It is gone, or never was")))]
            async fn delete(store: Store, At(at): At<NamePath>, Query(only): Query<Only>) -> Result<StatusCode> {
                store.definitions::<$definition>(&at.project).delete(&at.name, only.revision).await
            }

            /// List its revisions, oldest first
            #[utoipa::path(get, path = concat!("/v1/projects/{project}/", $many, "/{name}/revisions"),
                operation_id = concat!("list_", $one, "_revisions"),
                params(NamePath, Paging), responses((status = 200, description = "A page", body = Page<Revised<$definition>>)))]
            async fn revisions(store: Store, At(at): At<NamePath>, Query(paging): Query<Paging>) -> Result<Json<Page<Revised<$definition>>>> {
                store.definitions(&at.project).revisions(&at.name, paging).await.map(Json)
            }

            /// Roll back
            ///
            /// The definition of an earlier revision becomes a new revision.
            #[utoipa::path(post, path = concat!("/v1/projects/{project}/", $many, "/{name}/rollback"),
                operation_id = concat!("roll_back_", $one), params(NamePath), request_body = Rollback,
                responses((status = 200, description = "The revision in force", body = Revised<$definition>)))]
            async fn roll_back(store: Store, At(at): At<NamePath>, body: Body) -> Result<Json<Revised<$definition>>> {
                store.definitions(&at.project).roll_back(&at.name, body.parse()?).await.map(Json)
            }
        }
    };
}

pub(super) use definition_routes;
