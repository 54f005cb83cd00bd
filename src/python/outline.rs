//! Divides a Python module into the bodies of its functions and the code that runs on import.

use std::collections::{BTreeMap, BTreeSet};

use ruff_python_ast::statement_visitor::{StatementVisitor, walk_stmt};
use ruff_python_ast::token::{Token, TokenKind};
use ruff_python_ast::{Expr, Stmt, StmtFunctionDef};
use ruff_text_size::{Ranged, TextRange, TextSize};
use serde::{Deserialize, Serialize};

use crate::base::digest::{Digest, Hasher};

/// The decorators that neither read nor compile the body of their function.
const PLAIN_DECORATORS: [&str; 6] = [
    "abstractmethod",
    "classmethod",
    "deleter",
    "property",
    "setter",
    "staticmethod",
];

/// The start of the name of a parameter, which hides a global variable of the same name.
const PARAMETER_PREFIX: char = '$';

/// The digests of a module's parts. Comments count only inside functions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// Everything outside the bodies of functions, without the definitions of tests.
    pub import_code: Digest,
    /// The decorators, signatures and docstrings of tests.
    pub test_headers: Digest,
    /// The line numbers of everything outside the bodies of functions.
    pub layout: Digest,
    /// Whether an import does more than to import, define and assign names.
    pub has_effects: bool,
    /// The functions that are not inside another function, by their qualified names.
    pub functions: BTreeMap<String, Function>,
}

/// All definitions of one name, such as the getter and the setter of a property.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub body: Digest,
    pub definitions: Vec<Lines>,
    pub is_test: bool,
    /// Whether a decorator may use the body without calling it, as a compiler does.
    pub has_decorator: bool,
    pub uses_line_numbers: bool,
    /// The identifiers in the definitions, and the strings that could be identifiers.
    #[serde(skip)]
    pub names: BTreeSet<String>,
    /// The identifiers before an `=`, which are not among [`Self::names`] for that.
    #[serde(skip)]
    pub assigned_names: BTreeSet<String>,
}

/// The line of a definition's first decorator, the line of its first statement, and its last line.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Lines(usize, usize, usize);

struct Definition<'a> {
    name: String,
    statement: &'a StmtFunctionDef,
    /// The statements after the docstring, which an import can read.
    body: TextRange,
}

#[derive(Default)]
struct DefinitionFinder<'a> {
    classes: Vec<&'a str>,
    definitions: Vec<Definition<'a>>,
    has_effects: bool,
}

impl<'a> StatementVisitor<'a> for DefinitionFinder<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(function) => {
                let docstring_count = usize::from(function.body.first().is_some_and(is_docstring));
                let start =
                    (function.body.get(docstring_count)).map_or(function.end(), Stmt::start);
                let path = [&self.classes[..], &[function.name.as_str()]].concat();
                self.definitions.push(Definition {
                    name: path.join("."),
                    statement: function,
                    body: TextRange::new(start, function.end()),
                });
            }
            Stmt::ClassDef(class) => {
                self.classes.push(class.name.as_str());
                walk_stmt(self, statement);
                self.classes.pop();
            }
            _ => {
                self.has_effects |= has_effect(statement);
                walk_stmt(self, statement);
            }
        }
    }
}

fn is_docstring(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Expr(expression) if expression.value.is_string_literal_expr())
}

fn has_effect(statement: &Stmt) -> bool {
    match statement {
        Stmt::Assign(assignment) => !assignment.targets.iter().all(Expr::is_name_expr),
        Stmt::AnnAssign(assignment) => !assignment.target.is_name_expr(),
        Stmt::Import(_) | Stmt::ImportFrom(_) | Stmt::Pass(_) | Stmt::If(_) | Stmt::Try(_) => false,
        _ => !is_docstring(statement),
    }
}

struct SourceText<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
}

