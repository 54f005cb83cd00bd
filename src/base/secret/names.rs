//! Decides from a variable's name whether its value is a secret.

use std::path::Path;

/// A word with one of these suffixes marks a secret anywhere in a name, as in `PGPASSWORD`.
const SECRET_SUFFIXES: [&str; 13] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "APIKEY",
    "ACCESSKEY",
    "ACCOUNTKEY",
    "AUTHKEY",
    "PRIVATEKEY",
    "SECRETKEY",
    "SSHPASS",
    "PGPASS",
];
/// A name that ends with one of these words says where a secret is.
const LOCATION_WORDS: [&str; 5] = ["FILE", "PATH", "DIR", "URL", "NAME"];
/// These words mark a secret only at the end of a name, so that `SSH_AUTH_SOCK` is none.
const FINAL_WORDS: [&str; 22] = [
    "AUTH",
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "CRED",
    "CREDENTIAL",
    "CREDENTIALS",
    "CREDS",
    "JWT",
    "KEY",
    "KEYS",
    "KEYSTORE",
    "PASS",
    "PASSCODE",
    "PAT",
    "PSK",
    "PW",
    "PWD",
    "SALT",
    "SAS",
    "SECRETS",
    "WEBHOOK",
];
/// The words that may follow one of [`FINAL_WORDS`], as in `SIGNING_KEY_BASE64`. So may a number.
const QUALIFIERS: [&str; 19] = [
    "B64",
    "BASE64",
    "CI",
    "CONFIG",
    "CONTENT",
    "DATA",
    "DEV",
    "HEADER",
    "HEX",
    "JSON",
    "LIVE",
    "NEW",
    "OLD",
    "PEM",
    "PROD",
    "PRODUCTION",
    "STAGING",
    "TEST",
    "VALUE",
];
/// After one of these words, `KEY` is an identifier or a public key.
const PUBLIC_KEY_KINDS: [&str; 12] = [
    "CACHE",
    "CONFIG",
    "FOREIGN",
    "ISSUE",
    "OBJECT",
    "PARTITION",
    "PLAN",
    "PROJECT",
    "PUB",
    "PUBLIC",
    "RESTORE",
    "SORT",
];

/// Returns whether the variable `name` holds a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let has_suffix = |word: &&str| SECRET_SUFFIXES.iter().any(|suffix| word.ends_with(suffix));
    match words.as_slice() {
        ["PWD"] if Path::new(value).has_root() => return false,
        // Whoever has the URL of a webhook can post to it.
        [.., "WEBHOOK", "URL"] => return true,
        [.., last] if LOCATION_WORDS.contains(last) => return false,
        _ if words.iter().any(has_suffix) => return true,
        _ => {}
    }
    let is_qualifier =
        |word: &&str| QUALIFIERS.contains(word) || word.chars().all(|c| c.is_ascii_digit());
    let length = words
        .iter()
        .rposition(|word| !is_qualifier(word))
        .map_or(0, |index| index + 1);
    match &words[..length] {
        [.., kind, "KEY" | "KEYS"] if PUBLIC_KEY_KINDS.contains(kind) => false,
        // `GOOGLE_APPLICATION_CREDENTIALS` and `SSH_KEY` usually hold the path of a file.
        [.., last] => {
            FINAL_WORDS.contains(last)
                && !(value.contains(['/', '\\']) && Path::new(value).exists())
        }
        [] => false,
    }
}

#[test]
fn common_names_are_classified() {
    for name in [
        "SIGNING_KEY",
        "GPG_KEY_BASE64",
        "GH_PAT",
        "DB_PWD",
        "SMTP_PASS",
        "REDISCLI_AUTH",
        "npm_config__auth",
        "DOCKER_AUTH_CONFIG",
        "GOOGLE_CREDENTIALS",
        "SECRET_KEY_BASE",
        "API_KEY_2",
        "SLACK_WEBHOOK_URL",
        "SSHPASS",
    ] {
        assert!(is_secret(name, "/made/up"), "{name}");
    }
    for name in [
        "PWD",
        "OLDPWD",
        "PATH",
        "SSH_AUTH_SOCK",
        "KEYBOARD",
        "XAUTHORITY",
        "GIT_ASKPASS",
        "GIT_CONFIG_KEY_0",
        "CACHE_KEY",
        "SSH_PUBLIC_KEY",
        "TOKEN_FILE",
        "MAX_TOKENS",
        "UV_KEYRING_PROVIDER",
        "AUTH_USER",
        "BYPASS",
        "",
    ] {
        assert!(!is_secret(name, "/made/up"), "{name}");
    }
    assert!(!is_secret("SSH_KEY", env!("CARGO_MANIFEST_DIR")));
}
