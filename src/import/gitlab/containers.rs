//! Translates the `image` and the `services` of a GitLab job.

use crate::base::image::Image;
use crate::import::cellwise::Warnings;
use crate::import::draft::{Setting, literal};
use crate::import::services::{self, Container, Port};
use crate::import::yaml::Node;
use crate::job::scope::Scope;

/// The job's variables that start with one of these configure its servers.
const SERVER_PREFIXES: [&str; 3] = ["POSTGRES_", "MYSQL_", "MARIADB_"];

/// Returns the image that `node` names, if the file defines all the variables in its name.
pub fn read_image(node: &Node, scope: &Scope) -> Option<Image> {
    let written = node.get("name").unwrap_or(node).text()?;
    scope.expand_variable(written).ok()?.parse().ok()
}

/// Returns the settings for the services of one cell, and adds their host names to `hosts`.
pub fn read_services(
    job: &Node,
    scope: &Scope,
    hosts: &mut Vec<String>,
    warnings: &mut Warnings,
) -> Vec<Setting> {
    let mut settings = Vec::new();
    let declared = job.get("services").map_or(&[][..], Node::items);
    for node in declared {
        warnings.other_keys(node, &["name", "alias", "variables", "command"]);
        let Some(image) = read_image(node, scope) else {
            warnings.at(
                node,
                "this service is not translated, because its image is not known",
            );
            continue;
        };
        let repository = image.repository_and_tag().0;
        let aliases = node.get("alias").and_then(Node::text).unwrap_or_default();
        let aliases = aliases.split([',', ' ']).filter(|alias| !alias.is_empty());
        let by_image = ["-", "__"].map(|joint| repository.replace('/', joint));
        let names = Vec::from_iter(aliases.map(str::to_owned).chain(by_image));

        // Every service gets all the job's variables, but a server reads only its own.
        let kind = repository
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_uppercase();
        let is_for_it = |name: &str| {
            let is_postgres = ["POSTG", "PGVECTOR", "TIMESCALE"]
                .iter()
                .any(|start| kind.starts_with(start));
            let own: &[&str] = match kind.as_str() {
                "MYSQL" | "MARIADB" => &SERVER_PREFIXES[1..],
                _ if is_postgres => &SERVER_PREFIXES[..1],
                _ => &[],
            };
            own.iter().any(|prefix| name.starts_with(prefix)) && !name.ends_with("_HOST")
        };
        let of_job = scope.contexts["env"].as_object().into_iter().flatten();
        let of_job = of_job.filter_map(|(name, value)| {
            Some((
                name.clone(),
                value.as_str().filter(|_| is_for_it(name))?.to_owned(),
            ))
        });
        let own = node.read_texts("variables").into_iter();
        let own = own.map(|(name, text)| (name, scope.expand_variable(&text).unwrap_or_default()));
        let env = of_job
            .chain(own)
            .map(|(name, value)| (name, literal(&value)));
        let words = node.get("command").map_or(&[][..], Node::items);
        let container = Container {
            name: services::name(&names[0]),
            env: env.collect(),
            arguments: words.iter().filter_map(Node::text).map(literal).collect(),
            image,
            ready: None,
            port: Port::Usual,
        };
        match container.settings() {
            Ok(own) => settings.extend(own),
            Err(reason) => warnings.at(
                node,
                format!("the service `{}` is not translated: {reason}", names[0]),
            ),
        }
        for name in names {
            if !hosts.contains(&name) {
                hosts.push(name);
            }
        }
    }
    settings
}
