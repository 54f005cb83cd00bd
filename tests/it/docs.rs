//! Checks the manifests and the links in the documentation.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::Project;

/// A `toml` block that starts with this line shows a project's own file, not a manifest.
const NOT_A_MANIFEST: &str = "# pyproject.toml\n";

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

/// Adds every Markdown file in `directory` and in its subdirectories to `paths`.
fn find_markdown(directory: &Path, paths: &mut Vec<PathBuf>) {
    for path in entries(directory) {
        if path.is_dir() {
            find_markdown(&path, paths);
        } else if path.extension().is_some_and(|extension| extension == "md") {
            paths.push(path);
        }
    }
}

/// Returns the path and text of each page in the root, under `docs/`, and in the examples.
fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut paths = vec![
        root.join("README.md"),
        root.join("CHANGELOG.md"),
        root.join("CONTRIBUTING.md"),
    ];
    find_markdown(&root.join("docs"), &mut paths);
    for example in entries(&root.join("envs")) {
        paths.push(example.join("README.md"));
    }
    paths
        .into_iter()
        .map(|path| {
            let text = fs::read_to_string(&path).unwrap();
            (path, text)
        })
        .collect()
}

/// Returns the anchors that GitHub gives to the headings of a page.
fn anchors(page: &str) -> Vec<String> {
    // Every second part is a code block, where `#` starts a comment.
    page.split("```")
        .step_by(2)
        .flat_map(str::lines)
        .filter(|line| line.starts_with('#'))
        .map(|heading| {
            heading
                .trim_start_matches('#')
                .trim()
                .to_lowercase()
                .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "")
                .replace(' ', "-")
        })
        .collect()
}

#[test]
fn every_manifest_is_accepted() {
    let project = Project::new();
    let mut count = 0;
    for (path, page) in pages() {
        for rest in page.split("```toml\n").skip(1) {
            let block = rest.split("```").next().unwrap();
            if block.starts_with(NOT_A_MANIFEST) {
                continue;
            }
            let name = format!("{}-{count}.toml", path.file_stem().unwrap().display());
            project.write(&name, block);
            project.envgrid("list --config").arg(name).assert_success();
            count += 1;
        }
    }
    assert!(count >= 30, "only {count} manifests were found");
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let links = page
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let has_section =
                section.is_empty() || anchors(&text).iter().any(|anchor| anchor == section);
            if !target.exists() || !has_section {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}
