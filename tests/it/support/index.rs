//! A Python package index that listens on the loopback interface.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::package::{Distribution, LONG_AGO, Package};
use super::server::{Request, Response, Server};
use super::sha256;

pub struct Index {
    server: Server,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
struct Contents {
    files: Vec<Distribution>,
    html: bool,
    authorization: Option<String>,
    refusal: Option<u16>,
    file_cache_control: Option<String>,
    outage: Option<String>,
    understated_prefix: Option<String>,
}

impl Index {
    /// Starts an empty index that serves JSON (PEP 691) with upload times.
    pub fn new() -> Self {
        let contents = Arc::new(Mutex::new(Contents::default()));
        let served = Arc::clone(&contents);
        let server = Server::start(move |request| served.lock().unwrap().answer(request));
        Self { server, contents }
    }

    /// Makes the index serve HTML (PEP 503) instead of JSON, as many private indexes do.
    pub fn without_upload_times(self) -> Self {
        self.contents.lock().unwrap().html = true;
        self
    }

    /// Refuses any request that lacks these credentials, given as `user:password`.
    pub fn with_login(self, login: &str) -> Self {
        let header = format!("Basic {}", BASE64_STANDARD.encode(login));
        self.contents.lock().unwrap().authorization = Some(header);
        self
    }

    /// Answers a request that lacks the login with this status, instead of 401.
    #[cfg(unix)]
    pub fn refusing_with(self, status: u16) -> Self {
        self.contents.lock().unwrap().refusal = Some(status);
        self
    }

    /// Sends this `Cache-Control` header with each file.
    pub fn caching_files(self, header: &str) -> Self {
        self.contents.lock().unwrap().file_cache_control = Some(header.into());
        self
    }

    /// Makes the index answer 503 for every path that starts with `prefix`, until `recover` is
    /// called.
    pub fn go_down(&self, prefix: &str) {
        self.contents.lock().unwrap().outage = Some(prefix.into());
    }

    /// Lists the files whose names start with `prefix` with half of their size.
    pub fn understate_size(&self, prefix: &str) {
        self.contents.lock().unwrap().understated_prefix = Some(prefix.into());
    }

    pub fn recover(&self) {
        self.contents.lock().unwrap().outage = None;
    }

    pub fn url(&self) -> String {
        self.server.url("/simple/")
    }

    pub fn requests(&self) -> Vec<Request> {
        self.server.requests()
    }

    pub fn publish(&self, package: Package) -> &Self {
        self.add(package.build())
    }

    /// Publishes a package in place of any file of the same name.
    pub fn republish(&self, package: Package) -> &Self {
        let file = package.build();
        let is_other = |old: &Distribution| old.filename != file.filename;
        self.contents.lock().unwrap().files.retain(is_other);
        self.add(file)
    }

    /// Publishes a plain wheel for each version.
    pub fn releases(&self, name: &str, versions: &[&str]) -> &Self {
        self.releases_with(name, versions, |package| package)
    }

    /// Publishes a package for each version, after applying `change` to a plain wheel.
    pub fn releases_with(
        &self,
        name: &str,
        versions: &[&str],
        change: impl Fn(Package) -> Package,
    ) -> &Self {
        for version in versions {
            self.publish(change(Package::new(name, version)));
        }
        self
    }

    /// Publishes an existing wheel file.
    pub fn upload(&self, wheel: &Path) -> &Self {
        self.add(Distribution {
            filename: wheel.file_name().unwrap().to_str().unwrap().into(),
            bytes: fs::read(wheel).unwrap(),
            requires_python: None,
            uploaded: LONG_AGO.into(),
            yanked: false,
        })
    }

    fn add(&self, file: Distribution) -> &Self {
        self.contents.lock().unwrap().files.push(file);
        self
    }
}

impl Contents {
    fn answer(&self, request: &Request) -> Response {
        if self
            .outage
            .as_ref()
            .is_some_and(|prefix| request.path.starts_with(prefix))
        {
            return Response::status(503);
        }
        let required = self.authorization.as_deref();
        if required.is_some() && request.header("Authorization") != required {
            return Response::status(self.refusal.unwrap_or(401))
                .header("WWW-Authenticate", "Basic realm=\"index\"");
        }
        // A client that uses the index as its proxy sends a whole URL.
        let path = match request.path.strip_prefix("http://") {
            Some(url) => url.split_once('/').unwrap_or_default().1,
            None => &request.path,
        };
        let found = match path.trim_matches('/').split_once('/') {
            Some(("simple", name)) => self.page(name),
            Some(("files", filename)) => self.download(&filename.replace("%2B", "+")),
            _ => None,
        };
        found.unwrap_or_else(|| Response::status(404))
    }

    fn download(&self, filename: &str) -> Option<Response> {
        let file = self.files.iter().find(|file| file.filename == filename)?;
        let response = Response::ok("application/octet-stream", file.bytes.clone());
        Some(match &self.file_cache_control {
            Some(header) => response.header("Cache-Control", header),
            None => response,
        })
    }

    fn page(&self, name: &str) -> Option<Response> {
        let prefix = format!("{}-", name.replace('-', "_"));
        let files: Vec<_> = self
            .files
            .iter()
            .filter(|f| f.filename.starts_with(&prefix))
            .collect();
        (!files.is_empty()).then(|| match self.html {
            true => html_page(name, &files),
            false => json_page(name, &files, self.understated_prefix.as_deref()),
        })
    }
}

fn json_page(name: &str, files: &[&Distribution], understated_prefix: Option<&str>) -> Response {
    let describe = |file: &&Distribution| {
        let is_understated =
            understated_prefix.is_some_and(|prefix| file.filename.starts_with(prefix));
        json!({
            "filename": file.filename,
            "url": format!("/files/{}", file.filename),
            "hashes": { "sha256": sha256(&file.bytes) },
            "size": file.bytes.len() / if is_understated { 2 } else { 1 },
            "requires-python": file.requires_python,
            "upload-time": format!("{}T06:00:00Z", file.uploaded),
            "yanked": file.yanked,
        })
    };
    let files: Vec<_> = files.iter().map(describe).collect();
    let page = json!({ "meta": { "api-version": "1.1" }, "name": name, "files": files });
    Response::ok("application/vnd.pypi.simple.v1+json", page.to_string())
}

fn html_page(name: &str, files: &[&Distribution]) -> Response {
    let mut page = format!("<!DOCTYPE html><title>{name}</title>\n");
    for Distribution {
        filename,
        bytes,
        requires_python,
        yanked,
        ..
    } in files
    {
        let digest = sha256(bytes);
        let mut data = String::from(if *yanked { " data-yanked" } else { "" });
        if let Some(specifier) = requires_python {
            let escaped = specifier.replace('<', "&lt;").replace('>', "&gt;");
            data += &format!(" data-requires-python=\"{escaped}\"");
        }
        page += &format!("<a href=\"/files/{filename}#sha256={digest}\"{data}>{filename}</a>\n");
    }
    Response::ok("text/html", page)
}