impl SourceText<'_> {
    fn get_line(&self, offset: TextSize) -> usize {
        (self.line_starts).partition_point(|start| *start <= offset.to_usize())
    }

    fn get_column(&self, offset: TextSize) -> usize {
        offset.to_usize() - self.line_starts[self.get_line(offset) - 1]
    }
}

impl Outline {
    /// Returns `None` if `text` is not valid Python. `is_test` gets the name of each function.
    pub fn parse(text: &str, is_test: impl Fn(&str) -> bool) -> Option<Self> {
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let parsed = ruff_python_parser::parse_module(text).ok()?;
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).map(|index| index + 1);
        let line_starts = std::iter::once(0).chain(line_ends).collect();
        let source = SourceText { text, line_starts };
        let mut finder = DefinitionFinder::default();
        finder.visit_body(parsed.suite());

        let mut functions = BTreeMap::new();
        for definition in &finder.definitions {
            let is_test = is_test(definition.statement.name.as_str());
            let function = functions.entry(definition.name.clone());
            let function = function.or_insert_with(|| Function::new(is_test));
            let tokens = parsed.tokens().in_range(definition.statement.range());
            function.add_definition(definition, tokens, &source);
        }

        let [mut import_code, mut test_headers, mut layout] = <[Hasher; 3]>::default();
        let mut definitions = finder.definitions.iter().peekable();
        let mut starts_statement = true;
        for token in parsed.tokens().iter() {
            let is_before = |definition: &&Definition<'_>| definition.body.end() <= token.start();
            while definitions.next_if(is_before).is_some() {}
            let line = source.get_line(token.start());
            let is_encoding = line <= 2 && text[token.range()].contains("coding");
            match token.kind() {
                TokenKind::Newline => starts_statement = true,
                TokenKind::Indent | TokenKind::Dedent | TokenKind::NonLogicalNewline => {}
                TokenKind::Comment if !is_encoding => {}
                _ => {
                    let column = std::mem::take(&mut starts_statement)
                        .then(|| source.get_column(token.start()));
                    let enclosing = (definitions.peek())
                        .filter(|definition| definition.statement.start() <= token.start());
                    let hasher = match enclosing {
                        Some(definition) if definition.body.contains(token.start()) => continue,
                        Some(definition) if functions[&definition.name].is_test => {
                            test_headers.update(definition.name.as_bytes());
                            &mut test_headers
                        }
                        _ => &mut import_code,
                    };
                    hasher.update(&column.unwrap_or(usize::MAX).to_le_bytes());
                    hasher.update(text[token.range()].as_bytes());
                    layout.update(&line.to_le_bytes());
                }
            }
        }
        Some(Self {
            import_code: import_code.finish(),
            test_headers: test_headers.finish(),
            layout: layout.finish(),
            has_effects: finder.has_effects,
            functions,
        })
    }

    /// Returns the function that contains the code object which starts at `line`. An anonymous one,
    /// such as a lambda, does not belong to a function in whose header it is.
    pub fn find_function(&self, line: usize, is_anonymous: bool) -> Option<&str> {
        let contains = |&Lines(first, body, last): &Lines| {
            (if is_anonymous { body } else { first }..=last).contains(&line)
        };
        let mut functions = self.functions.iter();
        let (name, _) =
            functions.find(|(_, function)| function.definitions.iter().any(contains))?;
        Some(name)
    }
}

impl Function {
    fn new(is_test: bool) -> Self {
        Self {
            body: Digest::of_bytes(&[]),
            definitions: Vec::new(),
            is_test,
            has_decorator: false,
            uses_line_numbers: false,
            names: BTreeSet::new(),
            assigned_names: BTreeSet::new(),
        }
    }

