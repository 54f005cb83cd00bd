//! Checks that minimal and latest cells get from a private index exactly what uv gets.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::{Call, Index, Project, Response, Server, need, tools};

const PASSWORD: &str = "correct-horse-battery";

/// The minimal and the latest version of `alpha`, or `None` if the index refuses.
type Outcome = Option<[&'static str; 2]>;

const PRIVATE: Outcome = Some(["2.0", "3.0"]);
const PUBLIC: Outcome = Some(["1.0", "9.0"]);
const REFUSED: Outcome = None;

/// A project whose first index is `corp`. The default index has an `alpha` too, which is both older
/// and newer than the private one.
struct Setup {
    project: Project,
    url: String,
    /// The lines at the top of `uv.toml`.
    settings: String,
    /// The further keys of the index.
    keys: &'static str,
    variables: Vec<(&'static str, String)>,
}

impl Setup {
    fn new(private: &Index) -> Self {
        let project = Project::new();
        project.index.releases("alpha", &["1.0", "9.0"]);
        project.write("base.txt", "alpha>=1");
        project.manifest("matrix.requires = ['minimal', 'latest']\ndeps.runtime = ['-r base.txt']");
        Self {
            project,
            url: private.url(),
            settings: String::new(),
            keys: "",
            variables: Vec::new(),
        }
    }

    fn keys(self, keys: &'static str) -> Self {
        Self { keys, ..self }
    }

    fn setting(mut self, line: &str) -> Self {
        self.settings += &format!("{line}\n");
        self
    }

    fn env(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.to_owned()));
        self
    }

    fn at(self, url: &str) -> Self {
        Self {
            url: url.to_owned(),
            ..self
        }
    }

    fn with_user(self, userinfo: &str) -> Self {
        let url = self.url.replace("://", &format!("://{userinfo}@"));
        self.at(&url)
    }

    fn netrc(self, login: &str) -> Self {
        let text = format!(
            "default login nobody\nmachine 127.0.0.1 login {login} password \"{PASSWORD}\""
        );
        self.project.write("logins.netrc", &text);
        self.env("NETRC", "logins.netrc")
    }

    /// Adds a `keyring` program that knows the password of `ada` only under the name of the host.
    fn keyring(self) -> Self {
        let script = format!(
            "#!/bin/sh\ncase \"$2\" in http*) exit 1;; esac\n[ \"$3\" = --mode ] && echo ada\necho {PASSWORD}"
        );
        let program = self.project.script("logins/keyring", &script);
        let directory = program.parent().unwrap().display();
        let path = format!("{directory}:{}", std::env::var("PATH").unwrap());
        self.env("PATH", &path)
    }

    fn logged_in_with_uv(self) -> Self {
        let setup = self.env("UV_CREDENTIALS_DIR", "logins");
        let login = format!("auth login {} -u ada --password {PASSWORD}", setup.url);
        setup.uv(&login).assert_success();
        setup
    }

    fn with_variables(&self, call: Call) -> Call {
        let variables = self.variables.iter();
        variables.fold(call, |call, (name, value)| call.env(name, value))
    }

    fn uv(&self, arguments: &str) -> Call {
        self.with_variables(self.project.call(tools::uv().unwrap(), arguments))
    }

    /// Checks that uv and envgrid both give `expected`, and that the password stays secret.
    fn check(self, name: &str, expected: Outcome) {
        let Self {
            project,
            url,
            settings,
            keys,
            ..
        } = &self;
        project.write(
            "uv.toml",
            &format!("{settings}[[index]]\nname = 'corp'\nurl = '{url}'\n{keys}"),
        );
        let python = &tools::python().unwrap().executable;
        let kinds = [("minimal", "lowest-direct"), ("latest", "highest")];
        for (position, (cell, resolution)) in kinds.into_iter().enumerate() {
            let expected = expected.map(|versions| format!("alpha=={}", versions[position]));
            let version_in = |call: Call| {
                let (_, output) = call.spawn().finish();
                let pin = output
                    .stdout
                    .split_whitespace()
                    .find(|word| word.starts_with("alpha=="));
                (pin.map(str::to_owned), output)
            };
            let compile = format!("pip compile -n base.txt --resolution {resolution} --python");
            let (by_uv, output) = version_in(self.uv(&compile).arg(python));
            assert_eq!(by_uv, expected, "{name}: uv with {resolution}\n{output}");

            let pins = project.envgrid(&format!("-v pins {cell} --format constraints"));
            let (by_envgrid, output) = version_in(self.with_variables(pins));
            assert_eq!(by_envgrid, expected, "{name}: the {cell} cell\n{output}");
            output.assert_output_excludes(PASSWORD);
            if expected.is_none() {
                output
                    .assert_stderr_contains("is declared by `index` in uv.toml")
                    .assert_stderr_contains("UV_INDEX_CORP_PASSWORD");
                assert!(
                    project.index.requests().is_empty(),
                    "{name}: asked the public index"
                );
            }
        }
        let mut leaks = project.files_containing("..", PASSWORD);
        leaks.retain(|path| {
            !path.ends_with("uv.toml") && !path.to_str().unwrap().contains("logins")
        });
        assert!(leaks.is_empty(), "{name}: {leaks:#?}");
    }
}

