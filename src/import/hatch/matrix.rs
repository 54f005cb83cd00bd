//! Expands a definition into one environment for each combination of its matrix, and applies its
//! overrides.

use indexmap::IndexMap;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::config::{DEFAULT, Definition, Matrix};
use super::options::{Options, Text, Value};
use super::overrides::{Override, Trigger};
use crate::base::host::Host;

/// An environment as `hatch env show` lists it.
#[derive(Debug, Clone)]
pub struct Instance {
    /// Its full name, such as `test.py3.12`.
    pub name: String,
    /// The name of its table in `envs`, such as `test`.
    pub definition: String,
    /// Its values in the matrix. The variable `py` is called `python` here.
    pub variables: IndexMap<String, String>,
    pub options: Options,
    pub unsupported: Vec<String>,
}

/// Returns the number of environments that [`expand`] would return.
pub fn count(definition: &Definition) -> usize {
    let size = |matrix: &Matrix| matrix.values().map(Vec::len).fold(1, usize::saturating_mul);
    let matrices = definition.matrices.as_ref();
    matrices.map_or(1, |all| all.iter().map(size).fold(0, usize::saturating_add))
}

/// Returns the environments of the definition that is called `name`, in hatch's order.
pub fn expand(name: &str, definition: &Definition, host: &Host) -> Vec<Instance> {
    let overrides = definition.overrides.as_deref().unwrap_or_default();
    let mut base = Instance {
        name: name.to_owned(),
        definition: name.to_owned(),
        variables: IndexMap::new(),
        options: definition.options.clone(),
        unsupported: definition.unsupported.clone(),
    };
    let platform = host.platform.to_string();
    for change in overrides {
        let value = match change.trigger {
            Trigger::Platform => (change.subject == platform).then_some(platform.as_str()),
            Trigger::Env => host.vars.get(&change.subject),
            Trigger::Matrix | Trigger::Name => None,
        };
        if let Some(value) = value {
            change.apply(&mut base.options, value, host);
        }
    }
    let Some(matrices) = &definition.matrices else {
        return vec![base];
    };
    let by_name = overrides.iter().filter(|one| one.trigger == Trigger::Name);
    let mut patterns = Vec::new();
    for change in by_name {
        let ascii = syntax::Config::new().unicode(false).utf8(false);
        match Regex::builder().syntax(ascii).build(&change.subject) {
            Ok(pattern) => patterns.push((pattern, change)),
            Err(_) => base.unsupported.push(format!(
                "{}: the regular expression `{}` is not supported",
                change.span, change.subject
            )),
        }
    }
    let mut instances = IndexMap::new();
    for values in matrices.iter().flat_map(combinations) {
        let mut instance = with_values(&base, &values, overrides, host);
        for (pattern, change) in &patterns {
            if pattern.is_match(&instance.name) {
                change.apply(&mut instance.options, &instance.name, host);
            }
        }
        if name != DEFAULT {
            instance.name = format!("{name}.{}", instance.name);
        }
        instances.insert(instance.name.clone(), instance);
    }
    instances.into_values().collect()
}

type Combination<'a> = IndexMap<&'a str, &'a Text>;

fn combinations(matrix: &Matrix) -> Vec<Combination<'_>> {
    let mut all = vec![Combination::new()];
    for (variable, values) in matrix {
        let mut longer = Vec::new();
        for combination in &all {
            for value in values {
                let mut combination = combination.clone();
                combination.insert(variable, value);
                longer.push(combination);
            }
        }
        all = longer;
    }
    all
}

/// Returns `base` for one combination. Its name does not have the definition's name in front yet.
fn with_values(
    base: &Instance,
    values: &Combination<'_>,
    overrides: &[Override],
    host: &Host,
) -> Instance {
    let mut instance = base.clone();
    let options = &mut instance.options;
    for change in overrides {
        if change.trigger == Trigger::Matrix
            && let Some(value) = values.get(change.subject.as_str())
        {
            change.apply(options, &value.text, host);
        }
    }
    let format = options.text("matrix-name-format");
    let format = format.map_or("{value}", |format| &format.text).to_owned();
    let mut parts = Vec::new();
    for (&variable, &value) in values {
        let text = value.text.clone();
        if matches!(variable, "py" | "python") {
            parts.push(format!("py{}", text.strip_prefix("py").unwrap_or(&text)));
            let python = (Value::Text(value.clone()), value.span.clone());
            options.0.insert("python".to_owned(), python);
            instance.variables.insert("python".to_owned(), text);
        } else {
            let part = format.replace("{variable}", variable);
            parts.push(part.replace("{value}", &text));
            instance.variables.insert(variable.to_owned(), text);
        }
    }
    instance.name = parts.join("-");
    instance
}
