//! Masks the free text of a record, so that reports can escape and shorten it.

use super::Record;
use crate::base::secret;

impl Record {
    /// Masks the secrets in the record's free text, and protects its ids from later masking.
    pub fn mask(&mut self) {
        secret::keep_whole(self.id.as_str());
        secret::keep_whole_json(&serde_json::json!(self.matrix));
        for step in &self.steps {
            secret::keep_whole(&step.name);
        }
        for (name, version) in &self.packages {
            secret::keep_whole_unless_leaked(name.as_str());
            secret::keep_whole_unless_leaked(version);
        }
        for test in &self.results {
            secret::keep_whole_unless_leaked(&test.name);
        }

        let of_tests = self.results.iter_mut().flat_map(|test| {
            let failures = test.failures.iter_mut();
            failures
                .flat_map(|failure| [&mut failure.message, &mut failure.output])
                .chain([&mut test.message])
        });
        let of_steps = self.steps.iter_mut().flat_map(|step| {
            let diagnosed = step.diagnosis.iter_mut().flat_map(|diagnosis| {
                let causes = diagnosis.causes.iter_mut();
                causes
                    .map(|cause| &mut cause.message)
                    .chain([&mut diagnosis.output])
            });
            diagnosed.chain(&mut step.reason)
        });
        of_tests
            .chain(&mut self.reason)
            .chain(of_steps)
            .chain(self.notes.iter_mut().map(|note| &mut note.message))
            .chain(self.floors.iter_mut().flat_map(|floor| &mut floor.detail))
            .for_each(secret::mask_in_place);
    }
}
