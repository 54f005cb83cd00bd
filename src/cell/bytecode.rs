//! Caches the bytecode of a cell's packages, so that other cells and checkouts need not compile it.
//!
//! Compiling a whole package takes many times longer than compiling the modules that tests import.
//! So envgrid saves the files that were compiled during a run, each with the digest of its source.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::process::Command;
use crate::base::{files, host, schedule};
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::python::venv::Distribution;
use crate::python::{Implementation, Name, Version, venv};
use crate::tools::interpreter::Interpreter;

const VALIDATION_SCRIPT: &str = include_str!("bytecode.py");
/// Checking fewer modules than this is not worth starting another Python.
const MODULES_PER_THREAD: usize = 200;

/// The bytecode of one release for one Python, keyed by each source's path in site-packages.
///
/// A pack is stored as one line of JSON, the [`Index`], followed by the bytes of the modules in the
/// same order.
#[derive(Default)]
struct Pack(BTreeMap<String, Module>);

struct Module {
    source: Digest,
    bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Index {
    /// For each module, the path and digest of its source, and the size of its bytecode.
    modules: Vec<(String, Digest, usize)>,
    /// The digest of all the bytes after the index.
    body: Digest,
}

impl Pack {
    /// Parses a stored pack, or returns `None` if it is damaged.
    fn decode(stored: &[u8]) -> Option<Self> {
        let (index, body) = stored.split_at(stored.iter().position(|byte| *byte == b'\n')? + 1);
        let index = serde_json::from_slice::<Index>(index)
            .ok()
            .filter(|index| index.body == Digest::of_bytes(body))?;
        let mut rest = body;
        let module = |(path, source, size)| {
            Some((
                path,
                Module {
                    source,
                    bytes: rest.split_off(..size)?.to_vec(),
                },
            ))
        };
        index
            .modules
            .into_iter()
            .map(module)
            .collect::<Option<_>>()
            .map(Self)
    }

    fn encode(&self) -> io::Result<Vec<u8>> {
        let body = self
            .0
            .values()
            .map(|module| module.bytes.as_slice())
            .collect::<Vec<_>>()
            .concat();
        let modules = self
            .0
            .iter()
            .map(|(path, module)| (path.clone(), module.source, module.bytes.len()))
            .collect();
        let index = serde_json::to_vec(&Index {
            modules,
            body: Digest::of_bytes(&body),
        })?;
        Ok([&index, b"\n".as_slice(), &body].concat())
    }
}

#[derive(serde_tuple::Serialize_tuple)]
struct BytecodeKey<'a> {
    abi: &'a str,
    python_version: &'a Version,
    package: &'a Name,
    version: &'a str,
}

/// Copies bytecode between one environment and the cache.
pub struct Bytecode<'a> {
    context: &'a Context,
    python: &'a Interpreter,
    env: &'a Path,
    site: PathBuf,
    /// The interpreter's tag in the names of bytecode files, such as `cpython-312`.
    tag: String,
    /// The offset of the source's time and size in the header of a bytecode file. They take eight
    /// bytes, and the code follows them.
    stamp_offset: usize,
}

impl<'a> Bytecode<'a> {
    /// Returns `None` for an interpreter whose bytecode format envgrid does not know.
    pub fn new(context: &'a Context, python: &'a Interpreter, env: &'a Path) -> Option<Self> {
        let minor = python.target.minor();
        let tag = match python.target.implementation {
            Implementation::CPython => format!("cpython-3{minor}"),
            Implementation::PyPy => format!("pypy3{minor}"),
            Implementation::GraalPy => return None,
        };
        Some(Self {
            context,
            python,
            env,
            site: venv::site_packages(env),
            tag,
            stamp_offset: if minor < 7 { 4 } else { 8 },
        })
    }

