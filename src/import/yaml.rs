//! Parses the YAML of CI files. Aliases and merge keys are resolved, and scalars keep their text.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use saphyr_parser::{Event, Parser, ScalarStyle};

use serde_json::Value as Json;

use crate::base::diagnostic::{Error, Result, Source, Span};
use crate::job::TextMap;
use crate::job::coercion::to_text;
use crate::job::scope::MAX_VALUE;
use crate::manifest::matrix::Value;

const MAX_DEPTH: usize = 64;
/// The most nodes in a file after its aliases are expanded. Every 64 bytes of text count as one
/// more node.
const MAX_NODES: usize = 200_000;

/// A YAML value, with its position in the file.
#[derive(Debug, Clone)]
pub struct Node {
    pub kind: Kind,
    /// The tag without its `!`, such as `reference` for GitLab's `!reference`.
    pub tag: Option<Arc<str>>,
    pub span: Span,
}

/// The content of a [`Node`].
#[derive(Debug, Clone)]
pub enum Kind {
    Scalar { text: String, quoted: bool },
    List(Vec<Node>),
    Map(IndexMap<String, Node>),
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.map()?.get(key)
    }

    pub fn map(&self) -> Option<&IndexMap<String, Self>> {
        if let Kind::Map(map) = &self.kind {
            Some(map)
        } else {
            None
        }
    }

    /// Returns the items of a list. Null has no items, and any other node is its own only item.
    pub fn items(&self) -> &[Self] {
        match &self.kind {
            Kind::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns the text of a scalar as it was written.
    pub fn text(&self) -> Option<&str> {
        if let Kind::Scalar { text, .. } = &self.kind {
            Some(text)
        } else {
            None
        }
    }

    pub fn list_entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        self.map().into_iter().flatten()
    }

    /// Returns the text of the scalar at `key`, unless it is null.
    pub fn read_text(&self, key: &str) -> Option<String> {
        let node = self.get(key).filter(|node| !node.is_null())?;
        node.text().map(str::to_owned)
    }

    /// Returns the scalars of the map at `key`. Null is an empty text.
    pub fn read_texts(&self, key: &str) -> TextMap {
        let entries = self.get(key).into_iter().flat_map(Self::list_entries);
        let scalars = entries.filter(|(_, node)| node.text().is_some());
        scalars
            .map(|(name, node)| (name.clone(), node.value().to_string()))
            .collect()
    }

    /// Returns whether `predicate` holds for a key or a scalar in the node.
    pub fn any_text(&self, predicate: &dyn Fn(&str) -> bool) -> bool {
        match &self.kind {
            Kind::Scalar { text, .. } => predicate(text),
            Kind::List(items) => items.iter().any(|item| item.any_text(predicate)),
            Kind::Map(map) => map
                .iter()
                .any(|(key, node)| predicate(key) || node.any_text(predicate)),
        }
    }

    /// Converts the node to the value that expressions read. An unquoted `3.10` stays as it was typed.
    pub fn to_json(&self) -> Json {
        self.convert_to_json(&|number, text| to_text(number) == text)
    }

    /// Converts the node to the value that GitHub reads, in which an unquoted `3.10` is 3.1.
    pub fn to_json_number(&self) -> Json {
        self.convert_to_json(&|_, _| true)
    }

    fn convert_to_json(&self, is_number: &dyn Fn(&Json, &str) -> bool) -> Json {
        match &self.kind {
            _ if self.is_null() => Json::Null,
            Kind::Scalar {
                text,
                quoted: false,
            } if text.starts_with(|c: char| c.is_ascii_digit() || "-+.".contains(c)) => {
                let number = text
                    .parse::<i64>()
                    .map(Json::from)
                    .or(text.parse::<f64>().map(Json::from));
                let number = number
                    .ok()
                    .filter(|number| number.is_number() && is_number(number, text));
                number.unwrap_or_else(|| text.as_str().into())
            }
            Kind::Scalar { .. } => serde_json::json!(self.value()),
            Kind::List(items) => items
                .iter()
                .map(|item| item.convert_to_json(is_number))
                .collect(),
            Kind::Map(map) => map
                .iter()
                .map(|(key, node)| (key.clone(), node.convert_to_json(is_number)))
                .collect(),
        }
    }

    /// Returns the node for a value that an expression at `span` has given.
    pub fn from_json(value: &Json, span: &Span) -> Self {
        let kind = match value {
            Json::Array(items) => Kind::List(
                items
                    .iter()
                    .map(|item| Self::from_json(item, span))
                    .collect(),
            ),
            Json::Object(map) => Kind::Map(
                map.iter()
                    .map(|(key, item)| (key.clone(), Self::from_json(item, span)))
                    .collect(),
            ),
            scalar => Kind::Scalar {
                text: to_text(scalar),
                quoted: scalar.is_string(),
            },
        };
        Self {
            kind,
            tag: None,
            span: span.clone(),
        }
    }

    pub fn is_null(&self) -> bool {
        let Kind::Scalar { text, quoted } = &self.kind else {
            return false;
        };
        !quoted && matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL")
    }

    /// Converts the node to a matrix value. An unquoted number with a fraction stays text, so that
    /// `3.10` does not become 3.1. Null becomes empty text.
    pub fn value(&self) -> Value {
        match &self.kind {
            _ if self.is_null() => Value::Text(String::new()),
            Kind::Scalar {
                text,
                quoted: false,
            } => match (text.as_str(), text.parse::<i64>()) {
                ("true" | "True" | "TRUE", _) => Value::Boolean(true),
                ("false" | "False" | "FALSE", _) => Value::Boolean(false),
                (_, Ok(number)) if number.to_string() == *text => Value::Integer(number),
                _ => Value::Text(text.clone()),
            },
            Kind::Scalar { text, .. } => Value::Text(text.clone()),
            Kind::List(items) => Value::List(items.iter().map(Self::value).collect()),
            Kind::Map(map) => Value::Table(
                map.iter()
                    .map(|(key, node)| (key.clone(), node.value()))
                    .collect(),
            ),
        }
    }
}

