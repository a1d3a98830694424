//! A compaction runs beside the deliveries, and is then committed between two of them.
//!
//! Deliveries go on deleting from its inputs meanwhile. The commit carries those deletes over to
//! the outputs, so a compaction never has to start again for the sink's own writes. If the process
//! dies before the index has followed, the rewrite is found like another engine's.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use frazil_connectors::Outbox;
use frazil_storage::crash_point;
use frazil_types::Result;

use super::binding::Binding;
use super::catch_up::CatchUp;
use super::index::Index;
use super::mode::Mode;
use super::progress::Progress;
use super::{IcebergSink, ledger};
use crate::catalog::Failure;
use crate::table::{
    Contents, Draft, FileRef, FileSet, FileSettings, Input, Positions, Rewritten, SnapshotPoint,
    Summary, Table, misuse, read_deleted, rewrite,
};
use crate::upkeep::{Background, Group};

pub struct Job {
    pub files: Arc<FileSet>,
    pub inputs: HashSet<String>,
    pub rows: u64,
    /// The snapshot that it reads.
    pub base: SnapshotPoint,
    /// Inputs that a delivery has dropped since, because it deleted the last of their rows.
    emptied: HashSet<String>,
    pub work: Background<Vec<Rewritten>>,
}

impl Job {
    pub async fn start(
        outbox: &dyn Outbox,
        table: &Table,
        groups: Vec<Group>,
        settings: &FileSettings,
    ) -> Result<Self> {
        let base = table.current().ok_or_else(|| misuse("a compaction of no snapshot"))?;
        let files = ledger::begin_unoffered(outbox, table).await?;
        let inputs = groups.iter().flatten().map(|(file, _)| file.path().to_owned()).collect();
        let rows = groups.iter().flatten().map(|(file, _)| file.rows()).sum();
        let work =
            Background::start(rewrite_all(table.clone(), files.clone(), groups, settings.clone()))?;
        Ok(Self { files, inputs, rows, base, emptied: HashSet::new(), work })
    }

    pub fn note_emptied(&mut self, files: &[FileRef]) {
        let ours = files.iter().map(|file| file.path()).filter(|path| self.inputs.contains(*path));
        self.emptied.extend(ours.map(str::to_owned));
    }
}

async fn rewrite_all(
    table: Table,
    files: Arc<FileSet>,
    groups: Vec<Group>,
    settings: FileSettings,
) -> Result<Vec<Rewritten>> {
    let mut rewrites = Vec::with_capacity(groups.len());
    for group in groups {
        let deleted = read_deleted(&table, &group).await?;
        let inputs = group.into_iter().map(|(file, _)| file).zip(deleted).collect();
        rewrites.push(rewrite(&table, &files, &settings, inputs).await?);
    }
    crash_point("after-iceberg-rewrite");
    Ok(rewrites)
}

/// For each output of a rewrite, the positions whose rows have been deleted since it began.
async fn deleted_meanwhile(
    rewritten: &Rewritten,
    base: SnapshotPoint,
    table: &Table,
    contents: &Contents,
) -> Result<BTreeMap<usize, Positions>> {
    let with_newer_deletes = |input: &Input| {
        let mut deletes = contents.deletes_of(&input.file);
        deletes.retain(|deletes| deletes.file_sequence > base.sequence);
        (input.file.clone(), deletes)
    };
    let now: Group = rewritten.inputs.iter().map(with_newer_deletes).collect();
    let mut deleted: BTreeMap<usize, Positions> = BTreeMap::new();
    for (input, now) in rewritten.inputs.iter().zip(read_deleted(table, &now).await?) {
        let moves: Vec<_> = match contents.data.contains_key(input.file.path()) {
            true => {
                (now - &input.deleted).iter().flat_map(|at| input.moves_within(at, 1)).collect()
            }
            false => input.moves.clone(),
        };
        for moved in moves {
            let positions = moved.to.position..moved.to.position + moved.len;
            deleted.entry(moved.to.file).or_default().insert_range(positions);
        }
    }
    Ok(deleted)
}

