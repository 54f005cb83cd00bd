//! Finds out whether the host has a capability, such as `cuda`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Request;
use crate::base::diagnostic::Result;
use crate::base::host::{Host, Platform, Vars};
use crate::base::process::Command;
use crate::base::{paths, text};
use crate::cell::inputs::CellInputs;
use crate::cell::script::Hook;
use crate::cell::variables::TemplateValues;
use crate::manifest::template::Template;

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// What `nvidia-smi` and `rocminfo` print, with a failure, if they are installed without a GPU.
const NO_DEVICE_MESSAGES: [&str; 2] = ["No devices were found", "possibly no GPU devices"];

#[derive(Debug, PartialEq)]
pub enum Availability {
    Present,
    Absent,
    /// The host has the hardware, and cannot use it for this reason.
    Broken(String),
}

/// Returns whether the host has the capability `name`.
///
/// `--with` and `--without` decide first, then the manifest's script for the capability, and then
/// the built-in detection. A capability that nothing defines, such as `nightly`, is present only
/// when it is given to `--with`.
pub fn check(
    name: &str,
    request: &Request,
    values: &TemplateValues<'_>,
    vars: &Vars,
) -> Result<Availability> {
    let CellInputs { context, plan, .. } = values.cell;
    if request.with.iter().any(|given| given == name) {
        return Ok(Availability::Present);
    }
    if request.without.iter().any(|given| given == name) {
        return Ok(Availability::Absent);
    }
    let Some(script) = plan.settings.capability.get(name) else {
        return Ok(detect(name, &context.host, vars));
    };
    let hook = Hook {
        name: "capability",
        script: &Template::literal(script),
        cwd: &plan.workdir(),
        timeout: Some(TIME_LIMIT),
    };
    let (termination, output) = hook.run(values, vars)?;
    if termination.success() {
        return Ok(Availability::Present);
    }
    Ok(match detect(name, &context.host, vars) {
        // Every Apple processor has the hardware, whether or not a virtual machine exposes it.
        Availability::Present if name != "mps" => Availability::Broken(format!(
            "the host has the GPU, and `capability.{name}` failed ({termination}): {}",
            text::tail(&output, 1)
        )),
        Availability::Present => Availability::Absent,
        detected => detected,
    })
}

/// Detects a built-in capability. Any other name is absent.
fn detect(name: &str, host: &Host, vars: &Vars) -> Availability {
    let is_hidden =
        |variable| matches!(vars.get(variable).map(str::trim), Some("" | "-1" | "none"));
    match name {
        "cuda" if !is_hidden("CUDA_VISIBLE_DEVICES") => {
            query_driver(vars.which("nvidia-smi"), &["-L"], "GPU ", vars)
        }
        "rocm" if !is_hidden("HIP_VISIBLE_DEVICES") => {
            let root = Path::new(vars.non_empty("ROCM_PATH").unwrap_or("/opt/rocm"));
            let program = vars
                .which("rocminfo")
                .or_else(|| vars.which(root.join("bin/rocminfo")));
            query_driver(program, &[], "gfx", vars)
        }
        "mps" if host.platform == Platform::Macos && host.arch.as_str() == "aarch64" => {
            Availability::Present
        }
        _ => Availability::Absent,
    }
}

/// Runs the tool of a GPU driver, which prints `device_marker` for each device that it can use.
fn query_driver(
    program: Option<PathBuf>,
    arguments: &[&str],
    device_marker: &str,
    vars: &Vars,
) -> Availability {
    let Some(program) = program else {
        return Availability::Absent;
    };
    let mut command = Command::new(&program, vars);
    let captured = match command.args(arguments).timeout(TIME_LIMIT).capture() {
        Ok(captured) => captured,
        Err(error) => return Availability::Broken(error.message().to_owned()),
    };
    let output = format!("{}\n{}", captured.stdout, captured.stderr);
    let has_no_device = NO_DEVICE_MESSAGES.iter().any(|text| output.contains(text));
    match captured.termination.success() {
        true if captured.stdout.contains(device_marker) => Availability::Present,
        false if !has_no_device => Availability::Broken(format!(
            "{} failed ({}): {}",
            paths::file_name(&program),
            captured.termination,
            output.trim().lines().next().unwrap_or_default()
        )),
        _ => Availability::Absent,
    }
}
