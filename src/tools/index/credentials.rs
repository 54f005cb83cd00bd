//! Finds the credentials for an index in the places where uv looks for them, in the same order.

use url::Url;

use super::netrc;
use crate::base::diagnostic::Result;
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::secret;
use crate::deps::index_access::Authenticate;
use crate::net::http::basic_authorization;
use crate::tools::uv::Uv;
use crate::tools::uv::index_config::Index;

/// The name and value of an `Authorization` header.
pub type Header = (String, String);

/// The credentials that are given with an index. Either part can be missing.
#[derive(Default)]
pub struct ConfiguredCredentials {
    user: Option<String>,
    password: Option<String>,
}

impl ConfiguredCredentials {
    /// Reads the credentials in the index's variables, or else in its URL.
    pub fn of(index: &Index, vars: &Vars) -> Self {
        let userinfo = secret::split_url(&index.url).1.unwrap_or_default();
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
        let mut in_url = userinfo.splitn(2, ':').map(decode);
        let [user, password] = ["USERNAME", "PASSWORD"].map(|field| {
            let in_url = in_url.next().filter(|_| !userinfo.is_empty());
            let variable = vars.get(&index.variable_name(field));
            variable.or(in_url.as_deref()).map(str::to_owned)
        });
        Self {
            user: user.filter(|user| !user.is_empty()),
            password,
        }
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }

    pub fn header(&self) -> Option<Header> {
        let [user, password] = [&self.user, &self.password].map(Option::as_deref);
        user.or(password)?;
        Some(basic_authorization(
            user.unwrap_or_default(),
            password.unwrap_or_default(),
        ))
    }

    fn allows(&self, user: &str) -> bool {
        self.user.as_ref().is_none_or(|own| own == user)
    }
}

/// Searches for the credentials of an index that was given no password. They come from another
/// index on the same host, from `.netrc`, from `uv auth login` or from the keyring.
pub fn search(index: &Index, uv: &Uv<'_>) -> Result<Option<Header>> {
    let vars = uv.variables()?;
    let given = ConfiguredCredentials::of(index, vars);
    let parse = |index: &Index| Url::parse(&secret::without_credentials(&index.url)).ok();
    let Some(url) = parse(index) else {
        return Ok(None);
    };
    let on_same_host = |other: &&Index| parse(other).is_some_and(|it| it.origin() == url.origin());
    let neighbours = uv.indexes()?.iter().filter(on_same_host);
    let shared = neighbours
        .map(|other| ConfiguredCredentials::of(other, vars))
        .find(|other| {
            other.has_password() && given.allows(other.user.as_deref().unwrap_or_default())
        });
    if let Some(shared) = shared {
        return Ok(shared.header());
    }
    let in_netrc = url.host_str().and_then(|host| netrc::find(host, vars));
    if let Some((user, password)) = in_netrc.filter(|(user, _)| given.allows(user)) {
        return Ok(Some(login(&user, &password)));
    }
    // The store is asked for a URL below the index, as it would be for a page.
    let mut below = url.clone();
    below.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    below
        .set_username(given.user.as_deref().unwrap_or_default())
        .ok();
    if let Some(value) = uv.stored_authorization(below.as_str())? {
        return Ok(Some(("authorization".to_owned(), value)));
    }
    let may_ask = given.user.is_some() || index.options.authenticate == Authenticate::Always;
    Ok((may_ask && uv.uses_keyring()?)
        .then(|| from_keyring(&url, given.user.as_deref(), vars))
        .flatten())
}

/// Asks the `keyring` program about the URL, and then about its host.
fn from_keyring(url: &Url, user: Option<&str>, vars: &Vars) -> Option<Header> {
    let program = vars.which("keyring")?;
    let origin = url.origin().ascii_serialization();
    let (scheme, host) = origin.split_once("://")?;
    let mut services = vec![url.as_str(), host];
    services.extend((scheme != "https").then_some(origin.as_str()));
    services.into_iter().find_map(|service| {
        let mut command = Command::new(&program, vars);
        command.args(["get", service]);
        match user {
            Some(user) => command.arg(user),
            None => command.args(["--mode", "creds"]),
        };
        let output = command.stdout_if_successful()?;
        let mut lines = output.lines();
        let user = user.or_else(|| lines.next())?;
        Some(login(user, lines.next()?))
    })
}

fn login(user: &str, password: &str) -> Header {
    secret::register(password);
    basic_authorization(user, password)
}
