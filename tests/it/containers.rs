//! Tests cells and services in containers, with a real Docker.

use std::process::Command;

use crate::support::conda::online;
use crate::support::tools::{self, Missing};
use crate::support::{Call, Project, need};

/// The tests pass only outside the test image.
const TESTS: &str = "import os
print('sees', sorted({'DECLARED', 'OTHER'} & set(os.environ)))
assert 'testos' not in open('/etc/os-release').read(), 'the system is too old'";

fn project() -> Result<(Project, &'static str), Missing> {
    let project = Project::runnable()?;
    project.manifest("pass-env = ['DECLARED']").tests(TESTS);
    Ok((project, tools::image()?))
}

/// The container cannot reach the test's index, and needs no package.
fn offline(project: &Project, arguments: &str) -> Call {
    project.envgrid(arguments).env("ENVGRID_OFFLINE", "1")
}

/// Returns whether a container exists that mounts the project, or that has `marker` in its command.
fn has_container(marker: &str) -> bool {
    let format = "--format={{.Mounts}} {{.Command}}";
    let listed = Command::new("docker")
        .args(["ps", "--all", "--no-trunc", format])
        .output();
    String::from_utf8_lossy(&listed.unwrap().stdout).contains(marker)
}

#[test]
fn a_cell_that_is_red_only_in_its_image_is_replayed_there() {
    let (project, image) = need!(project());
    offline(&project, &format!("run --container={image}"))
        .env("DECLARED", "1")
        .env("OTHER", "1")
        .assert_exit_code(1)
        .assert_stderr_contains("sees ['DECLARED']")
        .assert_stderr_contains("the system is too old");
    let record = project.record("default");
    assert_eq!(record["host"]["release"], "testos-1");
    assert!(
        record["image"]["digest"]
            .as_str()
            .unwrap()
            .starts_with("sha256:")
    );
    assert!(
        project
            .read(".envgrid/default/logs/1-tests.log")
            .contains("too old")
    );
    project
        .envgrid("report")
        .assert_exit_code(1)
        .assert_output_excludes("left out");

    let replay = "replay .envgrid/default/record.json";
    need!(tools::python_version("3.12"));
    offline(&project, replay)
        .without_env("ENVGRID_PYTHON_PATH")
        .env("PYENV_ROOT", tools::pyenv_root())
        .assert_success()
        .assert_stderr_contains("pass --container");
    offline(&project, &format!("{replay} --container"))
        .assert_exit_code(2)
        .assert_stderr_contains("which the manifest does not name");
    project.set(&format!("image = '{image}'"));
    offline(&project, &format!("{replay} --container"))
        .assert_exit_code(1)
        .assert_stderr_contains("the record: failed; the replay: failed");
    assert!(!has_container(
        project.path("").to_str().unwrap().trim_end_matches('/')
    ));
}

#[test]
fn a_cell_with_an_image_runs_in_it_next_to_cells_without_one() {
    let (project, image) = need!(project());
    project.set(&format!(
        "matrix.n = [1, 2]\noverride = [{{ when.n = 2, image = '{image}' }}]"
    ));
    let records = offline(&project, "run -j 2 --json")
        .assert_exit_code(1)
        .json();
    assert_eq!(
        [&records[0]["outcome"], &records[1]["outcome"]],
        ["passed", "failed"]
    );
    offline(&project, "run n=2 --here")
        .assert_success()
        .assert_stderr_contains("not running in the cell's image");
    offline(
        &project,
        "exec n=2 -- sh -c 'cat; cat /etc/os-release; exit 9'",
    )
    .stdin("typed")
    .assert_exit_code(9)
    .assert_stdout_contains("typedID=testos");
}

