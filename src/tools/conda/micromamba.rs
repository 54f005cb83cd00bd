//! Runs micromamba.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Package, locate};
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::file_lock::FileLock;
use crate::base::host::Vars;
use crate::base::process::{Captured, Command};
use crate::base::{files, secret, text};
use crate::cache::context::Context;
use crate::cache::store::Bucket;

/// The caller's `CONDA_*` and `MAMBA_*` settings that micromamba must not see. They would add
/// packages, or choose another platform or prefix.
const IGNORED_SETTINGS: [&str; 9] = [
    "CHANNELS",
    "CREATE_DEFAULT_PACKAGES",
    "DEFAULT_ENV",
    "DRY_RUN",
    "PINNED_PACKAGES",
    "PLATFORM",
    "PREFIX",
    "SUBDIR",
    "TARGET_PREFIX",
];

/// The user's files that say how to reach conda-forge. Each entry has the variable that names the
/// file, and the usual paths of the file in the home directory.
const USER_CONFIG_FILES: [(&str, &[&str]); 3] = [
    (
        "CONDARC",
        &[
            ".condarc",
            ".conda/.condarc",
            ".conda/condarc",
            ".config/conda/.condarc",
        ],
    ),
    (
        "MAMBARC",
        &[".mambarc", ".mamba/.mambarc", ".config/mamba/.mambarc"],
    ),
    ("NETRC", &[".netrc"]),
];

/// Installs `specs` from conda-forge in `prefix`, and replaces anything that is there.
///
/// A prefix cannot be moved, and if micromamba is killed, it leaves a prefix that looks complete.
/// The caller must therefore hold a lock during this call, and write its own stamp afterwards.
pub fn create(specs: &[String], prefix: &Path, context: &Context, report: &Reporter) -> Result<()> {
    let arguments = ["--"].into_iter().chain(specs.iter().map(String::as_str));
    install(&text::join(specs, ", "), arguments, prefix, context, report)
}

/// Works like [`create`], but installs exactly these files and checks the digest of each.
pub fn create_exact(
    packages: &[Package],
    prefix: &Path,
    context: &Context,
    report: &Reporter,
) -> Result<()> {
    let scratch = context.store.temp_dir()?;
    let lock = scratch.path().join("explicit.txt");
    let lines = packages
        .iter()
        .map(|package| format!("{}#{}\n", package.url, package.sha256));
    fs_err::write(&lock, format!("@EXPLICIT\n{}", text::join(lines, "")))?;
    install(
        &text::count(packages.len(), "package"),
        [Path::new("--file"), &lock],
        prefix,
        context,
        report,
    )
}

