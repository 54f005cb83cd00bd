//! Defines what envgrid does in place of each action that it provides.

use indexmap::IndexMap;

use crate::base::shell;

/// The prefix of the variable that holds the requirements of a provided tool, such as `poetry==2.1`.
pub const TOOL_VARIABLE_PREFIX: &str = "ENVGRID_TOOL_";

/// Each list has parts of the names of actions. These need no work: envgrid provides the tool at
/// its first call, or has a cache of its own.
const NEEDLESS: [&str; 13] = [
    "actions/cache",
    "ccache",
    "rust-cache",
    "setup-just",
    "setup-nox",
    "wntrblm/nox",
    "harden-runner",
    "free-disk-space",
    "maximize-build-space",
    "cancel-workflow-action",
    "problem-matcher",
    "action-tmate",
    "alls-green",
];
const REPORTS: [&str; 13] = [
    "codecov",
    "coveralls",
    "codacy",
    "codeclimate",
    "sonar",
    "upload-coverage",
    "upload-sarif",
    "coverage-comment",
    "test-report",
    "test-summary",
    "pytest-results",
    "junit-report",
    "publish-unit-test-result",
];
pub const RELEASES: [&str; 11] = [
    "pypi-publish",
    "gh-release",
    "release-action",
    "create-release",
    "upload-release",
    "deploy",
    "gh-pages",
    "upload-pages",
    "attest",
    "auto-commit",
    "create-pull-request",
];
/// The actions that install a toolchain, for which this machine's stands in.
const TOOLCHAINS: [&str; 12] = [
    "rust-toolchain",
    "actions-rs/toolchain",
    "actions/setup-node",
    "actions/setup-go",
    "actions/setup-java",
    "actions/setup-dotnet",
    "msvc-dev-cmd",
    "setup-msbuild",
    "get-cmake",
    "setup-cmake",
    "setup-ninja",
    "taiki-e/install-action",
];
/// The actions that run the script in one of their inputs.
const SCRIPT_RUNNERS: [(&str, &str); 5] = [
    ("nick-fields/retry", "command"),
    ("nick-invision/retry", "command"),
    ("wandalen/wretry", "command"),
    ("setup-xvfb", "run"),
    ("xvfb-action", "run"),
];
const PACKAGE_DIRECTORY: &str = "envgrid-packages";
/// Builds the project, and sets the outputs of hynek/build-and-inspect-python-package.
const BUILD_SCRIPT: &str = r#"uv build --out-dir "$GITHUB_WORKSPACE/envgrid-packages" "$project"
python - "$GITHUB_WORKSPACE/envgrid-packages" >> "$GITHUB_OUTPUT" <<'END'
import email, glob, json, os, re, sys, zipfile
wheel = zipfile.ZipFile(glob.glob(os.path.join(glob.escape(sys.argv[1]), "*.whl"))[0])
text = next(wheel.read(name) for name in wheel.namelist() if name.endswith("-info/METADATA")).decode()
versions = re.findall(r"(?m)^Classifier: Programming Language :: Python :: (\d+\.\d+)", text)
metadata = email.message_from_string(text)
print("dist=" + sys.argv[1])
print("package_name=" + metadata["Name"])
print("package_version=" + metadata["Version"])
print("supported_python_classifiers_json_array=" + json.dumps(versions))
print("supported_python_classifiers_json_job_matrix_value=" + json.dumps({"python-version": versions}))
END"#;

/// One part of an action's work. Paths are relative to the workspace.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Copies the checkout to `path`. With `sparse` patterns, only the files that match are copied.
    Checkout {
        path: String,
        sparse: Vec<String>,
    },
    /// Provides the Pythons. The last one becomes the job's `python`.
    Python(Vec<String>),
    /// Provides the Python that a file such as `.python-version` names.
    PythonFile(String),
    Variable(String, String),
    Output(String, String),
    /// Runs a bash script.
    Run(String),
    Upload {
        name: String,
        patterns: Vec<String>,
        is_required: bool,
    },
    Download {
        pattern: String,
        path: String,
        /// Whether the artifacts share `path`, instead of getting a subdirectory each.
        is_merged: bool,
    },
    /// Tells the user how envgrid departs from the action.
    Note(&'static str),
}

/// An action's inputs, after their expressions are evaluated.
struct Inputs<'a>(&'a IndexMap<String, String>);

