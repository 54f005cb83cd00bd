//! Points an editable install at the checkout. The backend made it point at the copy in which it ran.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::overlay::{self, Overlay};
use crate::base::walk::Walk;
use crate::base::{files, paths};
use crate::cell::build::{BuildTree, Outputs};
use crate::cell::checkout;
use crate::plan::Plan;
use crate::python::Name;
use crate::python::venv::Distribution;

/// The file from which meson-python's import hook learns where the project's files are.
const MESON_INSTALL_PLAN: &str = "intro-install_plan.json";

/// The outputs of a build that its install uses. A file has its stamp, and a directory has none.
pub type RequiredOutputs = BTreeMap<String, Option<files::Stamp>>;

pub struct EditableInstall<'a> {
    pub plan: &'a Plan,
    pub tree: &'a BuildTree<'a>,
    pub outputs: &'a Outputs,
    pub name: &'a Name,
    pub distribution: &'a Distribution,
}

impl EditableInstall<'_> {
    /// Makes the install import the sources from the cell's working directory, and what the build
    /// wrote from the copy. The import hook keeps its links in `overlay_directory`.
    pub fn redirect(&self, overlay_directory: &Path) -> io::Result<RequiredOutputs> {
        let mut used = BTreeSet::new();
        let site = self.distribution.dist_info.with_file_name("");
        for name in self.distribution.files() {
            if let Some(content) = self.redirect_file(&site.join(&name), &mut used)? {
                self.distribution.write_file(&name, &content)?;
            }
        }
        for directory in used.clone().iter().filter(|path| path.is_dir()) {
            self.redirect_directory(directory)?;
        }

        let overlay = Overlay::new(self.tree, self.outputs);
        overlay.install(
            self.name,
            self.distribution,
            &self.list_roots(),
            overlay_directory,
        )?;
        used.extend(
            overlay
                .files
                .iter()
                .chain(&overlay.directories)
                .map(|path| self.tree.to_copy(path)),
        );
        used.insert(overlay_directory.to_owned());
        used.retain(|path| path.exists());
        Ok(used
            .iter()
            .map(|path| (paths::text(path), read_output_stamp(path)))
            .collect())
    }

    /// Returns directories of the checkout, innermost first, each with the directory from which the
    /// cell imports its files.
    fn list_roots(&self) -> Vec<(PathBuf, PathBuf)> {
        let mut roots = Vec::new();
        let manifest_directory = files::real_path(self.plan.root());
        if self.plan.workdir() != self.plan.root()
            && manifest_directory.starts_with(self.tree.root())
        {
            roots.push((manifest_directory, files::real_path(&self.plan.workdir())));
        }
        roots.extend(
            [self.tree.root(), self.tree.top()].map(|path| (path.to_owned(), path.to_owned())),
        );
        roots
    }

    /// Redirects the links and the file lists in a build directory from which the install imports.
    fn redirect_directory(&self, directory: &Path) -> io::Result<()> {
        for file in Walk::new(directory).files() {
            if file.ends_with(MESON_INSTALL_PLAN) {
                if let Some(content) = self.redirect_file(&file, &mut BTreeSet::new())? {
                    files::write(&file, content)?;
                }
            } else if let Ok(target) = file.read_link() {
                // A strict editable install of setuptools is a tree of links to the sources.
                let live_target =
                    self.list_roots()
                        .into_iter()
                        .find_map(|(source, live_source)| {
                            let relative = target.strip_prefix(self.tree.to_copy(&source)).ok()?;
                            Some(
                                (!self.is_output(&source.join(relative)))
                                    .then(|| live_source.join(relative)),
                            )
                        });
                if let Some(live_target) = live_target.flatten() {
                    files::remove(&file)?;
                    files::link(&live_target, &file)?;
                }
            }
        }
        Ok(())
    }

    /// Returns the new content of a file that names paths in the copy, or `None` if it needs no change.
    /// Adds the outputs that it goes on naming to `used`.
    fn redirect_file(
        &self,
        path: &Path,
        used: &mut BTreeSet<PathBuf>,
    ) -> io::Result<Option<Vec<u8>>> {
        let is_literal = match checkout::extension(path).as_str() {
            "pth" => false,
            "py" | "json" => true,
            _ => return Ok(None),
        };
        let bytes = fs_err::read(path)?;
        // Before Python 3.13, a `.pth` file has the encoding of the locale.
        let encoding = match std::str::from_utf8(&bytes) {
            Ok(_) => encoding_rs::UTF_8,
            Err(_) => encoding_rs::WINDOWS_1252,
        };
        let (original, _) = encoding.decode_without_bom_handling(&bytes);
        let redirect_line = |line: &str| {
            let is_literal = is_literal || line.starts_with("import ");
            self.redirect_paths(line, is_literal, used)
        };
        let text: String = original.split_inclusive('\n').map(redirect_line).collect();
        Ok((text != original).then(|| encoding.encode(&text).0.into_owned()))
    }

    /// Redirects the paths in `line`. If `is_literal`, they are in string literals of Python or JSON.
    fn redirect_paths(&self, line: &str, is_literal: bool, used: &mut BTreeSet<PathBuf>) -> String {
        let mut prefixes = Vec::new();
        for (source, live_source) in self.list_roots() {
            let spellings = list_spellings(&paths::text(&self.tree.to_copy(&source)));
            prefixes.extend(
                spellings.map(|prefix| (prefix, source.clone(), paths::text(&live_source))),
            );
        }
        let terminators: &[char] = if is_literal {
            &['\'', '"', '\r', '\n']
        } else {
            &['\r', '\n']
        };
        let (mut result, mut rest) = (String::new(), line);
        loop {
            let matches = prefixes.iter().filter_map(|entry| {
                let start = rest.find(&entry.0)?;
                let after = &rest[start + entry.0.len()..];
                let is_whole = after.is_empty()
                    || after.starts_with(['/', '\\'])
                    || after.starts_with(terminators);
                is_whole.then_some((start, after, entry))
            });
            let Some((start, after, (prefix, source, live_source))) =
                matches.min_by_key(|(start, ..)| *start)
            else {
                return result + rest;
            };
            let relative = after.split(terminators).next().unwrap_or_default();
            let path = paths::normalize(&source.join(relative.trim_start_matches(['/', '\\'])));
            result += &rest[..start];
            if self.is_output(&path) {
                used.insert(self.tree.to_copy(&path));
                result += prefix;
            } else if is_literal {
                result += &escape_literal(live_source);
            } else {
                result += live_source;
            }
            rest = after;
        }
    }

    /// Returns whether the build wrote `path`. setuptools names a module without its suffix.
    fn is_output(&self, path: &Path) -> bool {
        let stem = format!("{}.", paths::file_name(path));
        let is_module_file = |output: &Path| {
            output.parent() == path.parent()
                && paths::file_name(output).starts_with(&stem)
                && ["py", "so", "pyd"].contains(&checkout::extension(output).as_str())
        };
        self.outputs.contains(path)
            || !self.tree.to_copy(path).is_dir() && self.outputs.paths().any(is_module_file)
    }
}

