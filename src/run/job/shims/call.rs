//! One call of a shim.

use std::path::{Path, PathBuf};

use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::host::{Host, Vars};
use crate::base::process::Command;
use crate::base::{secret, shell};
use crate::cache::context::Context;
use crate::cache::store::Store;
use crate::net::http::Http;
use crate::run::job::directory::SHIM_DIRECTORY;
use crate::run::job::protocol::{ShimEvent, ShimSettings};
use crate::run::{shim, supervisor};

/// The exit code of a shell that cannot find a command.
const NOT_FOUND: u8 = 127;

pub struct Call {
    pub program: String,
    pub arguments: Vec<String>,
    /// The interpreter that was about to run the program, if Python made the call.
    pub python: Option<PathBuf>,
    pub vars: Vars,
    pub settings: ShimSettings,
}

impl Call {
    pub fn send(&self, event: ShimEvent) {
        event.send(&self.settings.directory);
    }

    pub fn add_note(&self, message: String) {
        self.send(ShimEvent::Note(message));
    }

    /// Returns the start of the command, for a message.
    pub fn describe(&self) -> String {
        let words = [&self.program].into_iter().chain(&self.arguments).take(4);
        secret::without_credentials(&shell::quote(words))
    }

    /// Reports that the command does not run, and returns its exit code.
    pub fn skip(&self, reason: &str) -> u8 {
        self.add_note(format!(
            "`{}` is skipped, because {reason}",
            self.describe()
        ));
        0
    }

    pub fn has_argument(&self, candidates: &[&str]) -> bool {
        let mut names = self
            .arguments
            .iter()
            .filter_map(|word| word.split('=').next());
        names.any(|name| candidates.contains(&name))
    }

    /// Returns the arguments that are not options.
    pub fn list_positionals(&self) -> Vec<&str> {
        let words = self.arguments.iter().map(String::as_str);
        words.filter(|word| !word.starts_with('-')).collect()
    }

    /// Returns the value of an installer's variable, if the job has set it and not the caller.
    pub fn get_own_variable(&self, name: &str) -> Option<&str> {
        let value = self.vars.non_empty(name)?;
        (self.settings.installer_variables.get(name) != Some(&Digest::of(&value))).then_some(value)
    }

    /// Returns the path of `program` behind the shims.
    pub fn find_program(&self, program: &str) -> Result<Option<PathBuf>> {
        Ok(shim::remove_from_path(SHIM_DIRECTORY, &self.vars)?.which(program))
    }

    pub fn create_command(&self, program: &Path) -> Result<Command> {
        let mut vars = self.vars.clone();
        supervisor::add_to_python_path(&mut vars)?;
        let mut command = Command::new(program, &vars);
        command.args(&self.arguments);
        Ok(command)
    }

    /// Replaces this process with the program that the shim stands for.
    pub fn run_original(&mut self) -> Result<u8> {
        let program = match self.python.take() {
            Some(python) => {
                self.vars.set("ENVGRID_SUPERVISOR_REAL_PIP", "1");
                self.arguments
                    .splice(..0, ["-m".to_owned(), self.program.clone()]);
                Some(python)
            }
            None => self.find_program(&self.program)?,
        };
        let Some(program) = program else {
            eprintln!("{}: command not found", self.program);
            return Ok(NOT_FOUND);
        };
        Err(self.create_command(&program)?.exec())
    }

    /// Returns the context of envgrid's own commands. It has the step's variables, but finds the
    /// caller's interpreters and settings.
    pub fn create_context(&self) -> Result<Context> {
        let mut host = Host::detect()?;
        for (name, value) in &self.settings.caller_paths {
            match value {
                Some(value) => host.vars.set(name, value),
                None => host.vars.remove(name),
            }
        }
        let (report, offline) = (Reporter::silent(), self.settings.is_offline);
        Ok(Context {
            store: Store::locate(&host)?,
            http: Http::new(&host.vars, offline, report.clone())?,
            report,
            offline,
            refresh: false,
            install_system: self.settings.may_install_system,
            link_mode: None,
            remote_health: Default::default(),
            host,
        })
    }

    /// Fails if `python` belongs to the machine, and not to the job.
    pub fn check_target(&self, python: &Path) -> Result<()> {
        let prefix = python.with_file_name("").with_file_name("");
        let is_temporary = [std::env::temp_dir(), "/tmp".into()]
            .iter()
            .any(|directory| python.starts_with(directory));
        let is_in_cache =
            (self.vars.path("UV_CACHE_DIR")).is_some_and(|cache| python.starts_with(cache));
        let is_environment = prefix.join("pyvenv.cfg").exists();
        let is_shared_link = python.starts_with(self.settings.directory.get_programs());
        let is_own = self.settings.directory.contains(python) && !is_shared_link;
        if is_own || is_environment && (is_temporary || is_in_cache) || !self.settings.is_guarded {
            return Ok(());
        }
        let message = format!(
            "`{}` would change {}, which is not the job's own",
            self.describe(),
            python.display()
        );
        Err(Error::setup(message).hint("call it with `python -m pip`, which uses the job's Python"))
    }
}
