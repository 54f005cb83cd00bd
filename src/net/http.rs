//! The HTTP client that all of envgrid uses.
//!
//! This module follows redirects itself, so that credentials are sent only to the host that they
//! belong to.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use base64::Engine;
use reqwest::blocking::{Body, Client};
use url::Url;

use super::connection::{self, Connection};
pub use super::failure::{Failure, show_url};
use super::failure::{is_rejected_by_tls, root_cause};
pub use super::response::Response;
use crate::base::diagnostic::Error;
use crate::base::event::Reporter;
use crate::base::host::Vars;
use crate::base::process::interrupt;
use crate::base::{interruptible, secret, time};

const TIMEOUT_VARIABLE: &str = "ENVGRID_HTTP_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 20;
const MAX_ATTEMPTS: u32 = 4;
/// The longest delay before a retry. If a server asks for more, the request fails.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(120);
/// The slowest upload speed that does not cause a timeout, in bytes per second.
const MIN_UPLOAD_SPEED: u64 = 32 << 10;

/// An HTTP client. The underlying client is built when the first request is sent.
pub struct Http {
    vars: Vars,
    offline: bool,
    /// How long a connection may stall.
    timeout: Duration,
    report: Reporter,
    connection: Connection,
    client: OnceLock<Result<Client, Failure>>,
    /// The client for the hosts whose certificates the user does not want checked.
    insecure_client: OnceLock<Result<Client, Failure>>,
    /// The real region of each S3 bucket that turned out not to be in the configured one.
    bucket_regions: Mutex<BTreeMap<String, String>>,
}

/// The URL and the headers of a request.
#[derive(Debug, Clone)]
pub struct Request {
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// Headers that are sent only to the origin of `url`, and not to another one after a redirect.
    pub private_headers: Vec<(String, String)>,
}

impl Request {
    /// Creates a request. Credentials in the URL are moved to an `Authorization` header.
    pub fn get(url: &str) -> Self {
        let (public_url, userinfo) = secret::split_url(url);
        let authorization = userinfo.map(|userinfo| {
            let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
            let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
            basic_authorization(&decode(user), &decode(password))
        });
        Self {
            url: public_url,
            headers: Vec::new(),
            private_headers: authorization.into_iter().collect(),
        }
    }
}

/// Returns the name and value of the header for HTTP Basic authentication.
pub fn basic_authorization(user: &str, password: &str) -> (String, String) {
    let token = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
    ("authorization".to_owned(), format!("Basic {token}"))
}

