//! What the reader of a CI file returns for one job.

use std::path::Path;

use super::draft::{Row, Setting};
use crate::base::diagnostic::{Result, Span};
use crate::base::host::Platform;
use crate::job::{Job, TextMap};
use crate::manifest::matrix::Value;
use crate::manifest::matrix::expand::Matrix;

/// Runs a job, and returns its outputs.
pub type RunJob<'a> = &'a dyn Fn(&Job) -> Result<TextMap>;

#[derive(Clone, Copy)]
pub struct ReadOptions<'a> {
    /// The directory to which the paths of local actions and workflows are relative.
    pub root: &'a Path,
    pub platform: Platform,
    /// Without this, a matrix that another job computes is left [`JobMatrix::is_pending`].
    pub run_job: Option<RunJob<'a>>,
}

#[derive(Debug)]
pub struct JobMatrix {
    pub name: String,
    pub span: Span,
    pub rows: Vec<JobRow>,
    /// The matrix as it was written.
    pub written: Option<Matrix<Value>>,
    /// Whether a push to a branch or a pull request can start the job.
    pub is_triggered: bool,
    /// Whether the file itself says that the job releases or deploys.
    pub is_release: bool,
    /// Whether another job must run to give the rows. There is then one, without values.
    pub is_pending: bool,
    /// Messages about what a manifest would not have.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct JobRow {
    /// The row's values, under the provider's keys.
    pub values: Row,
    /// The cell's keys that the job gives outside its matrix, such as `os`, `python` and `timeout`.
    pub keys: Row,
    pub settings: Vec<Setting>,
    pub job: Job,
}

impl JobMatrix {
    pub fn new(name: &str, span: &Span, rows: Vec<JobRow>) -> Self {
        Self {
            name: name.to_owned(),
            span: span.clone(),
            rows,
            written: None,
            is_triggered: true,
            is_release: false,
            is_pending: false,
            warnings: Vec::new(),
        }
    }
}
