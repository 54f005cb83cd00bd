//! Uploads a file to S3. A large file is sent in parts, and each part is retried separately.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use reqwest::blocking::Body;
use rusty_s3::Bucket;
use rusty_s3::actions::CompleteMultipartUpload;

use super::{Object, Sign, element, failure, read_xml, sign};
use crate::net::http::{Failure, Http};

const PART_SIZE: u64 = 32 << 20;
const MAX_PARTS: u16 = 10_000;

impl Object {
    /// Uploads the file at `path`. If a multipart upload fails, it is aborted on the server.
    pub fn upload(&self, http: &Http, path: &Path) -> Result<(), Failure> {
        let (key, credentials) = (&self.key, self.credentials());
        let size = fs_err::metadata(path).map_err(Failure::local)?.len();
        let part_size = PART_SIZE.max(size.div_ceil(MAX_PARTS.into()));
        let part_at = |start: u64| {
            let length = part_size.min(size - start);
            let mut file = fs_err::File::open(path).map_err(Failure::local)?;
            file.seek(SeekFrom::Start(start)).map_err(Failure::local)?;
            Ok((Body::sized(file.take(length), length), length))
        };
        if size <= part_size {
            let put = |bucket: &Bucket| sign(&bucket.put_object(credentials, key));
            return self
                .send_with_retries(http, &put, Some(&|| part_at(0)))
                .map(drop);
        }

        let missing = |what| Failure::Permanent(format!("the S3 server's response has no {what}"));
        let start = |bucket: &Bucket| sign(&bucket.create_multipart_upload(credentials, key));
        let started = self.post(http, &start, "")?;
        let upload_id = element(&started, "UploadId").ok_or_else(|| missing("UploadId"))?;
        let send_parts = || {
            let mut etags = Vec::new();
            let starts = (0..size.div_ceil(part_size)).map(|index| index * part_size);
            for (number, start) in (1..=MAX_PARTS).zip(starts) {
                let part = |bucket: &Bucket| {
                    sign(&bucket.upload_part(credentials, key, number, upload_id))
                };
                let response = self.send_with_retries(http, &part, Some(&|| part_at(start)))?;
                etags.push(
                    response
                        .header("etag")
                        .ok_or_else(|| missing("ETag"))?
                        .to_owned(),
                );
            }
            let etags = || etags.iter().map(String::as_str);
            let complete = |bucket: &Bucket| {
                sign(&bucket.complete_multipart_upload(credentials, key, upload_id, etags()))
            };
            let xml =
                CompleteMultipartUpload::new(&self.bucket(http)?, None, key, upload_id, etags())
                    .body()
                    .map_err(|error| {
                        Failure::Permanent(format!("cannot serialize the list of parts: {error}"))
                    })?;
            self.post(http, &complete, &xml).map(drop)
        };
        send_parts().inspect_err(|_| {
            let abort =
                |bucket: &Bucket| sign(&bucket.abort_multipart_upload(credentials, key, upload_id));
            self.send_with_retries(http, &abort, None).ok();
        })
    }

    /// Sends XML and returns the response body, with retries. The body is checked for an error
    /// code, because S3 can report a failure in a response with a successful status.
    fn post(&self, http: &Http, sign: Sign<'_>, xml: &str) -> Result<String, Failure> {
        http.retry(&self.url(), || {
            let mut response = self.send(http, sign, Some(&|| Ok((xml.to_owned().into(), 0))))?;
            let body = read_xml(&mut response)?;
            match element(&body, "Code") {
                Some(code) => Err(failure(&response, Some(code))),
                None => Ok(body),
            }
        })
    }
}
