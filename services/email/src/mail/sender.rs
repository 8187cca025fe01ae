//! This module finds who wrote a mail, and whether that is proven.

use everturn_email_contract::{Settings, is_address};

use super::{
    Headers,
    authentication::{MICROSOFT, Report},
};

impl Headers<'_> {
    /// Returns the address of whoever wrote the mail.
    pub(super) fn sender(&self, settings: &Settings) -> Option<String> {
        self.original_sender(settings).or_else(|| self.from().map(str::to_owned))
    }

    pub(super) fn is_sender_proven(&self, settings: &Settings) -> bool {
        let (Some(server), Some(from)) = (&settings.authserv_id, self.from()) else { return false };
        let (own_domain, report) = (
            settings.local_and_domain().1,
            Report::of_server(self.numbered_values("Authentication-Results"), server),
        );
        // Microsoft 365 checks no mail that stays within an organisation. It marks that mail with a header which it
        // removes from all other mail.
        let is_internal = server.eq_ignore_ascii_case(MICROSOFT)
            && self.only_value("X-MS-Exchange-Organization-AuthAs").is_some_and(|it| it == "Internal")
            && from.split_once('@').is_some_and(|(_, domain)| domain.eq_ignore_ascii_case(own_domain));
        let is_from_proven = match report {
            Some(report) => report.proves(from, own_domain) || (is_internal && !report.fails_dmarc()),
            None => is_internal,
        };
        // Once the mail is proven to be the group's, so is the group's report on who wrote to it.
        is_from_proven
            && self.original_sender(settings).is_none_or(|sender| {
                let report = self.only_value("X-Original-Authentication-Results");
                report.is_some_and(|report| Report::parse(&report).proves(&sender, own_domain))
            })
    }

    /// Returns whether the mail's list is the connection's group. That proves nothing about its sender.
    pub(super) fn came_through_group(&self, settings: &Settings) -> bool {
        let Some(group) = settings.group.as_ref().map(|group| group.to_ascii_lowercase()) else {
            return false;
        };
        let names =
            |header, name: String| self.values(header).any(|it| it.to_ascii_lowercase().contains(&name));
        names("List-Id", format!("<{}>", group.replace('@', ".")))
            || names("List-Post", format!("<mailto:{group}>"))
    }

    /// Returns who wrote to the group, if the group has put its own address in From. Google Groups does that for
    /// senders with a strict DMARC policy.
    fn original_sender(&self, settings: &Settings) -> Option<String> {
        let is_rewritten = self.from()?.eq_ignore_ascii_case(settings.group.as_ref()?);
        self.only_value("X-Original-Sender").filter(|sender| is_rewritten && is_address(sender))
    }

    /// Returns the address in From if there is exactly one. With two, a server may have checked one while a reader
    /// sees the other.
    fn from(&self) -> Option<&str> {
        let mut senders = self.parsed.from()?.iter();
        let (sender, is_alone) = (senders.next()?.address()?, senders.next().is_none());
        (is_alone && self.only_value("From").is_some() && is_address(sender)).then_some(sender)
    }

    fn only_value(&self, name: &'static str) -> Option<String> {
        let mut values = self.values(name);
        values.next().filter(|_| values.next().is_none()).map(|value| value.trim().to_owned())
    }
}
