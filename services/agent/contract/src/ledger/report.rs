//! Answers questions about usage, a page of groups at a time.

use std::{collections::BTreeMap, ops::ControlFlow, time::Duration};

use everturn_base::{Invalid, check_id};
use everturn_journal::Result;
use jiff::{ToSpan, civil::Date};

use super::{
    Ledger, day_of, month_of,
    rows::{Counts, Dimension, Key, TableName, Values},
    runs::{despite_merges, scan_rows},
};
use crate::limits;

/// Asks for the usage of some days, in groups.
#[derive(Clone, Debug, Default)]
pub struct Question {
    pub group_by: Vec<Dimension>,
    /// The first day, such as `2027-01-01`. The default is the first of the last day's month.
    pub from: Option<String>,
    /// The last day. The default is today.
    pub to: Option<String>,
    pub tenant: Option<String>,
    pub user: Option<String>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    pub limit: usize,
}

/// One page of groups.
#[derive(Debug, PartialEq)]
pub struct Report {
    pub groups: Vec<Group>,
    pub next: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Group {
    values: Values,
    pub counts: Counts,
}

impl Group {
    /// Returns `None` if the usage has no such value, or was not grouped by it.
    pub fn value(&self, dimension: Dimension) -> Option<&str> {
        Some(self.values[dimension as usize].as_str()).filter(|value| !value.is_empty())
    }
}

/// Says which rows answer a question.
struct Search<'a> {
    question: &'a Question,
    table: TableName,
    prefix: Key,
    /// This is the column after the prefix, if the groups are sorted by it too. It lets a page skip the rows of
    /// other pages.
    leading: Option<Dimension>,
    days: [String; 2],
    months: Vec<String>,
    after: Option<Values>,
}

impl Ledger {
    pub async fn report(&self, question: &Question) -> Result<Report> {
        let search = Search::new(question, &day_of(self.stream.journal().host().now()))?;
        let mut groups = despite_merges(|| self.groups(&search)).await?;
        let has_more = groups.len() > question.limit && groups.pop_last().is_some();
        let last = groups.keys().next_back().filter(|_| has_more);
        let next = last.map(|last| hex::encode(last.join("\n")));
        Ok(Report {
            groups: groups.into_iter().map(|(values, counts)| Group { values, counts }).collect(),
            next,
        })
    }

    async fn groups(&self, search: &Search<'_>) -> Result<BTreeMap<Values, Counts>> {
        let (mut groups, mut start) = (BTreeMap::new(), search.prefix.clone());
        start.extend(search.leading.zip(search.after.as_ref()).map(|(at, after)| after[at as usize].clone()));
        let mut visit = |key: &Key, counts| search.take(key, counts, &mut groups);
        for month in &search.months {
            let month = self.month(month, Duration::ZERO).await?;
            let table = month.table(search.table);
            let _whole_or_not = scan_rows(&table.recent, &start, &mut visit);
            for run in &table.runs {
                self.scan_run(&month, run, &start, &mut visit).await?;
            }
        }
        Ok(groups)
    }
}

impl<'a> Search<'a> {
    fn new(question: &'a Question, today: &str) -> std::result::Result<Self, Invalid> {
        let Question { group_by, tenant, user, .. } = question;
        for (field, id) in [("tenant", tenant), ("user", user)] {
            id.as_ref().map_or(Ok(()), |id| check_id(field, id))?;
        }
        let (table, prefix) = match (user, tenant) {
            (Some(_), _) => (TableName::Users, [user, tenant]),
            (None, Some(_)) if group_by.contains(&Dimension::User) => {
                (TableName::UsersByTenant, [tenant, user])
            }
            (None, None) if group_by.contains(&Dimension::User) => (TableName::Users, [user, tenant]),
            (None, None) if !group_by.contains(&Dimension::Tenant) => (TableName::Project, [tenant, user]),
            (None, _) => (TableName::Tenants, [tenant, user]),
        };
        let prefix = Key::from_iter(prefix.into_iter().flatten().cloned());
        let leading = table.columns().get(prefix.len()).copied().filter(|column| group_by.contains(column));

        let to = parse_day("to", question.to.as_deref().unwrap_or(today))?;
        let from =
            question.from.as_deref().map_or(Ok(to.first_of_month()), |from| parse_day("from", from))?;
        let firsts = from.first_of_month().series(1.month()).take_while(|first| *first <= to);
        let months = Vec::from_iter(
            firsts.take(limits::USAGE_MONTHS + 1).map(|first| month_of(&first.to_string()).to_owned()),
        );
        if from > to {
            return Err(Invalid::new("from", format!("is after the last day, {to}")));
        }
        if months.len() > limits::USAGE_MONTHS {
            return Err(Invalid::new(
                "from",
                format!("may reach back {} months at most", limits::USAGE_MONTHS),
            ));
        }
        let after = question.cursor.as_deref().map(parse_cursor).transpose()?;
        Ok(Self { question, table, prefix, leading, days: [from.to_string(), to.to_string()], months, after })
    }

    /// Adds a row to its group, and keeps one group more than a page holds.
    fn take(&self, key: &Key, counts: Counts, groups: &mut BTreeMap<Values, Counts>) -> ControlFlow<()> {
        let (mut values, mut is_in_range) = (Values::default(), true);
        for (column, value) in self.table.columns().iter().zip(key) {
            if *column == Dimension::Day {
                is_in_range = (&self.days[0]..=&self.days[1]).contains(&value);
            }
            if self.question.group_by.contains(column) {
                values[*column as usize].clone_from(value);
            }
        }
        let last = groups.keys().next_back().filter(|_| groups.len() > self.question.limit);
        let is_past_page =
            self.leading.zip(last).is_some_and(|(at, last)| values[at as usize] > last[at as usize]);
        if is_past_page || !key.starts_with(&self.prefix) {
            return ControlFlow::Break(());
        }
        if is_in_range && self.after.as_ref().is_none_or(|after| values > *after) {
            *groups.entry(values).or_default() += counts;
            if groups.len() > self.question.limit + 1 {
                groups.pop_last();
            }
        }
        ControlFlow::Continue(())
    }
}

fn parse_day(field: &str, text: &str) -> std::result::Result<Date, Invalid> {
    let day = text.parse::<Date>().ok().filter(|day| day.year() >= 0 && day.to_string() == text);
    day.ok_or_else(|| Invalid::new(field, "must be a day such as 2027-01-31"))
}

/// A cursor holds the last group's values, one a line, since no id holds a line break.
fn parse_cursor(cursor: &str) -> std::result::Result<Values, Invalid> {
    let text = hex::decode(cursor).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let values = text.and_then(|text| Vec::from_iter(text.split('\n').map(str::to_owned)).try_into().ok());
    values.ok_or_else(|| Invalid::new("cursor", "is not one that this list gave"))
}
