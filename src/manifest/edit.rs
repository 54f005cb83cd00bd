//! Creates a manifest, or adds to one without changing the text that it already has.

use std::collections::BTreeMap;
use std::path::Path;

use super::Manifest;
use crate::base::diagnostic::{Error, Result, Source};
use crate::base::digest::Digest;
use crate::base::host::Host;
use crate::base::{durable, paths, text};

/// Writes `sha256 = "..."` after the `url` of assets. Each key of `checksums` is the start and end
/// of a `url` value in the manifest.
pub fn add_checksums(
    manifest: &Manifest,
    checksums: &BTreeMap<(usize, usize), Digest>,
    host: &Host,
) -> Result<()> {
    let source = &manifest.source;
    let encoding = text::encoding_for_edit(source)?;
    let mut text = source.text.clone();
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    // Insert from the end of the file, so that the earlier positions stay valid.
    for (&(start, end), sha256) in checksums.iter().rev() {
        let before = text[..start].rsplit('\n').next().unwrap_or_default();
        let key = before.rsplit(['{', ',']).next().unwrap_or_default();
        // This is the indentation and any dotted prefix, such as `asset.data.`, in front of `url`.
        let key_prefix = key[..key.rfind("url").unwrap_or_default()]
            .trim_end_matches(['"', '\''])
            .to_owned();
        let rest = text[end..].split(['\r', '\n']).next().unwrap_or_default();
        let is_inline_table = key.len() < before.len() || rest.trim_start().starts_with([',', '}']);
        if is_inline_table {
            text.insert_str(
                end,
                &format!(", {}sha256 = \"{sha256}\"", key_prefix.trim_start()),
            );
        } else {
            text.insert_str(
                end + rest.len(),
                &format!("{line_end}{key_prefix}sha256 = \"{sha256}\""),
            );
        }
    }
    Manifest::parse(&Source::new(&source.name, &source.path, text.clone()), host)
        .map_err(|error| error.context("cannot add the checksums"))?;
    Ok(durable::write(&source.path, encoding.encode(&text))?)
}

/// Writes a new manifest at `config`, or else in the working directory. Fails if there already is one.
pub fn create<'a>(text: &str, config: Option<&'a Path>, host: &Host) -> Result<&'a Path> {
    let existing = match config {
        Some(path) => path.exists().then(|| paths::text(path)),
        None => Manifest::find_in(&host.cwd)?.map(|source| source.name.clone()),
    };
    if let Some(name) = existing {
        return Err(
            Error::usage(format!("{name} already exists, and was not changed"))
                .hint("edit the file, or pass --dry-run to print a new manifest"),
        );
    }
    let path = config.unwrap_or(Path::new(super::FILE_NAME));
    durable::write(path, text)?;
    Ok(path)
}
