//! The ways in which a request can fail.

use std::time::Duration;
use std::{fmt, io};

use crate::base::diagnostic::Error;
use crate::base::process::interrupt;
use crate::base::secret;

/// Returns whether another program's error `message` reports a failed connection or download.
pub fn is_network_error(message: &str) -> bool {
    const PHRASES: [&str; 13] = [
        "Temporary failure in name resolution",
        "Name or service not known",
        "nodename nor servname provided",
        "getaddrinfo failed",
        "Network is unreachable",
        "Connection reset by peer",
        "Connection refused",
        "Max retries exceeded with url",
        "urlopen error",
        "HTTP Error 5",
        "HTTP Error 429",
        "IncompleteRead",
        "timed out",
    ];
    PHRASES.iter().any(|phrase| message.contains(phrase))
}

/// The reason why a request failed.
#[derive(Debug, Clone)]
pub enum Failure {
    Offline,
    Interrupted,
    Status {
        code: u16,
        retry_after: Option<Duration>,
        /// The service's own name for the error, such as `AccessDenied` on S3.
        error_code: Option<String>,
    },
    /// The connection could not be made, or it broke or stalled.
    Transport {
        reason: String,
        timed_out: bool,
    },
    /// Trying again would not help.
    Permanent(String),
}

impl Failure {
    /// Returns whether a retry could succeed.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Transport { .. }
                | Self::Status {
                    code: 408 | 425 | 429 | 500 | 502..=504,
                    ..
                }
        )
    }

    /// Creates the failure for a network error, and detects whether it was a timeout.
    pub fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let timed_out = causes(error).any(|cause| {
            io_kind(cause) == Some(io::ErrorKind::TimedOut)
                || cause.downcast_ref().is_some_and(reqwest::Error::is_timeout)
        });
        Self::Transport {
            reason: root_cause(error),
            timed_out,
        }
        .unless_interrupted()
    }

    /// Creates the failure for an error of the local file system, which is not retried.
    pub fn local(error: io::Error) -> Self {
        Self::Permanent(error.to_string()).unless_interrupted()
    }

    /// After a signal, every operation fails because of that signal.
    fn unless_interrupted(self) -> Self {
        interrupt::check().map_or(Self::Interrupted, |()| self)
    }

    /// Converts the failure to an error that names `url`, without its secrets.
    pub fn into_error(self, url: &str) -> Error {
        match self {
            Self::Interrupted => Error::interrupted(),
            failure => Error::setup(format!("cannot fetch {}: {failure}", show_url(url))),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error.message().to_owned()).unless_interrupted()
    }
}

type Cause<'a> = &'a (dyn std::error::Error + 'static);

/// Returns the error and its chain of causes. `io::Error::source` skips the wrapped error, so
/// `get_ref` is used for that type.
fn causes(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
    std::iter::successors(Some(error), |error| {
        match error.downcast_ref::<io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as Cause<'_>),
            None => error.source(),
        }
    })
}

fn io_kind(error: Cause<'_>) -> Option<io::ErrorKind> {
    error.downcast_ref().map(io::Error::kind)
}

/// Returns the message of the deepest cause. The others only say that a request failed.
pub fn root_cause(error: Cause<'_>) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// Returns whether TLS rejected the server, for example because of its certificate. rustls reports
/// that as invalid data.
pub fn is_rejected_by_tls(error: &reqwest::Error) -> bool {
    causes(error).any(|cause| io_kind(cause) == Some(io::ErrorKind::InvalidData))
}

/// Returns a URL without its credentials and its query, because both can contain secrets.
pub fn show_url(url: &str) -> String {
    secret::without_credentials(url.split('?').next().unwrap_or(url))
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offline => f.write_str("it is not cached, and envgrid is offline"),
            Self::Interrupted => f.write_str("interrupted"),
            Self::Status {
                code, error_code, ..
            } => {
                let reason = reqwest::StatusCode::from_u16(*code)
                    .ok()
                    .and_then(|code| code.canonical_reason());
                write!(
                    f,
                    "the server answered {code} {}",
                    reason.unwrap_or_default()
                )?;
                error_code
                    .iter()
                    .try_for_each(|name| write!(f, " ({name})"))
            }
            Self::Transport { reason, .. } | Self::Permanent(reason) => f.write_str(reason),
        }
    }
}
