//! Checks the age of the last backup.

use super::{Finding, Status};

const HOUR_SECONDS: u64 = 60 * 60;
/// A daily backup may be two hours late. The alert `EverturnBackupOld` has the same limit.
const OLD_SECONDS: u64 = 26 * HOUR_SECONDS;

pub(super) fn judge(age_seconds: Option<u64>) -> Finding {
    let Some(age) = age_seconds else {
        let action = "run `everturn backup` on a schedule; in the chart, set backup.enabled";
        return Finding::new("backup", Status::Warning, "this installation has never been backed up", action);
    };
    let detail = format!("the last one began {} h {} min ago", age / HOUR_SECONDS, age / 60 % 60);
    if age > OLD_SECONDS {
        let action = "read the log of the last `everturn backup`, mend the cause, and run one now";
        return Finding::new("backup", Status::Warning, detail, action);
    }
    Finding::ok("backup", detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_that_is_missing_or_old_is_a_warning() {
        let warns = |age| judge(age).status == Status::Warning;
        assert_eq!(
            [None, Some(0), Some(OLD_SECONDS), Some(OLD_SECONDS + 1)].map(warns),
            [true, false, false, true]
        );
    }
}
