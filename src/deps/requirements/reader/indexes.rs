//! Reads the indexes that a project names: those of Poetry and PDM, and uv's named ones.

use std::path::Path;
use std::rc::Rc;

use super::Reader;
use crate::base::diagnostic::{Error, Result, Span};
use crate::base::event::Note;
use crate::base::{paths, secret};
use crate::deps::credentials;
use crate::deps::index_access::IndexOptions;
use crate::deps::installer_settings::IndexSetting;
use crate::deps::pyproject::PyProject;
use crate::deps::pyproject::pdm::PdmSource;
use crate::deps::pyproject::poetry::{PoetrySource, Priority};
use crate::deps::requirements::{Conditions, DeclaredRequirement};
use crate::python::requirement::has_scheme;
use crate::python::{Name, NamePattern};

/// Returns whether Poetry and PDM take a source of this name for the default index.
fn is_default_name(name: &str) -> bool {
    name.eq_ignore_ascii_case("pypi")
}

fn index_setting(name: &str, url: &str, directory: &Path, flat: bool) -> IndexSetting {
    let url = if has_scheme(url) {
        url.to_owned()
    } else {
        paths::text(&paths::normalize(&directory.join(url)))
    };
    secret::register_urls(&url);
    let name = name.replace(|c: char| !Name::is_name_char(c), "-");
    IndexSetting {
        name: Some(name),
        url,
        flat,
        is_in_project: true,
        ..IndexSetting::default()
    }
}

