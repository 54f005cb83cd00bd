//! Finds the programs and wheels that the tests need on this machine.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// Something that a test needs and this machine lacks.
#[derive(Debug)]
pub struct Missing(String);

impl Missing {
    /// Prints that the test was skipped. In CI, it fails the test instead, unless the missing thing
    /// is in the comma-separated list `TESTS_MAY_LACK`.
    pub fn skip(self) {
        let Self(what) = self;
        let may_lack =
            env::var("TESTS_MAY_LACK").is_ok_and(|list| list.split(',').any(|item| item == what));
        assert!(
            may_lack || !env::var("CI").is_ok_and(|ci| ci == "true"),
            "CI must have {what}"
        );
        let thread = std::thread::current();
        let test = thread.name().unwrap_or("a test");
        // This writes to stderr directly, because the test harness captures `eprintln!`.
        let line = format!("SKIPPED {test}: it needs {what}\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
}

/// An interpreter that can install the wheelhouse, which needs CPython 3.9 or later.
pub struct Python {
    /// The major and minor version, such as `3.12`.
    pub version: String,
    pub executable: PathBuf,
}

impl Python {
    pub fn directory(&self) -> &Path {
        self.executable.parent().unwrap()
    }

    fn ask(program: &Path) -> Option<Self> {
        const QUESTION: &str = "import os, sys
assert sys.version_info >= (3, 9) and sys.implementation.name == 'cpython'
assert 't' not in getattr(sys, 'abiflags', '')
print('%d.%d' % sys.version_info[:2], os.path.realpath(sys.executable))";

        let output = Command::new(program)
            .args(["-I", "-c", QUESTION])
            .output()
            .ok()?;
        let answer = String::from_utf8(output.stdout).ok()?;
        let (version, executable) = answer.trim().split_once(' ')?;
        Some(Self {
            version: version.into(),
            executable: executable.into(),
        })
    }
}

/// Up to two interpreters of different versions, found on `PATH` or in pyenv.
pub static PYTHONS: LazyLock<Vec<Python>> = LazyLock::new(|| {
    let by_version = (9..20).map(|minor| PathBuf::from(format!("python3.{minor}")));

    let mut found = ["python3", "python"]
        .map(PathBuf::from)
        .into_iter()
        .chain(from_pyenv())
        .chain(by_version)
        .filter_map(|program| Python::ask(&program));
    let first = found.next();
    let second = first
        .as_ref()
        .and_then(|first| found.find(|next| next.version != first.version));
    first.into_iter().chain(second).collect()
});

pub fn python() -> Result<&'static Python, Missing> {
    PYTHONS
        .first()
        .ok_or_else(|| Missing("Python 3.9 or later".into()))
}

/// Checks that a test's envgrid can find Python 3.`minor` or a later one.
pub fn python_from(minor: u32) -> Result<(), Missing> {
    let fits = |python: &Python| {
        python.version[2..]
            .parse()
            .is_ok_and(|own: u32| own >= minor)
    };
    let found = PYTHONS.iter().any(fits).then_some(());
    found.ok_or_else(|| Missing(format!("Python 3.{minor} or later")))
}

pub fn two_pythons() -> Result<&'static [Python; 2], Missing> {
    PYTHONS
        .first_chunk()
        .ok_or_else(|| Missing("two versions of Python, 3.9 or later".into()))
}

/// Checks that `PATH` or pyenv has exactly this version, such as `3.8`.
pub fn python_version(version: &str) -> Result<(), Missing> {
    let banner = format!("Python {version}.");
    let fits = |program: PathBuf| {
        Command::new(program)
            .arg("-V")
            .output()
            .is_ok_and(|output| output.stdout.starts_with(banner.as_bytes()))
    };
    let found = from_pyenv()
        .chain([format!("python{version}").into()])
        .any(fits);
    found
        .then_some(())
        .ok_or_else(|| Missing(format!("Python {version}")))
}

pub fn pyenv_root() -> PathBuf {
    env::var_os("PYENV_ROOT")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".pyenv")))
        .unwrap_or_default()
}

fn from_pyenv() -> impl Iterator<Item = PathBuf> {
    entries(&pyenv_root().join("versions")).map(|root| root.join("bin/python"))
}

/// Returns the uv that `ENVGRID_UV` names, or else the one that `scripts/test` installed.
pub fn uv() -> Result<PathBuf, Missing> {
    let inside = if cfg!(windows) {
        "Scripts/uv.exe"
    } else {
        "bin/uv"
    };
    if let Some(uv) = env::var_os("ENVGRID_UV").map(PathBuf::from) {
        assert!(uv.is_file(), "ENVGRID_UV is {uv:?}, which is not a file");
        return Ok(uv);
    }
    let uv = installed().join(inside);
    if uv.is_file() {
        Ok(uv)
    } else {
        Err(Missing("uv, which scripts/test installs".into()))
    }
}

