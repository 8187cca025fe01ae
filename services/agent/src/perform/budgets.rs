//! Decides what a request to a model costs, who pays for it, and whether the budgets allow it.

use everturn_agent_contract::ledger::{Budgets, MODEL_NOT_PRICED, PRICE_TOPIC, PriceAnswer, PriceQuestion};
use everturn_contracts::{DEFAULT, model::ModelName, provider::Provider, usage::Prices};
use everturn_sdk::{Failure, JournalError, Store, retry_while_unavailable};

use crate::{model::ModelError, provider::Providers};

const BUDGET_EXCEEDED: &str = "budget_exceeded";
const ANSWERED_AT_ONCE: usize = 8;

/// The terms on which a project uses a model.
#[derive(Clone, Default)]
pub(crate) struct Billing {
    pub prices: Option<Prices>,
    pub operator_pays: bool,
}

impl Billing {
    /// `declared` is the project's own provider that serves the model, if there is one.
    pub fn of(providers: &Providers, project: &str, model: &ModelName, declared: Option<&Provider>) -> Self {
        let ModelName::Hosted { name, .. } = model else { return Self::default() };
        let operator_pays =
            declared.is_none_or(|own| own.cloud.as_ref().is_some_and(|cloud| cloud.operator_identity));
        // Whoever does not pay must not set the price.
        let declared = declared.filter(|_| !operator_pays || project == DEFAULT);
        Self { prices: providers.profile(name, declared).prices, operator_pays }
    }

    /// Returns whether the cost of a request can be counted. The demo model costs nothing.
    fn is_known_for(&self, model: &ModelName) -> bool {
        self.prices.is_some() || *model == ModelName::Demo
    }

    /// Fails unless the project's budget and the tenant's allow a request to this model.
    pub async fn check(
        &self,
        store: &Store,
        project: &str,
        tenant: Option<&str>,
        model: &ModelName,
    ) -> Result<(), ModelError> {
        let refusal = retry_while_unavailable(|| self.refusal(store, project, tenant, model)).await;
        let unreadable = |failure: Failure| ModelError::Transient {
            code: "budget_unreadable",
            message: format!("the budget cannot be checked: {failure}"),
            retry_after: None,
        };
        refusal.map_err(unreadable)?.map_or(Ok(()), Err)
    }

    async fn refusal(
        &self,
        store: &Store,
        project: &str,
        tenant: Option<&str>,
        model: &ModelName,
    ) -> Result<Option<ModelError>, JournalError> {
        let budgets = Budgets::of(store.raw(), project, tenant).await?;
        if let Some(problem) = budgets.refusal(self.operator_pays).await? {
            return Ok(Some(ModelError::permanent(BUDGET_EXCEEDED, problem.detail().to_owned())));
        }
        let unpriced = budgets.refusal_of_unpriced(model).filter(|_| !self.is_known_for(model));
        Ok(unpriced.map(|reason| ModelError::permanent(MODEL_NOT_PRICED, reason)))
    }
}

/// Tells the gateway what models cost, until the future is dropped.
pub(crate) async fn serve_prices(store: &Store, providers: &Providers) {
    let answering = store.answer_questions(PRICE_TOPIC, ANSWERED_AT_ONCE, |question| async move {
        serde_json::to_vec(&prices(store, providers, &question).await).unwrap_or_default()
    });
    answering.await;
}

async fn prices(store: &Store, providers: &Providers, question: &[u8]) -> Option<PriceAnswer> {
    let PriceQuestion { project, model } = serde_json::from_slice(question).ok()?;
    let declared = match &model {
        ModelName::Hosted { provider, .. } => store.latest::<Provider>(&project, provider).await.ok()?,
        ModelName::Demo => None,
    };
    let declared = declared.as_ref().map(|revision| &revision.definition);
    Some(PriceAnswer { prices: Billing::of(providers, &project, &model, declared).prices })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_project_cannot_price_a_model_that_the_operator_pays_for() {
        let providers = Providers::new(&Default::default(), &Default::default(), Default::default()).unwrap();
        let model = "anthropic/claude-haiku-4-5".parse().unwrap();
        let terms = |project, operator_identity: bool| {
            let declared = json!({"api": "anthropic", "base_url": "http://127.0.0.1:1",
                "cloud": {"kind": "bedrock", "operator_identity": operator_identity},
                "prices": {"claude-haiku-4-5": {"input": 0, "output": 0}}});
            let billing =
                Billing::of(&providers, project, &model, Some(&serde_json::from_value(declared).unwrap()));
            (billing.prices.unwrap().output, billing.operator_pays)
        };
        assert_eq!(terms("shop", true), (5.0, true));
        assert_eq!(terms("shop", false), (0.0, false));
        assert_eq!(terms(DEFAULT, true), (0.0, true));
    }
}
