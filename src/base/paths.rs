//! Functions on paths that do not access the file system.

use std::path::{Component, Path, PathBuf};

/// Removes `.` and `..` from a path, without following symbolic links.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if normalized.file_name().is_some() => drop(normalized.pop()),
            Component::ParentDir if normalized.has_root() => {}
            part => normalized.push(part),
        }
    }
    normalized
}

/// Returns `path` relative to `base`, with forward slashes. If the two have no directory in common
/// except the root, it returns the full path.
pub fn relative(path: &Path, base: &Path) -> String {
    let (path, base) = (normalize(path), normalize(base));
    let shared = path
        .components()
        .zip(base.components())
        .take_while(|(a, b)| a == b)
        .count();
    let is_directory = |part| matches!(part, Component::Normal(_));
    if !path.starts_with(&base) && !path.components().take(shared).any(is_directory) {
        return path.to_string_lossy().into_owned();
    }
    let up = base.components().skip(shared).map(|_| "..".into());
    let down = path
        .components()
        .skip(shared)
        .map(|part| part.as_os_str().to_string_lossy());
    let parts: Vec<_> = up.chain(down).collect();
    if parts.is_empty() {
        ".".into()
    } else {
        parts.join("/")
    }
}

/// Converts a path to a string, and replaces any invalid Unicode.
pub fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Returns the last component of a path, or an empty string if it has no name.
pub fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Returns whether Windows reserves `name` for a device, such as `nul` or `com1`. An extension
/// makes no difference.
pub fn is_windows_device_name(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).to_ascii_lowercase();
    let numbered = stem.strip_suffix(|c: char| c.is_ascii_digit());
    matches!(stem.as_str(), "con" | "prn" | "aux" | "nul")
        || matches!(numbered, Some("com" | "lpt"))
}

/// Returns the `file:` URL of an absolute path.
pub fn file_url(path: &Path) -> String {
    url::Url::from_file_path(path).map_or_else(|()| text(path), String::from)
}

/// Returns the path of a `file:` URL, or `None` for any other URL.
pub fn from_file_url(url: &str) -> Option<PathBuf> {
    url::Url::parse(url)
        .ok()
        .filter(|url| url.scheme() == "file")?
        .to_file_path()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_relative_only_if_it_shares_a_directory_with_the_base() {
        let from = |path| relative(Path::new(path), Path::new("/a/b"));
        assert_eq!(from("/a/b/./c/../d.txt"), "d.txt");
        assert_eq!(from("/a/b"), ".");
        assert_eq!(from("/a/x/y"), "../x/y");
        assert_eq!(Path::new(&from("/opt/y")), Path::new("/opt/y"));
    }
}
