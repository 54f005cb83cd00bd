//! A temporary checkout with its own home directory, caches and package index.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

use super::command::Call;
use super::tools::{
    Missing, PYTHONS, Python, {self},
};
use super::{Floors, Index, Package, dedent, get_column};

/// The default time in tests. It is a Wednesday, so the weekly snapshot is Monday, 2026-03-16.
const NOW: &str = "2026-03-18T12:00:00Z";

/// The only variables that envgrid inherits from the process that runs the tests.
const INHERITED: [&str; 9] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "LLVM_PROFILE_FILE",
    "COMSPEC",
    "PATHEXT",
    "PROGRAMFILES",
    "SYSTEMROOT",
    "TEMP",
    "TMPDIR",
];

pub struct Project {
    /// The default index of uv and pip. It starts empty.
    pub index: Index,
    /// The time that envgrid uses as the current time.
    pub now: &'static str,
    root: PathBuf,
    sandbox: TempDir,
}

impl Project {
    /// Creates an empty checkout for commands that need neither uv nor Python.
    pub fn new() -> Self {
        let sandbox = TempDir::new().unwrap();
        let root = sandbox.path().join("checkout");
        fs::create_dir(&root).unwrap();
        Self {
            index: Index::new(),
            now: NOW,
            root,
            sandbox,
        }
    }

    /// Creates an empty checkout, if this machine has the tools to build environments.
    pub fn runnable() -> Result<Self, Missing> {
        tools::uv()?;
        tools::python()?;
        Ok(Self::new())
    }

