//! Changes the version bounds in the user's files, and leaves all other text unchanged.

mod addition;
mod bound;
mod poetry;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use self::bound::RequirementText;
use super::requirements::DeclaredRequirement;
use crate::base::diagnostic::{Error, Result, Span};
use crate::base::encoding::Encoding;
use crate::base::{durable, paths, text};
use crate::python::{Name, Version};

/// A change to make at one requirement.
#[derive(Debug, Clone)]
pub enum Change {
    /// Gives the requirement this lower bound.
    Floor(Version),
    /// Adds clauses such as `!=2.0` to the requirement.
    Restrict(String),
    /// Adds a requirement for another package, with this range, to the same list.
    Add(Name, String),
}

/// A change to the text of one requirement.
#[derive(Debug, Clone)]
pub struct Edit {
    pub origin: Span,
    /// The text from the name to the end of the range. It is empty for a new requirement.
    pub before: String,
    pub after: String,
}

/// A change that cannot be made safely.
#[derive(Debug, Clone)]
pub struct Refusal {
    pub origin: Span,
    pub error: Error,
    /// The requirement that the user should write.
    pub line: String,
}

/// The changes to some files, which have not been written yet.
#[derive(Default)]
pub struct Rewrite {
    pub edits: Vec<Edit>,
    pub refusals: Vec<Refusal>,
    files: BTreeMap<PathBuf, FileChanges>,
}

struct FileChanges {
    encoding: Encoding,
    old: String,
    /// The replacements, by the start and the end of the text that they replace.
    replacements: BTreeMap<(usize, usize), String>,
}

/// The new text for a part of a file, and how to show the change.
struct Replacement {
    range: Range<usize>,
    text: String,
    before: String,
    after: String,
}

/// All the changes to the range of one requirement.
#[derive(Default)]
struct NewRange<'a> {
    floor: Option<&'a Version>,
    clauses: Vec<&'a str>,
}

