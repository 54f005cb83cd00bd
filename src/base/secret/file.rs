//! Writes the files that hold secrets.

use std::io::{self, Write};
use std::path::Path;

use crate::base::files;

/// Writes a file atomically, so that no other user can read it at any time, whatever the umask is.
pub fn write_private_file(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let directory = path.with_file_name("");
    fs_err::create_dir_all(&directory)?;
    // On Unix, `tempfile` creates it with the mode 0600. On Windows it inherits the directory's
    // access control list, which is private in the user's profile.
    let mut temporary = tempfile::Builder::new()
        .prefix(".envgrid-")
        .tempfile_in(directory)?;
    temporary.write_all(content.as_ref())?;
    files::rename(&temporary.into_temp_path(), path)
}
