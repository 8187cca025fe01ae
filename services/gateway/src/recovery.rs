//! What an operator needs around a rotation or a restore: the state of the keys, and the hold on tokens.

use std::{sync::Arc, time::Duration};

use axum::{Json, extract::State, http::StatusCode};
use everturn_descriptor::api::Level;
use everturn_projects_contract::{erasure_record::repeated_erasures_running, token::TokenHold};
use everturn_secrets::KeyReport;
use everturn_telemetry::{Metric, MetricList};
use metrics::gauge;
use tokio::sync::Notify;
use utoipa_axum::routes;

use crate::http::{
    app::App,
    problem::{Code, Problem, Result},
    routes::Routes,
    store::Store,
};

const MEASURE_EVERY: Duration = Duration::from_secs(15);
const REPORT_PATIENCE: Duration = Duration::from_secs(120);

const UNREADABLE: &str = "everturn_unreadable_sealed_values";
const HELD: &str = "everturn_tokens_held";
const METRICS: &[Metric] = &[
    Metric::gauge(UNREADABLE, "Secrets, credentials and signing keys that this gateway cannot open"),
    Metric::gauge(HELD, "1 while the tokens from before a restore are refused"),
];
everturn_descriptor::submit!(MetricList(METRICS));

pub(crate) fn routes() -> Routes {
    Routes::default().with(Level::Root, [routes!(keys), routes!(hold), routes!(resume)])
}

pub(crate) fn declare_metrics() {
    gauge!(UNREADABLE).set(0);
    gauge!(HELD).set(0);
}

/// Sets both gauges at the start, and then after scrapes, so that a gateway which nobody monitors stays idle. While the
/// broker is away, they stay as they were.
pub(crate) async fn measure(app: App, scraped: Arc<Notify>) {
    let mut is_counted = false;
    loop {
        if let Ok(store) = Store::of(&app) {
            is_counted = is_counted || app.vault(&store).count_again_if_keyless().await.is_ok();
            if let Ok(are_held) = app.are_tokens_held().await {
                gauge!(HELD).set(u8::from(are_held));
            }
            if let Ok(count) = app.vault(&store).unreadable_values().await {
                gauge!(UNREADABLE).set(count as f64);
            }
        }
        tokio::time::sleep(MEASURE_EVERY).await;
        scraped.notified().await;
    }
}

/// Count the sealed values by key
///
/// It also shows which keys each service has. It reads every value, and shows only the ids of keys.
#[utoipa::path(get, path = "/v1/keys", operation_id = "get_keys",
    responses((status = 200, description = "The keys and the services", body = Object)))]
pub(crate) async fn keys(State(app): State<App>, store: Store) -> Result<Json<KeyReport>> {
    let vault = app.vault(&store);
    Ok(Json(store.in_time(REPORT_PATIENCE, async { Ok(vault.key_report().await?) }).await?))
}

/// Read whether tokens are held after a restore
#[utoipa::path(get, path = "/v1/tokens/hold", operation_id = "get_token_hold",
    responses((status = 200, description = "`held_since` is the time of the restore, or null", body = Object)))]
pub(crate) async fn hold(store: Store) -> Result<Json<TokenHold>> {
    Ok(Json(store.with_deadline(async { Ok(TokenHold::of(&store.0).await?) }).await?))
}

/// Accept the tokens from before a restore again
///
/// It covers every project. It is refused while an erasure that `everturn erasures apply` requested is running.
#[utoipa::path(post, path = "/v1/tokens/resume", operation_id = "resume_tokens",
    responses((status = 204, description = "No token is held")))]
pub(crate) async fn resume(store: Store) -> Result<StatusCode> {
    let resuming = async {
        let running = repeated_erasures_running(&store.0).await?;
        if running > 0 {
            let detail = format!("the projects domain has still to finish repeated erasures: {running}");
            return Err(Problem::new(Code::ERASURES_RUNNING, detail));
        }
        Ok(store.0.confirm_restore().await?)
    };
    store.with_deadline(resuming).await?;
    gauge!(HELD).set(0);
    Ok(StatusCode::NO_CONTENT)
}
