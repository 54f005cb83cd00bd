//! Generates the manifest's JSON Schema.
//!
//! The schema of the settings is derived from their types. The other tables are parsed by hand, so
//! their schema is written out here.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::Settings;
use super::ci::Ci;
use super::matrix::Selector;
use super::step::Step;

const DEFINITIONS: &str = "#/definitions/";

/// Returns the manifest's JSON Schema, which is committed as `envgrid.schema.json`.
pub fn schema() -> Value {
    let mut generator = SchemaSettings::draft07().into_generator();
    let [ci, selector, step] = [
        generator.subschema_for::<Ci>(),
        generator.subschema_for::<Selector>(),
        generator.subschema_for::<Step>(),
    ];
    let mut root = generator.into_root_schema_for::<Settings>().to_value();
    let mut definitions = root["definitions"].as_object().cloned().unwrap_or_default();
    let patches: Vec<_> = definitions
        .iter()
        .map(|(name, definition)| (format!("{name}Patch"), patch(definition)))
        .collect();
    definitions.extend(patches);

    // Overrides and named cells accept all these keys, in addition to their own.
    let mut patch_keys = patch(&root)["properties"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    patch_keys["step"] = json!({
        "description": "Changes to existing steps, by step name.",
        "type": "object",
        "additionalProperties": patch(step.as_value()),
    });
    let table = |description: &str, own_keys: Value| {
        let keys = own_keys
            .as_object()
            .into_iter()
            .flatten()
            .chain(&patch_keys);
        let keys: Map<_, _> = keys
            .map(|(key, schema)| (key.clone(), schema.clone()))
            .collect();
        json!({
            "description": description,
            "type": "object",
            "properties": keys,
            "additionalProperties": false,
        })
    };
    let mut named = cell_keys();
    named["steps"] = json!({
        "description": "The names of the steps that this cell runs, in order. \
            A step that is listed here runs only in the cells that list it.",
        "type": "array",
        "items": { "type": "string" },
    });
    let keys = &mut root["properties"];
    keys["requires-envgrid"] = json!({
        "description": "The versions of envgrid that may read this manifest, \
            as a semver range such as `>=0.1`.",
        "type": "string",
    });
    keys["jobs"] = json!({
        "description": "The number of cells whose steps run at once, or `auto` for one on each \
            core. `--jobs` overrides it. Default: `1`.",
        "anyOf": [{ "type": "integer", "minimum": 1 }, { "type": "string", "enum": ["auto"] }],
    });
    keys["order"] = json!({
        "description": "The ids of cells, in the order in which they run. `*` stands for all the \
            other cells. Default: the cells of the matrix, and then the named cells.",
        "type": "array",
        "items": { "type": "string" },
    });
    keys["matrix"] = matrix();
    keys["cell"] = json!({
        "description": "Cells that are not part of the matrix, by name. \
            Each of them can also change any setting.",
        "type": "object",
        "additionalProperties": table("A cell that is not part of the matrix.", named),
    });
    let conditions = json!({
        "when": {
            "description": "Apply the override only to the cells that match this selector.",
            "allOf": [selector],
        },
        "unless": {
            "description": "Do not apply the override to the cells that match this selector.",
            "allOf": [selector],
        },
    });
    keys["override"] = json!({
        "description": "Changes to the settings of the cells that match a selector. \
            Overrides are applied in order.",
        "type": "array",
        "items": table("Settings for the cells that match a selector.", conditions),
    });
    keys["ci"] = json!({ "description": "How CI pipelines are generated.", "allOf": [ci] });
    root["title"] = "envgrid.toml".into();
    root["description"] =
        "envgrid's manifest: envgrid.toml, or the [tool.envgrid] table in pyproject.toml.".into();
    root["definitions"] = definitions.into();
    root
}

/// Returns the schema for an override of the value that `schema` describes. In an override no key
/// is required, and a list can also be written as `{ replace = [...] }`.
fn patch(schema: &Value) -> Value {
    let Value::Object(keys) = schema else {
        return schema.clone();
    };
    let patch_each = |schemas: &Value| match schemas {
        Value::Object(by_name) => by_name
            .iter()
            .map(|(name, schema)| (name.clone(), patch(schema)))
            .collect(),
        schemas => schemas
            .as_array()
            .into_iter()
            .flatten()
            .map(patch)
            .collect::<Value>(),
    };
    let patched = keys
        .iter()
        .filter(|(key, _)| *key != "required")
        .map(|(key, value)| {
            let value = match (key.as_str(), value.as_str()) {
                ("$ref", Some(name)) if name.starts_with(DEFINITIONS) => {
                    format!("{name}Patch").into()
                }
                ("properties" | "anyOf" | "allOf", _) => patch_each(value),
                ("additionalProperties", _) => patch(value),
                _ => value.clone(),
            };
            (key.clone(), value)
        });
    let patched: Value = patched.collect();
    if !keys.contains_key("items") {
        return patched;
    }
    let replacement = json!({
        "type": "object",
        "properties": { "replace": schema },
        "required": ["replace"],
        "additionalProperties": false,
    });
    json!({ "anyOf": [patched, replacement] })
}

/// Returns the schemas of the cell keys that have a meaning to envgrid.
fn cell_keys() -> Value {
    let text = |description: &str| json!({ "description": description, "type": "string" });
    json!({
        "os": {
            "description": "The machine for the cell: a runner label such as `ubuntu-24.04`, \
                or a list of labels.",
        },
        "platform": text("The platform: `linux`, `macos` or `windows`. Default: taken from `os`."),
        "arch": text("The architecture, such as `x86_64` or `aarch64`. Default: taken from `os`."),
        "python": {
            "description": "The interpreter, such as `3.12`, `>=3.10`, `3.13t` or `pypy3.10`. \
                It can also be an ABI tag or a path.",
            "type": ["string", "integer"],
        },
        "requires": text(
            "The versions of the runtime requirements: `minimal`, `latest`, or `locked` for those \
             in the project's own lock. \
             `oldest` and `lowest` are other names for `minimal`. Default: `latest`."
        ),
        "release": text(
            "The kind of releases to use: `stable`, or `pre` to allow pre-releases. \
             Default: `stable`."
        ),
        "allow-failure": {
            "description": "Whether the cell may fail without changing the exit code.",
            "type": ["boolean", "string"],
        },
        "timeout": text("The time limit for all the cell's steps together, such as `40m`."),
    })
}

/// Returns the schema of `[matrix]`.
fn matrix() -> Value {
    let combination = |description: &str| {
        json!({
            "description": description,
            "type": "object",
            "properties": cell_keys(),
        })
    };
    let list =
        |item: Value| json!({ "description": item["description"], "type": "array", "items": item });
    let mut keys = cell_keys();
    // In the matrix, each key is an axis, so it takes a list of values.
    for key in keys.as_object_mut().into_iter().flat_map(Map::values_mut) {
        *key = list(key.take());
    }
    keys["include"] = list(combination(
        "Each entry adds its values to the cells whose axis values it matches. \
         If it matches none, it becomes a new cell.",
    ));
    keys["exclude"] = list(combination(
        "Each entry removes the cells that have all of its values.",
    ));
    keys["defaults"] = combination("Default values for the keys that a cell does not have.");
    json!({
        "description": "The axes whose combinations are the cells. \
            Every key except `include`, `exclude` and `defaults` is an axis.",
        "type": "object",
        "properties": keys,
        "additionalProperties": { "type": "array", "minItems": 1 },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_up_to_date;

    #[test]
    fn the_committed_schema_is_current() {
        assert_up_to_date("envgrid.schema.json", &format!("{:#}\n", schema()));
    }
}
