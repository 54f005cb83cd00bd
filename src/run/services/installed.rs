//! A server from conda-forge.

use std::path::Path;

use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::digest::Digest;
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::{files, paths, text};
use crate::cache::listing::{self, Listing};
use crate::cache::store::Bucket;
use crate::cell::inputs::CellInputs;
use crate::manifest::service::Server;
use crate::tools::conda::{self, Prefix};

pub struct Installed {
    pub server: Server,
    pub version: String,
    pub prefix: Prefix,
    vars: Vars,
}

impl Installed {
    /// Installs the newest release that starts with `version`. A replay gets its recorded release, if
    /// that still exists.
    pub fn new(name: &str, server: Server, version: &str, cell: &CellInputs<'_>) -> Result<Self> {
        let CellInputs {
            context,
            plan,
            report,
            ..
        } = cell;
        let package = match server {
            Server::Postgres => "postgresql".to_owned(),
            _ => format!("{server}-server"),
        };
        let period = plan.settings.cache.period.start(context.host.now);
        let solve = |version: &str| {
            let range = if version.is_empty() { "" } else { "=" };
            conda::solve(
                &[format!("{package}{range}{version}")],
                period,
                context,
                report,
            )
        };
        let version_in = |packages: &[conda::Package]| {
            let own = packages.iter().find(|found| found.name == package);
            own.map(|own| own.version.clone()).unwrap_or_default()
        };
        let mut packages = solve(version).map_err(|error| {
            error.hint(
                "for a version or a platform that conda-forge lacks, set the service's `image`",
            )
        })?;
        let is_number = |text: &&String| text.split('.').all(|part| part.parse::<u32>().is_ok());
        let recorded = plan.preselected.services.get(name).filter(is_number);
        match recorded
            .filter(|recorded| **recorded != version_in(&packages))
            .map(|text| solve(text))
        {
            Some(Ok(exact)) => packages = exact,
            Some(Err(error)) if error.exit() == Exit::Interrupted => return Err(error),
            _ => {}
        }
        let version = version_in(&packages);
        let prefix = Prefix::get_or_create(packages, context, report)?;

        // The caller's variables for its own servers must not redirect this one.
        let mut vars = context.clean_vars();
        vars.retain(|name| {
            !["PG", "MYSQL", "LC_", "LANG"]
                .iter()
                .any(|start| name.starts_with(start))
        });
        let programs = Vec::from_iter(
            prefix
                .programs()
                .iter()
                .map(|directory| paths::text(directory)),
        );
        vars.extend_path("PATH", &programs, &[])
            .map_err(Error::setup)?;
        vars.set("LC_ALL", "C");
        vars.set("TZ", "UTC");
        Ok(Self {
            server,
            version,
            prefix,
            vars,
        })
    }

    pub fn command(&self, program: &str) -> Command {
        Command::new(program, &self.vars)
    }

    /// Fills the empty directory `data` with a copy of what `initialize` writes, which runs only once
    /// for each installation.
    pub fn copy_initial_data(
        &self,
        (data, options): (&Path, &[String]),
        cell: &CellInputs<'_>,
        initialize: impl Fn(&Path) -> Result<()>,
    ) -> Result<()> {
        let (store, what) = (&cell.context.store, "the server's initial data");
        let key = Digest::of_kind("initial data", &(paths::text(&self.prefix.path), options));
        let entry = store.path(Bucket::Conda, &key);
        let lock = store.lock_shared(&entry, what, &cell.report)?;
        store.get_or_create_directory(Bucket::Conda, &key, what, &cell.report, |draft| {
            fs_err::create_dir(draft.join("data"))?;
            initialize(&draft.join("data"))?;
            let listing = Listing::of(&draft.join("data"))?;
            Ok::<_, Error>(files::write_json(&draft.join("listing.json"), &listing)?)
        })?;
        let listing = files::read_json::<Listing>(&entry.join("listing.json"));
        match listing.map(|listing| listing.copy_directory(&entry.join("data"), data, |_| false)) {
            Some(Ok(())) => Ok(()),
            Some(Err(listing::Failure::Io(error))) => Err(error.into()),
            None | Some(Err(listing::Failure::Damaged)) => {
                drop(lock);
                store.evict(&entry)?;
                files::list(data)
                    .iter()
                    .try_for_each(|path| files::remove(path))?;
                initialize(data)
            }
        }
    }
}

/// Runs a command that sets a server up, and fails with the end of its output.
pub fn set_up(command: &Command) -> Result<()> {
    let output = command.capture()?;
    if output.termination.success() {
        return Ok(());
    }
    let log = output.stdout + &output.stderr;
    Err(Error::setup(format!(
        "setting up its data failed ({})",
        output.termination
    ))
    .detail(text::tail(&log, 20)))
}
