//! Finds out which headers the compilers of a build have read.
//!
//! gcc and clang append them to a file if a variable asks for that. A build system that asks for
//! dependency files itself has them in its build directory.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::trace::Trace;
use crate::base::diagnostic::Result;
use crate::base::host::Vars;
use crate::base::paths;
use crate::base::walk::Walk;
use crate::cache::store::Store;

/// The directory in which compilers and `trace.py` leave dependency files during one build.
pub struct HeaderLog(TempDir);

impl HeaderLog {
    /// Creates the directory, and sets the variables that make compilers write to it.
    pub fn create(store: &Store, vars: &mut Vars) -> Result<Self> {
        // gcc takes the text after a space for the name of a make target.
        let has_space = |directory: &TempDir| paths::text(directory.path()).contains(' ');
        let mut directory = store.temp_dir()?;
        if has_space(&directory) {
            directory = create_system_directory()?;
        }
        if !has_space(&directory) {
            vars.set("SUNPRO_DEPENDENCIES", directory.path().join("gcc.d"));
        }
        vars.set("CC_PRINT_HEADERS", "1");
        vars.set(
            "CC_PRINT_HEADERS_FILE",
            directory.path().join("clang.headers"),
        );
        vars.set("ENVGRID_HEADER_LOG", directory.path());
        Ok(Self(directory))
    }

    /// Adds the headers and compilers that the log and the files in `build_directories` name to
    /// `trace`. A relative path in the log is taken to start at `working_directory`.
    pub fn add_to(
        &self,
        trace: &mut Trace,
        working_directory: &Path,
        build_directories: &[PathBuf],
    ) {
        let directories = build_directories.iter().map(PathBuf::as_path);
        let headers = &mut trace.headers;
        for file in directories
            .chain([self.0.path()])
            .flat_map(|path| Walk::new(path).files())
        {
            let name = paths::file_name(&file);
            let read_bytes = || std::fs::read(&file).unwrap_or_default();
            let read_text = || String::from_utf8_lossy(&read_bytes()).into_owned();
            if name.ends_with(".d") {
                headers.extend(parse_make_rules(&read_text()));
            } else if name.ends_with(".ninja_deps") {
                headers.extend(parse_ninja_log(&read_bytes()));
            } else if name == "clang.headers" {
                headers.extend(
                    read_text()
                        .lines()
                        .map(|line| line.replace(r"\\", r"\").into()),
                );
            } else if name.ends_with("CMakeCache.txt") {
                trace.programs.extend(parse_cmake_compilers(&read_text()));
            }
        }
        trace.resolve_headers(working_directory);
    }
}

fn create_system_directory() -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix("envgrid-headers-")
        .tempdir()
}

/// Returns the prerequisites in a dependency file for make.
fn parse_make_rules(text: &str) -> Vec<PathBuf> {
    const ESCAPED_SPACE: &str = "\0";
    let text = text
        .replace("\\ ", ESCAPED_SPACE)
        .replace("\\#", "#")
        .replace("$$", "$");
    text.split_whitespace()
        .filter(|word| *word != "\\" && !word.ends_with(':'))
        .map(|word| word.replace(ESCAPED_SPACE, " ").into())
        .collect()
}

/// Returns the paths in Ninja's binary log of dependencies.
fn parse_ninja_log(bytes: &[u8]) -> Vec<PathBuf> {
    const HEADER_LENGTH: usize = "# ninjadeps\n".len() + 4;
    const DEPENDENCY_RECORD: u32 = 1 << 31;
    let mut found = Vec::new();
    let mut rest = bytes.get(HEADER_LENGTH..).unwrap_or_default();
    while let Some((prefix, after)) = rest.split_first_chunk() {
        let prefix = u32::from_le_bytes(*prefix);
        let Some((record, after)) = after.split_at_checked((prefix & !DEPENDENCY_RECORD) as usize)
        else {
            break;
        };
        // A path is padded with zeros, and followed by a checksum.
        if prefix & DEPENDENCY_RECORD == 0
            && let Some((path, _)) = record.split_last_chunk::<4>()
        {
            found.push(String::from_utf8_lossy(path).trim_end_matches('\0').into());
        }
        rest = after;
    }
    found
}

/// Returns the values of `CMAKE_<LANGUAGE>_COMPILER` in a `CMakeCache.txt`.
fn parse_cmake_compilers(text: &str) -> Vec<String> {
    let parse_line = |line: &str| {
        let (key, value) = line.split_once('=')?;
        let (name, _) = key.split_once(':')?;
        (name.starts_with("CMAKE_") && name.ends_with("_COMPILER")).then(|| value.to_owned())
    };
    text.lines().filter_map(parse_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn make_rules_give_their_prerequisites() {
        let rules = "a.o: a.c /opt/my\\ lib/a.h \\\n /usr/include/b.h\n/usr/include/b.h:\n";
        let expected = ["a.c", "/opt/my lib/a.h", "/usr/include/b.h"];
        assert_eq!(parse_make_rules(rules), expected.map(PathBuf::from));
    }

    #[test]
    fn a_ninja_log_gives_its_paths_up_to_a_truncated_record() {
        let log = b"# ninjadeps\n\x04\0\0\0\x0c\0\0\0/a/b.h\0\0\xff\xff\xff\xff\x04\0\0\x80deps\x10\0\0\0/cut";
        assert_eq!(parse_ninja_log(log), [PathBuf::from("/a/b.h")]);
    }
}
