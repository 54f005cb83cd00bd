//! Tests that a second run of a job reuses its environment, and never a stale one.

use super::{create_package, write_job};
use crate::support::need;

#[test]
fn the_leading_steps_run_again_only_if_an_input_or_the_environment_changed() {
    let project = need!(create_package(
        "not os.path.exists('leftover'); open('leftover', 'w')"
    ));
    write_job(
        &project,
        "- run: pip install . pytest && echo install >> $TRACE\n- run: pytest",
    );
    let assert_trace = |arguments: &str, expected: &[&str]| {
        project.envgrid(arguments).assert_success();
        assert_eq!(project.take_trace(), expected, "{arguments}");
    };
    assert_trace("run", &["install", "2.0"]);
    assert_trace("run", &["2.0"]);
    project.append("pyproject.toml", "# An edit.");
    assert_trace("run", &["install", "2.0"]);
    let damage = "exec test -- python -c \"import alpha; open(alpha.__file__, 'w')\"";
    assert_trace(damage, &[]);
    assert_trace("run", &["install", "2.0"]);
}