/// A list or map whose end the parser has not reached yet.
struct OpenCollection {
    node: Node,
    /// The parser's number for the node's anchor, or 0 if it has none.
    anchor: usize,
    children: Vec<Node>,
    /// The number of nodes that came before this one.
    nodes_before: usize,
}

/// Parses a file and returns its last document, because GitLab allows a header document first.
pub fn parse(source: &Arc<Source>) -> Result<Node> {
    let source = &with_brackets_indented(source);
    let offsets: Vec<usize> = source.text.char_indices().map(|(at, _)| at).collect();
    let offset = |index: usize| offsets.get(index).copied().unwrap_or(source.text.len());
    // Each anchor has its node, the node's size as `MAX_NODES` counts it, and the node's depth.
    let mut anchors = HashMap::<usize, (Node, usize, usize)>::new();
    let mut open: Vec<OpenCollection> = Vec::new();
    let (mut document, mut nodes, mut deepest) = (None, 0, 0);
    for event in Parser::new_from_str(&source.text) {
        let (event, event_span) = event.map_err(|error| {
            let at = offset(error.marker().index());
            source
                .span(at..at)
                .error(format!("invalid YAML: {}", error.info()))
        })?;
        let span = source.span(offset(event_span.start.index())..offset(event_span.end.index()));
        let new_node = |kind, tag: Option<&saphyr_parser::Tag>| Node {
            kind,
            tag: tag.map(|tag| tag.suffix.as_str().into()),
            span: span.clone(),
        };
        let nodes_before = nodes;
        nodes += 1;
        let finished = match event {
            Event::Scalar(text, ..) if text.len() > MAX_VALUE => {
                return Err(Error::usage(format!(
                    "{span}: the value is longer than {} KiB",
                    MAX_VALUE >> 10
                )));
            }
            Event::Scalar(text, style, anchor, tag) => {
                nodes += text.len() / 64;
                let quoted = style != ScalarStyle::Plain
                    || tag.as_ref().is_some_and(|tag| tag.suffix == "str");
                let kind = Kind::Scalar {
                    text: text.into_owned(),
                    quoted,
                };
                Some((new_node(kind, tag.as_deref()), anchor, nodes_before))
            }
            Event::SequenceStart(anchor, tag) => {
                open.push(OpenCollection {
                    node: new_node(Kind::List(Vec::new()), tag.as_deref()),
                    anchor,
                    children: Vec::new(),
                    nodes_before,
                });
                None
            }
            Event::MappingStart(anchor, tag) => {
                open.push(OpenCollection {
                    node: new_node(Kind::Map(IndexMap::new()), tag.as_deref()),
                    anchor,
                    children: Vec::new(),
                    nodes_before,
                });
                None
            }
            Event::SequenceEnd | Event::MappingEnd => match open.pop() {
                Some(closed) => {
                    let node = with_children(closed.node, closed.children)?;
                    Some((node, closed.anchor, closed.nodes_before))
                }
                None => None,
            },
            Event::Alias(anchor) => {
                let (node, size, depth) = anchors
                    .get(&anchor)
                    .ok_or_else(|| span.error("this alias refers to a value that contains it"))?;
                nodes += size;
                deepest = deepest.max(open.len() + depth);
                (nodes <= MAX_NODES).then(|| (node.clone(), 0, nodes_before))
            }
            _ => None,
        };
        if nodes > MAX_NODES {
            return Err(span.error(format!(
                "the file has more than {MAX_NODES} values after its aliases are expanded"
            )));
        }
        if open.len().max(deepest) > MAX_DEPTH {
            return Err(span.error(format!("the file nests deeper than {MAX_DEPTH} levels")));
        }
        let Some((node, anchor, nodes_before)) = finished else {
            continue;
        };
        if anchor != 0 {
            anchors.insert(anchor, (node.clone(), nodes - nodes_before, depth(&node)));
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if node.is_null() => {}
            None => document = Some(node),
        }
    }
    document.ok_or_else(|| Error::usage(format!("{} is empty", source.name)))
}

