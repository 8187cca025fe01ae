use everturn_base::{Invalid, limits};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Serialize, ToSchema)]
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. A page may be short and still have one.
    #[schema(required)]
    pub next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    /// The `next` of the page before.
    #[serde(alias = "after")]
    pub cursor: Option<String>,
    /// From 1 to 1,000. The default is 100.
    pub limit: Option<usize>,
}

impl Paging {
    /// For a list whose cursor is an offset.
    pub fn offset(&self) -> Result<Option<u64>, Invalid> {
        let offset = self.cursor.as_deref().map(str::parse).transpose();
        offset.map_err(|_| Invalid::new("cursor", "is not one that this list gave"))
    }
}

pub(crate) fn limit(asked: Option<usize>) -> Result<usize, Invalid> {
    match asked.unwrap_or(limits::PAGE_ITEMS_DEFAULT) {
        limit @ 1..=limits::PAGE_ITEMS => Ok(limit),
        _ => Err(Invalid::new("limit", format!("must be from 1 to {}", limits::PAGE_ITEMS))),
    }
}
