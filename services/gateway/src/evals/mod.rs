//! Datasets, and the runs that evaluate an agent on them.

mod cases;
mod datasets;
mod results;
mod runs;

use everturn_descriptor::api::Level;
use utoipa_axum::routes;

use crate::http::routes::Routes;

/// How many cases or trials are read or written at once.
const TOGETHER: usize = 32;

pub(crate) fn routes() -> Routes {
    Routes::default().with(
        Level::Operate,
        [
            routes!(datasets::list),
            routes!(datasets::get, datasets::delete),
            routes!(datasets::import),
            routes!(cases::list, cases::add),
            routes!(cases::get, cases::change, cases::delete),
            routes!(runs::list, runs::start),
            routes!(runs::get, runs::delete),
            routes!(runs::cancel),
            routes!(results::list),
        ],
    )
}
