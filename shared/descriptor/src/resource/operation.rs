//! One route of a kind of resource, with no server.

use futures::{FutureExt, future::BoxFuture};
use http::HeaderMap;
use serde::{Serialize, de::DeserializeOwned};
use utoipa::{
    IntoParams, PartialSchema, ToSchema,
    openapi::{
        Array, Content, Ref, RefOr, Required, ResponseBuilder, Schema,
        path::{self, ParameterBuilder, ParameterIn},
        request_body::RequestBodyBuilder,
    },
};

use super::Context;
use crate::api::{Body, Code, KEY_HEADER, Level, Method, Page, Problem, Result, StatusCode, parse_query};

const JSON: &str = "application/json";

/// A request whose token the gateway has accepted.
pub struct Call {
    /// The project in the path.
    pub context: Context,
    /// The name in the path. It is empty if the path has none and the kind has many resources.
    pub name: String,
    /// The query string, without its `?`.
    pub query: String,
    /// The request's headers.
    pub headers: HeaderMap,
    /// The body, or why it was refused. It is read only if the operation has [`Operation::takes_body`].
    pub body: Result<Body>,
}

impl Call {
    /// Reads the query string, and refuses a parameter that `Q` does not know.
    pub fn query<Q: DeserializeOwned>(&self) -> Result<Q> {
        Ok(parse_query(&self.query)?)
    }
}

type Handler = dyn Fn(Call) -> BoxFuture<'static, Result<Vec<u8>>> + Send + Sync;

/// A route, with its handler and its entry in the OpenAPI document.
pub struct Operation {
    /// The route's method.
    pub method: Method,
    /// What follows `/v1/projects/{project}/PLURAL`. Its only parameter is `{name}`.
    pub path: &'static str,
    /// Who may use it.
    pub level: Level,
    /// The status of a success.
    pub status: StatusCode,
    /// Its entry in the OpenAPI document, without the path's parameters.
    pub entry: path::Operation,
    /// The schemas that the entry refers to, by name.
    pub schemas: Vec<(String, RefOr<Schema>)>,
    handler: Box<Handler>,
}

impl Operation {
    /// Makes a route that answers with its handler's result as JSON. The handler sets its own deadlines.
    pub fn new<T, F>(method: Method, path: &'static str, level: Level, handler: fn(Call) -> F) -> Self
    where
        T: Serialize + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let encode = |answer: Result<T>| {
            serde_json::to_vec(&answer?)
                .map_err(|error| Problem::new(Code::STATE_UNREADABLE, error.to_string()))
        };
        Self {
            method,
            path,
            level,
            status: StatusCode::OK,
            entry: path::Operation::new(),
            schemas: Vec::new(),
            handler: Box::new(move |call| handler(call).map(encode).boxed()),
        }
    }

    /// Runs the handler, and returns the JSON of its answer.
    pub async fn run(&self, call: Call) -> Result<Vec<u8>> {
        (self.handler)(call).await
    }

    /// Gives the operation its id, which generated clients use as a name, and its summary.
    pub fn named(mut self, id: impl Into<String>, summary: impl Into<String>) -> Self {
        self.entry.operation_id = Some(id.into());
        self.entry.summary = Some(summary.into());
        self
    }

    /// Adds to the summary, unless `description` is empty.
    pub fn described(mut self, description: &str) -> Self {
        self.entry.description = (!description.is_empty()).then(|| description.to_owned());
        self
    }

    /// Documents the query string.
    pub fn takes_query<Q: IntoParams>(mut self) -> Self {
        let parameters = Q::into_params(|| Some(ParameterIn::Query));
        self.entry.parameters.get_or_insert_default().extend(parameters.into_iter().map(Into::into));
        self
    }

    /// Documents the header `Idempotency-Key`.
    pub fn takes_key(mut self, description: &str) -> Self {
        let header = ParameterBuilder::new()
            .name(KEY_HEADER)
            .parameter_in(ParameterIn::Header)
            .description(Some(description))
            .schema(Some(String::schema()));
        self.entry.parameters.get_or_insert_default().push(header.build().into());
        self
    }

    /// Documents the body, and has the gateway read it.
    pub fn takes_body<B: ToSchema>(mut self) -> Self {
        let content = Content::new(Some(self.component::<B>(&B::name())));
        let body = RequestBodyBuilder::new().content(JSON, content).required(Some(Required::True));
        self.entry.request_body = Some(body.build().into());
        self
    }

    /// Sets the status of a success, and documents its body.
    pub fn answers<T: ToSchema>(self, status: StatusCode, description: &str) -> Self {
        self.answers_as::<T>(&T::name(), status, description)
    }

    /// Documents that the answer is a [`Page`] of `T`.
    pub fn answers_page<T: ToSchema>(self) -> Self {
        self.answers_page_as::<T>(&T::name())
    }

    /// Makes a success answer with 204 and no body.
    pub fn answers_nothing(self, description: &str) -> Self {
        self.respond(StatusCode::NO_CONTENT, ResponseBuilder::new().description(description))
    }

    /// Works like `answers`, but takes the schema's name, because all instances of a generic type report the same one.
    pub fn answers_as<T: ToSchema>(mut self, name: &str, status: StatusCode, description: &str) -> Self {
        let schema = self.component::<T>(name);
        self.respond_with(status, description, schema)
    }

    /// Works like `answers_page`, but takes the name of the items' schema.
    pub fn answers_page_as<T: ToSchema>(mut self, name: &str) -> Self {
        let (item, mut page) = (self.component::<T>(name), Page::<String>::schema());
        if let RefOr::T(Schema::Object(page)) = &mut page {
            page.properties.insert("items".to_owned(), Array::new(item).into());
        }
        let name = format!("Page_{name}");
        self.schemas.push((name.clone(), page));
        self.respond_with(StatusCode::OK, "A page", Ref::from_schema_name(name))
    }

    pub(super) fn component<T: ToSchema>(&mut self, name: &str) -> Ref {
        self.schemas.push((name.to_owned(), T::schema()));
        T::schemas(&mut self.schemas);
        Ref::from_schema_name(name)
    }

    fn respond_with(self, status: StatusCode, description: &str, schema: Ref) -> Self {
        self.respond(
            status,
            ResponseBuilder::new().description(description).content(JSON, Content::new(Some(schema))),
        )
    }

    fn respond(mut self, status: StatusCode, response: ResponseBuilder) -> Self {
        self.status = status;
        self.entry.responses.responses = [(status.as_str().to_owned(), response.build().into())].into();
        self
    }
}
