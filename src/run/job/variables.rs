//! Works out the variables and the contexts that a job starts with.

use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use super::directory::JobDirectory;
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::host::{Host, PASS_ENV_VARIABLE, Platform, Vars};
use crate::base::{glob, paths, secret};
use crate::cell::checkout::git::run_git;
use crate::cell::variables::{HASH_SEED, TemplateValues};
use crate::job::coercion::to_text;
use crate::job::scope::LOCAL_BRANCH;
use crate::job::{Job, RunAs};
use crate::plan::PlannedAsset;
use crate::run::pass_env;
use crate::tools::uv;

/// The caller's variables that a job gets in addition to the basic ones. They describe the machine.
const MACHINE_VARIABLES: [&str; 26] = [
    // The caller's terminal is not the job's, and tests of coloured output notice these.
    "!FORCE_COLOR",
    "!NO_COLOR",
    "*CAINFO",
    "*CA_BUNDLE",
    "*CA_CERTS",
    "*CERT_FILE",
    "ALL_PROXY",
    "CARGO_HOME",
    "CONDARC",
    "CUDA_*",
    "DEVELOPER_DIR",
    "DISPLAY",
    "DOCKER_HOST",
    "HF_HUB_*",
    "INCLUDE",
    "JAVA_HOME",
    "LC_*",
    "LIB",
    "LOGNAME",
    "PYTEST_ADDOPTS",
    "RUSTUP_*",
    "SDKROOT",
    "SHELL",
    "TZ",
    "USER",
    "USERNAME",
];
const CREDENTIALS: [&str; 3] = ["*TOKEN*", "UV_PUBLISH_*", "SSH_AUTH_SOCK"];
/// The variables that name a path below the caller's home directory, with that path. `PYENV_ROOT` is
/// not among them, because PDM would prefer pyenv's Python to the job's.
const HOME_PATHS: [(&str, &str); 5] = [
    ("CARGO_HOME", ".cargo"),
    ("CONDARC", ".condarc"),
    ("RUSTUP_HOME", ".rustup"),
    ("XDG_CONFIG_DIRS", ".config"),
    ("ASDF_DATA_DIR", ".asdf"),
];

/// Returns the names and globs of the variables that the user passes to the job.
fn list_passed_names(values: &TemplateValues<'_>) -> Vec<String> {
    let option = values.cell.context.host.vars.get(PASS_ENV_VARIABLE);
    let names = option.unwrap_or_default().split_terminator(',');
    let declared = values.cell.plan.settings.pass_env.iter().flatten();
    names.map(str::to_owned).chain(declared.cloned()).collect()
}

/// Returns the variables of every step, before the job adds its own.
pub fn create_base_variables(
    values: &TemplateValues<'_>,
    run_as: RunAs,
    directory: &JobDirectory,
) -> Result<Vars> {
    let (cell, context) = (values.cell, values.cell.context);
    let mut activation = cell.activation();
    activation.set(HASH_SEED, Some(values.choose_hash_seed().to_string()));
    activation.set("ENVGRID_CACHE_DIR", Some(context.store.root()));
    let uv_cache = uv::cache_directory(context, cell.plan.root(), &cell.installer);
    activation.set("UV_CACHE_DIR", Some(uv_cache));
    // A hard link would let a step change uv's cache. On macOS, uv clones files.
    if context.host.platform != Platform::Macos {
        activation.set("UV_LINK_MODE", Some("copy"));
    }
    // pipx would take the shim for an installed uv, with which `pipx run build` fails.
    activation.set("PIPX_DEFAULT_BACKEND", Some("pip"));
    if context.offline {
        activation.set("UV_OFFLINE", Some("1"));
    }
    for (name, tree) in values.assets.iter().flat_map(|assets| assets.iter()) {
        activation.set(&PlannedAsset::variable(name), Some(&tree.path));
    }
    for service in &values.services {
        activation.surround("PATH", &[], &service.programs);
    }
    if run_as == RunAs::Nox {
        let suffix = format!("+{}", &Digest::of(&paths::text(&values.dir)).short()[..6]);
        activation.set("ENVGRID_NOX_SUFFIX", Some(suffix));
    } else {
        for (name, path) in list_private_paths(directory, &context.host.vars) {
            activation.set(name, Some(path));
        }
    }
    values.apply(&cell.plan.settings.env, &mut activation)?;
    if run_as == RunAs::Nox {
        return Ok(activation.vars);
    }
    let passed = list_passed_names(values);
    let patterns = [MACHINE_VARIABLES.map(str::to_owned).as_slice(), &passed].concat();
    let mut vars = pass_env::filter(activation, &patterns);
    vars.retain(|name| {
        let matches = |pattern: &str| glob::matches_name(pattern, name);
        !CREDENTIALS.into_iter().any(matches)
            || passed.iter().any(|pattern| matches(pattern))
            || cell.plan.settings.env.contains_key(name)
    });
    Ok(vars)
}

/// Returns the variables that give the job a home directory of its own. It can still read the
/// caller's toolchains and index settings.
fn list_private_paths(directory: &JobDirectory, caller: &Vars) -> Vec<(&'static str, PathBuf)> {
    let home = directory.get_home();
    let mut variables = vec![
        ("HOME", home.clone()),
        ("GIT_CEILING_DIRECTORIES", directory.path.clone()),
        ("XDG_CACHE_HOME", directory.path.join("cache")),
        ("CARGO_INSTALL_ROOT", home.join(".local")),
        ("NPM_CONFIG_PREFIX", home.join(".local")),
        ("MAMBA_ROOT_PREFIX", home.join("micromamba")),
        ("POETRY_VIRTUALENVS_PATH", home.join("virtualenvs")),
    ];
    if cfg!(windows) {
        variables.extend([
            ("USERPROFILE", home.clone()),
            ("APPDATA", home.join("AppData/Roaming")),
            ("LOCALAPPDATA", home.join("AppData/Local")),
        ]);
    }
    for (name, path) in HOME_PATHS {
        let default = caller.home().map(|home| home.join(path));
        let path = caller.path(name).or(default.filter(|path| path.exists()));
        variables.extend(path.map(|path| (name, path)));
    }
    variables
}