impl Inputs<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name)?.trim();
        (!value.is_empty()).then_some(value)
    }

    fn get_or(&self, name: &str, default: &str) -> String {
        self.get(name).unwrap_or(default).to_owned()
    }

    fn is(&self, name: &str, expected: &str) -> bool {
        (self.get(name)).is_some_and(|value| value.eq_ignore_ascii_case(expected))
    }

    fn list_lines(&self, name: &str) -> Vec<String> {
        let lines = self.get(name).unwrap_or_default().lines().map(str::trim);
        Vec::from_iter(lines.filter(|line| !line.is_empty()).map(str::to_owned))
    }

    fn list_words(&self, name: &str) -> Vec<String> {
        shlex::split(self.get(name).unwrap_or_default()).unwrap_or_default()
    }

    fn set_up_python(&self) -> Option<Effect> {
        let mut versions = self.list_lines("python-version");
        for version in versions.iter_mut() {
            if self.is("freethreaded", "true") && !version.ends_with('t') {
                *version = format!("{}t", version.trim_suffix("-dev"));
            }
        }
        match self.get("python-version-file") {
            _ if !versions.is_empty() => Some(Effect::Python(versions)),
            file => file.map(|file| Effect::PythonFile(file.to_owned())),
        }
    }

    /// Selects the version of a provided tool, and the plugins that are installed with it.
    fn set_up_tool(&self, tool: &str, version_input: &str) -> Effect {
        let version = self.get(version_input).unwrap_or("latest");
        let first = match version.starts_with(|c: char| c.is_ascii_digit()) {
            true if version.matches('.').count() < 2 => format!("{tool}=={version}.*"),
            true => format!("{tool}=={version}"),
            false => tool.to_owned(),
        };
        let plugins = [
            self.list_words("plugins"),
            self.list_words("poetry-plugins"),
        ]
        .concat();
        let name = format!("{TOOL_VARIABLE_PREFIX}{}", tool.to_uppercase());
        Effect::Variable(name, [vec![first], plugins].concat().join(" "))
    }
}

/// Returns the effects of the action `uses`, or `None` if envgrid does not provide it.
/// `repository` is the value of `github.repository`.
pub fn translate_action(
    uses: &str,
    inputs: &IndexMap<String, String>,
    repository: &str,
) -> Option<Vec<Effect>> {
    let uses = uses.to_lowercase();
    let (name, version) = uses.split_once('@').unwrap_or((&uses, ""));
    let inputs = Inputs(inputs);
    let is_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    if let Some((_, input)) = SCRIPT_RUNNERS.iter().find(|(part, _)| name.contains(part)) {
        return Some(vec![Effect::Run(inputs.get(input)?.to_owned())]);
    }
    let run = |words: &[&str], more: Vec<String>| {
        Effect::Run(shell::quote(
            words.iter().copied().chain(more.iter().map(String::as_str)),
        ))
    };
    Some(match name {
        "actions/checkout" => vec![check_out(&inputs, repository)],
        "actions/upload-artifact" => vec![Effect::Upload {
            name: inputs.get_or("name", "artifact"),
            patterns: inputs.list_lines("path"),
            is_required: inputs.is("if-no-files-found", "error"),
        }],
        "actions/download-artifact" if inputs.get("run-id").is_none() => vec![Effect::Download {
            pattern: inputs.get_or("name", &inputs.get_or("pattern", "*")),
            path: inputs.get_or("path", "."),
            is_merged: inputs.get("name").is_some() || inputs.is("merge-multiple", "true"),
        }],
        "hynek/build-and-inspect-python-package" => {
            let project = shell::quote([inputs.get_or("path", ".")]);
            let name = format!("Packages{}", inputs.get_or("upload-name-suffix", ""));
            vec![
                Effect::Run(format!("project={project}\n{BUILD_SCRIPT}")),
                Effect::Output("artifact-name".into(), name.clone()),
                Effect::Upload {
                    name,
                    patterns: vec![PACKAGE_DIRECTORY.to_owned()],
                    is_required: true,
                },
            ]
        }
        "pre-commit/action" | "j178/prek-action" => {
            let mut arguments = inputs.list_words("extra_args");
            arguments.extend(arguments.is_empty().then(|| "--all-files".to_owned()));
            vec![run(&["uvx", "pre-commit", "run"], arguments)]
        }
        "dorny/paths-filter" => match_all_filters(inputs.0.get("filters")?)?,
        "tj-actions/changed-files" => ["any_changed", "any_modified"]
            .map(|name| Effect::Output(name.into(), "true".into()))
            .into(),
        "pypa/hatch" => vec![inputs.set_up_tool("hatch", "version")],
        _ if is_any(&["setup-python", "deadsnakes/action"]) => {
            Vec::from_iter(inputs.set_up_python())
        }
        _ if is_any(&["setup-uv", "setup-cached-uv"]) => set_up_uv(&inputs, version),
        _ if is_any(&["setup-pdm"]) => {
            let tool = inputs.set_up_tool("pdm", "version");
            inputs.set_up_python().into_iter().chain([tool]).collect()
        }
        _ if is_any(&["install-poetry", "actions-poetry", "setup-poetry"]) => {
            set_up_poetry(&inputs)
        }
        _ if is_any(&["setup-miniconda", "-micromamba"]) => vec![set_up_conda(&inputs)],
        _ if is_any(&["setup-pixi"]) => set_up_pixi(&inputs),
        _ if is_any(&["cache-apt-pkgs-action"]) => {
            vec![run(&["apt-get", "install"], inputs.list_words("packages"))]
        }
        _ if is_any(&NEEDLESS) => vec![Effect::Output("cache-hit".into(), "false".to_owned())],
        _ if is_any(&REPORTS) => vec![Effect::Note("is skipped, because it uploads a report")],
        _ if RELEASES.iter().any(|words| contains_words(name, words)) => {
            vec![Effect::Note("is skipped, because it publishes")]
        }
        _ if is_any(&TOOLCHAINS) => vec![Effect::Note("is replaced by this machine's programs")],
        _ => return None,
    })
}

