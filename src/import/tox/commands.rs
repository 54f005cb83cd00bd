//! Turns the commands of a tox environment into steps.

use std::path::Path;

use super::env::{Env, Stage, Value};
use crate::base::diagnostic::Result;
use crate::base::words::{self, Token};
use crate::import::cellwise::is_word;
use crate::import::draft::Step;
use crate::import::packages::{Packages, install_args};
use crate::import::template_text::{Part, Placeholder, TemplateText};
use crate::manifest::step::On;
use crate::manifest::template::Variable;

/// A program and its arguments. The first word may start with `-`, which ignores the exit code, or
/// with `!`, which inverts it.
type Command = Vec<TemplateText>;

/// Returns a step for each command. The `pip install` commands that come before all others are
/// added to `packages` instead, so that what they install is pinned and cached.
pub fn steps(env: &mut Env<'_>, root: &Path, packages: &mut Packages) -> Result<Vec<Step>> {
    let cwd = env.lines("changedir", Stage::Running)?.pop();
    let cwd = cwd.map(|directory| relative(&directory.without_args()));
    let cwd = cwd.filter(|directory| directory.as_literal() != Some("."));
    let after_failure = match env.is_on("ignoreerrors")? {
        true => On::Always,
        false => On::Success,
    };
    let args_are_paths = cwd.is_some() && env.flag("argsarepaths")? != Some(false);
    let mut steps = Vec::new();
    for (key, on) in [
        ("extrasetupcommands", after_failure),
        ("commandspre", after_failure),
        ("commands", after_failure),
        ("commandspost", On::Always),
    ] {
        for mut command in commands(env, key)? {
            if steps.is_empty() && add_install(&command, cwd.as_ref(), packages) {
                continue;
            }
            let (ignores, inverts) = (command[0].starts_with('-'), command[0].starts_with('!'));
            command[0] = command[0].trim_start_matches(&['-', '!']);
            command.drain(..usize::from(command[0].is_empty()));
            let Some(program) = command.first_mut() else {
                continue;
            };
            if *program == Placeholder::Fixed(Variable::PythonExecutable).into() {
                *program = "python".into();
            }
            let run = TemplateText::join(command.iter().map(TemplateText::quoted), " ");
            let run = match inverts {
                // A missing program still fails.
                true => format!("{} && exit 1 || [ $? -ne 127 ]", run.to_template()),
                false => run.to_template(),
            };
            steps.push(Step {
                name: step_name(&command),
                args_are_paths: args_are_paths && run.contains("{{ args"),
                run,
                cwd: cwd.as_ref().map(TemplateText::to_template),
                allow_failure: ignores,
                on: if steps.is_empty() { On::Success } else { on },
                ..Step::default()
            });
        }
    }
    let mut directories = Vec::from_iter(cwd.filter(|directory| may_be_missing(directory, root)));
    directories.extend(
        env.shared_directories
            .iter()
            .map(|&directory| directory.into()),
    );
    directories.dedup();
    if !directories.is_empty() && !steps.is_empty() {
        let directories = TemplateText::join(directories.iter().map(TemplateText::quoted), " ");
        let step = Step {
            name: "mkdir".to_owned(),
            run: format!("mkdir -p {}", directories.to_template()),
            ..Step::default()
        };
        steps.insert(0, step);
    }
    Ok(steps)
}

/// Returns whether tox may have to create a working directory. A hidden one is not in a new checkout.
fn may_be_missing(directory: &TemplateText, root: &Path) -> bool {
    match directory.as_literal() {
        Some(path) => path.starts_with('.') || !root.join(path).is_dir(),
        None => directory.parts().len() > 1,
    }
}

/// Returns a path relative to the project's directory, if it starts with that directory.
fn relative(path: &TemplateText) -> TemplateText {
    let root = TemplateText::from(Placeholder::Fixed(Variable::ProjectDir));
    match &path.splitn(2, '/')[..] {
        [first] if *first == root => ".".into(),
        [first, rest] if *first == root && !rest.is_empty() => rest.clone(),
        _ => path.clone(),
    }
}