    fn key(&self, name: &Name, distribution: &Distribution) -> Digest {
        let target = &self.python.target;
        Digest::of(&BytecodeKey {
            abi: &target.abi,
            python_version: &target.version,
            package: name,
            version: &distribution.version,
        })
    }

    /// Reads a pack from the cache. A missing or damaged pack counts as empty.
    fn load_pack(&self, key: &Digest) -> Pack {
        let stored = self.context.store.read_bytes(Bucket::Bytecode, key);
        stored
            .and_then(|bytes| Pack::decode(&bytes))
            .unwrap_or_default()
    }

    fn bytecode_path(&self, source: &Path) -> PathBuf {
        let stem = source.file_stem().unwrap_or_default().to_string_lossy();
        source
            .with_file_name("__pycache__")
            .join(format!("{stem}.{}.pyc", self.tag))
    }

    /// Writes the cached bytecode of the selected packages into the environment. A module is
    /// skipped unless its source is identical to the one that was compiled.
    ///
    /// Returns `false` if the packages without any bytecode outnumber the others.
    pub fn restore(&self, is_selected: impl Fn(&Name) -> bool) -> Result<bool> {
        let mut directory = PathBuf::new();
        let (mut found, mut missing) = (0, 0);
        for (name, distribution) in venv::installed(self.env)
            .iter()
            .filter(|(name, _)| is_selected(name))
        {
            let Pack(modules) = self.load_pack(&self.key(name, distribution));
            if modules.is_empty() {
                missing += 1;
                continue;
            }
            found += 1;
            for (path, module) in modules {
                let mut bytes = module.bytes;
                let source = self.site.join(&path);
                let compiled = self.bytecode_path(&source);
                let is_same = Digest::of_file(&source).ok() == Some(module.source);
                let stamp_field = bytes
                    .get_mut(self.stamp_offset..self.stamp_offset + 8)
                    .filter(|_| is_same);
                let Some((stamp_field, stamp)) = stamp_field.zip(stamp(&source)) else {
                    continue;
                };
                stamp_field.copy_from_slice(&stamp);
                if compiled.parent() != Some(&directory) {
                    directory = compiled.with_file_name("");
                    fs_err::create_dir_all(&directory)?;
                }
                // An existing file is never overwritten. A wheel may ship it, and it may then be a
                // link to a file in the cache.
                match fs_err::OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .open(&compiled)
                {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    file => file?.write_all(&bytes)?,
                }
            }
        }
        Ok(found >= missing)
    }

    /// Adds to the cache the bytecode that Python wrote after `since`. A module is skipped if its
    /// source was modified after that too.
    pub fn save(&self, is_selected: impl Fn(&Name) -> bool, since: SystemTime) -> Result<()> {
        let mut new_modules = Vec::new();
        for (name, distribution) in venv::installed(self.env)
            .iter()
            .filter(|(name, _)| is_selected(name))
        {
            let is_newly_compiled = |path: &String| {
                let source = self.site.join(path);
                let written = self
                    .bytecode_path(&source)
                    .metadata()
                    .and_then(|metadata| metadata.modified());
                written.is_ok_and(|time| time > since)
                    && source
                        .metadata()
                        .and_then(|metadata| metadata.modified())
                        .is_ok_and(|time| time <= since)
            };
            let sources = distribution
                .files()
                .into_iter()
                .filter(|path| path.ends_with(".py") && !path.starts_with(".."));
            let key = self.key(name, distribution);
            new_modules.extend(sources.filter(is_newly_compiled).map(|path| (key, path)));
        }
        // The run is waiting for this, so it is spread over the cores.
        let batch_size = new_modules
            .len()
            .div_ceil(host::cores())
            .max(MODULES_PER_THREAD);
        let read_batch = |batch: &&[(Digest, String)]| {
            let loadable = self.filter_loadable(batch, since)?.into_iter();
            let read = |(key, path)| Some((key, self.read(&self.site.join(&path))?, path));
            Ok(Vec::from_iter(loadable.filter_map(read)))
        };
        let batches =
            schedule::parallel(&Vec::from_iter(new_modules.chunks(batch_size)), read_batch);
        let mut packs = BTreeMap::new();
        for (key, module, path) in batches
            .into_iter()
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
        {
            let Pack(modules) = packs.entry(key).or_insert_with(|| self.load_pack(&key));
            modules.insert(path, module);
        }
        let store = &self.context.store;
        let write = |(key, pack): &(Digest, Pack)| {
            store.write_bytes(Bucket::Bytecode, key, &pack.encode()?)
        };
        schedule::parallel(&Vec::from_iter(packs), write)
            .into_iter()
            .collect()
    }

