//! A project's providers of models. Their credentials go to the vault, and never come back.

mod cloud;
mod declaration;
pub(crate) mod references;
mod sealed;

use everturn_base::Invalid;
use everturn_contracts::provider::{self, Provider};
use everturn_descriptor::{
    addresses,
    api::{Code, Page, Paging, Result},
    resource::{About, Context, Resource, Revised},
};
use everturn_telemetry::current_trace;
use serde_json::Value;

use self::declaration::ProviderDeclaration;

pub(crate) struct Providers;

fn show(revised: Revised<Provider>) -> Revised<ProviderDeclaration> {
    revised.map(Into::into)
}

impl Resource for Providers {
    const ABOUT: About = About {
        on_delete: "Its credentials are erased.",
        order: 30,
        not_found: Code::not_found("provider_not_found"),
        ..About::new("providers", "provider", "The servers of models that this project declares.")
    };
    type Declaration = ProviderDeclaration;
    type Shown = Revised<ProviderDeclaration>;

    fn check(declaration: &ProviderDeclaration) -> std::result::Result<(), Invalid> {
        declaration.check()
    }

    fn check_name(field: &str, name: &str) -> std::result::Result<(), Invalid> {
        provider::check_name(field, name)
    }

    async fn read(context: &Context, name: &str) -> Result<Option<Self::Shown>> {
        Ok(Revised::read(context, name).await?.map(show))
    }

    async fn list(context: &Context, paging: Paging) -> Result<Page<Self::Shown>> {
        Ok(Revised::list(context, paging).await?.map(show))
    }

    async fn put(context: &Context, name: &str, declaration: ProviderDeclaration) -> Result<Self::Shown> {
        for (field, url) in declaration.addresses() {
            addresses::check_declared(&context.journal, &context.project, &field, &url).await?;
        }
        let vault = context.vault();
        let revision =
            vault.declare(&context.project, name, current_trace(), |old| declaration.replacing(old)).await?;
        Ok(show(Revised::new(name, revision)))
    }

    async fn delete(context: &Context, name: &str) -> Result<()> {
        Ok(context.vault().withdraw::<Provider>(&context.project, name, current_trace()).await?)
    }

    fn is_comparable(shown: &Value) -> bool {
        shown["credentials"].is_null()
    }
}