/// Returns the stamp of an output file, or `None` for a directory or a missing file.
pub fn read_output_stamp(path: &Path) -> Option<files::Stamp> {
    files::stamp_of(path).filter(|_| path.is_file())
}

/// Links the outputs of a build into the cell's own copy of the sources, if it has one, where its steps
/// expect them. The links of the previous build are removed.
pub fn link_into_workdir(
    plan: &Plan,
    tree: &BuildTree<'_>,
    outputs: &Outputs,
    previous: &[String],
) -> io::Result<Vec<String>> {
    for link in previous.iter().map(Path::new) {
        if link.starts_with(&*plan.dir) && (link.is_symlink() || cfg!(windows)) {
            files::remove(link)?;
        }
    }
    let (root, workdir) = (files::real_path(plan.root()), plan.workdir());
    let mut links = Vec::new();
    if workdir == plan.root() {
        return Ok(links);
    }
    for output in outputs.paths() {
        let Ok(relative) = output.strip_prefix(&root) else {
            continue;
        };
        let (copy, link) = (tree.to_copy(output), workdir.join(relative));
        // The directories of `cache.keep` are links into the checkout.
        let is_occupied = link.exists()
            || relative
                .ancestors()
                .any(|path| workdir.join(path).is_symlink());
        if !is_occupied && !checkout::belongs_to_tool(&copy) {
            overlay::link_output(&copy, &link)?;
            links.push(paths::text(&link));
        }
    }
    Ok(links)
}

/// Returns the ways in which a backend may write `path` into a `.pth`, Python or JSON file.
fn list_spellings(path: &str) -> [String; 5] {
    let escaped = path.replace('\\', r"\\");
    let to_ascii = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    [
        path.to_owned(),
        path.replace('\\', "/"),
        escaped.replace('\'', r"\'"),
        escaped
            .replace('"', "\\\"")
            .encode_utf16()
            .map(to_ascii)
            .collect(),
        escaped,
    ]
}

/// Escapes `text` for a string literal of Python or JSON, whichever quotes that has.
fn escape_literal(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('\'', r"\u0027")
        .replace('"', r"\u0022")
}
