//! Lists the operations of an `openapi` tool: gets its document, and remembers what recent documents gave.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use everturn_contracts::{
    account::Integration,
    egress::Address,
    mounts::{Function, ServerDescribed},
    secret::Destination,
    tool::parse_url,
};
use everturn_http::{
    Limits, Method, Request, SendError,
    header::{ACCEPT, CONTENT_TYPE, HeaderValue, LOCATION},
};
use everturn_sdk::{Failure, text};
use everturn_secrets::Scrubber;
use everturn_tools_contract::{
    limits,
    openapi::{Api, Document},
};
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{access::Access, http, processor::Tools, room::Room};

/// A document is in memory as its bytes, and as a tree of JSON that is several times larger.
const DOCUMENT_COPIES: u64 = 6;
const CACHE_BYTES: usize = limits::MCP_LISTING_BYTES;

type Listed = (Vec<Function>, ServerDescribed);
type Key = [u8; 32];

/// The latest listings as JSON, oldest first. Each conversation lists for itself, and converting a large document takes
/// far longer than fetching it.
#[derive(Default)]
pub(crate) struct Listings(Mutex<VecDeque<(Key, Arc<str>)>>);

impl Listings {
    fn get_or_make(
        &self,
        key: Key,
        make: impl FnOnce() -> Result<Listed, String>,
    ) -> Result<Arc<str>, String> {
        if let Some((_, listed)) = self.0.lock().iter().find(|(known, _)| *known == key) {
            return Ok(listed.clone());
        }
        let listed: Arc<str> = serde_json::to_string(&make()?).map_err(|error| error.to_string())?.into();
        let mut kept = self.0.lock();
        kept.retain(|(known, _)| *known != key);
        kept.push_back((key, listed.clone()));
        while kept.len() > 1 && kept.iter().map(|(_, listed)| listed.len()).sum::<usize>() > CACHE_BYTES {
            kept.pop_front();
        }
        Ok(listed)
    }
}

pub(crate) async fn list(tools: &Tools, access: &mut Access, room: &Room) -> Result<Listed, Failure> {
    let (bytes, media_type) =
        match (access.tool.document_url().map(str::to_owned), access.tool.document.clone()) {
            (Some(address), _) => fetch(tools, access, room, &address).await?,
            (None, document) => {
                let document = document.unwrap_or_default();
                (document.as_str().map_or_else(|| document.to_string(), str::to_owned).into(), String::new())
            }
        };
    let integration = match &access.tool.account {
        Some(name) => access.store.latest::<Integration>(&access.project, name).await?,
        None => None,
    };
    let api = Api::new(&access.tool, integration.as_ref().map(|it| it.definition.header_name()));
    let (listings, scrubber) = (tools.listings.clone(), access.scrubber.clone());
    // A large document would keep the thread from renewing the worker's lease.
    let converting =
        tokio::task::spawn_blocking(move || convert(&listings, &api, &bytes, &media_type, &scrubber));
    let converted = converting.await.unwrap_or_else(|error| Err(format!("could not be read: {error}")));
    converted
        .map_err(|reason| Failure::permanent("invalid_document", format!("the OpenAPI document {reason}")))
}

fn convert(
    listings: &Listings,
    api: &Api,
    bytes: &[u8],
    media_type: &str,
    scrubber: &Scrubber,
) -> Result<Listed, String> {
    let text = text::decode(bytes, media_type).map_err(|why| why.to_string())?;
    let key = Sha256::new_with_prefix(json!(api).to_string()).chain_update(text.as_bytes()).finalize().into();
    let listed = listings.get_or_make(key, || api.list(&Document::parse(&text)?))?;
    let listed = serde_json::from_str(&listed).map_err(|error| error.to_string())?;
    serde_json::from_value(scrubber.scrub_json(listed))
        .map_err(|_| "holds one of the tool's secrets".to_owned())
}

/// Returns the document's bytes and their type. The tool's headers go only to the API's own origin.
async fn fetch(
    tools: &Tools,
    access: &mut Access,
    room: &Room,
    address: &str,
) -> Result<(Bytes, String), Failure> {
    let failed =
        |why: String| Failure::permanent("document_unavailable", format!("the OpenAPI document {why}"));
    let url = parse_url("document", address).map_err(|invalid| failed(invalid.reason))?;
    // A rule that demands approval applies to the calls, since without a listing there would be none to approve.
    access.check_egress("GET", &url, Address::Declared, true)?;
    let mut request = Request { reach: access.reach, ..Request::new(Method::GET, url.clone()) };
    request.check_reach().map_err(http::send_failure)?;
    if url.origin() == access.declared_url()?.origin() {
        let templates = access.tool.headers.clone();
        request.headers = http::header_map(&access.fill(&templates, Destination::Declared(&url)).await?)?;
    }
    request.headers.insert(ACCEPT, HeaderValue::from_static("application/json, application/yaml, */*;q=0.5"));
    let fetching = async {
        let limits = Limits { time: crate::room::LONGEST_WAIT, body_bytes: limits::DOCUMENT_BYTES };
        let response =
            room.meter(tools.http.open(request, limits.time).await?, limits.body_bytes, DOCUMENT_COPIES);
        let [media_type, location] =
            [CONTENT_TYPE, LOCATION].map(|name| response.header(name).map(str::to_owned));
        let (status, body) = (response.status, response.body.collect(limits).await);
        body.error.map_or(Ok((status, location, media_type, body.bytes)), Err)
    };
    let fetched = room.pauses.within(limits::DOCUMENT_TIME, fetching).await;
    match fetched.unwrap_or(Err(SendError::TimedOut(limits::DOCUMENT_TIME))) {
        Ok((status, _, media_type, bytes)) if status.is_success() => {
            Ok((bytes, media_type.unwrap_or_default()))
        }
        Ok((status, Some(location), ..)) if status.is_redirection() => {
            Err(failed(format!("has moved to {location:.500}: declare its final address")))
        }
        Ok((status, ..)) => {
            Err(failed(format!("cannot be fetched from {url}: the server answered {status}")))
        }
        Err(SendError::TooLarge(bytes)) => Err(failed(format!("is larger than {bytes} bytes"))),
        Err(error) => Err(failed(format!("cannot be fetched from {url}: {error}"))),
    }
}
