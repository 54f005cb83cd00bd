//! Exports a cell's packages as a requirements file or a constraints file for pip.

use std::collections::BTreeSet;

use crate::base::diagnostic::Result;
use crate::base::event::Note;
use crate::base::{paths, secret, text};
use crate::cell::inputs::CellInputs;
use crate::deps::pylock::{File, Package, ResolvedPackages};
use crate::deps::requirements::ProjectLocation;
use crate::python::requirement::has_scheme;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Every package with its hashes, for `pip install -r`
    Requirements,
    /// Only the versions, for `pip install -c`
    Constraints,
}

/// Returns the text of a file that lists the packages of `lock` in the given format.
pub fn render(format: Format, cell: &CellInputs<'_>, mut lock: ResolvedPackages) -> Result<String> {
    let CellInputs { plan, target, .. } = cell;
    let mut lines = vec![format!(
        "# {}: {} on {} {}",
        plan.cell.id,
        target.abi_tag(),
        target.platform,
        target.arch
    )];
    match format {
        Format::Constraints => lines.extend(lock.packages.iter().filter_map(constraint)),
        Format::Requirements => {
            lock.hash_local_files(plan.root())?;
            lines.push("# pip install --no-deps -r THIS_FILE".into());
            lines
                .extend(projects(cell).map(|project| format!("# pip install --no-deps {project}")));
            lines.extend(index_options(cell));
            lines.extend(requirements(&lock, cell));
        }
    }
    Ok(lines.join("\n"))
}

fn requirements(lock: &ResolvedPackages, cell: &CellInputs<'_>) -> Vec<String> {
    let unhashed = lock
        .packages
        .iter()
        .filter(|package| hashes(package).is_empty());
    let unhashed = text::join(unhashed.map(|package| &package.name), ", ");
    if !unhashed.is_empty() {
        let message = format!(
            "hashes are left out, because pip needs a hash for every package, and there is none \
             for {unhashed}"
        );
        cell.report.note(Note::new("no-hashes", message));
    }
    let line = |package: &Package| {
        let path = package
            .archive
            .iter()
            .chain(&package.directory)
            .find_map(|file| file.path.as_deref());
        let words = path
            .map(as_path)
            .or_else(|| constraint(package))
            .into_iter();
        text::join(
            words.chain(hashes(package).into_iter().filter(|_| unhashed.is_empty())),
            " \\\n    ",
        )
    };
    lock.packages.iter().map(line).collect()
}

/// Returns the package as `name @ url` or `name==version`.
pub(super) fn constraint(package: &Package) -> Option<String> {
    let name = &package.name;
    let url = package.vcs.iter().chain(&package.archive).find_map(url);
    url.map(|url| format!("{name} @ {url}"))
        .or_else(|| Some(format!("{name}=={}", package.version.as_ref()?)))
}

fn url(file: &File) -> Option<String> {
    let field = |key: &str| file.other.get(key)?.as_str();
    let mut url = file.url.clone()?;
    if let Some((system, commit)) = field("type").zip(field("commit-id")) {
        // Older versions of pip reject a repository URL that has no host.
        url = format!(
            "{system}+{}@{commit}",
            url.replacen("file:///", "file://localhost/", 1)
        );
    }
    if let Some(directory) = field("subdirectory") {
        url = format!("{url}#subdirectory={directory}");
    }
    Some(url)
}

fn hashes(package: &Package) -> BTreeSet<String> {
    let all = package
        .index_files()
        .chain(&package.archive)
        .flat_map(|file| &file.hashes);
    let known_to_pip =
        all.filter(|(kind, _)| matches!(kind.as_str(), "sha256" | "sha384" | "sha512"));
    known_to_pip
        .map(|(kind, hash)| format!("--hash={kind}:{hash}"))
        .collect()
}

/// Adds `./` to a relative path where needed, so that pip does not mistake it for a package name.
fn as_path(path: &str) -> String {
    if path.starts_with('.') || std::path::Path::new(path).is_absolute() {
        path.into()
    } else {
        format!("./{path}")
    }
}

/// Returns the pip arguments for each local project. These need a separate command, because pip
/// does not accept them in a file with hashes.
fn projects(cell: &CellInputs<'_>) -> impl Iterator<Item = String> {
    cell.inputs
        .projects(&cell.target)
        .into_iter()
        .map(|local| match &local.location {
            ProjectLocation::Wheel(glob) => glob.clone(),
            ProjectLocation::Directory(directory) => {
                let path = as_path(&paths::relative(directory, cell.plan.root()));
                if local.editable {
                    format!("-e {path}")
                } else {
                    path
                }
            }
        })
}

/// Returns the options for the indexes that the project's files name. Indexes from the machine's
/// own settings are left out, because pip has its own settings for those.
fn index_options(cell: &CellInputs<'_>) -> Vec<String> {
    let (plan, options) = (cell.plan, &cell.inputs.options);
    let from_manifest =
        plan.settings
            .deps
            .index
            .iter()
            .zip(&plan.index_urls)
            .map(|(index, url)| match index {
                index if index.flat => ("--find-links", url),
                index if index.default && index.packages.is_empty() => ("--index-url", url),
                _ => ("--extra-index-url", url),
            });
    let project = &cell.inputs.tool.indexes;
    let assigned = project.assigned_on(&cell.target);
    let from_project = project
        .before
        .iter()
        .chain(&project.after)
        .chain(assigned.iter().map(|(index, _)| index));
    let from_project = from_project
        .enumerate()
        .map(|(position, index)| match index {
            index if index.flat => ("--find-links", &index.url),
            index if position == 0 && project.without_default => ("--index-url", &index.url),
            index => ("--extra-index-url", &index.url),
        });
    // pip uses the last `--index-url`, so the manifest's indexes come last.
    let indexes = (options.index_url.iter().map(|url| ("--index-url", url)))
        .chain(
            options
                .extra_index_urls
                .iter()
                .map(|url| ("--extra-index-url", url)),
        )
        .chain(options.find_links.iter().map(|url| ("--find-links", url)))
        .chain(from_project)
        .chain(from_manifest);
    let mut indexes: Vec<_> = indexes.collect();
    // An `--index-url` makes pip forget the extra indexes before it, so those options go first.
    indexes.sort_by_key(|(option, _)| *option != "--index-url");
    let line = |(option, url): (&str, &String)| match cell.inputs.variables.conceal(url) {
        url if has_scheme(&url) || url.starts_with("${") => {
            format!("{option} {}", secret::without_credentials(&url))
        }
        path => match as_path(&paths::relative(&plan.root().join(path), plan.root())) {
            path if path.contains([' ', '\\']) => {
                format!("{option} \"{}\"", path.replace('\\', "/"))
            }
            path => format!("{option} {path}"),
        },
    };
    indexes
        .into_iter()
        .map(line)
        .chain(options.no_index.then(|| "--no-index".into()))
        .collect()
}
