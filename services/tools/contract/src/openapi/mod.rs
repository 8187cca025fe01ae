//! Makes functions of the operations in an OpenAPI document. `docs/guides/rest-apis.md` is the manual.

mod arguments;
mod document;
mod schemas;

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::Invalid;
use everturn_contracts::{
    mounts::{Function, ServerDescribed},
    tool::{METHODS, Operation, Tool, parse_url},
};
use everturn_tool_calls::schema;
use serde::Serialize;
use serde_json::{Value, json};
use url::Url;

pub use self::document::Document;
use self::{
    arguments::Source,
    document::server_at,
    schemas::{Converter, Detail, Unusable},
};
use crate::limits;

/// The depths and the lengths of descriptions that are tried in turn, until an operation's schema fits.
const DETAILS: [(usize, usize); 6] = [(12, 1000), (8, 200), (5, 100), (3, 100), (2, 60), (1, 0)];
/// Some providers refuse a longer description of a function.
const DESCRIPTION_CHARS: usize = 1000;
/// The most bytes of schemas that are produced for one document, including those that prove too large.
const WORK_BYTES: usize = 8 * limits::MCP_LISTING_BYTES;

/// What an operator has declared about an API. With the document, it decides the listing.
#[derive(Clone, Serialize)]
pub struct Api {
    url: String,
    /// `url` is the document's own address, so the document says where under that origin the API is.
    is_documents_url: bool,
    query: BTreeMap<String, String>,
    /// The names of the headers that the tool sets, in lower case and with hyphens.
    headers: BTreeSet<String>,
    functions: Vec<String>,
}

/// Checks a document that a tool holds. One at a URL can be checked only by a worker.
pub fn check_inline(tool: &Tool) -> Result<(), Invalid> {
    let Some(document) = tool.document.as_deref().filter(|_| tool.document_url().is_none()) else {
        return Ok(());
    };
    let parsed = document.as_str().map_or_else(|| Document::new(document.clone()), Document::parse);
    parsed.map(drop).map_err(|reason| Invalid::new("document", reason))
}

impl Api {
    /// `account_header` is the header that carries a user's credential, if the tool acts as the user.
    pub fn new(tool: &Tool, account_header: Option<&str>) -> Self {
        let headers = tool.headers.keys().map(String::as_str).chain(account_header);
        Self {
            url: tool.url.clone().unwrap_or_default(),
            is_documents_url: tool.document.is_none(),
            query: tool.query.clone(),
            headers: headers.map(|name| name.to_ascii_lowercase().replace('_', "-")).collect(),
            functions: tool.functions.clone(),
        }
    }

    fn sets_header(&self, name: &str) -> bool {
        self.headers.contains(name)
    }

    fn fixes_parameter(&self, name: &str) -> bool {
        self.query.keys().any(|fixed| fixed.eq_ignore_ascii_case(name))
    }

    fn fixed_query(&self) -> String {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        if query.is_empty() { query } else { format!("?{query}") }
    }

    /// Returns the functions that are wanted and usable, by name, and what a listing records of them.
    /// The error completes a sentence that begins with "the document".
    pub fn list(&self, document: &Document) -> Result<(Vec<Function>, ServerDescribed), String> {
        let url = parse_url("url", &self.url).map_err(|invalid| invalid.to_string())?;
        let mut listing = Listing {
            api: self,
            document,
            base: self.base(document, &url)?,
            functions: BTreeMap::new(),
            described: ServerDescribed::default(),
            missing: self.functions.iter().map(String::as_str).collect(),
            names: BTreeSet::new(),
            bytes: 0,
            work_bytes: 0,
        };
        for (path, item) in document.paths() {
            match document.resolve(item) {
                Ok(item) if item.is_object() => listing.add_path(path, item)?,
                Ok(_) => listing.note(format!("{} is left out, because it is not an object", place(path))),
                Err(reason) => listing.note(format!("{} is left out, because {reason}", place(path))),
            }
        }
        for name in std::mem::take(&mut listing.missing) {
            listing.note(format!("it has no operation {name}, which `functions` names"));
        }
        match listing.described.left_out.first() {
            _ if !listing.functions.is_empty() => {
                Ok((listing.functions.into_values().collect(), listing.described))
            }
            Some(reason) => Err(format!("has no operation that can be offered: {reason}")),
            None => Err("has no operations under #/paths".to_owned()),
        }
    }

    fn base(&self, document: &Document, url: &Url) -> Result<Url, String> {
        if !self.is_documents_url {
            return Ok(url.clone());
        }
        match server_at(document.servers(), url) {
            Ok(server) => server.map_or_else(|| url.join("/").map_err(|error| error.to_string()), Ok),
            Err(other) => Err(format!(
                "names the server {other:.200} at #/servers, which is another origin than its own; if that is right, \
                 set `url` to that server and `document` to the document's address"
            )),
        }
    }
}

struct Listing<'a> {
    api: &'a Api,
    document: &'a Document,
    base: Url,
    functions: BTreeMap<String, Function>,
    described: ServerDescribed,
    /// The names in `functions` that no operation has had yet.
    missing: BTreeSet<&'a str>,
    /// The names of all operations so far, whether or not they are offered.
    names: BTreeSet<String>,
    bytes: usize,
    work_bytes: usize,
}

impl<'a> Listing<'a> {
    fn note(&mut self, reason: String) {
        if self.described.left_out.len() < limits::LEFT_OUT_REASONS {
            self.described.left_out.push(reason);
        }
    }

