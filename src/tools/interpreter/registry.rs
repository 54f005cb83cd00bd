//! Finds the interpreters that installers list in the Windows registry (PEP 514).

use std::path::{Path, PathBuf};

/// One `Software\Python\COMPANY\TAG\InstallPath` key.
pub struct Registration {
    pub company: String,
    pub tag: String,
    /// The key's default value.
    pub directory: Option<String>,
    /// The key's `ExecutablePath` value.
    pub executable: Option<String>,
}

impl Registration {
    fn is_core(&self) -> bool {
        self.company.eq_ignore_ascii_case("PythonCore")
    }

    fn executable(&self) -> Option<PathBuf> {
        let non_empty = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        // Only python.org's installers are allowed to leave out `ExecutablePath`.
        let implied = || {
            Some(
                Path::new(&non_empty(&self.directory).filter(|_| self.is_core())?)
                    .join("python.exe"),
            )
        };
        non_empty(&self.executable)
            .map(PathBuf::from)
            .or_else(implied)
    }
}

/// Returns the registered executables. Those from python.org come first, and newer versions come
/// before older ones. Registrations that tie keep their order.
pub fn executables(mut registered: Vec<Registration>) -> Vec<PathBuf> {
    registered.retain(|registration| !registration.company.eq_ignore_ascii_case("PyLauncher"));
    registered.sort_by_cached_key(|registration| {
        let version = registration.tag.split('-').next().unwrap_or_default();
        (
            !registration.is_core(),
            super::locations::newest_first(version),
        )
    });
    registered
        .iter()
        .filter_map(Registration::executable)
        .collect()
}

/// Returns the user's registrations, followed by the machine's 64-bit and 32-bit ones.
#[cfg(windows)]
pub fn read() -> Vec<Registration> {
    use windows_registry::{CURRENT_USER, Key, LOCAL_MACHINE};

    const ROOT: &str = r"Software\Python";
    fn children(key: &Key) -> Vec<(String, Key)> {
        let names = key.keys().into_iter().flatten();
        names
            .filter_map(|name| key.open(&name).ok().map(|child| (name, child)))
            .collect()
    }
    let roots = [
        CURRENT_USER.open(ROOT),
        LOCAL_MACHINE.options().read().wow64_64().open(ROOT),
        LOCAL_MACHINE.options().read().wow64_32().open(ROOT),
    ];
    let mut registered = Vec::new();
    for (company, tags) in roots.iter().flatten().flat_map(children) {
        for (tag, key) in children(&tags) {
            let Ok(key) = key.open("InstallPath") else {
                continue;
            };
            let (directory, executable) = (
                key.get_string("").ok(),
                key.get_string("ExecutablePath").ok(),
            );
            registered.push(Registration {
                company: company.clone(),
                tag,
                directory,
                executable,
            });
        }
    }
    registered
}

#[cfg(not(windows))]
pub fn read() -> Vec<Registration> {
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registrations_are_read_as_pep_514_says() {
        let registered = [
            ("Acme", "3.14", Some("acme"), Some("acme/py.exe")),
            ("Vague", "3.14", Some("vague"), None),
            ("pylauncher", "3.14", None, Some("py.exe")),
            ("PythonCore", "3.9", Some("user39"), Some("")),
            ("PYTHONCORE", "3.13", Some("313"), Some("313/python.exe")),
            ("PythonCore", "3.9-32", Some("machine39"), None),
            ("PythonCore", "3.8", None, None),
        ];
        let registered = registered.map(|(company, tag, directory, executable)| Registration {
            company: company.into(),
            tag: tag.into(),
            directory: directory.map(Into::into),
            executable: executable.map(Into::into),
        });
        let expected = [
            "313/python.exe",
            "user39/python.exe",
            "machine39/python.exe",
            "acme/py.exe",
        ];
        assert_eq!(executables(registered.into()), expected.map(PathBuf::from));
    }
}