/// Returns the packages that [`create`] would install, in the order of installation.
pub fn solve(specs: &[String], context: &Context, report: &Reporter) -> Result<Vec<Package>> {
    let scratch = context.store.temp_dir()?;
    let description = text::join(specs, ", ");
    report.progress(format!("looking for {description} on conda-forge"));
    let arguments = ["--dry-run", "--json", "--"]
        .into_iter()
        .chain(specs.iter().map(String::as_str));
    let output = run(arguments, &scratch.path().join("prefix"), context, report)?;
    // micromamba may print other text before and after the JSON.
    let json = output
        .stdout
        .find('{')
        .map_or("", |start| &output.stdout[start..]);
    let answer = serde_json::Deserializer::from_str(json)
        .into_iter::<Value>()
        .next();
    let mut answer = answer.and_then(Result::ok).unwrap_or_default();
    let Some(linked) = answer
        .pointer_mut("/actions/LINK")
        .filter(|_| output.termination.success())
    else {
        let problems = answer["solver_problems"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let logged = answer["log_history"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|entry| entry["message"].as_str());
        let log = text::join(logged.chain(problems).chain([output.stderr.as_str()]), "\n");
        return Err(install_error(&description, &log, context)
            .hint("`micromamba search NAME` lists a package's versions"));
    };
    let packages: Vec<Package> = serde_json::from_value(linked.take()).map_err(|error| {
        Error::setup(format!(
            "cannot read what micromamba chose for {description}: {error}"
        ))
    })?;
    Ok(packages
        .into_iter()
        .map(|package| Package {
            url: secret::without_credentials(&package.url),
            ..package
        })
        .collect())
}

fn install(
    description: &str,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    prefix: &Path,
    context: &Context,
    report: &Reporter,
) -> Result<()> {
    report.progress(format!("installing {description} from conda-forge"));
    files::remove(prefix)?;
    let output = run(arguments, prefix, context, report)?;
    if output.termination.success() {
        return Ok(());
    }
    files::remove(prefix)?;
    let log = if output.stderr.trim().is_empty() {
        &output.stdout
    } else {
        &output.stderr
    };
    Err(install_error(description, log, context))
}

fn install_error(description: &str, log: &str, context: &Context) -> Error {
    let error = Error::setup(format!("cannot install {description} from conda-forge"))
        .detail(text::tail(log, 20));
    if context.offline {
        error.hint("envgrid is offline, so it can install only packages that are in the cache")
    } else {
        error
    }
}

/// Returns micromamba, its directory of downloaded packages, and the lock for changing that directory.
pub fn locate_program(
    context: &Context,
    report: &Reporter,
) -> Result<(PathBuf, PathBuf, FileLock)> {
    let key = Digest::of(&"micromamba");
    let home = context.store.path(Bucket::Conda, &key);
    let lock = context.store.lock(&key, "micromamba's cache", report)?;
    fs_err::create_dir_all(&home)?;
    let program = locate::micromamba(&home, &variables(&home, context), context, report)?;
    Ok((program, home.join("pkgs"), lock))
}

/// Runs `micromamba create`.
fn run(
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    prefix: &Path,
    context: &Context,
    report: &Reporter,
) -> Result<Captured> {
    let store = &context.store;
    let key = Digest::of(&"micromamba");
    let home = store.path(Bucket::Conda, &key);
    let _held = store.lock_shared(&home, "micromamba's cache", report)?;
    // Two micromamba processes must not unpack the same package at the same time.
    let _exclusive = store.lock(&key, "micromamba's cache", report)?;
    fs_err::create_dir_all(&home)?;

    let vars = variables(&home, context);
    let program = locate::micromamba(&home, &vars, context, report)?;
    let mut command = Command::new(program, &vars);
    command.args([
        "create",
        "--yes",
        "--no-shortcuts",
        "--override-channels",
        "--channel=conda-forge",
    ]);
    command
        .args(context.offline.then_some("--offline"))
        .arg("--prefix")
        .arg(prefix);
    command.args(arguments).cwd(&home);
    report.detail(format!("$ {command}"));
    let output = command.capture()?;
    report.detail(format!("{}{}", output.stdout, output.stderr).trim_end());
    Ok(output)
}

/// Returns the variables to run micromamba with. It gets its own home directory, because it would
/// otherwise add each prefix to the user's `~/.conda/environments.txt`.
fn variables(home: &Path, context: &Context) -> Vars {
    let mut vars = context.clean_vars();
    vars.retain(|name| {
        let setting = name
            .strip_prefix("CONDA_")
            .or_else(|| name.strip_prefix("MAMBA_"));
        setting.is_none_or(|setting| !IGNORED_SETTINGS.contains(&setting))
    });
    for (name, candidates) in USER_CONFIG_FILES {
        let in_home = || {
            candidates
                .iter()
                .filter_map(|file| Some(vars.home()?.join(file)))
                .find(|path| path.is_file())
        };
        if let Some(file) = vars.path(name).or_else(in_home) {
            vars.set(name, context.host.cwd.join(file));
        }
    }
    for (name, directory) in [("MAMBA_ROOT_PREFIX", "root"), ("CONDA_PKGS_DIRS", "pkgs")] {
        vars.set(
            name,
            vars.path(name).map_or_else(
                || home.join(directory),
                |configured| context.host.cwd.join(configured),
            ),
        );
    }
    vars.set("HOME", home);
    vars.set("USERPROFILE", home);
    vars
}
