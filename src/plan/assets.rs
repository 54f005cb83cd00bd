//! Plans the assets that one cell needs.

use std::path::PathBuf;

use super::Planner;
use crate::base::diagnostic::{Result, Span};
use crate::base::paths;
use crate::manifest::asset::Asset;
use crate::manifest::matrix::Cell;
use crate::manifest::template::Template;
use crate::manifest::{self, Settings};

/// An asset with its templates filled in for one cell. In its URLs and headers, the caller's
/// variables appear as `${NAME}`.
#[derive(Debug, Clone)]
pub struct PlannedAsset {
    pub name: String,
    pub urls: Vec<String>,
    pub headers: Vec<(String, String)>,
    /// The directory that the asset is also merged into.
    pub into: Option<PathBuf>,
    pub settings: Asset,
    /// The position of the asset's `url` in the manifest.
    pub origin: Span,
}

impl PlannedAsset {
    /// Returns the name of the environment variable that gives steps the path of the asset `name`.
    pub fn variable(name: &str) -> String {
        format!("ENVGRID_ASSET_{}", name.to_uppercase().replace('-', "_"))
    }

    /// Returns whether a URL has a template whose value can differ between cells.
    pub fn differs_by_cell(&self) -> bool {
        let mut variables = self
            .settings
            .url
            .as_slice()
            .iter()
            .flat_map(Template::variables);
        variables.any(|variable| !variable.is_from_caller())
    }

    /// Returns the asset as `plan --json` prints it.
    pub fn describe(&self) -> serde_json::Value {
        let Asset {
            sha256,
            md5,
            size,
            unpack,
            strip,
            members,
            expect,
            ..
        } = &self.settings;
        let into = self
            .into
            .as_deref()
            .map(|into| paths::relative(into, &self.origin.source.path.with_file_name("")));
        serde_json::json!({
            "name": self.name,
            "urls": self.urls,
            "sha256": sha256,
            "md5": md5,
            "size": size,
            "unpack": unpack,
            "strip": strip,
            "members": members,
            "expect": expect,
            "into": into,
        })
    }
}

impl Planner<'_> {
    /// Plans the assets whose `when` and `unless` select the cell.
    pub(super) fn assets(&self, cell: &Cell, settings: &Settings) -> Result<Vec<PlannedAsset>> {
        let selected = settings.assets.iter().filter(|(_, asset)| {
            manifest::applies(&asset.when, &asset.unless, cell, &self.host.vars)
        });
        let plan = |(name, asset): (&String, &Asset)| {
            let origin = self.manifest.span(&asset.url.range);
            let urls = asset.url.as_slice().iter().map(|url| {
                self.render_early(url, cell)
                    .map_err(|error| error.at(&origin))
            });
            let headers = asset
                .headers
                .iter()
                .map(|(name, value)| Ok((name.clone(), self.render(value, cell)?.0)));
            let into = asset
                .into
                .as_ref()
                .map(|into| self.render(into, cell))
                .transpose()?;
            Ok(PlannedAsset {
                name: name.clone(),
                urls: urls.collect::<Result<_>>()?,
                headers: headers.collect::<Result<_>>()?,
                into: into
                    .map(|(directory, _)| paths::normalize(&self.manifest.root.join(directory))),
                settings: asset.clone(),
                origin: origin.clone(),
            })
        };
        selected.map(plan).collect()
    }
}