impl Rewrite {
    /// Works out the changes. A requirement that gets two floors gets the higher one, and one that
    /// is already right is not edited.
    pub fn new(changes: &[(&DeclaredRequirement, Change)]) -> Self {
        let mut rewrite = Self::default();
        let mut ranges = BTreeMap::<_, (&DeclaredRequirement, NewRange<'_>)>::new();
        for (declared, change) in changes {
            let Span { source, range, .. } = &declared.origin;
            let specifier = declared.requirement.specifier.to_string();
            let key = (&source.path, range.start, declared.name(), specifier);
            let (_, new) = ranges.entry(key).or_insert((declared, NewRange::default()));
            match change {
                Change::Floor(version) => new.floor = new.floor.max(Some(version)),
                Change::Restrict(clauses) if !new.clauses.contains(&clauses.as_str()) => {
                    new.clauses.push(clauses);
                }
                Change::Restrict(_) => {}
                Change::Add(name, range) => {
                    let line = format!("{name}{range}");
                    rewrite.add(declared, addition::beside(declared, name, range), line);
                }
            }
        }
        for (declared, new) in ranges.into_values() {
            if new.floor.is_some() || !new.clauses.is_empty() {
                rewrite.add(declared, new.replace(declared), new.standard_line(declared));
            }
        }
        rewrite
    }

    fn add(
        &mut self,
        declared: &DeclaredRequirement,
        replacement: Result<Replacement>,
        line: String,
    ) {
        let origin = declared.origin.clone();
        let ((path, encoding), replacement) =
            match unchanged_file(&origin).and_then(|file| Ok((file, replacement?))) {
                Ok(found) => found,
                Err(error) => {
                    return self.refusals.push(Refusal {
                        origin,
                        error,
                        line,
                    });
                }
            };
        let Replacement {
            range,
            text,
            before,
            after,
        } = replacement;
        if before == after {
            return;
        }
        let file = self.files.entry(path).or_insert_with(|| FileChanges {
            encoding,
            old: origin.source.text.clone(),
            replacements: BTreeMap::new(),
        });
        // Several additions can share a place, but the same text must not be replaced twice.
        let known = file
            .replacements
            .entry((range.start, range.end))
            .or_default();
        if known.is_empty() || range.is_empty() && !known.contains(&text) {
            *known += &text;
            self.edits.push(Edit {
                origin,
                before,
                after,
            });
        }
    }

    /// Writes the files. Each one is replaced in a single step.
    pub fn write(&self) -> Result<()> {
        for (path, file) in &self.files {
            durable::write(path, file.encoding.encode(&file.new_text()))?;
        }
        Ok(())
    }

    /// Returns the changes as a patch for `git apply`, with paths relative to `repository`. Also
    /// returns the files that a patch cannot change, because they are in UTF-16.
    pub fn patch(&self, repository: &Path) -> (String, Vec<String>) {
        let (mut patch, mut left_out) = (String::new(), Vec::new());
        for (path, file) in &self.files {
            let name = paths::relative(path, repository);
            let as_saved = |text: &str| String::from_utf8(file.encoding.encode(text));
            let (Ok(old), Ok(new)) = (as_saved(&file.old), as_saved(&file.new_text())) else {
                left_out.push(name);
                continue;
            };
            let diff = similar::TextDiff::from_lines(&old, &new);
            patch += &diff
                .unified_diff()
                .header(&format!("a/{name}"), &format!("b/{name}"))
                .to_string();
        }
        (patch, left_out)
    }
}

impl FileChanges {
    fn new_text(&self) -> String {
        let (mut new, mut copied) = (String::new(), 0);
        for (&(start, end), text) in &self.replacements {
            new.extend([&self.old[copied..start.max(copied)], text]);
            copied = end.max(copied);
        }
        new + &self.old[copied..]
    }
}

impl NewRange<'_> {
    fn replace(&self, declared: &DeclaredRequirement) -> Result<Replacement> {
        if let Some(entry) = poetry::Entry::find(declared) {
            return entry.replace(self.floor, &self.clauses);
        }
        let written = RequirementText::find(declared)?;
        let before = declared.origin.source.text[written.range.clone()].to_owned();
        let mut after = match self.floor {
            Some(floor) => written.with_floor(floor)?,
            None => before.clone(),
        };
        for clauses in &self.clauses {
            let comma = match (after.contains(", "), after.contains(['<', '>', '='])) {
                (true, _) => ", ",
                (_, true) => ",",
                _ => "",
            };
            after = format!("{after}{comma}{clauses}");
        }
        Ok(Replacement {
            range: written.range,
            text: after.clone(),
            before,
            after,
        })
    }

    /// Returns the changed requirement in the standard syntax. Bounds that rule out the new floor
    /// are left out.
    fn standard_line(&self, declared: &DeclaredRequirement) -> String {
        let mut requirement = declared.requirement.clone();
        let mut old = requirement.specifier.clone();
        if let Some(floor) = self.floor {
            old = Some(old.without_floor())
                .filter(|rest| rest.contains(floor))
                .unwrap_or_default();
        }
        let floor = self.floor.map(|floor| format!(">={floor}"));
        let clauses = floor
            .into_iter()
            .chain([old.to_string(), self.clauses.join(",")]);
        let range = text::join(clauses.filter(|clause| !clause.is_empty()), ",");
        requirement.specifier = range.parse().unwrap_or(old);
        requirement.to_string()
    }
}

fn cannot_change(declared: &DeclaredRequirement, why: &str) -> Error {
    let message = format!("cannot change `{}`: {why}", declared.requirement);
    declared.origin.error(message)
}