impl IcebergSink {
    /// Returns the rewrites if another commit came first, to be tried again. After an error, the
    /// job's files are left to the ledger.
    pub(super) async fn commit_job(
        &mut self,
        job: &Job,
        mut rewrites: Vec<Rewritten>,
        outbox: &dyn Outbox,
        (table, binding): (&Table, &Binding),
        mut progress: Progress,
    ) -> Result<Option<Vec<Rewritten>>> {
        let contents = Contents::load(table, &mut self.manifests).await?;
        // A group is in vain if someone else has moved rows of it.
        let is_accounted =
            |path: &str| contents.data.contains_key(path) || job.emptied.contains(path);
        let is_valid = |rewritten: &Rewritten| {
            rewritten.inputs.iter().all(|input| is_accounted(input.file.path()))
        };
        rewrites.retain(is_valid);

        let mut index = None;
        if let Mode::Keyed(keying) = &self.mode {
            let index = index.insert(Index::open(
                outbox,
                progress.extent.clone(),
                self.options.files.slice_bytes,
            )?);
            let guarded =
                self.guarded(&progress, self.unrecorded_commit(&progress, table, outbox)?);
            CatchUp { table, contents: &contents, binding, keying, guarded }
                .run(index, &mut progress)
                .await?;
        }
        let mut draft = Draft::new(job.files.clone());
        draft.is_rewrite = true;
        fill(&mut draft, &rewrites, job.base, index.as_mut(), table, &contents).await?;
        if !draft.is_empty() {
            ledger::offer(outbox, &job.files, table).await?;
            let point = draft.point_on(table);
            let attempt = self.prepare_commit(&mut draft, table, Summary::new()).await?;
            outbox.secure().await?;
            if let Err(error) = self.commit(table, attempt, Summary::new()).await {
                // Even a refusal is checked: a proxy may have sent the commit twice.
                let metadata = self.target.load().await?.metadata;
                let base = table.metadata.last_sequence_number();
                if metadata.snapshot_by_id(point.id).is_none() {
                    let is_refused = error.failure == Failure::Conflict
                        && ledger::was_never_committed(&job.files, base, &metadata);
                    return if is_refused { Ok(Some(rewrites)) } else { Err(error.into()) };
                }
            }
            crash_point("after-iceberg-compaction");
            progress.indexed = Some(point);
        }
        draft.tidy().await;
        let mut state = index.map_or(Vec::new(), |mut index| index.take_changes(&mut progress));
        state.extend([ledger::settle(&job.files), progress.encode()?]);
        outbox.save(state).await.map(|()| None)
    }
}

/// Makes the draft swap the inputs for the outputs, and the index follow.
async fn fill(
    draft: &mut Draft,
    rewrites: &[Rewritten],
    base: SnapshotPoint,
    mut index: Option<&mut Index<'_>>,
    table: &Table,
    contents: &Contents,
) -> Result<()> {
    let firsts =
        index.as_mut().map(|index| index.follow(rewrites)).transpose()?.unwrap_or_default();
    let (mut removed, mut thinned) = (Vec::new(), Vec::new());
    for (number, rewritten) in rewrites.iter().enumerate() {
        draft.add(rewritten.outputs.iter().cloned());
        removed.extend(rewritten.inputs.iter().map(|input| input.file.clone()));
        for (output, positions) in deleted_meanwhile(rewritten, base, table, contents).await? {
            let file = rewritten.outputs[output].clone();
            let is_empty = positions.len() == file.rows();
            if let Some(index) = &mut index {
                let number = firsts[number] + output as u64;
                index.count_deletes(number, positions.len())?;
                if is_empty {
                    index.remove_file(number)?;
                }
            }
            if is_empty { removed.push(file) } else { thinned.push((file, positions)) }
        }
    }
    draft.remove_data(contents, &removed);
    if removed.is_empty() {
        draft.remove_dangling(contents);
    }
    draft.delete_rows(table, contents, thinned).await
}