/// Returns the CMake that `scripts/test` installed. `ctest` and `ninja` are in the same directory.
#[cfg(unix)]
pub fn cmake() -> Result<PathBuf, Missing> {
    let inside = if cfg!(windows) {
        "Scripts/cmake"
    } else {
        "bin/cmake"
    };
    which::which(installed().join(inside))
        .map_err(|_| Missing("CMake, which scripts/test installs".into()))
}

/// Returns the directories of an old and a current ctest, which `scripts/test` installed.
pub fn ctests() -> Result<[PathBuf; 2], Missing> {
    let inside = if cfg!(windows) { "Scripts" } else { "bin" };
    let directories =
        [installed().with_file_name("old-cmake"), installed()].map(|root| root.join(inside));
    let found = directories
        .iter()
        .all(|directory| which::which(directory.join("ctest")).is_ok());
    found
        .then_some(directories)
        .ok_or_else(|| Missing("two versions of ctest, which scripts/test installs".into()))
}

/// Returns the `poetry` or the `pdm` that `scripts/test` installed.
pub fn locker(name: &str) -> Result<PathBuf, Missing> {
    let inside = if cfg!(windows) { "Scripts" } else { "bin" };
    which::which(installed().with_file_name(name).join(inside).join(name))
        .map_err(|_| Missing(format!("{name}, which scripts/test installs")))
}

/// Returns the MinIO that `scripts/test` installed, or else one on `PATH`.
pub fn minio() -> Result<PathBuf, Missing> {
    let directories =
        ["bin", "Library/bin"].map(|inside| installed().with_file_name("minio").join(inside));
    let own = directories
        .iter()
        .find_map(|directory| which::which(directory.join("minio")).ok());
    own.or_else(|| program("minio").ok())
        .ok_or_else(|| Missing("MinIO, which scripts/test installs".into()))
}

/// Returns the name of the image that `scripts/test` built. It has Python, bash and `redis-server`.
#[cfg(target_os = "linux")]
pub fn image() -> Result<&'static str, Missing> {
    const NAME: &str = "envgrid-test:1";
    let found = std::process::Command::new("docker")
        .args(["image", "inspect", NAME])
        .output();
    let has_image = found.is_ok_and(|output| output.status.success());
    (has_image.then_some(NAME))
        .ok_or_else(|| Missing("Docker with the image that scripts/test builds".into()))
}

/// Finds a program on `PATH`.
pub fn program(name: &str) -> Result<PathBuf, Missing> {
    which::which(name).map_err(|_| Missing(name.into()))
}

/// Returns the real wheel of a package that is listed in `scripts/setup/wheelhouse.txt`.
pub fn wheel(name: &str) -> Result<PathBuf, Missing> {
    let prefix = format!("{name}-");
    entries(&installed().join("wheelhouse"))
        .find(|path| {
            path.file_name()
                .unwrap()
                .to_string_lossy()
                .starts_with(&prefix)
        })
        .ok_or_else(|| Missing(format!("the wheel of {name}, which scripts/test downloads")))
}

/// Returns the wheels of nox and of its dependencies.
pub fn list_nox_wheels() -> Result<Vec<PathBuf>, Missing> {
    let wheels = Vec::from_iter(entries(&installed().join("nox")));
    match wheels.is_empty() {
        true => Err(Missing(
            "the wheels of nox, which scripts/test downloads".into(),
        )),
        false => Ok(wheels),
    }
}

fn installed() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tools")
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
}

/// Creates a temporary directory on a file system other than `device`.
#[cfg(unix)]
pub fn other_file_system(device: u64) -> Result<tempfile::TempDir, Missing> {
    use std::os::unix::fs::MetadataExt;

    let places = ["/dev/shm", env!("CARGO_TARGET_TMPDIR")].into_iter();
    let mut directories = places.filter_map(|place| tempfile::tempdir_in(place).ok());
    let other = directories.find(|directory| {
        directory
            .path()
            .metadata()
            .is_ok_and(|metadata| metadata.dev() != device)
    });
    other.ok_or_else(|| Missing("a second file system".into()))
}

/// Returns the binary under test, which is `TEST_BINARY` or else the one that cargo built.
pub fn envgrid() -> PathBuf {
    env::var_os("TEST_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_envgrid").into(), PathBuf::from)
}
