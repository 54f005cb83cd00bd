//! Reads pytest's configuration, to find the plugins without which pytest would refuse it.

use std::path::Path;

use indexmap::IndexMap;

use crate::base::{glob, ini, text};

/// The files that pytest reads, in its own order, each with the section or table that it uses.
const FILES: [(&str, &str); 8] = [
    ("pytest.toml", "pytest"),
    (".pytest.toml", "pytest"),
    ("pytest.ini", "pytest"),
    (".pytest.ini", "pytest"),
    ("pyproject.toml", "tool.pytest.ini_options"),
    ("pyproject.toml", "tool.pytest"),
    ("tox.ini", "pytest"),
    ("setup.cfg", "tool:pytest"),
];

/// Common plugins, each with globs for its options, its settings and its name after `-p`.
const PLUGINS: [(&str, &str); 22] = [
    ("pytest-cov", "--cov --cov=* --cov-* --no-cov* pytest_cov"),
    (
        "pytest-xdist",
        "-n -n=* -nauto -nlogical -n? --numprocesses* --dist --dist=* xdist",
    ),
    ("pytest-asyncio", "--asyncio-* asyncio_*"),
    ("pytest-trio", "trio_mode"),
    ("pytest-timeout", "--timeout* timeout timeout_*"),
    (
        "pytest-django",
        "--ds --ds=* --reuse-db --create-db --no*migrations django_*",
    ),
    ("pytest-benchmark", "--benchmark-*"),
    (
        "pytest-mock",
        "mock_use_standalone_module mock_traceback_monkeypatch",
    ),
    ("pytest-env", "env"),
    ("pytest-randomly", "--randomly-*"),
    ("pytest-random-order", "--random-order*"),
    ("pytest-rerunfailures", "--reruns*"),
    (
        "pytest-doctestplus",
        "--doctest-plus* --doctest-rst doctest_plus",
    ),
    ("pytest-html", "--html --html=*"),
    ("pytest-instafail", "--instafail"),
    ("pytest-socket", "--disable-socket --allow-hosts*"),
    ("pytest-mpl", "--mpl --mpl-*"),
    ("pytest-mypy", "--mypy"),
    ("pytest-qt", "qt_api"),
    ("hypothesis", "--hypothesis-*"),
    ("nbval", "--nbval*"),
    ("xdoctest", "--xdoctest*"),
];

/// The words of each of pytest's settings. The keys are in lower case.
pub struct PytestConfig(IndexMap<String, Vec<String>>);

impl PytestConfig {
    /// Returns `None` if the project does not configure pytest.
    pub fn read(root: &Path) -> Option<Self> {
        FILES.into_iter().find_map(|(name, section)| {
            let file = text::read(&root.join(name), name).ok()?;
            let settings = match name.ends_with(".toml") {
                true => from_toml(&file.text, section)?,
                false => ini::parse(&file.text).shift_remove(section)?,
            };
            let split = |value: &str| value.split_whitespace().map(str::to_owned).collect();
            let settings = settings.into_iter();
            Some(Self(
                settings.map(|(key, all)| (key, split(&all))).collect(),
            ))
        })
    }

    pub fn words(&self, key: &str) -> &[String] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    /// Returns the plugins that the settings need.
    pub fn plugins(&self) -> impl Iterator<Item = &'static str> {
        let options = self.words("addopts");
        let is_option = |at: &usize| {
            options[*at].starts_with('-') || at.checked_sub(1).is_some_and(|at| options[at] == "-p")
        };
        let options = (0..options.len()).filter(is_option).map(|at| &options[at]);
        let used: Vec<&String> = options.chain(self.0.keys()).collect();
        let needed = PLUGINS.into_iter().filter(move |(plugin, globs)| {
            let mut required = self.words("required_plugins").iter();
            let is_used = |glob| used.iter().any(|word| glob::matches_name(glob, word));
            globs.split(' ').any(is_used) || required.any(|line| line.starts_with(plugin))
        });
        needed.map(|(plugin, _)| plugin)
    }
}

/// Returns the table at the dotted `path`, with the items of each list joined by spaces.
fn from_toml(text: &str, path: &str) -> Option<ini::Section> {
    let document: toml::Table = text.parse().ok()?;
    let mut keys = path.split('.');
    let table = keys.try_fold(&document, |table, key| table.get(key)?.as_table())?;
    let plain = |value: &toml::Value| match value {
        toml::Value::Array(items) => text::join(items.iter().filter_map(toml::Value::as_str), " "),
        other => other.as_str().unwrap_or_default().to_owned(),
    };
    let settings = table.iter();
    Some(
        settings
            .map(|(key, value)| (key.to_lowercase(), plain(value)))
            .collect(),
    )
}
