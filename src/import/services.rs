//! Translates the service containers of a CI job, for any provider.

use indexmap::IndexMap;

use super::draft::Setting;
use super::yaml::Node;
use crate::base::diagnostic::Error;
use crate::base::image::Image;
use crate::job::Job;
use crate::manifest::matrix::Value;
use crate::manifest::service::Server;

/// The largest number of services in one job.
const MAX_SERVICES: usize = 50;
/// The variables of the official images that name the login, in order of precedence.
const POSTGRES_LOGIN: [&[&str]; 3] = [&["POSTGRES_USER"], &["POSTGRES_PASSWORD"], &["POSTGRES_DB"]];
const MYSQL_LOGIN: [&[&str]; 3] = [
    &["MARIADB_USER", "MYSQL_USER"],
    &[
        "MARIADB_PASSWORD",
        "MYSQL_PASSWORD",
        "MARIADB_ROOT_PASSWORD",
        "MYSQL_ROOT_PASSWORD",
    ],
    &["MARIADB_DATABASE", "MYSQL_DATABASE"],
];

/// One service of a job, as it is in one cell. Its values, apart from the image, are templates.
pub struct Container {
    pub name: String,
    pub image: Image,
    pub env: IndexMap<String, String>,
    pub arguments: Vec<String>,
    pub ready: Option<String>,
    pub port: Port,
}

/// The way in which the job's steps reach a service.
#[derive(Clone, Copy)]
pub enum Port {
    /// The port inside the container is published on this port of the host, or else on any.
    Published { inside: u16, host: Option<u16> },
    /// The steps use the service's name as a host name, with the server's usual port.
    Usual,
}

impl Container {
    /// Returns the settings for the service. The error says why it cannot be carried over.
    pub fn settings(mut self) -> Result<Vec<Setting>, String> {
        let (repository, tag) = self.image.repository_and_tag();
        let official = match repository {
            "valkey/valkey" => Some(Server::Valkey),
            name => Server::named(name),
        };
        let is_postgres = [
            "postgis/postgis",
            "pgvector/pgvector",
            "timescale/timescaledb",
        ];
        let server = official.or(is_postgres
            .contains(&repository)
            .then_some(Server::Postgres));
        let version = tag
            .split('-')
            .next()
            .filter(|start| start.starts_with(|c: char| c.is_ascii_digit()));
        let is_plain = official.is_some()
            && self.arguments.is_empty()
            && version
                .is_none_or(|version| version.split('.').all(|part| part.parse::<u32>().is_ok()));
        let (inside, host) = match (self.port, server.map(Server::default_port)) {
            (Port::Published { inside, host }, _) => (inside, host),
            (Port::Usual, Some(usual)) => (usual, Some(usual)),
            (Port::Usual, None) => {
                return Err("the file does not say which port it listens on".into());
            }
        };

        let number = |port: u16| Value::Integer(port.into());
        let mut keys: Vec<(&str, Value)> = Vec::new();
        if let Some(server) = server.filter(|server| Server::named(&self.name) != Some(*server)) {
            keys.push(("server", Value::Text(server.to_string())));
        }
        if is_plain {
            let version = version.unwrap_or("latest").to_owned();
            keys.push(("version", Value::Text(version)));
        } else {
            keys.push(("image", Value::Text(self.image.to_string())));
            if server.is_none_or(|server| server.default_port() != inside) {
                keys.push(("container-port", number(inside)));
            }
            let arguments = Vec::from_iter(self.arguments.drain(..).map(Value::Text));
            keys.extend((!arguments.is_empty()).then_some(("run", Value::List(arguments))));
            keys.extend(
                self.ready
                    .take()
                    .filter(|_| server.is_none())
                    .map(|ready| ("ready", Value::Text(ready))),
            );
        }
        keys.extend(host.map(|port| ("port", number(port))));
        let login = server
            .map(|server| self.take_login(server))
            .unwrap_or_default();
        keys.extend(
            login
                .into_iter()
                .map(|(key, text)| (key, Value::Text(text))),
        );

        let setting = |rest: &[&str], value| Setting {
            path: [&["service", &self.name], rest]
                .concat()
                .into_iter()
                .map(str::to_owned)
                .collect(),
            value,
        };
        let own = keys.into_iter().map(|(key, value)| setting(&[key], value));
        let env = self
            .env
            .iter()
            .map(|(name, value)| setting(&["env", name], Value::Text(value.clone())));
        Ok(own.chain(env).collect())
    }

