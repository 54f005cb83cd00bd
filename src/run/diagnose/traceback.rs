//! Finds the error and the frames in the text that Python, pytest or unittest print about a failure.

/// Returns the line that gives the cause of the last failure in `output`.
pub fn cause_line(output: &str) -> Option<&str> {
    let lines = || output.lines().rev();
    // pytest marks the lines of an error with `E`. A heading such as "ImportError while loading
    // conftest" is not marked, and neither is its summary.
    let marked = || lines().filter_map(|line| Some(line.strip_prefix("E  ")?.trim()));
    let line = marked()
        .find(|line| is_exception(line) || line.starts_with("assert "))
        .or_else(|| after_last_traceback(output))
        .or_else(|| lines().find(|line| is_exception(line)))
        .or_else(|| marked().next_back())
        .or_else(|| output.lines().find(|line| is_tool_error(line)))?;
    Some(without_module_path(line.trim()))
}

/// Removes the path with which Python ends an `ImportError`, because it is long and adds nothing.
pub fn without_module_path(message: &str) -> &str {
    message
        .rsplit_once(" (")
        .filter(|(_, path)| path.contains("site-packages"))
        .map_or(message, |(start, _)| start)
}

/// Returns the first line without indentation after the last of Python's own tracebacks.
fn after_last_traceback(output: &str) -> Option<&str> {
    let (_, frames) = output.rsplit_once("Traceback (most recent call last):")?;
    let mut lines = frames.lines().skip(1);
    lines.find(|line| line.starts_with(|c: char| c.is_alphabetic() || c == '_'))
}

/// Returns whether `line` is the name of an exception, with or without a message.
fn is_exception(line: &str) -> bool {
    let name = line.split(':').next().unwrap_or_default();
    let endings = ["Error", "Exception", "Warning", "Failed"];
    !name.contains(' ') && endings.iter().any(|end| name.ends_with(end))
}

/// Returns whether `line` is an error in the style of a compiler.
fn is_tool_error(line: &str) -> bool {
    let line = line.to_lowercase();
    line.starts_with("error: ") || line.contains(": error: ") || line.contains("fatal python error")
}

/// Returns the file of each frame, with the deepest first. The standard library is left out.
pub fn frames(output: &str) -> Vec<&str> {
    let lines = output.lines().rev();
    let is_standard = |path: &&str| {
        let path = path.replace('\\', "/").to_lowercase();
        !path.contains("site-packages")
            && ["/lib/python3", "/lib/pypy3"]
                .iter()
                .any(|directory| path.contains(directory))
    };
    lines
        .filter_map(frame_file)
        .filter(|path| !is_standard(path))
        .collect()
}

/// Returns the file in a line such as `File "a.py", line 3` or `a.py:3: in f`.
fn frame_file(line: &str) -> Option<&str> {
    if let Some(rest) = line.trim_start_matches(['E', ' ']).strip_prefix("File \"") {
        return rest.split('"').next().filter(|path| path.ends_with(".py"));
    }
    let (stem, rest) = line.split_once(".py:")?;
    let is_frame = !line.starts_with([' ', '>'])
        && !line.starts_with("E ")
        && rest.starts_with(|c: char| c.is_ascii_digit());
    is_frame.then(|| &line[..stem.len() + ".py".len()])
}

/// The thing that an error says is missing, or was used in the wrong way.
#[derive(Debug, PartialEq)]
pub enum Lacking<'a> {
    Module(&'a str),
    /// A class or a function.
    Definition(&'a str),
}

/// Reads one of Python's messages about a missing name or a wrong argument.
pub fn lacking(message: &str) -> Option<Lacking<'_>> {
    let quoted_after = |words: &str| message.split_once(words)?.1.split('\'').next();
    let module = ["No module named '", "' from '", "module '"]
        .into_iter()
        .find_map(quoted_after);
    let class = || {
        let (before, _) = message.split_once("' object has no attribute")?;
        before.rsplit(['\'', '.']).next()
    };
    let function = || {
        let (before, _) = message.strip_prefix("TypeError: ")?.split_once("() ")?;
        before
            .split('.')
            .next()
            .filter(|name| !name.starts_with("__"))
    };
    let definition = || {
        quoted_after("type object '")
            .or_else(class)
            .or_else(function)
    };
    module
        .map(Lacking::Module)
        .or_else(|| definition().map(Lacking::Definition))
}

/// Returns the failed tests that the summary of pytest or unittest names.
pub fn failed_tests(output: &str) -> impl Iterator<Item = &str> {
    output
        .lines()
        .filter_map(|line| match line.split_once(' ')? {
            ("FAILED" | "ERROR", rest) if rest.contains(".py") => rest.split(" - ").next(),
            ("FAIL:" | "ERROR:", rest) if rest.starts_with("test") => Some(rest),
            _ => None,
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFTEST: &str = "ImportError while loading conftest '/work/tests/conftest.py'.
tests/conftest.py:6: in <module>
    import alpha
../env/lib/python3.11/site-packages/alpha/__init__.py:17: in <module>
    from distutils.version import LooseVersion
/usr/lib/python3.11/distutils/__init__.py:19: in <module>
    warnings.warn(_DEPRECATION_MESSAGE,
E   DeprecationWarning: The distutils package is deprecated
";

    #[test]
    fn the_cause_is_the_error_and_not_the_heading_or_the_summary() {
        let unittest = "FAIL: test_a (m.T.test_a)\nTraceback (most recent call last):\n  File \
                        \"m.py\", line 3, in test_a\n    f()\nalpha.Invalid: no\n\nFAILED (failures=1)";
        for (output, expected) in [
            (
                CONFTEST,
                "DeprecationWarning: The distutils package is deprecated",
            ),
            (unittest, "alpha.Invalid: no"),
            (
                "E   assert 1 == 2\nE    +  where 1 = f()\nFAILED a.py::t",
                "assert 1 == 2",
            ),
            (
                "a.c:3: error: no x\na.c:4: error: no y\nmake: ***",
                "a.c:3: error: no x",
            ),
            (
                "ImportError: cannot import name 'a' from 'b' (/env/site-packages/b.py)",
                "ImportError: cannot import name 'a' from 'b'",
            ),
        ] {
            assert_eq!(cause_line(output), Some(expected));
        }
        assert_eq!(cause_line("all is well"), None);
        assert!(failed_tests(unittest).eq(["test_a (m.T.test_a)"]));
    }

    #[test]
    fn the_deepest_frame_outside_the_standard_library_is_first() {
        assert_eq!(
            frames(CONFTEST),
            [
                "../env/lib/python3.11/site-packages/alpha/__init__.py",
                "tests/conftest.py"
            ]
        );
    }

    #[test]
    fn an_error_says_what_is_lacking() {
        use Lacking::{Definition, Module};
        for (message, expected) in [
            (
                "ImportError: cannot import name 'q' from 'a.urls'",
                Module("a.urls"),
            ),
            (
                "AttributeError: module 'a' has no attribute 'q'",
                Module("a"),
            ),
            (
                "AttributeError: 'Request' object has no attribute 'q'",
                Definition("Request"),
            ),
            (
                "TypeError: Client.__init__() got an unexpected keyword",
                Definition("Client"),
            ),
        ] {
            assert_eq!(lacking(message), Some(expected));
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_output_can_be_read(output in r#"(E  |File "|\.py:1|é|\n|'|Error|: |\(\) |module '){0,12}"#) {
            let found = cause_line(&output).into_iter().chain(frames(&output));
            for part in found.chain(failed_tests(&output)) {
                proptest::prop_assert!(output.contains(part));
                lacking(part);
            }
        }
    }
}
