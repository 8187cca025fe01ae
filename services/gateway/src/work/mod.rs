//! The protocol by which users' own workers take work, and the signals for which their code waits.

mod claim;
mod costs;
mod declare;
mod leases;
mod roster;
mod signals;

use axum::Extension;
use everturn_descriptor::api::Level;
use utoipa_axum::routes;

use crate::http::routes::{Access, Routes};

pub(crate) fn routes() -> Routes {
    let work = Access::from(Level::Admin).for_work();
    let routes = Routes::default()
        .with(work, [routes!(declare::post)])
        .with(Access::from(Level::Operate).for_work(), [routes!(roster::list)])
        .with(Level::Root, [routes!(roster::list_all)])
        .with(
            work.for_traffic(),
            [
                routes!(claim::claim),
                routes!(leases::steps),
                routes!(leases::deltas),
                routes!(leases::progress),
                routes!(leases::wait),
                routes!(leases::end),
                routes!(leases::file),
                routes!(leases::message_file),
            ],
        )
        .with(Access::from(Level::Operate).for_tenants().for_traffic(), [routes!(signals::post)]);
    Routes(routes.0.layer(Extension(costs::PriceCache::default())))
}
