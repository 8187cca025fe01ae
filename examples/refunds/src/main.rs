use everturn_sdk::prelude::*;

const BANK: http::Peer = http::Peer {
    name: "the bank",
    not_sent: "bank_unreachable",
    interrupted: "bank_silent",
    timed_out: "bank_silent",
};
const LIMITS: http::Limits = http::Limits { time: Duration::from_secs(60), body_bytes: 64 * 1024 };

/// POSTs `{"cents"}` to `BANK_URL`, and takes the answer's body as the receipt.
struct HttpBank {
    client: http::Client,
    url: http::Url,
}

impl HttpBank {
    fn from_environment() -> Result<Self, Box<dyn std::error::Error>> {
        let url = std::env::var("BANK_URL").ok().and_then(|url| url.parse().ok());
        Ok(Self { url: url.ok_or("set BANK_URL to the bank's address")?, client: http::Client::network()? })
    }

    async fn post(&self, key: &str, cents: u32) -> Result<http::Response, http::SendError> {
        let request =
            http::Request::new(http::Method::POST, self.url.clone()).header("Idempotency-Key", key)?;
        self.client.send(request.json(&json!({"cents": cents})), LIMITS).await
    }
}

impl refunds::Bank for HttpBank {
    async fn pay(&self, key: &str, cents: u32) -> Result<String, Failure> {
        // A request that was not sent is a transient failure, and one that may have arrived is unknown.
        let response = self.post(key, cents).await.map_err(|error| error.into_failure(&BANK))?;
        match response.status {
            status if status.is_success() => Ok(String::from_utf8_lossy(&response.body).into_owned()),
            status if status.is_client_error() => Err(Failure::permanent("bank_refused", status)),
            // The bank had the request, so the money may have moved.
            status => Err(Failure::unknown("bank_failed", status)),
        }
    }
}

fn main() -> ExitCode {
    match HttpBank::from_environment() {
        Ok(bank) => serve(Domain::new("shop").with(refunds::Refunds(bank))),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