    /// Renames the checkout's directory.
    pub fn move_to(&mut self, name: &str) {
        let root = self.outside(name);
        fs::rename(&self.root, &root).unwrap();
        self.root = root;
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// Returns a path next to the checkout, which is removed together with the checkout.
    pub fn outside(&self, relative: &str) -> PathBuf {
        self.sandbox.path().join(relative)
    }

    pub fn manifest(&self, text: &str) -> &Self {
        self.write("envgrid.toml", text)
    }

    /// Writes a manifest with one cell, `minimal`. Each word of the argument is a runtime
    /// requirement.
    pub fn minimal(&self, requirements: &str) -> &Self {
        let runtime = Value::from_iter(requirements.split_whitespace());
        self.manifest(&format!(
            "matrix.requires = ['minimal']\ndeps.runtime = {runtime}"
        ))
    }

    /// Writes a manifest with one asset, `data`, and extra keys such as
    /// `size = 3, into = 'legacy'`.
    pub fn asset(&self, url: &str, keys: &str) -> &Self {
        let comma = if keys.is_empty() { "" } else { ", " };
        self.manifest(&format!("asset.data = {{ url = '{url}'{comma}{keys} }}"))
    }

    /// Copies a directory into the checkout, except for the files that its `.gitignore` files exclude.
    pub fn copy_from(&self, directory: &Path) -> &Self {
        let walk = ignore::WalkBuilder::new(directory)
            .require_git(false)
            .build();
        for path in walk
            .map(|entry| entry.unwrap().into_path())
            .filter(|path| path.is_file())
        {
            self.write_bytes(
                path.strip_prefix(directory).unwrap().to_str().unwrap(),
                fs::read(&path).unwrap(),
            );
        }
        self
    }

    /// Adds lines to the manifest.
    pub fn set(&self, lines: &str) -> &Self {
        self.append("envgrid.toml", lines)
    }

    /// Adds a step that runs this Python code.
    pub fn tests(&self, code: &str) -> &Self {
        self.write("tests.py", code)
            .set("step = [{ name = 'tests', run = ['python', 'tests.py'] }]")
    }

    /// Writes the source tree of `package` into the checkout.
    pub fn source(&self, package: Package) -> &Self {
        for (path, text) in package.source_tree() {
            self.write_bytes(&path, text);
        }
        self
    }

    /// Writes the source tree of `package` into `directory`, and adds `settings` to its `pyproject.toml`.
    pub fn source_in(&self, directory: &str, package: Package, settings: &str) -> &Self {
        for (path, text) in package.source_tree() {
            self.write_bytes(&format!("{directory}/{path}"), text);
        }
        self.append(&format!("{directory}/pyproject.toml"), settings)
    }

    /// Puts the wheel of `package` into `directory`.
    pub fn wheel(&self, directory: &str, package: Package) -> &Self {
        let wheel = package.build();
        self.write_bytes(&format!("{directory}/{}", wheel.filename), wheel.bytes)
    }

    /// Writes `text` to a file, without its common indentation and its first line break.
    pub fn write(&self, relative: &str, text: &str) -> &Self {
        self.write_bytes(relative, dedent(text))
    }

    pub fn append(&self, relative: &str, text: &str) -> &Self {
        self.write_bytes(relative, self.read(relative) + &dedent(text))
    }

    pub fn write_bytes(&self, relative: &str, bytes: impl AsRef<[u8]>) -> &Self {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        self
    }

    /// Writes an executable file, and returns its path.
    #[cfg(unix)]
    pub fn script(&self, relative: &str, text: &str) -> PathBuf {
        use std::os::unix::fs::PermissionsExt;

        let path = self.write(relative, text).path(relative);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn read(&self, relative: &str) -> String {
        fs_err::read_to_string(self.path(relative))
            .unwrap()
            .replace("\r\n", "\n")
    }

    /// Returns the lines that steps have appended to the file `trace` since the last call.
    pub fn take_trace(&self) -> Vec<String> {
        let text = fs::read_to_string(self.path("trace")).unwrap_or_default();
        self.write_bytes("trace", "");
        text.lines().map(str::to_owned).collect()
    }

    /// Returns the files under `directory` that contain `text`.
    pub fn files_containing(&self, directory: impl AsRef<Path>, text: &str) -> Vec<PathBuf> {
        let holds = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(text);
        ignore::WalkBuilder::new(self.root.join(directory))
            .standard_filters(false)
            .build()
            .map(|entry| entry.unwrap().into_path())
            .filter(|path| !path.is_symlink() && fs::read(path).is_ok_and(holds))
            .collect()
    }

    /// Prepares a call of envgrid in the checkout. `arguments` is split into words as in a shell.
    pub fn envgrid(&self, arguments: &str) -> Call {
        self.call(tools::envgrid(), arguments)
    }

    /// Prepares a call of any program, with the same directory and variables as [`Self::envgrid`].
    pub fn call(&self, program: impl AsRef<Path>, arguments: &str) -> Call {
        let python_path = env::join_paths(PYTHONS.iter().map(Python::directory)).unwrap();
        let mut command = Command::new(program.as_ref());
        command
            .args(shlex::split(arguments).unwrap())
            .current_dir(&self.root)
            .env_clear()
            .envs(
                INHERITED
                    .iter()
                    .filter_map(|name| Some((name, env::var_os(name)?))),
            )
            .envs(tools::uv().ok().map(|uv| ("ENVGRID_UV", uv)))
            .env("ENVGRID_CACHE_DIR", self.outside("cache"))
            .env("ENVGRID_NOW", self.now)
            .env("ENVGRID_PYTHON_PATH", python_path)
            .env("HOME", self.outside("home"))
            .env("USERPROFILE", self.outside("home"))
            .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
            .env("PIP_INDEX_URL", self.index.url())
            .env("UV_CACHE_DIR", self.outside("uv-cache"))
            .env("UV_DEFAULT_INDEX", self.index.url())
            .env("UV_HTTP_RETRIES", "0")
            .env("UV_PYTHON_DOWNLOADS", "never");
        Call::new(command)
    }

    /// Prepares a call with the real variables, clock, interpreters and package index of the user
    /// who runs the tests.
    pub fn envgrid_as_user(&self, arguments: &str) -> Call {
        let mut command = Command::new(tools::envgrid());
        command
            .args(shlex::split(arguments).unwrap())
            .current_dir(&self.root)
            .envs(tools::uv().ok().map(|uv| ("ENVGRID_UV", uv)))
            .env("ENVGRID_CACHE_DIR", self.outside("cache"));
        Call::new(command)
    }

    /// Returns the ids of the selected cells.
    #[track_caller]
    pub fn ids(&self, selection: &str) -> Vec<String> {
        let cells = self
            .envgrid(&format!("list --json {selection}"))
            .assert_success()
            .json();
        get_column(&cells, "id")
            .into_iter()
            .map(str::to_owned)
            .collect()
    }

    /// Returns the plan of the only selected cell.
    #[track_caller]
    pub fn plan(&self, selection: &str) -> Value {
        self.query_one_cell("plan", selection)
    }

    /// Returns the resolved versions of the only selected cell, by package name.
    #[track_caller]
    pub fn pins(&self, selection: &str) -> Value {
        self.query_one_cell("pins", selection)["packages"].take()
    }

    /// Returns the floors of the only selected cell.
    #[track_caller]
    pub fn floors(&self, selection: &str) -> Floors {
        Floors::of(&self.query_one_cell("floors", selection))
    }

    /// Asks Python what is installed in the only selected cell. The result looks like
    /// `alpha==1.0 beta==2.0`.
    #[track_caller]
    pub fn installed(&self, selection: &str) -> String {
        const LIST: &str = "from importlib.metadata import distributions
print(*sorted(d.metadata['Name'] + '==' + d.version for d in distributions()))";

        let call = self
            .envgrid(&format!("exec {selection} -- python -I -c"))
            .arg(LIST);
        call.assert_success().stdout.trim().into()
    }

    pub fn record(&self, id: &str) -> Value {
        serde_json::from_str(&self.read(&format!(".envgrid/{id}/record.json"))).unwrap()
    }

    /// Returns the kind of each note in the record of the cell `id`.
    pub fn list_note_kinds(&self, id: &str) -> Vec<String> {
        let record = self.record(id);
        get_column(&record["notes"], "kind")
            .into_iter()
            .map(str::to_owned)
            .collect()
    }

    /// Asserts that the call succeeds without updating any cell's environment.
    #[track_caller]
    pub fn assert_no_update(&self, call: Call) {
        // Every update writes this file.
        let list_update_times = || {
            let cells = fs::read_dir(self.path(".envgrid")).unwrap();
            let files = cells.map(|cell| cell.unwrap().path().join("projects-v2.json"));
            BTreeSet::from_iter(files.filter_map(|file| file.metadata().ok()?.modified().ok()))
        };
        let before = list_update_times();
        assert!(!before.is_empty(), "no cell has an environment");
        let output = call.assert_success();
        assert_eq!(list_update_times(), before, "{output}");
    }

    /// Returns the number of entries that running services and containers have in the cache.
    #[cfg(unix)]
    pub fn count_running_entries(&self) -> usize {
        self.outside("cache/running-v1").read_dir().unwrap().count()
    }

    #[track_caller]
    fn query_one_cell(&self, command: &str, selection: &str) -> Value {
        let mut cells = self
            .envgrid(&format!("{command} --json {selection}"))
            .assert_success()
            .json();
        assert_eq!(
            get_column(&cells, "id").len(),
            1,
            "`{selection}` must select one cell"
        );
        cells[0].take()
    }
}
