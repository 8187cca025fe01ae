//! This module reports a connection's status, which the API and `everturn doctor` show.

use std::collections::HashMap;

use everturn_descriptor::hooks::{Health, report_status};
use parking_lot::Mutex;

use crate::api::Api;

/// This holds what the worker last reported for each activity of each connection: the revision's seal, and the
/// problem's code if there was one. A call that changes neither then costs no request to the journal.
#[derive(Default)]
pub(crate) struct Reported(Mutex<HashMap<String, (String, Option<String>)>>);

pub(crate) async fn report(api: &Api, activity: &str, health: Health<'_>) {
    let code = match health {
        Health::Working => None,
        Health::Warning(fault) | Health::Failing(fault) => Some(fault.code.clone()),
    };
    let (key, gist) = (api.key(activity), (api.connected.connection.seal.clone(), code));
    let is_known = api.slack.reported.0.lock().get(&key) == Some(&gist);
    if !is_known {
        report_status(api.store.raw(), &api.connected, activity, health).await;
        api.slack.reported.0.lock().insert(key, gist);
    }
}
