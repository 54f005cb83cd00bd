//! Reads the settings of one tox environment, and applies their conditions.

use indexmap::{IndexMap, IndexSet};

use super::config::{BASE, CORE, Config, Entry, Written};
use super::factors;
use crate::base::diagnostic::Result;
use crate::base::host::{self, Host, Platform};
use crate::import::template_text::TemplateText;

/// Other names of keys, after [`super::config::normalize`].
const ALIASES: [(&str, &str); 5] = [
    ("usedevelop", "develop"),
    ("nopackage", "skipsdist"),
    ("packageroot", "setupdir"),
    ("systemsitepackages", "sitepackages"),
    ("packageenv", "isolatedbuildenv"),
];

/// A setting after its conditions and substitutions have been applied.
#[derive(Debug, Clone)]
pub enum Value {
    Text(TemplateText),
    List(Vec<Value>),
    Table(IndexMap<String, Value>),
}

/// When the values of substitutions are needed, which decides which of them stay placeholders.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The value decides what the cell is, so everything is filled in now.
    Reading,
    /// The value is a requirement, in which only the caller's variables stay placeholders.
    Installing,
    Running,
}

/// One tox environment, such as `py312-django42`.
pub struct Env<'a> {
    pub name: &'a str,
    pub config: &'a Config,
    pub host: &'a Host,
    /// What was not carried over and could change the verdict, each with its file and line.
    pub unsupported: IndexSet<String>,
    /// What was not carried over and cannot change the verdict.
    pub warnings: IndexSet<String>,
    /// The directories such as `.tox` that values refer to, and that tox would have created.
    pub shared_directories: IndexSet<&'static str>,
    /// The titles of the sections that apply, most specific first.
    pub(super) sections: Vec<String>,
    pub(super) stage: Stage,
    /// The line of the entry that is being read.
    pub(super) line: usize,
    pub(super) substitutions: usize,
    /// The `setenv` variables that are being expanded. Inside its own value, a variable's name
    /// refers to the caller's variable.
    pub(super) expanding: Vec<String>,
}

impl<'a> Env<'a> {
    /// Creates an environment that reads the given sections.
    pub fn of_sections(name: &'a str, titles: &[&str], config: &'a Config, host: &'a Host) -> Self {
        Self {
            name,
            config,
            host,
            unsupported: IndexSet::new(),
            warnings: IndexSet::new(),
            shared_directories: IndexSet::new(),
            sections: titles.iter().map(ToString::to_string).collect(),
            stage: Stage::Reading,
            line: 1,
            substitutions: 0,
            expanding: Vec::new(),
        }
    }

    /// Creates a test environment. It reads its own sections, and then those that `base` names.
    pub fn new(name: &'a str, config: &'a Config, host: &'a Host) -> Result<Self> {
        let mut env = Self::of_sections(name, &[], config, host);
        env.sections = config.env_sections.get(name).cloned().unwrap_or_default();
        let mut bases = vec![BASE.to_owned()];
        if env.entry("base").is_some() {
            bases = env.items("base")?;
        }
        for base in bases {
            let own = config.env_sections.get(&base);
            let own = own.filter(|_| !config.sections.contains_key(&base));
            env.sections.extend(own.cloned().unwrap_or(vec![base]));
        }
        Ok(env)
    }

    /// Returns an environment that reads tox's own settings.
    pub fn core(config: &'a Config, host: &'a Host) -> Self {
        Self::of_sections("", &[CORE], config, host)
    }

    /// Returns whether a condition on this factor holds.
    pub fn has_factor(&self, factor: &str) -> bool {
        let is_host = match factor {
            "x86_64" | "arm64" | "aarch64" => host::Arch::new(factor) == self.host.arch,
            other => other == sys_platform(self.host.platform),
        };
        is_host || self.name.split('-').any(|own| own == factor)
    }

