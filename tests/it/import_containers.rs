//! Tests that `import` carries over the services and the images of a CI job.

use crate::support::Project;

/// Imports a file, and returns the manifest from its first setting on.
fn import(name: &str, text: &str) -> String {
    let project = Project::new();
    project
        .write(name, text)
        .envgrid(&format!("import {name}"))
        .assert_success();
    project.envgrid("plan").assert_success();
    project.read("envgrid.toml")
}

#[test]
fn github() {
    insta::assert_snapshot!(import(
        "ci.yml",
        r#"
        jobs:
          test:
            runs-on: ubuntu-latest
            strategy: { matrix: { pg: ["14", "17"] } }
            services:
              postgres:
                image: postgres:${{ matrix.pg }}
                env: { POSTGRES_PASSWORD: secret, POSTGRES_DB: app }
                ports: ["5432:5432"]
                options: --health-cmd pg_isready --health-interval 10s
              cache:
                image: redis:7-alpine
                ports: [6379/tcp]
              search:
                image: opensearchproject/opensearch:2
                env: { discovery.type: single-node }
                ports: ["9201:9200"]
                options: --health-cmd "curl -f localhost:9200"
            steps:
              - run: pytest
                env:
                  CACHE: redis://localhost:${{ job.services.cache.ports['6379'] }}
        "#
    ));
}

#[test]
fn a_github_job_in_a_container() {
    insta::assert_snapshot!(import(
        "ci.yml",
        "
        jobs:
          test:
            runs-on: ubuntu-latest
            container: { image: 'debian:11' }
            services:
              db:
                image: mysql:8.4
                env: { MYSQL_ROOT_PASSWORD: top, MYSQL_USER: me, MYSQL_PASSWORD: mine }
            env: { DB_HOST: db }
            steps: [{ run: pytest }]
        "
    ));
}

#[test]
fn gitlab() {
    insta::assert_snapshot!(import(
        ".gitlab-ci.yml",
        "
        test:
          image: fedora:41
          services: ['postgres:16', { name: redis, alias: cache }, 'rabbitmq:3']
          variables:
            POSTGRES_USER: runner
            POSTGRES_HOST_AUTH_METHOD: trust
            URL: postgres://runner@postgres/runner
          script: pytest
        "
    ));
}
