//! Every setting of uv, pip, Poetry, PDM and hatch, and what envgrid does with it.

/// A place where settings are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Uv,
    UvVariables,
    Pip,
    Poetry,
    PoetryConfig,
    Pdm,
    PdmConfig,
    PdmVariables,
    Hatch,
}

/// What envgrid does with a setting. The text says how it is obeyed, or why it is not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    Obeyed(&'static str),
    /// The setting is obeyed in the root of the project's workspace. Elsewhere it gets a note.
    ObeyedInRoot(&'static str),
    /// The setting is ignored with a note.
    Noted(&'static str),
    /// The setting gets a note only if the manifest does not list the cell's packages itself.
    NotedWithoutDeps(&'static str),
    /// The setting does not change what is installed.
    NoEffect(&'static str),
}

use Handling::{NoEffect, Noted, NotedWithoutDeps, Obeyed, ObeyedInRoot};

/// Keys that are separated by spaces, and what is done with them. In a key, `*` matches any text.
/// The first row that matches a key applies.
pub type Row = (&'static str, Handling);

const CELL_CHOOSES_VERSIONS: Handling =
    Noted("a cell's `requires` and `release` choose its versions");
const DEPS_CHOOSES_PACKAGES: Handling = Noted("`[deps]` chooses what a cell installs");
const CELL_CHOOSES_PYTHON: Handling = NoEffect("a cell has its own interpreter and environment");
const ONLY_IN_FILES: Handling = Noted(
    "envgrid takes such settings only from the project's files, so that every machine gets the same packages",
);
const REACHES_INDEX: Handling = Obeyed("it says where an index is, or how to reach it");
const BUILD_READS: Handling = Obeyed("the build backend reads it");
const OPERATION: Handling = NoEffect("it is about speed, storage, output or another command");
const OWN_CONFIGURATION: Handling = Noted(
    "envgrid does not read this tool's own configuration; use the project's pyproject.toml or `[deps]`",
);

/// The uv keys that describe a project. uv reads them from `pyproject.toml` even beside a `uv.toml`.
pub const UV_PROJECT_KEYS: [&str; 4] = [
    "constraint-dependencies",
    "override-dependencies",
    "exclude-dependencies",
    "build-constraint-dependencies",
];

const UV: &[Row] = &[
    (
        "sources",
        Obeyed("workspace, path, git, URL and index sources, with `marker`, `extra` and `group`"),
    ),
    (
        "workspace managed",
        Obeyed("a member is installed from its directory, and gets the root's settings"),
    ),
    (
        "package",
        Obeyed("with `false`, only the project's dependencies are installed"),
    ),
    (
        "dev-dependencies default-groups",
        Obeyed("the default groups are the tools of a manifest that lists no packages"),
    ),
    (
        "dependency-groups",
        Obeyed("a cell is refused if one of its groups does not support its Python"),
    ),
    (
        "conflicts",
        Obeyed("a cell that has two conflicting extras or groups is refused"),
    ),
    (
        "constraint-dependencies override-dependencies exclude-dependencies dependency-metadata",
        ObeyedInRoot("`deps.pin` takes precedence over an override"),
    ),
    (
        "exclude-newer exclude-newer-package",
        ObeyedInRoot("it applies wherever it is earlier than the snapshot"),
    ),
    (
        "prerelease prerelease-package",
        ObeyedInRoot("`release = \"pre\"` takes precedence"),
    ),
    (
        "no-sources no-sources-package",
        ObeyedInRoot("the packages come from the indexes"),
    ),
    (
        "no-binary no-binary-package no-build no-build-package",
        ObeyedInRoot("it chooses between wheels and sdists"),
    ),
    (
        "build-constraint-dependencies extra-build-dependencies extra-build-variables config-settings config-settings-package no-build-isolation no-build-isolation-package",
        ObeyedInRoot("it applies to local projects and to sdists"),
    ),
    (
        "torch-backend pip.torch-backend",
        ObeyedInRoot("uv chooses the index for PyTorch's packages"),
    ),
    (
        "index index-url extra-index-url find-links no-index index-strategy keyring-provider allow-insecure-host system-certs tls-ca-store http-proxy https-proxy no-proxy \
         pip.index-url pip.extra-index-url pip.find-links pip.no-index pip.index-strategy pip.keyring-provider",
        REACHES_INDEX,
    ),
    (
        "index.explicit index.default index.format index.authenticate index.ignore-error-codes index.exclude-newer index.*",
        Obeyed("it applies to that index"),
    ),
    ("build-backend", BUILD_READS),
    ("resolution", CELL_CHOOSES_VERSIONS),
    (
        "proxy-index",
        Noted("envgrid uses each index at its own URL"),
    ),
    (
        "require-build-hashes",
        Noted("envgrid does not check the hashes of build requirements"),
    ),
    (
        "minimum-libc-version",
        Noted("a cell gets the wheels that fit its own host"),
    ),
    (
        "offline",
        Noted("only envgrid's own `--offline` keeps it off the network"),
    ),
    (
        "environments required-environments fork-strategy",
        NoEffect("each cell is resolved for its own platform and Python alone"),
    ),
    (
        "upgrade upgrade-package reinstall reinstall-package cache-keys",
        NoEffect("envgrid itself decides what is out of date"),
    ),
    (
        "python-preference python-downloads python-downloads-json-url *-install-mirror pip.python pip.python-version pip.python-platform pip.system pip.break-system-packages pip.target pip.prefix",
        CELL_CHOOSES_PYTHON,
    ),
    (
        "add-bounds attestations audit cache-dir check-url compile-bytecode concurrent-* link-mode no-cache preview preview-features publish-url required-version trusted-publishing \
         pip.allow-empty-requirements pip.annotation-style pip.compile-bytecode pip.custom-compile-command pip.emit-* pip.fork-strategy pip.generate-hashes pip.link-mode pip.no-annotate \
         pip.no-emit-package pip.no-header pip.no-strip-* pip.output-file pip.reinstall* pip.strict pip.universal pip.upgrade* pip.verify-hashes",
        OPERATION,
    ),
    (
        "pip.*",
        Noted("it applies only to `uv pip`; move it out of the `pip` table"),
    ),
];

const UV_VARIABLES: &[Row] = &[
    (
        "UV_DEFAULT_INDEX UV_INDEX UV_INDEX_* UV_EXTRA_INDEX_URL UV_FIND_LINKS UV_NO_INDEX UV_KEYRING_PROVIDER UV_INSECURE_HOST UV_SYSTEM_CERTS UV_TLS_CA_STORE UV_CREDENTIALS_DIR UV_HTTP_* UV_OFFLINE UV_PROXY_INDEX* NETRC SSL_CERT_* SSL_CLIENT_CERT",
        REACHES_INDEX,
    ),
    (
        "UV_CONFIG_FILE UV_NO_CONFIG",
        Obeyed("it chooses the file from which the indexes are read"),
    ),
    (
        "UV_TORCH_BACKEND",
        Obeyed("it takes precedence over `torch-backend`"),
    ),
    (
        "UV_RESOLUTION UV_PRERELEASE UV_LOCKED UV_FROZEN",
        CELL_CHOOSES_VERSIONS,
    ),
    (
        "UV_CONSTRAINT UV_OVERRIDE UV_EXCLUDE UV_BUILD_CONSTRAINT UV_EXCLUDE_NEWER UV_NO_BINARY* UV_NO_BUILD* UV_NO_SOURCES* UV_REQUIRE_HASHES UV_REQUIRE_BUILD_HASHES UV_GIT_LFS UV_NO_SYSTEM_CONFIG UV_MALWARE_CHECK",
        ONLY_IN_FILES,
    ),
    (
        "UV_DEV UV_NO_DEV UV_NO_GROUP UV_NO_DEFAULT_GROUPS UV_NO_EDITABLE UV_NO_INSTALL_* UV_ONLY_INSTALL_* UV_PROJECT",
        DEPS_CHOOSES_PACKAGES,
    ),
    (
        "UV_PYTHON* UV_MANAGED_PYTHON UV_NO_MANAGED_PYTHON UV_SYSTEM_PYTHON UV_BREAK_SYSTEM_PACKAGES UV_PROJECT_ENVIRONMENT UV_VENV_*",
        CELL_CHOOSES_PYTHON,
    ),
    (
        "UV_S3_ENDPOINT_URL UV_GCS_ENDPOINT_URL UV_AZURE_ENDPOINT_URL",
        Noted("a minimal cell cannot sign its requests to that index"),
    ),
    ("UV_*", OPERATION),
];

const PIP: &[Row] = &[
    (
        "index-url extra-index-url find-links no-index trusted-host cert client-cert proxy keyring-provider config-file",
        REACHES_INDEX,
    ),
    ("pre all-releases only-final", CELL_CHOOSES_VERSIONS),
    (
        "constraint build-constraint no-binary only-binary prefer-binary uploaded-prior-to require-hashes config-settings global-option no-build-isolation use-pep517 no-use-pep517 ignore-requires-python pypi-url",
        ONLY_IN_FILES,
    ),
    (
        "requirement requirements-from-script editable group no-deps no-dependencies only-deps",
        DEPS_CHOOSES_PACKAGES,
    ),
    (
        "python python-version platform implementation abi target prefix root user require-virtualenv break-system-packages",
        CELL_CHOOSES_PYTHON,
    ),
    ("*", OPERATION),
];

const POETRY: &[Row] = &[
    (
        "name version dependencies extras",
        Obeyed("every form of dependency and range, also beside `[project]`"),
    ),
    (
        "group dev-dependencies",
        Obeyed(
            "the groups that are not optional are the tools of a manifest that lists no packages",
        ),
    ),
    (
        "package-mode",
        Obeyed("with `false`, only the project's dependencies are installed"),
    ),
    (
        "source",
        ObeyedInRoot(
            "with its priority, and the credentials in `POETRY_HTTP_BASIC_<NAME>_*` or `auth.toml`",
        ),
    ),
    (
        "packages include exclude build scripts plugins readme",
        BUILD_READS,
    ),
    (
        "build-constraints",
        Noted("uv cannot constrain the build of a single package"),
    ),
    (
        "requires-plugins",
        Noted("envgrid does not run Poetry's plugins"),
    ),
    (
        "description keywords homepage repository documentation license authors maintainers classifiers urls requires-poetry",
        NoEffect("it only describes the project"),
    ),
];

const POETRY_CONFIG: &[Row] = &[
    (
        "installer.no-binary installer.only-binary installer.build-config-settings* solver.min-release-age* certificates* virtualenvs.options.system-site-packages",
        OWN_CONFIGURATION,
    ),
    ("virtualenvs.* python.*", CELL_CHOOSES_PYTHON),
    ("*", OPERATION),
];

const PDM: &[Row] = &[
    (
        "dev-dependencies",
        Obeyed("all groups are the tools of a manifest that lists no packages"),
    ),
    (
        "distribution package-type",
        Obeyed("only the dependencies of an application are installed"),
    ),
    (
        "workspace",
        Obeyed("all members are installed from their directories"),
    ),
    (
        "source",
        ObeyedInRoot(
            "`exclude_packages` gets a note unless it is `[\"*\"]`, and an indirect dependency that matches a glob in `include_packages` is refused",
        ),
    ),
    (
        "resolution.overrides resolution.excludes resolution.allow-prereleases resolution.respect-source-order resolution.exclude-newer resolution.exclude-newer-override resolution.no-binary resolution.only-binary",
        ObeyedInRoot("it works like the same setting of uv"),
    ),
    ("build version", BUILD_READS),
    ("resolution.prefer-binary", Noted("uv has no such setting")),
    (
        "overrides allow_prereleases",
        Noted("current versions of PDM read it from `tool.pdm.resolution`"),
    ),
    (
        "options.install options.sync options.lock",
        DEPS_CHOOSES_PACKAGES,
    ),
    (
        "plugins scripts.pre_install scripts.post_install scripts.pre_lock scripts.post_lock",
        Noted("envgrid does not run PDM's plugins and hooks"),
    ),
    (
        "scripts.* options.* ignore_package_warnings resolution.lock_inputs",
        OPERATION,
    ),
];

const PDM_CONFIG: &[Row] = &[
    ("pypi.json_api pypi.ignore_stored_index", OPERATION),
    ("pypi.*username pypi.*password", REACHES_INDEX),
    (
        "pypi.* strategy.exclude-newer build_isolation",
        OWN_CONFIGURATION,
    ),
    ("python.* venv.*", CELL_CHOOSES_PYTHON),
    ("*", OPERATION),
];

const PDM_VARIABLES: &[Row] = &[
    ("PDM_PYPI_JSON_API", OPERATION),
    ("PDM_PYPI_USERNAME PDM_PYPI_PASSWORD", REACHES_INDEX),
    (
        "PDM_PYPI_* PDM_OVERRIDE PDM_NO_BINARY PDM_ONLY_BINARY PDM_PREFER_BINARY PDM_BUILD_ISOLATION PDM_CONFIG_FILE",
        OWN_CONFIGURATION,
    ),
    (
        "PDM_NO_SELF PDM_NO_EDITABLE PDM_PROJECT",
        DEPS_CHOOSES_PACKAGES,
    ),
    ("PDM_*", OPERATION),
];

const HATCH: &[Row] = &[
    (
        "metadata build version",
        Obeyed(
            "the build backend reads it, and `{root:uri}` in a dependency is the project's directory",
        ),
    ),
    (
        "sources envs.*.sources envs.*.workspace",
        Noted("a cell is not one of hatch's environments; use `[deps]`"),
    ),
    (
        "envs.*.dependencies envs.*.extra-dependencies envs.*.features envs.*.dependency-groups envs.*.skip-install envs.*.dev-mode envs.*.pre-install-commands envs.*.post-install-commands envs.*.env-vars.PIP_* envs.*.env-vars.UV_* envs.*.overrides envs.*.locked env.requires",
        NotedWithoutDeps("a cell is not one of hatch's environments; use `deps.tools`"),
    ),
    ("*", OPERATION),
];

impl Place {
    pub fn rows(self) -> &'static [Row] {
        match self {
            Self::Uv => UV,
            Self::UvVariables => UV_VARIABLES,
            Self::Pip => PIP,
            Self::Poetry => POETRY,
            Self::PoetryConfig => POETRY_CONFIG,
            Self::Pdm => PDM,
            Self::PdmConfig => PDM_CONFIG,
            Self::PdmVariables => PDM_VARIABLES,
            Self::Hatch => HATCH,
        }
    }
}
