//! Splits a command into words, by the quoting rules of a POSIX shell.
//!
//! The `shlex` crate has the same rules, but it accepts only plain text. A command can also
//! contain placeholders, and each of them must stay inside its word.

/// One character of a command, or a placeholder for a value that is filled in later.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Token<P> {
    Char(char),
    Placeholder(P),
}

/// Returns the words of a command, or `None` if it ends inside quotes or after a backslash. Unlike
/// in a shell, `#` does not start a comment.
pub fn split<P>(tokens: impl IntoIterator<Item = Token<P>>) -> Option<Vec<Vec<Token<P>>>> {
    let mut tokens = tokens.into_iter();
    let mut words = Vec::new();
    // This is `None` between words. A word can be empty, as in `''`.
    let mut word: Option<Vec<Token<P>>> = None;
    while let Some(token) = tokens.next() {
        match token {
            Token::Char(' ' | '\t' | '\n') => words.extend(word.take()),
            Token::Char(quote @ ('\'' | '"')) => {
                read_quoted(&mut tokens, quote, word.get_or_insert_default())?;
            }
            Token::Char('\\') => {
                let word = word.get_or_insert_default();
                match tokens.next()? {
                    Token::Char('\n') => {}
                    escaped => word.push(escaped),
                }
            }
            other => word.get_or_insert_default().push(other),
        }
    }
    words.extend(word);
    Some(words)
}

/// Appends everything up to the closing `quote` to `word`. Returns `None` if the quote is missing.
fn read_quoted<P>(
    tokens: &mut impl Iterator<Item = Token<P>>,
    quote: char,
    word: &mut Vec<Token<P>>,
) -> Option<()> {
    loop {
        match tokens.next()? {
            Token::Char(character) if character == quote => return Some(()),
            Token::Char('\\') if quote == '"' => match tokens.next()? {
                Token::Char('\n') => {}
                escaped @ Token::Char('$' | '`' | '"' | '\\') => word.push(escaped),
                other => word.extend([Token::Char('\\'), other]),
            },
            other => word.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Converts each `@` to a placeholder.
    fn tokens(text: &str) -> Vec<Token<()>> {
        let token = |character| match character {
            '@' => Token::Placeholder(()),
            other => Token::Char(other),
        };
        text.chars().map(token).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_placeholder_is_split_as_shlex_splits_a_letter(command in "[aé@$'\"\\\\ \t\n]{0,12}") {
            let expected = shlex::split(&command)
                .map(|words| words.iter().map(|word| tokens(word)).collect::<Vec<_>>());
            prop_assert_eq!(split(tokens(&command)), expected);
        }
    }
}
