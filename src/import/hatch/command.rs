//! Looks at the shell syntax in the command of a script.

/// Returns the characters of a command that are neither quoted, nor escaped, nor in braces.
fn unquoted(command: &str) -> impl Iterator<Item = char> {
    let (mut closing, mut is_escaped) = (None, false);
    command.chars().filter(move |&c| {
        match (closing, c) {
            _ if is_escaped => is_escaped = false,
            (None | Some('"'), '\\') => is_escaped = true,
            (None, '\'' | '"') => closing = Some(c),
            (None, '{') => closing = Some('}'),
            (Some(end), _) if end == c => closing = None,
            (Some(_), _) => {}
            (None, _) => return true,
        }
        false
    })
}

/// Returns the words of a command that needs no shell and has no templates.
pub fn plain_words(command: &str) -> Option<Vec<String>> {
    let needs_shell =
        command.contains(['$', '`', '{']) || unquoted(command).any(|c| ";&|<>()*\n".contains(c));
    shlex::split(command).filter(|_| !needs_shell)
}

/// Returns whether a command has a path or a variable that only Windows' `cmd` would understand.
pub fn is_for_cmd(command: &str) -> bool {
    let mut parts = command.split('\\').skip(1);
    let has_path = parts.any(|rest| rest.starts_with(char::is_alphanumeric));
    has_path && !command.contains(['\'', '"'])
        || unquoted(command).filter(|c| *c == '%').count() > 1
}

/// Returns whether `;` or a line break separates one command from another.
pub fn has_several_commands(command: &str) -> bool {
    unquoted(command).any(|c| matches!(c, ';' | '\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_in_the_syntax_of_cmd_run_in_cmd() {
        assert!(is_for_cmd(r"python tools\check.py") && is_for_cmd("echo %CD%"));
        assert!(!is_for_cmd(r#"python -c "print('%s\n%s')""#) && !is_for_cmd("pytest tests/a"));
    }
}
