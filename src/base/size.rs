//! Parses and formats amounts of disk space.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;

use crate::base::diagnostic::Diagnostic;
use crate::base::serde_text::serde_as_text;

/// A number of bytes, written like `500MB` or `1.5GiB`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);
serde_as_text!(Size);

/// The error for text that is not a [`Size`].
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{0}` is not a size")]
pub struct InvalidSize(String);

impl Diagnostic for InvalidSize {
    fn hints(&self) -> Vec<String> {
        vec![r#"write it like "500MB" or "20GiB""#.into()]
    }
}

impl FromStr for Size {
    type Err = InvalidSize;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = text
            .parse::<ByteSize>()
            .map_err(|_| InvalidSize(text.to_owned()))?;
        Ok(Self(size.0))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", ByteSize(self.0).display().si())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_decimal_or_binary() {
        for (text, bytes) in [
            ("0", 0),
            ("12B", 12),
            ("1.5 GB", 1_500_000_000),
            ("2MiB", 2 << 20),
            ("3k", 3000),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)));
        }
        assert!(
            ["", "GB", "-1GB", "1XB", "inf"]
                .iter()
                .all(|text| text.parse::<Size>().is_err())
        );
    }
}
