//! Compares values as GitHub does: numbers by value, text without case, and with type coercion.

use serde_json::Value as Json;

/// Returns a member of an object, ignoring case, or an item of an array. A missing one is null.
pub fn get_member<'a>(value: &'a Json, key: &str) -> &'a Json {
    let member = value
        .as_object()
        .and_then(|map| map.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)));
    member
        .map(|(_, value)| value)
        .or_else(|| value.get(key.parse::<usize>().ok()?))
        .unwrap_or(&Json::Null)
}

/// Coerces a value to a number, which is NaN if the value has no numeric form.
pub fn to_number(value: &Json) -> f64 {
    match value {
        Json::Null => 0.0,
        Json::Bool(flag) => f64::from(u8::from(*flag)),
        Json::String(text) if text.trim().is_empty() => 0.0,
        Json::String(text) => text.trim().parse().unwrap_or(f64::NAN),
        other => other.as_f64().unwrap_or(f64::NAN),
    }
}

/// Coerces a value to text. Null is empty.
pub fn to_text(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        Json::Number(_) => to_number(value).to_string(),
        other => other.to_string(),
    }
}

/// Returns whether a value counts as true in a condition.
pub fn is_truthy(value: &Json) -> bool {
    match value {
        Json::String(text) => !text.is_empty(),
        Json::Array(_) | Json::Object(_) => true,
        other => to_number(other) != 0.0,
    }
}

pub fn is_equal(a: &Json, b: &Json) -> bool {
    match (a, b) {
        (Json::String(a), Json::String(b)) => a.to_lowercase() == b.to_lowercase(),
        _ => to_number(a) == to_number(b),
    }
}

/// Returns whether `value` matches a value of an `include` or `exclude` entry. A table is compared
/// only on the keys that `pattern` has, and a list matches if it starts with `pattern`.
pub fn matches_pattern(value: &Json, pattern: &Json) -> bool {
    match pattern {
        Json::Object(map) => map
            .iter()
            .all(|(key, pattern)| matches_pattern(get_member(value, key), pattern)),
        Json::Array(items) => items
            .iter()
            .enumerate()
            .all(|(index, pattern)| matches_pattern(&value[index], pattern)),
        scalar => is_equal(value, scalar),
    }
}
