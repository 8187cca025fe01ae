//! What each metric means, and rendering them for Prometheus.

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

const GAUGES: &[(&str, &str)] = &[
    ("everturn_attempts_running", "Attempts under way"),
    ("everturn_attempts_queued", "Streams that wait for room in memory or for room to start an attempt"),
    ("everturn_streams_awake", "Streams in memory"),
    ("everturn_feed_lag_seconds", "How late commits are being processed"),
    ("everturn_open_obligations", "Requests with no outcome yet, also in sleeping streams"),
    (
        "everturn_oldest_open_obligation_age_seconds",
        "How long the oldest open request has been worked on, leaving out those that wait for a person, a timer or a callback",
    ),
    ("everturn_stopped_streams", "Streams stopped by a failure, a newer format or a runaway"),
    ("everturn_partitions_owned", "Partitions that this worker owns"),
    ("everturn_partitions", "Partitions in the installation"),
    ("everturn_broker_connected", "1 while the broker connection is up"),
    ("everturn_storage_used_ratio", "The used share of a log's storage; new work is refused from 0.9"),
];
const COUNTERS: &[(&str, &str)] = &[
    ("everturn_attempts_total", "Attempts started"),
    ("everturn_commits_total", "Commits written"),
    ("everturn_uncertain_outcomes_total", "Requests settled as uncertain"),
    ("everturn_uncertain_calls_total", "Tool calls whose outcome nobody knows"),
    ("everturn_fenced_writes_total", "Appends refused because a later owner has the stream"),
    ("everturn_takeovers_total", "Partitions taken from a dead worker"),
    ("everturn_expulsions_total", "Times that this worker found itself marked dead"),
    ("everturn_events_skipped_total", "Events that a reducer passed over"),
    ("everturn_model_calls_total", "Requests to models, by how they ended"),
    ("everturn_model_tokens_total", "Tokens as the provider counted them"),
    ("everturn_firings_skipped_total", "Firings of schedules that would have overlapped the last"),
    ("everturn_firings_missed_total", "Due times that a late firing stood for"),
    ("everturn_http_requests_total", "Requests that the gateway answered"),
];
const HISTOGRAMS: &[(&str, &str)] = &[
    ("everturn_append_duration_seconds", "From asking for an append to its verdict"),
    ("everturn_model_time_to_first_token_seconds", "From sending a request to a model to its first output"),
    ("everturn_firing_lateness_seconds", "From a schedule's due time to its message or script"),
    ("everturn_http_request_duration_seconds", "From a request to the head of its response"),
];
/// From an append on a fast disk to a model that thinks for long.
const BUCKET_SECONDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];

#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    pub(crate) fn install() -> anyhow::Result<Self> {
        let handle = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS)?.install_recorder()?;
        GAUGES.iter().for_each(|(name, help)| metrics::describe_gauge!(*name, *help));
        COUNTERS.iter().for_each(|(name, help)| metrics::describe_counter!(*name, *help));
        HISTOGRAMS.iter().for_each(|(name, help)| metrics::describe_histogram!(*name, *help));
        Ok(Self(handle))
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> String {
        self.0.render()
    }

    /// Sorts histograms' samples into their buckets. Until then each sample takes memory.
    pub fn compact(&self) {
        self.0.run_upkeep();
    }
}
