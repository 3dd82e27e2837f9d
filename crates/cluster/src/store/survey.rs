//! Fills a snapshot outside a replica, for the commands that only read. Objects are read just as a watch reads them.

use joiner_planner::Snapshot;
use joiner_planner::model::Key;

use super::editor::{self, Editor};
use super::entry::{Content, Entry, Reading};
use crate::Resource;
use crate::changes::Hub;

/// Takes in one object, as JSON. Another provider's object is left out. A pod that fails still keeps its node.
pub fn put(snapshot: &mut Snapshot, resource: Resource, object: &str) -> Result<(), String> {
    let Entry { target, reading, .. } = Entry::read(resource, object).map_err(|error| error.to_string())?;
    match reading {
        Reading::Read(content) => edit(snapshot, |mut editor| editor.put(&target.key, content)),
        Reading::Foreign => remove(snapshot, resource, &target.key),
        Reading::Failed(error, part) => {
            if let Some(pod) = part {
                edit(snapshot, |mut editor| editor.put(&target.key, Content::Pod(pod)));
            }
            return Err(error);
        }
        Reading::Skipped => {}
    }
    Ok(())
}

pub fn remove(snapshot: &mut Snapshot, resource: Resource, key: &Key) {
    edit(snapshot, |mut editor| editor.remove(resource, key));
}

pub fn keys(snapshot: &Snapshot, resource: Resource) -> Vec<Key> {
    editor::keys(snapshot, resource)
}

fn edit(snapshot: &mut Snapshot, change: impl FnOnce(Editor)) {
    change(Editor { snapshot, hub: &Hub::default(), routing_revision: &mut 0 });
}
