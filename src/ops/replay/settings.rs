//! Replaces the variables and assets of a plan with the ones from a record.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{ReplayPlanner, escape_controls};
use crate::assets;
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::secret;
use crate::manifest::toml_tree::Located;
use crate::plan::Plan;

impl ReplayPlanner<'_> {
    /// Sets the record's variables in the plan. Those that differ from the manifest need consent.
    pub(super) fn apply_variables(&mut self, plan: &mut Plan) -> Result<()> {
        let record = self.record;
        for name in plan
            .settings
            .env
            .keys()
            .filter(|name| !record.env.contains_key(*name))
        {
            self.add_difference(format!("the variable {name} is new in the manifest"));
        }
        let is_declared = |name: &String, value: &serde_json::Value| {
            let mut declared = serde_json::json!(plan.settings.env.get(name));
            secret::mask_json(&mut declared);
            declared == *value
        };
        let undeclared: IndexMap<_, _> = record
            .env
            .iter()
            .filter(|(name, value)| !is_declared(name, value))
            .collect();
        if undeclared.is_empty() {
            return Ok(());
        }
        for (name, value) in &undeclared {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(Error::usage(escape_controls(format!(
                    "the record's `{name}` is not a valid name for a variable"
                ))));
            }
            self.add_undeclared(format!("the variable {name} = {value}"));
        }
        // Cells share their settings, so the manifest is parsed again to get a private copy.
        let is_derived = plan.cell.copy_of.is_some();
        let manifest = plan.manifest.parse_again(is_derived, &self.context.host)?;
        let shared = Arc::clone(manifest.settings(&plan.cell.id, plan.moved));
        drop(manifest);
        let mut settings = Arc::into_inner(shared).expect("the only other owner has been dropped");
        settings.env.extend(parse_as_settings(&undeclared)?);
        plan.settings = Arc::new(settings);
        Ok(())
    }

    /// Pins each asset to its recorded digest, if the cache or the manifest's URL still has that
    /// content.
    pub(super) fn pin_assets(&mut self, plan: &mut Plan) -> Result<()> {
        let recorded = &self.record.assets;
        let mut digests = parse_as_settings(
            &recorded
                .iter()
                .map(|(name, content)| (name, content.sha256))
                .collect(),
        )?;
        let mut planned = plan.assets.clone();
        for asset in &mut planned {
            let name = asset.name.clone();
            let Some(content) = recorded.get(&name) else {
                self.add_difference(format!("the asset {name} is not in the record"));
                continue;
            };
            let mut pinned = asset.clone();
            pinned.settings.sha256 = digests.shift_remove(&name);
            pinned.settings.md5 = None;
            pinned.settings.size = None;
            match assets::fetch(self.context, plan, &pinned, &self.report) {
                Ok(_) => *asset = pinned,
                Err(error) if error.exit() == Exit::Interrupted => return Err(error),
                Err(_) => self.add_difference(format!(
                    "the recorded asset {name} (sha256 {}) is no longer available, so the one \
                     from the manifest is used",
                    content.sha256
                )),
            }
        }
        for name in digests.keys() {
            self.add_difference(format!("the asset {name} is no longer in the manifest"));
        }
        plan.assets = planned;
        Ok(())
    }
}

/// Parses values from a record with the manifest's own types. Their source ranges are empty,
/// because they do not appear in the manifest.
fn parse_as_settings<T: DeserializeOwned>(
    values: &IndexMap<&String, impl Serialize>,
) -> Result<IndexMap<String, Located<T>>> {
    let invalid = |reason: &str| {
        Error::usage(escape_controls(format!(
            "the record holds an invalid value: {reason}"
        )))
    };
    let text = toml::to_string(values).map_err(|error| invalid(&error.to_string()))?;
    let mut typed: IndexMap<String, Located<T>> =
        toml::from_str(&text).map_err(|error| invalid(error.message()))?;
    typed.values_mut().for_each(|value| value.range = 0..0);
    Ok(typed)
}
