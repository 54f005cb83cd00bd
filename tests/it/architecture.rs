//! Checks that the modules depend on each other in the order of the table in
//! `docs/architecture.md`, and that the modules of a directory have no dependency cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

/// A path from the crate's root, such as `["tools", "uv", "Failure"]`.
type ItemPath = Vec<String>;

/// The modules that only tests and the fuzzer use. They may depend on any other module.
const TEST_SUPPORT: [&str; 2] = ["fuzz", "testing"];

#[derive(Default)]
struct Sources {
    modules: BTreeSet<ItemPath>,
    /// Each path that starts with `crate`, `super` or `self`, as a pair of the module that contains
    /// it and the path itself.
    uses: Vec<(ItemPath, ItemPath)>,
    /// Maps each name that a `pub use` re-exports to its original path.
    reexports: BTreeMap<ItemPath, ItemPath>,
}

impl Sources {
    fn read() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let mut sources = Self::default();
        for entry in ignore::Walk::new(&root) {
            let file = entry.unwrap().into_path();
            if file.extension().is_some_and(|extension| extension == "rs") {
                let name = file.strip_prefix(&root).unwrap().with_extension("");
                let parts = name.iter().map(|part| part.display().to_string());
                let module = parts.filter(|part| !["mod", "lib", "main"].contains(&part.as_str()));
                sources.add(module.collect(), &fs::read_to_string(&file).unwrap());
            }
        }
        sources
    }

    fn add(&mut self, module: ItemPath, code: &str) {
        let without_tests = code.split("\nmod tests {").next().unwrap();
        self.scan(&module, without_tests.parse().unwrap());
        self.modules.insert(module);
    }

    fn scan(&mut self, module: &ItemPath, code: TokenStream) {
        let tokens: Vec<TokenTree> = code.into_iter().collect();
        let is = |at: Option<usize>, text: &str| {
            at.and_then(|at| tokens.get(at))
                .is_some_and(|token| token.to_string() == text)
        };
        for (at, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Group(group) => self.scan(module, group.stream()),
                TokenTree::Ident(word)
                    if ["crate", "super", "self"].iter().any(|start| word == start)
                        && is(Some(at + 2), ":")
                        && !is(at.checked_sub(2), ":") =>
                {
                    for path in expand(module.clone(), &tokens[at..]) {
                        if is(at.checked_sub(1), "use") && is(at.checked_sub(2), "pub") {
                            let offered = module.iter().chain(path.last()).cloned().collect();
                            self.reexports.insert(offered, path.clone());
                        }
                        self.uses.push((module.clone(), path));
                    }
                }
                _ => {}
            }
        }
    }

    /// Returns each pair of modules of one directory in which the first uses the second.
    fn edges(&self) -> BTreeSet<(ItemPath, ItemPath)> {
        let edge = |(from, to): &(ItemPath, ItemPath)| {
            let reexported = (1..=to.len()).find_map(|length| self.reexports.get(&to[..length]));
            let to = reexported.unwrap_or(to);
            let fork = from.iter().zip(to).position(|(a, b)| a != b)?;
            let is_product = ![from, to]
                .iter()
                .any(|path| TEST_SUPPORT.contains(&path[0].as_str()));
            (is_product && self.modules.contains(&to[..=fork]))
                .then(|| (from[..=fork].to_vec(), to[..=fork].to_vec()))
        };
        self.uses.iter().filter_map(edge).collect()
    }

    /// Returns the edges that are part of a cycle.
    fn cycles(&self) -> Vec<String> {
        let mut edges = self.edges();
        loop {
            let before = edges.clone();
            edges.retain(|(from, to)| {
                before.iter().any(|edge| edge.1 == *from) && before.iter().any(|edge| edge.0 == *to)
            });
            if edges == before {
                return edges.iter().map(describe).collect();
            }
        }
    }
}

/// Returns the paths that `tokens` start with: one, or several where there are braces.
fn expand(mut path: ItemPath, tokens: &[TokenTree]) -> Vec<ItemPath> {
    for (at, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Punct(sign) if sign.as_char() == ':' => {}
            _ if at % 3 != 0 => break,
            TokenTree::Ident(word) if word == "crate" => path.clear(),
            TokenTree::Ident(word) if word == "super" => drop(path.pop()),
            TokenTree::Ident(word) if word == "self" => {}
            TokenTree::Ident(word) => path.push(word.to_string()),
            TokenTree::Group(group) => {
                let inside: Vec<TokenTree> = group.stream().into_iter().collect();
                let items = inside.split(|token| token.to_string() == ",");
                return items.flat_map(|item| expand(path.clone(), item)).collect();
            }
            _ => break,
        }
    }
    vec![path]
}

fn describe((from, to): &(ItemPath, ItemPath)) -> String {
    format!("{} uses {}", from.join("::"), to.join("::"))
}

/// Returns the directories in the first column of the table of layers.
fn documented_order() -> Vec<String> {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/architecture.md");
    let page = fs::read_to_string(page).unwrap();
    let directory = |line: &str| Some(line.strip_prefix("| `")?.split_once("/` |")?.0.to_owned());
    page.lines().filter_map(directory).collect()
}

#[test]
fn each_directory_uses_only_those_above_it_in_the_documented_table() {
    let (sources, order) = (Sources::read(), documented_order());
    let directories = sources.modules.iter().filter_map(|module| module.first());
    let directories = directories.filter(|directory| !TEST_SUPPORT.contains(&directory.as_str()));
    assert_eq!(directories.collect::<BTreeSet<_>>(), order.iter().collect());

    let rank = |module: &ItemPath| order.iter().position(|directory| *directory == module[0]);
    let edges = sources.edges();
    let upward = edges.iter().filter(|(from, to)| rank(from) < rank(to));
    assert_eq!(upward.map(describe).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_modules_of_a_directory_have_no_dependency_cycle() {
    assert_eq!(Sources::read().cycles(), [""; 0]);
}

#[test]
fn a_cycle_is_found_through_braces_macros_and_reexports() {
    let mut sources = Sources::default();
    for (module, code) in [
        ("a", "pub use self::x::X;"),
        ("a/x", "use crate::a::{y::Y, z};"),
        ("a/y", "fn f() { println!(\"{}\", super::X::NAME); }"),
        ("a/z", ""),
    ] {
        sources.add(module.split('/').map(str::to_owned).collect(), code);
    }
    assert_eq!(sources.cycles(), ["a::x uses a::y", "a::y uses a::x"]);
}
