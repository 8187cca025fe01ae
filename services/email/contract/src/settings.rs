//! The fields of a mail connection.

use crate::limits;
use everturn_base::{Invalid, check_id};
use everturn_contracts::tool::parse_url;
use serde::Deserialize;
use url::Url;

const DEFAULT_REPLIES_PER_HOUR: usize = 60;
const LOCAL_PART_BYTES: usize = 64;
/// The longest address. The limit leaves room for the prefix `email:` in a principal.
const ADDRESS_BYTES: usize = 250;
/// The length of a plus sign followed by a thread's token.
const TOKEN_BYTES: usize = 33;

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub address: String,
    /// The display name that is shown beside the address.
    pub name: Option<String>,
    pub smtp_url: String,
    pub imap_url: Option<String>,
    /// The name to log in with, if it is not the address.
    pub username: Option<String>,
    pub smtp_username: Option<String>,
    /// If this is set, both servers are given an access token from here in place of a password.
    pub oauth_token_url: Option<String>,
    pub oauth_client_id: Option<String>,
    pub oauth_scope: Option<String>,
    /// A certificate in PEM, which is trusted in place of the system's authorities.
    pub ca_certificate: Option<String>,
    /// How the receiving server names itself in Authentication-Results. `*.DOMAIN` stands for every name in a domain.
    pub authserv_id: Option<String>,
    /// The senders who may write. Each entry is an address, `@domain`, or `*`.
    pub allowed_senders: Vec<String>,
    /// The address of a group or a list whose mail this mailbox gets, and is to answer.
    pub group: Option<String>,
    pub reply_tokens: bool,
    pub replies_per_hour: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Security {
    Tls,
    /// STARTTLS is required, so nothing is sent to a server that does not offer it.
    StartTls,
    Plain,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub security: Security,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: String::new(),
            name: None,
            smtp_url: String::new(),
            imap_url: None,
            username: None,
            smtp_username: None,
            oauth_token_url: None,
            oauth_client_id: None,
            oauth_scope: None,
            group: None,
            ca_certificate: None,
            authserv_id: None,
            allowed_senders: Vec::new(),
            reply_tokens: true,
            replies_per_hour: DEFAULT_REPLIES_PER_HOUR,
        }
    }
}

impl Settings {
    pub fn smtp(&self) -> Result<Server, Invalid> {
        server("smtp", &self.smtp_url, 465, 587)
    }

    pub fn imap(&self) -> Result<Server, Invalid> {
        server("imap", self.imap_url.as_deref().unwrap_or_default(), 993, 143)
    }

    pub fn username(&self) -> &str {
        self.username.as_deref().unwrap_or(&self.address)
    }

    /// Returns the parts of the address before and after the `@`.
    pub fn local_and_domain(&self) -> (&str, &str) {
        self.address.split_once('@').unwrap_or_default()
    }