/// Indents the lines inside `[...]` and `{...}` that the parser rejects. YAML requires them to be
/// indented, including the closing bracket, but CI providers do not.
fn with_brackets_indented(source: &Arc<Source>) -> Arc<Source> {
    const MAX_LINES: usize = 200;
    let mut text = source.text.clone();
    for _ in 0..MAX_LINES {
        let Some(error) = Parser::new_from_str(&text).find_map(Result::err) else {
            break;
        };
        let line_start = text
            .split_inclusive('\n')
            .take(error.marker().line().saturating_sub(1))
            .map(str::len)
            .sum();
        let (before, line) = text.split_at(line_start);
        let is_in_brackets =
            before.matches(['[', '{']).count() > before.matches([']', '}']).count();
        if !error.info().contains("indentation")
            || !is_in_brackets
            || line.starts_with(&" ".repeat(MAX_DEPTH))
        {
            return Arc::clone(source);
        }
        text.insert_str(line_start, &" ".repeat(MAX_DEPTH));
    }
    Source::new(&source.name, &source.path, text)
}

fn depth(node: &Node) -> usize {
    match &node.kind {
        Kind::Scalar { .. } => 0,
        Kind::List(items) => 1 + items.iter().map(depth).max().unwrap_or_default(),
        Kind::Map(map) => 1 + map.values().map(depth).max().unwrap_or_default(),
    }
}

/// Puts the children into a list or map, and applies `<<` merge keys. The children of a map
/// alternate between keys and values.
fn with_children(mut node: Node, children: Vec<Node>) -> Result<Node> {
    let Kind::Map(map) = &mut node.kind else {
        return Ok(Node {
            kind: Kind::List(children),
            ..node
        });
    };
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        match &key.kind {
            Kind::Scalar {
                text,
                quoted: false,
            } if text == "<<" => {
                for merged in value.items() {
                    let merged = merged
                        .map()
                        .ok_or_else(|| merged.span.error("only maps can be merged with `<<`"))?;
                    for (key, value) in merged {
                        map.entry(key.clone()).or_insert_with(|| value.clone());
                    }
                }
            }
            Kind::Scalar { text, .. } => drop(map.insert(text.clone(), value)),
            _ => return Err(key.span.error("a key must be a single value")),
        }
    }
    Ok(node)
}
