//! Turns what a process has traced into inputs, and leaves out the paths that cannot be one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::file_states::is_coverage_data;
use super::observer::Observer;
use super::protocol::TracedInput;
use super::recording::Input;
use super::roots::{self, CACHE, CELL};
use super::variables::is_session_variable;
use crate::base::paths;
use crate::cache::store::Bucket;
use crate::cell::checkout;
use crate::python::outline::Outline;
use crate::python::venv;

pub struct InputConverter<'a> {
    pub observer: &'a Observer,
    pub outputs: &'a BTreeSet<String>,
    /// The outline of each file whose code has run, if it has one.
    pub outlines: BTreeMap<String, Option<Outline>>,
}

impl InputConverter<'_> {
    pub fn get_outline(&mut self, name: &str) -> Option<&Outline> {
        if !self.outlines.contains_key(name) {
            let outline = name
                .ends_with(".py")
                .then(|| self.observer.read_outline(name));
            self.outlines.insert(name.to_owned(), outline.flatten());
        }
        self.outlines[name].as_ref()
    }

    pub fn convert(&mut self, traced: &TracedInput) -> Option<Input> {
        let roots = &self.observer.roots;
        match traced {
            TracedInput::Code(path, line, is_anonymous) => {
                self.convert_code(path, *line, *is_anonymous)
            }
            TracedInput::Library(_) => None,
            TracedInput::Importer(path) => Some(Input::Importer(roots.to_name(path))),
            TracedInput::Package(module) => Some(Input::Package(module.clone())),
            // Resolving a path looks at each directory above the checkout, which differ between machines.
            TracedInput::File(path) | TracedInput::Exists(path) if roots.is_ancestor(path) => None,
            TracedInput::File(path) => self.convert_path(path, Input::File),
            // pytest looks at each file beside the tests. The removal of one shows in the snapshot.
            TracedInput::Exists(path) if checkout::extension(path) != "py" && path.exists() => None,
            TracedInput::Exists(path) => self.convert_path(path, Input::Exists),
            TracedInput::Listing(path) => self.convert_path(path, Input::Listing),
            TracedInput::Collection(path) => {
                let name = roots.to_name(path);
                (roots::is_in_checkout(&name) && !name.starts_with('.') || name == ".")
                    .then_some(Input::Collection(name))
            }
            TracedInput::Setting(name) if is_session_variable(name) => None,
            TracedInput::Variable(name) | TracedInput::Setting(name) => {
                Some(Input::Variable(if cfg!(windows) {
                    name.to_uppercase()
                } else {
                    name.clone()
                }))
            }
            TracedInput::Untraced(reason) => Some(Input::Untraced(reason.clone())),
            TracedInput::Opaque(_) => Some(Input::Opaque),
            TracedInput::Lines(path, lines) => {
                Some(Input::Lines(roots.to_name(path), lines.to_string()))
            }
        }
    }

    fn convert_code(&mut self, path: &Path, line: usize, is_anonymous: bool) -> Option<Input> {
        let name = self
            .observer
            .roots
            .to_name(&self.observer.invocation.cwd.join(path));
        if self.is_transient(&name) {
            return None;
        }
        // Code may also come from a template, or from a file in another encoding.
        let Some(outline) = self.get_outline(&name) else {
            return Some(Input::File(name));
        };
        Some(
            match outline.find_function(line, is_anonymous).map(str::to_owned) {
                Some(function) => Input::Function(name, function),
                None => Input::Module(name),
            },
        )
    }

    fn convert_path(&self, path: &Path, create: fn(String) -> Input) -> Option<Input> {
        let (path, observer) = (paths::normalize(path), self.observer);
        let name = observer.roots.to_name(&path);
        let mut sites = observer.invocation.sites.iter();
        let Some(inner) = sites.find_map(|site| path.strip_prefix(site).ok()) else {
            return (!self.is_transient(&name)).then(|| create(name));
        };
        let inner = paths::relative(inner, Path::new(""));
        let (first, rest) = inner.split_once('/').unwrap_or((&inner, ""));
        if let Some((package, _)) = venv::parse_dist_info_name(first) {
            // These files hold the paths of this machine.
            let is_portable = !["", "RECORD", "direct_url.json"].contains(&rest);
            return is_portable.then(|| Input::Metadata(package, rest.to_owned()));
        }
        let top_level = name.trim_suffix(&*inner).to_owned() + first;
        let mut installed = observer.snapshot.files.range(top_level.clone()..);
        if installed
            .next()
            .is_some_and(|(file, _)| file.starts_with(&top_level))
        {
            // The file belongs to a local project.
            return Some(create(name));
        }
        // The search path as a whole changes only with the set of packages.
        (first != ".").then(|| Input::Package(first.split('.').next().unwrap_or(first).to_owned()))
    }

    /// Returns whether the file `name` is a device, or belongs to one run.
    fn is_transient(&self, name: &str) -> bool {
        let prefixes = [
            format!("{CELL}/tmp/"),
            format!("{CELL}/caches/"),
            format!("{CACHE}/tmp/"),
            format!("{CACHE}/{}/", Bucket::Stubs.name()),
        ];
        let mut prefixes = prefixes
            .iter()
            .map(String::as_str)
            .chain(["/dev/", "/proc/", "/sys/"]);
        let directory = format!("{name}/");
        prefixes.any(|prefix| directory.starts_with(prefix))
            || name.contains("pytest-of-")
            || is_coverage_data(Path::new(name))
            || self.outputs.contains(name) && !self.observer.snapshot.files.contains_key(name)
    }
}
