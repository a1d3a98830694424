//! Fits a restored state to where it is now, and to what has happened outside since its backup.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use frazil_dataflow::layout;
use frazil_lakehouse::{PointerStore, Relocation, newest_metadata};
use frazil_storage::{RunBuilder, StateId, Store, WriteSet};
use frazil_types::Result;

use super::pointers::Pointers;
use super::stored_catalog;

const STORE_MEMORY: usize = 64 << 20;

/// The warehouse inside a data directory.
pub struct Moved {
    pub from: PathBuf,
    pub to: PathBuf,
    /// Where its files are until the restore ends.
    pub files: PathBuf,
}

/// No server may be using `data_dir`. Gives warnings.
pub async fn settle_restored(
    data_dir: &Path,
    key: Option<&str>,
    moved: &Moved,
) -> Result<Vec<String>> {
    let store = Arc::new(Store::open(data_dir, STORE_MEMORY)?);
    let settled = settle(&store, data_dir, key, moved).await;
    store.stop_compacting();
    settled
}

async fn settle(
    store: &Arc<Store>,
    data_dir: &Path,
    key: Option<&str>,
    moved: &Moved,
) -> Result<Vec<String>> {
    let catalog = stored_catalog::open(store, data_dir, key)?.catalog;
    let mut relocation = Relocation::new(&moved.from, &moved.to, &moved.files);
    let (pointers, mut changes, mut warnings) = (Pointers(store.clone()), Vec::new(), Vec::new());
    for (name, pointer) in
        pointers.load()?.into_iter().filter(|(_, it)| it.ends_with(".metadata.json"))
    {
        let now = match relocation.moved(&pointer) {
            Some(now) => relocation.move_table(&pointer).map(|()| now)?,
            // A table outside the backup has gone on since, and its older metadata may be gone.
            None => newest_metadata(&pointer).await.unwrap_or_else(|error| {
                warnings.push(format!("{name} stays at the version in the backup: {error}"));
                pointer
            }),
        };
        changes.push((name, Some(now)));
    }
    pointers.save(&changes)?;

    let (state, mut run, mut writes) =
        (store.snapshot(), RunBuilder::default(), WriteSet::default());
    for sink in catalog.objects().filter(|object| object.lake_options().is_some()) {
        for prefix in Relocation::STATE_PREFIXES {
            let range =
                frazil_storage::KeyRange::with_prefix(&layout::sink_state(sink.id).key(&[prefix]));
            for entry in state.entries(range) {
                let (key, value) = entry?;
                run.put(&[&key], &relocation.move_state(&key[StateId::PREFIX_BYTES..], &value)?);
            }
        }
    }
    writes.push(run.finish());
    store.commit(&writes).map(|()| warnings)
}
