//! One service, from its installation to its end.

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::installed::Installed;
use super::{image, mysql, port, postgres, probe, redis};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::Log;
use crate::base::process::{Background, Command, interrupt};
use crate::base::{digest, paths, secret, text, time};
use crate::cell::endpoint::Endpoint;
use crate::cell::script;
use crate::cell::variables::TemplateValues;
use crate::manifest::one_or_many::OneOrMany;
use crate::manifest::service::Server;
use crate::manifest::template::{Template, Variable};
use crate::plan::{PlannedService, ServiceSource};
use crate::run::orphan_cleanup::{MARK_VARIABLE, Slot};
use crate::tools::engine::{Engine, LocalImage};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The number of lines from the end of a service's log that an error shows.
const LOG_LINES: usize = 20;

/// The fields are dropped in this order, so the server stops before its data and its programs go.
pub struct Service {
    process: Option<(Background, Instant)>,
    slot: Slot,
    program: Program,
    planned: PlannedService,
    pub endpoint: Endpoint,
    /// This keeps the port free until the server starts.
    listener: Option<TcpListener>,
    log: PathBuf,
}

enum Program {
    Installed(Installed),
    Image(Engine, LocalImage),
    Command,
}

impl Service {
    pub fn install(
        planned: &PlannedService,
        values: &TemplateValues<'_>,
        logs: &str,
    ) -> Result<Self> {
        let (cell, settings) = (values.cell, &planned.settings);
        let locate = |error: Error| error.at(&cell.plan.span(&planned.range));
        let program = match &planned.source {
            ServiceSource::CondaForge { server, version } => {
                let installed = Installed::new(&planned.name, *server, version, cell);
                Program::Installed(installed.map_err(locate)?)
            }
            ServiceSource::Image(name) => {
                let engine = Engine::find(cell.context).map_err(locate)?;
                let image =
                    engine.provide(std::slice::from_ref(name), None, cell.context, &cell.report);
                Program::Image(engine, image.map_err(locate)?)
            }
            ServiceSource::Command => Program::Command,
        };
        let render = |template: &Option<Template>, default: &str| match template {
            Some(template) => values.render(template).map_err(locate),
            None => Ok(default.to_owned()),
        };
        let password = render(&settings.password, &random_password()?)?;
        // A password that is written in the manifest is no secret.
        let is_written = |template: &Template| !template.variables().any(Variable::is_from_caller);
        if !settings.password.as_ref().is_some_and(is_written) {
            secret::register(&password);
        }
        let server = planned.server();
        let user = match (server, &program) {
            // Redis has had users since version 6. It gets no other user than its own.
            (Some(Server::Redis), Program::Installed(installed))
                if installed.version.starts_with("5.") =>
            {
                String::new()
            }
            (Some(Server::Redis | Server::Valkey), _) => "default".to_owned(),
            (Some(Server::Postgres), _) => render(&settings.user, "postgres")?,
            _ => render(&settings.user, "root")?,
        };
        let (port, listener) = port::choose(settings.port)?;
        let slot = Slot::take(cell.context)?;
        // A server's data has its password, or a hash of it.
        #[cfg(unix)]
        if matches!(program, Program::Installed(_)) {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            fs_err::set_permissions(slot.data(), private)?;
        }
        let programs = match &program {
            Program::Installed(installed) => installed.prefix.programs(),
            _ => Vec::new(),
        };
        Ok(Self {
            endpoint: Endpoint {
                name: planned.name.clone(),
                server,
                port,
                user,
                password,
                database: render(&settings.database, "test")?,
                dir: slot.data(),
                programs: programs
                    .iter()
                    .map(|directory| paths::text(directory))
                    .collect(),
            },
            log: values
                .dir
                .join(logs)
                .join(format!("service-{}.log", planned.name)),
            process: None,
            slot,
            program,
            planned: planned.clone(),
            listener,
        })
    }

    pub fn version(&self) -> Option<String> {
        match &self.program {
            Program::Installed(installed) => Some(installed.version.clone()),
            Program::Image(_, image) => Some(format!("{} ({})", image.name, image.digest)),
            Program::Command => None,
        }
    }

    /// Starts the server, unless it has been started already.
    pub fn start(&mut self, values: &TemplateValues<'_>) -> Result<()> {
        if self.process.is_some() {
            return Ok(());
        }
        let name = &self.planned.name;
        values.cell.report.progress(format!("starting {name}"));
        let command = self.command(values);
        let mut command =
            command.map_err(|error| error.context(format!("cannot start the service {name}")))?;
        command.env(MARK_VARIABLE, &self.endpoint.dir);
        let log = Log::new(&self.log);
        log.line(&format!("$ {command}"));
        self.listener = None;
        self.process = Some((command.start(move |lines| log.line(lines)), Instant::now()));
        Ok(())
    }