    /// Returns the entry that gives the environment a setting. An entry of INI is passed over if
    /// all its lines have conditions that do not hold.
    pub fn entry(&self, key: &str) -> Option<&'a Entry> {
        let alias = ALIASES.iter().find(|(name, _)| *name == key);
        let keys = [key].into_iter().chain(alias.map(|(_, alias)| *alias));
        let config = self.config;
        let mut entries = (self.sections.iter())
            .flat_map(|title| keys.clone().filter_map(|key| config.get(title, key)));
        entries.find(|entry| match &entry.value {
            Written::Ini(text) => text.is_empty() || !self.applicable(text).is_empty(),
            Written::Toml(_) => true,
        })
    }

    /// Returns the lines of an INI value that apply to this environment, without their comments and
    /// conditions. A line that ends in a backslash is joined to the next.
    pub(super) fn applicable(&self, value: &str) -> String {
        let mut kept = String::new();
        let mut is_dropping = false;
        for line in value.lines().map(without_comment).filter(|l| !l.is_empty()) {
            let continues = kept.ends_with("\\\n");
            let line_text = factors::applicable(line, |factor| self.has_factor(factor))
                .filter(|_| !is_dropping || continues || factors::condition(line).is_some());
            is_dropping = line_text.is_none() && line.ends_with('\\');
            match line_text {
                Some(text) => kept.extend([text, "\n"]),
                // The dropped line was the end of a command, which so ends one line earlier.
                None if continues && !is_dropping => kept.replace_range(kept.len() - 2.., "\n"),
                None => {}
            }
        }
        kept.replace("\\\n", "").replace("\\#", "#")
    }

    /// Returns a setting, or `None` if it is not set.
    pub fn value(&mut self, key: &str, stage: Stage) -> Result<Option<Value>> {
        self.stage = stage;
        let entry = self.entry(key);
        entry.map(|entry| self.evaluate(entry, 0)).transpose()
    }

    pub(super) fn evaluate(&mut self, entry: &Entry, depth: usize) -> Result<Value> {
        let outer_line = std::mem::replace(&mut self.line, entry.line);
        let value = match &entry.value {
            Written::Ini(text) => {
                let text = self.applicable(text);
                Value::Text(self.substitute(text.trim_end(), depth)?)
            }
            Written::Toml(value) => self.replace(value, depth)?,
        };
        if depth > 0 {
            self.line = outer_line;
        }
        Ok(value)
    }

    /// Returns the non-empty lines of a setting, or the items of its list.
    pub fn lines(&mut self, key: &str, stage: Stage) -> Result<Vec<TemplateText>> {
        let value = self.value(key, stage)?;
        Ok(value.map(|value| value.lines()).unwrap_or_default())
    }

    /// Returns the items of a list whose items are separated by line breaks or commas.
    pub fn items(&mut self, key: &str) -> Result<Vec<String>> {
        let lines = self.lines(key, Stage::Reading)?;
        let items = lines.iter().flat_map(|line| line.split_terminator(','));
        let items = items.map(|item| item.trim().to_string());
        Ok(items.filter(|item| !item.is_empty()).collect())
    }

    /// Returns a setting that is a single value. It is `None` if it is empty.
    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        let line = self.lines(key, Stage::Reading)?.pop();
        Ok(line.map(|line| line.to_string()))
    }

    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        let is_true = |text: String| ["true", "yes", "on", "1"].contains(&&*text.to_lowercase());
        Ok(self.text(key)?.map(is_true))
    }

    pub fn is_on(&mut self, key: &str) -> Result<bool> {
        Ok(self.flag(key)? == Some(true))
    }

    /// Makes the environment refuse to run. `text` is the part of the current entry that is meant.
    pub fn refuse(&mut self, text: &str, reason: impl AsRef<str>) {
        let place = self.config.locate(self.line, text);
        self.unsupported
            .insert(format!("{place}: {}", reason.as_ref()));
    }

    pub fn warn(&mut self, text: &str, message: impl AsRef<str>) {
        let place = self.config.locate(self.line, text);
        self.warnings
            .insert(format!("{place}: {}", message.as_ref()));
    }
}

impl Value {
    /// Returns the value as text, with one line for each item of a list.
    pub fn to_text(&self) -> TemplateText {
        let lines: Vec<TemplateText> = match self {
            Self::Text(text) => return text.clone(),
            Self::List(items) => items.iter().map(Self::to_text).collect(),
            Self::Table(table) => {
                let assignments = table.iter().map(|(name, value)| {
                    TemplateText::join([format!("{name}=").as_str().into(), value.to_text()], "")
                });
                assignments.collect()
            }
        };
        TemplateText::join(lines, "\n")
    }

    pub fn lines(&self) -> Vec<TemplateText> {
        let lines = self.to_text().split_terminator('\n');
        let lines = lines.iter().map(TemplateText::trim);
        lines.filter(|line| !line.is_empty()).collect()
    }
}

/// Returns Python's `sys.platform`.
pub fn sys_platform(platform: Platform) -> &'static str {
    match platform {
        Platform::Linux => "linux",
        Platform::Macos => "darwin",
        Platform::Windows => "win32",
    }
}

/// Removes a comment, which starts at a `#` that has a space on either side.
fn without_comment(line: &str) -> &str {
    let starts_comment = |&(at, _): &(usize, &str)| {
        let (before, after) = (&line[..at], &line[at + 1..]);
        before.chars().last().is_none_or(char::is_whitespace)
            || !before.ends_with('\\') && after.chars().next().is_none_or(char::is_whitespace)
    };
    let start = line.match_indices('#').find(starts_comment);
    start.map_or(line, |(at, _)| &line[..at]).trim()
}