    fn add_definition(
        &mut self,
        definition: &Definition<'_>,
        tokens: &[Token],
        source: &SourceText<'_>,
    ) {
        let (statement, body) = (definition.statement, &source.text[definition.body]);
        self.body = Digest::of(&(self.body, body));
        self.definitions.push(Lines(
            source.get_line(statement.start()),
            source.get_line(definition.body.start()),
            source.get_line(statement.end()),
        ));
        self.has_decorator |= statement.decorator_list.iter().any(|decorator| {
            let last_name = source.text[decorator.expression.range()].rsplit('.').next();
            !PLAIN_DECORATORS.contains(&last_name.unwrap_or_default())
        });
        self.uses_line_numbers |= ["lineno", "traceback"]
            .iter()
            .any(|word| body.contains(word));
        let mut is_attribute = false;
        for (index, token) in tokens.iter().enumerate() {
            if token.range() == statement.name.range() {
                continue;
            }
            let is_assigned =
                (tokens.get(index + 1)).is_some_and(|next| next.kind() == TokenKind::Equal);
            let text = &source.text[token.range()];
            let word = text.trim_matches(['"', '\'']);
            if !is_attribute && statement.parameters.includes(text) {
                self.names.insert(format!("{PARAMETER_PREFIX}{text}"));
            } else if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_') {
                let names = if is_assigned {
                    &mut self.assigned_names
                } else {
                    &mut self.names
                };
                names.insert(word.to_owned());
            }
            // In `def f(cache=cache)`, the second word is not the parameter.
            is_attribute = text == "." || text == "=" && token.start() < definition.body.start();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MODULE: &str = "import os\nLIMIT = 5\n\nclass Box:\n    size = 1\n\n    @property\n    \
        def area(self, unit=2):\n        'The area.'\n        if unit:\n            return 3\n\n    \
        depth = 7\n\n@mark(8)\ndef test_area():\n    assert 4\n";

    fn parse(text: &str) -> Outline {
        Outline::parse(text, |name| name.starts_with("test")).unwrap()
    }

    /// Returns the names of the parts that differ after `old` is replaced with `new`.
    fn list_changes(old: &str, new: &str) -> String {
        assert!(MODULE.contains(old));
        let (before, after) = (parse(MODULE), parse(&MODULE.replace(old, new)));
        let mut changes = Vec::new();
        changes.extend((before.import_code != after.import_code).then_some("import"));
        changes.extend((before.test_headers != after.test_headers).then_some("headers"));
        for (name, function) in &before.functions {
            let body = after.functions.get(name).map(|function| function.body);
            changes.extend((body != Some(function.body)).then_some(name.as_str()));
        }
        changes.join(" ")
    }

    #[test]
    fn an_edit_changes_only_its_own_part() {
        for (old, new, expected) in [
            ("LIMIT = 5", "LIMIT = 6", "import"),
            ("unit=2", "unit=3", "import"),
            ("The area.", "An area.", "import"),
            ("    depth = 7", "depth = 7", "import"),
            ("    @property\n", "", "import"),
            ("return 3", "return 3\n        return 0", "Box.area"),
            ("assert 4", "assert 5", "test_area"),
            ("mark(8)", "mark(9)", "headers"),
            ("assert 4\n", "assert 4\ndef test_new(): pass", "headers"),
            ("LIMIT = 5", "# The limit.\nLIMIT  =  5", ""),
            ("import os", "# coding: latin-1\nimport os", "import"),
            ("\n", "\r\n", ""),
        ] {
            assert_eq!(list_changes(old, new), expected, "{new}");
        }
    }

    #[test]
    fn a_line_belongs_to_its_outermost_function() {
        let outline = parse(MODULE);
        assert_eq!(outline.find_function(7, false), Some("Box.area"));
        assert_eq!(outline.find_function(11, true), Some("Box.area"));
        assert_eq!(outline.find_function(15, true), None);
        assert_eq!(outline.find_function(13, false), None);
        assert!(!outline.has_effects && parse("os.environ['A'] = ''").has_effects);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_inserted_code_goes_unnoticed(index in 0..MODULE.len(), word in "[a-z0-9]{1,2}") {
            let mut text = MODULE.to_owned();
            text.insert_str(index, &word);
            prop_assert_ne!(Outline::parse(&text, |name| name.starts_with("test")), Some(parse(MODULE)));
        }
    }
}
