//! Runs envgrid itself in a container, on the user's checkout and with a cache of its own.

mod launch;
mod program;
mod variables;

use std::path::{Path, PathBuf};

use self::launch::{CACHE, Launch};
use super::orphan_cleanup::Slot;
use crate::base::command_line::{CommandLine, Location};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::digest::Digest;
use crate::base::event::{Event, Reporter};
use crate::base::file_lock::FileLock;
use crate::base::host::Arch;
use crate::base::image::Image;
use crate::base::process::{self, Command, interrupt};
use crate::base::walk::Walk;
use crate::base::{files, paths, secret};
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::plan::{CONTAINER_DIRECTORY, Plan, STATE_DIRECTORY};
use crate::record::{self, Record, read};
use crate::tools::engine::{Engine, LocalImage};

/// A container that is ready to start. It is removed when this value is dropped.
pub struct Container<'a> {
    slot: Slot,
    engine: Engine,
    pub image: LocalImage,
    plan: &'a Plan,
    context: &'a Context,
    /// The directory of the host that holds the container's cache and its home directory.
    cache: PathBuf,
    /// The script, in that directory, that starts envgrid.
    entry: String,
    _held: FileLock,
}

impl<'a> Container<'a> {
    /// Prepares a container for the cell of `plan`, from the best of `images`.
    pub fn new(
        images: &[Image],
        arch: &Arch,
        plan: &'a Plan,
        context: &'a Context,
        report: &Reporter,
    ) -> Result<Self> {
        let engine = Engine::find(context)?;
        let image = engine.provide(images, Some(arch), context, report)?;
        let key = Digest::of_kind("container", &(&image.name, arch));
        let cache = context.store.path(Bucket::Containers, &key);
        let _held = context
            .store
            .lock_shared(&cache, "the container's cache", report)?;
        fs_err::create_dir_all(cache.join("home"))?;
        plan.state_directory()?;
        Ok(Self {
            entry: program::provide(&cache, arch, &plan.manifest.ci, context, report)?,
            slot: Slot::take(context)?,
            engine,
            image,
            plan,
            context,
            cache,
            _held,
        })
    }

    /// Puts a file where the container can read it, and returns its path there.
    pub fn share(&self, content: &str) -> Result<String> {
        let name = format!("shared/{}.json", self.slot.container());
        files::write(&self.cache.join(&name), content)?;
        Ok(format!("{CACHE}/{name}"))
    }

    /// Runs an envgrid command on the user's terminal, and returns its exit code.
    pub fn run_in_foreground(&self, command: CommandLine) -> Result<u8> {
        self.context.report.emit(Event::Idle);
        self.command(command, true)?.run_in_foreground()
    }

    /// Runs the cell as `record` says, and copies the results to the cell's usual directory. `record` is
    /// the unfinished one, which is replaced.
    pub fn run_cell(&self, record: &mut Record, report: &Reporter) -> Result<Exit> {
        let plan = self.plan;
        let inner = plan
            .root()
            .join(STATE_DIRECTORY)
            .join(CONTAINER_DIRECTORY)
            .join(plan.cell.id.as_str());
        let record_file = inner.join(record::FILE_NAME);
        // `--last-failed` reads the earlier record, so it cannot be removed.
        let earlier = files::stamp_of(&record_file);
        let command = self.command(record.command_in_container(), false)?;
        let name = &self.image.name.to_string();
        report.emit(Event::Idle);
        report.emit(Event::StepStarted {
            name,
            command: "envgrid run",
        });
        let ending = command
            .stream(|lines| report.emit(Event::Output(&format!("{}\n", secret::mask(lines)))))?;
        let summary = &format!("ended ({ending})");
        report.emit(Event::StepFinished {
            name,
            passed: ending.success(),
            summary,
        });

        let exit = Exit::from_code(ending.exit_code());
        let Some(exit) = exit.filter(|_| files::stamp_of(&record_file) != earlier) else {
            interrupt::check()?;
            return Err(
                Error::setup(format!("envgrid did not run the cell in {name} ({ending})"))
                    .hint("the container's output above has the reason"),
            );
        };
        let finished = read::all(&record_file)?.remove(0);
        *record = Record {
            invocation: record.invocation.take(),
            ..finished
        };
        for log in Walk::new(&inner.join("logs")).files() {
            let copy = plan.dir.join(paths::relative(&log, &inner));
            fs_err::create_dir_all(copy.with_file_name(""))?;
            fs_err::copy(log, copy)?;
        }
        interrupt::check().map(|()| exit)
    }

    fn command(&self, envgrid: CommandLine, is_foreground: bool) -> Result<Command> {
        let Self { plan, context, .. } = *self;
        let host = &context.host;
        let root = files::real_path(plan.root());
        // Builds ask git for the version. A home directory can be a repository too, but is not the project.
        let is_project = |directory: &&Path| {
            host.vars
                .home()
                .is_none_or(|home| !home.starts_with(directory))
        };
        let project = files::repository_root(&root)
            .filter(is_project)
            .unwrap_or(&root);
        let cwd = files::real_path(&host.cwd);
        let cwd = if cwd.starts_with(project) {
            &cwd
        } else {
            &root
        };
        let launch = Launch {
            name: self.slot.claim_container()?,
            arch: &self.image.arch,
            platform: host.platform,
            user: process::user_and_group()
                .filter(|(id, _)| *id != 0)
                .map(|ids| (ids, self.engine.flavour())),
            project,
            cwd,
            cache: &self.cache,
            is_foreground,
            has_terminal: launch::has_terminal(),
        };
        let is_named = plan.manifest.made_from.is_none() || Location::current().config.is_some();
        let config = is_named.then(|| {
            launch.inside(&root.join(paths::relative(&plan.manifest.source.path, plan.root())))
        });
        let envgrid = envgrid
            .flag("--install-system", context.install_system)
            .at(&Location {
                directory: None,
                config,
            });

        let mut command = self.engine.command([]);
        command.args(launch.options());
        self.engine.pass_variables(
            &mut command,
            variables::passed(plan, &self.image, context).into_iter(),
        );
        command
            .arg(&self.image.id)
            .arg(format!("{CACHE}/{}", self.entry))
            .args(envgrid.into_words());
        context.report.detail(format!("$ {command}"));
        Ok(command)
    }
}
