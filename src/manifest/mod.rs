//! Finds the manifest, checks it and expands it into cells.
//!
//! The manifest is `envgrid.toml`, or the `[tool.envgrid]` table in `pyproject.toml`.

pub mod affected;
pub mod asset;
pub mod cache;
mod cells;
pub mod ci;
pub mod concurrency;
pub mod definition;
pub mod edit;
pub mod env;
pub mod matrix;
mod minimal;
pub mod one_or_many;
mod order;
mod overrides;
pub mod project;
#[cfg(test)]
mod reference;
pub mod schema;
pub mod service;
pub mod settings;
pub mod step;
pub mod suite;
pub mod system;
pub mod template;
pub mod toml_tree;
mod validate;

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::DeTable;

use self::concurrency::Concurrency;
use self::definition::{CellDefinition, SettingsBuilder};
use self::matrix::{Cell, CellId};
use self::overrides::Layers;
pub use self::overrides::applies;
pub use self::settings::Settings;
use self::toml_tree::{Located, Reader};
use crate::base::diagnostic::{Error, Result, Source, Span};
use crate::base::host::Host;
use crate::base::{paths, secret, text};

pub const FILE_NAME: &str = "envgrid.toml";
const PYPROJECT: &str = "pyproject.toml";
/// The size limit for a manifest, in bytes.
const MAX_SIZE: u64 = 1 << 20;

/// A manifest that has been checked, with its cells and the settings of each cell.
#[derive(Debug)]
pub struct Manifest {
    pub source: Arc<Source>,
    /// The directory that contains the manifest. All paths in the manifest are relative to it.
    pub root: PathBuf,
    /// The cells, in the order in which they run.
    pub cells: Vec<Cell>,
    pub ci: ci::Ci,
    /// The default of `run --jobs`.
    pub jobs: Option<Concurrency>,
    /// Whether `order` says in which order the cells start.
    pub has_order: bool,
    /// The project's own file that the manifest was made from, if it has no file of its own.
    pub made_from: Option<String>,
    /// The cells as a reader defined them, if they are not written in `source` as a manifest.
    definitions: Option<Arc<[CellDefinition]>>,
    /// The settings of each cell. The key is the cell's id, and whether the cell is moved to this
    /// host by `--here`.
    settings: HashMap<(CellId, bool), Arc<Settings>>,
}

impl Manifest {
    /// Reads the file at `config`. Without `config`, it looks for a manifest in the working directory
    /// and then in each parent directory.
    pub fn find(config: Option<&Path>, host: &Host) -> Result<Option<Arc<Source>>> {
        match config {
            Some(path) => read(&paths::normalize(&host.cwd.join(path))).map(Some),
            None => host
                .cwd
                .ancestors()
                .find_map(|directory| Self::find_in(directory).transpose())
                .transpose(),
        }
    }

    /// Reads the manifest file in `directory`, if there is one. `envgrid.toml` takes precedence over
    /// `pyproject.toml`.
    pub fn find_in(directory: &Path) -> Result<Option<Arc<Source>>> {
        let (envgrid_toml, pyproject) = (directory.join(FILE_NAME), directory.join(PYPROJECT));
        if envgrid_toml.exists() {
            return read(&envgrid_toml).map(Some);
        }
        let Some(source) = pyproject.is_file().then(|| read(&pyproject)).transpose()? else {
            return Ok(None);
        };
        let has_table =
            source.text.contains("envgrid") && tool_table(&Reader(&source).parse()?).is_some();
        Ok(has_table.then_some(source))
    }

    /// Parses and checks a manifest, and works out the settings of every cell.
    pub fn parse(source: &Arc<Source>, host: &Host) -> Result<Self> {
        Self::parse_with(source, false, host)
    }

    /// Returns a copy of the manifest that shares no settings with it. With `derive_minimal`, the
    /// copy has a minimal cell for each of the others, unless the manifest declares minimal cells.
    pub fn parse_again(&self, derive_minimal: bool, host: &Host) -> Result<Self> {
        let (source, root) = (&self.source, self.root.clone());
        let copy = match self.definitions.clone() {
            Some(cells) => Self::define_with(source, root, cells, derive_minimal, host)?,
            None => Self::parse_with(source, derive_minimal, host)?,
        };
        Ok(Self {
            made_from: self.made_from.clone(),
            ..copy
        })
    }

    /// Creates the manifest of the project in `root` from the `cells` that were read from `source`.
    pub fn define(
        source: &Arc<Source>,
        root: &Path,
        cells: Vec<CellDefinition>,
        host: &Host,
    ) -> Result<Self> {
        Self::define_with(source, root.to_owned(), cells.into(), false, host)
    }

    fn define_with(
        source: &Arc<Source>,
        root: PathBuf,
        definitions: Arc<[CellDefinition]>,
        derive_minimal: bool,
        host: &Host,
    ) -> Result<Self> {
        let (mut cells, mut by_id) = (Vec::new(), HashMap::new());
        let mut builder = SettingsBuilder::new(source);
        for definition in definitions.iter() {
            let cell = definition.to_cell(host)?;
            let settings = Arc::new(builder.build(definition)?);
            if (by_id.insert(cell.id.as_str().to_lowercase(), settings)).is_some() {
                let message = format!("two cells have the id `{}`", cell.id);
                return Err(definition.span.error(message));
            }
            cells.push(cell);
        }
        let get_settings = |cell: &Cell| {
            Ok(Arc::clone(
                &by_id[&cell.declared_id().as_str().to_lowercase()],
            ))
        };
        let manifest = Self::assemble(source, root, cells, derive_minimal, get_settings, host)?;
        Ok(Self {
            made_from: Some(source.name.clone()),
            definitions: Some(Arc::clone(&definitions)),
            ..manifest
        })
    }

