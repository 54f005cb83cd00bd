//! Tests services, with real servers from conda-forge and with a small one in Python.

use crate::support::conda::online;
use crate::support::tools::{self, Missing};
use crate::support::{Project, need, wait_until};

const WEB: &str = "python -m http.server --bind 127.0.0.1 {{ service.web.port }}";
const FETCH: &str = "import os, urllib.request
port = os.environ['ENVGRID_SERVICE_WEB_PORT']
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
fetch('http://127.0.0.1:' + port)
with open('trace', 'a') as trace: print(port, file=trace)
";

/// Creates a project whose service `web` has these keys, and whose step reaches it and runs `code`.
fn with_web(keys: &str, code: &str) -> Result<Project, Missing> {
    let project = Project::runnable()?;
    project
        .manifest(&format!("service.web = {{ {keys} }}"))
        .tests(&format!("{FETCH}{code}"));
    Ok(project)
}

#[track_caller]
fn assert_nothing_is_left(project: &Project) {
    for port in project.take_trace() {
        let address = format!("127.0.0.1:{port}");
        assert!(wait_until(
            || std::net::TcpStream::connect(&address).is_err()
        ));
    }
    assert_eq!(project.count_running_entries(), 0);
}

#[test]
fn postgres_and_redis_serve_two_cells_at_once_with_their_own_data_and_passwords() {
    let project = need!(Project::runnable());
    need!(tools::program("micromamba"));
    project.manifest(
        r#"
        matrix = { postgres = ["17"], n = [1, 2] }
        service = { postgres = true, redis = "7.2" }
        [[step]]
        name = "tests"
        run = '''
        psql "$DATABASE_URL" -c "create table t (n int)"
        if PGPASSWORD=wrong psql -c "select 1"; then exit 1; fi
        test "$(redis-cli -p {{ service.redis.port }} -a "$REDIS_PASSWORD" --no-auth-warning incr n)" = 1
        test "$(redis-cli -u "$REDIS_URL" --no-auth-warning get n)" = 1
        redis-cli -p "$REDIS_PORT" get n | grep NOAUTH
        echo "the password is $PGPASSWORD"
        echo "$PGPORT" >> trace; echo "$REDIS_PORT" >> trace; echo "$PGPASSWORD" > password
        touch "ready-{{ matrix.n }}"; until [ -e ready-1 ] && [ -e ready-2 ]; do sleep 0.05; done
        '''
        "#,
    );
    let output = online(&project, "run -j 2 --json").assert_success();
    output.assert_stderr_contains("the password is ****");
    let versions = &output.json()[0]["services"];
    assert!(versions["postgres"].as_str().unwrap().starts_with("17."));
    assert!(versions["redis"].as_str().unwrap().starts_with("7.2."));
    let password = project.read("password");
    assert!(
        project
            .files_containing(".envgrid", password.trim())
            .is_empty()
    );
    let logs = project.files_containing(".envgrid", "ready to accept connections");
    assert_eq!(logs.len(), 2, "{logs:?}");
    assert_nothing_is_left(&project);

    project.manifest(
        r#"service.db = { server = "postgres", version = "17", user = "a'b", password = "p\"'@ ", database = "c d", env.POSTGRES_INITDB_ARGS = "--encoding=LATIN1 --locale=C" }"#,
    );
    online(&project, "exec -- sh -c")
        .arg(r#"psql "$DATABASE_URL" -Atc "select user, current_database(), getdatabaseencoding()"; exit 7"#)
        .assert_exit_code(7)
        .assert_stdout_contains("a'b|c d|LATIN1");
    assert_nothing_is_left(&project);
}

#[test]
fn a_service_that_exits_or_never_gets_ready_is_an_error_with_its_log() {
    for (keys, problem) in [
        (
            "run = 'echo no disk; exit 4'",
            "ended (exit code 4) before it was ready",
        ),
        (
            "run = 'echo no disk; sleep 300', timeout = '1s'",
            "was not ready after",
        ),
    ] {
        let project = need!(with_web(keys, ""));
        project
            .envgrid("run")
            .assert_exit_code(3)
            .assert_stderr_contains(problem)
            .assert_stderr_contains("no disk");
        assert_nothing_is_left(&project);
    }
}

#[test]
fn a_service_that_dies_fails_the_cell_although_the_step_passes() {
    let project = need!(with_web(
        &format!("run = 'echo $$ > pid; exec {WEB}'"),
        "import time; pid = int(open('pid').read()); os.kill(pid, 9); time.sleep(1)"
    ));
    project.envgrid("run").assert_exit_code(1);
    let reason = project.record("default")["reason"].to_string();
    assert!(
        reason.contains("the service web ended (killed by signal 9)"),
        "{reason}"
    );
}

#[test]
fn cells_take_turns_at_a_fixed_port_and_a_taken_one_is_an_error() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let project = need!(with_web(&format!("run = '{WEB}', port = {port}"), ""));
    project.set("matrix.n = [1, 2, 3]");
    project
        .envgrid("run")
        .assert_exit_code(3)
        .assert_stderr_contains(&format!("another program is listening on port {port}"));
    drop(listener);
    project.envgrid("run -j 3").assert_success();
    assert_eq!(project.take_trace(), [(); 3].map(|()| port.to_string()));
}

