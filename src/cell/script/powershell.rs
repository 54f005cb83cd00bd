//! Finds the quotes and the word that enclose a point in a PowerShell script.

/// The innermost construct that is open at a point in a script.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Context {
    Code,
    /// A string or a here-string in which variables are expanded.
    Expandable,
    Single,
    /// A here-string that starts with `@'`.
    LiteralHereString,
    Comment,
}

/// Returns the context at the end of `script`.
pub fn find_context(script: &str) -> Context {
    use Context::{Code, Comment, Expandable, LiteralHereString, Single};
    // Each entry has the text that closes the construct.
    let mut stack: Vec<(Context, &str)> = Vec::new();
    let mut rest = script;
    while let Some(c) = rest.chars().next() {
        let before = &script[..script.len() - rest.len()];
        let (context, closer) = stack.last().copied().unwrap_or((Code, ""));
        if !closer.is_empty() && rest.starts_with(closer) {
            stack.pop();
            rest = &rest[closer.len()..];
            continue;
        }
        let (length, opened) = match (context, c) {
            (Code | Expandable, '`') => (rest.chars().take(2).map(char::len_utf8).sum(), None),
            (Expandable, '$') if rest.starts_with("$(") => (2, Some((Code, ")"))),
            (Code, '(') => (1, Some((Code, ")"))),
            (Code, '@') if rest.starts_with("@'") => (2, Some((LiteralHereString, "\n'@"))),
            (Code, '@') if rest.starts_with("@\"") => (2, Some((Expandable, "\n\"@"))),
            (Code, '<') if rest.starts_with("<#") => (2, Some((Comment, "#>"))),
            (Code, '#') if get_last_word(before).is_empty() => (1, Some((Comment, "\n"))),
            (Code, '\'') => (1, Some((Single, "'"))),
            (Code, '"') => (1, Some((Expandable, "\""))),
            _ => (c.len_utf8(), None),
        };
        stack.extend(opened);
        rest = &rest[length..];
    }
    stack.pop().map_or(Code, |(context, _)| context)
}

/// Returns whether `c` ends a word that has no quotes.
pub fn ends_word(c: char) -> bool {
    c.is_whitespace() || ";|&(){},<>`'\"".contains(c)
}

fn get_last_word(script: &str) -> &str {
    script.rsplit(ends_word).next().unwrap_or_default()
}

/// Returns the offset at which to open the double quotes around the word that `script` ends in.
/// Returns `None` if quotes would turn a command name or an expression into a string.
pub fn find_argument_start(script: &str) -> Option<usize> {
    let word = get_last_word(script);
    let is_parameter = word.starts_with('-') && word.ends_with(':') && !word.contains('=');
    if word.is_empty() || is_parameter {
        return Some(script.len());
    }
    let start = script.len() - word.len();
    let previous = script[..start].trim_end_matches([' ', '\t']);
    let is_command = previous.is_empty()
        || previous.ends_with(['\n', ';', '|', '(', '{', '=']) && !previous.ends_with("`\n")
        || previous.ends_with("&&");
    (!is_command && !word.starts_with(['$', '[', '@'])).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_comments_and_subexpressions_nest() {
        for (script, expected) in [
            ("x \"$(y 'a ", Context::Single),
            ("x \"$(y (1) ", Context::Code),
            ("x a#b 'it''s ", Context::Single),
            ("<# it's #> x ", Context::Code),
            ("x @'\nit's ", Context::LiteralHereString),
            ("x @\"\na \" ", Context::Expandable),
            ("x # it's", Context::Comment),
        ] {
            assert_eq!(find_context(script), expected, "{script}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn closed_constructs_leave_the_context_unchanged(
            closed in r#"('é"'|"`"'"|"\$\(x '\)'\)"|<# ' #>|`'| ){0,6}"#,
        ) {
            proptest::prop_assert_eq!(find_context(&closed), Context::Code);
        }
    }
}