/// Returns the commands of one setting. None of them is empty.
fn commands(env: &mut Env<'_>, key: &str) -> Result<Vec<Command>> {
    let mut commands = Vec::new();
    match env.value(key, Stage::Running)? {
        Some(Value::List(lists)) => {
            for list in lists {
                commands.push(match list {
                    Value::List(words) => words.iter().map(Value::to_text).collect(),
                    other => split(env, &other.to_text()),
                });
            }
        }
        Some(text) => commands.extend(text.lines().iter().map(|line| split(env, line))),
        None => {}
    }
    commands.retain(|command| !command.is_empty());
    Ok(commands)
}

/// Splits a command into words. tox does that after its substitutions, so a variable that stands
/// alone and without quotes can give any number of words.
fn split(env: &mut Env<'_>, line: &TemplateText) -> Command {
    let mut tokens = Vec::new();
    for part in line.parts() {
        match part {
            Part::Literal(text) => tokens.extend(text.chars().map(Token::Char)),
            Part::Placeholder(placeholder) => {
                let is_quoted = matches!(tokens.last(), Some(Token::Char('"' | '\'')));
                tokens.push(Token::Placeholder((placeholder, is_quoted)));
            }
        }
    }
    let Some(words) = words::split(tokens) else {
        env.refuse("", format!("a quote is not closed in `{line}`"));
        return Vec::new();
    };
    let word = |tokens: Vec<Token<(&Placeholder, bool)>>| {
        let (mut word, is_alone) = (TemplateText::default(), tokens.len() == 1);
        for token in tokens {
            match token {
                Token::Char(character) => word.push_str(character.encode_utf8(&mut [0; 4])),
                Token::Placeholder((placeholder, is_quoted)) => {
                    word.push_placeholder(match is_alone && !is_quoted {
                        true => as_words(placeholder),
                        false => placeholder.clone(),
                    });
                }
            }
        }
        word
    };
    words.into_iter().map(word).collect()
}

/// Returns the placeholder with each variable in it split into words, unless that variable is only
/// a part of a word.
fn as_words(placeholder: &Placeholder) -> Placeholder {
    let mut placeholder = placeholder.clone();
    if let Placeholder::EnvOr { is_split, .. } = &mut placeholder {
        *is_split = true;
    }
    if let Placeholder::EnvOr { default, .. } | Placeholder::Args { default } = &mut placeholder {
        let words = default.splitn(usize::MAX, ' ').into_iter();
        let words = words.map(|word| match word.parts() {
            [Part::Placeholder(inner)] => as_words(inner).into(),
            _ => word,
        });
        *default = TemplateText::join(words, " ");
    }
    placeholder
}

/// Adds what a command installs to `packages`, if it is a plain `pip install`.
fn add_install(command: &Command, cwd: Option<&TemplateText>, packages: &mut Packages) -> bool {
    let Some(cwd) = cwd.map_or(Some("."), TemplateText::as_literal) else {
        return false;
    };
    let part = |part: &Part| match part {
        Part::Literal(text) => Some(text.clone()),
        Part::Placeholder(Placeholder::Fixed(Variable::PythonExecutable)) => Some("python".into()),
        Part::Placeholder(Placeholder::Fixed(Variable::ProjectDir)) if cwd == "." => {
            Some(".".into())
        }
        Part::Placeholder(_) => None,
    };
    let words = command
        .iter()
        .map(|word| word.parts().iter().map(part).collect());
    let words: Option<Vec<String>> = words.collect();
    let args = words.as_deref().and_then(install_args);
    args.is_some_and(|args| packages.add_exact_install(args, cwd))
}

/// Names a step after the program or module that it runs.
fn step_name(words: &[TemplateText]) -> String {
    let is_program = |word: &&TemplateText| {
        !matches!(word.as_literal(), Some("python" | "python3")) && !word.starts_with('-')
    };
    let program = words
        .iter()
        .find(is_program)
        .map(|word| match word.parts() {
            [
                Part::Placeholder(
                    Placeholder::EnvOr { default, .. } | Placeholder::Args { default },
                ),
            ] => default.trim().splitn(2, ' ').remove(0).to_string(),
            _ => word.to_string(),
        });
    let file_name = program.as_deref().and_then(|path| path.rsplit('/').next());
    file_name
        .filter(|name| is_word(name))
        .unwrap_or("command")
        .to_owned()
}