fn open_index() -> Index {
    let index = Index::new();
    index.releases("alpha", &["2.0", "3.0"]);
    index
}

fn guarded_index(refusal: u16) -> Index {
    open_index()
        .with_login(&format!("ada:{PASSWORD}"))
        .refusing_with(refusal)
}

type Row<'a> = (&'static str, &'a Index, &'a dyn Fn(Setup) -> Setup, Outcome);

fn check_all(rows: &[Row<'_>]) {
    for (name, index, change, expected) in rows {
        change(Setup::new(index)).check(name, *expected);
    }
}

#[test]
fn a_login_is_found_wherever_uv_finds_it() {
    need!(Project::runnable());
    let (guarded, hiding) = (&guarded_index(401), &guarded_index(404));
    let keyring = |it: Setup| it.keyring().setting("keyring-provider = 'subprocess'");
    let user = |it: Setup| it.env("UV_INDEX_CORP_USERNAME", "ada");
    #[rustfmt::skip]
    check_all(&[
        ("variables", guarded, &|it| user(it).env("UV_INDEX_CORP_PASSWORD", PASSWORD), PRIVATE),
        ("netrc after 404", hiding, &|it| it.netrc("ada"), PRIVATE),
        ("netrc for a named user", guarded, &|it| it.with_user("ada").netrc("ada"), PRIVATE),
        ("netrc for another user", guarded, &|it| it.with_user("bob").netrc("ada"), REFUSED),
        ("uv auth", guarded, &Setup::logged_in_with_uv, PRIVATE),
        ("keyring", guarded, &|it| keyring(it.with_user("ada")), PRIVATE),
        ("keyring by variable", hiding, &|it| user(it.keyring()).env("UV_KEYRING_PROVIDER", "subprocess"), PRIVATE),
        ("keyring without a user", guarded, &keyring, REFUSED),
        ("keyring that gives the user", guarded, &|it| keyring(it).keys("authenticate = 'always'"), PRIVATE),
        ("keyring that is off", guarded, &|it| user(it.keyring()), REFUSED),
        ("never", guarded, &|it| it.netrc("ada").keys("authenticate = 'never'"), REFUSED),
    ]);
}

#[test]
fn the_next_index_is_asked_only_when_uv_asks_it() {
    need!(Project::runnable());
    let (open, forbidding, hiding) = (&open_index(), &guarded_index(403), &guarded_index(404));
    let best = |it: Setup| it.setting("index-strategy = 'unsafe-best-match'");
    #[rustfmt::skip]
    check_all(&[
        ("403", forbidding, &|it| it, REFUSED),
        ("ignored 403", forbidding, &|it| it.keys("ignore-error-codes = [403]"), PUBLIC),
        ("404", hiding, &|it| it, PUBLIC),
        ("404 and always", hiding, &|it| it.keys("authenticate = 'always'"), REFUSED),
        ("best match", open, &best, PUBLIC),
        ("best match and 403", forbidding, &best, PUBLIC),
        ("the variable wins", open, &|it| best(it).env("UV_INDEX_STRATEGY", "first-index"), PRIVATE),
        ("first match", open, &|it| it.setting("index-strategy = 'unsafe-first-match'"), PRIVATE),
    ]);
}

#[test]
fn an_index_is_reached_through_the_proxy_that_uv_uses() {
    need!(Project::runnable());
    let (open, blocked) = (&open_index(), Server::start(|_| Response::status(400)));
    let (proxy, behind) = (open.url().replace("/simple/", ""), blocked.url("/simple"));
    let broken = format!("http-proxy = '{}'", blocked.url(""));
    #[rustfmt::skip]
    check_all(&[
        ("setting", open, &|it| it.at(&behind).setting(&format!("http-proxy = '{proxy}'")), PRIVATE),
        ("variable", open, &|it| it.at(&behind).env("http_proxy", &proxy), PRIVATE),
        ("exception", open, &|it| it.setting(&broken).setting("no-proxy = ['127.0.0.1']"), PRIVATE),
    ]);
}

/// A TLS server in front of an index.
struct Tls {
    child: Child,
    url: String,
}

impl Tls {
    fn start(index: &Index, certificates: &Project, client_certificate: &str) -> Self {
        let port = url::Url::parse(&index.url()).unwrap().port().unwrap();
        let mut child = Command::new(&tools::python().unwrap().executable)
            .args([
                "-I",
                "-c",
                include_str!("support/tls.py"),
                &port.to_string(),
            ])
            .arg(certificates.path(""))
            .arg(client_certificate)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let url = format!(
            "https://127.0.0.1:{}/simple",
            lines.next().unwrap().unwrap()
        );
        Self { child, url }
    }
}

impl Drop for Tls {
    fn drop(&mut self) {
        // Waiting closes the script's stdin, which ends it.
        self.child.wait().unwrap();
    }
}

#[test]
fn an_index_is_reached_with_the_certificates_that_uv_uses() {
    let certificates = need!(Project::runnable());
    let openssl = need!(tools::program("openssl"));
    certificates.write("trusted/README", "This is no certificate.");
    for arguments in [
        "-subj /CN=authority -keyout authority.key -out trusted/authority.pem",
        "-subj /CN=leaf -keyout leaf.key -out leaf.pem -CA trusted/authority.pem \
         -CAkey authority.key -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=IP:127.0.0.1 -addext extendedKeyUsage=serverAuth,clientAuth",
    ] {
        let request = format!("req -x509 -newkey rsa:2048 -nodes {arguments}");
        certificates
            .call(openssl.clone(), &request)
            .assert_success();
    }
    certificates.append("leaf.pem", &certificates.read("leaf.key"));
    let path = |name| certificates.path(name).display().to_string();
    let (authority, leaf) = (path("trusted/authority.pem"), path("leaf.pem"));
    let open = &open_index();
    let tls = Tls::start(open, &certificates, "optional");
    let mutual = Tls::start(open, &certificates, "required");
    let trusting = |it: Setup| it.env("SSL_CERT_FILE", &authority);
    #[rustfmt::skip]
    check_all(&[
        ("file", open, &|it| trusting(it).at(&tls.url), PRIVATE),
        ("directory", open, &|it| it.at(&tls.url).env("SSL_CERT_DIR", &path("trusted")), PRIVATE),
        ("client", open, &|it| trusting(it).at(&mutual.url).env("SSL_CLIENT_CERT", &leaf), PRIVATE),
        ("insecure", open, &|it| it.at(&tls.url).setting("allow-insecure-host = ['127.0.0.1']"), PRIVATE),
    ]);

    let project = Project::new();
    project.minimal("alpha>=1");
    let pins = || project.envgrid("pins").env("UV_DEFAULT_INDEX", &mutual.url);
    pins()
        .env("UV_INSECURE_HOST", "localhost")
        .assert_exit_code(3)
        .assert_stderr_contains("certificate");
    let with_pips = pins()
        .env("PIP_CERT", &authority)
        .env("PIP_CLIENT_CERT", &leaf);
    with_pips.assert_success().assert_stderr_contains("2.0");
}

#[test]
fn a_refusal_names_the_place_that_declares_the_index() {
    need!(Project::runnable());
    let guarded = guarded_index(401);
    let url = guarded.url().replace("://", "://ada:the-wrong-password@");
    let wheel = url.replace("simple/", "files/alpha-2.0-py3-none-any.whl");
    #[rustfmt::skip]
    let rows = [
        ("pyproject.toml", format!("[tool.uv]\nextra-index-url = ['{url}']"), "`tool.uv.extra-index-url` in pyproject.toml"),
        ("base.txt", format!("alpha>=1\n--index-url {url}"), "the option at base.txt:2"),
        ("base.txt", format!("alpha @ {wheel}"), "the requirement at base.txt:1"),
        ("envgrid.toml", format!("deps.runtime = ['alpha']\ndeps.index = [{{ url = '{url}' }}]"), "`deps.index` at envgrid.toml:2"),
        ("pip.conf", format!("[global]\nfind-links = {url}"), "`find-links` in pip.conf"),
    ];
    for (file, text, place) in rows {
        let project = Setup::new(&guarded).project;
        project.write(file, &text);
        let pins = project.envgrid("pins").env("PIP_CONFIG_FILE", "pip.conf");
        pins.assert_exit_code(3)
            .assert_stderr_contains(place)
            .assert_output_excludes("the-wrong-password");
    }
    let project = Setup::new(&guarded).project;
    project.tests("import alpha");
    let run = project.envgrid("run").env("UV_INDEX", &url);
    run.assert_exit_code(3)
        .assert_stderr_contains("the variable UV_INDEX");
    assert!(
        project
            .files_containing("..", "the-wrong-password")
            .is_empty()
    );
}

#[test]
fn the_keys_of_an_index_reach_uv_and_outdate_what_was_resolved_before() {
    need!(Project::runnable());
    let open = open_index();
    let project = Setup::new(&open).project;
    project.write("uv.toml", &format!("[[index]]\nurl = '{}'", open.url()));
    project.envgrid("lock latest").assert_success();
    let key = || project.envgrid("key latest").assert_success().stdout;
    let old_key = key();

    open.publish(crate::support::Package::new("alpha", "4.0").uploaded("2026-03-17"));
    project.append("uv.toml", "exclude-newer = false");
    project
        .envgrid("pins latest")
        .assert_success()
        .assert_stdout_contains("4.0")
        .assert_stderr_contains("replaces the snapshot");
    project.envgrid("lock latest --check").assert_exit_code(1);
    assert_ne!(key(), old_key);

    project.append("uv.toml", "authenticate = 'sometimes'");
    project
        .envgrid("pins latest")
        .assert_exit_code(2)
        .assert_stderr_contains("`index` in uv.toml")
        .assert_stderr_contains("authenticate");
}

#[test]
fn an_index_hides_a_later_one_of_its_name_and_an_explicit_default_hides_the_public_one() {
    need!(Project::runnable());
    let (open, guarded) = (open_index(), guarded_index(401));
    let setup = Setup::new(&guarded).env("UV_INDEX", &format!("corp={}", open.url()));
    setup.check("same name", PRIVATE);

    let project = Setup::new(&open).project;
    let index = format!("[[index]]\nname = 'corp'\nurl = '{}'", open.url());
    project.write(
        "uv.toml",
        &format!("{index}\ndefault = true\nexplicit = true"),
    );
    project
        .envgrid("pins")
        .without_env("UV_DEFAULT_INDEX")
        .assert_exit_code(3);
    assert!(project.index.requests().is_empty());
}

#[test]
fn the_choice_of_certificate_stores_reaches_uv() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0"]);
    project.manifest("deps.runtime = ['alpha']");
    // uv refuses an unknown store, which shows that it got the setting.
    project
        .envgrid("pins")
        .env("UV_TLS_CA_STORE", "unknown-store")
        .assert_exit_code(3)
        .assert_stderr_contains("unknown-store");
    project.write("uv.toml", "tls-ca-store = 'unknown-store'");
    project
        .envgrid("pins")
        .assert_exit_code(3)
        .assert_stderr_contains("unknown-store");
}
