//! The model of a checkout: the files that its owner wrote, and the random edits to them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;

use super::backends::Backend;
use crate::builds::read_checkout;
use crate::support::Project;

/// Files that may come, go and change. Git ignores those that start with `ignored_`.
const OPTIONAL_FILES: [&str; 13] = [
    "src/shop/extra.py",
    "src/shop/ignored_module.py",
    "src/shop/ignored_data.txt",
    "src/shop/data.txt",
    "src/shop/cart/__init__.py",
    "src/shop/cart/items.py",
    "tests/test_shop.py",
    "LICENSE",
    "notes.txt",
    // These have the names of build output.
    "build/notes.txt",
    "samples/protein.pdb",
    "samples/ignored_library.so",
    "tests/sample.egg-info/SOURCES.txt",
];

/// Files that only change.
const FIXED_FILES: [&str; 4] = [
    "src/shop/core.py",
    "common/word.py",
    "common/word.in",
    "docs/about.md",
];

/// What happens to a run at a random moment.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Disturbance {
    Kill,
    Edit,
    EditAndKill,
}

pub struct Checkout {
    pub project: Project,
    backend: Backend,
    rng: Rng,
    /// The files other than the build files and the manifest.
    sources: BTreeMap<String, String>,
    /// All the files, as they were last written.
    written: BTreeMap<String, String>,
    version: u32,
    tags: u32,
    requirement: &'static str,
    has_script: bool,
    has_tool: bool,
    is_editable: bool,
    works_in_copy: bool,
    via_sdist: bool,
    /// The duration of the first run, which builds the project.
    pub build_duration: Duration,
}

impl Checkout {
    pub fn new(project: Project, backend: Backend, is_editable: bool, seed: u64) -> Self {
        let ignored = "ignored_*\n_version.py\n__pycache__\nCargo.lock\n";
        let sources = FIXED_FILES
            .map(|path| (path, "WORD = 'word11'\n"))
            .into_iter();
        let sources = sources.chain([(".gitignore", ignored)]);
        let mut checkout = Self {
            project,
            backend,
            rng: Rng::with_seed(seed),
            sources: sources
                .map(|(path, text)| (path.into(), text.into()))
                .collect(),
            written: BTreeMap::new(),
            version: 0,
            tags: 0,
            requirement: "'alpha'",
            via_sdist: false,
            build_duration: Duration::ZERO,
            has_script: false,
            has_tool: false,
            is_editable,
            works_in_copy: false,
        };
        checkout.save();
        checkout.git(&["init", "--quiet"]);
        checkout.commit();
        checkout.git(&["tag", "v0.1"]);
        checkout
    }

    /// Makes one random edit, and describes it.
    pub fn edit(&mut self) -> String {
        let description = match self.rng.u8(..22) {
            0..=4 => self.change(&FIXED_FILES),
            5..=8 => self.change(&OPTIONAL_FILES),
            9 => self.remove_file(),
            10 => self.change_but_keep_time(),
            11 => {
                self.version += 1;
                "raise the version".into()
            }
            12 => self.commit(),
            13 => {
                self.commit();
                self.tags += 1;
                self.git(&[
                    "tag",
                    "--annotate",
                    "--message=A release",
                    &format!("v{}.0", self.tags),
                ]);
                "commit and tag".into()
            }
            14 => {
                self.requirement = self.rng.choice(["'alpha'", "'alpha<2'", ""]).unwrap();
                format!("require [{}]", self.requirement)
            }
            15 => self.change_setting(),
            16 => self.damage_environment(),
            17 => self.clean(),
            18 => self.disturb_run(Disturbance::Kill),
            19 => self.disturb_run(Disturbance::Edit),
            _ => self.disturb_run(Disturbance::EditAndKill),
        };
        self.save();
        description
    }

    /// Asserts that the checkout has exactly the files that its owner wrote, with their content.
    #[track_caller]
    pub fn assert_files_unchanged(&self, context: &str) {
        let actual = read_checkout(&self.project);
        assert_eq!(actual, self.written, "the owner's files changed {context}");
    }

    pub fn build_via_sdist(&mut self) {
        self.via_sdist = true;
        self.save();
    }

    /// Writes the owner's files and the git repository to `directory`, as a new machine would have them.
    pub fn copy_to(&self, directory: &Path) {
        for (path, text) in &self.written {
            fs::create_dir_all(directory.join(path).parent().unwrap()).unwrap();
            fs::write(directory.join(path), text).unwrap();
        }
        let mut copy = Command::new("cp");
        assert!(
            copy.arg("-R")
                .arg(self.project.path(".git"))
                .arg(directory)
                .status()
                .unwrap()
                .success()
        );
    }

