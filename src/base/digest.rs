//! SHA-256 digests, which name cache entries and identify the content of files.

use std::fmt;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::base::diagnostic::Diagnostic;
use crate::base::interruptible;
use crate::base::serde_text::serde_as_text;

/// A SHA-256 digest. Its text form is 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);
serde_as_text!(Digest);

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Returns the digest of a value's JSON form, which is the same on every machine.
    pub fn of(value: &impl Serialize) -> Self {
        Self::of_bytes(
            &serde_json::to_vec(value).expect("keys are made of strings, lists and maps"),
        )
    }

    /// Returns the key of a cache entry that depends on one value. `kind` is hashed too, so that
    /// different kinds of entry never share a key.
    pub fn of_kind(kind: &str, value: &impl Serialize) -> Self {
        Self::of(&(kind, value))
    }

    pub fn of_file(path: &Path) -> io::Result<Self> {
        Self::of_stream(fs_err::File::open(path)?)
    }

    /// Works like [`Self::of_file`], but fails as soon as a signal is received.
    pub fn of_large_file(path: &Path) -> io::Result<Self> {
        struct Checked(fs_err::File);
        impl Read for Checked {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                interruptible::check()?;
                self.0.read(buffer)
            }
        }
        Self::of_stream(Checked(fs_err::File::open(path)?))
    }

    /// Returns whether the file can be read and has this digest. It fails only after a signal, so
    /// that an interrupted check is never taken for a damaged file.
    pub fn matches_file(&self, path: &Path) -> io::Result<bool> {
        let found = Self::of_large_file(path).ok();
        interruptible::check().map(|()| found == Some(*self))
    }

    pub fn of_stream(mut reader: impl Read) -> io::Result<Self> {
        let mut hasher = Hasher::default();
        let mut buffer = [0; 64 << 10];
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(hasher.finish()),
                size => hasher.update(&buffer[..size]),
            }
        }
    }

    /// Returns the first 128 bits in hexadecimal. That is enough for a unique directory name, and it
    /// helps to stay within the path length limit of Windows.
    pub fn short(&self) -> String {
        hex(&self.0[..16])
    }
}

/// Formats bytes as lower-case hexadecimal digits.
pub fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes
        .iter()
        .flat_map(|byte| [digit(byte >> 4), digit(byte & 15)])
        .collect()
}

/// Computes a [`Digest`] of data that arrives in pieces.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

/// The error for text that is not a [`Digest`].
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{0}` is not a SHA-256 digest of 64 hexadecimal digits")]
pub struct InvalidDigest(String);

impl Diagnostic for InvalidDigest {}

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits: Option<Vec<u32>> = text.chars().map(|c| c.to_digit(16)).collect();
        match digits {
            Some(digits) if digits.len() == 64 => Ok(Self(std::array::from_fn(|index| {
                (digits[2 * index] << 4 | digits[2 * index + 1]) as u8
            }))),
            _ => Err(InvalidDigest(text.to_owned())),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex(&self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
