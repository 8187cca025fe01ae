//! Lists, a page at a time.

use everturn_base::Invalid;
use everturn_contracts::limits;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. A page may be short and still have one.
    #[schema(required)]
    pub next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` value of the previous page.
    #[serde(alias = "after")]
    pub cursor: Option<String>,
    /// The most items in a page, from 1 to 1,000. The default is 100.
    pub limit: Option<usize>,
}

impl<T> Page<T> {
    /// Shows each item in another form.
    pub fn map<U>(self, show: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(show).collect(), next: self.next }
    }
}

impl Paging {
    /// Reads the cursor of a list whose cursors are offsets.
    pub fn offset(&self) -> Result<Option<u64>, Invalid> {
        let offset = self.cursor.as_deref().map(str::parse).transpose();
        offset.map_err(|_| Invalid::new("cursor", "is not one that this list gave"))
    }
}

/// Returns how many items a page holds, given the `limit` that the client asked for.
pub fn limit(asked: Option<usize>) -> Result<usize, Invalid> {
    match asked.unwrap_or(limits::PAGE_ITEMS_DEFAULT) {
        limit @ 1..=limits::PAGE_ITEMS => Ok(limit),
        _ => Err(Invalid::new("limit", format!("must be from 1 to {}", limits::PAGE_ITEMS))),
    }
}
