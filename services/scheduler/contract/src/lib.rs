//! When a schedule is due, and what became of its firings. The scheduler and the gateway share this reading.

use everturn_descriptor::{Descriptor, Metric, register, resource::ResourceKind};

mod api;
mod calendar;
mod check;
pub mod limits;
mod progress;
pub mod schedule;
mod timetable;
mod timing;

pub use calendar::Calendar;
pub use check::check;
pub use progress::Progress;
pub use timetable::{Current, Open, Timetable};
pub use timing::Timing;

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor {
    resources: &[ResourceKind::of::<api::Schedules>()],
    tool_sets: &[schedule::TOOLS],
    needed_by: &[schedule::KIND],
    bookkeeping: &["schedule/"],
    metrics: &[
        Metric::counter(
            "everturn_firings_skipped_total",
            "Firings of schedules that would have overlapped the last",
        ),
        Metric::counter("everturn_firings_missed_total", "Due times that a late firing stood for"),
        Metric::histogram(
            "everturn_firing_lateness_seconds",
            "From a schedule's due time to its message or script",
        ),
    ],
    ..Descriptor::new("scheduler")
};
register!(DESCRIPTOR);
