//! Copies the live rows of some data files to new ones, and says where each row went.
//!
//! Compaction and copy-on-write are both this. Every column of the table is copied, also those that
//! other engines write, and in format 3 each row keeps its id and the time of its last change.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::datatypes::Int64Type;
use frazil_types::{Batch, Result};
use futures::TryStreamExt;
use iceberg::arrow::type_to_arrow_type;
use iceberg::metadata_columns::{last_updated_sequence_number_field, row_id_field};

use super::{
    DataWriter, FileRef, FileSet, FileSettings, LiveFile, Place, Positions, Table, misuse,
    read_columns,
};

pub struct Rewritten {
    pub inputs: Vec<Input>,
    pub outputs: Vec<FileRef>,
}

pub struct Input {
    pub file: FileRef,
    /// The rows that were left out.
    pub deleted: Positions,
    /// In order of `from`.
    pub moves: Vec<Move>,
}

/// Rows that lay side by side from position `from`, and still do in an output.
#[derive(Clone, Copy)]
pub struct Move {
    pub from: u64,
    pub len: u64,
    pub to: Place,
}

impl Input {
    /// The parts of the moves that are about `len` rows from position `from`.
    pub fn moves_within(&self, from: u64, len: u64) -> impl Iterator<Item = Move> {
        let first = self.moves.partition_point(|moved| moved.from + moved.len <= from);
        let overlapping =
            self.moves[first..].iter().take_while(move |moved| moved.from < from + len);
        overlapping.map(move |moved| {
            let (start, end) = (moved.from.max(from), (moved.from + moved.len).min(from + len));
            let to = Place { position: moved.to.position + (start - moved.from), ..moved.to };
            Move { from: start, len: end - start, to }
        })
    }

    fn note(&mut self, from: u64, to: Place) {
        match self.moves.last_mut() {
            Some(last)
                if (last.from + last.len, last.to.file, last.to.position + last.len)
                    == (from, to.file, to.position) =>
            {
                last.len += 1;
            }
            _ => self.moves.push(Move { from, len: 1, to }),
        }
    }
}

/// Live rows that are yet to be written.
#[derive(Default)]
struct Gathered {
    batches: Vec<Batch>,
    bytes: usize,
    /// Each row's input and position.
    origins: Vec<(usize, u64)>,
}

/// The inputs, each with its deleted positions, are all of one partition.
pub async fn rewrite(
    table: &Table,
    files: &Arc<FileSet>,
    settings: &FileSettings,
    inputs: Vec<(FileRef, Positions)>,
) -> Result<Rewritten> {
    let mut fields = table.metadata.current_schema().as_struct().fields().to_vec();
    if table.has_row_lineage() {
        fields.extend([row_id_field().clone(), last_updated_sequence_number_field().clone()]);
    }
    let typed = fields
        .iter()
        .map(|field| Ok((field.clone(), type_to_arrow_type(&field.field_type).map_err(misuse)?)));
    let typed: Vec<_> = typed.collect::<Result<_>>()?;
    let partition = inputs.first().map(|(file, _)| file.partition());
    let mut writer = DataWriter::new(table, files.clone(), fields, settings.clone(), partition)?;

    let inputs = inputs.into_iter().map(|(file, deleted)| Input { file, deleted, moves: vec![] });
    let mut inputs: Vec<_> = inputs.collect();
    let mut gathered = Gathered::default();
    for number in 0..inputs.len() {
        let file = inputs[number].file.clone();
        let mut batches = read_columns(&table.store, &file, &typed, Some(&table.metadata)).await?;
        let mut start = 0;
        while let Some(mut batch) = batches.try_next().await? {
            if table.has_row_lineage() {
                batch = with_inherited_lineage(batch, &file, start);
            }
            let len = batch.len();
            gathered.add(&batch, number, start, &inputs[number].deleted)?;
            start += len as u64;
            if writer.is_enough(gathered.bytes) {
                std::mem::take(&mut gathered).write(&mut writer, &mut inputs).await?;
            }
        }
    }
    gathered.write(&mut writer, &mut inputs).await?;
    Ok(Rewritten { inputs, outputs: writer.close().await? })
}

/// For each of `len` rows from position `start`, whether it is not deleted.
pub fn liveness(deleted: &Positions, start: u64, len: usize) -> BooleanArray {
    let mut is_live = vec![true; len];
    let mut positions = deleted.iter();
    positions.advance_to(start);
    for position in positions.take_while(|position| position - start < len as u64) {
        is_live[(position - start) as usize] = false;
    }
    is_live.into()
}

impl Gathered {
    fn add(&mut self, batch: &Batch, input: usize, start: u64, deleted: &Positions) -> Result<()> {
        let is_live = liveness(deleted, start, batch.len());
        let live = is_live.values().set_indices();
        self.origins.extend(live.map(|row| (input, start + row as u64)));
        let rows = batch.filter(&is_live)?;
        self.bytes += rows.memory_size() + rows.len() * size_of::<Move>();
        self.batches.push(rows);
        Ok(())
    }

    async fn write(self, writer: &mut DataWriter, inputs: &mut [Input]) -> Result<()> {
        let Self { batches, origins, .. } = self;
        if origins.is_empty() {
            return Ok(());
        }
        let rows = Batch::concat(&batches)?;
        drop(batches);
        let chosen: Vec<_> = (0..rows.len() as u32).map(|row| (row, 1)).collect();
        for ((input, from), to) in origins.into_iter().zip(writer.write(&rows, &chosen).await?) {
            inputs[input].note(from, to);
        }
        Ok(())
    }
}

/// Fills the NULLs of the last two columns with what the rows inherit from their file.
fn with_inherited_lineage(batch: Batch, file: &LiveFile, start: u64) -> Batch {
    let Some(first_row_id) = file.first_row_id else { return batch };
    let (len, mut columns) = (batch.len(), batch.into_columns());
    let fill = |column: &mut ArrayRef, first: i64, step: i64| {
        let own = column.as_primitive::<Int64Type>().iter().zip(0..);
        let filled = own.map(|(own, row)| own.unwrap_or(first.saturating_add(row * step)));
        *column = Arc::new(Int64Array::from_iter_values(filled));
    };
    if let [.., ids, sequences] = columns.as_mut_slice() {
        fill(ids, first_row_id.saturating_add_unsigned(start), 1);
        fill(sequences, file.data_sequence, 0);
    }
    Batch::new(columns, len)
}
