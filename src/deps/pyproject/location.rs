//! Turns the locations that a project's files name into the URL or path of a requirement.

use std::path::Path;

use crate::base::paths;
use crate::python::Requirement;
use crate::python::requirement::has_scheme;

/// The ways in which hatch and PDM write the URL of the project's directory.
const ROOT_PLACEHOLDERS: [&str; 4] = [
    "{root:uri}",
    "{root:real:uri}",
    "file:///${PROJECT_ROOT}",
    "file://${PROJECT_ROOT}",
];

/// Makes paths relative to the manifest, so that they are the same in every checkout.
#[derive(Clone, Copy)]
pub struct Locator<'a> {
    /// The directory that the written paths are relative to.
    pub directory: &'a Path,
    /// The manifest's directory.
    pub root: &'a Path,
}

impl Locator<'_> {
    /// Returns the location of a file or directory, or of a `subdirectory` in an archive.
    pub fn path(self, written: &str, subdirectory: Option<&str>) -> String {
        let path = paths::from_file_url(written).unwrap_or_else(|| self.directory.join(written));
        let path = match subdirectory {
            Some(inner) if path.is_dir() => path.join(inner),
            Some(_) => {
                return with_fragment(
                    &paths::file_url(&paths::normalize(&path)),
                    &[("subdirectory", subdirectory)],
                );
            }
            None => path,
        };
        match paths::relative(&path, self.root) {
            path if path.starts_with('.') || Path::new(&path).is_absolute() => path,
            path => format!("./{path}"),
        }
    }

    /// Replaces a placeholder for the project's directory, or a path that is relative to that directory.
    pub fn resolve(self, mut requirement: Requirement) -> Requirement {
        requirement.url = requirement
            .url
            .map(|url| self.resolve_url(&url).unwrap_or(url));
        requirement
    }

    fn resolve_url(self, url: &str) -> Option<String> {
        let root_url = paths::file_url(self.directory);
        let mut expanded = url.replace("{root:parent:uri}", "{root:uri}/..");
        for placeholder in ROOT_PLACEHOLDERS {
            expanded = expanded.replace(placeholder, &root_url);
        }
        if expanded != url {
            return Some(match paths::from_file_url(&expanded) {
                Some(path) if !expanded.contains("subdirectory=") => {
                    self.path(&paths::text(&path), None)
                }
                _ => expanded,
            });
        }
        let path = match url.strip_prefix("file:") {
            Some(path) if !path.starts_with('/') => path,
            None if !has_scheme(url) && !url.contains('{') && self.directory != self.root => url,
            _ => return None,
        };
        Some(self.path(path, None))
    }
}

/// Returns the URL of a git repository as a requirement names it.
pub fn git_url(
    repository: &str,
    revision: Option<&str>,
    fields: &[(&str, Option<&str>)],
) -> String {
    let repository = repository.strip_prefix("git+").unwrap_or(repository);
    let mut url = match repository.split_once(':') {
        // This is the short form that scp uses, such as `git@host:owner/name.git`.
        Some((host, path)) if !has_scheme(repository) => format!("git+ssh://{host}/{path}"),
        _ => format!("git+{repository}"),
    };
    url.extend(revision.map(|revision| format!("@{revision}")));
    with_fragment(&url, fields)
}

/// Appends the fields that have a value, such as `#subdirectory=lib`.
pub fn with_fragment(url: &str, fields: &[(&str, Option<&str>)]) -> String {
    let mut url = url.to_owned();
    for (key, value) in fields {
        if let Some(value) = value {
            let separator = if url.contains('#') { '&' } else { '#' };
            url += &format!("{separator}{key}={value}");
        }
    }
    url
}

#[test]
fn a_git_url_has_its_revision_and_fields() {
    let fields = [
        ("subdirectory", Some("lib")),
        ("path", None),
        ("lfs", Some("true")),
    ];
    assert_eq!(
        git_url("git@h:o/r.git", Some("v1"), &fields),
        "git+ssh://git@h/o/r.git@v1#subdirectory=lib&lfs=true"
    );
    assert_eq!(git_url("git+https://h/r", None, &[]), "git+https://h/r");
}
