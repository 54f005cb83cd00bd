//! Adds a conda prefix to the search paths for programs, headers and libraries.

use std::path::{Path, PathBuf};

use super::{PREFIX_VARIABLE, Prefix};
use crate::base::host::Platform;
use crate::base::{paths, shell};
use crate::tools::activation::Activation;

/// Each MPI package, and the prefix of its variables, as in `OMPI_CC`. MPI's compiler wrappers call
/// conda-forge's compilers unless these variables name others.
const MPI_WRAPPERS: [(&str, &str); 2] = [("openmpi", "OMPI"), ("mpich", "MPICH")];
/// The variable that names each compiler, and the compiler to use if it is not set.
const COMPILERS: [(&str, &str); 3] = [("CC", "cc"), ("CXX", "c++"), ("FC", "gfortran")];

impl Prefix {
    /// Sets the variables that let programs and builds find this prefix.
    ///
    /// The dynamic loader's path is not changed, because that would also affect every program on
    /// the system. Code that is linked against the prefix finds its libraries through an rpath.
    pub fn activate(&self, platform: Platform, activation: &mut Activation) {
        activation.set(PREFIX_VARIABLE, Some(&self.path));
        for (name, directories) in search_paths(&self.path, platform) {
            let directories: Vec<_> = directories
                .iter()
                .filter(|directory| directory.is_dir())
                .map(|directory| paths::text(directory))
                .collect();
            if !directories.is_empty() {
                activation.surround(name, &directories, &[]);
            }
        }
        let libraries = self.path.join("lib");
        if platform != Platform::Windows && libraries.is_dir() {
            let prefix_flags =
                ["-L", "-Wl,-rpath,"].map(|flag| format!("{flag}{}", libraries.display()));
            let existing_flags = activation
                .vars
                .non_empty("LDFLAGS")
                .map(|flags| format!(" {flags}"));
            activation.set(
                "LDFLAGS",
                Some(shell::quote(prefix_flags) + &existing_flags.unwrap_or_default()),
            );
        }
        self.effects.apply(activation);
        for (mpi, family) in MPI_WRAPPERS {
            if !self.packages.iter().any(|package| package.name == mpi) {
                continue;
            }
            for (language, default) in COMPILERS {
                let name = format!("{family}_{language}");
                let vars = &activation.vars;
                // With `CC=mpicc`, the wrapper would call itself.
                let configured = vars
                    .non_empty(language)
                    .filter(|compiler| !paths::file_name(Path::new(compiler)).starts_with("mpi"));
                let compiler = vars
                    .non_empty(&name)
                    .or(configured)
                    .unwrap_or(default)
                    .to_owned();
                activation.set(&name, Some(compiler));
            }
        }
    }
}

/// Returns the directories of a prefix that hold programs.
pub(super) fn program_directories(prefix: &Path, platform: Platform) -> Vec<PathBuf> {
    if platform != Platform::Windows {
        return vec![prefix.join("bin")];
    }
    let subdirectories = [
        "Library/mingw-w64/bin",
        "Library/usr/bin",
        "Library/bin",
        "Scripts",
        "bin",
    ];
    let subdirectories =
        subdirectories.map(|directory| prefix.join(directory.split('/').collect::<PathBuf>()));
    std::iter::once(prefix.to_owned())
        .chain(subdirectories)
        .collect()
}

/// Returns each search path variable, with the directories of the prefix that belong on it.
fn search_paths(prefix: &Path, platform: Platform) -> Vec<(&'static str, Vec<PathBuf>)> {
    let root = if platform == Platform::Windows {
        prefix.join("Library")
    } else {
        prefix.to_owned()
    };
    let (headers, libraries): (&[&str], &[&str]) = match platform {
        Platform::Linux => (
            &["C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"],
            &["LIBRARY_PATH", "LD_RUN_PATH"],
        ),
        Platform::Macos => (&["C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"], &["LIBRARY_PATH"]),
        Platform::Windows => (&["INCLUDE"], &["LIB"]),
    };
    let mut variables = vec![
        ("PATH", program_directories(prefix, platform)),
        ("CMAKE_PREFIX_PATH", vec![root.clone()]),
        (
            "PKG_CONFIG_PATH",
            ["lib", "share"]
                .map(|directory| root.join(directory).join("pkgconfig"))
                .into(),
        ),
    ];
    variables.extend(
        headers
            .iter()
            .map(|name| (*name, vec![root.join("include")])),
    );
    variables.extend(libraries.iter().map(|name| (*name, vec![root.join("lib")])));
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_search_paths_are_under_library() {
        let prefix = Path::new("p");
        let variables: std::collections::BTreeMap<_, _> = search_paths(prefix, Platform::Windows)
            .into_iter()
            .collect();
        assert_eq!(variables["CMAKE_PREFIX_PATH"], [prefix.join("Library")]);
        assert_eq!(variables["LIB"], [prefix.join("Library/lib")]);
        assert!(variables["PATH"].contains(&prefix.join("Library/bin")));
        assert!(!variables.contains_key("LD_RUN_PATH"));
    }
}
