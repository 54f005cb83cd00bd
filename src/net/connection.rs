//! The certificates and proxies that an HTTP client connects with.

use std::path::{Path, PathBuf};

use reqwest::blocking::ClientBuilder;
use reqwest::{Certificate, Identity, NoProxy, Proxy};
use url::Url;

use super::failure::{Failure, root_cause};
use crate::base::files;
use crate::base::host::Vars;

/// The settings that a client has in addition to those of the system.
#[derive(Debug, Clone, Default)]
pub struct Connection {
    /// The PEM files of more certificate authorities to trust, and directories of such files.
    pub authorities: Vec<PathBuf>,
    /// Whether Mozilla's authorities are trusted, even on a Linux that has none installed.
    pub bundled_authorities: bool,
    /// A PEM file with the client's certificate and its private key.
    pub client_certificate: Option<PathBuf>,
    /// If this names a proxy, it replaces the proxies of the system.
    pub proxies: Proxies,
    /// The hosts whose certificates are not checked. Each is `*`, a host with an optional port, or
    /// a URL.
    pub insecure_hosts: Vec<String>,
}

/// The proxy for each scheme.
#[derive(Debug, Clone, Default)]
pub struct Proxies {
    pub http: Option<String>,
    pub https: Option<String>,
    /// The hosts that are reached directly, separated by commas.
    pub bypass: Option<String>,
}

impl Proxies {
    /// Reads `HTTP_PROXY` and the variables that go with it, in upper or lower case.
    pub fn from_variables(vars: &Vars) -> Self {
        let get = |name: &str| {
            let value = vars.non_empty(name);
            Some(value.or(vars.non_empty(&name.to_lowercase()))?.to_owned())
        };
        Self {
            http: get("HTTP_PROXY").or_else(|| get("ALL_PROXY")),
            https: get("HTTPS_PROXY").or_else(|| get("ALL_PROXY")),
            bypass: get("NO_PROXY"),
        }
    }
}

/// Returns the paths in `SSL_CERT_FILE` and `SSL_CERT_DIR` that exist.
pub fn authorities_in(vars: &Vars) -> Vec<PathBuf> {
    let file = vars.path("SSL_CERT_FILE");
    let paths = file.into_iter().chain(vars.paths("SSL_CERT_DIR"));
    paths.filter(|path| path.exists()).collect()
}

impl Connection {
    pub(super) fn is_insecure(&self, url: &Url) -> bool {
        let matches = |host: &String| {
            let (scheme, rest) = host.split_once("://").unwrap_or((url.scheme(), host));
            let authority = rest.split('/').next().unwrap_or(rest).to_lowercase();
            let name = url.host_str().unwrap_or_default();
            let port = url.port_or_known_default().unwrap_or_default();
            scheme == url.scheme() && ["*", name, &format!("{name}:{port}")].contains(&&*authority)
        };
        self.insecure_hosts.iter().any(matches)
    }

    /// Applies the settings to `builder`. `own_vars` are the variables of this process.
    pub(super) fn apply(
        &self,
        mut builder: ClientBuilder,
        own_vars: &Vars,
    ) -> Result<ClientBuilder, Failure> {
        // On Linux, the system's certificate verifier reads the variables itself.
        let already_read = authorities_in(own_vars);
        let is_new = |path: &&PathBuf| !cfg!(target_os = "linux") || !already_read.contains(path);
        for path in self.authorities.iter().filter(is_new) {
            builder = builder.tls_certs_merge(read_authorities(path)?);
        }
        if self.bundled_authorities {
            builder = builder.tls_certs_merge(bundled_authorities());
        }
        if let Some(path) = &self.client_certificate {
            let pem = fs_err::read_to_string(path).map_err(Failure::local)?;
            builder = builder.identity(identity(&pem).map_err(|error| unusable(path, &error))?);
        }
        let Proxies {
            http,
            https,
            bypass,
        } = &self.proxies;
        let proxies = [
            http.as_deref().map(Proxy::http),
            https.as_deref().map(Proxy::https),
        ];
        for proxy in proxies.into_iter().flatten() {
            let proxy = proxy.map_err(|error| {
                Failure::Permanent(format!("the proxy is invalid: {}", root_cause(&error)))
            })?;
            let bypass = bypass.as_deref().and_then(NoProxy::from_string);
            builder = builder.proxy(proxy.no_proxy(bypass));
        }
        Ok(builder)
    }
}

fn unusable(path: &Path, error: &reqwest::Error) -> Failure {
    Failure::Permanent(format!("{}: {}", path.display(), root_cause(error)))
}

fn read_authorities(path: &Path) -> Result<Vec<Certificate>, Failure> {
    let read = |file: &Path| {
        let bundle = fs_err::read(file).map_err(Failure::local)?;
        Certificate::from_pem_bundle(&bundle).map_err(|error| unusable(file, &error))
    };
    if !path.is_dir() {
        return read(path);
    }
    // A directory of certificates often holds other files too.
    let files = files::list(path);
    let bundles = files.iter().filter_map(|file| read(file).ok());
    Ok(bundles.flatten().collect())
}

#[cfg(target_os = "linux")]
fn bundled_authorities() -> Vec<Certificate> {
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    roots.flat_map(|root| Certificate::from_der(root)).collect()
}

/// macOS and Windows always have the public authorities.
#[cfg(not(target_os = "linux"))]
fn bundled_authorities() -> Vec<Certificate> {
    Vec::new()
}

#[cfg(target_os = "linux")]
fn identity(pem: &str) -> reqwest::Result<Identity> {
    Identity::from_pem(pem.as_bytes())
}

/// The system's TLS library takes the certificates and the key separately.
#[cfg(not(target_os = "linux"))]
fn identity(pem: &str) -> reqwest::Result<Identity> {
    const BEGIN: &str = "-----BEGIN ";
    let blocks = pem.split(BEGIN).skip(1);
    let (key, certificates): (String, String) = blocks
        .map(|block| format!("{BEGIN}{block}"))
        .partition(|block| block.contains("PRIVATE KEY-----"));
    Identity::from_pkcs8_pem(certificates.as_bytes(), key.as_bytes())
}

#[test]
fn an_insecure_host_must_match_in_each_part_that_it_gives() {
    let url = Url::parse("https://wheels.example.org/simple/").unwrap();
    for (host, matches) in [
        ("*", true),
        ("wheels.example.org", true),
        ("wheels.example.org:443", true),
        ("https://wheels.example.org/other", true),
        ("wheels.example.org:8443", false),
        ("http://wheels.example.org", false),
        ("example.org", false),
    ] {
        let connection = Connection {
            insecure_hosts: vec![host.into()],
            ..Connection::default()
        };
        assert_eq!(connection.is_insecure(&url), matches, "{host}");
    }
}
