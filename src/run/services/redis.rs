//! Sets up a Redis or Valkey server.

use super::installed::Installed;
use crate::base::diagnostic::Result;
use crate::base::process::Command;
use crate::base::secret;
use crate::cell::endpoint::{Endpoint, HOST};

/// The settings are in a file, so that the password is not on a command line.
pub fn command(installed: &Installed, endpoint: &Endpoint) -> Result<Command> {
    let file = endpoint.dir.join("server.conf");
    let address = format!("bind {HOST}\nport {}\n", endpoint.port);
    secret::write_private_file(&file, address + &settings(endpoint))?;
    let mut command = installed.command(&format!("{}-server", installed.server));
    command.arg(file).cwd(&endpoint.dir);
    Ok(command)
}

/// Returns the settings that do not depend on where the server runs.
pub fn settings(endpoint: &Endpoint) -> String {
    let password = endpoint
        .password
        .bytes()
        .map(|byte| format!("\\x{byte:02x}"));
    format!(
        "save \"\"\nrequirepass \"{}\"\n",
        String::from_iter(password)
    )
}
