//! Runs a service from a container image.

use std::path::Path;

use super::redis;
use crate::base::diagnostic::{Error, Result};
use crate::base::process::{Command, Termination};
use crate::base::secret;
use crate::cell::endpoint::{Endpoint, HOST};
use crate::manifest::service::Server;
use crate::tools::engine::{Engine, LocalImage};

pub struct Container<'a> {
    pub name: String,
    pub image: &'a LocalImage,
    /// The port inside the container, if it is not the server's usual one.
    pub port: Option<u16>,
    pub env: Vec<(String, String)>,
    pub arguments: Vec<String>,
}

impl Container<'_> {
    /// Returns the command that runs the container in the foreground. It may put files in `directory`.
    pub fn command(
        mut self,
        engine: &Engine,
        endpoint: &Endpoint,
        directory: &Path,
    ) -> Result<Command> {
        let inside = self.port.or(endpoint.server.map(Server::default_port));
        let inside = inside.ok_or_else(|| Error::usage("it has no `container-port`"))?;
        let mut command = engine.command(["run", "--name", &self.name]);
        command.arg(format!("--publish={HOST}:{}:{inside}", endpoint.port));
        let own = login_variables(endpoint).into_iter();
        let own = own.map(|(name, value)| (name.to_owned(), value.to_owned()));
        engine.pass_variables(&mut command, own.chain(self.env));
        if let Some(server @ (Server::Redis | Server::Valkey)) = endpoint.server
            && !endpoint.password.is_empty()
        {
            // These images have no variable for the password, but the server reads settings from stdin.
            secret::write_private_file(&directory.join("server.conf"), redis::settings(endpoint))?;
            command
                .arg("--interactive")
                .input(&directory.join("server.conf"));
            if self.arguments.is_empty() {
                self.arguments.push(format!("{server}-server"));
            }
            self.arguments.insert(1, "-".to_owned());
        }
        command.arg(&self.image.id).args(self.arguments);
        Ok(command)
    }
}

/// Returns the variables from which the official images create a login.
fn login_variables(endpoint: &Endpoint) -> Vec<(&str, &str)> {
    let Endpoint {
        user,
        password,
        database,
        ..
    } = endpoint;
    let mut variables: Vec<(&str, &str)> = Vec::new();
    match endpoint.server {
        Some(Server::Postgres) => {
            variables.extend([
                ("POSTGRES_USER", &**user),
                ("POSTGRES_PASSWORD", password),
                ("POSTGRES_DB", database),
            ]);
            variables.extend(
                password
                    .is_empty()
                    .then_some(("POSTGRES_HOST_AUTH_METHOD", "trust")),
            );
        }
        Some(Server::Mysql | Server::Mariadb) => {
            variables.extend([
                ("MYSQL_ROOT_PASSWORD", &**password),
                ("MYSQL_DATABASE", database),
            ]);
            variables.extend(
                password
                    .is_empty()
                    .then_some(("MYSQL_ALLOW_EMPTY_PASSWORD", "yes")),
            );
            if user != "root" {
                variables.extend([("MYSQL_USER", &**user), ("MYSQL_PASSWORD", password)]);
            }
        }
        _ => {}
    }
    variables
}

/// Returns the command that runs `script` in a container. The script goes through `file`, because it
/// may hold a password.
pub fn check(engine: &Engine, container: &str, script: &str, file: &Path) -> Result<Command> {
    secret::write_private_file(file, format!("{script}\n"))?;
    let mut command = engine.command(["exec", "--interactive", container, "sh", "-e"]);
    command.input(file);
    Ok(command)
}

/// Returns whether a process in `container` listens on `port`, or `None` if the image has no `cat` to
/// tell. A connection cannot tell, because the engine accepts it before the server does.
pub fn is_listening(engine: &Engine, container: &str, port: u16) -> Result<Option<bool>> {
    const LISTEN_STATE: &str = "0A";
    let output = (engine.command(["exec", container, "cat", "/proc/net/tcp", "/proc/net/tcp6"]))
        .capture()?;
    if matches!(output.termination, Termination::Exited(126 | 127)) {
        return Ok(None);
    }
    let suffix = format!(":{port:04X}");
    Ok(Some(output.stdout.lines().any(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        matches!(fields[..], [_, address, _, LISTEN_STATE, ..] if address.ends_with(&suffix))
    })))
}
