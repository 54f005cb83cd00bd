//! Asks a server whether it is ready, in its own protocol.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::cell::endpoint::{Endpoint, HOST};
use crate::manifest::service::Server;

/// The time to wait for an answer, or for a proxy to close the connection.
const READ_TIMEOUT: Duration = Duration::from_millis(200);

/// A container engine accepts connections before the server does, and then closes them. With
/// `is_proxied`, an unknown server is therefore ready only if its connection stays open.
pub fn is_ready(endpoint: &Endpoint, is_proxied: bool) -> bool {
    let ask = || -> io::Result<bool> {
        let mut stream = TcpStream::connect((HOST, endpoint.port))?;
        stream.set_read_timeout(Some(READ_TIMEOUT))?;
        let mut answer = [0; 5];
        let Some(server) = endpoint.server else {
            let is_silent = |error: io::Error| {
                matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
            };
            return Ok(!is_proxied
                || stream
                    .read(&mut answer)
                    .map_or_else(is_silent, |size| size > 0));
        };
        stream.write_all(&question(server, endpoint))?;
        stream.read_exact(&mut answer)?;
        Ok(match server {
            // The server asks for the login, instead of saying that it is starting.
            Server::Postgres => answer[0] == b'R',
            // The greeting has a header of four bytes, and then the version of the protocol.
            Server::Mysql | Server::Mariadb => answer[4] == 10,
            Server::Redis | Server::Valkey => [b"+PONG", b"-NOAU"].contains(&&answer),
        })
    };
    ask().unwrap_or(false)
}

fn question(server: Server, Endpoint { user, database, .. }: &Endpoint) -> Vec<u8> {
    match server {
        Server::Postgres => {
            let startup = format!("\0\x03\0\0user\0{user}\0database\0{database}\0\0");
            let length = u32::try_from(startup.len() + 4).unwrap_or_default();
            [&length.to_be_bytes(), startup.as_bytes()].concat()
        }
        Server::Mysql | Server::Mariadb => Vec::new(),
        Server::Redis | Server::Valkey => b"PING\r\n".to_vec(),
    }
}
