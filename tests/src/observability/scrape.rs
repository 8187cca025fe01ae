//! Reads a process's `/metrics`, as Prometheus does.

use crate::support::{program::Program, until};

pub async fn scrape(program: &Program) -> String {
    let url = format!("http://{}/metrics", program.word_after("serving probes address=").await);
    let http = everturn_http::client_builder().no_proxy().build().unwrap();
    http.get(url).send().await.unwrap().text().await.unwrap()
}

/// Returns the sum of the series that match a query, which is a name followed by labels, such as `name type="input"`.
pub fn value(page: &str, query: &str) -> f64 {
    sum(page, query).unwrap_or_else(|| panic!("no {query} in:\n{page}"))
}

fn sum(page: &str, query: &str) -> Option<f64> {
    let mut words = query.split(' ');
    let name = format!("everturn_{}", words.next().unwrap());
    let is_asked = |line: &&str| {
        line.split(['{', ' ']).next() == Some(&name) && words.clone().all(|label| line.contains(label))
    };
    let values =
        page.lines().filter(is_asked).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    values.reduce(|sum, value| sum + value)
}

/// Waits until the series exists and its value is as wanted, and returns that page.
pub async fn shows(program: &Program, query: &str, is_wanted: impl Fn(f64) -> bool) -> String {
    until(query, async || Some(scrape(program).await).filter(|page| sum(page, query).is_some_and(&is_wanted)))
        .await
}
