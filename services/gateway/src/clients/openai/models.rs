//! Agents, as a list of models.

use axum::Json;
use everturn_agent_contract::Agents;
use everturn_base::limits;
use everturn_contracts::agent::Agent;
use everturn_descriptor::{
    api::Paging,
    resource::{Resource, Revised},
};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::seconds;
use crate::http::{
    input::{At, ProjectPath},
    problem::Result,
    store::Store,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ModelPath {
    project: String,
    /// An agent's name.
    model: String,
}

fn model(agent: &Revised<Agent>) -> Value {
    let created = agent.created_at.map_or(0, seconds);
    json!({"id": agent.name, "object": "model", "created": created, "owned_by": "everturn"})
}

/// List agents as OpenAI models
#[utoipa::path(get, path = "/v1/projects/{project}/openai/models", operation_id = "list_openai_models",
    params(ProjectPath), responses((status = 200, description = "Every agent", body = Object)))]
pub(crate) async fn list(store: Store, At(at): At<ProjectPath>) -> Result<Json<Value>> {
    let (mut models, mut cursor) = (Vec::new(), None);
    loop {
        let paging = Paging { cursor, limit: Some(limits::PAGE_ITEMS) };
        let page = Agents::list(&store.context(&at.project), paging).await?;
        models.extend(page.items.iter().map(model));
        cursor = page.next;
        if cursor.is_none() {
            return Ok(Json(json!({"object": "list", "data": models})));
        }
    }
}

/// Read an agent as an OpenAI model
#[utoipa::path(get, path = "/v1/projects/{project}/openai/models/{model}", operation_id = "get_openai_model",
    params(ModelPath), responses((status = 200, description = "The model", body = Object)))]
pub(crate) async fn get(store: Store, At(at): At<ModelPath>) -> Result<Json<Value>> {
    Ok(Json(model(&store.resource::<Agents>(&at.project, &at.model).await?)))
}
