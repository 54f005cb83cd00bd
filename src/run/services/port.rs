//! Chooses and reserves the ports of services.

use std::collections::BTreeSet;
use std::net::{TcpListener, TcpStream};
use std::num::NonZeroU16;

use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::file_lock::FileLock;
use crate::cell::endpoint::HOST;
use crate::cell::inputs::CellInputs;

/// Returns the fixed port, or else a free one together with a listener that keeps it free.
pub fn choose(fixed: Option<NonZeroU16>) -> Result<(u16, Option<TcpListener>)> {
    if let Some(port) = fixed {
        return Ok((port.get(), None));
    }
    let listener = TcpListener::bind((HOST, 0))?;
    Ok((listener.local_addr()?.port(), Some(listener)))
}

/// Waits until no other cell uses these ports. Fails if another program does.
pub fn take_turns(
    ports: impl Iterator<Item = NonZeroU16>,
    cell: &CellInputs<'_>,
) -> Result<Vec<FileLock>> {
    let take = |port: NonZeroU16| {
        let key = Digest::of_kind("port", &port);
        let lock = cell
            .context
            .store
            .lock(&key, &format!("port {port}"), &cell.report)?;
        let address = (HOST, port.get());
        // On macOS and Windows, binding can succeed although a server listens on every address.
        if TcpStream::connect(address).is_ok() {
            return Err(
                Error::setup(format!("another program is listening on port {port}"))
                    .hint("stop that program, or remove the service's `port` to get a free one"),
            );
        }
        Ok(lock)
    };
    // Every cell takes its ports in the same order, so no two can wait for each other.
    BTreeSet::from_iter(ports).into_iter().map(take).collect()
}