    fn parse_with(source: &Arc<Source>, derive_minimal: bool, host: &Host) -> Result<Self> {
        text::check_size(source.text.as_bytes(), &source.name, MAX_SIZE)?;
        let reader = Reader(source);
        let document = reader.parse()?;
        let root = match tool_table(&document) {
            Some(table) if source.name != FILE_NAME => table,
            None if source.name == PYPROJECT => {
                return Err(Error::usage(format!(
                    "{PYPROJECT} has no [tool.envgrid] table"
                )));
            }
            _ => &document,
        };
        if let Some(node) = root.get("requires-envgrid") {
            check_version(&reader.deserialize(node.clone())?, source)?;
        }
        let top_level_keys = [
            "requires-envgrid",
            "order",
            "jobs",
            "matrix",
            "cell",
            "override",
            "step",
            "ci",
        ];
        reader.check_keys(root, &[&top_level_keys, Settings::KEYS].concat())?;

        let mut cells = cells::read(reader, root, host)?;
        if let Some(node) = root.get("order") {
            let order: Vec<Located<String>> = reader.deserialize(node.clone())?;
            order::sort(&mut cells, &order, reader)?;
        }
        let mut layers = Layers::read(reader, root, &cells)?;
        let get_settings = |cell: &Cell| layers.settings(cell, &host.vars);
        let directory = source.path.parent().unwrap_or(Path::new("")).to_owned();
        let manifest =
            Self::assemble(source, directory, cells, derive_minimal, get_settings, host)?;
        let ci = root.get("ci").map(|node| reader.deserialize(node.clone()));
        let jobs = root
            .get("jobs")
            .map(|node| reader.deserialize(node.clone()));
        Ok(Self {
            ci: ci.transpose()?.unwrap_or_default(),
            jobs: jobs.transpose()?,
            has_order: root.contains_key("order"),
            ..manifest
        })
    }

    /// Gives each cell its settings, puts the cells in order, and derives the minimal ones.
    fn assemble(
        source: &Arc<Source>,
        root: PathBuf,
        mut cells: Vec<Cell>,
        derive_minimal: bool,
        mut get_settings: impl FnMut(&Cell) -> Result<Arc<Settings>>,
        host: &Host,
    ) -> Result<Self> {
        let mut settings = HashMap::new();
        for cell in &mut cells {
            let own = add_settings(cell, &mut get_settings, &mut settings, host)?;
            cell.is_default = own.default.unwrap_or(true);
            cell.labels.clone_from(&own.labels);
        }
        let mut cells =
            order::wait_for_others(cells, |cell| settings[&(cell.id.clone(), false)].awaited())?;
        if derive_minimal {
            let own = |cell: &Cell| &*settings[&(cell.id.clone(), false)];
            for cell in minimal::derive(&cells, own, &host.vars) {
                add_settings(&cell, &mut get_settings, &mut settings, host)?;
                cells.push(cell);
            }
        }
        secret::keep_whole(&paths::text(&root));
        Ok(Self {
            source: Arc::clone(source),
            root,
            cells,
            ci: ci::Ci::default(),
            jobs: None,
            has_order: false,
            made_from: None,
            definitions: None,
            settings,
        })
    }

    /// Returns the settings of one of [`Self::cells`]. If `moved` is set, these are the settings of
    /// another host's cell when it runs as if it were meant for this host.
    pub fn settings(&self, id: &CellId, moved: bool) -> &Arc<Settings> {
        &self.settings[&(id.clone(), moved)]
    }

    pub fn span(&self, range: &Range<usize>) -> Span {
        self.source.span(range.clone())
    }
}

/// Works out the settings of a cell, stores them in `all`, and returns them.
fn add_settings(
    cell: &Cell,
    get_settings: &mut impl FnMut(&Cell) -> Result<Arc<Settings>>,
    all: &mut HashMap<(CellId, bool), Arc<Settings>>,
    host: &Host,
) -> Result<Arc<Settings>> {
    secret::keep_whole(cell.id.as_str());
    secret::keep_whole_json(&serde_json::json!(cell.values));
    let own = get_settings(cell)?;
    all.insert((cell.id.clone(), false), Arc::clone(&own));
    if cell.host_mismatch(host).is_some() {
        let moved = get_settings(&cell.moved_to(host))?;
        all.insert((cell.id.clone(), true), moved);
    }
    Ok(own)
}

fn read(path: &Path) -> Result<Arc<Source>> {
    text::read(path, &paths::file_name(path))
}

/// Returns the `[tool.envgrid]` table of a document.
fn tool_table<'n, 'i>(document: &'n DeTable<'i>) -> Option<&'n DeTable<'i>> {
    document
        .get("tool")?
        .get_ref()
        .get("envgrid")?
        .get_ref()
        .as_table()
}

/// Checks that this version of envgrid satisfies `requires-envgrid`.
fn check_version(required: &Located<String>, source: &Arc<Source>) -> Result<()> {
    let span = source.span(required.range.clone());
    let range = semver::VersionReq::parse(required).map_err(|error| {
        span.error(format!("not a version range: {error}"))
            .hint("write it like \">=0.1\"")
    })?;
    let current = env!("CARGO_PKG_VERSION");
    if semver::Version::parse(current).is_ok_and(|current| range.matches(&current)) {
        return Ok(());
    }
    Err(span
        .error(format!(
            "this project needs envgrid {range}, but this is envgrid {current}"
        ))
        .hint("install a version of envgrid in that range"))
}
