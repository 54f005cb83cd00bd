//! The compiler, and the headers that it read, are inputs of a build.

use std::fs;

use super::call_builds;
use crate::support::tools::{self, Missing};
use crate::support::{Package, Project, need};

/// Returns a project whose build runs `code`, and whose `core.c` includes a header from `../include`.
fn create_project(code: &str) -> Result<Project, Missing> {
    let project = Project::runnable()?;
    tools::program("cc")?;
    project.source(Package::new("app", "1.0").on_build(code));
    project.manifest("").write("core.c", "#include <library.h>");
    project
        .write("../include/library.h", "int first;")
        .write("../include/unused.h", "");
    Ok(project)
}

#[test]
fn a_header_outside_the_checkout_counts_however_the_compiler_is_started() {
    for code in [
        "import os; assert os.system('cc -c core.c') == 0",
        // CMake asks for dependency files, and scikit-build-core removes the directory with them.
        "import subprocess, tempfile
with tempfile.TemporaryDirectory() as directory:
    subprocess.check_call(['cc', '-MD', '-c', 'core.c', '-o', directory + '/core.o'])",
    ] {
        let project = need!(create_project(code));
        let sync = || {
            project
                .envgrid("sync")
                .env("C_INCLUDE_PATH", project.outside("include"))
        };
        assert!(call_builds(sync()));
        project.write("../include/unused.h", "int other;");
        assert!(!call_builds(sync()));
        project.write("../include/library.h", "int other;");
        sync()
            .assert_success()
            .assert_stderr_contains("library.h changed");
        assert!(!call_builds(sync()));
    }
}

#[test]
fn a_compiler_counts_behind_a_link_and_behind_a_launcher() {
    let project = need!(create_project(
        "import os; assert os.system(os.environ['CXX']) == 0"
    ));
    project.script("../bin/ccache", "#!/bin/sh\nexec \"$@\"");
    project.set("project.build-env.BUILD = '{{ cell.build }}'");
    let link = project.outside("bin/compiler");
    let command = format!(
        "{} {}",
        project.outside("bin/ccache").display(),
        link.display()
    );
    let sync = || project.envgrid("sync").env("CXX", &command);
    for name in ["../bin/version-1", "../bin/version-2"] {
        let compiler = project.script(name, "#!/bin/sh\ntrue");
        fs::remove_file(&link).ok();
        std::os::unix::fs::symlink(compiler, &link).unwrap();
        assert!(call_builds(sync()), "{name}");
        assert!(!call_builds(sync()), "{name}");
    }

    // An incremental build would keep the objects of the old compiler.
    project.write(".envgrid/default/build/core.o", "");
    project.script("../bin/version-2", "#!/bin/sh\nexit 0");
    assert!(call_builds(sync()));
    assert!(!project.path(".envgrid/default/build/core.o").exists());
}
