//! The name of a container image.

use std::fmt;
use std::str::FromStr;

use super::diagnostic::Diagnostic;
use super::serde_text::serde_as_text;

/// A reference such as `debian:11`. It can never be taken for an option.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Image(String);
serde_as_text!(Image);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not the name of an image")]
pub struct InvalidImage(String);

impl Diagnostic for InvalidImage {
    fn hints(&self) -> Vec<String> {
        vec!["write a name and a tag, such as `debian:12`".into()]
    }
}

impl Image {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the repository without a registry's default prefix, and the tag or `latest`.
    pub fn repository_and_tag(&self) -> (&str, &str) {
        let name = self.0.split('@').next().unwrap_or_default();
        let split = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (repository, tag) = split.unwrap_or((name, "latest"));
        let official = repository.rsplit_once("library/");
        (official.map_or(repository, |(_, short)| short), tag)
    }

    /// Returns images that are like a system such as `ubuntu-24.04`, with the best first. Those
    /// from `buildpack-deps` have git and a compiler, as a CI runner does.
    pub fn like(release: &str) -> Vec<Self> {
        let mut parts = release.split('-');
        let (system, version) = (
            parts.next().unwrap_or_default(),
            parts.next().unwrap_or("latest"),
        );
        let codename = match (system, version) {
            ("ubuntu", "latest") => Some("24.04"),
            ("ubuntu", _) => Some(version),
            ("debian", "10") => Some("buster"),
            ("debian", "11") => Some("bullseye"),
            ("debian", "12") => Some("bookworm"),
            ("debian", "13") => Some("trixie"),
            _ => None,
        };
        let major = version.split('.').next().unwrap_or_default();
        let plain = match system {
            "ubuntu" | "debian" | "fedora" | "alpine" => format!("{system}:{version}"),
            "almalinux" | "rhel" | "centos" => format!("almalinux:{major}"),
            "rocky" => format!("rockylinux:{major}"),
            "amzn" => format!("amazonlinux:{major}"),
            _ => "buildpack-deps:stable".to_owned(),
        };
        let names = codename.map(|name| format!("buildpack-deps:{name}"));
        let names = names.into_iter().chain([plain]);
        names.filter_map(|name| name.parse().ok()).collect()
    }
}

impl FromStr for Image {
    type Err = InvalidImage;

    fn from_str(text: &str) -> Result<Self, InvalidImage> {
        let is_valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !text.ends_with(':')
            && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
        if is_valid {
            Ok(Self(text.to_owned()))
        } else {
            Err(InvalidImage(text.escape_debug().to_string()))
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[test]
fn a_system_has_fitting_images_and_cannot_name_any_other() {
    let like = |release| super::text::join(Image::like(release), " ");
    assert_eq!(like("debian-11"), "buildpack-deps:bullseye debian:11");
    assert_eq!(
        like("ubuntu-22.04-arm"),
        "buildpack-deps:22.04 ubuntu:22.04"
    );
    assert_eq!(like("rhel-9.4"), "almalinux:9");
    assert_eq!(like("evil.example/x-1"), "buildpack-deps:stable");
    assert_eq!(like("fedora-a b"), "");
    assert!("--privileged".parse::<Image>().is_err());
}
