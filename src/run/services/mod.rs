//! Starts a cell's services, waits until they are ready, and stops them when they are dropped.

mod image;
mod installed;
mod mysql;
mod port;
mod postgres;
mod probe;
mod redis;
mod service;

use std::collections::BTreeMap;

use self::service::Service;
use crate::base::diagnostic::Result;
use crate::base::file_lock::FileLock;
use crate::cell::variables::TemplateValues;

/// The services of one run of a cell. Each has an address and a data directory, and may have started.
#[derive(Default)]
pub struct Services {
    services: Vec<Service>,
    /// The locks on the fixed ports. They are released after the servers have stopped.
    turns: Vec<FileLock>,
}

impl Services {
    /// Installs the servers, and chooses their addresses. Their logs go to the directory `logs`, which
    /// is relative to the cell's directory.
    pub fn install(values: &TemplateValues<'_>, logs: &str) -> Result<Self> {
        let planned = values.cell.plan.services.iter();
        let services = planned.map(|planned| Service::install(planned, values, logs));
        Ok(Self {
            services: services.collect::<Result<_>>()?,
            turns: Vec::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.services.is_empty()
    }

    /// Returns the version of each service that has one.
    pub fn versions(&self) -> BTreeMap<String, String> {
        let version = |service: &Service| Some((service.endpoint.name.clone(), service.version()?));
        self.services.iter().filter_map(version).collect()
    }

    /// Starts the services in the manifest's order, and waits until all are ready. Returns
    /// `values` with their addresses.
    pub fn start<'a>(&mut self, values: &TemplateValues<'a>) -> Result<TemplateValues<'a>> {
        let values = self.add_to(values);
        let fixed = values.cell.plan.services.iter();
        self.turns = port::take_turns(
            fixed.filter_map(|service| service.settings.port),
            values.cell,
        )?;
        for service in &mut self.services {
            service.start(&values)?;
            service.wait_until_ready(&values)?;
        }
        Ok(values)
    }

    /// Fails if a service has ended since the last call.
    pub fn check_running(&mut self) -> Result<()> {
        let mut services = self.services.iter_mut();
        services.try_for_each(|service| service.check_running("while the steps were running"))
    }

    fn add_to<'a>(&self, values: &TemplateValues<'a>) -> TemplateValues<'a> {
        let endpoints = self.services.iter().map(|service| service.endpoint.clone());
        TemplateValues {
            services: endpoints.collect(),
            ..values.clone()
        }
    }
}