    /// Returns whether an address is an allowed sender. It does not check that a mail really came from that address.
    pub fn allows(&self, address: &str) -> bool {
        let domain = address.find('@').map_or("", |at| &address[at..]);
        let matches = |entry: &String| {
            entry == "*" || entry.eq_ignore_ascii_case(address) || entry.eq_ignore_ascii_case(domain)
        };
        self.allowed_senders.iter().any(matches)
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        if !is_address(&self.address) {
            return Err(Invalid::new(
                "address",
                "must be a mail address in ASCII, such as agent@example.com",
            ));
        }
        if self.reply_tokens && self.local_and_domain().0.len() + TOKEN_BYTES > LOCAL_PART_BYTES {
            return Err(Invalid::new(
                "address",
                "leaves no room for a reply token: set `reply_tokens` to false",
            ));
        }
        self.smtp()?;
        if self.imap_url.is_some() {
            self.imap()?;
        }
        for (field, text) in [
            ("name", &self.name),
            ("username", &self.username),
            ("smtp_username", &self.smtp_username),
            ("authserv_id", &self.authserv_id),
            ("oauth_client_id", &self.oauth_client_id),
        ] {
            text.as_ref().map_or(Ok(()), |text| check_id(field, text))?;
        }
        self.oauth_token_url.as_ref().map_or(Ok(()), |url| parse_url("oauth_token_url", url).map(drop))?;
        self.authserv_id.as_deref().map_or(Ok(()), check_authserv_id)?;
        if self.group.as_ref().is_some_and(|group| !is_address(group)) {
            return Err(Invalid::new(
                "group",
                "must be a mail address in ASCII, such as support@example.com",
            ));
        }
        if self.ca_certificate.as_ref().is_some_and(|pem| !pem.contains("-----BEGIN CERTIFICATE-----")) {
            return Err(Invalid::new("ca_certificate", "must be the text of a PEM certificate"));
        }
        for (index, entry) in self.allowed_senders.iter().enumerate() {
            if entry != "*" && !is_address(entry) && !entry.strip_prefix('@').is_some_and(is_domain) {
                return Err(Invalid::new(
                    format!("allowed_senders[{index}]"),
                    "must be an address, `@domain` or `*`",
                ));
            }
        }
        if !self.allowed_senders.is_empty() && self.authserv_id.is_none() {
            return Err(Invalid::new(
                "authserv_id",
                "is required with `allowed_senders`, since From proves nothing",
            ));
        }
        if !(1..=limits::MAIL_REPLIES_PER_HOUR).contains(&self.replies_per_hour) {
            return Err(Invalid::new(
                "replies_per_hour",
                format!("must be 1 to {}", limits::MAIL_REPLIES_PER_HOUR),
            ));
        }
        Ok(())
    }
}

fn check_authserv_id(id: &str) -> Result<(), Invalid> {
    let is_pattern = id.strip_prefix("*.").is_some_and(|domain| is_domain(domain) && domain.contains('.'));
    // A header that begins with `spf=pass` has no name. A forger's would be the first to begin so.
    let reason = if id.contains('=') {
        "must be a server's name and not a result; for Microsoft, whose header has no name, it is mx.microsoft.com"
    } else if id.contains([';', ' ', '*']) && !is_pattern {
        "must be one name, such as mx.example.com, or a pattern such as *.example.com"
    } else {
        return Ok(());
    };
    Err(Invalid::new("authserv_id", reason))
}

/// Returns whether the text is an address that needs no quoting, and so is safe in a header and in an SMTP command.
pub fn is_address(text: &str) -> bool {
    let Some((local, domain)) = text.split_once('@') else { return false };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".!#$%&'*+-/=?^_`{|}~".contains(c);
    text.len() <= ADDRESS_BYTES && !local.is_empty() && local.chars().all(is_plain) && is_domain(domain)
}

fn is_domain(text: &str) -> bool {
    text.split('.')
        .all(|label| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
}

/// Parses a server's URL. No error repeats the URL, because it may hold a password.
fn server(protocol: &str, url: &str, tls_port: u16, other_port: u16) -> Result<Server, Invalid> {
    let invalid = || {
        let forms = format!("{protocol}s://HOST, {protocol}://HOST (STARTTLS) or {protocol}+plain://HOST");
        Invalid::new(
            format!("{protocol}_url"),
            format!("must be {forms}, with a port or not, and nothing else"),
        )
    };
    let url = Url::parse(url).map_err(|_| invalid())?;
    let (security, port) = match url.scheme().strip_prefix(protocol) {
        Some("s") => (Security::Tls, tls_port),
        Some("") => (Security::StartTls, other_port),
        Some("+plain") => (Security::Plain, other_port),
        _ => return Err(invalid()),
    };
    let is_bare = url.username().is_empty()
        && url.password().is_none()
        && url.query().is_none()
        && matches!(url.path(), "" | "/");
    let host = url.host_str().filter(|host| is_bare && !host.is_empty()).ok_or_else(invalid)?;
    Ok(Server { host: host.trim_matches(['[', ']']).to_owned(), port: url.port().unwrap_or(port), security })
}
