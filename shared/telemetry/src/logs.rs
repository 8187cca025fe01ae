//! Writes log lines, as text or as JSON with trace ids.

use std::{fmt, io::IsTerminal, path::Path};

use opentelemetry::{Context, trace::TraceContextExt};
use serde_json::{Map, Value};
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{FilterExt, filter_fn},
    fmt::{
        FmtContext, FormatEvent, FormatFields,
        format::Writer,
        time::{FormatTime, SystemTime},
    },
    registry::LookupSpan,
};

use crate::settings::variable;

pub(crate) fn layer<S>(is_json: bool, default_filter: &str) -> impl Layer<S> + use<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let layer = if is_json {
        layer.event_format(Json).boxed()
    } else {
        layer.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    let levels = variable("RUST_LOG").unwrap_or_else(|| default_filter.to_owned());
    // Formatting every span's fields, in case a line is logged inside it, would cost more than the span.
    let is_wanted = filter_fn(|meta| !meta.is_span() && is_own_code(meta.target(), meta.file()));
    layer.with_filter(is_wanted.and(EnvFilter::new(levels)))
}

/// Returns whether a line comes from Everturn, or from the workspace of a program that is built on it.
///
/// Dependencies log messages, headers and tokens, some of them even as warnings, so none is heard at any level. A list
/// of them would miss the next one. Cargo gives only a workspace's own files relative paths. Where a build has rewritten
/// paths, a dependency's still has a folder that ends with its version.
fn is_own_code(target: &str, file: Option<&str>) -> bool {
    let has_version = |folder: &str| {
        folder
            .split('-')
            .skip(1)
            .any(|part| part.contains('.') && part.starts_with(|it: char| it.is_ascii_digit()))
    };
    let is_in_workspace =
        |file: &str| Path::new(file).is_relative() && !file.split('/').rev().skip(1).any(has_version);
    target.starts_with("everturn") || file.is_some_and(is_in_workspace)
}

struct Json;

impl<S, N> FormatEvent<S, N> for Json
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (mut line, mut time) = (Line::default(), String::new());
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        line.put("time", time);
        line.put("level", event.metadata().level().as_str().to_lowercase());
        line.put("target", event.metadata().target());
        event.record(&mut line);
        let span = Context::map_current(|context| context.span().span_context().clone());
        if span.is_valid() {
            line.put("trace_id", span.trace_id().to_string());
            line.put("span_id", span.span_id().to_string());
        }
        writeln!(writer, "{}", Value::Object(line.0))
    }
}

#[derive(Default)]
struct Line(Map<String, Value>);

impl Line {
    fn put(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.put(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.put(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.put(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.put(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.put(field.name(), value);
    }
}

#[cfg(test)]
mod tests {
    use super::is_own_code;

    #[test]
    fn only_everturn_and_the_programs_own_workspace_are_heard() {
        assert!(is_own_code("everturn_journal::fold", Some("/git/everturn/shared/journal/src/fold.rs")));
        assert!(is_own_code("refunds", Some("src/main.rs")));
        assert!(is_own_code("sms_worker", Some("crates/sms-worker/src/main.rs")));
        for file in
            [Some("/registry/src/h2-0.4.1/src/lib.rs"), Some("async-nats-0.50.0-rc.1/src/lib.rs"), None]
        {
            assert!(!is_own_code("dependency", file), "{file:?}");
        }
    }
}