impl Reader<'_> {
    /// Returns the uv index called `name` from the first of `files` that defines it.
    pub(super) fn uv_index(&self, name: &str, files: &[&Rc<PyProject>]) -> Option<IndexSetting> {
        let tables = files
            .iter()
            .filter_map(|file| Some((file.uv()?, &file.directory)));
        let beside_root = self
            .uv_file
            .as_ref()
            .map(|file| (&file.1, &self.inputs.tool.directory));
        tables.chain(beside_root).find_map(|(table, directory)| {
            table.index.iter().find_map(|entry| {
                let text = |key| entry.get(key).and_then(toml::Value::as_str);
                let url = text("url").filter(|_| text("name") == Some(name))?;
                Some(IndexSetting {
                    // Invalid options are reported when the installer's settings are read.
                    options: IndexOptions::parse(&entry.clone().into()).unwrap_or_default(),
                    ..index_setting(name, url, directory, text("format") == Some("flat"))
                })
            })
        })
    }

    /// Returns the index of a Poetry source, or `None` if it stands for the default index.
    fn poetry_index(&self, source: &PoetrySource, directory: &Path) -> Option<IndexSetting> {
        let url =
            credentials::build_poetry_url(&source.name, source.url.as_ref()?, directory, self.vars);
        Some(index_setting(&source.name, &url, directory, false))
    }

    /// Ties `package` to the Poetry source called `name`.
    pub(super) fn assign_poetry_source(
        &mut self,
        package: &Name,
        name: &str,
        declared: &DeclaredRequirement,
        project: &Rc<PyProject>,
    ) -> Result<()> {
        let files = || [project].into_iter().chain(&self.home);
        let mut sources = files().flat_map(|file| {
            file.poetry()
                .into_iter()
                .flat_map(|poetry| &poetry.source)
                .map(move |source| (source, file))
        });
        let found = sources.find(|(source, _)| source.name.eq_ignore_ascii_case(name));
        if found.is_none() && !is_default_name(name) {
            let error = declared.origin.error(format!(
                "`{package}` names the source `{name}`, which is not defined"
            ));
            return Err(error.hint("add it to [[tool.poetry.source]]"));
        }
        let has_other_sources = project.poetry().is_some_and(|poetry| {
            poetry
                .source
                .iter()
                .any(|source| source.url.is_some() && source.priority() <= Priority::Primary)
        });
        match found.and_then(|(source, file)| self.poetry_index(source, &file.directory)) {
            Some(index) => self.inputs.tool.indexes.assigned.push((package.clone(), index, declared.conditions.clone())),
            None if has_other_sources => self.inputs.notes.push(Note::new(
                "ignored",
                format!("{}: `source` cannot tie {package} to the default index, so it may come from another source", declared.origin),
            )),
            None => {}
        }
        Ok(())
    }

    /// Reads `[[tool.poetry.source]]`. A primary source turns off the default index, unless that is
    /// listed too.
    pub(super) fn read_poetry_sources(&mut self, root: &PyProject) -> Result<()> {
        let mut sources: Vec<_> = root
            .poetry()
            .into_iter()
            .flat_map(|poetry| &poetry.source)
            .collect();
        sources.sort_by_key(|source| source.priority());
        let count = |wanted: fn(Priority) -> bool| {
            sources
                .iter()
                .filter(|source| wanted(source.priority()))
                .count()
        };
        let primary = count(|priority| priority <= Priority::Primary);
        let is_listed = sources.iter().any(|source| source.url.is_none());
        let mut is_after_default = primary == 0 && !is_listed;
        self.inputs.tool.indexes.without_default = primary > 0 && !is_listed;
        self.inputs.tool.indexes.best_match =
            primary > 1 && count(|priority| priority != Priority::Explicit) == primary;
        for source in sources {
            if let Some(url) = &source.url {
                let place = format!("`tool.poetry.source` at {}", root.span(source));
                self.inputs.declarations.add(url, place);
            }
            match self.poetry_index(source, &root.directory) {
                None if is_default_name(&source.name) => is_after_default = true,
                None => {
                    return Err(no_url(
                        &root.span(source),
                        "tool.poetry.source",
                        &source.name,
                    ));
                }
                Some(_) if source.priority() == Priority::Explicit => {}
                Some(index) if is_after_default => self.inputs.tool.indexes.after.push(index),
                Some(index) => self.inputs.tool.indexes.before.push(index),
            }
        }
        Ok(())
    }

    /// Reads `[[tool.pdm.source]]`. The default index comes first, unless a source has its name.
    /// `direct` are the packages to which a glob in `include_packages` is applied.
    pub(super) fn read_pdm_sources(&mut self, root: &PyProject, direct: &[Name]) -> Result<()> {
        let Some(pdm) = root.pdm() else {
            return Ok(());
        };
        let mut is_after_default = !pdm
            .source
            .iter()
            .any(|source| is_default_name(&source.name));
        let mut general = usize::from(is_after_default);
        for source in &pdm.source {
            let span = root.span(source);
            let index = self.pdm_index(source, &root.directory);
            if let Some(index) = &index {
                self.inputs
                    .declarations
                    .add(&index.url, format!("`tool.pdm.source` at {span}"));
            }
            let indexes = &mut self.inputs.tool.indexes;
            let Some(index) = index else {
                if !is_default_name(&source.name) {
                    return Err(no_url(&span, "tool.pdm.source", &source.name));
                }
                is_after_default = true;
                general += 1;
                continue;
            };
            indexes.without_default |= is_default_name(&source.name);
            if source.verify_ssl == Some(false) {
                indexes.trusted_hosts.extend(
                    secret::without_credentials(&index.url)
                        .split('/')
                        .nth(2)
                        .map(str::to_owned),
                );
            }
            for pattern in &source.include_packages {
                let matching = direct.iter().filter(|name| pattern.matches(name)).cloned();
                let names = pattern.exact().into_iter().chain(matching);
                indexes
                    .assigned
                    .extend(names.map(|name| (name, index.clone(), Conditions::default())));
                indexes.patterns.push((pattern.clone(), span.clone()));
            }
            let excludes_all = |pattern: &NamePattern| pattern.to_string() == "*";
            if source.exclude_packages.iter().any(excludes_all) {
                continue;
            }
            general += 1;
            if is_after_default {
                &mut indexes.after
            } else {
                &mut indexes.before
            }
            .push(index);
            if !source.exclude_packages.is_empty() {
                let message = format!(
                    "{span}: `exclude_packages` is ignored, because uv cannot keep a package away from one index"
                );
                self.inputs.notes.push(Note::new("ignored", message));
            }
        }
        let respects_order = pdm
            .resolution
            .as_ref()
            .is_some_and(|table| table.respect_source_order);
        self.inputs.tool.indexes.best_match = general > 1 && !respects_order;
        Ok(())
    }

    fn pdm_index(&mut self, source: &PdmSource, directory: &Path) -> Option<IndexSetting> {
        let fields = [
            ("name", Some(&source.name)),
            ("url", Some(source.url.as_ref()?)),
            ("username", source.username.as_ref()),
            ("password", source.password.as_ref()),
        ];
        let declared: toml::Table = fields
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?.as_str().into())))
            .collect();
        let sources = credentials::read_pdm_sources(&[declared.into()], directory, self.vars);
        let expand = |text: &str| self.inputs.variables.expand(text, self.vars);
        let url = credentials::build_pdm_url(sources.get(&source.name)?, directory, expand)?;
        Some(index_setting(
            &source.name,
            &url,
            directory,
            source.kind.as_deref() == Some("find_links"),
        ))
    }
}

fn no_url(span: &Span, key: &str, name: &str) -> Error {
    span.error(format!("the source `{name}` in `{key}` has no `url`"))
        .hint("envgrid takes only credentials from the tool's own configuration, so write the URL here")
}