    /// Reads the bytecode of `source`. Returns `None` unless it is up to date, and of the kind that
    /// Python validates by the source's time and size.
    fn read(&self, source: &Path) -> Option<Module> {
        let bytes = std::fs::read(self.bytecode_path(source)).ok()?;
        let (flags, recorded_stamp) = bytes
            .get(4..self.stamp_offset + 8)?
            .split_at(self.stamp_offset - 4);
        let is_current = flags.iter().all(|flag| *flag == 0) && recorded_stamp == stamp(source)?;
        is_current.then_some(Module {
            source: Digest::of_file(source).ok()?,
            bytes,
        })
    }

    /// Returns the modules that Python can load. Python leaves a truncated file behind when the
    /// disk fills up, and such a file must not reach the cache.
    fn filter_loadable(
        &self,
        modules: &[(Digest, String)],
        since: SystemTime,
    ) -> Result<Vec<(Digest, String)>> {
        let Self {
            context, python, ..
        } = self;
        let directory = context.store.temp_dir()?;
        let list = directory.path().join("list.json");
        let mut pairs = Vec::new();
        for (_, path) in modules {
            let source = self.site.join(path);
            let compiled = self.bytecode_path(&source);
            // A new link changes this time too, so it does not prove that a step wrote to the source.
            let status = source.metadata().map(|file| files::last_change(&file));
            let may_have_changed = cfg!(windows) || !status.is_ok_and(|time| time <= since);
            pairs.push((source, compiled, may_have_changed));
        }
        files::write_json(&list, &pairs)?;
        let mut command = Command::new(&python.executable, &context.clean_vars());
        command
            .args(["-I", "-S", "-B", "-c", VALIDATION_SCRIPT])
            .arg(&list)
            .arg((self.stamp_offset + 8).to_string());
        let answer = command.stdout_if_successful().unwrap_or_default();
        Ok(answer
            .lines()
            .filter_map(|number| modules.get(number.parse::<usize>().ok()?).cloned())
            .collect())
    }
}

/// Returns a source's time and size as a bytecode header stores them: the low 32 bits of each.
fn stamp(source: &Path) -> Option<[u8; 8]> {
    let (size, nanoseconds) = files::stamp_of(source)?;
    let [seconds, size] = [(nanoseconds / 1_000_000_000) as u32, size as u32].map(u32::to_le_bytes);
    [seconds, size].concat().try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_pack_round_trips_and_a_truncated_one_is_rejected(
            modules in prop::collection::btree_map("[a-z\n/]{1,8}", any::<Vec<u8>>(), 0..4),
            cut in any::<prop::sample::Index>(),
        ) {
            let pack = modules.iter().map(|(path, bytes)| {
                (path.clone(), Module { source: Digest::of(bytes), bytes: bytes.clone() })
            });
            let stored = Pack(pack.collect()).encode()?;
            let decoded = Pack::decode(&stored).unwrap();
            let read = decoded.0.into_iter().map(|(path, module)| (path, module.bytes));
            prop_assert_eq!(read.collect::<BTreeMap<_, _>>(), modules);
            prop_assert!(Pack::decode(&stored[..cut.index(stored.len())]).is_none());
        }
    }
}