/// Returns whether `name` has these `words`, and not only a longer word that starts with the last one.
fn contains_words(name: &str, words: &str) -> bool {
    let mut remainders = name.split(words).skip(1);
    remainders.any(|rest| !rest.starts_with(char::is_alphanumeric))
}

fn check_out(inputs: &Inputs<'_>, repository: &str) -> Effect {
    let path = inputs.get_or("path", ".");
    if let Some(other) = inputs.get("repository")
        && !other.eq_ignore_ascii_case(repository)
    {
        let url = format!("https://github.com/{other}");
        let reference = inputs.get_or("ref", "HEAD");
        let commands = [
            shell::quote(["git", "init", "--quiet", "--", &path]),
            shell::quote(["git", "-C", &path, "fetch", "--", &url, &reference]),
            shell::quote(["git", "-C", &path, "checkout", "--quiet", "FETCH_HEAD"]),
        ];
        return Effect::Run(commands.join("\n"));
    }
    let mut sparse = inputs.list_lines("sparse-checkout");
    if !sparse.is_empty() && !inputs.is("sparse-checkout-cone-mode", "false") {
        let directories = sparse
            .iter()
            .map(|name| format!("/{}/", name.trim_matches('/')));
        let top_level_files = ["/*".to_owned(), "!/*/".to_owned()];
        sparse = top_level_files.into_iter().chain(directories).collect();
    }
    Effect::Checkout { path, sparse }
}

/// Returns the outputs of a path filter for which every path has changed, or `None` if `filters` is the
/// name of a file.
fn match_all_filters(filters: &str) -> Option<Vec<Effect>> {
    let top_level_lines = filters
        .lines()
        .filter(|line| !line.starts_with([' ', '#', '-']));
    let names =
        top_level_lines.filter_map(|line| Some(line.split_once(':')?.0.trim_matches(['\'', '"'])));
    let names = Vec::from_iter(names);
    if names.is_empty() {
        return None;
    }
    let changes = Effect::Output("changes".into(), serde_json::json!(names).to_string());
    let outputs = names
        .into_iter()
        .map(|name| Effect::Output(name.into(), "true".into()));
    Some(outputs.chain([changes]).collect())
}

fn set_up_uv(inputs: &Inputs<'_>, version: &str) -> Vec<Effect> {
    let python = inputs.get("python-version");
    let mut effects = Vec::from_iter(inputs.set_up_python());
    effects.extend(python.map(|python| Effect::Variable("UV_PYTHON".into(), python.into())));
    // Version 5 activates an environment whenever it gets a Python.
    if inputs.is("activate-environment", "true") || python.is_some() && version.starts_with("v5") {
        let directory = shell::quote([inputs.get_or("working-directory", ".")]);
        effects.push(Effect::Run(format!(
            "cd {directory}\nuv venv --quiet\n\
             echo \"VIRTUAL_ENV=$PWD/.venv\" >> \"$GITHUB_ENV\"\n\
             printf '%s\\n' \"$PWD/.venv/Scripts\" \"$PWD/.venv/bin\" >> \"$GITHUB_PATH\""
        )));
    }
    effects
}

