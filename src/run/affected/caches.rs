//! Finds the inputs of the results that tests leave in caches, and the functions that may read them.
//!
//! A trace says under which names the caches are reachable. The functions that mention such a name
//! are its accessors, and whatever they call may end up in the cache.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::recording::{Cache, Input, Recording};
use crate::python::outline::Function;

/// An input, a function outside the project, or a name that functions call each other by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Node<'a> {
    Input(usize),
    /// The index of a trace, and the index of the function in it.
    Library(usize, usize),
    Name(&'a str),
}

pub type CallGraph<'a> = HashMap<Node<'a>, Vec<Node<'a>>>;

struct CalledFunction<'a> {
    index: usize,
    /// The parts of the qualified name, from the function's own to that of its outermost class.
    path: Vec<&'a str>,
    function: &'a Function,
    /// Whether it is a test or a fixture, which only pytest calls.
    is_entry_point: bool,
}

/// Returns the caches of `recording`, with the sources that the input sets `new_sets` add to them.
pub fn update_caches<'a>(
    recording: &'a Recording,
    new_sets: &BTreeSet<usize>,
    mut graph: CallGraph<'a>,
) -> Vec<Cache> {
    let describe = |(index, input): (usize, &'a Input)| {
        let Input::Function(file, name) = input else {
            return None;
        };
        let function = recording.outlines.get(file)?.functions.get(name)?;
        Some(CalledFunction {
            index,
            path: name.rsplit('.').collect(),
            function,
            is_entry_point: function.is_test
                || function.has_decorator && function.names.contains("fixture"),
        })
    };
    let functions = Vec::from_iter(recording.inputs.iter().enumerate().filter_map(describe));
    add_calls_by_name(&functions, &mut graph);
    let mut caches = recording.caches.clone();
    for cache in &mut caches {
        let accessors = find_accessors(&cache.names, &functions);
        let may_fill = |called: &CalledFunction<'_>| cache.is_direct || !called.function.is_test;
        let writers = accessors.iter().filter(|(called, _)| may_fill(called));
        let writers = Vec::from_iter(writers.map(|(called, _)| called.index));
        for set in new_sets {
            add_callees(&writers, &recording.sets[*set], &graph, &mut cache.sources);
        }
        let readers = accessors.iter().filter(|(_, may_read)| *may_read);
        cache.users.extend(readers.map(|(called, _)| called.index));
    }
    caches
}

/// Adds the calls that a trace can lack, because it has only the first call of each function in a test.
fn add_calls_by_name<'a>(functions: &[CalledFunction<'a>], graph: &mut CallGraph<'a>) {
    let mut callable = HashSet::new();
    for CalledFunction { index, path, .. } in functions.iter().filter(|one| !one.is_entry_point) {
        // Code that names a class may call its special methods.
        let name = match path[..] {
            [name, class, ..] if name.ends_with("__") => class,
            _ => path[0],
        };
        callable.insert(name);
        graph
            .entry(Node::Name(name))
            .or_default()
            .push(Node::Input(*index));
    }
    for CalledFunction {
        index, function, ..
    } in functions
    {
        let names = function
            .names
            .iter()
            .filter(|name| callable.contains(name.as_str()));
        let callees = graph.entry(Node::Input(*index)).or_default();
        callees.extend(names.map(|name| Node::Name(name)));
    }
}

/// Returns the functions that use a cache with these `names`, each with whether it may read the cache.
fn find_accessors<'f, 'a>(
    names: &[String],
    functions: &'f [CalledFunction<'a>],
) -> Vec<(&'f CalledFunction<'a>, bool)> {
    // Python stores `__x` of the class `C` as `_C__x`.
    let unmangled = names
        .iter()
        .filter_map(|name| Some(&name[name.find("__")?..]));
    let names = Vec::from_iter(names.iter().map(String::as_str).chain(unmangled));
    let mut accessors = Vec::new();
    for called in functions {
        // A caching decorator stores a result under the function's name, perhaps with an underscore.
        let is_named =
            |name: &str| name.trim_start_matches('_') == called.path[0].trim_start_matches('_');
        let may_read = names
            .iter()
            .any(|name| is_named(name) || called.function.names.contains(*name));
        if may_read
            || names
                .iter()
                .any(|name| called.function.assigned_names.contains(*name))
        {
            accessors.push((called, may_read));
        }
    }
    // A function may compute a result between its calls of a getter and a setter.
    let helpers = accessors
        .iter()
        .map(|(called, _)| called)
        .filter(|called| called.path.len() == 1);
    let helpers = BTreeSet::from_iter(helpers.map(|called| called.path[0]));
    for called in functions.iter().filter(|called| !called.function.is_test) {
        if helpers
            .iter()
            .filter(|name| called.function.names.contains(**name))
            .count()
            > 1
        {
            accessors.push((called, false));
        }
    }
    accessors
}

/// Adds the `accessors` in the sorted `set` to `sources`, with all in `set` that they lead to.
fn add_callees(
    accessors: &[usize],
    set: &[usize],
    graph: &CallGraph<'_>,
    sources: &mut BTreeSet<usize>,
) {
    let is_in_set = |index: &usize| set.binary_search(index).is_ok();
    let mut pending = Vec::from_iter(accessors.iter().copied().filter(is_in_set).map(Node::Input));
    let mut visited = HashSet::new();
    while let Some(node) = pending.pop() {
        if matches!(node, Node::Input(index) if !is_in_set(&index)) || !visited.insert(node) {
            continue;
        }
        if let Node::Input(index) = node {
            sources.insert(index);
        }
        pending.extend(graph.get(&node).into_iter().flatten());
    }
}
