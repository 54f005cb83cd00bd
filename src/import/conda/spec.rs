//! Parses an entry of `dependencies`, and decides whether the package is a Python package.
//!
//! A cell's interpreter cannot import from a conda prefix, so Python packages come from the package
//! index. Only programs and libraries come from conda-forge.

use crate::base::glob;

/// The packages that a conda environment has only because its Python needs them, or to manage it.
const OF_PYTHON: &str = "_* ca-certificates conda conda-build cpython ld_impl_* libexpat libffi \
    libgcc libgcc-ng libgomp liblzma libmpdec libnsl libsqlite libuuid libxcrypt libzlib mamba \
    ncurses python_abi readline tk ucrt vc vc14_runtime vs2015_runtime";

/// Programs and libraries that are not written for Python.
const SYSTEM: &str = "*-compiler *-cpp *-devel *_linux-* *_osx-* *_win-* autoconf automake bash \
    binutils bison blas boost bzip2 cairo ccache clang* cmake compilers cuda-nvcc cuda-toolkit \
    cuda-version cudatoolkit cudnn curl doxygen eigen expat ffmpeg fftw flex fontconfig fonts-* \
    freetype gcc gdb geos gettext gfortran ghostscript git git-lfs glib gmp go graphviz gsl gtk* \
    gxx hdf4 hdf5 icu imagemagick intel-openmp jpeg jq krb5 lapack lib* llvm-* llvmdev lz4-c m2-* \
    m2w64-* make metis mkl mpfr mpi mpich mysql nccl ninja nodejs nomkl openblas openjdk openmpi \
    openssl pandoc patchelf pcre* perl pkg-config poppler postgresql proj qt qt-main qt6-main r \
    r-* redis-server ruby rust sqlite suitesparse swig tbb tesseract texlive-core unzip wget \
    xorg-* xz yaml yarn zeromq zlib zstd";

/// Python packages whose names look like those of libraries.
const NOT_SYSTEM: [&str; 6] = [
    "libarchive-c",
    "libcst",
    "libpysal",
    "librosa",
    "libsass",
    "libtmux",
];

/// The packages that have another name on the package index.
const RENAMED: [(&str, &str); 23] = [
    ("brotli-python", "brotli"),
    ("dask-core", "dask"),
    ("geopandas-base", "geopandas"),
    ("matplotlib-base", "matplotlib"),
    ("msgpack-python", "msgpack"),
    ("opencv", "opencv-python"),
    ("py-opencv", "opencv-python"),
    ("py-xgboost", "xgboost"),
    ("pyarrow-core", "pyarrow"),
    ("pyqt", "pyqt5"),
    ("pytables", "tables"),
    ("python-blosc", "blosc"),
    ("python-build", "build"),
    ("python-duckdb", "duckdb"),
    ("python-fastjsonschema", "fastjsonschema"),
    ("python-graphviz", "graphviz"),
    ("python-kaleido", "kaleido"),
    ("python-tzdata", "tzdata"),
    ("python-xxhash", "xxhash"),
    ("pytorch", "torch"),
    ("pytorch-cpu", "torch"),
    ("redis-py", "redis"),
    ("seaborn-base", "seaborn"),
];

/// Where a package comes from in a cell.
#[derive(Debug, PartialEq)]
pub enum Origin<'a> {
    Interpreter,
    /// It comes with the interpreter, or the cell has no use for it.
    Nowhere,
    CondaForge,
    /// The package index, where it has this name.
    Index(&'a str),
}

/// An entry such as `conda-forge::numpy=1.26=py312_0`. The build is not kept.
#[derive(Debug, PartialEq)]
pub struct Spec<'a> {
    pub channel: Option<&'a str>,
    pub name: String,
    /// The versions, as a range that both pip and conda read in the same way.
    pub range: String,
}

impl<'a> Spec<'a> {
    /// Returns `None` if `text` is not a name with an optional channel, version and build.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (channel, rest) = match text.trim().split_once("::") {
            Some((channel, rest)) => (Some(channel), rest),
            None => (None, text.trim()),
        };
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let (name, rest) = rest.split_at(rest.find(|c| !is_in_name(c)).unwrap_or(rest.len()));
        let is_operator = |c: char| "<>=!~,|".contains(c);
        // A space ends the version, unless it is next to an operator.
        let mut version = String::new();
        for word in rest.split_whitespace() {
            if version.is_empty() || version.ends_with(is_operator) || word.starts_with(is_operator)
            {
                version += word;
            } else {
                break;
            }
        }
        let is_valid = |c: char| is_in_name(c) || is_operator(c) || "*+".contains(c);
        if name.is_empty() || name.starts_with(['-', '.']) || !version.chars().all(is_valid) {
            return None;
        }
        let alternatives = version.split('|').map(|all| {
            let clauses: Vec<String> = all.split(',').filter_map(clause).collect();
            clauses.join(",")
        });
        Some(Self {
            channel,
            name: name.to_lowercase(),
            range: alternatives.collect::<Vec<_>>().join("|"),
        })
    }

    pub fn origin(&self) -> Origin<'_> {
        let name = self.name.as_str();
        let is_among = |list: &str| {
            let mut globs = list.split_whitespace();
            globs.any(|glob| glob::matches_name(glob, name))
        };
        match RENAMED.iter().find(|(conda, _)| *conda == name) {
            Some((_, renamed)) => Origin::Index(renamed),
            None if name == "python" => Origin::Interpreter,
            None if name == "tzdata" || is_among(OF_PYTHON) => Origin::Nowhere,
            None if is_among(SYSTEM) && !NOT_SYSTEM.contains(&name) => Origin::CondaForge,
            None => Origin::Index(name),
        }
    }
}

/// Rewrites one clause of a range. Returns `None` if it allows every version.
fn clause(text: &str) -> Option<String> {
    let version = text.trim_start_matches(['<', '>', '=', '!', '~']);
    let operator = &text[..text.len() - version.len()];
    let (version, build) = version.split_once('=').unwrap_or((version, ""));
    let numbers = version.trim_end_matches(['*', '.']);
    // `=1.2` means `1.2.*`, unless a build follows.
    let is_prefix = version.ends_with('*') || operator == "=" && build.is_empty();
    let star = if is_prefix { ".*" } else { "" };
    (!numbers.is_empty()).then(|| match operator {
        "" | "=" | "==" => format!("=={numbers}{star}"),
        "!=" => format!("!={numbers}{star}"),
        _ => format!("{operator}{numbers}"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_form_of_a_version_becomes_a_range() {
        for (text, range) in [
            ("a", ""),
            ("a=*=mpi_*", ""),
            ("a=1.2", "==1.2.*"),
            ("a 1.2", "==1.2"),
            ("a 1.2* py_0", "==1.2.*"),
            ("a=1.2.3=py_0", "==1.2.3"),
            ("c::a >= 1.2.*, <2,!=1.5.*", ">=1.2,<2,!=1.5.*"),
            ("a=1|>=3", "==1.*|>=3"),
        ] {
            let spec = Spec::parse(text).unwrap();
            assert_eq!((spec.name.as_str(), spec.range.as_str()), ("a", range));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_entry_never_becomes_an_option_or_a_location(text in "[-a1.*=<,|:/@ é]{0,12}") {
            if let Some(Spec { name, range, .. }) = Spec::parse(&text) {
                let line = name + &range;
                prop_assert!(!line.starts_with(['-', '.']) && !line.contains([' ', '/', ':', '@']));
            }
        }
    }
}