impl Http {
    pub(super) fn lock_bucket_regions(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.bucket_regions
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Creates a client that announces its retries to `report`.
    pub fn new(vars: &Vars, offline: bool, report: Reporter) -> Result<Self, Error> {
        Ok(Self {
            vars: vars.clone(),
            offline,
            timeout: vars
                .non_empty(TIMEOUT_VARIABLE)
                .map_or(Ok(DEFAULT_TIMEOUT), parse_timeout)?,
            report,
            connection: Connection {
                authorities: connection::authorities_in(vars),
                ..Connection::default()
            },
            client: OnceLock::new(),
            insecure_client: OnceLock::new(),
            bucket_regions: Mutex::default(),
        })
    }

    /// Returns a client like this one that uses `connection`, and waits for at least `timeout`.
    pub fn with_connection(&self, connection: Connection, timeout: Duration) -> Self {
        Self {
            vars: self.vars.clone(),
            offline: self.offline,
            timeout: self.timeout.max(timeout),
            report: self.report.clone(),
            connection,
            client: OnceLock::new(),
            insecure_client: OnceLock::new(),
            bucket_regions: Mutex::default(),
        }
    }

    /// Sends a `GET` request once, without retries. A status of 400 or higher is a failure.
    pub fn send(&self, request: &Request) -> Result<Response, Failure> {
        let response = self.exchange("GET", request, None, |_| true)?;
        if response.is_failure() {
            return Err(response.failure(None));
        }
        Ok(response)
    }

    /// Sends a request with an optional body and its size, and returns the response whatever its
    /// status is. A redirect is followed only for `GET`, and only if `should_follow` agrees.
    pub(super) fn exchange(
        &self,
        method: &str,
        request: &Request,
        mut body: Option<(Body, u64)>,
        should_follow: impl Fn(&Response) -> bool,
    ) -> Result<Response, Failure> {
        if self.offline {
            return Err(Failure::Offline);
        }
        let method: reqwest::Method = method
            .parse()
            .map_err(|_| Failure::Permanent("invalid method".into()))?;
        let invalid = |error: url::ParseError| Failure::Permanent(format!("invalid URL: {error}"));
        let original_url = Url::parse(&request.url).map_err(invalid)?;
        let mut url = original_url.clone();
        for _ in 0..MAX_REDIRECTS {
            let private = if url.origin() == original_url.origin() {
                request.private_headers.as_slice()
            } else {
                &[]
            };
            let headers = request.headers.iter().chain(private);
            let mut builder = self.client_for(&url)?.request(method.clone(), url.clone());
            if let Some((body, size)) = body.take() {
                // The client's timeout would treat the whole upload as one stall, so the upload
                // gets a limit that depends on its size.
                builder = builder
                    .body(body)
                    .timeout(MAX_RETRY_DELAY + Duration::from_secs(size / MIN_UPLOAD_SPEED));
            }
            let builder = headers.fold(builder, |builder, (name, value)| {
                builder.header(name, value)
            });
            let sent = interruptible::call(move || builder.send()).map_err(Failure::local)?;
            let response = sent.map(Response::new).map_err(|error| {
                if error.is_builder() || is_rejected_by_tls(&error) {
                    Failure::Permanent(root_cause(&error))
                } else {
                    Failure::transport(&error)
                }
            })?;
            match response.header("location") {
                Some(location)
                    if response.is_redirect() && method == "GET" && should_follow(&response) =>
                {
                    url = url.join(location).map_err(invalid)?
                }
                _ => return Ok(response),
            }
        }
        Err(Failure::Permanent(format!(
            "more than {MAX_REDIRECTS} redirects"
        )))
    }

    /// Downloads a whole response, with retries. Fails if the body has more than `limit` bytes.
    pub fn fetch(&self, request: &Request, limit: u64) -> Result<(Response, Vec<u8>), Failure> {
        self.retry(&request.url, || {
            let mut response = self.send(request)?;
            let body = response.read_body(limit)?;
            Ok((response, body))
        })
    }

    /// Calls `attempt`, which sends a request to `url`, and retries it after a transient failure.
    /// The delay doubles each time, unless the server asks for a specific delay.
    pub fn retry<T>(
        &self,
        url: &str,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut failures = 0;
        loop {
            let failure = match attempt() {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            failures += 1;
            let delay = match failure {
                Failure::Status {
                    retry_after: Some(delay),
                    ..
                } => delay,
                _ => Duration::from_millis(125) * 2_u32.pow(failures),
            };
            if !failure.is_transient() || failures == MAX_ATTEMPTS || delay > MAX_RETRY_DELAY {
                return Err(failure);
            }
            self.report.info(format!(
                "{}: {failure}; retrying in {} (attempt {} of {MAX_ATTEMPTS})",
                show_url(url),
                time::show_seconds(delay.as_secs_f64()),
                failures + 1
            ));
            interrupt::sleep(delay)?;
        }
    }

    fn client_for(&self, url: &Url) -> Result<&Client, Failure> {
        let is_insecure = self.connection.is_insecure(url);
        let client = if is_insecure {
            &self.insecure_client
        } else {
            &self.client
        };
        let client = client.get_or_init(|| self.build(is_insecure));
        client.as_ref().map_err(Failure::clone)
    }

    fn build(&self, is_insecure: bool) -> Result<Client, Failure> {
        let builder = Client::builder()
            .user_agent(concat!("envgrid/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .tls_danger_accept_invalid_certs(is_insecure)
            .timeout(self.timeout);
        self.connection
            .apply(builder, &self.vars)?
            .build()
            .map_err(|error| Failure::Permanent(root_cause(&error)))
    }
}

fn parse_timeout(text: &str) -> Result<Duration, Error> {
    // The upper limit keeps the deadline within the range of the system's clock.
    let seconds = text.trim().parse().ok().filter(|seconds| *seconds > 0.0);
    seconds
        .map(|seconds: f64| Duration::from_secs_f64(seconds.min(u32::MAX.into())))
        .ok_or_else(|| {
            Error::usage(format!(
                "{TIMEOUT_VARIABLE} is `{text}`, which is not a positive number of seconds"
            ))
            .hint("set it to a number without a unit, such as 60")
        })
}
