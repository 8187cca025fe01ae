pub mod api;
pub mod brokers;
pub mod identity;
pub mod installation;
pub mod program;
pub mod python;
pub mod relay;
pub mod wiretap;
pub mod worker;

use std::time::Duration;

/// Waits for a condition, with a bound that only a hang can reach.
pub async fn until<T>(what: &str, check: impl AsyncFn() -> Option<T>) -> T {
    let waiting = async {
        loop {
            if let Some(found) = check().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), waiting)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
