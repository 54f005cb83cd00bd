//! Adds a requirement next to an existing one, in the same style.

use super::bound::RequirementText;
use super::{Replacement, poetry};
use crate::base::diagnostic::Result;
use crate::deps::requirements::DeclaredRequirement;
use crate::python::Name;

/// Returns the insertion that adds `name` with `range` to the list that has `neighbour`.
pub(super) fn beside(
    neighbour: &DeclaredRequirement,
    name: &Name,
    range: &str,
) -> Result<Replacement> {
    let (origin, line) = (&neighbour.origin, format!("{name}{range}"));
    let file = origin.source.text.as_str();
    let is_poetry = poetry::Entry::find(neighbour).is_some();
    let start = if is_poetry {
        origin.range.start
    } else {
        RequirementText::find(neighbour)?.range.start
    };
    let line_start = file[..start].rfind('\n').map_or(0, |at| at + 1);
    let line_end = file[start..]
        .find(['\r', '\n'])
        .map_or(file.len(), |at| start + at);
    let (before, rest) = (&file[line_start..start], &file[start..line_end]);
    let indent = &before[..before.len() - before.trim_start().len()];
    let newline = if file.contains("\r\n") { "\r\n" } else { "\n" };
    let on_next_line = |text: &str| (line_end, format!("{newline}{indent}{text}"));

    let quote = before
        .chars()
        .next_back()
        .filter(|c| matches!(c, '"' | '\''));
    let insertion = match quote {
        _ if is_poetry => {
            let is_one_line = origin.range.end <= line_end
                && before.trim_end().ends_with('=')
                && !before.contains('{');
            let key = if name.as_str().contains('.') {
                format!("\"{name}\"")
            } else {
                name.to_string()
            };
            is_one_line.then(|| on_next_line(&format!("{key} = \"{range}\"")))
        }
        Some(quote) => {
            let opening = start - 1;
            let after = rest.split_once(quote).map_or("", |(_, after)| after);
            let has_own_line =
                before.trim().len() == 1 && after.split('#').next().map(str::trim) == Some(",");
            let is_in_list =
                file[..opening].trim_end().ends_with(['[', ',']) || before.trim().len() == 1;
            if has_own_line {
                Some(on_next_line(&format!("{quote}{line}{quote},")))
            } else {
                is_in_list.then(|| (opening, format!("{quote}{line}{quote}, ")))
            }
        }
        // A line that is continued usually has hashes, which the new line would need too.
        None => (before.trim().is_empty() && !rest.ends_with('\\')).then(|| on_next_line(&line)),
    };
    let (at, text) =
        insertion.ok_or_else(|| origin.error(format!("cannot add `{line}` to this list")))?;
    Ok(Replacement {
        range: at..at,
        text,
        before: String::new(),
        after: line,
    })
}