/// Returns the canonical path and the encoding of the file that contains `origin`. Fails if the
/// file has changed since it was read.
fn unchanged_file(origin: &Span) -> Result<(PathBuf, Encoding)> {
    let source = &origin.source;
    if source.path.as_os_str().is_empty() {
        return Err(origin.error(format!(
            "cannot change {}: it is not a file on this machine",
            source.name
        )));
    }
    Ok((
        fs_err::canonicalize(&source.path)?,
        text::encoding_for_edit(source)?,
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::deps::pip_file;
    use crate::deps::requirements::{Conditions, Role};
    use crate::python::Requirement;

    /// A temporary file that stands for one of the user's files.
    struct UserFile(tempfile::TempPath);

    impl UserFile {
        fn new(bytes: impl AsRef<[u8]>) -> Self {
            let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
            std::fs::write(&path, bytes).unwrap();
            Self(path)
        }

        /// Returns `requirement` as if it had been read from the place where the file has
        /// `snippet`.
        fn declares(&self, snippet: &str, requirement: &str) -> DeclaredRequirement {
            let source = text::read(&self.0, "file").unwrap();
            let start = source.text.find(snippet).unwrap();
            DeclaredRequirement {
                requirement: requirement.parse().unwrap(),
                unexpanded: None,
                editable: false,
                constraint: false,
                role: Role::Runtime,
                is_promoted: false,
                local: false,
                conditions: Conditions::default(),
                hashes: Vec::new(),
                origin: source.span(start..start + snippet.len()),
            }
        }

        fn bytes(&self) -> Vec<u8> {
            std::fs::read(&self.0).unwrap()
        }
    }

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    /// Writes the floors that can be written, and fails if any cannot.
    fn set_floors(floors: &[(&DeclaredRequirement, Version)]) -> Result<Vec<Edit>> {
        let change = |(declared, floor): &(_, Version)| (*declared, Change::Floor(floor.clone()));
        let mut rewrite = Rewrite::new(&Vec::from_iter(floors.iter().map(change)));
        rewrite.write()?;
        match rewrite.refusals.pop() {
            Some(refusal) => Err(refusal.error),
            None => Ok(rewrite.edits),
        }
    }

    /// Makes one change to a file in which `snippet` declares `requirement`.
    fn changed(text: &str, snippet: &str, requirement: &str, change: Change) -> String {
        let file = UserFile::new(text);
        Rewrite::new(&[(&file.declares(snippet, requirement), change)])
            .write()
            .unwrap();
        String::from_utf8(file.bytes()).unwrap()
    }

    #[test]
    fn a_poetry_range_keeps_its_style_and_its_upper_bound() {
        let file = |value: &str| format!("[tool.poetry.group.x.dependencies]\nA = {value} # a\n");
        for (before, requirement, floor, after) in [
            (r#""^1.0""#, "a>=1.0,<2.0", "1.5.1", r#""^1.5.1""#),
            ("'^0.2'", "a>=0.2,<0.3", "0.1", "'>=0.1,<0.3'"),
            ("'~1.2'", "a>=1.2,<1.3", "1.2.4", "'~1.2.4'"),
            ("'> 1, < 3'", "a>1,<3", "2", "'>= 2, < 3'"),
            ("'1.*'", "a==1.*", "1.2", "'>=1.2,<2'"),
            ("'*'", "a", "2", "'>=2'"),
            ("'^1 || ^2 || ^4'", "a>=1,<5", "2.1", "'^2.1 || ^4'"),
            (
                "{ extras = ['1'], version = '^1' }",
                "a>=1,<2",
                "1.1",
                "{ extras = ['1'], version = '^1.1' }",
            ),
            (
                "[{ version = '^1' }, { version = '^2' }]",
                "a>=2,<3",
                "2.1",
                "[{ version = '^1' }, { version = '^2.1' }]",
            ),
            ("'^1'", "a>=1,<2", "2", "'^1'"),
        ] {
            let change = Change::Floor(version(floor));
            assert_eq!(
                changed(&file(before), before, requirement, change),
                file(after)
            );
        }
    }

    #[test]
    fn a_release_is_excluded_or_a_requirement_added_in_the_style_of_the_file() {
        let exclude = || Change::Restrict("!=2".into());
        let add = || Change::Add("b".parse().unwrap(), "!=2".into());
        let poetry = |rest: &str| format!("[tool.poetry.dependencies]\na = {rest}");
        for (before, snippet, requirement, change, after) in [
            (
                "a ; os_name=='nt'",
                "a ",
                "a",
                exclude(),
                "a!=2 ; os_name=='nt'",
            ),
            (
                "['a >= 1, < 4']",
                "'a >= 1, < 4'",
                "a>=1,<4",
                exclude(),
                "['a >= 1, < 4, !=2']",
            ),
            (
                &poetry("'>=1'"),
                "'>=1'",
                "a>=1",
                exclude(),
                &poetry("'>=1,!=2'"),
            ),
            (
                &poetry("'>=1'\n"),
                "'>=1'",
                "a>=1",
                add(),
                &poetry("'>=1'\nb = \"!=2\"\n"),
            ),
            (
                "x =\r\n  a>=1 # why\r\n",
                "a>=1",
                "a>=1",
                add(),
                "x =\r\n  a>=1 # why\r\n  b!=2\r\n",
            ),
            ("a>=1", "a>=1", "a>=1", add(), "a>=1\nb!=2"),
            (
                "[\n  'a', # why\n]",
                "'a'",
                "a",
                add(),
                "[\n  'a', # why\n  'b!=2',\n]",
            ),
            ("x = ['a']", "'a'", "a", add(), "x = ['b!=2', 'a']"),
            ("x = a>=1", "a>=1", "a>=1", add(), "x = a>=1"),
            ("x = 'a>=1'", "a>=1", "a>=1", add(), "x = 'a>=1'"),
        ] {
            assert_eq!(changed(before, snippet, requirement, change), after);
        }
    }

    fn rewrite(written: &str, requirement: &str, floor: &str) -> Result<String> {
        let file = UserFile::new(written);
        set_floors(&[(&file.declares(written, requirement), version(floor))])?;
        Ok(String::from_utf8(file.bytes()).unwrap())
    }

    fn rewrite_line(line: &str, floor: &str) -> Result<String> {
        let parsed = pip_file::parse(&pip_file::lines(line)[0].text).unwrap();
        rewrite(line, &parsed.requirement.unwrap(), floor)
    }

    #[test]
    fn only_the_lower_bound_changes() {
        for (before, floor, after) in [
            ("a>=1", "2.1", "a>=2.1"),
            ("a>=1.0", "1.0.0", "a>=1.0"),
            ("a>=3", "2+cpu", "a>=2"),
            (
                "  A_b [x] >= 1 , <3 ; os_name>='1'",
                "2",
                "  A_b [x] >= 2 , <3 ; os_name>='1'",
            ),
            (
                "a \\\r\n  > 1 --hash=sha256:00",
                "2",
                "a \\\r\n  >= 2 --hash=sha256:00",
            ),
            ("a>=1,>=2", "3", "a>=1,>=3"),
            ("a>=1,>=2", "0.5", "a>=0.5,>=0.5"),
            ("a~=1.4", "1.6.0", "a~=1.6"),
            ("a~=1.4.2", "1.4", "a~=1.4.0"),
            ("a~=1.4", "1.6.2", "a>=1.6.2,<2"),
            ("a ~= 1.4.2, != 1.4.5", "1.3", "a >= 1.3, < 1.5, != 1.4.5"),
            ("a==1!1.4.*", "1!1.4.2", "a>=1!1.4.2,<1!1.5"),
            ("a==1.*,>=1.2", "1.3", "a==1.*,>=1.3"),
            ("a", "2", "a>=2"),
            ("a[x] ; os_name=='nt'", "2", "a[x]>=2 ; os_name=='nt'"),
            ("a (<3)", "2", "a (>=2,<3)"),
        ] {
            assert_eq!(rewrite_line(before, floor).unwrap(), after);
        }
        let quoted = r#""a>=1; os_name == \"nt\"""#;
        assert_eq!(
            rewrite(quoted, "a>=1", "2").unwrap(),
            quoted.replace('1', "2")
        );
        assert_eq!(
            rewrite("'a>=1,<${TOP}'", "a>=1,<3", "2").unwrap(),
            "'a>=2,<${TOP}'"
        );
    }

    #[test]
    fn a_requirement_that_cannot_be_changed_gives_the_reason() {
        for (written, requirement, why) in [
            ("a>=${LOW}", "a>=1", "variable"),
            ("'a>={{ matrix.low }}'", "a>=1", "variable"),
            ("a${RANGE}", "a", "variable"),
            ("a==1.0", "a==1.0", "exact"),
            ("a===1.0", "a===1.0", "exact"),
            ("a>=1,<2", "a>=1,<2", "rules out"),
            ("a~=1.0", "a~=1.0", "rules out"),
            ("a>=1,!=2", "a>=1,!=2", "rules out"),
            (
                "a @ https://example.org/a.zip",
                "a @ https://example.org/a.zip",
                "URL",
            ),
            ("-e .", "a>=1", "not written"),
            ("a>=1.5", "a>=1", "not written"),
            ("a = '^1'", "a", "not written"),
            ("b[a]", "a", "not written"),
        ] {
            let error = rewrite(written, requirement, "2").unwrap_err();
            assert!(error.message().contains(why), "{written}: {error}");
        }
        let setup = UserFile::new("extras_require={'yaml': REQUIRED}");
        assert!(set_floors(&[(&setup.declares("yaml", "yaml"), version("2"))]).is_err());
    }

    #[test]
    fn a_file_keeps_its_encoding_and_gets_all_its_edits() {
        for encoding in [
            Encoding::Utf8,
            Encoding::Utf8Bom,
            Encoding::Utf16Le,
            Encoding::Utf16Be,
        ] {
            let file = UserFile::new(encoding.encode("# é\r\na>=1  # why\r\nb>=1\n"));
            let (a, b) = (file.declares("a>=1", "a>=1"), file.declares("b>=1", "b>=1"));
            let edits = set_floors(&[
                (&b, version("2")),
                (&a, version("1.10")),
                (&a, version("1.9")),
            ])
            .unwrap();
            assert_eq!(
                file.bytes(),
                encoding.encode("# é\r\na>=1.10  # why\r\nb>=2\n")
            );
            let edits = edits
                .iter()
                .map(|edit| format!("{} {} {}", edit.origin, edit.before, edit.after));
            assert_eq!(
                text::join(edits, "; "),
                "file:2 a>=1 a>=1.10; file:3 b>=1 b>=2"
            );
        }
    }

    #[test]
    fn a_line_that_cannot_be_changed_does_not_hold_back_the_others() {
        let (good, pinned, modified) = (
            UserFile::new("a>=1"),
            UserFile::new("b==1"),
            UserFile::new("c>=1"),
        );
        let c = modified.declares("c>=1", "c>=1");
        std::fs::write(&modified.0, "\nc>=1").unwrap();
        for (bad, why) in [
            (pinned.declares("b==1", "b==1"), "exact"),
            (c, "has changed"),
        ] {
            std::fs::write(&good.0, "a>=1").unwrap();
            let a = good.declares("a>=1", "a>=1");
            let error = set_floors(&[(&a, version("2")), (&bad, version("2"))]).unwrap_err();
            assert!(error.message().contains(why), "{error}");
            assert_eq!(good.bytes(), b"a>=2");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_floor_is_set_and_the_upper_bound_is_kept(
            lower in r"(>=|>|~=) ?[1-3]\.[0-2](\.[0-2])?|==[1-3](\.[0-2])?\.\*|!=9",
            upper in r"( ?, ?(<|<=|!=) ?[2-4]\.[0-2])?",
            floor in r"[0-3](\.[0-2]){0,2}",
        ) {
            let line = format!("a{lower}{upper} ; os_name != '1'");
            let range = |line: &str| line.parse::<Requirement>().unwrap().specifier;
            let (old, lowest) = (range(&line), version(&floor));
            let Ok(new) = rewrite_line(&line, &floor) else {
                prop_assert!(!old.contains(&lowest));
                return Ok(());
            };
            let rest = format!("{upper} ; os_name != '1'");
            prop_assert!(new.ends_with(&rest));
            let (new, own) = (range(&new), range(&format!("a{lower}")));
            prop_assert!(new.contains(&lowest));
            let mut past_the_old_floor = false;
            for probe in (0..80).map(|n| Version::new([n / 16, n / 4 % 4, n % 4])) {
                past_the_old_floor |= own.contains(&probe);
                if probe < lowest || past_the_old_floor {
                    prop_assert_eq!(new.contains(&probe), probe >= lowest && old.contains(&probe));
                }
            }
        }

        #[test]
        fn arbitrary_text_does_not_panic(written in r#"["']?a[ \[\]()<>=~!,.*12é\\\n;${}-]{0,10}"#) {
            let file = UserFile::new(&written);
            let result = set_floors(&[(&file.declares(&written, "a>=1"), version("2"))]);
            prop_assert!(result.is_ok() || file.bytes() == written.as_bytes());
        }
    }
}
