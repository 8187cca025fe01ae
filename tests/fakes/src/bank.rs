//! A bank that pays every request it gets. It ignores idempotency keys, so a repeat pays twice.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{Json, Router, routing::post};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{net::TcpListener, task::JoinHandle};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payment {
    pub cents: u32,
    /// The body of the answer.
    pub receipt: String,
}

#[derive(Deserialize)]
struct Order {
    cents: u32,
}

/// The server listens until this value is dropped.
pub struct FakeBank {
    url: String,
    payments: Arc<Mutex<Vec<Payment>>>,
    server: JoinHandle<()>,
}

impl FakeBank {
    /// Starts a bank that pays as soon as a request arrives, and answers after `delay`.
    pub async fn start_on(ip: IpAddr, delay: Duration) -> Self {
        let listener = TcpListener::bind((ip, 0)).await.expect("a port is free");
        let url = format!("http://{}/", listener.local_addr().expect("a bound socket has an address"));
        let payments = Arc::new(Mutex::new(Vec::new()));
        let ledger = payments.clone();
        let pay = move |Json(Order { cents })| {
            let mut ledger = ledger.lock();
            let receipt = format!("receipt-{}", ledger.len());
            ledger.push(Payment { cents, receipt: receipt.clone() });
            async move {
                tokio::time::sleep(delay).await;
                receipt
            }
        };
        let router = Router::new().route("/", post(pay));
        let server = tokio::spawn(async { axum::serve(listener, router).await.expect("serving never ends") });
        Self { url, payments, server }
    }

    /// Returns the address that takes a POST of `{"cents"}`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns every payment so far, oldest first.
    pub fn payments(&self) -> Vec<Payment> {
        self.payments.lock().clone()
    }
}

impl Drop for FakeBank {
    fn drop(&mut self) {
        self.server.abort();
    }
}
