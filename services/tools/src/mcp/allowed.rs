//! Decides whether a project may start a stdio server.

use std::str::FromStr;

use everturn_contracts::{DEFAULT, project, tool::Tool};
use everturn_sdk::Failure;

/// Variables with these prefixes make loaders and interpreters run other code than the command names.
const LOADER_PREFIXES: &str = "LD_ DYLD_ GCONV_ GLIBC_ OPENSSL_ XDG_ BASH SHELLOPTS PS4 ZDOTDIR PYTHON PIP_ PIPX_ UV_ \
    NODE_OPTIONS NODE_PATH NPM_ YARN_ BUN_ DENO_ PERL RUBY GEM_ BUNDLE_ JAVA_ _JAVA_ JDK_ CLASSPATH DOTNET_ \
    CORECLR_ PHP_INI PHPRC GIT_ DOCKER_";

/// A command that may start a server, written as `[@PROJECT…] [VARIABLE=…] PROGRAM [ARGUMENT…]`.
#[derive(Clone, Debug)]
pub struct AllowedCommand {
    /// The projects that may use it, where `*` stands for all.
    projects: Vec<String>,
    /// The variables that a project other than `default` may set. Any other could widen what the server may touch.
    variables: Vec<String>,
    words: Vec<String>,
}

impl FromStr for AllowedCommand {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = shlex::split(text).ok_or("a quote is not closed")?.into_iter().peekable();
        let (mut projects, mut variables) = (Vec::new(), Vec::new());
        while let Some(word) = words.next_if(|word| word.starts_with('@') || word.ends_with('=')) {
            match word.strip_prefix('@') {
                Some(name) if name == "*" || project::check_name(name).is_ok() => {
                    projects.push(name.to_owned())
                }
                Some(name) => return Err(format!("{name:?} is not a project's name")),
                None => variables.push(word.trim_end_matches('=').to_owned()),
            }
        }
        if projects.is_empty() {
            projects.push(DEFAULT.to_owned());
        }
        let words = Vec::from_iter(words);
        if words.is_empty() {
            Err("a command is empty".to_owned())
        } else {
            Ok(Self { projects, variables, words })
        }
    }
}

fn is_loader_variable(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    !is_plain
        || ["PATH", "HOME", "ENV"].contains(&name.as_str())
        || LOADER_PREFIXES.split_whitespace().any(|prefix| name.starts_with(prefix))
}

pub(super) fn check(allowed: &[AllowedCommand], project: &str, tool: &Tool) -> Result<(), Failure> {
    let serves = |entry: &AllowedCommand| entry.projects.iter().any(|name| name == project || name == "*");
    let entries = Vec::from_iter(allowed.iter().filter(|entry| entry.words == tool.command && serves(entry)));
    let is_listed =
        |name: &String| project == DEFAULT || entries.iter().any(|entry| entry.variables.contains(name));
    let reason = if entries.is_empty() {
        "the server's command is not among EVERTURN_MCP_COMMANDS, word for word and for this project"
            .to_owned()
    } else if let Some(name) = tool.env.keys().find(|name| is_loader_variable(name)) {
        format!("a tool may not set {name}, which could change what its command runs")
    } else if let Some(name) = tool.env.keys().find(|name| !is_listed(name)) {
        format!("this project may not set {name}, which its entry in EVERTURN_MCP_COMMANDS does not list")
    } else {
        return Ok(());
    };
    Err(Failure::permanent("command_not_allowed", reason))
}

#[cfg(test)]
mod tests {
    use everturn_contracts::tool::Kind;

    use super::*;

    const SERVER: [&str; 2] = ["python3", "/srv/my server.py"];

    fn allows(prefix: &str, project: &str, command: &[&str], variable: &str) -> bool {
        let allowed = [format!("{prefix} python3 '/srv/my server.py'").parse().unwrap()];
        let command = command.iter().map(ToString::to_string).collect();
        let env = [(variable.to_owned(), String::new())].into();
        check(&allowed, project, &Tool { command, env, ..Tool::of_kind(Kind::Mcp) }).is_ok()
    }

    #[test]
    fn a_command_must_match_word_for_word_and_set_no_loader_variable() {
        assert!(allows("", DEFAULT, &SERVER, "GITHUB_TOKEN"));
        for command in
            [&["python3"][..], &["python3", "/srv/my server.py", "/"], &["python3", "/srv/my server.py2"]]
        {
            assert!(!allows("", DEFAULT, command, "TOKEN"), "{command:?}");
        }
        for variable in ["PATH", "LD_PRELOAD", "PYTHONPATH", "npm_config_registry", "A=B"] {
            assert!(!allows("", DEFAULT, &SERVER, variable), "{variable}");
        }
        for unusable in [" ", "@acme", "@a.b server"] {
            assert!(unusable.parse::<AllowedCommand>().is_err(), "{unusable}");
        }
    }

    #[test]
    fn a_command_serves_only_its_projects_and_they_set_only_its_variables() {
        for (prefix, project, variable, is_allowed) in [
            ("TOKEN=", "acme", "TOKEN", false),
            ("@acme @shop TOKEN=", "acme", "TOKEN", true),
            ("@acme @shop TOKEN=", "other", "TOKEN", false),
            ("@acme TOKEN=", DEFAULT, "TOKEN", false),
            ("@acme TOKEN=", "acme", "ALLOWED_FOLDER", false),
            ("@* TOKEN=", "other", "TOKEN", true),
        ] {
            assert_eq!(
                allows(prefix, project, &SERVER, variable),
                is_allowed,
                "{prefix} {project} {variable}"
            );
        }
    }
}