    /// Removes the variables that create a login, and returns the keys that do the same.
    fn take_login(&mut self, server: Server) -> Vec<(&'static str, String)> {
        let names = match server {
            Server::Postgres => POSTGRES_LOGIN,
            Server::Mysql | Server::Mariadb => MYSQL_LOGIN,
            Server::Redis | Server::Valkey => return vec![("password", String::new())],
        };
        // The image creates no user without a name, and root then keeps its own password.
        if server != Server::Postgres && !names[0].iter().any(|name| self.env.contains_key(*name)) {
            self.env
                .retain(|name, _| !names[1][..2].contains(&name.as_str()));
        }
        let [user, mut password, mut database] =
            names.map(|names| names.iter().find_map(|name| self.env.shift_remove(*name)));
        if server == Server::Postgres {
            password = password.filter(|_| {
                self.env
                    .get("POSTGRES_HOST_AUTH_METHOD")
                    .is_none_or(|method| method != "trust")
            });
            database = database.or(user.clone()).or(Some("postgres".into()));
        }
        self.env.retain(|name, _| {
            // `PGDATA` is a path inside the container.
            !name.contains("_ALLOW_EMPTY_")
                && !["PGDATA", "POSTGRES_HOST_AUTH_METHOD"].contains(&&**name)
        });
        let keys = [
            ("user", user),
            ("password", Some(password.unwrap_or_default())),
            ("database", database),
        ];
        keys.into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .collect()
    }
}

/// Replaces the host name of a service with the loopback address, in the variables of `job` that point
/// to it. Returns a warning about the places that it leaves alone.
pub fn use_loopback(job: &mut Job, hosts: &[String]) -> Option<String> {
    if hosts.is_empty() {
        return None;
    }
    let mut steps = job.steps.to_vec();
    let of_job = job.env.iter_mut().map(|(name, value)| (&*name, value));
    for (name, value) in of_job.chain(steps.iter_mut().flat_map(|step| &mut step.env)) {
        for host in hosts {
            *value = with_loopback(name, value, host);
        }
    }
    job.steps = steps.into();
    Some(format!(
        "the services listen on 127.0.0.1, and no longer under their names ({}): variables were \
         changed to match, but scripts and other files were not",
        hosts.join(", ")
    ))
}

/// Fails if `node` declares more services than can be imported quickly.
pub fn check_count(node: Option<&Node>) -> Result<(), Error> {
    let count = |node: &Node| node.map().map_or(node.items().len(), IndexMap::len);
    match node.filter(|node| count(node) > MAX_SERVICES) {
        Some(node) => Err(node
            .span
            .error(format!("this job has more than {MAX_SERVICES} services"))),
        None => Ok(()),
    }
}

/// Turns a provider's name for a service into one that the manifest allows.
pub fn name(written: &str) -> String {
    written.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

/// Returns the value of the variable `name`, with the loopback address in place of `host`.
fn with_loopback(name: &str, value: &str, host: &str) -> String {
    const LOOPBACK: &str = "127.0.0.1";
    let name = name.to_uppercase();
    if value == host && (name.contains("HOST") || name.contains("SERVER")) {
        return LOOPBACK.to_owned();
    }
    let is_host = |&(start, _): &(usize, &str)| {
        let (before, after) = (&value[..start], &value[start + host.len()..]);
        let authority = after.split('/').next().unwrap_or_default();
        (before.ends_with('@')
            || before.ends_with("//")
            || before.is_empty() && !after.contains('/'))
            && (after.starts_with([':', '/']) || after.is_empty() && !before.is_empty())
            && !authority.contains('@')
    };
    match value.match_indices(host).find(is_host) {
        Some((start, _)) => [&value[..start], LOOPBACK, &value[start + host.len()..]].concat(),
        None => value.to_owned(),
    }
}

#[test]
fn only_a_host_name_becomes_the_loopback_address() {
    for (name, before, after) in [
        (
            "URL",
            "postgres://postgres:postgres@postgres:5432/postgres",
            "postgres://postgres:postgres@L:5432/postgres",
        ),
        ("URL", "postgres://postgres", "postgres://L"),
        ("ADDRESS", "postgres:5432", "L:5432"),
        ("PGHOST", "postgres", "L"),
        ("PGUSER", "postgres", "postgres"),
    ] {
        assert_eq!(
            with_loopback(name, before, "postgres").replace("127.0.0.1", "L"),
            after
        );
    }
}
