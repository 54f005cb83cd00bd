//! Tests packages whose contents change while their names and versions stay the same.

use std::fs;

use crate::support::{Index, Package, Project, Response, Server, need, tools};

const NEXT_MONTH: &str = "2026-04-18T12:00:00Z";

/// Returns `alpha` 1.0, which prints `word` and requires the package of that name. All words have
/// the same length, so that the size of a file does not give a change away.
fn alpha(word: &str) -> Package {
    let package = Package::new("alpha", "1.0").requires(word);
    package.on_import(&format!("import {word}\nprint('alpha says', '{word}')"))
}

/// Publishes `alpha` three times, and checks that `--refresh` and a new period each test the new
/// file with its new dependencies.
fn follows_changes(project: &mut Project, deps: &str, publish: impl Fn(&Project, &str)) {
    for word in ["one", "two", "six"] {
        project.index.releases(word, &["1.0"]);
    }
    project.manifest(deps).tests("import alpha");
    for (word, command, now) in [
        ("one", "run", project.now),
        ("two", "run --refresh", project.now),
        ("six", "run", NEXT_MONTH),
    ] {
        publish(project, word);
        project.now = now;
        project
            .envgrid(command)
            .assert_success()
            .assert_stderr_contains(&format!("alpha says {word}"));
    }
}

#[test]
fn a_wheel_on_an_index() {
    follows_changes(
        &mut need!(Project::runnable()),
        "deps.runtime = ['alpha']",
        |project, word| {
            project.index.republish(alpha(word));
        },
    );
}

#[test]
fn an_sdist_on_an_index() {
    follows_changes(
        &mut need!(Project::runnable()),
        "deps.runtime = ['alpha']",
        |project, word| {
            project.index.republish(alpha(word).on_build("pass"));
        },
    );
}

#[test]
fn a_wheel_at_a_direct_url() {
    let mut project = need!(Project::runnable());
    let url = project
        .index
        .url()
        .replace("simple/", "files/alpha-1.0-py3-none-any.whl");
    follows_changes(
        &mut project,
        &format!("deps.runtime = ['alpha @ {url}']"),
        |project, word| {
            project.index.republish(alpha(word));
        },
    );
}

#[test]
fn a_wheel_on_a_flat_page_without_hashes() {
    const WHEEL: &str = "alpha-1.0-py3-none-any.whl";
    let mut project = need!(Project::runnable());
    let file = project.path("../served").join(WHEEL);
    let server = Server::start(move |request| match request.path.ends_with(WHEEL) {
        true => Response::ok("application/octet-stream", fs::read(&file).unwrap()),
        false => Response::ok("text/html", format!("<a href='/links/{WHEEL}'>{WHEEL}</a>")),
    });
    let url = server.url("/links");
    for deps in [
        format!("deps.runtime = ['alpha']\ndeps.index = [{{ url = '{url}', flat = true }}]"),
        format!("deps.runtime = ['alpha', '--find-links {url}']"),
    ] {
        project.now = Project::new().now;
        follows_changes(&mut project, &deps, |project, word| {
            project.wheel("../served", alpha(word));
        });
    }
}

#[test]
fn a_local_wheel() {
    for requirement in [
        "'alpha', '--find-links wheels'",
        "'alpha @ wheels/alpha-1.0-py3-none-any.whl'",
    ] {
        let deps = format!("deps.runtime = [{requirement}]");
        follows_changes(&mut need!(Project::runnable()), &deps, |project, word| {
            project.wheel("wheels", alpha(word));
        });
    }
}

#[test]
fn a_git_branch() {
    let git = need!(tools::program("git"));
    let repository = Project::new();
    repository
        .call(git.clone(), "init -b main")
        .assert_success();
    let url = url::Url::from_file_path(repository.path("")).unwrap();
    let deps = format!(
        "deps.runtime = ['alpha @ git+{}@main']",
        url.as_str().trim_end_matches('/')
    );
    follows_changes(&mut need!(Project::runnable()), &deps, |_, word| {
        repository.source(alpha(word));
        for command in [
            "add .",
            "-c user.name=A -c user.email=a@example.org commit -m change",
        ] {
            repository.call(git.clone(), command).assert_success();
        }
    });
}

#[test]
fn a_file_that_the_index_called_immutable() {
    let project = need!(Project::runnable());
    let index = Index::new().caching_files("max-age=365000000, immutable");
    project
        .manifest("deps.runtime = ['alpha']")
        .tests("import alpha");
    for word in ["one", "two"] {
        index.republish(
            Package::new("alpha", "1.0").on_import(&format!("print('alpha says {word}')")),
        );
        let run = project
            .envgrid("run --refresh")
            .env("UV_DEFAULT_INDEX", index.url());
        run.assert_success()
            .assert_stderr_contains(&format!("alpha says {word}"));
    }
}

#[test]
fn a_file_that_differs_from_the_lock_is_explained_and_raises_no_floor() {
    let project = need!(Project::runnable());
    project.index.releases("alpha", &["1.0", "2.0"]);
    project.minimal("alpha>=1").tests("import alpha");
    project.envgrid("lock").assert_success();
    project
        .index
        .republish(Package::new("alpha", "1.0").on_import("print('the new file')"));
    for directory in ["cache", "uv-cache"] {
        fs::remove_dir_all(project.outside(directory)).unwrap();
    }

    let output = project.envgrid("run").assert_exit_code(3);
    output
        .assert_stderr_contains("published again")
        .assert_stderr_contains("envgrid lock --upgrade --refresh");
    project.envgrid("lock --upgrade --refresh").assert_success();
    project
        .envgrid("run")
        .assert_success()
        .assert_stderr_contains("the new file");
}
