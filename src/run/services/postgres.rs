//! Sets up a PostgreSQL server.

use std::path::Path;

use super::installed::{Installed, set_up};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::Note;
use crate::base::process::{self, Command};
use crate::base::{files, secret, text};
use crate::cell::endpoint::{Endpoint, HOST};
use crate::cell::inputs::CellInputs;

/// The id of the user `nobody`. PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
/// The official image has the first of these. The others are for a machine that lacks it.
const LOCALES: [&str; 3] = ["en_US.UTF-8", "C.UTF-8", "C"];

/// Creates the server's data with the endpoint's login, and returns the command that serves it.
pub fn command(
    installed: &Installed,
    endpoint: &Endpoint,
    variables: &[(String, String)],
    cell: &CellInputs<'_>,
) -> Result<Command> {
    let user = process::user_and_group().and_then(|(id, _)| (id == 0).then_some(NOBODY));
    let command = |program: &str, data: &Path| {
        hand_over(data, user)?;
        let mut command = installed.command(program);
        command.user(user).env("PGDATA", data).cwd(data);
        Ok::<_, Error>(command)
    };
    let data = &endpoint.dir;
    // The official image passes this variable to initdb.
    let arguments = variables
        .iter()
        .find(|(name, _)| name == "POSTGRES_INITDB_ARGS");
    let arguments = arguments
        .and_then(|(_, text)| shlex::split(text))
        .unwrap_or_default();
    let header = std::fs::read_to_string(installed.prefix.path.join("include/pg_config.h"));
    if header.is_ok_and(|text| !text.contains("#define USE_ICU 1")) {
        let message = format!(
            "conda-forge's PostgreSQL {} has no ICU collations; a service with `image` has them",
            installed.version
        );
        cell.report.note(Note::new("service", message));
    }
    installed.copy_initial_data((data, &arguments), cell, |data| {
        let initialize = |locale: &str| {
            let options = [
                "--username=postgres",
                "--auth=trust",
                "--encoding=UTF8",
                "--nosync",
            ];
            set_up(
                command("initdb", data)?
                    .args(options)
                    .arg(format!("--locale={locale}"))
                    .args(&arguments),
            )
        };
        let [first, others @ ..] = LOCALES;
        others.iter().fold(initialize(first), |result, next| {
            result.or_else(|_| initialize(next))
        })
    })?;

    // With a password that is stored for SCRAM, the method `md5` uses SCRAM.
    let method = if endpoint.password.is_empty() {
        "trust"
    } else {
        "md5"
    };
    let rule = |database| format!("host {database} all {HOST}/32 {method}\n");
    files::write(
        &data.join("pg_hba.conf"),
        rule("all") + &rule("replication"),
    )?;
    let settings = [
        format!("listen_addresses = '{HOST}'"),
        format!("port = {}", endpoint.port),
        "unix_socket_directories = ''".into(),
        // The data is thrown away, so it need not survive a crash.
        "fsync = off".into(),
        "full_page_writes = off".into(),
        // Unlike shared memory, a file goes away with the data if the server is killed.
        "dynamic_shared_memory_type = mmap".into(),
    ];
    files::write(
        &data.join("postgresql.auto.conf"),
        text::join(settings, "\n") + "\n",
    )?;

    let script = data.with_file_name("login.sql");
    secret::write_private_file(&script, login_script(endpoint)?)?;
    let options = ["--single", "-c", "exit_on_error=on", "postgres"];
    set_up(command("postgres", data)?.args(options).input(&script))?;
    command("postgres", data)
}

/// Returns the statements that create the login and the database, one on each line.
fn login_script(
    Endpoint {
        user,
        password,
        database,
        ..
    }: &Endpoint,
) -> Result<String> {
    if [user, password, database]
        .iter()
        .any(|text| text.contains(char::is_control))
    {
        return Err(Error::usage("its login has a control character"));
    }
    let name = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
    let verb = if user == "postgres" {
        "ALTER"
    } else {
        "CREATE"
    };
    let (role, password) = (name(user), password.replace('\'', "''"));
    let mut script = format!("{verb} ROLE {role} SUPERUSER LOGIN PASSWORD '{password}';\n");
    if database != "postgres" {
        script += &format!("CREATE DATABASE {} OWNER {role};\n", name(database));
    }
    Ok(script)
}

/// Gives the data to the user that runs the server, and keeps everyone else out, as the server demands.
#[cfg(unix)]
fn hand_over(data: &Path, user: Option<u32>) -> std::io::Result<()> {
    use std::os::unix::fs::{PermissionsExt, lchown};
    if user.is_some() {
        let inside = crate::base::walk::Walk::new(data).entries();
        inside
            .into_iter()
            .try_for_each(|entry| lchown(entry.path(), user, user))?;
        lchown(data, user, user)?;
    }
    fs_err::set_permissions(data, PermissionsExt::from_mode(0o700))
}

#[cfg(not(unix))]
fn hand_over(data: &Path, _: Option<u32>) -> std::io::Result<()> {
    fs_err::metadata(data).map(drop)
}
