//! Finds a uv that is new enough, or downloads one.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};

use semver::Version;

use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::host::{Arch, Platform};
use crate::base::process::Command;
use crate::base::{durable, files, paths, text};
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::tools::interpreter;

const OLDEST_SUPPORTED: Version = Version::new(0, 14, 0);
/// The release that envgrid downloads, and that the tests run against.
const PINNED: &str = "0.14.1";

#[derive(serde_tuple::Serialize_tuple)]
struct UvKey<'a> {
    kind: &'static str,
    version: &'static str,
    platform: Platform,
    arch: &'a Arch,
}

/// Returns the path of uv. If `ENVGRID_UV` is set, it must name a supported uv. Otherwise envgrid
/// looks next to its own program, then on `PATH`, and finally downloads uv into the cache.
pub fn locate(context: &Context, report: &Reporter) -> Result<PathBuf> {
    let vars = &context.host.vars;
    if let Some(configured) = vars.path("ENVGRID_UV") {
        let path = vars
            .which(&configured)
            .unwrap_or_else(|| context.host.cwd.join(&configured));
        let problem = match version(&path, context) {
            Some(found) if found >= OLDEST_SUPPORTED => return Ok(path),
            Some(found) => format!("is uv {found}, and envgrid needs {OLDEST_SUPPORTED} or later"),
            None => "is not a working uv".to_owned(),
        };
        return Err(Error::setup(format!("ENVGRID_UV names {}, which {problem}", configured.display())).hint(
            "install uv (`pip install uv`) and point ENVGRID_UV at it, or unset ENVGRID_UV so that envgrid downloads uv",
        ));
    }
    let name = format!("uv{EXE_SUFFIX}");
    let envgrid = std::env::current_exe().and_then(fs_err::canonicalize).ok();
    let next_to_envgrid = envgrid
        .map(|envgrid| envgrid.with_file_name(&name))
        .filter(|path| path.is_file());
    let mut installed = next_to_envgrid.into_iter().chain(vars.which("uv"));
    if let Some(path) =
        installed.find(|path| version(path, context).is_some_and(|found| found >= OLDEST_SUPPORTED))
    {
        return Ok(path);
    }
    let key = Digest::of(&UvKey {
        kind: "uv",
        version: PINNED,
        platform: context.host.platform,
        arch: &context.host.arch,
    });
    let directory = context.store.get_or_create_directory(
        Bucket::Tools,
        &key,
        "the download of uv",
        report,
        |draft| {
            report.progress(format!("fetching uv {PINNED} through pip"));
            fetch(&draft.join(&name), context)
        },
    )?;
    Ok(directory.join(name))
}

fn version(path: &Path, context: &Context) -> Option<Version> {
    let text: Option<String> = context.cached_probe("uv --version", path, || {
        let answer = Command::new(path, &context.host.vars)
            .arg("--version")
            .stdout_if_successful();
        let cacheable = answer.is_some() && !interpreter::is_script(path);
        (answer, cacheable)
    });
    text?
        .strip_prefix("uv ")?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// Downloads uv's wheel and extracts the program to `destination`. pip does the download, so that
/// the user's mirror is used.
fn fetch(destination: &Path, context: &Context) -> Result<()> {
    let mut reason = if context.offline {
        "envgrid is offline"
    } else {
        "there is no Python with pip"
    }
    .to_owned();
    let pythons = interpreter::all(context).filter_map(|(_, answer)| answer.ok());
    for python in pythons.filter(|python| python.target.minor() >= 8 && !context.offline) {
        let downloads = context.store.temp_dir()?;
        let mut pip = Command::new(&python.executable, &context.clean_vars());
        if let Some(wheel) = &python.bundled_pip {
            pip.env("PYTHONPATH", wheel);
        }
        pip.args([
            "-m",
            "pip",
            "download",
            "--no-deps",
            "--only-binary=:all:",
            "--no-input",
            "--dest",
            ".",
        ]);
        let output = pip
            .arg(format!("uv=={PINNED}"))
            .cwd(downloads.path())
            .capture()?;
        if let Some(wheel) = files::list(downloads.path())
            .first()
            .filter(|_| output.termination.success())
        {
            return unpack(wheel, destination)
                .map_err(|error| Error::setup(format!("cannot unpack uv's wheel: {error}")));
        }
        if !output.stderr.contains("No module named pip") {
            reason = text::tail(&output.stderr, 5).to_owned();
            break;
        }
    }
    Err(Error::setup(format!(
        "envgrid needs uv {OLDEST_SUPPORTED} or later, and could not fetch it"
    ))
    .detail(reason)
    .hint("install it (`pip install uv`, or see docs.astral.sh/uv), or set ENVGRID_UV to its path"))
}

fn unpack(wheel: &Path, destination: &Path) -> std::io::Result<()> {
    let mut archive = zip::ZipArchive::new(fs_err::File::open(wheel)?)?;
    let mut binary = archive.by_name(&format!(
        "uv-{PINNED}.data/scripts/{}",
        paths::file_name(destination)
    ))?;
    let mut file = fs_err::File::create(destination)?;
    std::io::copy(&mut binary, &mut file)?;
    files::make_executable(destination)?;
    durable::sync_file(&file)
}
