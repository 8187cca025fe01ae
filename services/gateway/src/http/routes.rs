//! Collecting routes, each with who may use it.

use axum::middleware;
use utoipa::openapi::{PathItem, path::Operation};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use crate::http::{app::App, audit, guard, observe};

pub(crate) use crate::http::access::Access;

/// A set of routes. Adding a route requires saying who may use it.
#[derive(Default)]
pub(crate) struct Routes(pub OpenApiRouter<App>);

impl Routes {
    pub fn with(
        mut self,
        access: impl Into<Access>,
        routes: impl IntoIterator<Item = UtoipaMethodRouter<App>>,
    ) -> Self {
        let access = access.into();
        for (schemas, mut paths, handlers) in routes {
            for operation in paths.paths.values_mut().flat_map(operations) {
                operation.extensions = Some(access.documented());
            }
            let actions = audit::actions(&paths);
            let handlers = if actions.is_empty() || !access.is_audited {
                handlers
            } else {
                handlers.route_layer(middleware::from_fn_with_state(actions, audit::audited))
            };
            let guarded = handlers.route_layer(middleware::from_fn_with_state(access, guard::guard));
            self.0 = self.0.routes((schemas, paths, guarded));
        }
        self
    }

    /// Adds routes that take no bearer token, and so must check their callers in another way.
    pub fn without_token(self, routes: impl IntoIterator<Item = UtoipaMethodRouter<App>>) -> Self {
        let traced = routes.into_iter().map(|(schemas, paths, handlers)| {
            (schemas, paths, handlers.route_layer(middleware::from_fn(observe::untrusted)))
        });
        Self(traced.fold(self.0, OpenApiRouter::routes))
    }
}

pub(crate) fn operations(item: &mut PathItem) -> impl Iterator<Item = &mut Operation> {
    [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete].into_iter().flatten()
}
