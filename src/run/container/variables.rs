//! Chooses the variables that go into a cell's container.

use std::collections::BTreeMap;

use super::launch::CACHE;
use crate::base::glob;
use crate::base::host::{IMAGE_DIGEST_VARIABLE, IMAGE_VARIABLE};
use crate::cache::context::Context;
use crate::plan::Plan;
use crate::tools::engine::LocalImage;

/// These say how envgrid itself should behave.
const OWN: [&str; 5] = [
    "ENVGRID_NOW",
    "ENVGRID_OFFLINE",
    "ENVGRID_LINK_MODE",
    "NO_COLOR",
    "TERM",
];
/// These describe the host, so not even `pass-env = ["*"]` passes them.
const HOST_ONLY: [&str; 9] = [
    "PATH",
    "HOME",
    "SHELL",
    "PWD",
    "TMPDIR",
    "VIRTUAL_ENV",
    "UV_CACHE_DIR",
    "DOCKER_*",
    "ENVGRID_*",
];

/// Returns envgrid's own variables, and those of the caller's that the project declares: in
/// `pass-env`, as `env.NAME` in the manifest, or as `${NAME}` in a requirements file.
pub fn passed(plan: &Plan, image: &LocalImage, context: &Context) -> BTreeMap<String, String> {
    let is_declared = |name: &str| {
        let matches =
            |pattern: &str| glob::matches_name(&pattern.to_uppercase(), &name.to_uppercase());
        let mut patterns = plan.settings.pass_env.iter().flatten();
        let mut files = plan.inputs.files.iter();
        let is_used = mentions(&plan.manifest.source.text, &format!("env.{name}"))
            || files.any(|file| file.text.contains(&format!("${{{name}}}")));
        !HOST_ONLY.into_iter().any(matches) && (is_used || patterns.any(|pattern| matches(pattern)))
    };
    let callers = context.host.vars.iter();
    let callers = callers.filter(|(name, _)| OWN.contains(name) || is_declared(name));
    let own = [
        ("HOME", format!("{CACHE}/home")),
        // The user has no name in the image, and Python asks for one.
        ("USER", "envgrid".to_owned()),
        ("ENVGRID_CACHE_DIR", format!("{CACHE}/cache")),
        (IMAGE_VARIABLE, image.name.to_string()),
        (IMAGE_DIGEST_VARIABLE, image.digest.clone()),
    ];
    callers
        .map(|(name, value)| (name, value.to_string_lossy().into_owned()))
        .chain(own)
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// Returns whether `text` has `words`, and not only as the start of a longer name.
fn mentions(text: &str, words: &str) -> bool {
    let is_whole = |after: &str| !after.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    text.split(words).skip(1).any(is_whole)
}
