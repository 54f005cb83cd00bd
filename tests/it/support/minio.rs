//! Runs MinIO, a real S3 server, on the loopback interface.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::tools::{
    Missing, {self},
};
use super::wait_until;

/// A running MinIO server. It starts with one empty bucket, `shared`.
pub struct Minio {
    server: Child,
    address: SocketAddr,
    _data: TempDir,
}

impl Minio {
    pub const PASSWORD: &str = "only-for-this-test";

    pub fn start() -> Result<Self, Missing> {
        let data = TempDir::new().unwrap();
        std::fs::create_dir_all(data.path().join("store/shared")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let server = Command::new(tools::minio()?)
            .args([
                "server",
                "store",
                "--certs-dir",
                "certs",
                "--address",
                &address.to_string(),
            ])
            .current_dir(data.path())
            .envs([
                ("MINIO_ROOT_USER", "tester"),
                ("MINIO_ROOT_PASSWORD", Self::PASSWORD),
            ])
            .envs(
                ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"]
                    .map(|name| (name, "off")),
            )
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut minio = Self {
            server,
            address,
            _data: data,
        };
        assert!(wait_until(|| {
            assert_eq!(minio.server.try_wait().unwrap(), None, "MinIO ended");
            minio.is_ready().unwrap_or_default()
        }));
        Ok(minio)
    }

    fn is_ready(&self) -> std::io::Result<bool> {
        let (mut stream, mut answer) = (TcpStream::connect(self.address)?, String::new());
        stream.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")?;
        stream.read_to_string(&mut answer)?;
        Ok(answer.starts_with("HTTP/1.0 200"))
    }

    pub fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("AWS_ENDPOINT_URL", format!("http://{}", self.address)),
            ("AWS_ACCESS_KEY_ID", "tester".into()),
            ("AWS_SECRET_ACCESS_KEY", Self::PASSWORD.into()),
        ]
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.server.kill().ok();
        self.server.wait().ok();
    }
}
