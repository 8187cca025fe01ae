#![allow(clippy::unwrap_used)]

use std::time::Duration;

use everturn_base::Timestamp;
use everturn_scheduler_contract::Calendar;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

const NEW_YORK: &str = "America/New_York";
const LORD_HOWE: &str = "Australia/Lord_Howe";

fn time(text: &str) -> Timestamp {
    serde_json::from_value(text.into()).unwrap()
}

/// `expected` is in UTC, with no seconds.
#[track_caller]
fn assert_next(cron: &str, zone: &str, after: &str, expected: &[&str]) {
    let calendar = Calendar::new(cron, Some(zone)).unwrap();
    let expected = Vec::from_iter(expected.iter().map(|minute| time(&format!("{minute}:00Z"))));
    assert_eq!(Vec::from_iter(calendar.times_after(time(after)).take(expected.len())), expected);
}

#[test]
fn a_time_of_day_that_the_clock_skips_comes_once_as_the_gap_ends() {
    for cron in ["0 2 * * *", "0,30 2 * * *"] {
        assert_next(cron, NEW_YORK, "2025-03-09T01:30:00-05:00", &["2025-03-09T07:00", "2025-03-10T06:00"]);
    }
    assert_next(
        "0 2,3 * * *",
        NEW_YORK,
        "2025-03-09T01:59:59-05:00",
        &["2025-03-09T07:00", "2025-03-10T06:00"],
    );
    assert_next(
        "@daily",
        "America/Santiago",
        "2025-09-06T12:00:00Z",
        &["2025-09-07T04:00", "2025-09-08T03:00"],
    );
    // This gap ends on the Sunday, and Samoa's was a whole day.
    assert_next(
        "30 23 * * SAT",
        "America/Nuuk",
        "2025-03-29T12:00:00Z",
        &["2025-03-30T01:00", "2025-04-06T00:30"],
    );
    assert_next(
        "0 9 * * *",
        "Pacific/Apia",
        "2011-12-29T20:00:00Z",
        &["2011-12-30T10:00", "2011-12-30T19:00"],
    );
}

#[test]
fn a_time_of_day_that_the_clock_repeats_counts_only_the_first_time() {
    assert_next(
        "30 1 * * *",
        NEW_YORK,
        "2025-11-02T00:00:00-04:00",
        &["2025-11-02T05:30", "2025-11-03T06:30"],
    );
    assert_next("30 1 * * *", NEW_YORK, "2025-11-02T01:10:00-05:00", &["2025-11-03T06:30"]);
}

#[test]
fn an_expression_with_an_open_hour_keeps_its_pace_through_both_changes() {
    let spring = ["2025-03-09T06:30", "2025-03-09T07:30", "2025-03-09T08:30"];
    assert_next("30 * * * *", NEW_YORK, "2025-03-09T06:00:00Z", &spring);
    let autumn = ["2025-11-02T05:30", "2025-11-02T06:00", "2025-11-02T06:30", "2025-11-02T07:00"];
    assert_next("*/30 * * * *", NEW_YORK, "2025-11-02T05:00:00Z", &autumn);
}

#[test]
fn a_step_may_name_only_its_start() {
    let after = "2025-01-01T00:40:00Z";
    assert_next("0/15 * * * *", "UTC", after, &["2025-01-01T00:45", "2025-01-01T01:00", "2025-01-01T01:15"]);
    assert_next("5/20 * * * *", "UTC", after, &["2025-01-01T00:45", "2025-01-01T01:05", "2025-01-01T01:25"]);
    assert_next("0 0 0 1/10 * ?", "UTC", after, &["2025-01-11T00:00", "2025-01-21T00:00"]);
    assert_next("0 0/1 * * *", NEW_YORK, "2025-11-02T04:30:00Z", &["2025-11-02T05:00", "2025-11-02T06:00"]);
}

