//! Provides an envgrid that can run in a container.
//!
//! On Linux, the container gets this very program, with the libraries that it has loaded, so the
//! image's own C library does not matter. From any other host, it installs envgrid as a CI job does.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::launch::CACHE;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::host::{Arch, LAUNCHER_VARIABLE, Platform};
use crate::base::{files, paths};
use crate::cache::context::Context;
use crate::manifest::ci::{self, Ci};

const ENTRY: &str = "start";
/// The host's programs that the container uses too, if they can run there.
const TOOLS: [(&str, &str); 2] = [("uv", "ENVGRID_UV"), ("micromamba", "ENVGRID_MICROMAMBA")];

/// Fills a directory in the container's `cache`, and returns the relative path of the script in it that
/// starts envgrid.
pub fn provide(
    cache: &Path,
    arch: &Arch,
    ci: &Ci,
    context: &Context,
    report: &Reporter,
) -> Result<String> {
    let host = &context.host;
    let is_native = host.platform == Platform::Linux && host.arch == *arch;
    let mut copies = Vec::new();
    if is_native {
        copies.push(("envgrid".to_owned(), std::env::current_exe()?));
        copies.extend(loaded_libraries());
        copies.extend(TOOLS.into_iter().filter_map(|(name, variable)| {
            let program = host.vars.path(variable).unwrap_or(name.into());
            Some((name.to_owned(), host.vars.which(program)?))
        }));
    }
    let install = ci.install.clone().unwrap_or_else(ci::default_install);
    let stamps = Vec::from_iter(
        copies
            .iter()
            .map(|(_, file)| (paths::text(file), files::stamp_of(file))),
    );
    let key = Digest::of_kind("container program", &(paths::text(cache), stamps, &install));
    let name = format!("programs/{}", key.short());
    let (directory, inside) = (cache.join(&name), format!("{CACHE}/{name}"));

    let create = || {
        let draft = context.store.temp_dir()?;
        for (name, file) in &copies {
            fs_err::create_dir_all(draft.path().join(name).with_file_name(""))?;
            fs_err::copy(file, draft.path().join(name))?;
        }
        let mut names = copies.iter().map(|(name, _)| name.as_str());
        let script = if is_native {
            let loader = names.find(|name| name.starts_with("lib/ld-"));
            files::write(&draft.path().join("launcher"), launcher(&inside, loader))?;
            files::make_executable(&draft.path().join("launcher"))?;
            own_entry(&inside)
        } else {
            installing_entry(&install)
        };
        files::write(&draft.path().join(ENTRY), script)?;
        files::make_executable(draft.path())?;
        context.store.publish(draft.path(), &directory)
    };
    let find = || Ok(directory.exists().then_some(()));
    context.store.get_or_create::<_, Error>(
        &key,
        "envgrid for the container",
        report,
        find,
        create,
    )?;
    Ok(format!("{name}/{ENTRY}"))
}

/// Returns the shared libraries of this process, each with the name under which it is loaded.
fn loaded_libraries() -> Vec<(String, PathBuf)> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let paths: BTreeSet<&str> = maps
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]))
        .collect();
    let library = |path: &str| {
        Some((
            format!("lib/{}", soname(&paths::file_name(path.as_ref()))?),
            path.into(),
        ))
    };
    paths.into_iter().filter_map(library).collect()
}

/// Shortens a file name such as `libz.so.1.2.3` to the name that programs ask for.
fn soname(file: &str) -> Option<String> {
    let (stem, version) = file.split_once(".so.")?;
    Some(format!("{stem}.so.{}", version.split('.').next()?))
}

/// Returns the script that runs the copied program. Steps also call it through a link named `ctest`.
fn launcher(directory: &str, loader: Option<&str>) -> String {
    let loader = loader.map(|loader| {
        format!("{directory}/{loader} --library-path {directory}/lib --argv0 \"$0\" ")
    });
    format!(
        "#!/bin/sh\nexec {}{directory}/envgrid \"$@\"\n",
        loader.unwrap_or_default()
    )
}

fn own_entry(directory: &str) -> String {
    let offer = |(name, variable)| {
        format!(
            "if {directory}/{name} --version >/dev/null 2>&1; then export {variable}={directory}/{name}; fi\n"
        )
    };
    let tools = TOOLS.map(offer).concat();
    format!(
        "{tools}export {LAUNCHER_VARIABLE}={directory}/launcher\nexec {directory}/launcher \"$@\"\n"
    )
}

/// Returns the script that runs `install` unless the home directory has this version of envgrid already.
fn installing_entry(install: &str) -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!(
        r#"PATH="$HOME/{directory}:$HOME/.local/bin:$HOME/.cargo/bin:$PATH"
export PATH GITHUB_PATH="$HOME/github-path"
has_envgrid() {{
    for directory in $(cat "$GITHUB_PATH" 2>/dev/null); do PATH="$directory:$PATH"; done
    [ "$(envgrid --version 2>/dev/null)" = "envgrid {version}" ]
}}
has_envgrid || {{ {{
{install}
}} >&2 </dev/null && has_envgrid; }} || {{
    echo "error: the container needs envgrid {version} for Linux, and installing it failed" >&2
    echo "hint: set ci.install to a script that works in this image" >&2
    exit 3
}}
exec envgrid "$@"
"#,
        directory = ci::DEFAULT_PROGRAMS
    )
}

#[cfg(all(test, unix))]
#[test]
fn another_host_installs_envgrid_once_and_reports_a_failure() {
    use crate::base::host::Vars;
    use crate::base::process::Command;

    let home = tempfile::tempdir().unwrap();
    let run = |install: &str| {
        let mut shell = Command::new("/bin/sh", &Vars::default());
        shell.env("HOME", home.path()).env("PATH", "/usr/bin:/bin");
        shell
            .args(["-c", &installing_entry(install), "start", "list"])
            .capture()
            .unwrap()
    };
    assert!(run("true").stderr.contains("installing it failed"));
    let install = format!(
        r#"cd; echo 'case $1 in --*) echo envgrid {};; *) echo "ran $1";; esac' > envgrid
        chmod +x envgrid; pwd >> "$GITHUB_PATH"; echo installed"#,
        env!("CARGO_PKG_VERSION")
    );
    assert_eq!(run(&install).stdout, "ran list\n");
    assert_eq!(run("false").stdout, "ran list\n");
}
