//! Finds the credentials in URLs.

use std::ops::Range;

/// Returns the URL without its `user:password` part, and that part if it has one.
pub fn split_url(url: &str) -> (String, Option<&str>) {
    match credential_ranges(url).first() {
        Some(range) => (
            format!("{}{}", &url[..range.start], &url[range.end + 1..]),
            Some(&url[range.clone()]),
        ),
        None => (url.to_owned(), None),
    }
}

pub fn without_credentials(url: &str) -> String {
    split_url(url).0
}

/// Returns the byte range of the credentials in each URL in `text`. The user name in
/// `ssh://git@host` and an unexpanded `${VAR}` do not count as credentials.
pub fn credential_ranges(text: &str) -> Vec<Range<usize>> {
    let userinfo = |start: usize| {
        let rest = &text[start + 3..];
        let ends_authority = |c: char| c.is_whitespace() || "/?#\"`<>".contains(c);
        let userinfo = rest.split(ends_authority).next()?.rsplit_once('@')?.0;
        let secret = userinfo.rsplit(':').next()?;
        let is_login = text[..start].ends_with("ssh") && !userinfo.contains(':');
        let is_placeholder = secret.starts_with("${") && secret.ends_with('}');
        (!is_login && !is_placeholder).then(|| start + 3..start + 3 + userinfo.len())
    };
    // Most text has no `@`, and one byte is found quickly.
    if memchr::memchr(b'@', text.as_bytes()).is_none() {
        return Vec::new();
    }
    let starts = memchr::memmem::find_iter(text.as_bytes(), "://");
    starts.filter_map(userinfo).collect()
}