    fn save(&mut self) {
        let script = if self.has_script {
            match self.backend {
                // maturin allows no scripts beside a compiled program.
                Backend::Maturin => "entry-points.shop.main = 'shop.core:main'",
                _ => "scripts.shop = 'shop.core:main'",
            }
        } else {
            ""
        };
        let fields = format!("dependencies = [{}]\n{script}", self.requirement);
        let mut files = self
            .backend
            .build_files(&format!("1.{}", self.version), &fields);
        files.extend(self.sources.clone());
        let manifest = format!(
            "deps.runtime = ['{}.']\ndeps.tools = [{}]\nproject.workdir = '{}'\n\
             project.via-sdist = {}\n\
             step = [{{ name = 'tests', run = ['python', '-I', '-B', '{{{{ env.PROBE }}}}', '{{{{ cell.dir }}}}'] }}]\n",
            if self.is_editable { "-e " } else { "" },
            if self.has_tool { "'beta'" } else { "" },
            if self.works_in_copy {
                "copy"
            } else {
                "checkout"
            },
            self.via_sdist,
        );
        files.insert("envgrid.toml".into(), manifest);
        for (path, text) in &files {
            if self.written.get(path) != Some(text) {
                self.project.write_bytes(path, text);
            }
        }
        for path in self
            .written
            .keys()
            .filter(|path| !files.contains_key(*path))
        {
            let path = self.project.path(path);
            fs::remove_file(&path).unwrap();
            // Git keeps no empty directories, so a new machine would not have this one.
            for parent in path.ancestors().skip(1).take(2) {
                fs::remove_dir(parent).ok();
            }
        }
        self.written = files;
    }

    /// Gives one of the files new content, which always has the same size.
    fn change(&mut self, paths: &[&str]) -> String {
        let path = *self.rng.choice(paths).unwrap();
        self.sources.insert(
            path.into(),
            format!("WORD = 'word{}'\n", self.rng.u8(10..100)),
        );
        format!("write {path}")
    }

    /// Changes a file as `cp -p` or `tar x` would, which keep an old modification time.
    fn change_but_keep_time(&mut self) -> String {
        let path = self.rng.choice(FIXED_FILES).unwrap();
        let file = fs::File::options()
            .write(true)
            .open(self.project.path(path))
            .unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        let description = self.change(&[path]);
        self.save();
        file.set_modified(modified).unwrap();
        description + ", and keep its time"
    }

    fn remove_file(&mut self) -> String {
        let present: Vec<_> = OPTIONAL_FILES
            .into_iter()
            .filter(|path| self.sources.contains_key(*path))
            .collect();
        let Some(path) = self.rng.choice(present) else {
            return self.change(&OPTIONAL_FILES);
        };
        self.sources.remove(path);
        format!("remove {path}")
    }

    fn change_setting(&mut self) -> String {
        let settings = [
            ("the script", &mut self.has_script),
            ("the tool", &mut self.has_tool),
            ("editable", &mut self.is_editable),
            ("the copy", &mut self.works_in_copy),
        ];
        let (name, setting) = self.rng.choice(settings).unwrap();
        *setting = !*setting;
        format!("set {name} to {setting}")
    }

    fn damage_environment(&mut self) -> String {
        let env = self.project.path(".envgrid/default/env");
        let script = self.rng.choice([
            "rm -rf lib/*/site-packages/alpha*",
            "rm -rf lib/*/site-packages/*shop*",
            "for file in lib/*/site-packages/*/core.py; do ! test -f $file || echo 'WORD = 0' > $file; done",
            "rm -rf \"$(pwd -P)\"",
        ]);
        let script = script.unwrap();
        assert!(
            Command::new("sh")
                .args(["-c", script])
                .current_dir(env)
                .status()
                .unwrap()
                .success()
        );
        format!("in the environment, {script}")
    }

    /// Removes everything from the checkout that the owner did not write.
    fn clean(&mut self) -> String {
        let mut arguments = vec!["clean", "-xfdq", "--exclude=.envgrid"];
        let kept: Vec<_> = self
            .written
            .keys()
            .map(|path| format!("--exclude=/{path}"))
            .collect();
        arguments.extend(kept.iter().map(String::as_str));
        self.git(&arguments);
        "git clean".into()
    }

    /// Changes something that calls for a build, and disturbs the run that follows.
    fn disturb_run(&mut self, disturbance: Disturbance) -> String {
        self.version += 1;
        let mut description = format!("raise the version, {}", self.change(&FIXED_FILES));
        self.save();
        // The delay is a random part of the duration of a run that builds the project.
        let delay = self.build_duration.mul_f64(self.rng.f64());
        let running = super::run(&self.project, self.backend, "").spawn();
        std::thread::sleep(delay);
        description += &format!("; {disturbance:?} after {delay:?}");
        self.assert_files_unchanged(&format!("during a run: {description}"));
        if disturbance != Disturbance::Kill {
            let edits = [
                self.change(&FIXED_FILES),
                self.change(&OPTIONAL_FILES),
                self.remove_file(),
            ];
            description += &format!(": {}", edits.join(", "));
            self.save();
        }
        match disturbance {
            Disturbance::Edit => drop(running.finish()),
            Disturbance::Kill | Disturbance::EditAndKill => drop(running),
        }
        self.assert_files_unchanged(&format!("after a run: {description}"));
        description
    }

    fn commit(&mut self) -> String {
        self.git(&["add", "--update"]);
        let paths = self
            .written
            .keys()
            .filter(|path| !path.contains("ignored_"));
        self.git(
            &["add"]
                .into_iter()
                .chain(paths.map(String::as_str))
                .collect::<Vec<_>>(),
        );
        self.git(&["commit", "--quiet", "--allow-empty", "--message=Work"]);
        "commit".into()
    }

    fn git(&self, arguments: &[&str]) {
        let output = Command::new("git")
            .args([
                "-c",
                "user.name=A",
                "-c",
                "user.email=a@example.org",
                "-c",
                "gc.auto=0",
            ])
            .args(arguments)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .current_dir(self.project.path(""))
            .output()
            .unwrap();
        assert!(output.status.success(), "git {arguments:?}: {output:?}");
    }
}
