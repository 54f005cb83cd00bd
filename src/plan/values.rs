//! Fills in the template values that are known before a cell is prepared.

use std::collections::BTreeMap;

use super::{Plan, known_value};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::manifest::env::{Env, EnvValue};
use crate::manifest::template::{Template, Variable};

/// Returns the value of `{{ env.NAME }}`. Fails if the caller has not set the variable.
pub fn caller_value<'v>(name: &str, vars: &'v Vars) -> Result<&'v str> {
    vars.get(name).ok_or_else(|| {
        Error::usage(format!(
            "`{{{{ env.{name} }}}}` has no value: {name} is not set"
        ))
        .hint(format!(
            "set the variable, or use it only under `when = {{ env.{name} = \"*\" }}`"
        ))
    })
}

impl Plan {
    /// Fills in a template for a dependency's build.
    fn render_for_build(&self, template: &Template, vars: &Vars) -> Result<String> {
        template.render(
            |variable| match (variable, known_value(variable, &self.cell)?) {
                (_, Some(value)) => Ok(value),
                (Variable::EnvOr(name, default), _) if vars.get(name).is_none() => {
                    self.render_for_build(default, vars)
                }
                (Variable::Env(name) | Variable::EnvOr(name, _), _) => {
                    caller_value(name, vars).map(str::to_owned)
                }
                _ => Err(Error::usage(format!(
                    "`{variable}` is not known before the cell is prepared"
                ))),
            },
        )
    }

    /// Returns the environment variables for a dependency's build. Every cell and checkout may
    /// share that build, so its templates cannot use values that need a prepared cell.
    pub fn render_build_env(&self, env: &Env, vars: &Vars) -> Result<BTreeMap<String, String>> {
        let mut rendered = Vars::default();
        for (name, entry) in env {
            let render = |template: &Template| {
                self.render_for_build(template, vars)
                    .map_err(|error| error.at(&self.span(&entry.range)))
            };
            let render_all =
                |list: &[Template]| list.iter().map(render).collect::<Result<Vec<_>>>();
            match &**entry {
                EnvValue::Set(template) => rendered.set(name, render(template)?),
                EnvValue::Unset(_) => {}
                EnvValue::Extend(edit) => {
                    rendered.set(name, vars.get(name).unwrap_or_default());
                    rendered
                        .extend_path(
                            name,
                            &render_all(&edit.prepend)?,
                            &render_all(&edit.append)?,
                        )
                        .map_err(|error| self.span(&entry.range).error(error))?;
                }
            }
        }
        Ok(rendered
            .iter()
            .map(|(name, value)| (name.to_owned(), value.to_string_lossy().into_owned()))
            .collect())
    }
}
