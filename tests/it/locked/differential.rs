//! Generates projects, and checks that a locked cell has the packages that the project's own tool
//! installs from the same lock.
//!
//! `LOCKED_PROJECTS` sets the number of projects for each tool, and `LOCKED_SEED` chooses them.

use std::collections::BTreeSet;
use std::env;

use super::manager::{Managed, Manager};
use crate::support::{Package, Project, need};

const PACKAGES: usize = 12;
const MARKERS: [&str; 6] = [
    "",
    "",
    "",
    "; python_version >= \"3.6\"",
    "; sys_platform == \"win32\"",
    "; sys_platform != \"win32\"",
];
const LIST: &str = "from importlib.metadata import distributions
print(*sorted(d.metadata['Name'] + '==' + d.version for d in distributions()))";

/// A linear congruential generator.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    /// Returns requirements for up to `count` different packages whose number is at least `lowest`.
    fn requirements(&mut self, lowest: usize, count: usize) -> Vec<String> {
        let mut numbers: Vec<usize> = (0..count)
            .map(|_| lowest + self.below(PACKAGES - lowest))
            .collect();
        numbers.sort_unstable();
        numbers.dedup();
        let line = |number| {
            let extra = ["", "", "[more]"][self.below(3)];
            let range = ["", ">=1", "<2"][self.below(3)];
            format!(
                "p{number}{extra}{range}{}",
                MARKERS[self.below(MARKERS.len())]
            )
        };
        numbers.into_iter().map(line).collect()
    }
}

fn requiring(package: Package, requirements: &[String]) -> Package {
    requirements
        .iter()
        .fold(package, |package, line| package.requires(line))
}

fn generate(managed: &Managed, random: &mut Random) {
    for number in 0..PACKAGES {
        for version in ["1.0", "2.0"] {
            let mut package = Package::new(&format!("p{number}"), version).extra("more", "leaf");
            if number + 1 < PACKAGES {
                let count = random.below(2);
                package = requiring(package, &random.requirements(number + 1, count));
            }
            managed.index.publish(package);
        }
    }
    managed
        .index
        .releases("leaf", &["1.0"])
        .releases("only-docs", &["1.0"])
        .releases("only-fast", &["1.0"]);

    let sibling = Project::new();
    sibling.source(requiring(
        Package::new("sibling", "0.5"),
        &random.requirements(0, 1),
    ));
    for file in [
        "pyproject.toml",
        "backend.py",
        "on_build.py",
        "wheel/release",
        "wheel/METADATA",
        "wheel/WHEEL",
        "src/sibling/__init__.py",
    ] {
        managed.write_bytes(&format!("sibling/{file}"), sibling.read(file));
    }
    let url = url::Url::from_file_path(managed.path("sibling")).unwrap();
    let mut app = Package::new("app", "1.0")
        .requires_python(">=3.9,<4")
        .extra("fast", "only-fast");
    // If a project names a package twice, Poetry can lock two versions that both apply.
    let mut named = BTreeSet::new();
    let mut direct = |count| {
        let mut lines = random.requirements(0, count);
        lines.retain(|line| {
            let name = line.split(|c: char| !c.is_alphanumeric()).next();
            named.insert(name.map(String::from)) || managed.manager != Manager::Poetry
        });
        lines
    };
    for line in direct(2) {
        app = app.extra("fast", &line);
    }
    managed.source(requiring(app, &direct(3)).requires(&format!("sibling @ {url}")));
    let (dev, mut docs) = (direct(2), direct(1));
    docs.push("only-docs".into());
    managed.append(
        "pyproject.toml",
        &format!("[dependency-groups]\ndev = {dev:?}\ndocs = {docs:?}"),
    );
    if managed.manager == Manager::Poetry {
        managed.append(
            "pyproject.toml",
            "[tool.poetry.group.docs]\noptional = true",
        );
    }
    managed.use_index(&managed.index.url());
}

fn compare(manager: Manager) {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let first: u64 = setting("LOCKED_SEED", 1);
    let (lock, by_default, chosen) = match manager {
        Manager::Uv => (
            "lock",
            "sync --locked",
            "sync --locked --no-default-groups --extra fast --group docs",
        ),
        Manager::Poetry => ("lock", "sync", "sync --only main,docs --extras fast"),
        Manager::Pdm => (
            "lock -G :all",
            "sync --clean-unselected",
            "sync --clean-unselected -G fast -G docs",
        ),
    };
    for seed in first..first + setting("LOCKED_PROJECTS", 1) {
        let managed = need!(Managed::new(manager));
        generate(&managed, &mut Random(seed * 3 + manager as u64));
        managed.tool(lock).assert_success();
        let text = managed.read(managed.lock_file());
        for number in 0..PACKAGES {
            managed
                .index
                .releases(&format!("p{number}"), &["1.5", "3.0"]);
        }
        let entries = "deps = { runtime = ['-e .[fast]'], tools = ['--group docs'] }";
        for (sync, deps) in [(by_default, ""), (chosen, entries)] {
            managed.tool(sync).assert_success();
            let expected = managed
                .call(managed.python(), "-I -c")
                .arg(LIST)
                .assert_success()
                .stdout;
            managed.set(deps);
            let call = managed.with_tool("exec locked -- python -I -c");
            assert_eq!(
                call.arg(LIST).assert_success().stdout,
                expected,
                "`{sync}` with seed {seed}"
            );
            assert!(
                expected.contains("sibling==0.5") && !expected.contains("==3.0"),
                "{expected}"
            );
        }
        assert_eq!(managed.read(managed.lock_file()), text);
    }
}

#[test]
fn a_locked_cell_has_what_uv_installs() {
    compare(Manager::Uv);
}

#[test]
fn a_locked_cell_has_what_poetry_installs() {
    compare(Manager::Poetry);
}

#[test]
fn a_locked_cell_has_what_pdm_installs() {
    compare(Manager::Pdm);
}
