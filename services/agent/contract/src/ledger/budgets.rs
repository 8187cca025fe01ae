//! Compares what a project and a tenant have spent this month with what they may spend.

use std::time::Duration;

use everturn_base::Invalid;
use everturn_contracts::{DEFAULT, agent::Agent, model::ModelName, tenant::Tenant, usage::Prices};
use everturn_descriptor::{
    api::{self, Code, Problem, RaisedBy},
    project_limits,
};
use everturn_journal::{Error, Journal, Result};
use serde::{Deserialize, Serialize};

use super::{Ledger, rows::TableName, runs::despite_merges};
use crate::limits;

/// The code of a model call that is under a budget, and whose cost could not be counted.
pub const MODEL_NOT_PRICED: &str = "model_not_priced";
/// The agent domain answers a [`PriceQuestion`] on this topic with a [`PriceAnswer`].
pub const PRICE_TOPIC: &str = "model-price";
const PRICE_ANSWER_TIME: Duration = Duration::from_secs(2);
const PROJECT_LIMIT: &str = "limits.monthly_budget_usd";

/// Asks for the prices of a model. Only the agent domain has the operator's model table.
#[derive(Serialize, Deserialize)]
pub struct PriceQuestion {
    pub project: String,
    pub model: ModelName,
}

#[derive(Serialize, Deserialize)]
pub struct PriceAnswer {
    pub prices: Option<Prices>,
}

impl PriceQuestion {
    /// Returns the agent domain's answer, if one comes in time.
    pub async fn ask(&self, journal: &Journal) -> Option<PriceAnswer> {
        let asking = journal.ask(PRICE_TOPIC, serde_json::to_vec(self).ok()?);
        serde_json::from_slice(&tokio::time::timeout(PRICE_ANSWER_TIME, asking).await.ok()?.ok()??).ok()
    }
}

/// The budgets that have been set for a project, and for one of its tenants.
pub struct Budgets<'a> {
    journal: &'a Journal,
    project: &'a str,
    project_usd: Option<f64>,
    tenant: Option<(&'a str, f64)>,
}

impl<'a> Budgets<'a> {
    /// Returns the budgets in force. It asks the broker only if they have changed.
    pub async fn of(journal: &'a Journal, project: &'a str, tenant: Option<&'a str>) -> Result<Self> {
        let project_usd = project_limits(journal, project).await?.monthly_budget_usd;
        let tenant_usd = match tenant {
            None => None,
            Some(tenant) => match journal.cached_definition::<Tenant>(project, tenant).await {
                // No tenant can be declared under such a name.
                Err(Error::Invalid(_)) => None,
                found => found?.and_then(|revision| revision.definition.monthly_budget_usd),
            },
        };
        Ok(Self { journal, project, project_usd, tenant: tenant.zip(tenant_usd) })
    }

    /// Returns the reason to refuse a model that has no price, if a budget has been set.
    pub fn refusal_of_unpriced(&self, model: &ModelName) -> Option<String> {
        let owner = self.project_usd.map(|_| "project").or(self.tenant.map(|_| "tenant"))?;
        Some(format!(
            "the {owner} has a budget in money, and the model {model} has no price; give it one in the \
             provider's `prices` or in the operator's model table"
        ))
    }

    /// Returns the reason to refuse more spending, if a budget is used up. The default budget applies only if
    /// `operator_pays`. The reason names no sum, because a chat token may see it.
    pub async fn refusal(&self, operator_pays: bool) -> Result<Option<Problem>> {
        let has_default = operator_pays && self.project_usd.is_none() && self.project != DEFAULT;
        if !has_default && self.project_usd.is_none() && self.tenant.is_none() {
            return Ok(None);
        }
        let ledger = Ledger::of(self.journal, self.project)?;
        despite_merges(|| self.compare(&ledger, has_default)).await
    }

    async fn compare(&self, ledger: &Ledger, has_default: bool) -> Result<Option<Problem>> {
        let over = |limit, raised_by, budget: &str| {
            let met = format!("{budget} is used up for this month");
            Ok(Some(Problem::over_limit(Code::BUDGET_EXCEEDED, limit, raised_by, met)))
        };
        let month = ledger.this_month().await?;
        let spent = ledger.sum(&month, TableName::Project, &[]).await?;
        if self.project_usd.is_some_and(|usd| spent.cost_usd() >= usd) {
            return over(PROJECT_LIMIT, RaisedBy::Root, "the project's budget");
        }
        let assumed_usd = spent.operator_unpriced_tokens as f64 * f64::from(limits::ASSUMED_PRICE_USD) / 1e6;
        if has_default
            && spent.operator_cost_usd() + assumed_usd >= f64::from(limits::DEFAULT_MONTHLY_BUDGET_USD)
        {
            let assumption =
                if assumed_usd > 0.0 { ", which assumes a price for those that have none," } else { "" };
            let budget = format!("the project's default budget for the operator's models{assumption}");
            return over(PROJECT_LIMIT, RaisedBy::Root, &budget);
        }
        if let Some((tenant, usd)) = self.tenant
            && ledger.sum(&month, TableName::Tenants, &[tenant.to_owned()]).await?.cost_usd() >= usd
        {
            return over("monthly_budget_usd", RaisedBy::Admin, "the tenant's budget");
        }
        Ok(None)
    }
}

/// Refuses a message with 402 if a budget that has been set is used up. The default budget is left to the model call,
/// since only that knows whose provider answers.
pub async fn admit_message(journal: &Journal, project: &str, tenant: Option<&str>) -> api::Result<()> {
    Budgets::of(journal, project, tenant).await?.refusal(false).await?.map_or(Ok(()), Err)
}

/// Refuses an agent whose model has no price, in a project that has a budget. If no worker says so in time, the agent
/// is accepted, and its calls are refused.
pub(crate) async fn check_prices(journal: &Journal, project: &str, agent: &Agent) -> api::Result<()> {
    let budgets = Budgets::of(journal, project, None).await?;
    let mut models = Vec::from_iter(agent.model.iter().map(|model| ("model".to_owned(), model)));
    models.extend(
        (0..).zip(&agent.fallback_models).map(|(at, model)| (format!("fallback_models[{at}]"), model)),
    );
    for (field, model) in models {
        let Some(refusal) = budgets.refusal_of_unpriced(model) else { break };
        let question = PriceQuestion { project: project.to_owned(), model: model.clone() };
        let Some(answer) = question.ask(journal).await else { break };
        if answer.prices.is_none() && *model != ModelName::Demo {
            return Err(Invalid::new(field, format!("cannot be used: {refusal}")).into());
        }
    }
    Ok(())
}