/// Returns the job's contexts at its start, and the variables that its provider defines.
pub fn create_contexts(
    values: &TemplateValues<'_>,
    job: &Job,
    directory: &JobDirectory,
) -> (Json, Vec<(String, String)>) {
    let (host, root) = (&values.cell.context.host, values.cell.plan.root());
    let read_git = |arguments: &[&str]| {
        let has_git = job.run_as != RunAs::Nox;
        let output = has_git.then(|| run_git(root, arguments, &host.vars));
        output.flatten().unwrap_or_default().trim().to_owned()
    };
    let commit = read_git(&["rev-parse", "HEAD"]);
    let repository = parse_repository(&read_git(&["remote", "get-url", "origin"]), root);
    let (workspace, temp) = (
        paths::text(&directory.workspace),
        directory.path.join("temp"),
    );
    let github = json!({
        "actions": "true",
        "actor": "envgrid",
        "event_path": paths::text(&temp.join("event.json")),
        "job": job.name,
        "ref": format!("refs/heads/{LOCAL_BRANCH}"),
        "ref_name": LOCAL_BRANCH,
        "ref_type": "branch",
        "repository_owner": repository.split('/').next(),
        "repository": repository,
        "run_attempt": "1",
        "run_id": "1",
        "run_number": "1",
        "sha": commit,
        "workspace": workspace,
    });
    let mut contexts = job.context.clone();
    for (name, value) in github.as_object().into_iter().flatten() {
        contexts["github"][name] = value.clone();
    }
    contexts["runner"] = RunAs::describe_runner(host.platform, &host.arch);
    contexts["runner"]["temp"] = paths::text(&temp).into();
    contexts["runner"]["tool_cache"] = paths::text(&directory.path.join("tools")).into();
    for service in &values.services {
        let ports = &mut contexts["job"]["services"][&service.name]["ports"];
        let declared = Vec::from_iter(
            ports
                .as_object()
                .into_iter()
                .flatten()
                .map(|(k, _)| k.clone()),
        );
        for port in declared {
            ports[port] = service.port.to_string().into();
        }
    }
    add_passed_variables(&list_passed_names(values), job, host, &mut contexts);

    let temp = paths::text(&temp);
    let mut variables = match job.run_as {
        RunAs::Nox => return (contexts, Vec::new()),
        RunAs::Github => vec![("CI", "true")],
        RunAs::Azure => vec![
            ("tf_build", "True"),
            ("agent.os", RunAs::get_azure_os(host.platform)),
            ("agent.tempdirectory", &*temp),
            ("agent.jobname", &*job.name),
            ("build.artifactstagingdirectory", &*temp),
            ("build.reason", "IndividualCI"),
            ("build.repository.localpath", &*workspace),
            ("build.sourcebranchname", LOCAL_BRANCH),
            ("build.sourcesdirectory", &*workspace),
            ("build.sourceversion", &*commit),
            ("pipeline.workspace", &*temp),
            ("system.defaultworkingdirectory", &*workspace),
        ],
        RunAs::Gitlab => vec![
            ("CI", "true"),
            ("GITLAB_CI", "true"),
            ("CI_COMMIT_REF_NAME", LOCAL_BRANCH),
            ("CI_COMMIT_SHA", &*commit),
            ("CI_JOB_NAME", &*job.name),
            ("CI_PIPELINE_SOURCE", "push"),
            ("CI_PROJECT_DIR", &*workspace),
        ],
    };
    let variables = variables.drain(..);
    let mut variables = Vec::from_iter(variables.map(|(name, value)| (name.into(), value.into())));
    for context in ["github", "runner"]
        .iter()
        .filter(|_| job.run_as == RunAs::Github)
    {
        let members = contexts[context].as_object().into_iter().flatten();
        for (name, value) in members.filter(|(_, value)| value.is_string()) {
            variables.push((format!("{context}_{name}").to_uppercase(), to_text(value)));
        }
    }
    (contexts, variables)
}

/// Makes each variable that matches one of the `patterns` a secret and a configuration variable.
fn add_passed_variables(patterns: &[String], job: &Job, host: &Host, contexts: &mut Json) {
    for (name, value) in host.vars.iter() {
        if (patterns.iter()).any(|pattern| glob::matches_name(pattern, name)) {
            let value = value.to_string_lossy();
            if json!(job).to_string().contains(&format!("secrets.{name}")) {
                secret::register(&value);
            }
            contexts["secrets"][name] = json!(value);
            contexts["vars"][name] = json!(value);
        }
    }
}

/// Returns the `OWNER/NAME` in the URL of a remote. Without one, the name is that of `root`.
fn parse_repository(url: &str, root: &Path) -> String {
    let mut parts = url.trim_suffix("/").trim_suffix(".git").rsplit(['/', ':']);
    match (parts.next(), parts.next()) {
        (Some(name), Some(owner)) => format!("{owner}/{name}"),
        _ => format!("local/{}", paths::file_name(root)),
    }
}
