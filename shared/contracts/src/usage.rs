//! What model calls use, and what that costs.

use everturn_base::{Invalid, event, obligation::Outcome};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    context::ContextEvent,
    conversation::{ConversationEvent, Principal},
    is_false,
    model::ModelName,
    task::TaskEvent,
};

/// Tokens, and their cost. A count that is zero is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Usage {
    /// All input, whether it was cached or not.
    pub input_tokens: u64,
    /// All output, including reasoning.
    pub output_tokens: u64,
    /// The part of the input that was read from the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cached_input_tokens: u64,
    /// The part of the input that was written to the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// The part of the output that was reasoning.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reasoning_tokens: u64,
    /// The provider gave no count for some of the tokens, so they were estimated.
    #[serde(default, skip_serializing_if = "is_false")]
    pub estimated: bool,
    /// The cost in US dollars. It is absent if no price is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// The tokens that `cost_usd` leaves out, because their model has no known price.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unpriced_tokens: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Usage {
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// Returns the tokens that have no cost, because their model has no known price.
    pub fn unpriced(self) -> u64 {
        if self.cost_usd.is_some() { self.unpriced_tokens } else { self.total() }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        let cost_usd = self.cost_usd.into_iter().chain(more.cost_usd).reduce(|sum, cost| rounded(sum + cost));
        *self = Self {
            input_tokens: self.input_tokens.saturating_add(more.input_tokens),
            output_tokens: self.output_tokens.saturating_add(more.output_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_add(more.cached_input_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_add(more.cache_write_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_add(more.reasoning_tokens),
            estimated: self.estimated || more.estimated,
            cost_usd,
            unpriced_tokens: cost_usd.map_or(0, |_| self.unpriced().saturating_add(more.unpriced())),
        };
    }
}

/// Keeps the noise of binary fractions out of sums of money.
fn rounded(usd: f64) -> f64 {
    (usd * 1e12).round() / 1e12
}

/// Checks that a budget in US dollars is a sum that the ledger can count to.
pub fn check_budget(field: &str, usd: Option<f64>) -> Result<(), Invalid> {
    if usd.is_some_and(|usd| !(0.0..=1e12).contains(&usd)) {
        return Err(Invalid::new(field, "must be from 0 to 1,000,000,000,000"));
    }
    Ok(())
}

/// What a model costs, in US dollars for a million tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    /// The price of input that is read from the cache. The default is `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_input: Option<f64>,
    /// The price of input that is written to the cache. The default is `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long_context: Option<LongContext>,
}

/// The prices of a request with more input than `above_tokens`. The cache's prices rise as `input` does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct LongContext {
    pub above_tokens: u64,
    pub input: f64,
    pub output: f64,
}

impl Prices {
    /// Returns whether every price is a sum that could be charged.
    pub fn are_sound(&self) -> bool {
        let long = self.long_context.iter().flat_map(|long| [long.input, long.output]);
        let all = [self.input, self.output].into_iter().chain(self.cached_input).chain(self.cache_write);
        all.chain(long).all(|price| (0.0..=1e6).contains(&price))
    }

    /// Returns what one request costs, in US dollars.
    pub fn cost_of(&self, usage: &Usage) -> f64 {
        let long = self.long_context.as_ref().filter(|long| usage.input_tokens > long.above_tokens);
        let (input, output) = long.map_or((self.input, self.output), |long| (long.input, long.output));
        let rise = if self.input > 0.0 { input / self.input } else { 1.0 };
        let cached = usage.cached_input_tokens.min(usage.input_tokens);
        let written = usage.cache_write_tokens.min(usage.input_tokens - cached);
        let parts = [
            (usage.input_tokens - cached - written, input),
            (cached, self.cached_input.map_or(input, |price| price * rise)),
            (written, self.cache_write.map_or(input, |price| price * rise)),
            (usage.output_tokens, output),
        ];
        rounded(parts.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() / 1e6)
    }
}

/// Says whom the ledger charges for a request to a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attribution {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    /// The request went to one of the operator's providers, or used the operator's identity at a cloud.
    #[serde(default, skip_serializing_if = "is_false")]
    pub operator_pays: bool,
}

impl Attribution {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

/// A request to a model used tokens that no result accounts for: it was cancelled, it failed, its
/// reply was discarded, its worker died, or an app or an agent's code made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spent {
    /// The offset of the model call, the compaction, the judgement, the app's turn or the step of an agent's code.
    pub request: u64,
    pub attempt: u32,
    pub model: ModelName,
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "Attribution::is_unknown")]
    pub attribution: Attribution,
    /// The text of a whole reply that was discarded, for instance because it failed its schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub discarded_reply: Option<String>,
}
event!(Spent = "agent/tokens-spent");

/// What a conversation has used. The sum of `own` over all conversations counts each token once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    /// The usage of the conversation's own model calls and summaries.
    pub own: Usage,
    /// The usage of the tasks that it handed out, which are conversations of their own.
    pub tasks: Usage,
}

impl Spending {
    pub fn apply(&mut self, event: &ConversationEvent) {
        match event {
            ConversationEvent::Settled(settled) if let Outcome::Succeeded(reply) = &settled.outcome => {
                self.own += reply.usage.unwrap_or_default();
            }
            ConversationEvent::Context(ContextEvent::Compacted(settled))
                if let Outcome::Succeeded(summary) = &settled.outcome =>
            {
                self.own += summary.usage;
            }
            ConversationEvent::Spent(spent) => self.own += spent.usage,
            ConversationEvent::Task(TaskEvent::Finished(task)) => self.tasks += task.usage,
            // All that came before was copied, and its source has counted it.
            ConversationEvent::Forked(_) => *self = Self::default(),
            _ => {}
        }
    }

    pub fn total(mut self) -> Usage {
        self.own += self.tasks;
        self.own
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_token_has_its_price_and_a_long_request_has_higher_ones() {
        let long_context = Some(LongContext { above_tokens: 1_000_000, input: 4.0, output: 15.0 });
        let prices = Prices {
            input: 2.0,
            output: 10.0,
            cached_input: Some(0.2),
            cache_write: Some(2.5),
            long_context,
        };
        let usage = Usage {
            cached_input_tokens: 500_000,
            cache_write_tokens: 400_000,
            ..Usage::new(1_000_000, 100_000)
        };
        assert_eq!(prices.cost_of(&usage), 2.3);
        assert_eq!(prices.cost_of(&Usage { input_tokens: 1_900_000, ..usage }), 7.7);
    }

    #[test]
    fn a_sum_says_how_many_tokens_its_cost_leaves_out() {
        let priced = |cost| Usage { cost_usd: Some(cost), ..Usage::new(10, 1) };
        let mut sum = Usage::new(5, 2);
        sum += Usage { estimated: true, ..Usage::new(1, 0) };
        assert_eq!((sum.cost_usd, sum.unpriced_tokens), (None, 0));
        sum += priced(0.1);
        sum += priced(0.2);
        assert_eq!(
            sum,
            Usage { cost_usd: Some(0.3), unpriced_tokens: 8, estimated: true, ..Usage::new(26, 4) }
        );
    }
}
