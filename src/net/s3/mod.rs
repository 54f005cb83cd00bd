//! Reads and writes `s3://bucket/key` objects over HTTP, with presigned URLs.

mod profile;
mod upload;

use std::time::Duration;

use reqwest::blocking::Body;
use rusty_s3::{Bucket, Credentials, S3Action};

use self::profile::Profile;
use super::http::{Failure, Http, Request, Response};
use crate::base::host::Vars;

/// The time for which a signature is valid. A request must start within this time, so each attempt
/// is signed again.
const SIGNATURE_LIFETIME: Duration = Duration::from_secs(15 * 60);

/// The size limit for a response that is an XML document, such as an error.
const MAX_XML_SIZE: u64 = 1 << 20;
const REGION_HEADER: &str = "x-amz-bucket-region";
/// The error codes after which S3 asks a client to try again, whatever the response's status is.
const TRANSIENT_ERRORS: [&str; 5] = [
    "InternalError",
    "OperationAborted",
    "RequestTimeout",
    "ServiceUnavailable",
    "SlowDown",
];

/// A problem with an S3 address or with the user's AWS settings.
#[derive(Debug, Clone, thiserror::Error)]
pub enum S3Error {
    #[error("an S3 address must have the form s3://bucket/key")]
    InvalidAddress,
    #[error("`{0}` is not an AWS region")]
    InvalidRegion(String),
    #[error("the S3 endpoint (AWS_ENDPOINT_URL) is not an http or https address")]
    InvalidEndpoint,
    #[error("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set")]
    IncompleteCredentials,
    #[error("the AWS profile `{0}` was not found in ~/.aws/credentials or ~/.aws/config")]
    UnknownProfile(String),
}

impl From<S3Error> for Failure {
    fn from(error: S3Error) -> Self {
        Self::Permanent(error.to_string())
    }
}

/// One object in a bucket, with the credentials for it if the user has any.
#[derive(Clone)]
pub struct Object {
    profile: Profile,
    bucket_name: String,
    key: String,
}

/// A function that returns the body of a request and its size. It is called for each attempt.
type MakeBody<'a> = &'a dyn Fn() -> Result<(Body, u64), Failure>;