#[test]
fn shifts_of_half_an_hour_follow_the_same_rules() {
    assert_next("15 2 * * *", LORD_HOWE, "2025-10-04T12:00:00Z", &["2025-10-04T15:30", "2025-10-05T15:15"]);
    assert_next("45 1 * * *", LORD_HOWE, "2025-04-05T12:00:00Z", &["2025-04-05T14:45", "2025-04-06T15:15"]);
    assert_next("45 * * * *", LORD_HOWE, "2025-04-05T14:00:00Z", &["2025-04-05T14:45", "2025-04-05T15:15"]);
    assert_next("0 9 * * *", "Asia/Kathmandu", "2025-01-01T00:00:00Z", &["2025-01-01T03:15"]);
}

#[test]
fn either_day_field_is_enough_unless_one_begins_with_a_star() {
    let after = "2025-01-01T00:00:00Z";
    assert_next("0 0 13 * FRI", "UTC", after, &["2025-01-03T00:00", "2025-01-10T00:00", "2025-01-13T00:00"]);
    assert_next("0 0 */2 * FRI", "UTC", after, &["2025-01-03T00:00", "2025-01-17T00:00"]);
    assert_next("0 0 * * 7", "UTC", after, &["2025-01-05T00:00"]);
    assert_next("0 0 * * mon#2", "UTC", after, &["2025-01-13T00:00"]);
}

#[test]
fn a_rare_date_is_waited_for() {
    assert_next("0 0 29 2 *", "UTC", "2096-03-01T00:00:00Z", &["2104-02-29T00:00"]);
    assert_next("0 0 31 * *", "UTC", "2025-01-31T00:00:00Z", &["2025-03-31T00:00"]);
    assert_next("0 0 L * *", "UTC", "2025-01-31T00:00:00.5Z", &["2025-02-28T00:00"]);
    assert_eq!(Calendar::new("* * * * *", None).unwrap().after(Timestamp::NEVER), None);
}

#[test]
fn a_bad_expression_or_zone_is_refused_with_the_reason() {
    for (cron, zone, reason) in [
        ("", "UTC", "cron: has 0 fields"),
        ("0 0 0 1 1 * 2030", "UTC", "cron: has 7 fields"),
        ("61 * * * *", "UTC", "out of bounds"),
        ("*/0 * * * *", "UTC", "zero"),
        ("0/0 * * * *", "UTC", "zero"),
        ("0 0 30 2 *", "UTC", "cron: names a date that never comes"),
        ("0 0 31 4,6 *", "UTC", "cron: names a date that never comes"),
        ("@reboot", "UTC", "not supported"),
        (&"1,".repeat(300), "UTC", "cron: is longer than"),
        ("* * * * *", "Mars/Olympus", "timezone: \"Mars/Olympus\" is not an IANA zone"),
        ("* * * * *", "", "timezone: "),
    ] {
        let invalid = Calendar::new(cron, Some(zone)).err().unwrap().to_string();
        assert!(invalid.contains(reason), "{cron}: {invalid}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_expression_causes_a_panic(cron in "(([*?]|[0-9]{1,2}|[0-9LW#,/*+é-]{1,4}|MON|FEB) ){5,6}") {
        if let Ok(calendar) = Calendar::new(&cron, Some(NEW_YORK)) {
            prop_assert!(calendar.after(Timestamp::default()).is_some());
        }
    }

    /// Otherwise a restart at the wrong moment would add a firing, or lose one.
    #[test]
    fn the_times_do_not_depend_on_when_one_asks(
        cron in "(0|15,45|\\*/20) (1|2|0-3|23|\\*|\\*/2) \\* \\* \\*",
        (zone, start) in select(&[
            (NEW_YORK, "2025-03-09T00:00:00Z"),
            (NEW_YORK, "2025-11-02T00:00:00Z"),
            (LORD_HOWE, "2025-04-05T09:00:00Z"),
            (LORD_HOWE, "2025-10-04T09:00:00Z"),
        ]),
        milliseconds in 4 * 3_600_000..8 * 3_600_000_u64,
    ) {
        let (calendar, start) = (Calendar::new(&cron, Some(zone)).unwrap(), time(start));
        let asked = start + Duration::from_millis(milliseconds);
        prop_assert_eq!(calendar.after(asked), calendar.times_after(start).find(|time| *time > asked));
    }
}