    fn command(&self, values: &TemplateValues<'_>) -> Result<Command> {
        let Self { endpoint, slot, .. } = self;
        let settings = &self.planned.settings;
        let render = |(name, value): (&String, _)| Ok((name.clone(), values.render(value)?));
        let env: Vec<_> = settings.env.iter().map(render).collect::<Result<_>>()?;
        let mut command = match (&self.program, &settings.run) {
            (Program::Installed(installed), _) => match installed.server {
                Server::Postgres => postgres::command(installed, endpoint, &env, values.cell)?,
                Server::Mysql | Server::Mariadb => {
                    mysql::command(installed, endpoint, &env, values.cell)?
                }
                Server::Redis | Server::Valkey => redis::command(installed, endpoint)?,
            },
            (Program::Image(engine, image), run) => {
                let words = run.iter().flat_map(OneOrMany::as_slice);
                let container = image::Container {
                    name: slot.claim_container()?,
                    image,
                    port: settings.container_port.map(u16::from),
                    env,
                    arguments: words
                        .map(|word| values.render(word))
                        .collect::<Result<_>>()?,
                };
                return container.command(engine, endpoint, slot.directory());
            }
            (Program::Command, run) => self.script(
                run.as_ref()
                    .ok_or_else(|| Error::usage("it has no `run`"))?,
                "run",
                values,
            )?,
        };
        for (name, value) in env {
            command.env(&name, value);
        }
        Ok(command)
    }

    /// Returns a command that runs in the cell, as a step would.
    fn script(
        &self,
        run: &OneOrMany<Template>,
        name: &str,
        values: &TemplateValues<'_>,
    ) -> Result<Command> {
        let file = self.slot.directory().join(name);
        let mut command = script::command(run, None, values, &values.activate()?.vars, &file)?;
        command.cwd(&values.cell.plan.workdir());
        Ok(command)
    }

    pub fn wait_until_ready(&mut self, values: &TemplateValues<'_>) -> Result<()> {
        let limit = self
            .planned
            .settings
            .timeout
            .map_or(DEFAULT_TIMEOUT, |limit| limit.0);
        let mut check = match (&self.planned.settings.ready, &self.program) {
            (None, _) => None,
            (Some(ready), Program::Image(engine, _)) => {
                let file = self.slot.directory().join("ready.sh");
                Some(image::check(
                    engine,
                    &self.slot.container(),
                    &values.render(ready)?,
                    &file,
                )?)
            }
            (Some(ready), _) => {
                Some(self.script(&OneOrMany::One(ready.clone()), "ready", values)?)
            }
        };
        let pause = Duration::from_millis(if check.is_some() { 100 } else { 10 });
        let mut answer = String::new();
        loop {
            let elapsed = self.process.as_ref().map(|(_, started)| started.elapsed());
            let time_left = limit.saturating_sub(elapsed.unwrap_or_default());
            let is_ready = match &mut check {
                None => self.probe()?,
                Some(check) => {
                    let check = check.timeout(time_left.max(Duration::from_secs(1)));
                    check
                        .stream(|lines| lines.clone_into(&mut answer))?
                        .success()
                }
            };
            self.check_running("before it was ready")?;
            if is_ready {
                return Ok(());
            } else if time_left.is_zero() {
                let limit = time::show_seconds(limit.as_secs_f64());
                let error = self.error(&format!("was not ready after {limit}"), &answer);
                return Err(error.hint("if it only needs longer, raise the service's `timeout`"));
            }
            interrupt::sleep(pause)?;
        }
    }

    /// Returns whether a server without a `ready` script is ready.
    fn probe(&self) -> Result<bool> {
        let Program::Image(engine, _) = &self.program else {
            return Ok(probe::is_ready(&self.endpoint, false));
        };
        if !probe::is_ready(&self.endpoint, true) {
            return Ok(false);
        }
        let (None, Some(port)) = (self.endpoint.server, self.planned.settings.container_port)
        else {
            return Ok(true);
        };
        Ok(image::is_listening(engine, &self.slot.container(), port.into())?.unwrap_or(true))
    }

    /// Fails if the server has ended. `when` completes the message.
    pub fn check_running(&mut self, when: &str) -> Result<()> {
        match self
            .process
            .as_mut()
            .and_then(|(process, _)| process.try_wait())
        {
            None => Ok(()),
            Some(Ok(ending)) => Err(self.error(&format!("ended ({ending}) {when}"), "")),
            Some(Err(error)) => {
                Err(error.context(format!("cannot start the service {}", self.planned.name)))
            }
        }
    }

    /// Returns an error with the end of the service's log, and the last `answer` of its check.
    fn error(&self, problem: &str, answer: &str) -> Error {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        Error::setup(format!("the service {} {problem}", self.planned.name))
            .detail(format!("{}\n{answer}", text::tail(&log, LOG_LINES)).trim_end())
            .hint(format!("its whole log is in {}", self.log.display()))
    }
}

fn random_password() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Error::setup(error.to_string()))?;
    Ok(digest::hex(&bytes))
}
