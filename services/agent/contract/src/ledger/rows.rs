//! Defines the ledger's rows, and the tables that keep them in four orders.

use std::{collections::BTreeMap, ops::AddAssign};

use everturn_contracts::model::Usage;
use serde::{Deserialize, Serialize};

/// Money is counted in whole parts of a dollar, so that a sum does not depend on the order of its terms.
const PARTS_OF_A_DOLLAR: f64 = 1e12;

/// What usage can be grouped by, in the order in which groups are sorted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    User,
    Tenant,
    Day,
    Agent,
    Model,
}

/// The value of each [`Dimension`]. One that is not known is empty, which no id is.
pub(super) type Values = [String; 5];
/// The values of a table's columns.
pub(super) type Key = Vec<String>;
pub(super) type Rows = BTreeMap<Key, Counts>;

/// Every charge is in each table that it has the columns for, so that a question reads only the rows that it is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TableName {
    Project,
    Tenants,
    Users,
    UsersByTenant,
}

impl TableName {
    pub const ALL: [Self; 4] = [Self::Project, Self::Tenants, Self::Users, Self::UsersByTenant];

    pub fn columns(self) -> &'static [Dimension] {
        use Dimension::{Agent, Day, Model, Tenant, User};
        match self {
            Self::Project => &[Day, Agent, Model],
            Self::Tenants => &[Tenant, Day, Agent, Model],
            Self::Users => &[User, Tenant, Day, Agent, Model],
            Self::UsersByTenant => &[Tenant, User, Day, Agent, Model],
        }
    }

    pub fn key_of(self, values: &Values) -> Option<Key> {
        let belongs = self != Self::UsersByTenant || !values[Dimension::Tenant as usize].is_empty();
        belongs.then(|| self.columns().iter().map(|column| values[*column as usize].clone()).collect())
    }
}

/// Sums of tokens and of money. The stored names are short, because there is one of these in every row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    #[serde(rename = "i")]
    pub input_tokens: u64,
    #[serde(rename = "o")]
    pub output_tokens: u64,
    #[serde(rename = "ci", skip_serializing_if = "is_zero")]
    pub cached_input_tokens: u64,
    #[serde(rename = "cw", skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    #[serde(rename = "r", skip_serializing_if = "is_zero")]
    pub reasoning_tokens: u64,
    #[serde(rename = "u", skip_serializing_if = "is_zero")]
    pub unpriced_tokens: u64,
    /// The part of `unpriced_tokens` that the operator's providers served.
    #[serde(rename = "ou", skip_serializing_if = "is_zero")]
    pub(super) operator_unpriced_tokens: u64,
    #[serde(rename = "c", skip_serializing_if = "is_zero")]
    cost: u128,
    #[serde(rename = "oc", skip_serializing_if = "is_zero")]
    operator_cost: u128,
}

fn is_zero<T: Default + PartialEq>(count: &T) -> bool {
    *count == T::default()
}

impl Counts {
    pub(super) fn of(usage: &Usage, operator_pays: bool) -> Self {
        let cost = (usage.cost_usd.unwrap_or(0.0) * PARTS_OF_A_DOLLAR).round() as u128;
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cached_input_tokens: usage.cached_input_tokens,
            cache_write_tokens: usage.cache_write_tokens,
            reasoning_tokens: usage.reasoning_tokens,
            unpriced_tokens: usage.unpriced(),
            operator_unpriced_tokens: if operator_pays { usage.unpriced() } else { 0 },
            cost,
            operator_cost: if operator_pays { cost } else { 0 },
        }
    }

    pub fn cost_usd(&self) -> f64 {
        self.cost as f64 / PARTS_OF_A_DOLLAR
    }

    /// Returns the part of the cost that was spent on the operator's providers.
    pub fn operator_cost_usd(&self) -> f64 {
        self.operator_cost as f64 / PARTS_OF_A_DOLLAR
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        *self = Self {
            input_tokens: self.input_tokens.saturating_add(more.input_tokens),
            output_tokens: self.output_tokens.saturating_add(more.output_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_add(more.cached_input_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_add(more.cache_write_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_add(more.reasoning_tokens),
            unpriced_tokens: self.unpriced_tokens.saturating_add(more.unpriced_tokens),
            operator_unpriced_tokens: self
                .operator_unpriced_tokens
                .saturating_add(more.operator_unpriced_tokens),
            cost: self.cost.saturating_add(more.cost),
            operator_cost: self.operator_cost.saturating_add(more.operator_cost),
        };
    }
}

/// Adds rows to others, and sums up those with the same key.
pub(super) fn add_rows(rows: &mut Rows, more: impl IntoIterator<Item = (Key, Counts)>) {
    for (key, counts) in more {
        *rows.entry(key).or_default() += counts;
    }
}
