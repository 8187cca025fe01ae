use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use everturn_processor::{Domain, Failure};
use refunds::{Bank, Refund, Refunds};

/// POSTs `{"cents"}` to `BANK_URL`, and takes the answer's body as the receipt.
struct HttpBank {
    http: reqwest::Client,
    url: String,
}

impl HttpBank {
    fn from_environment() -> anyhow::Result<Self> {
        let url = std::env::var("BANK_URL").context("set BANK_URL")?;
        Ok(Self { http: everturn_http::client_builder().timeout(Duration::from_secs(60)).build()?, url })
    }
}

impl Bank for HttpBank {
    async fn pay(&self, key: &str, cents: u32) -> Result<String, Failure> {
        let request = self.http.post(&self.url).header("Idempotency-Key", key).json(&Refund { cents });
        let receipt = async { request.send().await?.error_for_status()?.text().await };
        receipt.await.map_err(|error| match error.status() {
            None if error.is_connect() => Failure::transient("bank_unreachable", error),
            Some(status) if status.is_client_error() => Failure::permanent("bank_refused", error),
            // The request went out, so the money may have moved.
            _ => Failure::unknown("bank_silent", error),
        })
    }
}

fn main() -> ExitCode {
    match HttpBank::from_environment() {
        Ok(bank) => everturn_service::serve(Domain::new("shop").with(Refunds(bank))),
        Err(error) => everturn_service::report(Err(error)),
    }
}
