//! Builds fake Python packages as wheels, sdists or source trees.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{dedent, zipped};

/// The default upload date of a package. It is earlier than every snapshot in these tests.
pub const LONG_AGO: &str = "2025-01-01";

/// The contents of text files, by path.
type Files = BTreeMap<String, String>;

/// A distribution file that an index serves.
pub struct Distribution {
    pub filename: String,
    pub bytes: Vec<u8>,
    pub requires_python: Option<String>,
    pub uploaded: String,
    pub yanked: bool,
}

/// One release of a package. By default, it is a pure wheel with one module, which defines
/// `__version__`.
#[derive(Default)]
pub struct Package {
    name: String,
    version: String,
    requires: Vec<String>,
    extras: BTreeMap<String, Vec<String>>,
    requires_python: Option<String>,
    uploaded: String,
    yanked: bool,
    files: Files,
    tag: String,
    build_requires: Vec<String>,
    on_build: Option<String>,
}

impl Package {
    pub fn new(name: &str, version: &str) -> Self {
        let package = Self {
            name: name.into(),
            version: version.into(),
            uploaded: LONG_AGO.into(),
            tag: "py3-none-any".into(),
            ..Self::default()
        };
        package.on_import("")
    }

    pub fn requires(mut self, requirement: &str) -> Self {
        self.requires.push(requirement.into());
        self
    }

    pub fn extra(mut self, extra: &str, requirement: &str) -> Self {
        self.extras
            .entry(extra.into())
            .or_default()
            .push(requirement.into());
        self
    }

    pub fn requires_python(mut self, specifier: &str) -> Self {
        self.requires_python = Some(specifier.into());
        self
    }

    /// Sets the upload date, such as `2026-03-17`. The time is 06:00 UTC.
    pub fn uploaded(mut self, date: &str) -> Self {
        self.uploaded = date.into();
        self
    }

    pub fn yanked(mut self) -> Self {
        self.yanked = true;
        self
    }

    /// Makes the package run this Python code when it is imported.
    pub fn on_import(self, code: &str) -> Self {
        let path = format!("{}/__init__.py", self.module());
        let text = format!("__version__ = '{}'\n{}", self.version, dedent(code));
        self.file(&path, &text)
    }

    /// Adds or replaces a file that is installed at `path` under site-packages.
    pub fn file(mut self, path: &str, text: &str) -> Self {
        self.files.insert(path.into(), dedent(text));
        self
    }

    pub fn tag(mut self, tag: &str) -> Self {
        self.tag = tag.into();
        self
    }

    /// Makes the package a platform wheel that is compatible with every machine that runs these
    /// tests.
    pub fn native(self) -> Self {
        self.native_for("py3-none")
    }

    /// Does the same as `native`, but for one ABI, such as `cp312-cp312`.
    pub fn native_for(self, abi: &str) -> Self {
        self.tag(&format!(
            "{abi}-manylinux2014_x86_64.manylinux2014_aarch64.macosx_10_9_universal2.win_amd64"
        ))
    }

    pub fn build_requires(mut self, requirement: &str) -> Self {
        self.build_requires.push(requirement.into());
        self
    }

    /// Makes the package an sdist whose build fails if the compiler is disabled.
    pub fn needs_compiler(self) -> Self {
        self.on_build(
            r#"
            import os
            if os.environ.get("CC") == "false":
                raise SystemExit("error: command 'false' failed with exit code 1")
            "#,
        )
    }

    /// Makes each build run this Python code in the source tree. An index then serves the package
    /// as an sdist.
    pub fn on_build(mut self, code: &str) -> Self {
        self.on_build = Some(dedent(code));
        self
    }

    pub(super) fn build(self) -> Distribution {
        let (filename, bytes) = match self.on_build {
            Some(_) => (format!("{}.tar.gz", self.release()), self.sdist()),
            None => (format!("{}-{}.whl", self.release(), self.tag), self.wheel()),
        };
        let Self {
            requires_python,
            uploaded,
            yanked,
            ..
        } = self;
        Distribution {
            filename,
            bytes,
            requires_python,
            uploaded,
            yanked,
        }
    }

    pub(super) fn source_tree(&self) -> Files {
        let build_files = [
            ("pyproject.toml", self.pyproject()),
            ("backend.py", include_str!("backend.py").into()),
            ("on_build.py", self.on_build.clone().unwrap_or_default()),
            ("wheel/release", self.release()),
            ("wheel/METADATA", self.metadata()),
            ("wheel/WHEEL", self.wheel_metadata()),
        ];
        let sources = self
            .files
            .iter()
            .map(|(path, text)| (format!("src/{path}"), text.clone()));
        sources
            .chain(build_files.map(|(path, text)| (path.into(), text)))
            .collect()
    }

    fn wheel(&self) -> Vec<u8> {
        let info = format!("{}.dist-info", self.release());
        let mut files = self.files.clone();
        files.insert(format!("{info}/METADATA"), self.metadata());
        files.insert(format!("{info}/WHEEL"), self.wheel_metadata());
        let record = format!("{info}/RECORD");
        let line = |(path, text): (&String, &String)| {
            let digest = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text));
            format!("{path},sha256={digest},{}\n", text.len())
        };
        let listing = files.iter().map(line).collect::<String>() + &record + ",,\n";
        files.insert(record, listing);
        zipped(files)
    }

    fn sdist(&self) -> Vec<u8> {
        let mut files = self.source_tree();
        files.insert("PKG-INFO".into(), self.metadata());

        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, text) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            let path = format!("{}/{path}", self.release());
            archive
                .append_data(&mut header, path, text.as_bytes())
                .unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    fn pyproject(&self) -> String {
        let mut project = json!({
            "name": self.name,
            "version": self.version,
            "dependencies": self.requires,
            "optional-dependencies": self.extras,
        });
        if let Some(specifier) = &self.requires_python {
            project["requires-python"] = json!(specifier);
        }
        let backend = json!({ "requires": self.build_requires, "build-backend": "backend", "backend-path": ["."] });
        toml::to_string(&json!({ "project": project, "build-system": backend })).unwrap()
    }

    fn metadata(&self) -> String {
        let Self { name, version, .. } = self;
        let mut text = format!("Metadata-Version: 2.3\nName: {name}\nVersion: {version}\n");
        if let Some(specifier) = &self.requires_python {
            text += &format!("Requires-Python: {specifier}\n");
        }
        for requirement in &self.requires {
            text += &format!("Requires-Dist: {requirement}\n");
        }
        for (extra, requirements) in &self.extras {
            text += &format!("Provides-Extra: {extra}\n");
            for requirement in requirements {
                let joint = if requirement.contains(';') {
                    " and"
                } else {
                    ";"
                };
                text += &format!("Requires-Dist: {requirement}{joint} extra == '{extra}'\n");
            }
        }
        text
    }

    fn wheel_metadata(&self) -> String {
        format!(
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {}\n",
            self.tag
        )
    }

    fn module(&self) -> String {
        self.name.replace('-', "_")
    }

    fn release(&self) -> String {
        format!("{}-{}", self.module(), self.version)
    }
}