/// A function that returns the method and the signed request for an action on a bucket.
type Sign<'a> = &'a dyn Fn(&Bucket) -> (&'static str, Request);

impl Object {
    /// Parses an `s3://` URL, and reads the user's AWS settings.
    pub fn new(url: &str, vars: &Vars) -> Result<Self, S3Error> {
        let parts = url
            .strip_prefix("s3://")
            .and_then(|rest| rest.split_once('/'));
        let (bucket, key) = parts
            .filter(|(bucket, key)| is_valid_name(bucket) && !key.is_empty())
            .ok_or(S3Error::InvalidAddress)?;
        let object = Self {
            profile: Profile::read(vars)?,
            bucket_name: bucket.to_owned(),
            key: key.to_owned(),
        };
        object
            .profile
            .bucket(&object.bucket_name, None)
            .map(|_| object)
    }

    pub fn is_anonymous(&self) -> bool {
        self.credentials().is_none()
    }

    /// Requests the content once, without retries. The headers are those of `request`, whose URL is
    /// ignored.
    pub fn get(&self, http: &Http, request: &Request) -> Result<Response, Failure> {
        self.send(http, &|bucket| self.sign_get(bucket, request), None)
    }

    fn sign_get(&self, bucket: &Bucket, request: &Request) -> (&'static str, Request) {
        let mut action = bucket.get_object(self.credentials(), &self.key);
        // S3 rejects a request that has one of its own headers outside the signature.
        for (name, value) in &request.private_headers {
            let name = name.to_ascii_lowercase();
            if name.starts_with("x-amz-") {
                action.headers_mut().insert(name, value.trim().to_owned());
            }
        }
        let (method, Request { url, .. }) = sign(&action);
        (
            method,
            Request {
                url,
                ..request.clone()
            },
        )
    }

    /// Returns the object's size, or `None` if the object is missing or the request fails.
    pub fn size(&self, http: &Http) -> Option<u64> {
        let head = |bucket: &Bucket| sign(&bucket.head_object(self.credentials(), &self.key));
        let response = self.send_with_retries(http, &head, None).ok()?;
        response.header("content-length")?.parse().ok()
    }

    fn credentials(&self) -> Option<&Credentials> {
        self.profile.credentials.as_ref()
    }

    fn url(&self) -> String {
        format!("s3://{}/{}", self.bucket_name, self.key)
    }

    fn bucket(&self, http: &Http) -> Result<Bucket, S3Error> {
        let region = http.lock_bucket_regions().get(&self.bucket_name).cloned();
        self.profile.bucket(&self.bucket_name, region.as_deref())
    }

    fn send_with_retries(
        &self,
        http: &Http,
        sign: Sign<'_>,
        body: Option<MakeBody<'_>>,
    ) -> Result<Response, Failure> {
        http.retry(&self.url(), || self.send(http, sign, body))
    }

    /// Signs and sends a request. If S3 answers that the bucket is in another region, the request
    /// is signed for that region and sent once more.
    fn send(
        &self,
        http: &Http,
        sign: Sign<'_>,
        body: Option<MakeBody<'_>>,
    ) -> Result<Response, Failure> {
        let mut may_change_region = true;
        loop {
            let bucket = self.bucket(http)?;
            let is_other_region = |region: &&str| {
                may_change_region && *region != bucket.region() && is_valid_name(region)
            };
            let (method, request) = sign(&bucket);
            let body = body.map(|make_body| make_body()).transpose()?;
            // A signature is valid for one host, so a redirect to another region cannot be followed.
            let stays_in_region = |response: &Response| {
                response
                    .header(REGION_HEADER)
                    .filter(is_other_region)
                    .is_none()
            };
            let mut response = http.exchange(method, &request, body, stays_in_region)?;
            if !response.is_failure() {
                return Ok(response);
            }
            let xml = match read_xml(&mut response) {
                Err(Failure::Interrupted) => return Err(Failure::Interrupted),
                xml => xml.unwrap_or_default(),
            };
            let region = response
                .header(REGION_HEADER)
                .or_else(|| element(&xml, "Region"));
            let Some(region) = region.filter(is_other_region) else {
                return Err(failure(&response, element(&xml, "Code")));
            };
            http.lock_bucket_regions()
                .insert(self.bucket_name.clone(), region.to_owned());
            may_change_region = false;
        }
    }
}

/// Returns whether `name` contains only the characters of a bucket or region name.
fn is_valid_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// Returns the method and the signed request for an action.
fn sign<'a, A: S3Action<'a>>(action: &A) -> (&'static str, Request) {
    let url = action.sign(SIGNATURE_LIFETIME);
    (A::METHOD.to_str(), Request::get(url.as_str()))
}

/// Returns the failure for a response that reports an error, with S3's code for that error.
fn failure(response: &Response, error_code: Option<&str>) -> Failure {
    let failure = response.failure(error_code);
    match error_code {
        Some(code) if TRANSIENT_ERRORS.contains(&code) && !failure.is_transient() => {
            Failure::Transport {
                reason: format!("the S3 server answered {code}"),
                timed_out: false,
            }
        }
        _ => failure,
    }
}

fn read_xml(response: &mut Response) -> Result<String, Failure> {
    Ok(String::from_utf8_lossy(&response.read_body(MAX_XML_SIZE)?).into_owned())
}

/// Returns the text of the first XML element called `name`.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::event::Reporter;
    use crate::base::{files, secret};
    use crate::net::http;

    fn signed_get(url: &str, vars: &Vars) -> Request {
        let object = Object::new(url, vars).unwrap();
        let http = Http::new(vars, true, Reporter::silent()).unwrap();
        http.lock_bucket_regions()
            .insert("moved".into(), "ap-south-1".into());
        object
            .sign_get(&object.bucket(&http).unwrap(), &Request::get(url))
            .1
    }

    #[test]
    fn a_bucket_is_addressed_in_the_region_that_s3_named() {
        let vars = [("AWS_REGION", "eu-west-1")].into_iter().collect();
        assert_eq!(
            signed_get("s3://moved/k", &vars).url,
            "https://moved.s3.ap-south-1.amazonaws.com/k"
        );
    }

    #[test]
    fn without_credentials_a_request_is_anonymous() {
        for (vars, url, expected) in [
            (
                vec![],
                "s3://b/a b+c",
                "https://b.s3.amazonaws.com/a%20b%2Bc",
            ),
            (
                vec![("AWS_REGION", "eu-west-1")],
                "s3://b.c/k",
                "https://s3.eu-west-1.amazonaws.com/b.c/k",
            ),
            (
                vec![("AWS_ENDPOINT_URL", "http://store:9000/")],
                "s3://b/k",
                "http://store:9000/b/k",
            ),
        ] {
            let request = signed_get(url, &vars.into_iter().collect());
            assert_eq!(
                (request.url.as_str(), request.private_headers.len()),
                (expected, 0)
            );
        }
        assert!(Object::new("s3://bucket", &Vars::default()).is_err());
    }

    #[test]
    fn a_profile_is_read_from_both_files() {
        let home = tempfile::tempdir().unwrap();
        let write = |name, text| files::write(&home.path().join(".aws").join(name), text).unwrap();
        write(
            "credentials",
            "[ci]\r\naws_access_key_id = me\r\naws_secret_access_key = from-a-file\r\n",
        );
        write("config", "[profile ci]\nregion = eu-north-1\n");
        let mut vars: Vars = ["HOME", "USERPROFILE"]
            .map(|name| (name, home.path()))
            .into_iter()
            .collect();
        vars.set("AWS_PROFILE", "ci");
        let url = signed_get("s3://b/k", &vars).url;
        assert!(url.contains("X-Amz-Credential=me%2F"), "{url}");
        assert_eq!(
            http::show_url(&url),
            "https://b.s3.eu-north-1.amazonaws.com/k"
        );
        assert_eq!(secret::mask("from-a-file"), "****");
        vars.set("AWS_PROFILE", "other");
        assert!(Object::new("s3://b/k", &vars).is_err());
    }
}
