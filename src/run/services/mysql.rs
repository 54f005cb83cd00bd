//! Sets up a MySQL server.

use std::path::Path;

use super::installed::{Installed, set_up};
use crate::base::diagnostic::Result;
use crate::base::process::{self, Command};
use crate::base::secret;
use crate::cell::endpoint::{Endpoint, HOST};
use crate::cell::inputs::CellInputs;

/// Creates the server's data, and returns the command that serves it with the endpoint's login. As in
/// the official image, `MYSQL_ROOT_PASSWORD` in `env` gives root a password of its own.
pub fn command(
    installed: &Installed,
    endpoint: &Endpoint,
    env: &[(String, String)],
    cell: &CellInputs<'_>,
) -> Result<Command> {
    let is_root = process::user_and_group().is_some_and(|(id, _)| id == 0);
    let command = |data: &Path| {
        let mut command = installed.command("mysqld");
        command
            .args([
                "--no-defaults",
                "--console",
                "--innodb-flush-log-at-trx-commit=0",
            ])
            .args(is_root.then_some("--user=root"))
            .arg(format!("--datadir={}", data.display()))
            .cwd(data);
        command
    };
    let data = &endpoint.dir;
    installed.copy_initial_data((data, &[]), cell, |data| {
        set_up(command(data).arg("--initialize-insecure"))
    })?;

    let quote = |text: &str| {
        let escaped = text
            .replace('\\', r"\\")
            .replace('\'', "''")
            .replace('\n', r"\n");
        format!("'{escaped}'")
    };
    let of_root = env.iter().find(|(name, _)| name == "MYSQL_ROOT_PASSWORD");
    let root_password = of_root.map_or(&endpoint.password, |(_, password)| password);
    let mut script = format!(
        "CREATE DATABASE IF NOT EXISTS `{}`;\n",
        endpoint.database.replace('`', "``")
    );
    for (user, password) in [
        ("root", root_password),
        (&endpoint.user, &endpoint.password),
    ] {
        let (user, password) = (format!("{}@'localhost'", quote(user)), quote(password));
        script += &format!(
            "CREATE USER IF NOT EXISTS {user};\nALTER USER {user} IDENTIFIED BY {password};\n\
             GRANT ALL ON *.* TO {user} WITH GRANT OPTION;\n"
        );
    }
    let file = data.with_file_name("login.sql");
    secret::write_private_file(&file, script)?;
    let mut command = command(data);
    // The path of a socket has a short limit, so this one is relative to the data.
    command
        .args([
            "--socket=mysql.sock",
            "--loose-mysqlx=OFF",
            "--skip-log-bin",
        ])
        .arg(format!("--bind-address={HOST}"))
        .arg(format!("--port={}", endpoint.port))
        .arg(format!("--init-file={}", file.display()));
    Ok(command)
}
