//! Recognises the files that macOS and Windows add to an archive for their own use.

use std::path::Path;

const NAMES: [&str; 4] = ["__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"];
/// macOS stores the extended attributes of `name` in an AppleDouble file called `._name`.
const APPLE_DOUBLE_PREFIX: &str = "._";

/// Returns whether `path` is such a file, or is inside such a directory.
pub fn is_os_metadata(path: &Path) -> bool {
    path.iter().filter_map(|part| part.to_str()).any(|part| {
        part.starts_with(APPLE_DOUBLE_PREFIX)
            || NAMES.iter().any(|name| name.eq_ignore_ascii_case(part))
    })
}
