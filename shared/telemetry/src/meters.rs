//! What each metric means, and rendering them for Prometheus.

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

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
    ("everturn_memory_budget_bytes", "The memory that this process may use"),
    ("everturn_memory_capacity_bytes", "The part of the budget that a pool has"),
    ("everturn_memory_held_bytes", "The bytes that are taken from a pool"),
    ("everturn_memory_waiting", "Work that waits for room in a pool"),
    ("everturn_broker_connected", "1 while the broker connection is up"),
    (
        "everturn_last_backup_timestamp_seconds",
        "When the last whole backup began, or 0 if there has been none",
    ),
    ("everturn_journal_damaged", "1 once this process knows that the broker has lost data"),
    ("everturn_log_replicas_missing", "A log's replicas that are down or behind"),
    ("everturn_storage_used_ratio", "The used share of a log's storage; new work is refused from 0.9"),
];
const COUNTERS: &[(&str, &str)] = &[
    ("everturn_attempts_total", "Attempts started"),
    ("everturn_commits_total", "Commits written"),
    ("everturn_uncertain_outcomes_total", "Requests settled as uncertain"),
    ("everturn_fenced_writes_total", "Appends refused because a later owner has the stream"),
    ("everturn_takeovers_total", "Partitions taken from a dead worker"),
    ("everturn_expulsions_total", "Times that this worker found itself marked dead"),
    ("everturn_events_skipped_total", "Events that a reducer passed over"),
];
const HISTOGRAMS: &[(&str, &str)] = &[
    ("everturn_append_duration_seconds", "From asking for an append to its verdict"),
    (TOKEN_USAGE, "The tokens of one request to a model"),
    ("gen_ai_client_operation_duration_seconds", "From a request to a model to the end of its reply"),
    ("gen_ai_client_operation_time_to_first_chunk_seconds", "From a request to a model to its first output"),
    ("gen_ai_invoke_agent_duration_seconds", "From a message to the end of its turn"),
    ("gen_ai_execute_tool_duration_seconds", "One attempt at a tool call"),
];
const TOKEN_USAGE: &str = "gen_ai_client_token_usage";
/// The buckets range from an append on a fast disk to a model that thinks for a long time.
const BUCKET_SECONDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];

/// The meaning of a metric that is not the runtime's own.
pub struct Metric {
    name: &'static str,
    help: &'static str,
    describe: fn(&'static str, &'static str),
}

impl Metric {
    /// Describes a count that only grows.
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self { name, help, describe: |name, help| metrics::describe_counter!(name, help) }
    }

    /// Describes a value that rises and falls.
    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { name, help, describe: |name, help| metrics::describe_gauge!(name, help) }
    }

    /// Describes a distribution of durations, in seconds.
    pub const fn histogram(name: &'static str, help: &'static str) -> Self {
        Self { name, help, describe: |name, help| metrics::describe_histogram!(name, help) }
    }
}

/// The metrics of one crate, which it registers with `inventory::submit!`.
pub struct MetricList(pub &'static [Metric]);

inventory::collect!(MetricList);

#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    pub(crate) fn install() -> anyhow::Result<Self> {
        // The GenAI conventions advise these buckets. Their durations end at 82 s, and a turn may take far longer.
        let tokens = Vec::from_iter((0..14).map(|step| 4_f64.powi(step)));
        let seconds = Vec::from_iter((0..18).map(|step| 2_f64.powi(step) / 100.0));
        let handle = PrometheusBuilder::new()
            .set_buckets(&BUCKET_SECONDS)?
            .set_buckets_for_metric(Matcher::Full(TOKEN_USAGE.to_owned()), &tokens)?
            .set_buckets_for_metric(Matcher::Prefix("gen_ai_".to_owned()), &seconds)?
            .install_recorder()?;
        GAUGES.iter().for_each(|(name, help)| metrics::describe_gauge!(*name, *help));
        COUNTERS.iter().for_each(|(name, help)| metrics::describe_counter!(*name, *help));
        HISTOGRAMS.iter().for_each(|(name, help)| metrics::describe_histogram!(*name, *help));
        for metric in inventory::iter::<MetricList>.into_iter().flat_map(|list| list.0) {
            (metric.describe)(metric.name, metric.help);
        }
        Ok(Self(handle))
    }

    /// Returns the metrics in Prometheus's text format.
    pub fn render(&self) -> String {
        self.0.render()
    }

    /// Sorts histograms' samples into their buckets. Until then each sample takes memory.
    pub fn compact(&self) {
        self.0.run_upkeep();
    }
}
