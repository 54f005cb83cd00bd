//! Works out a cell's services, and the images that it names.

use std::fmt;
use std::ops::Range;

use serde::Serialize;

use super::Planner;
use crate::base::diagnostic::{Error, Result};
use crate::base::image::Image;
use crate::manifest::Settings;
use crate::manifest::matrix::Cell;
use crate::manifest::service::{Server, Service};
use crate::manifest::template::Template;

/// One service of a cell.
#[derive(Debug, Clone, Serialize)]
pub struct PlannedService {
    pub name: String,
    pub source: ServiceSource,
    pub settings: Service,
    /// The service's position in the manifest.
    #[serde(skip)]
    pub range: Range<usize>,
}

/// The place that a service's program comes from.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServiceSource {
    /// An empty version means the newest one.
    CondaForge {
        server: Server,
        version: String,
    },
    Image(Image),
    Command,
}

impl fmt::Display for ServiceSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CondaForge { server, version } if version.is_empty() => {
                write!(f, "{server} from conda-forge")
            }
            Self::CondaForge { server, version } => {
                write!(f, "{server} {version} from conda-forge")
            }
            Self::Image(image) => write!(f, "the image {image}"),
            Self::Command => f.write_str("a command"),
        }
    }
}

impl PlannedService {
    pub fn server(&self) -> Option<Server> {
        self.settings.server(&self.name)
    }
}

impl Planner<'_> {
    pub(super) fn services(&self, cell: &Cell, settings: &Settings) -> Result<Vec<PlannedService>> {
        let mut services = Vec::new();
        for (name, entry) in &settings.services {
            let Some(service) = &entry.0 else { continue };
            let source = self.source(name, service, cell);
            services.push(PlannedService {
                name: name.clone(),
                source: source.map_err(|error| error.at(&self.manifest.span(&entry.range)))?,
                settings: service.clone(),
                range: entry.range.clone(),
            });
        }
        Ok(services)
    }

    fn source(&self, name: &str, service: &Service, cell: &Cell) -> Result<ServiceSource> {
        let render = |template| self.render_early(template, cell);
        let server = match (&service.image, service.server(name)) {
            (Some(image), _) => {
                return Ok(ServiceSource::Image(
                    render(image)?.parse().map_err(Error::usage)?,
                ));
            }
            (None, None) => return Ok(ServiceSource::Command),
            (None, Some(server)) => server,
        };
        let from_matrix = || cell.values.get(name).map(ToString::to_string);
        let version = service.version.as_ref().map(render).transpose()?;
        let version = version.or_else(from_matrix).filter(|text| text != "latest");
        let is_number = |part: &str| part.parse::<u32>().is_ok();
        if let Some(text) = version
            .as_ref()
            .filter(|text| !text.split('.').all(is_number))
        {
            return Err(
                Error::usage(format!("`{text}` is not a version of {server}"))
                    .hint("write a number such as \"17\" or \"8.4\", or \"latest\""),
            );
        }
        Ok(match server {
            // conda-forge has no MariaDB server.
            Server::Mariadb => {
                let tag = version.as_deref().unwrap_or("latest");
                ServiceSource::Image(format!("mariadb:{tag}").parse().map_err(Error::usage)?)
            }
            _ => ServiceSource::CondaForge {
                server,
                version: version.unwrap_or_default(),
            },
        })
    }

    pub(super) fn image(&self, cell: &Cell, settings: &Settings) -> Result<Option<Image>> {
        let Some(written) = &settings.image else {
            return Ok(None);
        };
        let parse = |template: &Template| {
            let name = self.render_early(template, cell)?;
            (!name.is_empty())
                .then(|| name.parse().map_err(Error::usage))
                .transpose()
        };
        parse(written).map_err(|error| error.at(&self.manifest.span(&written.range)))
    }
}
