//! Works out a build's inputs from its trace and from the files that it installed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::evidence::{Evidence, Product};
use super::git::{GitStatus, GitUse, Refs};
use super::inputs::{BuildInputs, FileState, variable_digest};
use super::listing::{self, Counted, Listing};
use super::patterns::Patterns;
use super::toolchain::Toolchain;
use super::untraced::PossibleInputs;
use crate::base::digest::Digest;
use crate::base::{files, paths, walk};
use crate::cell::checkout;
use crate::deps::pyproject::BUILD_FILES;

/// Variables that describe the terminal or the session. Backends look them up, but they do not
/// change what is built.
const SESSION_VARIABLES: &str = "CI GITHUB_ACTIONS COLUMNS LINES TERM COLORTERM NO_COLOR FORCE_COLOR \
    CLICOLOR CLICOLOR_FORCE PYTHON_COLORS LANG LANGUAGE LC_ALL LC_CTYPE LC_MESSAGES HOME USER LOGNAME \
    USERPROFILE PWD PATH VIRTUAL_ENV TMPDIR TEMP TMP";

/// Variables that compilers and their build systems read, which a trace cannot show.
const COMPILER_VARIABLES: &str = "CC CXX FC CFLAGS CXXFLAGS CPPFLAGS FFLAGS LDFLAGS ARCHFLAGS CPATH \
    LIBRARY_PATH PKG_CONFIG_PATH CMAKE_ARGS CMAKE_GENERATOR CMAKE_PREFIX_PATH CMAKE_BUILD_TYPE \
    CMAKE_TOOLCHAIN_FILE CUDA_HOME CUDAARCHS MACOSX_DEPLOYMENT_TARGET RUSTFLAGS RUSTUP_TOOLCHAIN \
    CARGO_BUILD_TARGET";

impl Evidence<'_> {
    pub fn into_inputs(mut self) -> BuildInputs {
        self.resolve_trace();
        let mut collector = Collector {
            evidence: &self,
            contents: self.trace.read.clone(),
            listed: BTreeMap::new(),
        };
        collector.add_traced_directories();
        let possible = PossibleInputs::find(&self);
        let is_source = |file: &PathBuf| !self.outputs.is_generated(&resolve_parent(file));
        collector
            .contents
            .extend(possible.files.into_iter().filter(is_source));
        // The build's version of a file that it rewrote hides later edits to the original.
        let rewritten = self.outputs.list_rewritten_sources();
        collector
            .contents
            .extend(rewritten.map(|file| self.respell(file)));
        for (directory, counted) in possible.directories {
            collector.list(&directory, counted);
        }
        collector.add_packed_files();
        collector.finish()
    }
}

/// Resolves the symbolic links on the way to `path`, but not `path` itself.
fn resolve_parent(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => files::real_path(parent).join(name),
        _ => path.to_owned(),
    }
}

struct Collector<'a> {
    evidence: &'a Evidence<'a>,
    /// The files whose content counts.
    contents: BTreeSet<PathBuf>,
    listed: BTreeMap<PathBuf, Counted>,
}