#[test]
fn services_stop_after_a_timeout_and_after_any_signal() {
    let hang = "import time; open('holding', 'w'); time.sleep(300)";
    let project = need!(with_web(&format!("run = '{WEB} & wait'"), hang));
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let mut run = project.envgrid("run").spawn();
        run.wait_for_file(project.path("holding"));
        run.signal(signal);
        run.finish();
        std::fs::remove_file(project.path("holding")).unwrap();
        if signal == libc::SIGKILL {
            project.envgrid("exec -- true").assert_success();
        }
        assert_nothing_is_left(&project);
    }
    project.set("matrix.timeout = ['1s']");
    project.envgrid("run").assert_exit_code(1);
    assert_nothing_is_left(&project);
}

#[test]
fn searches_and_replays_get_their_services_and_env_says_that_it_does_not() {
    let project = need!(with_web(
        &format!("run = '{WEB}', ready = 'python tests.py probe'"),
        "import sys, alpha; assert sys.argv[1:] or alpha.__version__ >= '2' and os.environ['URL']"
    ));
    project.index.releases("alpha", &["1.0", "2.0"]);
    project.set("matrix.requires = ['minimal']\ndeps.runtime = ['alpha>=1.0']\nenv.URL = '{{ service.web.url }}'");
    project
        .envgrid("floors --find --write")
        .assert_success()
        .assert_stderr_contains("alpha>=2.0");
    project.envgrid("run").assert_success();
    project
        .envgrid("replay .envgrid/minimal/record.json")
        .assert_success();
    project
        .envgrid("env")
        .assert_success()
        .assert_stderr_contains("starts no services")
        .assert_output_excludes("URL=");
    assert_nothing_is_left(&project);
}

#[test]
fn mistakes_in_a_service_are_explained() {
    for (line, message) in [
        (
            "service.postgre = '17'",
            "is not a server that envgrid knows",
        ),
        (
            "service.postgres = '17 --x'",
            "is not a version of postgres",
        ),
        ("service.postgres = 17.1", "a version in quotes"),
        ("service.a.image = 'a'", "no `container-port`"),
        (
            "service.redis.image = '--privileged'",
            "is not the name of an image",
        ),
        (
            "service = { redis.port = 1, valkey.port = 1 }",
            "the same port as `redis`",
        ),
        ("env.A = '{{ service.db.port }}'", "has no service `db`"),
        ("env.A = '{{ service.db.prot }}'", "one of: host, port"),
    ] {
        Project::new()
            .manifest(line)
            .envgrid("plan")
            .assert_exit_code(2)
            .assert_stderr_contains(message);
    }
}

#[test]
fn a_runner_that_has_only_conda_gets_micromamba_from_it() {
    let project = need!(Project::runnable());
    let micromamba = need!(tools::program("micromamba"));
    project.manifest(r#"service.redis = "7.2""#);
    // micromamba takes the same options as conda, and is much quicker to get.
    let conda = format!(
        "#!/bin/sh\necho called >> '{}'\nexec '{}' \"$@\"",
        project.path("calls").display(),
        micromamba.display()
    );
    project.script("conda/bin/conda", &conda);
    let ping = || {
        online(&project, "exec -- /bin/sh -c")
            .arg(r#"redis-cli -u "$REDIS_URL" ping"#)
            .without_env("ENVGRID_MICROMAMBA")
            .env("PATH", project.path("empty"))
    };
    ping()
        .assert_exit_code(3)
        .assert_stderr_contains("need micromamba");
    ping()
        .env("CONDA", project.path("conda"))
        .assert_success()
        .assert_stdout_contains("PONG");
    assert_eq!(project.read("calls"), "called\n");

    let note = "need micromamba or conda";
    project
        .envgrid("ci generate gitlab")
        .assert_success()
        .assert_stderr_contains(note);
    project
        .envgrid("ci generate github")
        .assert_success()
        .assert_output_excludes(note);
}

#[test]
fn passwords_are_private_and_the_callers_client_settings_do_not_redirect_a_step() {
    let project = need!(Project::runnable());
    need!(tools::program("micromamba"));
    project.manifest(
        r#"
        service = { postgres = "17", redis = "7.2" }
        [[step]]
        name = "tests"
        run = '''
        ls -l {{ service.postgres.dir }}/../login.sql {{ service.redis.dir }}/server.conf | cut -c 1-10 > trace
        psql -c "create table t (n int)"
        test -z "$REDISCLI_AUTH"
        test "$PGP_HOME" = kept
        '''
        "#,
    );
    online(&project, "run")
        .env("PGSERVICE", "undefined")
        .env("PGSSLMODE", "require")
        .env("PGOPTIONS", "-c default_transaction_read_only=on")
        .env("REDISCLI_AUTH", "for-another-server")
        .env("PGP_HOME", "kept")
        .assert_success();
    assert_eq!(project.take_trace(), ["-rw-------"; 2]);
}
