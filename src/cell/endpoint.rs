//! Says how steps reach a cell's services.

use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::base::paths;
use crate::manifest::service::Server;
use crate::manifest::template::ServiceValue;

pub const HOST: &str = "127.0.0.1";

/// The address and the login of one service.
#[derive(Debug, Clone)]
pub struct Endpoint {
    pub name: String,
    pub server: Option<Server>,
    pub port: u16,
    pub user: String,
    /// This is empty if the server asks for no password.
    pub password: String,
    pub database: String,
    /// An empty directory for the service's data.
    pub dir: PathBuf,
    /// The directories that hold the server's programs, such as `psql`.
    pub programs: Vec<String>,
}

impl Endpoint {
    pub fn get(&self, value: ServiceValue) -> String {
        match value {
            ServiceValue::Host => HOST.to_owned(),
            ServiceValue::Port => self.port.to_string(),
            ServiceValue::User => self.user.clone(),
            ServiceValue::Password => self.password.clone(),
            ServiceValue::Database => self.database.clone(),
            ServiceValue::Url => self.url(),
            ServiceValue::Dir => paths::text(&self.dir),
        }
    }

    fn url(&self) -> String {
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
        let [user, password, database] = [&self.user, &self.password, &self.database]
            .map(|text| utf8_percent_encode(text, RESERVED).to_string());
        let address = format!("{HOST}:{}", self.port);
        let (scheme, user, path) = match self.server {
            None => return format!("http://{address}"),
            Some(Server::Postgres) => ("postgresql", user, database),
            Some(Server::Mysql | Server::Mariadb) => ("mysql", user, database),
            Some(Server::Redis | Server::Valkey) => ("redis", user, "0".to_owned()),
        };
        match (scheme, user.as_str(), password.as_str()) {
            // redis-cli would take a user without a password for the password.
            ("redis", _, "") | (_, "", "") => format!("{scheme}://{address}/{path}"),
            (_, _, "") => format!("{scheme}://{user}@{address}/{path}"),
            _ => format!("{scheme}://{user}:{password}@{address}/{path}"),
        }
    }

    /// Returns the variables from which the server's clients usually take its address.
    pub fn variables(&self) -> Vec<(String, String)> {
        use ServiceValue::{Database, Host, Password, Port, Url, User};
        let usual: &[_] = match self.server {
            None => &[],
            Some(Server::Postgres) => &[
                ("DATABASE_URL", Url),
                ("PGHOST", Host),
                ("PGPORT", Port),
                ("PGUSER", User),
                ("PGPASSWORD", Password),
                ("PGDATABASE", Database),
            ],
            Some(Server::Mysql | Server::Mariadb) => &[
                ("DATABASE_URL", Url),
                ("MYSQL_HOST", Host),
                ("MYSQL_PORT", Port),
                ("MYSQL_TCP_PORT", Port),
                ("MYSQL_USER", User),
                ("MYSQL_PASSWORD", Password),
                ("MYSQL_PWD", Password),
                ("MYSQL_DATABASE", Database),
            ],
            Some(Server::Redis | Server::Valkey) => &[
                ("REDIS_URL", Url),
                ("REDIS_HOST", Host),
                ("REDIS_PORT", Port),
                ("REDIS_PASSWORD", Password),
            ],
        };
        let own = format!(
            "ENVGRID_SERVICE_{}_PORT",
            self.name.to_uppercase().replace('-', "_")
        );
        let usual = usual
            .iter()
            .map(|(name, value)| (name.to_string(), self.get(*value)));
        usual.chain([(own, self.get(Port))]).collect()
    }
}

#[test]
fn a_url_keeps_the_login_as_text() {
    let url = |server, password: &str| {
        let endpoint = Endpoint {
            name: "db".into(),
            server,
            port: 1,
            user: "a b".into(),
            password: password.into(),
            database: "x_y".into(),
            dir: PathBuf::new(),
            programs: Vec::new(),
        };
        endpoint.url().replace(HOST, "host")
    };
    assert_eq!(
        url(Some(Server::Postgres), "p@/"),
        "postgresql://a%20b:p%40%2F@host:1/x_y"
    );
    assert_eq!(url(Some(Server::Mysql), ""), "mysql://a%20b@host:1/x_y");
    assert_eq!(url(Some(Server::Redis), "p"), "redis://a%20b:p@host:1/0");
    assert_eq!(url(Some(Server::Valkey), ""), "redis://host:1/0");
}