impl Collector<'_> {
    fn list(&mut self, directory: &Path, counted: Counted) {
        let entry = self.listed.entry(directory.to_owned()).or_insert(counted);
        *entry = counted.max(*entry);
    }

    /// Returns what counts in a directory from which the build packed nothing.
    fn counted_in(&self, directory: &Path) -> Counted {
        let name = paths::relative(directory, self.evidence.directory);
        match name.split('/').next() {
            _ if self.evidence.product != Product::Wheel => Counted::Modules,
            Some(".") => Counted::Modules,
            // setuptools searches these for packages, and steps write their output into them.
            Some("doc" | "docs" | "test" | "tests" | "..") => Counted::NotIgnored,
            _ => Counted::All,
        }
    }

    fn add_traced_directories(&mut self) {
        for directory in &self.evidence.trace.listed {
            // An empty directory gives no hint of what the backend would take from it.
            let counted = match files::list(directory).is_empty() {
                true => self.counted_in(directory).max(Counted::NotIgnored),
                false => self.counted_in(directory),
            };
            self.list(directory, counted);
        }
        for directory in &self.evidence.trace.passed_over {
            self.list(directory, Counted::Modules);
        }
    }

    /// Adds the files that went into the wheel, whether or not git ignores them. Any new file near
    /// them may go into the next wheel.
    fn add_packed_files(&mut self) {
        let Evidence {
            directory,
            trace,
            installed,
            ..
        } = self.evidence;
        let digests: BTreeSet<_> = installed
            .iter()
            .filter_map(|file| Digest::of_file(file).ok())
            .collect();
        let mut candidates = trace.read.clone();
        if trace.is_incomplete {
            // An empty `__init__.py` equals every other, so the name of its directory must match too.
            let identify = |file: &Path| {
                let is_empty = file.metadata().is_ok_and(|metadata| metadata.len() == 0);
                let parent = file.parent().filter(|_| is_empty).map(paths::file_name);
                (paths::file_name(file), parent)
            };
            let names: BTreeSet<_> = installed.iter().map(|file| identify(file)).collect();
            let files = checkout::all_files(directory).files();
            candidates.extend(files.filter(|file| names.contains(&identify(file))));
        }
        let is_packed = |file: &PathBuf| {
            file.is_file()
                && !self.is_excluded(file)
                && Digest::of_file(file).is_ok_and(|digest| digests.contains(&digest))
        };
        let packed: Vec<_> = candidates.into_iter().filter(is_packed).collect();

        let mut top_directories = BTreeSet::new();
        for file in packed.iter().chain(&trace.linked) {
            let below_project = file
                .ancestors()
                .skip(1)
                .take_while(|parent| !directory.starts_with(parent));
            match below_project.last() {
                Some(top) if file.starts_with(directory) => {
                    top_directories.insert(top.to_owned());
                }
                Some(_) => self.list(&file.with_file_name(""), Counted::All),
                None if listing::is_python(file) || listing::is_license_or_readme(file) => {}
                None => self.list(directory, Counted::NotIgnored),
            }
        }
        self.contents.extend(packed);
        for top in top_directories {
            let below = checkout::all_files(&top)
                .entries()
                .filter(walk::is_directory);
            for inner in below.map(|entry| entry.into_path()).chain([top.clone()]) {
                if trace.is_incomplete || self.listed.contains_key(&inner) {
                    self.list(&inner, Counted::All);
                }
            }
        }
    }

    /// Returns whether the path is not an input at all, because a tool made it.
    fn is_excluded(&self, path: &Path) -> bool {
        let Evidence {
            directory, trace, ..
        } = self.evidence;
        let mut below_project = path
            .ancestors()
            .take_while(|ancestor| !directory.starts_with(ancestor));
        below_project.any(|ancestor| {
            // A package may ship its JavaScript dependencies.
            let is_shipped = || {
                let mut read = trace.read.range(ancestor.to_owned()..);
                ancestor.ends_with("node_modules")
                    && read.next().is_some_and(|file| file.starts_with(ancestor))
            };
            checkout::belongs_to_tool(ancestor) && !is_shipped()
        })
    }

    /// Returns whether the user saved, added or removed `path` after it was copied for the build.
    fn has_changed_during_build(&self, path: &Path) -> bool {
        self.evidence
            .tree
            .has_original_changed(&resolve_parent(path))
    }

    fn finish(mut self) -> BuildInputs {
        let Evidence {
            cell,
            directory,
            trace,
            tree,
            ..
        } = self.evidence;
        let host = &cell.context.host;
        let via_sdist =
            cell.plan.settings.project.via_sdist && self.evidence.product == Product::Wheel;
        self.contents
            .extend(BUILD_FILES.map(|name| directory.join(name)));
        if trace.git > GitUse::None || trace.is_incomplete {
            let rules = self.listed.keys().map(|listed| listed.join(".gitignore"));
            self.contents.extend(rules.filter(|path| path.exists()));
        }

        let mut files = BTreeMap::new();
        for path in trace.probed.union(&self.contents) {
            let is_read = self.contents.contains(path);
            // A build starts without the user's output directories, so their presence changes nothing.
            if self.is_excluded(path) || !is_read && checkout::is_output_directory(path) {
                continue;
            }
            let state = match is_read {
                true => FileState::of_content(path),
                false => FileState::of_presence(path),
            };
            // This comes second, so that it also notices a write during the reading of the state.
            let is_unknown = self.has_changed_during_build(path)
                && (is_read || path.exists() != tree.has_copy(&resolve_parent(path)));
            files.insert(
                path.clone(),
                if is_unknown {
                    FileState::Unknown
                } else {
                    state
                },
            );
        }

        let mut directories = BTreeMap::new();
        for (path, counted) in self
            .listed
            .iter()
            .filter(|(path, _)| !self.is_excluded(path))
        {
            let mut listing = Listing::read(path, *counted);
            // The listing is that of the moment of copying, whatever the user did while the build ran.
            let real_path = files::real_path(path);
            listing.names.retain(|name| {
                let entry = real_path.join(name);
                tree.has_copy(&entry) || !tree.has_original_changed(&entry)
            });
            listing.names.extend(tree.list_copied_names(&real_path));
            directories.insert(path.clone(), listing);
        }

        let git = (trace.git > GitUse::None).then(|| GitStatus::read(directory, trace.git, host));
        if trace.git == GitUse::History {
            // After an edit during the build, that status is not the one that the build saw.
            let mut tracked = tree.sources.tracked.iter();
            let edited =
                tracked.find(|path| tree.has_copy(path) && tree.has_original_changed(path));
            files.extend(edited.map(|path| (self.evidence.respell(path), FileState::Unknown)));
        }

        // `.git` is excluded above, but a backend may read it directly instead of running git.
        let reads_git = trace
            .read
            .iter()
            .any(|path| path.iter().any(|part| part == ".git") && !path.ends_with("info/exclude"));
        if trace.git == GitUse::History || reads_git {
            let refs = Refs::find(directory, host);
            for path in refs.files {
                let is_newer = path
                    .metadata()
                    .is_ok_and(|metadata| files::last_change(&metadata) >= tree.started);
                let state = if is_newer {
                    FileState::Unknown
                } else {
                    FileState::of_content(&path)
                };
                files.insert(path, state);
            }
            directories.extend(
                refs.directories
                    .into_iter()
                    .map(|path| (path.clone(), Listing::read(&path, Counted::All))),
            );
        }
        // The version can also change when a directory becomes a repository, or in Mercurial.
        if trace.probed.contains(&directory.join(".git")) {
            files.insert(
                directory.join(".git"),
                FileState::of_presence(&directory.join(".git")),
            );
        }
        if trace.probed.contains(&directory.join(".hg")) {
            let state = directory.join(".hg/dirstate");
            files.insert(state.clone(), FileState::of_content(&state));
        }

        let for_compilers = COMPILER_VARIABLES
            .split_whitespace()
            .filter(|_| trace.is_incomplete);
        let names = trace
            .variables
            .iter()
            .map(String::as_str)
            .chain(for_compilers);
        let variables = names
            .filter(|name| {
                !SESSION_VARIABLES
                    .split_whitespace()
                    .any(|other| other == name.trim_end_matches('*'))
            })
            .map(|name| (name.to_owned(), variable_digest(name, &host.vars)));
        let relative = |path: &Path| paths::relative(path, directory);
        let on_the_way = files
            .keys()
            .chain(directories.keys())
            .flat_map(|path| path.ancestors());
        let on_the_way: BTreeSet<_> = on_the_way
            .filter(|path| path.starts_with(directory) && path != directory)
            .collect();
        let links = on_the_way
            .into_iter()
            .filter_map(|path| Some((relative(path), path.read_link().ok()?)));
        BuildInputs {
            links: links.collect(),
            patterns: Patterns::read(directory, via_sdist),
            files: files
                .into_iter()
                .map(|(path, state)| (relative(&path), state))
                .collect(),
            directories: directories
                .into_iter()
                .map(|(path, listing)| (relative(&path), listing))
                .collect(),
            variables: variables.collect(),
            git,
            toolchain: Toolchain::observe(self.evidence),
        }
    }
}
