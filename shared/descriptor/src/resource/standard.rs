//! The routes that every kind of resource has.

use everturn_base::Invalid;
use utoipa::ToSchema;

use super::{Call, Operation, Resource};
use crate::api::{Body, Method, Page, Paging, Result, StatusCode};

impl Operation {
    /// Returns the routes that list, read, declare and delete the resources of a kind.
    pub fn standard<R: Resource>() -> Vec<Self> {
        let put = putting::<R>(Self::new(Method::Put, item_path::<R>(), R::ABOUT.write_level, put::<R>));
        let delete =
            deleting::<R>(Self::new(Method::Delete, item_path::<R>(), R::ABOUT.write_level, delete::<R>));
        reading::<R>().chain([put, delete]).collect()
    }
}

fn item_path<R: Resource>() -> &'static str {
    if R::ABOUT.only_name.is_some() { "" } else { "/{name}" }
}

/// Returns the name of the schema of `R::Shown`. Many kinds show a `Revised`, so that name alone would clash.
pub(super) fn shown_name<R: Resource>() -> String {
    let name = R::Shown::name();
    if name == "Revised" { qualified::<R>(&name) } else { name.into_owned() }
}

pub(super) fn qualified<R: Resource>(generic: &str) -> String {
    let mut letters = R::ABOUT.singular.chars();
    let initial = letters.next().unwrap_or_default().to_ascii_uppercase();
    format!("{generic}_{initial}{}", letters.as_str())
}

pub(super) fn reading<R: Resource>() -> impl Iterator<Item = Operation> {
    let about = R::ABOUT;
    let list = about.only_name.is_none().then(|| {
        Operation::new(Method::Get, "", about.read_level, list::<R>)
            .named(format!("list_{}", about.plural), format!("List {}", about.plural))
            .described(about.summary)
            .takes_query::<Paging>()
            .answers_page_as::<R::Shown>(&shown_name::<R>())
    });
    let get = Operation::new(Method::Get, item_path::<R>(), about.read_level, get::<R>)
        .named(format!("get_{}", about.singular), format!("Read the {}", about.noun))
        .answers_as::<R::Shown>(&shown_name::<R>(), StatusCode::OK, "The revision in force");
    list.into_iter().chain([get])
}

/// Documents an operation that declares a resource.
pub(super) fn putting<R: Resource>(operation: Operation) -> Operation {
    operation
        .named(format!("put_{}", R::ABOUT.singular), format!("Declare the {}", R::ABOUT.noun))
        .described(R::ABOUT.on_put)
        .takes_body::<R::Declaration>()
        .answers_as::<R::Shown>(&shown_name::<R>(), StatusCode::OK, "The revision in force")
}

/// Documents an operation that deletes a resource.
pub(super) fn deleting<R: Resource>(operation: Operation) -> Operation {
    operation
        .named(format!("delete_{}", R::ABOUT.singular), format!("Delete the {}", R::ABOUT.noun))
        .described(R::ABOUT.on_delete)
        .answers_nothing("It is gone, or never was")
}

/// Reads and checks the declaration of the resource with this name. What was read can be put back, because the
/// fields that reading adds are ignored.
pub fn parse_declaration<R: Resource>(name: &str, body: &Body) -> Result<R::Declaration> {
    let own = R::ABOUT.read_only_fields;
    let ignored = [&["name", "revision", "created_at", "warnings"], own].concat();
    let declaration = body.parse_ignoring(&ignored).map_err(|invalid| R::redact(invalid.into()))?;
    if !own.contains(&"name") && body.member("name").is_some_and(|given| given != name) {
        return Err(Invalid::new("name", "differs from the name in the path").into());
    }
    R::check(&declaration)?;
    Ok(declaration)
}

async fn list<R: Resource>(call: Call) -> Result<Page<R::Shown>> {
    R::list(&call.context, call.query()?).await
}

async fn get<R: Resource>(Call { context, name, .. }: Call) -> Result<R::Shown> {
    context.existing::<R>(&name).await
}

pub(super) async fn put<R: Resource>(Call { context, name, body, .. }: Call) -> Result<R::Shown> {
    let body = body.map_err(R::redact)?;
    R::check_name("name", &name)?;
    let declaration = parse_declaration::<R>(&name, &body)?;
    context.with_deadline(R::put(&context, &name, declaration)).await
}

async fn delete<R: Resource>(Call { context, name, .. }: Call) -> Result<()> {
    R::check_existing_name(&name)?;
    context.with_deadline(R::delete(&context, &name)).await
}
