//! Builds a project's sdist and unpacks it, for `project.via-sdist`. Cells share
//! an sdist, even if each has to build its own wheel from it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::TempDir;

use crate::assets::unpack::{self, Format, Options};
use crate::base::diagnostic::{Error, Result};
use crate::base::walk::Walk;
use crate::base::{files, paths};
use crate::cell::build::{
    Backend, BuildCache, BuildInputs, BuildTree, CachedBuild, MAX_CACHED_SIZE, Trace,
};
use crate::cell::checkout::mirror;
use crate::plan::STATE_DIRECTORY;
use crate::tools::uv::Failure;

/// An sdist in memory, with the trace of its build.
pub struct Sdist {
    bytes: Vec<u8>,
    trace: Trace,
}

impl Sdist {
    /// Builds the sdist of the project in `tree`. If that fails, what it used is added to `failure_trace`.
    pub fn build(
        backend: &Backend<'_>,
        tree: &BuildTree<'_>,
        failure_trace: &mut Trace,
    ) -> Result<Self, Failure> {
        let archive = backend.build_sdist();
        let mut trace = backend.take_trace()?;
        tree.translate(&mut trace);
        let archive = archive.inspect_err(|_| failure_trace.merge(trace.clone()))?;
        let bytes = fs_err::read(archive)?;
        Ok(Self { bytes, trace })
    }

    /// Returns the sdist that another cell built, if this cell would build the same one.
    pub fn find(cache: &BuildCache<'_>) -> Option<Self> {
        let CachedBuild {
            product, archive, ..
        } = cache.find()?;
        Some(Self {
            bytes: archive,
            trace: product,
        })
    }

    /// Adds the sdist to the cache, unless its build may have depended on anything unknown. `inputs` are
    /// those of the cell's whole build.
    pub fn save(&self, cache: &BuildCache<'_>, inputs: &BuildInputs) -> Result<()> {
        if !self.trace.is_shareable() || self.bytes.len() > MAX_CACHED_SIZE {
            return Ok(());
        }
        cache.save(&self.trace, inputs, &self.bytes)
    }

    /// Unpacks the sdist of the project in `directory`. `tools` is the directory of the build's tools.
    pub fn unpack(&self, directory: &Path, tools: &Path) -> Result<UnpackedSdist> {
        // Build tools look for a repository, ignore rules and a workspace in the parent directories.
        // Outside the checkout, the path stays the same, because CMake refuses another one.
        let is_in_checkout = tools.ancestors().any(|parent| {
            parent == directory || parent.ends_with(STATE_DIRECTORY) || parent.join(".git").exists()
        });
        let mut builder = tempfile::Builder::new();
        let temporary = if is_in_checkout {
            builder.prefix("envgrid-sdist-").tempdir()?
        } else {
            files::remove(&tools.join("sdist"))?;
            fs_err::create_dir_all(tools)?;
            builder.prefix("sdist").rand_bytes(0).tempdir_in(tools)?
        };
        let format = Format::sniff(&self.bytes)
            .filter(|format| format.is_streamable())
            .ok_or_else(|| Error::setup("it is not a tar archive"))?;
        let options = Options {
            strip: 0,
            members: &[],
            keeps_os_metadata: true,
            name: "sdist",
        };
        unpack::stream(self.bytes.as_slice(), format, &options, temporary.path())?;
        // The directory's own name has the version in it, which can change with each commit.
        let path = temporary.path().join("project");
        match files::list(temporary.path()).as_slice() {
            [top] if top.is_dir() => files::rename(top, &path)?,
            _ => return Err(Error::setup("it does not hold exactly one directory")),
        }

        let (real, now) = (files::real_path(directory), SystemTime::now());
        let mut packed = Vec::new();
        for file in Walk::new(&path).files() {
            packed.push(real.join(paths::relative(&file, &path)));
            // Some backends give every file a fixed time, so an incremental build would miss changes.
            if !file.is_symlink() {
                mirror::set_modified(&file, now)?;
            }
        }
        let mut trace = self.trace.clone();
        trace.add_sdist_files(&packed);
        Ok(UnpackedSdist {
            path: files::real_path(&path),
            original: real,
            trace,
            _temporary: temporary,
        })
    }
}

/// The files of an sdist, which are removed when this value is dropped.
pub struct UnpackedSdist {
    pub path: PathBuf,
    /// The project's own directory.
    original: PathBuf,
    trace: Trace,
    _temporary: TempDir,
}

impl UnpackedSdist {
    /// Turns the trace of the wheel's build into that of both builds in the project's directory. A file
    /// that the wheel's build looked for in vain then counts as soon as it is added to the project.
    pub fn complete(&self, trace: &mut Trace) {
        trace.linked.clear();
        trace.move_from_copy(&self.path, &self.original);
        trace.merge(self.trace.clone());
    }
}
