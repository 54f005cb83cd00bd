//! Downloads index pages. It logs in when uv would, and reads a status as uv does.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::credentials::{self, ConfiguredCredentials, Header};
use super::page::{self, Listed};
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::secret;
use crate::cache::store::{Bucket, Store};
use crate::deps::index_access::{Authenticate, IndexStrategy};
use crate::net::http::{self, Failure, Http, Request, Response};
use crate::tools::uv::index_config::Index;
use crate::tools::uv::{InfrastructureError, Uv};

const ACCEPT: &str = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1";
const MAX_PAGE_BYTES: u64 = 256 << 20;

/// An index page, as it is stored in the cache.
#[derive(Default, Serialize, Deserialize)]
struct CachedPage {
    etag: Option<String>,
    /// The files on the page, or `None` if the index does not have the package.
    files: Option<Vec<Listed>>,
}

type Answer = Result<(Response, Vec<u8>), Failure>;

pub struct Client<'a> {
    uv: &'a Uv<'a>,
    store: &'a Store,
    http: Http,
    strategy: IndexStrategy,
    /// The result of the search for credentials, by the URL of the index.
    searched: Mutex<HashMap<String, Option<Header>>>,
}

impl<'a> Client<'a> {
    pub fn new(uv: &'a Uv<'a>, store: &'a Store, strategy: IndexStrategy) -> Result<Self> {
        Ok(Self {
            uv,
            store,
            http: uv.http()?,
            strategy,
            searched: Mutex::default(),
        })
    }

    /// Returns the files on a page of `index`, or `None` if the next index is to be asked. The
    /// cached copy is used if the page has not changed, or if envgrid is offline.
    pub fn page(&self, url: &str, index: &Index) -> Result<Option<Vec<Listed>>> {
        let url = &secret::without_credentials(url);
        let key = Digest::of_kind("index page", url);
        let cached: Option<CachedPage> = self.store.read(Bucket::Pages, &key);
        let mut request = Request::get(url);
        request.headers.push(("accept".into(), ACCEPT.into()));
        if let Some(etag) = cached.as_ref().and_then(|page| page.etag.clone()) {
            request.headers.push(("if-none-match".into(), etag));
        }
        let page = match (self.send(&request, index)?, cached) {
            (Ok((response, _)), Some(cached)) if response.status() == 304 => {
                return Ok(cached.files);
            }
            (Err(Failure::Offline), Some(cached)) => return Ok(cached.files),
            (Ok((response, body)), _) => {
                let files = page::parse(&body, response.header("content-type").unwrap_or_default());
                let files = files.map_err(|why| {
                    let url = http::show_url(url);
                    Error::setup(format!("{url} is not an index page: {why}"))
                })?;
                CachedPage {
                    etag: response.header("etag").map(str::to_owned),
                    files: Some(files),
                }
            }
            (Err(Failure::Status { code, .. }), _) if self.means_absent(code, index) => {
                CachedPage::default()
            }
            (
                Err(
                    failure @ Failure::Status {
                        code: 401 | 403, ..
                    },
                ),
                _,
            ) => {
                return Err(self.refusal(failure.into_error(url), index));
            }
            (Err(failure @ (Failure::Offline | Failure::Interrupted)), _) => {
                return Err(failure.into_error(url));
            }
            (Err(failure), _) => {
                return Err(failure
                    .into_error(url)
                    .context(InfrastructureError::Network));
            }
        };
        self.store.write(Bucket::Pages, &key, &page)?;
        Ok(page.files)
    }

    /// Sends the request, with the credentials that the index's `authenticate` calls for.
    fn send(&self, request: &Request, index: &Index) -> Result<Answer> {
        let fetch = |header: Option<Header>| {
            let mut request = request.clone();
            request.private_headers.extend(header);
            self.http.fetch(&request, MAX_PAGE_BYTES)
        };
        let vars = self.uv.variables()?;
        if vars.flag("UV_OFFLINE") {
            return Ok(Err(Failure::Offline));
        }
        let given = ConfiguredCredentials::of(index, vars);
        Ok(match index.options.authenticate {
            Authenticate::Never => fetch(None),
            _ if given.has_password() => fetch(given.header()),
            Authenticate::Always => fetch(Some(self.search(index)?.ok_or_else(|| {
                let url = http::show_url(&index.url);
                let why =
                    format!("{url} has `authenticate = \"always\"`, and no password was found");
                self.refusal(Error::setup(why), index)
            })?)),
            Authenticate::Auto => match fetch(given.header()) {
                // Some indexes hide their packages from strangers with 404.
                refused @ Err(Failure::Status {
                    code: 401 | 403 | 404,
                    ..
                }) => self
                    .search(index)?
                    .map_or(refused, |header| fetch(Some(header))),
                answer => answer,
            },
        })
    }

    /// Searches for the index's credentials once, because the keyring can be slow.
    fn search(&self, index: &Index) -> Result<Option<Header>> {
        let mut searched = self.searched.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = searched.get(&index.url) {
            return Ok(found.clone());
        }
        let found = credentials::search(index, self.uv)?;
        searched.insert(index.url.clone(), found.clone());
        Ok(found)
    }

    /// Returns whether uv takes a status to mean that the index does not have the package.
    fn means_absent(&self, code: u16, index: &Index) -> bool {
        // Unless the user lists the codes, uv knows that PyTorch's indexes answer 403 for this.
        let is_pytorch = || {
            let host = index.url.split('/').nth(2).unwrap_or_default();
            host.split('.').any(|label| label == "pytorch")
        };
        let is_ignored = match &index.options.ignore_error_codes {
            Some(codes) => codes.contains(&code),
            None => code == 403 && is_pytorch(),
        };
        let asks_all = self.strategy != IndexStrategy::FirstIndex;
        !index.flat && (code == 404 || is_ignored || (asks_all && matches!(code, 401 | 403)))
    }

    fn refusal(&self, error: Error, index: &Index) -> Error {
        let error = error.context(InfrastructureError::Credentials);
        self.uv.explain_refusal(error, &index.url)
    }
}