#[test]
fn the_next_run_removes_the_container_of_a_killed_one() {
    let (project, image) = need!(project());
    let mount = project
        .path("")
        .to_str()
        .unwrap()
        .trim_end_matches('/')
        .to_owned();
    project.write(
        "tests.py",
        "import time; open('holding', 'w'); time.sleep(300)",
    );
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let mut run = offline(&project, &format!("run --container={image}")).spawn();
        run.wait_for_file(project.path("holding"));
        assert!(has_container(&mount));
        run.signal(signal);
        run.finish();
        std::fs::remove_file(project.path("holding")).unwrap();
        if signal == libc::SIGKILL {
            project.envgrid("exec -- true").assert_success();
        }
        assert!(!has_container(&mount));
    }
}

#[test]
fn services_run_from_images_with_no_password_on_a_command_line() {
    let (project, image) = need!(project());
    project
        .manifest(&format!(
            r#"
            service.redis.image = "{image}"
            service.web = {{ image = "{image}", container-port = 8123, run = ["python", "-m", "http.server", "8123"] }}
            "#
        ))
        .tests(
            r#"
            import os, socket, subprocess
            password = os.environ['REDIS_PASSWORD']
            def ask(name, question):
                with socket.create_connection(('127.0.0.1', int(os.environ[name]))) as server:
                    server.sendall(question.encode())
                    return server.recv(4)
            assert ask('REDIS_PORT', 'PING\r\n') == b'-NOA'
            assert ask('REDIS_PORT', 'AUTH %s\r\n' % password) == b'+OK\r'
            assert ask('ENVGRID_SERVICE_WEB_PORT', 'GET / HTTP/1.0\r\n\r\n') == b'HTTP'
            assert password.encode() not in subprocess.check_output('cat /proc/*/cmdline; true', shell=True)
            "#,
        );
    project.envgrid("run").assert_success();
    let version = project.record("default")["services"]["web"].to_string();
    assert!(version.contains("sha256:"), "{version}");
    assert!(!has_container("http.server 8123"));
}

#[test]
fn a_missing_engine_or_image_says_what_to_do() {
    let (project, _) = need!(project());
    offline(&project, "run --container=absent:1")
        .assert_exit_code(3)
        .assert_stderr_contains("the image absent:1 is not on this machine");
    offline(&project, "run --container=absent:1")
        .env("ENVGRID_CONTAINER_ENGINE", "absent")
        .assert_exit_code(3)
        .assert_stderr_contains("install Docker or Podman");
    offline(&project, "run --container=absent:1")
        .env(
            "DOCKER_HOST",
            format!("unix://{}", project.path("none").display()),
        )
        .assert_exit_code(3)
        .assert_stderr_contains("start the engine");
}

#[test]
#[ignore = "slow; see scripts/check/faults"]
fn killing_a_run_leaves_no_server_container_or_data() {
    let (project, image) = need!(project());
    need!(tools::program("micromamba"));
    let marker = project.outside("cache").to_str().unwrap().to_owned();
    project.set(&format!(
        r#"
        matrix.n = [1, 2]
        [[override]]
        when.n = 1
        service.postgres = "17"
        service.redis = "7.2"
        service.web = {{ image = "{image}", container-port = 80, run = ["python", "-m", "http.server", "80", "-d", "{marker}"] }}
        [[override]]
        when.n = 2
        image = "{image}"
        "#
    ));
    project.write("tests.py", "import time; time.sleep(0.3)");
    online(&project, "run n=1").assert_success();
    let started = std::time::Instant::now();
    offline(&project, "run -j 2").assert_success();
    let (duration, mut random) = (started.elapsed(), fastrand::Rng::with_seed(1));
    for _ in 0..50 {
        let run = offline(&project, "run -j 2").spawn();
        std::thread::sleep(duration.mul_f64(random.f64()));
        run.signal(libc::SIGKILL);
        run.finish();
    }
    offline(&project, "run -j 2").assert_success();

    assert!(!has_container(&marker));
    assert_eq!(project.count_running_entries(), 0);
    let programs = std::fs::read_dir("/proc").unwrap().flatten();
    let programs = programs.filter_map(|process| process.path().join("exe").read_link().ok());
    let left = Vec::from_iter(programs.filter(|program| program.starts_with(&marker)));
    assert!(left.is_empty(), "{left:?}");
}
