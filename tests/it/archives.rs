//! Tests how archives are unpacked: formats, `strip`, `members`, `expect`, and archives that are
//! unsafe or damaged.

use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use tar::EntryType::{
    Directory, Link, Regular, Symlink, {self},
};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::support::{Call, Origin, Project, noise, sha256, zipped};

const FILES: [(&str, &str); 4] = [
    ("top/a.txt", "a"),
    ("top/data/b.bin", "bb"),
    ("top/data/deep/c.bin", "ccc"),
    ("top/[empty]", ""),
];

/// A tar member's kind, name, and content or link target. Unlike with `tar::Builder`, the name is
/// not checked, so it can be unsafe.
type Member<'a> = (EntryType, &'a str, &'a str);
type Compress = fn(&[u8]) -> Vec<u8>;

const COMPRESSORS: [(&str, Compress); 4] =
    [("gz", gzip), ("bz2", bzip2), ("xz", xz), ("zst", zstd)];

fn tarred(members: &[Member]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(kind, name, text) in members {
        let mut header = tar::Header::new_ustar();
        let content = if kind == Regular { text } else { "" };
        let records = [("path", name.as_bytes()), ("linkpath", text.as_bytes())];
        archive
            .append_pax_extensions(
                records
                    .into_iter()
                    .take(if kind == Regular { 1 } else { 2 }),
            )
            .unwrap();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(if name.ends_with(".sh") { 0o755 } else { 0o444 });
        archive
            .append_data(&mut header, "member", content.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap()
}

fn plain_tar() -> Vec<u8> {
    tarred(&FILES.map(|(name, content)| (Regular, name, content)))
}

fn zip_of(members: &[Member]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for &(kind, name, text) in members {
        let mode = if name.ends_with(".sh") { 0o755 } else { 0o644 };
        let zip64 = SimpleFileOptions::default()
            .large_file(true)
            .unix_permissions(mode);
        match kind {
            Directory => archive.add_directory(name, zip64).unwrap(),
            Symlink => archive.add_symlink(name, text, zip64).unwrap(),
            _ => {
                archive.start_file(name, zip64).unwrap();
                archive.write_all(text.as_bytes()).unwrap();
            }
        }
    }
    archive.finish().unwrap().into_inner()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut encoder =
        lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Compresses with zstd. The output starts with a skippable frame, as that of `pzstd` does.
fn zstd(bytes: &[u8]) -> Vec<u8> {
    let frame =
        ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest);
    [b"\x50\x2a\x4d\x18\x02\0\0\0ab".as_slice(), &frame].concat()
}

/// An archive on a server, and a project that declares it as an asset.
struct Served {
    project: Project,
    origin: Origin,
    path: String,
    digest: String,
}

fn serve(name: &str, archive: &[u8]) -> Served {
    let (project, origin) = (Project::new(), Origin::new(archive));
    Served {
        project,
        origin,
        path: format!("/{name}"),
        digest: sha256(archive),
    }
}

impl Served {
    fn fetch(&self, settings: &str) -> Call {
        let keys = format!("sha256 = '{}', {settings}", self.digest);
        self.project
            .asset(&self.origin.url(&self.path), keys.trim_end_matches(", "));
        self.project.envgrid("fetch --json")
    }

    fn unpacked(&self, settings: &str) -> PathBuf {
        self.fetch(settings).assert_success().json()[0]["path"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Returns `path=content` for each file.
    fn files(&self, settings: &str) -> String {
        let mut files = Vec::new();
        list(&self.unpacked(settings), "", &mut files);
        files.sort();
        files.join(" ")
    }
}

fn list(directory: &Path, prefix: &str, files: &mut Vec<String>) {
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.path().is_dir() {
            list(&entry.path(), &format!("{name}/"), files);
        } else {
            files.push(format!(
                "{name}={}",
                fs::read_to_string(entry.path()).unwrap()
            ));
        }
    }
}

const WHOLE: &str = "top/[empty]= top/a.txt=a top/data/b.bin=bb top/data/deep/c.bin=ccc";

fn tar_and_zip(members: &[Member]) -> [Served; 2] {
    [
        serve("d.tar.gz", &gzip(&tarred(members))),
        serve("d.zip", &zip_of(members)),
    ]
}

fn samples() -> [Served; 2] {
    tar_and_zip(&FILES.map(|(name, content)| (Regular, name, content)))
}

#[test]
fn every_format_unpacks_whole_from_one_stream_or_several() {
    let tar = plain_tar();
    assert_eq!(serve("d.tar", &tar).files(""), WHOLE);
    assert_eq!(serve("d.zip", &zipped(FILES)).files(""), WHOLE);
    for (ending, compress) in COMPRESSORS {
        let several = [compress(&tar[..100]), compress(&tar[100..]), vec![0; 8]].concat();
        for archive in [compress(&tar), several] {
            assert_eq!(
                serve(&format!("d.tar.{ending}"), &archive).files(""),
                WHOLE,
                "{ending}"
            );
        }
    }
    let joined = [
        tarred(&[(Regular, "a", "old")]),
        tarred(&[(Regular, "a", "1"), (Regular, "b", "2")]),
    ];
    assert_eq!(serve("d.tar", &joined.concat()).files(""), "a=1 b=2");
}

#[test]
fn the_format_is_detected_from_the_content_despite_a_wrong_extension() {
    assert_eq!(serve("d.tar.gz", &zipped(FILES)).files(""), WHOLE);
    assert_eq!(serve("d.zip", &xz(&plain_tar())).files(""), WHOLE);
    assert_eq!(serve("d.gz", &plain_tar()).files(""), WHOLE);
}

#[test]
fn a_single_compressed_file_loses_its_extension() {
    let content = noise(1, 300_000);
    for (ending, compress) in COMPRESSORS {
        let served = serve(&format!("labels.csv.{ending}"), &compress(&content));
        let file = served.unpacked("");
        assert!(
            file.ends_with("labels.csv") && fs::read(&file).unwrap() == content,
            "{ending}"
        );
    }
}

#[test]
fn long_names_and_backslashes_come_out_as_paths() {
    let long = format!("{0}/{0}.txt", "n".repeat(120));
    let mut gnu = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(1);
    gnu.append_data(&mut header, &long, b"x".as_slice())
        .unwrap();
    for archive in [gnu.into_inner().unwrap(), tarred(&[(Regular, &long, "x")])] {
        assert_eq!(serve("d.tar", &archive).files(""), format!("{long}=x"));
    }
    assert_eq!(
        serve("d.zip", &zipped([(r"top\sub\", ""), (r"top\sub\é", "x")])).files("strip = 1"),
        "sub/é=x"
    );
}

#[test]
fn strip_and_members_choose_what_is_kept() {
    for served in samples() {
        assert_eq!(served.files("strip = 2"), "b.bin=bb deep/c.bin=ccc");
        assert_eq!(
            served.files("strip = 1, members = ['data/*.bin', '[empty]']"),
            "[empty]= data/b.bin=bb"
        );
        assert_eq!(
            served.files("strip = 1, members = ['top/a.txt', 'data/deep/']"),
            "a.txt=a data/deep/c.bin=ccc"
        );
        assert_eq!(
            served.files("members = ['**/*.bin']"),
            "top/data/b.bin=bb top/data/deep/c.bin=ccc"
        );
        served
            .fetch("strip = 4")
            .assert_exit_code(3)
            .assert_stderr_contains("`strip = 4` leaves no file")
            .assert_stderr_contains("`top/a.txt`");
    }
}

#[test]
fn a_missing_member_is_named_and_does_not_shorten_a_later_tree() {
    for served in samples() {
        served
            .fetch("members = ['top/a.txt', 'top/absent.bin']")
            .assert_exit_code(3)
            .assert_stderr_contains("matches `top/absent.bin`");
        assert_eq!(served.files(""), WHOLE);
    }
}

#[test]
fn expect_names_each_file_that_is_missing_or_has_the_wrong_size() {
    let served = serve("d.zip", &zipped(FILES));
    let (a, b) = (sha256(b"a"), sha256(b"b"));
    served.unpacked(&format!(
        "expect = {{ 'top/data' = {{}}, '**/*.txt' = {{ size = 1, sha256 = '{a}' }} }}"
    ));
    served
        .fetch("expect = { 'top/a.txt' = { size = 5 }, 'top/data/**' = { multiple-of = 2 }, '*.npy' = {} }")
        .assert_exit_code(3)
        .assert_stderr_contains("`top/a.txt` has 1 bytes; expected 5")
        .assert_stderr_contains("`top/data/deep/c.bin` has 3 bytes; expected a multiple of 2")
        .assert_stderr_contains("`*.npy` is missing")
        .assert_output_excludes("b.bin` has");
    served
        .fetch(&format!(
            "expect = {{ 'top/a.txt' = {{ sha256 = '{b}' }} }}"
        ))
        .assert_exit_code(3)
        .assert_stderr_contains(&a)
        .assert_stderr_contains(&b);
    served
        .fetch("expect = { 'data/b.bin' = {} }")
        .assert_exit_code(3)
        .assert_stderr_contains("`data/b.bin` is missing")
        .assert_stderr_contains("`top/a.txt`")
        .assert_stderr_contains("raise `strip` by 1");
}

#[cfg(unix)]
#[test]
fn executable_bits_and_links_that_stay_inside_are_kept() {
    use std::os::unix::fs::PermissionsExt;
    let members = [
        (Symlink, "top/bin/run", "../run.sh"),
        (Regular, "top/run.sh", "x"),
        (Regular, "top/plain", "y"),
        (Directory, "top/hollow/", ""),
    ];
    for served in tar_and_zip(&members) {
        assert_eq!(served.files("strip = 1"), "bin/run=x plain=y run.sh=x");
        let root = served.unpacked("strip = 1");
        let runs = |name| root.join(name).metadata().unwrap().permissions().mode() & 0o100 != 0;
        assert!(runs("run.sh") && !runs("plain"));
        assert!(root.join("bin/run").is_symlink() && root.join("hollow").is_dir());
    }
    let served = serve(
        "d.tar",
        &tarred(&[(Regular, "top/a", "x"), (Link, "top/b", "top/a")]),
    );
    assert_eq!(served.files("strip = 1"), "a=x b=x");
    served
        .fetch("members = ['top/b']")
        .assert_exit_code(3)
        .assert_stderr_contains("hard link to `top/a`");
}

#[test]
fn a_member_that_would_leave_the_directory_is_refused() {
    let elsewhere = tempfile::tempdir().unwrap();
    let outside = elsewhere.path().to_str().unwrap();
    let absolute = format!("{outside}/evil");
    let cases: &[&[Member]] = &[
        &[(Regular, "a/../../evil", "x")],
        &[(Regular, &absolute, "x")],
        &[(Regular, "C:/evil", "x")],
        &[(Symlink, "a/evil", "../..")],
        &[(Symlink, "evil", outside), (Regular, "evil/file", "x")],
        #[cfg(unix)]
        &[(Symlink, "evil", "a/up/.."), (Symlink, "a/up", "..")],
    ];
    for served in cases.iter().flat_map(|members| tar_and_zip(members)) {
        served
            .fetch("")
            .assert_exit_code(3)
            .assert_stderr_contains("evil`")
            .assert_stderr_contains("would leave its directory");
    }
    serve("d.zip", &zipped([(r"..\evil", "x")]))
        .fetch("")
        .assert_exit_code(3)
        .assert_stderr_contains("would leave its directory");
    serve("d.tar", &tarred(&[(Link, "a", "../evil")]))
        .fetch("")
        .assert_exit_code(3)
        .assert_stderr_contains("would leave its directory");
    for served in tar_and_zip(&[(Symlink, "here", "."), (Symlink, "here/up", "..")]) {
        served
            .fetch("")
            .assert_exit_code(3)
            .assert_stderr_contains("written through it");
    }
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[test]
fn a_truncated_or_corrupt_archive_is_an_error_even_with_the_right_sha256() {
    let content: String = noise(2, 4096)
        .iter()
        .map(|byte| char::from(b'a' + byte % 26))
        .collect();
    let members = [(Regular, "a", content.as_str()), (Regular, "b", "b")];
    let tar = tarred(&members);
    let mut cases = vec![
        ("tar", tar[..3000].to_vec()),
        ("tar", tar[..1536 + 4096].to_vec()),
    ];
    let packed = COMPRESSORS.map(|(ending, compress)| (ending, compress(&tar)));
    for (ending, whole) in packed.into_iter().chain([("zip", zip_of(&members))]) {
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        let cut = |length: usize| whole[..length].to_vec();
        cases.extend(
            [cut(whole.len() / 2), cut(whole.len() - 3), flipped].map(|bytes| (ending, bytes)),
        );
    }
    for (number, (ending, bytes)) in cases.iter().enumerate() {
        serve(&format!("{number}.{ending}"), bytes)
            .fetch("")
            .assert_exit_code(3)
            .assert_stderr_contains("cut short or corrupt");
    }
}

#[test]
fn a_decompression_bomb_is_refused() {
    let mut archive = zipped([("zeros", [0; 100])]);
    let listed = archive
        .windows(4)
        .position(|bytes| bytes == b"PK\x01\x02")
        .unwrap();
    archive[listed + 24..][..4].copy_from_slice(&(3_u32 << 30).to_le_bytes());
    serve("d.zip", &archive)
        .fetch("")
        .assert_exit_code(3)
        .assert_stderr_contains("past a limit")
        .assert_stderr_contains("2 GiB");

    let mut header = tar::Header::new_gnu();
    header.set_entry_type(EntryType::GNULongName);
    header.set_size(1 << 30);
    header.set_cksum();
    let endless_name = [gzip(header.as_bytes()), gzip(&[b'a'; 1 << 20]).repeat(1024)].concat();
    serve("d.tar.gz", &endless_name)
        .fetch("")
        .assert_exit_code(3)
        .assert_stderr_contains("header does not end");
}

#[test]
fn files_that_a_desktop_adds_are_left_out_unless_they_are_named() {
    let members = [
        (Regular, "./._top", "x"),
        (Regular, "top/a.txt", "a"),
        (Regular, "top/._a.txt", "x"),
        (Regular, "top/.DS_Store", "x"),
        (Regular, "top/.hidden", "h"),
        (Regular, "top/deep/Thumbs.db", "x"),
        (Regular, "__MACOSX/top/._a.txt", "x"),
    ];
    for served in [
        serve("a.zip", &zip_of(&members)),
        serve("a.tar", &tarred(&members)),
    ] {
        assert_eq!(served.files(""), "top/.hidden=h top/a.txt=a");
        assert_eq!(served.files("strip = 1"), ".hidden=h a.txt=a");
        assert_eq!(
            served.files("members = ['top/.DS_Store']"),
            "top/.DS_Store=x"
        );
    }
}
