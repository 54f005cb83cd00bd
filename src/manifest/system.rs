//! The `[system]` table, which lists the packages that come from conda-forge or from a system
//! package manager.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::diagnostic::{Diagnostic, Flattened};

/// The system packages and libraries that cells need, in addition to Python packages.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct System {
    /// Packages from conda-forge. They are installed without root, and added to the search paths of
    /// builds and steps.
    pub conda: Vec<CondaSpec>,
    /// Debian packages that a Linux cell needs. envgrid checks that they are present, and installs
    /// them only with `--install-system`.
    pub apt: Vec<PackageName>,
    /// Homebrew packages that a macOS cell needs. They are checked and installed like those in
    /// `apt`.
    pub brew: Vec<PackageName>,
    /// Chocolatey packages that a Windows cell needs. They are checked and installed like those in
    /// `apt`.
    pub choco: Vec<PackageName>,
    /// Whether to add the directory that contains `libpython` to the search path for shared libraries.
    pub python_library_path: bool,
    /// Python programs that steps may take from the caller's `PATH` although they are not installed
    /// in the cell, such as `pre-commit`.
    pub outside_tools: Vec<String>,
}

impl System {
    /// Returns the conda specs sorted and without duplicates, so that their order in the manifest
    /// does not matter.
    pub fn conda_specs(&self) -> Vec<String> {
        let specs: BTreeSet<_> = self.conda.iter().map(|spec| spec.0.clone()).collect();
        specs.into_iter().collect()
    }
}

/// The reason why an entry of `[system]` is not valid.
#[derive(Debug, thiserror::Error)]
pub enum InvalidPackage {
    #[error("`{0}` is not a valid conda-forge package")]
    CondaSpec(String),
    #[error("`{0}` is not a valid package name")]
    Name(String),
}

impl Diagnostic for InvalidPackage {
    fn hints(&self) -> Vec<String> {
        let hint = match self {
            Self::CondaSpec(_) => {
                "write a name and an optional version, such as `libprotobuf>=4`, \
                 with no channel or option"
            }
            Self::Name(_) => "write one package name in each entry, with no options",
        };
        vec![hint.into()]
    }
}

/// A conda-forge package with an optional version, such as `cmake` or `libprotobuf>=4,<6`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct CondaSpec(String);

impl TryFrom<String> for CondaSpec {
    type Error = Flattened<InvalidPackage>;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let spec = text.trim().trim_start_matches("conda-forge::");
        let is_valid = spec.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && spec
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || " _-.+*=<>!~,|".contains(c));
        if !is_valid {
            return Err(Flattened(InvalidPackage::CondaSpec(text)));
        }
        Ok(Self(spec.to_owned()))
    }
}

/// The name of a system package. It must not look like an option or a file to the package manager.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct PackageName(String);

impl PackageName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for PackageName {
    type Error = Flattened<InvalidPackage>;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // apt removes a package if its name is followed by `-`.
        let is_valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-.+@/:=~".contains(c))
            && !text.contains("://")
            && !["-", ".deb", ".rb", ".nupkg", ".config"]
                .iter()
                .any(|suffix| text.ends_with(suffix));
        if !is_valid {
            return Err(Flattened(InvalidPackage::Name(text)));
        }
        Ok(Self(text))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn options_and_other_channels_are_never_accepted(text in "(conda-forge::)?[-a: /=\n]{0,6}") {
            if let Ok(CondaSpec(spec)) = text.clone().try_into() {
                prop_assert!(spec.starts_with('a') && !spec.contains([':', '/', '\n']));
            }
            if let Ok(PackageName(name)) = text.try_into() {
                prop_assert!(!name.starts_with(['-', '/']) && !name.ends_with('-') && !name.contains([' ', '\n']));
            }
        }
    }
}
