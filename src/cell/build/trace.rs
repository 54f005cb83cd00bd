//! The files, programs and variables that a build was seen to use. `trace.py` records them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::git::GitUse;
use crate::base::secret;
use crate::base::{files, paths};

/// Programs that a backend runs to learn about the machine. They read none of the project's files.
/// setuptools-scm also tries `hg root` in every project.
const HARMLESS_PROGRAMS: [&str; 7] = [
    "uname",
    "ldconfig",
    "lsb_release",
    "sw_vers",
    "xcode-select",
    "ver",
    "hg",
];

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Read(PathBuf),
    Write(PathBuf),
    Mkdir(PathBuf),
    List(PathBuf),
    Stat(PathBuf),
    Link(PathBuf),
    Run(Vec<String>),
    Variable(String),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trace {
    /// The files that were read before the build wrote to them, if it ever did.
    pub read: BTreeSet<PathBuf>,
    written: BTreeSet<PathBuf>,
    /// The directories that the build created.
    made_directories: BTreeSet<PathBuf>,
    pub listed: BTreeSet<PathBuf>,
    /// The directories that the build of an sdist listed, but of whose files it packed none.
    pub passed_over: BTreeSet<PathBuf>,
    /// The paths of which the build only asked whether they exist.
    pub probed: BTreeSet<PathBuf>,
    /// The files that the build made links to, as a strict editable install of setuptools does.
    pub linked: BTreeSet<PathBuf>,
    /// The words in the commands that cannot be traced. Some of them are the files that those read.
    pub arguments: BTreeSet<String>,
    /// The programs of those commands, as the commands name them.
    pub programs: BTreeSet<String>,
    /// The headers and static libraries that compilers and linkers used.
    pub headers: BTreeSet<PathBuf>,
    pub variables: BTreeSet<String>,
    pub git: GitUse,
    /// Whether a program ran that cannot be traced, such as a compiler.
    pub is_incomplete: bool,
}

impl Trace {
    /// Returns whether the trace has every input of its build, and no secret.
    pub fn is_shareable(&self) -> bool {
        !self.is_incomplete && (self.arguments.iter()).all(|word| secret::mask_data(word) == *word)
    }

    /// Returns the trace of a build that could not be traced at all.
    pub fn unknown() -> Self {
        Self {
            is_incomplete: true,
            ..Self::default()
        }
    }

    /// Parses the log of `trace.py`, and the log that git writes when `GIT_TRACE` is set.
    /// `programs` is the directory of the build environment's programs.
    pub fn parse(python_log: &str, git_log: &str, programs: &Path) -> Self {
        let mut trace = Self::default();
        for line in python_log.lines() {
            match serde_json::from_str(line) {
                Ok(event) => trace.add(event, programs),
                Err(_) => trace.is_incomplete = true,
            }
        }
        // An empty log means that the tracer was not loaded, because every backend reads something.
        trace.is_incomplete |= python_log.is_empty();
        for (_, command) in git_log
            .lines()
            .filter_map(|line| line.split_once("built-in: git "))
        {
            trace.git = trace.git.max(GitUse::of_command(command.split(' ')));
        }
        trace
    }

    /// Adds the trace of another part of the build. Both must have the paths of the checkout.
    pub fn merge(&mut self, earlier: Self) {
        self.read.extend(earlier.read);
        self.listed.extend(earlier.listed);
        self.passed_over.extend(earlier.passed_over);
        self.probed.extend(earlier.probed);
        self.linked.extend(earlier.linked);
        self.arguments.extend(earlier.arguments);
        self.programs.extend(earlier.programs);
        self.headers.extend(earlier.headers);
        self.variables.extend(earlier.variables);
        self.git = self.git.max(earlier.git);
        self.is_incomplete |= earlier.is_incomplete;
    }

    /// Adds the files that went into an sdist to the trace of its build.
    pub fn add_sdist_files(&mut self, packed: &[PathBuf]) {
        let sources = packed.iter().filter(|file| file.is_file());
        self.read.extend(sources.cloned());
        let used: BTreeSet<_> = packed.iter().flat_map(|file| file.ancestors()).collect();
        (self.listed, self.passed_over) =
            std::mem::take(&mut self.listed)
                .into_iter()
                .partition(|directory| {
                    used.contains(directory.as_path()) || files::list(directory).is_empty()
                });
    }

    /// Turns the trace of a build in `copy` into that of the same build in `original`. Whatever the
    /// build created is left out, because it exists only in the copy.
    pub fn move_from_copy(&mut self, copy: &Path, original: &Path) {
        let written = std::mem::take(&mut self.written);
        let made_directories = std::mem::take(&mut self.made_directories);
        let in_original = |path: PathBuf| match path.strip_prefix(copy) {
            Ok(inner) => {
                let is_made = path
                    .ancestors()
                    .any(|directory| made_directories.contains(directory));
                (!is_made).then(|| paths::normalize(&original.join(inner)))
            }
            Err(_) => Some(path),
        };
        self.probed.retain(|path| !written.contains(path));
        for paths in [
            &mut self.read,
            &mut self.listed,
            &mut self.probed,
            &mut self.linked,
            &mut self.headers,
        ] {
            let all = std::mem::take(paths).into_iter();
            *paths = all.filter_map(in_original).collect();
        }
        let (copy, original) = (paths::text(copy), paths::text(original));
        let arguments = std::mem::take(&mut self.arguments).into_iter();
        self.arguments = arguments
            .map(|word| word.replace(&copy, &original))
            .collect();
    }

