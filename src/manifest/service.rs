//! The `[service]` table, which declares the servers that run while a cell's steps do.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU16;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::one_or_many::OneOrMany;
use super::template::Template;
use super::toml_tree::Located;
use crate::base::diagnostic::{Result, Source};
use crate::base::serde_text;
use crate::base::time::TimeLimit;

/// A server that envgrid knows how to set up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Server {
    Postgres,
    Mysql,
    Mariadb,
    Redis,
    Valkey,
}

impl Server {
    /// Returns the server that a service or an official image of this name is.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "postgres" | "postgresql" => Self::Postgres,
            "mysql" => Self::Mysql,
            "mariadb" => Self::Mariadb,
            "redis" => Self::Redis,
            "valkey" => Self::Valkey,
            _ => return None,
        })
    }

    /// Returns whether the variable `name` configures this server's clients. The caller's value is
    /// meant for another server, and could redirect a step to it.
    pub fn is_client_variable(self, name: &str) -> bool {
        let prefixes: &[&str] = match self {
            // `PG` alone would also match `PGP_KEY`.
            Self::Postgres => &[
                "PGCHANNELBINDING",
                "PGCLIENTENCODING",
                "PGCLUSTER",
                "PGDATA",
                "PGDATESTYLE",
                "PGGEQO",
                "PGGSS",
                "PGHOST",
                "PGKRB",
                "PGLOADBALANCEHOSTS",
                "PGMAXPROTOCOL",
                "PGMINPROTOCOL",
                "PGOAUTH",
                "PGOPTIONS",
                "PGPASS",
                "PGPORT",
                "PGREQUIRE",
                "PGSERVICE",
                "PGSSL",
                "PGSYSCONFDIR",
                "PGTARGETSESSIONATTRS",
                "PGTZ",
                "PGUSER",
                "PSQLRC",
            ],
            Self::Mysql | Self::Mariadb => &["MYSQL_", "MARIADB_", "LIBMYSQL_"],
            Self::Redis | Self::Valkey => &["REDIS_", "REDISCLI_", "VALKEY_", "VALKEYCLI_"],
        };
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    pub fn default_port(self) -> u16 {
        match self {
            Self::Postgres => 5432,
            Self::Mysql | Self::Mariadb => 3306,
            Self::Redis | Self::Valkey => 6379,
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A server that runs while the cell's steps do.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all(deserialize = "kebab-case"))]
pub struct Service {
    /// The kind of server, for which envgrid sets up a login and the usual variables. Default: the
    /// service's name, if that is one of these kinds.
    pub server: Option<Server>,
    /// The version of the server, such as `17`. Default: the cell's value of the matrix key that has
    /// the service's name, or else the newest version.
    pub version: Option<Template>,
    /// The command that starts any other server, in the same form as a step's `run`. It must stay in
    /// the foreground. With `image`, it is the list of arguments for the container.
    pub run: Option<OneOrMany<Template>>,
    /// A container image to run, with Docker or Podman.
    pub image: Option<Template>,
    /// The port on which the server listens inside its container.
    pub container_port: Option<NonZeroU16>,
    /// A fixed port on 127.0.0.1. Cells that use the same one take turns. Default: any free port.
    pub port: Option<NonZeroU16>,
    /// A script that succeeds once the server is ready. With `image`, it runs in the container.
    /// Default: the server is ready when it answers on its port.
    pub ready: Option<Template>,
    /// How long the server may take to get ready. Default: `60s`.
    pub timeout: Option<TimeLimit>,
    /// The name of the login. Default: `postgres` or `root`. For Redis and Valkey, it is always `default`.
    pub user: Option<Template>,
    /// The password of the login, or an empty string for none. Default: a random password.
    pub password: Option<Template>,
    /// The database to create. Default: `test`.
    pub database: Option<Template>,
    /// Environment variables for the server.
    pub env: IndexMap<String, Template>,
}

/// A service as it is written: a table, a version, `true`, or `false` for no service.
#[derive(Debug, Clone)]
pub struct Entry(pub Option<Service>);

impl Service {
    /// Returns the kind of server, unless this is a command or an image that envgrid does not know.
    pub fn server(&self, name: &str) -> Option<Server> {
        let is_command = self.run.is_some() && self.image.is_none();
        self.server.or(Server::named(name)).filter(|_| !is_command)
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let single = [
            &self.version,
            &self.image,
            &self.ready,
            &self.user,
            &self.password,
            &self.database,
        ];
        let run = self.run.iter().flat_map(OneOrMany::as_slice);
        single
            .into_iter()
            .flatten()
            .chain(run)
            .chain(self.env.values())
    }
}

/// Checks that the keys of each service fit together.
pub fn check(services: &IndexMap<String, Located<Entry>>, source: &Arc<Source>) -> Result<()> {
    let mut ports = IndexMap::new();
    for (name, entry) in services {
        let Some(service) = &entry.0 else { continue };
        let fail = |problem: String, hint: &str| {
            let message = format!("the service `{name}` {problem}");
            Err(source.span(entry.range.clone()).error(message).hint(hint))
        };
        let is_known = service.server(name).is_some();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        let is_script = matches!(service.run, Some(OneOrMany::One(_)));
        let is_variable = |name: &String| !name.is_empty() && !name.contains(['=', '\0', '\n']);
        if name.is_empty() || !name.chars().all(is_allowed) {
            return fail(
                "has a name that is not valid".into(),
                "use only letters, digits, `-` and `_`",
            );
        } else if !is_known && service.run.is_none() && service.image.is_none() {
            let hint = "set `server` to postgres, mysql, mariadb, redis or valkey, or give it `run` or `image`";
            return fail("is not a server that envgrid knows".into(), hint);
        } else if service.version.is_some() && (service.run.is_some() || service.image.is_some()) {
            return fail(
                "has a `version` that nothing uses".into(),
                "put the version in `image` or `run`",
            );
        } else if service.image.is_some() && is_script {
            return fail(
                "has an image, so its `run` must be a list".into(),
                "write the container's arguments as a list",
            );
        } else if service.image.is_some() && !is_known && service.container_port.is_none() {
            return fail(
                "has an image, but no `container-port`".into(),
                "set it to the port on which the server listens",
            );
        } else if service
            .run
            .as_ref()
            .is_some_and(|run| run.as_slice().is_empty())
        {
            return fail(
                "has an empty `run`".into(),
                "give it a command, or remove the key",
            );
        } else if !service.env.keys().all(is_variable) {
            return fail(
                "has a variable whose name is not valid".into(),
                "a name cannot be empty or contain `=`",
            );
        } else if let Some(other) = service.port.and_then(|port| ports.insert(port, name)) {
            return fail(
                format!("has the same port as `{other}`"),
                "change one, or leave `port` out",
            );
        }
    }
    Ok(())
}

impl JsonSchema for Entry {
    fn schema_name() -> Cow<'static, str> {
        "ServiceEntry".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let table = generator.subschema_for::<Service>();
        json_schema!({ "anyOf": [table, { "type": ["string", "integer", "boolean"] }] })
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EntryVisitor;

        impl<'de> Visitor<'de> for EntryVisitor {
            type Value = Entry;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a version in quotes, `true`, `false` or a table")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Entry, E> {
                Ok(Entry(Some(Service {
                    version: Some(serde_text::parse(text).map_err(E::custom)?),
                    ..Service::default()
                })))
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Entry, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_bool<E: de::Error>(self, is_wanted: bool) -> Result<Entry, E> {
                Ok(Entry(is_wanted.then(Service::default)))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Entry, A::Error> {
                let service = Service::deserialize(MapAccessDeserializer::new(table))?;
                Ok(Entry(Some(service)))
            }
        }

        deserializer.deserialize_any(EntryVisitor)
    }
}