    fn add_path(&mut self, path: &'a str, item: &'a Value) -> Result<(), String> {
        for method in METHODS.into_iter().chain(["OPTIONS", "TRACE"]) {
            let key = method.to_ascii_lowercase();
            let Some(operation) = item.get(&key) else { continue };
            let source = Source { method, path, item, operation };
            let name = self.name_of(&source);
            let is_named = [Some(name.as_str()), operation["operationId"].as_str()]
                .map(|name| name.is_some_and(|name| self.missing.remove(name)));
            if !self.api.functions.is_empty() && !is_named.contains(&true) {
                continue;
            }
            match self.convert(&source) {
                Ok((parameters, operation)) => self.add(name, description_of(&source), parameters, operation),
                Err(reason) => self.note(format!(
                    "its operation {name} at {}/{key} is left out, because {reason}",
                    place(path)
                )),
            }
            if self.functions.len() > limits::NAMED_TOOLS
                || self.bytes > limits::MCP_LISTING_BYTES
                || self.work_bytes > WORK_BYTES
            {
                let (count, bytes) = (limits::NAMED_TOOLS, limits::MCP_LISTING_BYTES);
                return Err(format!(
                    "has more than {count} operations or {bytes} bytes of schemas: choose some with `functions`"
                ));
            }
        }
        Ok(())
    }

    /// Names an operation by its id, or else by its method and path.
    fn name_of(&mut self, source: &Source) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        let spelled = |text: &str| {
            let text = format!("{text:.200}");
            Vec::from_iter(text.split(|c| !is_plain(c)).filter(|word| !word.is_empty())).join("_")
        };
        let id = spelled(source.operation["operationId"].as_str().unwrap_or_default());
        let by_path = spelled(&format!("{} {:.200}", source.method.to_ascii_lowercase(), source.path));
        let free = [&id, &by_path].into_iter().find(|name| !name.is_empty() && !self.names.contains(*name));
        let name = free.cloned().unwrap_or_else(|| format!("{by_path}_{}", self.names.len()));
        self.names.insert(name.clone());
        name
    }

    fn add(&mut self, name: String, description: String, parameters: Value, operation: Operation) {
        let function = Function { name: name.clone(), description, parameters };
        self.bytes += json!([function, operation]).to_string().len();
        self.described.read_only.extend(operation.is_safe().then(|| name.clone()));
        self.described.operations.insert(name.clone(), operation);
        self.functions.insert(name, function);
    }

    /// Returns the address under which an operation's path lies, with no final slash. It is always at the declared origin.
    fn base_of(&self, source: &Source) -> Result<String, String> {
        let first =
            |servers: &'_ Value| servers[0]["url"].as_str().map(|url| url.trim_end_matches('/').to_owned());
        let own = [source.operation, source.item]
            .map(|owner| &owner["servers"])
            .into_iter()
            .find(|it| first(it).is_some());
        let base = match own.filter(|own| first(own) != first(self.document.servers())) {
            Some(own) => server_at(own, &self.base)
                .map_err(|other| format!("its server {other:.200} is at another origin than `url`"))?,
            None => None,
        };
        let path = base.as_ref().unwrap_or(&self.base).path().trim_end_matches('/');
        Ok(self.base.origin().ascii_serialization() + path)
    }

    fn convert(&mut self, source: &Source<'a>) -> Result<(Value, Operation), String> {
        self.work_bytes += source.path.len() + limits::KIB;
        if !METHODS.contains(&source.method) {
            return Err(format!("the method {} is not supported", source.method));
        } else if !source.operation.is_object() {
            return Err("it is not an object".to_owned());
        } else if source.path.len() > limits::OPERATION_PATH_BYTES {
            return Err(format!("its path is longer than {} bytes", limits::OPERATION_PATH_BYTES));
        }
        let (base, mut has_patterns) = (self.base_of(source)?, true);
        let mut details = DETAILS.into_iter().peekable();
        while let Some(&(depth, description_chars)) = details.peek() {
            let detail = Detail { depth, description_chars, has_patterns };
            let mut converter = Converter::new(self.document, detail, limits::SCHEMA_BYTES);
            let converted = arguments::convert((self.document, self.api), source, &base, &mut converter);
            self.work_bytes += converter.bytes;
            match converted {
                Ok((parameters, operation)) if parameters.to_string().len() <= limits::SCHEMA_BYTES => {
                    match schema::check("its schema", &parameters) {
                        Ok(()) => return Ok((parameters, operation)),
                        Err(_) if has_patterns => has_patterns = false,
                        Err(Invalid { field, reason }) => return Err(format!("{field} {reason:.500}")),
                    }
                }
                Err(Unusable::Broken(reason)) => return Err(reason),
                Ok(_) | Err(Unusable::TooLarge) => {
                    details.next();
                }
            }
        }
        Err(format!("its parameters take more than {} bytes", limits::SCHEMA_BYTES))
    }
}

/// Returns the JSON pointer of a path's entry.
fn place(path: &str) -> String {
    format!("#/paths/{}", format!("{path:.200}").replace('~', "~0").replace('/', "~1"))
}

fn description_of(Source { method, path, operation, .. }: &Source) -> String {
    let [summary, description] =
        ["summary", "description"].map(|field| operation[field].as_str().unwrap_or_default());
    let deprecated = if operation["deprecated"] == true { " (deprecated)" } else { "" };
    let text = format!("{summary:.200}\n{method} {path:.200}{deprecated}\n{description:.DESCRIPTION_CHARS$}");
    format!("{:.DESCRIPTION_CHARS$}", text.trim())
}
