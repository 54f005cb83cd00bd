//! Reads the `container` and the `services` of a GitHub job.

use serde_json::json;

use crate::base::diagnostic::Result;
use crate::base::image::Image;
use crate::import::draft::{Setting, literal};
use crate::import::job_matrix::JobRow;
use crate::import::services::{self, Container, Port};
use crate::import::yaml::Node;
use crate::job::RunAs;
use crate::job::scope::Scope;
use crate::manifest::matrix::Value;

/// Adds the image and the services of the job `node` to `row`.
pub fn read(node: &Node, row: &mut JobRow, warnings: &mut Vec<String>) -> Result<()> {
    let (container, declared) = (node.get("container"), node.get("services"));
    if container.is_none() && declared.is_none() {
        return Ok(());
    }
    services::check_count(declared)?;
    let mut scope = Scope::new(RunAs::Github, row.job.context.clone());
    scope.workspace = Some(Default::default());
    for (name, text) in &row.job.env {
        scope.contexts["env"][name] = json!(scope.interpolate(text).unwrap_or_default());
    }
    if let Some(container) = container {
        let image = read_image(container, &scope)?;
        row.settings
            .extend(image.map(|image| Setting::new("image", Value::Text(image.to_string()))));
        row.job.env.splice(..0, container.read_texts("env"));
    }
    let mut hosts = Vec::new();
    for (name, node) in declared.into_iter().flat_map(Node::list_entries) {
        let Some(service) = read_service(name, node, container.is_some(), &scope)? else {
            continue;
        };
        if let Port::Published { inside, .. } = service.port {
            row.job.context["job"]["services"][&service.name]["ports"][inside.to_string()] =
                json!("");
        }
        if let Some(second) = node.get("ports").and_then(|ports| ports.items().get(1)) {
            warnings.push(format!(
                "{}: only the first port of a service is translated",
                second.span
            ));
        }
        match service.settings() {
            Ok(settings) => row.settings.extend(settings),
            Err(reason) => {
                let message = format!(
                    "{}: the service `{name}` is not translated: {reason}",
                    node.span
                );
                row.settings.push(Setting::list("unsupported", [&message]));
                warnings.push(message);
            }
        }
        hosts.extend(container.map(|_| name.clone()));
    }
    warnings.extend(services::use_loopback(&mut row.job, &hosts));
    Ok(())
}

/// Returns the image of a container. An empty name means that the row has no such container.
fn read_image(node: &Node, scope: &Scope) -> Result<Option<Image>> {
    let written = node.get("image").unwrap_or(node).text().unwrap_or_default();
    let value = scope
        .interpolate_value(written)
        .map_err(|error| node.span.error(error))?;
    let name = value
        .get("image")
        .unwrap_or(&value)
        .as_str()
        .unwrap_or_default()
        .trim();
    let parse = || {
        name.parse().map_err(|_| {
            node.span
                .error(format!("`{name}` is not the name of an image"))
        })
    };
    (!name.is_empty()).then(parse).transpose()
}

fn read_service(
    name: &str,
    node: &Node,
    is_by_name: bool,
    scope: &Scope,
) -> Result<Option<Container>> {
    let Some(image) = read_image(node, scope)? else {
        return Ok(None);
    };
    let interpolate = |text: &str| {
        scope
            .interpolate(text)
            .map_err(|error| node.span.error(error))
    };
    let read_words = |key| {
        Ok::<_, crate::base::diagnostic::Error>(
            shlex::split(&interpolate(&node.read_text(key).unwrap_or_default())?)
                .unwrap_or_default(),
        )
    };
    let first_port = node
        .get("ports")
        .and_then(|ports| ports.items().first()?.text());
    let port = match parse_port(&interpolate(first_port.unwrap_or_default())?) {
        // A job in a container reaches the service by its name, on the port inside.
        Some((_, inside)) if is_by_name => Port::Published {
            inside,
            host: Some(inside),
        },
        Some((host, inside)) => Port::Published { inside, host },
        None => Port::Usual,
    };
    let options = read_words("options")?;
    let mut options = options.iter().flat_map(|word| {
        word.split_once('=')
            .filter(|_| word.starts_with("--"))
            .map_or(vec![word.as_str()], |(name, value)| vec![name, value])
    });
    let variables = node.read_texts("env").into_iter();
    let variables = variables.map(|(name, text)| Ok((name, literal(&interpolate(&text)?))));
    Ok(Some(Container {
        name: services::name(name),
        ready: options
            .find(|word| *word == "--health-cmd")
            .and_then(|_| options.next())
            .map(literal),
        arguments: read_words("command")?
            .iter()
            .map(|word| literal(word))
            .collect(),
        env: variables.collect::<Result<_>>()?,
        image,
        port,
    }))
}

/// Reads `INSIDE` or `HOST:INSIDE`, with or without an address and a protocol.
fn parse_port(text: &str) -> Option<(Option<u16>, u16)> {
    let mut parts = text.split('/').next()?.rsplit(':');
    let inside = parts
        .next()?
        .trim()
        .parse()
        .ok()
        .filter(|port| *port != 0)?;
    let host = parts.next().and_then(|host| host.trim().parse().ok());
    Some((host.filter(|port| *port != 0), inside))
}
