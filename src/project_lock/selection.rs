//! Sorts the entries of `[deps]` into those that select a part of the project's lock, and the rest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::contents::Contents;
use super::marker::Chosen;
use crate::base::diagnostic::Span;
use crate::base::paths;
use crate::deps::pip_file::{self, Flag};
use crate::deps::requirements::DepsEntries;
use crate::python::requirement::has_scheme;
use crate::python::{Marker, Name, Requirement, Target};
use crate::tools::uv::Part;

/// An entry that names a local project or one of its dependency groups.
pub(super) struct Choice {
    pub directory: PathBuf,
    extras: Vec<Name>,
    group: Option<Name>,
    marker: Option<Marker>,
}

impl Choice {
    pub fn parse(line: &str, root: &Path) -> Option<Self> {
        let parsed = pip_file::parse(pip_file::without_comment(line.trim())).ok()?;
        if let (None, [(Flag::Group, value)]) = (&parsed.requirement, parsed.options.as_slice()) {
            let (file, name) = value.rsplit_once(':').unwrap_or(("pyproject.toml", value));
            return Some(Self {
                directory: paths::normalize(&root.join(file).with_file_name("")),
                extras: Vec::new(),
                group: Some(name.parse().ok()?),
                marker: None,
            });
        }
        let requirement: Requirement = parsed.requirement?.parse().ok()?;
        let url = requirement.url?;
        let path =
            paths::from_file_url(&url).or_else(|| (!has_scheme(&url)).then(|| root.join(&url)));
        Some(Self {
            directory: paths::normalize(&path.filter(|path| path.is_dir())?),
            extras: requirement.extras,
            group: None,
            marker: requirement.marker,
        })
    }
}

/// How the entries of a cell's `[deps]` relate to the project's lock.
#[derive(Debug)]
pub struct Selection {
    /// Whether the cell has no entries, and so gets what the tool installs by default.
    pub is_default: bool,
    pub parts: Vec<Part>,
    /// The entries whose requirements the lock must meet.
    pub covered: DepsEntries,
    /// The other entries, which may need packages that the lock lacks.
    pub additions: DepsEntries,
}

impl Selection {
    /// `projects` are the directories that the lock was made for.
    pub fn new(
        entries: &DepsEntries,
        root: &Path,
        projects: &BTreeSet<PathBuf>,
        contents: &Contents,
        target: &Target,
    ) -> Self {
        let none = DepsEntries {
            runtime: Some(Vec::new()),
            tools: Some(Vec::new()),
            ..entries.clone()
        };
        let mut selection = Self {
            is_default: entries.runtime.is_none() && entries.tools.is_none(),
            parts: Vec::new(),
            covered: none.clone(),
            additions: none,
        };
        if entries.runtime.is_none() {
            selection.part(root).has_project = true;
            selection.covered.runtime = None;
        }
        for entry in entries.runtime.iter().chain(&entries.tools).flatten() {
            match Choice::parse(&entry.0, root)
                .filter(|choice| projects.contains(&choice.directory))
            {
                Some(choice) => selection.add(choice, entry, contents, target),
                None => selection
                    .additions
                    .tools
                    .get_or_insert_default()
                    .push(entry.clone()),
            }
        }
        selection
    }

    fn add(
        &mut self,
        choice: Choice,
        entry: &(String, Span),
        contents: &Contents,
        target: &Target,
    ) {
        if choice
            .marker
            .is_some_and(|marker| !marker.evaluate(&target.markers, None))
        {
            return;
        }
        let is_in = |locked: &Option<BTreeSet<Name>>, name: &Name| {
            locked.as_ref().is_none_or(|locked| locked.contains(name))
        };
        let (extras, lacking): (Vec<Name>, Vec<Name>) =
            (choice.extras.into_iter()).partition(|extra| is_in(&contents.extras, extra));
        let is_covered = match choice.group {
            Some(group) if is_in(&contents.groups, &group) => {
                self.part(&choice.directory).groups.insert(group);
                true
            }
            Some(_) => false,
            None => {
                let part = self.part(&choice.directory);
                part.has_project = true;
                part.extras.extend(extras);
                if !lacking.is_empty() {
                    let project = paths::file_url(&choice.directory);
                    self.covered
                        .tools
                        .get_or_insert_default()
                        .push((project, entry.1.clone()));
                }
                lacking.is_empty()
            }
        };
        let list = if is_covered {
            &mut self.covered
        } else {
            &mut self.additions
        };
        list.tools.get_or_insert_default().push(entry.clone());
    }

    fn part(&mut self, directory: &Path) -> &mut Part {
        let known = self
            .parts
            .iter()
            .position(|part| part.directory == directory);
        let index = known.unwrap_or_else(|| {
            self.parts.push(Part {
                directory: directory.to_owned(),
                ..Part::default()
            });
            self.parts.len() - 1
        });
        &mut self.parts[index]
    }

    /// Returns the selected extras and groups of a lock that was made for a single project.
    pub fn chosen(&self, contents: &Contents) -> Chosen {
        let part = self.parts.first().cloned().unwrap_or_default();
        let mut groups = part.groups;
        groups.extend(
            contents
                .main_groups
                .iter()
                .filter(|_| part.has_project)
                .cloned(),
        );
        groups.extend(
            contents
                .default_groups
                .iter()
                .filter(|_| self.is_default)
                .cloned(),
        );
        Chosen::Only {
            extras: part.extras,
            groups,
        }
    }
}
