//! Reads a Parquet file whole and in order, so that the caller knows each row's position.

use std::collections::{BTreeSet, HashMap};

use arrow::array::{AsArray, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use frazil_types::{BATCH_ROWS, Batch, Error, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use iceberg::arrow::ArrowFileReader;
use iceberg::io::FileMetadata;
use iceberg::metadata_columns::{delete_file_path_field, delete_file_pos_field};
use iceberg::spec::{DataFile, DataFileFormat, NestedFieldRef};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::schema::types::TypePtr;

use super::{LiveFile, nested};
use crate::store::{OrCannot, Store};

/// The given fields of every row, as the given types. A field that the file lacks is NULL.
pub async fn read_columns(
    store: &Store,
    file: &DataFile,
    fields: &[(NestedFieldRef, DataType)],
) -> Result<BoxStream<'static, Result<Batch>>> {
    let path = file.file_path().to_owned();
    if file.file_format() != DataFileFormat::Parquet {
        let format = file.file_format();
        return Err(Error::unsupported(format_args!("reading the {format} file \"{path}\"")));
    }
    let input = store.io().new_input(&path).or_cannot("read", &path)?;
    let size = FileMetadata { size: file.file_size_in_bytes() };
    let reader = ArrowFileReader::new(size, input.reader().await.or_cannot("read", &path)?);
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchStreamBuilder::new_with_options(reader, options).await;
    let builder = builder.or_cannot("read", &path)?;

    let in_file = builder.parquet_schema().root_schema().get_fields();
    let found: Vec<_> = fields.iter().map(|(field, _)| find_column(in_file, field)).collect();
    let roots: BTreeSet<usize> = found.iter().flatten().copied().collect();
    // A projection keeps the file's order.
    let sources: Vec<_> = (found.iter().zip(fields))
        .map(|(root, (_, ty))| (root.map(|root| roots.range(..root).count()), ty.clone()))
        .collect();
    let projection = ProjectionMask::roots(builder.parquet_schema(), roots);
    let batches = builder.with_projection(projection).with_batch_size(BATCH_ROWS).build();

    let batches = batches.or_cannot("read", &path)?.map(move |batch| {
        let batch: RecordBatch = batch.or_cannot("read", &path)?;
        let columns = sources.iter().map(|(source, ty)| match source.map(|at| batch.column(at)) {
            Some(column) if column.data_type().is_nested() && *ty == DataType::Binary => {
                nested::to_cells(column)
            }
            Some(column) => cast(column, ty).or_cannot("read", &path),
            None => Ok(new_null_array(ty, batch.num_rows())),
        });
        Ok(Batch::new(columns.collect::<Result<_>>()?, batch.num_rows()))
    });
    Ok(batches.boxed())
}

/// By id, or by name in a file that was written with no thought of Iceberg and added later.
fn find_column(in_file: &[TypePtr], field: &NestedFieldRef) -> Option<usize> {
    in_file.iter().map(|column| column.get_basic_info()).position(|column| {
        if column.has_id() { column.id() == field.id } else { column.name() == field.name }
    })
}

/// The positions that these delete files remove from each of the data files at `paths`, in order.
pub async fn read_deleted_positions(
    store: &Store,
    deletes: &[&LiveFile],
    paths: &BTreeSet<&str>,
) -> Result<HashMap<String, Vec<u64>>> {
    let fields = [
        (delete_file_path_field().clone(), DataType::Utf8),
        (delete_file_pos_field().clone(), DataType::Int64),
    ];
    let mut deleted: HashMap<String, Vec<u64>> = HashMap::new();
    for delete in deletes {
        if !delete.may_delete_from(paths) {
            continue;
        }
        let mut batches = read_columns(store, &delete.file, &fields).await?;
        while let Some(batch) = batches.try_next().await? {
            let named = batch.column(0).as_string::<i32>();
            let positions = batch.column(1).as_primitive::<Int64Type>().values();
            let mut start = 0;
            while start < batch.len() {
                let path = named.value(start);
                let run = (start..batch.len()).take_while(|&row| named.value(row) == path).count();
                if paths.contains(path) {
                    let run = positions[start..][..run].iter().map(|&position| position as u64);
                    deleted.entry(path.to_owned()).or_default().extend(run);
                }
                start += run;
            }
        }
    }
    deleted.values_mut().for_each(|positions| positions.sort_unstable());
    Ok(deleted)
}
