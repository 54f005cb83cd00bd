//! Parses INI files in the way that Python's `configparser` does.

use indexmap::IndexMap;

/// The keys and values of one section.
pub type Section = IndexMap<String, String>;

/// Returns the sections by name. Keys are converted to lower case, and an indented line continues
/// the value above it.
pub fn parse(text: &str) -> IndexMap<String, Section> {
    let sections = parse_with_lines(text).into_iter();
    let values = |section: IndexMap<String, (String, usize)>| {
        let entries = section.into_iter();
        entries.map(|(key, (value, _))| (key, value)).collect()
    };
    (sections.map(|(name, section)| (name, values(section)))).collect()
}

/// Does the same as [`parse`], and gives each value the number of the line on which it starts.
pub fn parse_with_lines(text: &str) -> IndexMap<String, IndexMap<String, (String, usize)>> {
    let mut sections = IndexMap::<String, IndexMap<String, (String, usize)>>::new();
    let mut section = String::new();
    // This holds the most recent key and its indentation, for continuation lines.
    let mut last_key: Option<(String, usize)> = None;
    // For Python, a carriage return on its own also ends a line.
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        if let Some((key, _)) = last_key
            .as_ref()
            .filter(|(_, key_indent)| indent > *key_indent)
        {
            sections[&section][key].0 += &format!("\n{content}");
        } else if let Some((name, _)) = content
            .strip_prefix('[')
            .and_then(|rest| rest.rsplit_once(']'))
        {
            (section, last_key) = (name.trim().to_owned(), None);
            sections.entry(section.clone()).or_default();
        } else if let Some((key, value)) = content.split_once(['=', ':']) {
            let key = key.trim().to_lowercase();
            sections
                .entry(section.clone())
                .or_default()
                .insert(key.clone(), (value.trim().to_owned(), number));
            last_key = Some((key, indent));
        }
    }
    sections
}

#[test]
fn every_line_ending_gives_the_same_result() {
    let text = "[a]\nb =\n  c\n\nd = e\n";
    assert_eq!(parse_with_lines(text)["a"]["d"], ("e".to_owned(), 5));
    for ending in ["\r\n", "\r"] {
        let other = text.replace('\n', ending);
        assert_eq!(parse_with_lines(&other), parse_with_lines(text));
    }
}
