//! Tells how uv reaches the indexes, so that envgrid can reach them in the same way, and explains a
//! login that was refused.

use std::time::Duration;

use toml::Value;

use super::index_config::UNNAMED;
use super::{Failure, InfrastructureError, Uv};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::secret;
use crate::net::connection::{self, Connection, Proxies};
use crate::net::http::{self, Http};

impl Uv<'_> {
    /// Returns the variables that uv runs with. They include the credentials from index URLs.
    pub fn variables(&self) -> Result<&Vars> {
        Ok(&self.setup()?.vars)
    }

    /// Returns a client that has uv's certificates, proxies and insecure hosts.
    pub fn http(&self) -> Result<Http> {
        let (vars, config) = (self.variables()?, &self.setup()?.config);
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let bypass = config.get("no-proxy").and_then(Value::as_array);
        let proxies = match ["http-proxy", "https-proxy"].map(|key| text(config.get(key)?)) {
            [None, None] => Proxies::from_variables(vars),
            [http, https] => Proxies {
                http,
                https,
                bypass: bypass.map(|hosts| {
                    let hosts: Vec<String> = hosts.iter().filter_map(text).collect();
                    hosts.join(",")
                }),
            },
        };
        let authorities = connection::authorities_in(vars);
        let connection = Connection {
            bundled_authorities: authorities.is_empty(),
            authorities,
            client_certificate: vars.path("SSL_CLIENT_CERT").filter(|path| path.is_file()),
            proxies,
            insecure_hosts: self.sources.trusted_hosts.clone(),
        };
        let seconds = vars.get("UV_HTTP_TIMEOUT").map(str::parse::<u32>);
        let timeout = Duration::from_secs(seconds.and_then(Result::ok).unwrap_or(0).into());
        Ok(self.context.http.with_connection(connection, timeout))
    }

    /// Returns whether uv asks the `keyring` program for passwords.
    pub fn uses_keyring(&self) -> Result<bool> {
        let configured = self.setup()?.config.get("keyring-provider");
        let provider = self.variables()?.non_empty("UV_KEYRING_PROVIDER");
        Ok(provider.or(configured.and_then(Value::as_str)) == Some("subprocess"))
    }

    /// Returns the `Authorization` header for `url` from the store of `uv auth login`. A user name
    /// in `url` selects among several logins.
    pub fn stored_authorization(&self, url: &str) -> Result<Option<String>> {
        let directory = self.context.store.temp_dir()?;
        let request = directory.path().join("request.json");
        fs_err::write(&request, serde_json::json!({ "uri": url }).to_string())?;
        let mut command = self.command(&["auth", "helper", "--protocol=bazel", "get"])?;
        let output = command.input(&request).capture()?;
        let answer: serde_json::Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let header = answer["headers"]["Authorization"][0].as_str();
        Ok(header.map(str::to_owned))
    }

    /// Classifies the stderr of a uv command that failed.
    pub(super) fn failure(&self, stderr: &str) -> Failure {
        match Failure::read(stderr) {
            refusal @ Failure::Unavailable(InfrastructureError::Credentials, _) => {
                Failure::Other(self.explain_refusal(refusal.into(), stderr))
            }
            failure => failure,
        }
    }

    /// Adds to `error` where the URLs in `text` were declared, and how to log in to them.
    pub fn explain_refusal(&self, error: Error, text: &str) -> Error {
        let text = secret::without_credentials(text);
        let indexes = self.sources.indexes.iter();
        let indexes = indexes.map(|index| (&index.url, Some(index)));
        let links = self.sources.find_links.iter().map(|link| (link, None));
        let listed = indexes.chain(links).filter_map(|(url, index)| {
            let place = self.sources.declarations.place_of(url)?;
            Some((http::show_url(url), place.to_owned(), index))
        });
        let direct = self.inputs.requirements.iter().chain(&self.inputs.pins);
        let direct = direct.filter_map(|declared| {
            // A local path such as `.` would be found in any text.
            let url = declared.requirement.url.as_ref();
            let url = http::show_url(url.filter(|url| url.contains("://"))?);
            Some((url, format!("the requirement at {}", declared.origin), None))
        });
        let (named, others): (Vec<_>, Vec<_>) = listed
            .chain(direct)
            .partition(|(url, ..)| text.contains(url));
        // The URL of a file often shares only its host with the index.
        let shares_host = |url: &str| {
            let origin: Vec<&str> = url.split('/').take(3).collect();
            text.contains(&format!("{}/", origin.join("/")))
        };
        let others = others.iter();
        let others = others.filter(|(url, ..)| named.is_empty() && shares_host(url));
        named.iter().chain(others).fold(error, |error, (url, place, index)| {
            let variables = index.filter(|index| !index.name.starts_with(UNNAMED));
            let variables = variables.map(|index| {
                let [user, password] =
                    ["USERNAME", "PASSWORD"].map(|field| index.variable_name(field));
                format!("in {user} and {password}, ")
            });
            error.hint(format!(
                "{url} is declared by {place}; give a valid login {}in .netrc or with `uv auth login`",
                variables.unwrap_or_default()
            ))
        })
    }
}
