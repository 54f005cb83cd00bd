//! Lists the releases of a package. It asks the same indexes as uv, in the same order.

mod client;
mod credentials;
mod netrc;
mod page;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use self::client::Client;
pub use self::page::Listed;
use crate::base::diagnostic::Result;
use crate::base::{files, paths, schedule};
use crate::cache::context::Context;
use crate::deps::index_access::IndexStrategy;
use crate::python::wheel::WheelName;
use crate::python::{Name, Version, wheel};
use crate::tools::uv::Uv;
use crate::tools::uv::index_config::{Index, IndexConfig};

/// A wheel or sdist of a release.
#[derive(Debug, Clone)]
pub struct File {
    /// The parsed name of the wheel, or `None` for an sdist.
    pub wheel: Option<WheelName>,
    pub listed: Listed,
    /// The position of the file's source among those that have the package.
    rank: usize,
}

/// The files of a package for each version, with the lowest version first.
pub type Releases = BTreeMap<Version, Vec<File>>;

/// Looks up packages on the indexes of a cell, and keeps the results in memory.
pub struct Catalog<'a> {
    client: Client<'a>,
    sources: &'a IndexConfig,
    indexes: &'a [Index],
    loaded: Mutex<HashMap<Name, Arc<Releases>>>,
}

impl<'a> Catalog<'a> {
    pub fn new(context: &'a Context, sources: &'a IndexConfig, uv: &'a Uv<'a>) -> Result<Self> {
        Ok(Self {
            client: Client::new(uv, &context.store, sources.strategy())?,
            sources,
            indexes: uv.indexes()?,
            loaded: Mutex::default(),
        })
    }

    /// Fetches the releases of several packages in parallel. Errors are ignored here, and appear
    /// when [`Self::releases`] is called for the package.
    pub fn prefetch<'n>(&self, names: impl Iterator<Item = &'n Name>) {
        let names: Vec<&Name> = names.collect();
        schedule::parallel(&names, |name| self.releases(name).is_ok());
    }

    /// Returns the releases of `name` from the indexes and the `--find-links` locations.
    pub fn releases(&self, name: &Name) -> Result<Arc<Releases>> {
        let loaded = || self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = loaded().get(name) {
            return Ok(Arc::clone(found));
        }
        // A package that has its own index is looked up nowhere else.
        let scoped = self
            .indexes
            .iter()
            .find(|index| index.packages.contains(name));
        let general = self
            .indexes
            .iter()
            .filter(|index| scoped.is_none() && index.packages.is_empty());
        let mut lists = Vec::new();
        for link in self.sources.find_links.iter().filter(|_| scoped.is_none()) {
            let flat = Index {
                url: link.clone(),
                flat: true,
                ..Index::default()
            };
            lists.extend(self.files(name, &flat)?);
        }
        for index in scoped.into_iter().chain(general) {
            if let Some(files) = self.files(name, index)? {
                lists.push(files);
                if self.sources.strategy() == IndexStrategy::FirstIndex {
                    break;
                }
            }
        }
        let mut releases = Releases::new();
        for (rank, files) in lists.into_iter().enumerate() {
            for (version, listed) in files {
                releases.entry(version).or_default().push(File {
                    wheel: WheelName::parse(&listed.filename),
                    listed,
                    rank,
                });
            }
        }
        Ok(Arc::clone(
            loaded().entry(name.clone()).or_insert(Arc::new(releases)),
        ))
    }

    /// Returns the releases among which uv would find the lowest version. `lowest_fitting` returns
    /// the lowest release in a list that meets the requirements.
    ///
    /// With `unsafe-first-match`, a later index cannot undercut a version that fits.
    pub fn releases_by_priority(
        &self,
        name: &Name,
        lowest_fitting: impl Fn(&Releases) -> Option<Version>,
    ) -> Result<Releases> {
        let all = self.releases(name)?;
        let keep = |is_kept: &dyn Fn(&Version, &File) -> bool| {
            let mut releases = Releases::clone(&all);
            releases.retain(|version, files| {
                files.retain(|file| is_kept(version, file));
                !files.is_empty()
            });
            releases
        };
        if self.sources.strategy() == IndexStrategy::UnsafeFirstMatch {
            let last = all.values().flatten().map(|file| file.rank).max();
            for rank in 0..last.unwrap_or_default() {
                if let Some(lowest) = lowest_fitting(&keep(&|_, file| file.rank == rank)) {
                    return Ok(keep(&|version, file| {
                        file.rank <= rank || *version > lowest
                    }));
                }
            }
        }
        Ok(Releases::clone(&all))
    }

    /// Returns the files of `name` on an index, or `None` if the index does not have the package.
    fn files(&self, name: &Name, index: &Index) -> Result<Option<Vec<(Version, Listed)>>> {
        let url = index.page_url(name);
        let listed = match paths::from_file_url(&url) {
            Some(path) => match std::fs::read_to_string(path.join("index.html"))
                .or_else(|_| std::fs::read_to_string(&path))
            {
                Ok(html) => Some(page::from_html(&html)),
                Err(_) => index.flat.then(|| {
                    let files = files::list(&path).into_iter();
                    files
                        .map(|file| Listed::named(paths::file_name(&file)))
                        .collect()
                }),
            },
            None => self.client.page(&url, index)?,
        };
        let file = |listed: Listed| Some((wheel::version_of(&listed.filename, name)?, listed));
        let files = listed.map(|listed| Vec::from_iter(listed.into_iter().filter_map(file)));
        // An empty page of the package's own still claims the name.
        Ok(files.filter(|files| !index.flat || !files.is_empty()))
    }
}
