//! Decides which jobs of a project run when none is named.

use crate::import::job_matrix::JobMatrix;
use crate::job::actions::RELEASES;
use crate::job::purpose::{self, Purpose};
use crate::job::{Job, flatten_steps};

const RELEASE_WORDS: [&str; 3] = ["deploy", "publish", "release"];
const RELEASE_COMMANDS: [&str; 4] = [" publish", "twine upload", "gh release", "gh-deploy"];
const PYTHON_WORDS: [&str; 11] = [
    "conda", "hatch", "mamba", "nox", "pdm", "pip", "pixi", "poetry", "py", "tox", "uv",
];

/// What a job is for. The jobs of the best role that a project has run by default.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobRole {
    Test,
    /// A job with tests that neither a push nor a pull request starts.
    OccasionalTest,
    Other,
    Release,
}

pub fn classify_job(matrix: &JobMatrix) -> JobRole {
    let name = matrix.name.to_lowercase();
    let job = matrix.rows.first().map(|row| &row.job);
    let steps = job.map_or_default(|job| flatten_steps(&job.steps));
    let commands = Vec::from_iter(
        steps
            .iter()
            .map(|step| step.describe_command().to_lowercase()),
    );
    let mut purposes = steps
        .iter()
        .zip(&commands)
        .map(|(step, command)| purpose::classify_step(&step.name, command));
    let has_test_step = purposes.any(|purpose| purpose == Purpose::Test);
    let mentions = |parts: &[&str]| {
        commands
            .iter()
            .any(|command| parts.iter().any(|part| command.contains(part)))
    };
    let publishes = |job: &Job| {
        RELEASES.iter().any(|action| job.uses_action(action)) || mentions(&RELEASE_COMMANDS)
    };
    let has_test_name =
        name.contains("test") && !name.contains("latest") || name.matches("test").count() > 1;
    if matrix.is_release
        || RELEASE_WORDS.iter().any(|word| name.contains(word)) && !(has_test_name && has_test_step)
        || !has_test_step && job.is_some_and(publishes)
    {
        return JobRole::Release;
    }
    // A job that cannot be read has no steps, and only its name says what it is for.
    let has_tests =
        has_test_step || has_test_name && job.is_none_or(|job| job.uses_action("actions/checkout"));
    let is_about_python =
        job.is_none() || mentions(&PYTHON_WORDS) || mentions(&["make ", "scripts/"]);
    // A job that calls envgrid would start itself again.
    let calls_envgrid = mentions(&["envgrid "]);
    match (
        has_tests && is_about_python && !calls_envgrid,
        matrix.is_triggered,
    ) {
        (true, true) => JobRole::Test,
        (true, false) => JobRole::OccasionalTest,
        (false, _) => JobRole::Other,
    }
}
