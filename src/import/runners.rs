//! Checks the hosted images that an imported job runs on.

use indexmap::IndexSet;

use super::draft::{Draft, Row};
use crate::manifest::matrix::runner::HostedImage;

fn image_of(cell: &Row) -> Option<(String, HostedImage)> {
    let label = cell.get("os")?.to_string();
    HostedImage::parse(&label).map(|image| (label, image))
}

/// Returns a remark about each image that is no longer offered.
pub fn retired_images(draft: &Draft) -> IndexSet<String> {
    let images = draft.cells.iter().filter_map(image_of);
    images
        .filter(|(_, image)| image.is_retired())
        .map(|(label, _)| {
            format!("the image {label} has been retired; change the `os` of its cells before you run them in CI")
        })
        .collect()
}