fn set_up_poetry(inputs: &Inputs<'_>) -> Vec<Effect> {
    let version_input = match inputs.get("poetry-version") {
        Some(_) => "poetry-version",
        None => "version",
    };
    let mut effects = vec![
        inputs.set_up_tool("poetry", version_input),
        Effect::Variable("VENV".into(), ".venv/bin/activate".into()),
    ];
    for (input, variable) in [
        ("virtualenvs-create", "POETRY_VIRTUALENVS_CREATE"),
        ("virtualenvs-in-project", "POETRY_VIRTUALENVS_IN_PROJECT"),
    ] {
        let value = inputs.get(input);
        effects.extend(value.map(|value| Effect::Variable(variable.into(), value.into())));
    }
    effects
}

fn set_up_conda(inputs: &Inputs<'_>) -> Effect {
    let file = inputs
        .get("environment-file")
        .filter(|file| *file != "false");
    let name = (inputs.get("environment-name")).or(inputs.get("activate-environment"));
    let name = match (name, file) {
        (None, Some(file)) => format!(
            "$(sed -n 's/^name: *//p' {} | tr -d '\\r\"')",
            shell::quote([file])
        ),
        (name, _) => shell::quote([name.unwrap_or("test")]),
    };
    let mut arguments = Vec::from_iter(file.map(|file| format!("--file={file}")));
    let channels = inputs.get_or("channels", "conda-forge");
    let channels = channels.split([',', '\n']).map(str::trim);
    arguments.extend(channels.map(|channel| format!("--channel={channel}")));
    arguments.extend(inputs.list_words("create-args"));
    arguments.extend(inputs.list_words("extra-specs"));
    if let Some(python) = inputs.get("python-version") {
        arguments.extend([format!("python={python}"), "pip".to_owned()]);
    }
    Effect::Run(format!(
        "name={name}\nprefix=\"$MAMBA_ROOT_PREFIX/envs/${{name:-test}}\"\n\
         micromamba create --quiet --prefix \"$prefix\" {}\n\
         printf '%s\\n' \"CONDA_PREFIX=$prefix\" \"CONDA_DEFAULT_ENV=$name\" >> \"$GITHUB_ENV\"\n\
         printf '%s\\n' \"$prefix\"{{/Library/bin,/Scripts,,/bin}} >> \"$GITHUB_PATH\"",
        shell::quote(arguments)
    ))
}

fn set_up_pixi(inputs: &Inputs<'_>) -> Vec<Effect> {
    if inputs.is("run-install", "false") {
        return Vec::new();
    }
    let mut options =
        Vec::from_iter((inputs.get("manifest-path")).map(|path| format!("--manifest-path={path}")));
    let modes = ["frozen", "locked"].into_iter();
    options.extend(
        modes
            .filter(|mode| inputs.is(mode, "true"))
            .map(|mode| format!("--{mode}")),
    );
    let environments = inputs.get_or("environments", "default");
    let format_command = |subcommand: &str, environment: &str| {
        let words = ["pixi", subcommand, "--environment", environment].map(str::to_owned);
        shell::quote(words.iter().chain(&options))
    };
    let names = environments.split_whitespace();
    let mut commands = Vec::from_iter(names.map(|name| format_command("install", name)));
    match inputs.get("activate-environment") {
        None | Some("false") => {}
        Some(name) => {
            let name = if name == "true" { &environments } else { name };
            commands.push(format!(
                "{} env | grep -E '^(PATH|CONDA_[A-Z_]*|PIXI_[A-Z_]*)=' >> \"$GITHUB_ENV\"",
                format_command("run", name)
            ));
        }
    }
    vec![Effect::Run(commands.join("\n"))]
}

#[test]
fn an_unknown_action_is_not_taken_for_a_release_by_a_part_of_a_word() {
    let translate = |uses| translate_action(uses, &IndexMap::new(), "");
    assert!(translate("actions/deploy-pages@v4").is_some());
    assert_eq!(translate("someone/setup-deployer@v1"), None);
}
