//! Puts cells in the order in which they run, from `order` and `after`.

use indexmap::IndexSet;

use super::matrix::Cell;
use super::toml_tree::{Located, Reader};
use crate::base::diagnostic::{Error, Result};
use crate::base::text;

/// Sorts the cells as the ids in `order` say. `*` stands for the other cells, which otherwise come
/// last.
pub fn sort(cells: &mut [Cell], order: &[Located<String>], reader: Reader<'_>) -> Result<()> {
    let ids: IndexSet<&str> = cells.iter().map(|cell| cell.id.as_str()).collect();
    let is_unknown = |id: &&Located<String>| ***id != "*" && !ids.contains(id.as_str());
    if let Some(id) = order.iter().find(is_unknown) {
        let span = reader.0.span(id.range.clone());
        return Err(span
            .error(format!("no cell has the id `{}`", **id))
            .suggest(id, ids));
    }
    let order: IndexSet<&str> = order.iter().map(|id| id.as_str()).collect();
    let others = order.get_index_of("*").unwrap_or(order.len());
    cells.sort_by_key(|cell| order.get_index_of(cell.id.as_str()).unwrap_or(others));
    Ok(())
}

/// Moves each cell behind those that its `after` names, and otherwise keeps the order.
pub fn wait_for_others(
    cells: Vec<Cell>,
    after: impl Fn(&Cell) -> Vec<String>,
) -> Result<Vec<Cell>> {
    let mut ordered = Vec::new();
    let mut pending = cells;
    while !pending.is_empty() {
        if pending.iter().all(|cell| after(cell).is_empty()) {
            ordered.append(&mut pending);
            break;
        }
        let is_ready = |cell: &Cell| {
            let patterns = after(cell);
            patterns.is_empty() || !pending.iter().any(|other| cell.waits_for(other, &patterns))
        };
        let Some(ready) = pending.iter().position(is_ready) else {
            let ids = text::join(pending.iter().map(|cell| &cell.id), ", ");
            return Err(
                Error::usage(format!("these cells wait for each other: {ids}"))
                    .hint("remove one of them from the others' `after` or `needs`"),
            );
        };
        ordered.push(pending.remove(ready));
    }
    Ok(ordered)
}
