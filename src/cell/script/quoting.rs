//! Finds which quotes or which here-document enclose a point in a POSIX shell script.

/// The innermost construct that is open at a point in a script.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Quoting {
    None,
    Double,
    Single,
    /// The point is inside `$'...'`.
    Ansi,
    /// The point is inside `$((...))` or `((...))`.
    Arithmetic,
    /// The point is in a here-document that ends at `delimiter`. The shell expands nothing in a
    /// `literal` one.
    Document {
        delimiter: String,
        literal: bool,
    },
}

/// A construct that is open at a point in a script.
#[derive(Clone, Copy, PartialEq)]
enum Frame {
    /// The top level, a subshell or `$(...)`.
    Commands,
    Backticks,
    /// The body of a `case`, in which `)` ends a pattern.
    Case,
    Double,
    Single,
    Ansi,
    Arithmetic,
    /// The body of a here-document that the shell expands.
    Document,
}

/// Returns the quoting that applies at the end of `script`.
pub fn at_end_of(script: &str) -> Quoting {
    let mut stack = Vec::new();
    // These are the here-documents whose bodies start after the current line.
    let mut pending_documents = Vec::new();
    let mut open_delimiter = String::new();
    let mut rest = script;
    while let Some(c) = rest.chars().next() {
        let before = &script[..script.len() - rest.len()];
        let mut consumed = c.len_utf8();
        let frame = stack.last().copied().unwrap_or(Frame::Commands);
        let is_unquoted = matches!(frame, Frame::Commands | Frame::Backticks | Frame::Case);
        match (frame, c) {
            (Frame::Single | Frame::Ansi, '\'')
            | (Frame::Double, '"')
            | (Frame::Backticks, '`')
            | (Frame::Commands | Frame::Arithmetic, ')') => drop(stack.pop()),
            (Frame::Single, _) => {}
            (_, '\\') => consumed = rest.chars().take(2).map(char::len_utf8).sum(),
            (Frame::Ansi, _) => {}
            (Frame::Arithmetic, '(') => stack.push(Frame::Arithmetic),
            (_, '`') => stack.push(Frame::Backticks),
            _ if rest.starts_with("$((") || is_unquoted && rest.starts_with("((") => {
                consumed = if c == '$' { 3 } else { 2 };
                stack.extend([Frame::Arithmetic, Frame::Arithmetic]);
            }
            (_, '$') if rest.starts_with("$(") => {
                consumed = 2;
                stack.push(Frame::Commands);
            }
            _ if !is_unquoted => {}
            (_, '$') if rest.starts_with("$'") => {
                consumed = 2;
                stack.push(Frame::Ansi);
            }
            (_, '(') => stack.push(Frame::Commands),
            (_, '\'') => stack.push(Frame::Single),
            (_, '"') => stack.push(Frame::Double),
            (_, 'c') if is_keyword("case", before, rest) => stack.push(Frame::Case),
            (Frame::Case, 'e') if is_keyword("esac", before, rest) => drop(stack.pop()),
            (_, '#') if before.is_empty() || before.ends_with([' ', '\t', '\n', ';', '(']) => {
                consumed = rest.find('\n').unwrap_or(rest.len());
            }
            (_, '<') if rest.starts_with("<<<") => consumed = 3,
            (_, '<') if rest.starts_with("<<") => {
                let after = rest[2..].trim_start_matches(['-', ' ', '\t']);
                let word = after.split(ends_word).next().unwrap_or_default();
                pending_documents.push((
                    word.replace(['\'', '"', '\\'], ""),
                    word.contains(['\'', '"', '\\']),
                ));
                consumed = rest.len() - after.len() + word.len();
            }
            (_, '\n') => {
                for (delimiter, literal) in pending_documents.drain(..) {
                    if let Some(length) = measure_document(&rest[consumed..], &delimiter) {
                        consumed += length;
                    } else if literal {
                        return Quoting::Document { delimiter, literal };
                    } else {
                        // The body is scanned too, because it can have a command substitution.
                        stack.push(Frame::Document);
                        open_delimiter = delimiter;
                        break;
                    }
                }
            }
            _ => {}
        }
        rest = &rest[consumed..];
    }
    match stack.pop() {
        None | Some(Frame::Commands | Frame::Backticks | Frame::Case) => Quoting::None,
        Some(Frame::Double) => Quoting::Double,
        Some(Frame::Single) => Quoting::Single,
        Some(Frame::Ansi) => Quoting::Ansi,
        Some(Frame::Arithmetic) => Quoting::Arithmetic,
        Some(Frame::Document) => Quoting::Document {
            delimiter: open_delimiter,
            literal: false,
        },
    }
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || ";|&<>()`".contains(c)
}

/// Returns whether `rest` starts with the word `keyword`, and `before` ends where a command starts.
fn is_keyword(keyword: &str, before: &str, rest: &str) -> bool {
    if !rest
        .strip_prefix(keyword)
        .is_some_and(|after| after.starts_with(ends_word))
    {
        return false;
    }
    let trimmed = before.trim_end_matches([' ', '\t']);
    let previous_word = trimmed.rsplit(ends_word).next().unwrap_or_default();
    let keywords = [
        "!", "{", "do", "elif", "else", "if", "then", "time", "until", "while",
    ];
    previous_word.is_empty() && !trimmed.ends_with(['<', '>'])
        || trimmed.len() < before.len() && keywords.contains(&previous_word)
}

/// Returns the length of the here-document at the start of `text`, with its `delimiter` line.
fn measure_document(text: &str, delimiter: &str) -> Option<usize> {
    let mut length = 0;
    text.split_inclusive('\n').find_map(|line| {
        length += line.len();
        (line.trim_start_matches('\t').strip_suffix('\n') == Some(delimiter)).then_some(length)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_comments_and_documents_nest() {
        let document = |literal| Quoting::Document {
            delimiter: "EOF".into(),
            literal,
        };
        for (script, expected) in [
            ("echo \"it's ", Quoting::Double),
            ("echo \"$(echo 'a ", Quoting::Single),
            ("echo \"$(echo a) ", Quoting::Double),
            ("# it's\necho \\' ", Quoting::None),
            ("echo $(( (1 << 2) + ", Quoting::Arithmetic),
            ("cat <<'EOF' | sort\nit's ", document(true)),
            ("cat <<-EOF\n", document(false)),
            ("cat <<EOF\nit's $(echo ", Quoting::None),
            ("cat <<EOF\n`echo \"a\"` ", document(false)),
            ("echo \"`echo ", Quoting::None),
            ("echo \"`echo a` ", Quoting::Double),
            ("echo \"$(case a in a) :;; (b) echo ", Quoting::None),
            (
                "echo \"$(if :; then case a in a) :;; esac; fi) ",
                Quoting::Double,
            ),
            ("echo \"$(echo case a) ", Quoting::Double),
            ("cat <<EOF\nit's\nEOF\necho ", Quoting::None),
        ] {
            assert_eq!(at_end_of(script), expected, "{script}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn closed_constructs_leave_the_quoting_unchanged(
            closed in r#"(`echo "a"`|\$\(case a in a\) echo '\)';; esac\)|\$\(\(1 << 2\)\)|\\"|é| ){0,6}"#,
        ) {
            proptest::prop_assert_eq!(at_end_of(&format!("echo {closed}")), Quoting::None);
            proptest::prop_assert_eq!(at_end_of(&format!("echo \"{closed}")), Quoting::Double);
        }
    }
}