    /// Makes the paths of the headers absolute, for commands that ran in `working_directory`.
    pub fn resolve_headers(&mut self, working_directory: &Path) {
        let resolve = |header: PathBuf| {
            let path = working_directory.join(header);
            // After a symbolic link, `..` does not lead to the lexical parent.
            match path.iter().any(|part| part == "..") {
                true => paths::normalize(&files::real_path(&path)),
                false => paths::normalize(&path),
            }
        };
        self.headers = std::mem::take(&mut self.headers)
            .into_iter()
            .map(resolve)
            .collect();
    }

    fn add(&mut self, event: Event, programs: &Path) {
        match event {
            Event::Read(path) if self.written.contains(&path) => {}
            Event::Read(path) => {
                self.read.extend(source_of_bytecode(&path));
                self.read.insert(path);
            }
            Event::Write(path) => drop(self.written.insert(path)),
            Event::Mkdir(path) => drop(self.made_directories.insert(path)),
            Event::List(path) => drop(self.listed.insert(path)),
            Event::Stat(path) => drop(self.probed.insert(path)),
            Event::Link(path) => drop(self.linked.insert(path)),
            Event::Variable(name) => drop(self.variables.insert(name)),
            Event::Run(words) => self.add_command(&words, programs),
        }
    }

    fn add_command(&mut self, words: &[String], programs: &Path) {
        let Some((program, arguments)) = words.split_first() else {
            return;
        };
        let program = Path::new(program);
        let name = paths::file_name(program).to_lowercase();
        let name = name.trim_end_matches(".exe");
        // The build environment's Python traces itself, unless `-S` keeps it from reading `.pth` files.
        let is_traced = name.starts_with("python")
            && program.starts_with(programs)
            && !arguments.iter().any(|argument| argument == "-S");
        if name == "git" {
            self.git = self
                .git
                .max(GitUse::of_command(arguments.iter().map(String::as_str)));
        } else if !is_traced && !HARMLESS_PROGRAMS.contains(&name) {
            let split = words
                .iter()
                .flat_map(|word| word.split(|c: char| c.is_whitespace() || "\"'<|;".contains(c)));
            self.arguments.extend(
                split
                    .chain(words.iter().map(String::as_str))
                    .map(str::to_owned),
            );
            self.add_programs(words);
            self.add_static_libraries(arguments);
            self.is_incomplete = true;
        }
    }

    /// Adds the program of a command, and the compiler that a launcher such as ccache starts.
    fn add_programs(&mut self, words: &[String]) {
        for word in words {
            self.programs.insert(word.clone());
            if !is_launcher(Path::new(word)) {
                break;
            }
        }
    }

    /// Adds the static libraries that the `arguments` of a linker may refer to.
    fn add_static_libraries(&mut self, arguments: &[String]) {
        let list_values = |flag| {
            arguments
                .iter()
                .filter_map(move |word| word.strip_prefix(flag))
        };
        for directory in list_values("-L") {
            let names = list_values("-l").map(|name| format!("lib{name}.a"));
            self.headers
                .extend(names.map(|name| Path::new(directory).join(name)));
        }
        let is_archive = |word: &&String| word.ends_with(".a") || word.ends_with(".lib");
        self.headers
            .extend(arguments.iter().filter(is_archive).map(PathBuf::from));
    }
}

/// Returns whether the program only passes its arguments on to a compiler.
pub(super) fn is_launcher(program: &Path) -> bool {
    let name = program.file_stem().unwrap_or_default().to_string_lossy();
    ["ccache", "sccache", "distcc", "icecc", "buildcache"].contains(&&*name)
}

/// Returns `a/b.py` for `a/__pycache__/b.cpython-312.pyc`. Python does not open a source file if
/// its bytecode is up to date.
fn source_of_bytecode(path: &Path) -> Option<PathBuf> {
    let directory = path
        .parent()
        .filter(|directory| directory.ends_with("__pycache__"))?;
    let name = paths::file_name(path);
    let (module, _) = name.split_once('.')?;
    Some(directory.with_file_name(format!("{module}.py")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(log: &str) -> Trace {
        Trace::parse(log, "", Path::new("/env/bin"))
    }

    #[test]
    fn a_file_is_an_input_only_if_it_was_read_before_it_was_written() {
        let trace = parse(
            r#"{"write": "/p/generated"}
               {"read": "/p/generated"}
               {"read": "/p/patched"}
               {"write": "/p/patched"}
               {"read": "/p/__pycache__/about.cpython-312.pyc"}"#,
        );
        let is_read = |path: &str| trace.read.contains(Path::new(path));
        assert!(!is_read("/p/generated") && is_read("/p/patched") && is_read("/p/about.py"));
    }

    #[test]
    fn a_trace_is_incomplete_if_anything_may_have_escaped_it() {
        for (log, is_incomplete) in [
            (r#"{"run": ["/usr/bin/git", "describe"]}"#, false),
            (r#"{"run": ["/env/bin/python", "generate.py"]}"#, false),
            (r#"{"run": ["/env/bin/python", "-S", "generate.py"]}"#, true),
            (r#"{"run": ["/usr/bin/python3", "generate.py"]}"#, true),
            (r#"{"run": ["cc", "-c", "a.c"]}"#, true),
            (r#"{"read": "/p/cut of"#, true),
            ("", true),
        ] {
            assert_eq!(parse(log).is_incomplete, is_incomplete, "{log}");
        }
    }

    #[test]
    fn git_is_noticed_when_another_program_runs_it() {
        let log = "10:00:00.1 git.c:460 trace: built-in: git describe --tags";
        assert_eq!(Trace::parse("", log, Path::new("")).git, GitUse::History);
    }
}
