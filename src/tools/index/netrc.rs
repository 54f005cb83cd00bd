//! Reads logins from a `.netrc` file.

use crate::base::host::Vars;
use crate::base::text;

/// Returns the login and password for `host` from the user's file.
pub fn find(host: &str, vars: &Vars) -> Option<(String, String)> {
    let in_home = || {
        let mut paths = [".netrc", "_netrc"]
            .into_iter()
            .flat_map(|name| vars.home().map(|home| home.join(name)));
        paths.find(|path| path.exists())
    };
    let file = text::read(&vars.path("NETRC").or_else(in_home)?, "").ok()?;
    find_entry(&file.text, host)
}

/// Returns the last entry for `host`, or else the default entry. uv reads the file with the same parser.
fn find_entry(text: &str, host: &str) -> Option<(String, String)> {
    let hosts = text
        .replace("\r\n", "\n")
        .parse::<uv_netrc::Netrc>()
        .ok()?
        .hosts;
    let entry = hosts.get(host).or(hosts.get("default"))?;
    Some((entry.login.clone(), entry.password.clone()))
}

#[test]
fn a_host_gets_its_own_entry_or_the_default() {
    let text =
        "default login anyone\r\nmacdef init\r\ncd /\r\n\r\nmachine a login me password secret\r\n";
    for (host, login, password) in [("a", "me", "secret"), ("b", "anyone", "")] {
        assert_eq!(
            find_entry(text, host),
            Some((login.into(), password.into()))
        );
    }
}
