//! Generates projects that mix uv's settings, and checks that a latest cell has the same packages as
//! `uv sync` installs.
//!
//! `SYNC_PROJECTS` sets the number of projects, and `SYNC_SEED` chooses them.

use std::env;
use std::process::Command;

use fastrand::Rng;

use crate::support::{Index, Package, Project, need, tools};

const PUBLISHED: [&str; 6] = ["alpha", "beta", "gamma", "delta", "epsilon", "zeta"];
const RELEASES: [(&str, &str); 3] = [
    ("1.0", "2025-01-01"),
    ("2.0", "2025-06-01"),
    ("3.0", "2025-11-01"),
];
const LIST: &str = "from importlib.metadata import distributions
print(*sorted(d.metadata['Name'] + '==' + d.version for d in distributions()))";

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Publishes each package on both indexes, with versions that tell the indexes apart. The default
/// index also has the names of the local projects.
fn publish(public: &Index, private: &Index, rng: &mut Rng) {
    for (position, name) in PUBLISHED.iter().enumerate() {
        let needs = rng
            .choice(&PUBLISHED[position + 1..])
            .filter(|_| rng.bool());
        for (version, date) in RELEASES {
            for (index, version) in [
                (public, version.to_owned()),
                (private, format!("{version}.1")),
            ] {
                let package = Package::new(name, &version).uploaded(date);
                index.publish(
                    needs
                        .iter()
                        .fold(package, |package, other| package.requires(other)),
                );
            }
        }
    }
    for name in ["lib", "vendored"] {
        public.releases(name, &["9.0"]);
    }
}

/// Writes a workspace, and returns the directory from which it is installed.
///
/// Ranges that are not always installed have no upper bounds, because uv resolves all extras and
/// groups together, but a cell resolves only its own.
fn generate(project: &Project, private: &Index, rng: &mut Rng) -> &'static str {
    let mut names = PUBLISHED;
    rng.shuffle(&mut names);
    let [first, second, of_lib, of_vendored, in_dev, in_docs] = names;
    let mut pick = |options: &[&str]| options[rng.usize(..options.len())].to_owned();
    let any = pick(&PUBLISHED);
    let other = pick(&PUBLISHED);
    let marker = pick(&[
        "",
        ", marker = \"os_name != 'none'\"",
        ", marker = \"os_name == 'none'\"",
    ]);

    let sources = [
        format!(
            "lib = {{ workspace = true{} }}",
            pick(&["", ", editable = false"])
        ),
        pick(&[
            "",
            &format!("vendored = {{ path = 'ROOT/vendored'{marker} }}"),
            "vendored = { path = 'ROOT/vendored', package = false }",
        ]),
        pick(&[
            "",
            &format!("{first} = {{ index = 'private' }}"),
            &format!("{first} = {{ index = 'private'{marker} }}"),
        ]),
    ];
    let sources = format!("[tool.uv.sources]\n{}\n", sources.join("\n"));
    let of_root = [
        format!(
            "index = [{{ name = 'private', url = '{}', explicit = {} }}]",
            private.url(),
            pick(&["true", "true", "false"])
        ),
        pick(&["", &format!("constraint-dependencies = ['{any}<3']")]),
        pick(&[
            "",
            &format!("override-dependencies = ['{other}<2']"),
            &format!("override-dependencies = ['{other}; os_name == \"none\"']"),
        ]),
        pick(&["", "", &format!("exclude-dependencies = ['{of_vendored}']")]),
        pick(&["", "exclude-newer = '2025-08-01T00:00:00Z'"]),
        pick(&[
            "",
            &format!("exclude-newer-package.{second} = '2025-03-01T00:00:00Z'"),
            &format!("exclude-newer-package.{second} = false"),
        ]),
    ]
    .join("\n");
    let of_app = [
        pick(&["", "package = false"]),
        pick(&[
            "",
            "default-groups = ['docs']",
            "default-groups = 'all'",
            "default-groups = []",
        ]),
    ]
    .join("\n");
    let groups = format!(
        "[dependency-groups]\ndev = ['{in_dev}']\ndocs = ['{in_docs}', {{ include-group = 'dev' }}]\n"
    );
    let app = Package::new("app", "1.0")
        .requires_python(">=3.9")
        .requires("lib")
        .requires("vendored")
        .requires(first);
    let app = app.requires(&format!(
        "{second}{}",
        pick(&["", "<3", "; os_name == 'none'"])
    ));

    project
        .source_in(
            "members/lib",
            Package::new("lib", "1.0").requires(of_lib),
            "",
        )
        .source_in(
            "vendored",
            Package::new("vendored", "1.0").requires(of_vendored),
            "",
        );
    let of_root = format!("[tool.uv]\nworkspace.members = ['members/*']\n{of_root}\n");
    let sources = sources.replace("ROOT", ".");
    match pick(&["root", "member", "virtual root"]).as_str() {
        "root" => {
            project.source_in(".", app, &format!("{groups}{of_root}{of_app}\n{sources}"));
            "."
        }
        layout => {
            project.write("pyproject.toml", &format!("{of_root}{sources}"));
            project.source_in("members/app", app, &format!("{groups}[tool.uv]\n{of_app}"));
            if layout == "member" {
                "members/app"
            } else {
                "."
            }
        }
    }
}

#[test]
fn a_latest_cell_has_the_packages_that_uv_sync_installs() {
    let (uv, python) = (need!(tools::uv()), need!(tools::python()));
    let first = setting("SYNC_SEED", 0);
    for seed in first..first + setting("SYNC_PROJECTS", 4) {
        let (project, private) = (need!(Project::runnable()), Index::new());
        let mut rng = Rng::with_seed(seed);
        publish(&project.index, &private, &mut rng);
        let directory = generate(&project, &private, &mut rng);
        project.write(&format!("{directory}/envgrid.toml"), "");
        let call = project
            .envgrid(&format!("-C {directory} exec -- python -I -c"))
            .arg(LIST);
        let ours = call.assert_success().stdout;

        let run_uv = |arguments: &[&str]| {
            Command::new(&uv)
                .args(arguments)
                .current_dir(project.path(directory))
                .env_clear()
                .envs(
                    ["PATH", "SYSTEMROOT", "TEMP"]
                        .into_iter()
                        .filter_map(|name| Some((name, env::var_os(name)?))),
                )
                .env("HOME", project.outside("home"))
                .env("UV_CACHE_DIR", project.outside("uv-cache"))
                .env("UV_DEFAULT_INDEX", project.index.url())
                .env("UV_PYTHON", &python.executable)
                .env("UV_PYTHON_DOWNLOADS", "never")
                .output()
                .unwrap()
        };
        let sync = run_uv(&["sync"]);
        let theirs = run_uv(&["run", "--no-sync", "python", "-I", "-c", LIST]);
        let settings = project.read("pyproject.toml");
        let log = String::from_utf8_lossy(&sync.stderr);
        assert_eq!(
            ours.trim(),
            String::from_utf8_lossy(&theirs.stdout).trim(),
            "SYNC_SEED={seed}, in {directory}\n{settings}\n{log}"
        );
    }
}
