//! Orders the cells that run at once, and estimates what running them at once would save.

use std::cmp::Reverse;
use std::time::Duration;

use super::history::History;
use crate::plan::Plan;
use crate::record::Record;

/// The least saving that is worth a hint, as a time and as a share of the steps' time.
const MIN_SAVING: Duration = Duration::from_secs(1);
const MIN_SHARE: f64 = 0.2;

/// Returns `plans` with the longest first, so that no core is left alone with a long cell at the end.
/// A cell of unknown length counts as long. Cells that wait for others come last, in their own order.
pub fn sort_longest_first(plans: &[Plan]) -> Vec<&Plan> {
    let mut sorted = Vec::from_iter(plans);
    sorted.sort_by_cached_key(|plan| {
        let seconds = History::read(&plan.dir).seconds;
        let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let is_independent = plan.settings.awaited().is_empty();
        Reverse(is_independent.then(|| duration.unwrap_or(Duration::MAX)))
    });
    sorted
}

/// Returns the seconds that `core_count` cores would have saved the cells of a serial run, if that is
/// worth saying. `processor_time` is what the run's child processes have used.
pub fn estimate_saving(
    records: &[Record],
    processor_time: Duration,
    core_count: usize,
) -> Option<f64> {
    let sum_steps = |record: &Record| record.steps.iter().map(|step| step.seconds).sum();
    estimate_from_durations(
        records.iter().map(sum_steps).collect(),
        processor_time,
        core_count,
    )
}

fn estimate_from_durations(
    mut durations: Vec<f64>,
    processor_time: Duration,
    core_count: usize,
) -> Option<f64> {
    durations.sort_by(|a, b| b.total_cmp(a));
    let mut loads = vec![0.0_f64; core_count];
    for seconds in &durations {
        *loads.iter_mut().min_by(|a, b| a.total_cmp(b))? += seconds;
    }
    // Steps that use several cores gain less.
    let least = processor_time.as_secs_f64() / core_count as f64;
    let total: f64 = durations.iter().sum();
    let saving = total - loads.into_iter().fold(least, f64::max);
    (saving >= MIN_SAVING.as_secs_f64() && saving >= total * MIN_SHARE).then_some(saving)
}

#[test]
fn only_idle_cores_save_time() {
    let estimate = |durations: &[f64], processor_seconds, core_count| {
        estimate_from_durations(
            durations.to_vec(),
            Duration::from_secs(processor_seconds),
            core_count,
        )
    };
    assert_eq!(estimate(&[2.0, 2.0, 4.0], 8, 2), Some(4.0));
    assert_eq!(estimate(&[2.0, 2.0, 4.0], 16, 2), None);
    assert_eq!(estimate(&[2.0, 2.0, 4.0], 8, 1), None);
    assert_eq!(estimate(&[60.0, 2.0], 62, 8), None);
    assert_eq!(estimate(&[0.2, 0.2], 0, 2), None);
}
