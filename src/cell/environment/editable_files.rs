//! Copies the editable install of a pure Python project to other cells and checkouts.
//!
//! envgrid writes these few files itself, because the paths in them have to be changed for each
//! checkout, and no installer does that.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Result;

use crate::base::{files, paths};
use crate::cell::build::MAX_CACHED_SIZE;
use crate::python::venv::Distribution;
use crate::python::{Name, venv};

/// The files in `.dist-info` that describe one particular installation, and so are not cached.
const UNCACHED_INFO_FILES: [&str; 4] = [
    "RECORD",
    "direct_url.json",
    "uv_cache.json",
    "uv_build.json",
];

/// The files that an editable install added to an environment.
#[derive(Serialize, Deserialize)]
pub struct EditableFiles {
    /// The name of the project's `.dist-info` directory.
    info: String,
    /// The project directory that the files point to.
    origin: PathBuf,
    files: Vec<File>,
}

#[derive(Serialize, Deserialize)]
struct File {
    /// The file's path, relative to site-packages.
    path: String,
    /// The file's content, encoded in base64.
    content: String,
    is_executable: bool,
}

impl EditableFiles {
    /// Reads the editable install of the project `name` from `env`.
    ///
    /// Returns `None` if the install would not work with another Python, cannot be pointed at
    /// another directory, or is too large.
    pub fn from_environment(env: &Path, name: &Name, directory: &Path) -> Option<Self> {
        let site = venv::site_packages(env);
        let distribution = venv::installed(env).remove(name)?;
        let read = |name: &str| {
            std::fs::read_to_string(distribution.dist_info.join(name)).unwrap_or_default()
        };
        read("WHEEL")
            .lines()
            .find(|line| line.trim_end() == "Tag: py3-none-any")?;
        let info = paths::file_name(&distribution.dist_info);
        let entry_points = read("entry_points.txt");
        let is_entry_point = |path: &str| {
            let program = paths::file_name(Path::new(path.trim_end_matches(".exe")));
            entry_points
                .lines()
                .any(|line| line.split('=').next().map(str::trim) == Some(&program))
        };
        let (mut files, mut size) = (Vec::new(), 0);
        for path in distribution.files() {
            let name_in_info = path
                .strip_prefix(&info)
                .and_then(|rest| rest.strip_prefix('/'));
            if name_in_info.is_some_and(|name| UNCACHED_INFO_FILES.contains(&name)) {
                continue;
            }
            let content = std::fs::read(site.join(&path)).ok()?;
            size += content.len();
            let is_movable = match name_in_info {
                Some(_) => true,
                // Only scripts may be outside site-packages. Data files and headers go to places
                // that differ between Python versions.
                None if path.starts_with("..") => {
                    is_entry_point(&path)
                        && !String::from_utf8_lossy(&content).contains(&paths::text(env))
                }
                None => repoint(&path, &content, directory, directory).is_some(),
            };
            if !is_movable || size > MAX_CACHED_SIZE {
                return None;
            }
            let is_executable = files::is_executable(&site.join(&path).metadata().ok()?);
            files.push(File {
                path,
                content: BASE64_STANDARD.encode(content),
                is_executable,
            });
        }
        Some(Self {
            info,
            origin: directory.to_owned(),
            files,
        })
    }

    /// Installs the build into `env`, as the project in `directory`. Returns `false`, and writes
    /// nothing, if the build cannot be pointed at that directory.
    pub fn install(&self, env: &Path, directory: &Path) -> Result<bool> {
        let relocate = |file: &File| {
            let mut content = BASE64_STANDARD.decode(&file.content).ok()?;
            if !file.path.contains('/') {
                content = repoint(&file.path, &content, &self.origin, directory)?;
            }
            Some((file.path.clone(), content, file.is_executable))
        };
        let Some(relocated) = self.files.iter().map(relocate).collect::<Option<Vec<_>>>() else {
            return Ok(false);
        };
        let site = venv::site_packages(env);
        let mut record = String::new();
        for (path, content, is_executable) in relocated {
            let file = paths::normalize(&site.join(&path));
            files::write(&file, &content)?;
            if is_executable {
                files::make_executable(&file)?;
            }
            record += &venv::record_line(&path, &content);
        }
        let record_path = format!("{}/RECORD", self.info);
        files::write(
            &site.join(&record_path),
            format!("{record}{record_path},,\n"),
        )?;
        let installed = Distribution {
            version: String::new(),
            dist_info: site.join(&self.info),
        };
        installed.set_source_directory(directory, true)?;
        Ok(true)
    }
}

/// Rewrites a `.pth` file or an editable finder module so that it points to the directory `to` instead
/// of `from`.
///
/// Returns `None` for any other kind of file, and for a file with a path that is outside `from`.
fn repoint(name: &str, content: &[u8], from: &Path, to: &Path) -> Option<Vec<u8>> {
    let [from, to] = [from.to_str()?, to.to_str()?];
    // Only printable ASCII without quotes is safe. Python would read other characters in the
    // locale's encoding, or would expect them to be escaped.
    let is_plain = |path: &str| {
        path.chars()
            .all(|c| matches!(c, ' '..='~') && !"'\"".contains(c))
    };
    let (separators, [from, to]) = match name {
        _ if !is_plain(from) || !is_plain(to) => return None,
        _ if name.ends_with(".pth") => (['\n', '\r'], [from, to].map(str::to_owned)),
        _ if name.starts_with('_') && name.contains("editable") && name.ends_with(".py") => (
            ['\'', '"'],
            [from, to].map(|path| path.replace('\\', r"\\")),
        ),
        _ => return None,
    };
    let repoint_piece = |piece: &str| match piece.strip_prefix(&from) {
        Some(rest)
            if rest.starts_with(['/', '\\']) || rest.trim_end_matches(separators).is_empty() =>
        {
            Some(format!("{to}{rest}"))
        }
        _ if Path::new(piece).is_absolute() || piece.contains(&from) => None,
        _ => Some(piece.to_owned()),
    };
    let pieces = std::str::from_utf8(content)
        .ok()?
        .split_inclusive(separators);
    pieces
        .map(repoint_piece)
        .collect::<Option<String>>()
        .map(String::into_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repointed(name: &str, content: &str, from: &str, to: &str) -> Option<String> {
        repoint(name, content.as_bytes(), Path::new(from), Path::new(to))
            .map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn editable_paths_are_rewritten_to_the_new_directory() {
        assert_eq!(
            repointed("a.pth", "/a/src\n/a\nimport x", "/a", "/b c").unwrap(),
            "/b c/src\n/b c\nimport x"
        );
        let finder = |path: &str| format!("MAPPING = {{'a': '{path}'}}");
        assert_eq!(
            repointed("__editable__.py", &finder("/a/a"), "/a", "/b").unwrap(),
            finder("/b/a")
        );
        assert_eq!(
            repointed("__editable__.py", &finder(r"C:\\a\\a"), r"C:\a", r"D:\b").unwrap(),
            finder(r"D:\\b\\a")
        );
    }

    #[test]
    fn a_file_that_could_still_name_the_old_directory_is_refused() {
        assert_eq!(repointed("a.pth", "/a-b/src", "/a", "/b"), None);
        assert_eq!(
            repointed("a.pth", "import sys; sys.path.append('/a')", "/a", "/b"),
            None
        );
        assert_eq!(repointed("a.pth", "/a/src", "/a", "/it's"), None);
        assert_eq!(repointed("copied.py", "", "/a", "/b"), None);
        #[cfg(unix)]
        assert_eq!(repointed("a.pth", "/a/src\n/elsewhere", "/a", "/b"), None);
    }
}
