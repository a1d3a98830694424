//! Writes one Parquet file, with field ids, and gives the statistics for its manifest entry.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef as ArrowSchemaRef};
use frazil_types::{Batch, Result};
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::metadata_columns::{delete_file_path_field, delete_file_pos_field};
use iceberg::spec::{
    DataFileBuilder, Datum, NestedFieldRef, PrimitiveLiteral, PrimitiveType, Schema,
};
use iceberg::writer::CurrentFileStatus;
use iceberg::writer::file_writer::{
    FileWriter, FileWriterBuilder, ParquetWriter, ParquetWriterBuilder,
};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};

use super::file_set::{FileKind, FileSet};
use super::{misuse, nested};
use crate::store::{OrCannot, Store};

/// A row group is in memory until it ends, and is the unit that readers scan in parallel.
const ROW_GROUP_BYTES: usize = 32 << 20;
const ROW_GROUP_ROWS: usize = 256 << 10;
/// In a manifest, in characters or bytes.
const LONGEST_BOUND: usize = 64;

pub struct ParquetFormat {
    pub schema: ArrowSchemaRef,
    builder: ParquetWriterBuilder,
}

pub struct ParquetFile {
    schema: ArrowSchemaRef,
    writer: ParquetWriter,
}

impl ParquetFormat {
    pub fn for_data(fields: Vec<NestedFieldRef>, compression: Compression) -> Result<Self> {
        Self::new(fields, WriterProperties::builder().set_compression(compression))
    }

    pub fn for_position_deletes() -> Result<Self> {
        let (path, position) = (delete_file_path_field(), delete_file_pos_field());
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_column_dictionary_enabled(position.name.as_str().into(), false);
        Self::new(vec![path.clone(), position.clone()], properties)
    }

    fn new(fields: Vec<NestedFieldRef>, properties: WriterPropertiesBuilder) -> Result<Self> {
        let schema = Schema::builder().with_fields(fields).build().map_err(misuse)?;
        let properties = properties
            // The `iceberg` crate would leave a row group with truncated bounds out of the file's.
            .set_statistics_truncate_length(None)
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
        Ok(Self {
            schema: Arc::new(schema_to_arrow_schema(&schema).map_err(misuse)?),
            builder: ParquetWriterBuilder::new(properties.build(), Arc::new(schema)),
        })
    }

    pub async fn begin(&self, files: &FileSet, kind: FileKind) -> Result<ParquetFile> {
        self.begin_at(&files.store, &files.next_path(kind)).await
    }

    pub async fn begin_at(&self, store: &Store, path: &str) -> Result<ParquetFile> {
        let output = store.io().new_output(path).or_cannot("write", path)?;
        let writer = self.builder.build(output).await.or_cannot("write", path)?;
        Ok(ParquetFile { schema: self.schema.clone(), writer })
    }
}

impl ParquetFile {
    pub fn path(&self) -> String {
        self.writer.current_file_path()
    }

    pub fn rows(&self) -> u64 {
        self.writer.current_row_num() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.writer.current_written_size() as u64
    }

    pub async fn write(&mut self, rows: &Batch) -> Result<()> {
        let columns = rows.columns().iter().zip(self.schema.fields());
        let columns = columns.map(|(column, field)| as_stored(column, field.data_type()));
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?;
        let written = self.writer.write(&batch).await;
        written.or_cannot("write", &self.path())?;
        // Encoding never waits for anything, so let other tasks have this thread.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// The file must have a row.
    pub async fn close(self) -> Result<DataFileBuilder> {
        let path = self.path();
        let entry = self.writer.close().await.or_cannot("write", &path)?.pop();
        entry.ok_or_else(|| misuse("an empty file"))
    }
}

/// The first is the default.
pub fn codecs() -> [(&'static str, Compression); 6] {
    [
        ("zstd", Compression::ZSTD(Default::default())),
        ("snappy", Compression::SNAPPY),
        ("gzip", Compression::GZIP(Default::default())),
        ("lz4", Compression::LZ4_RAW),
        ("brotli", Compression::BROTLI(Default::default())),
        ("uncompressed", Compression::UNCOMPRESSED),
    ]
}

pub fn codec_named(name: &str) -> Result<Compression> {
    let codec = codecs().into_iter().find(|(own, _)| *own == name);
    codec.map(|(_, compression)| compression).ok_or_else(|| misuse("an unknown codec"))
}

/// A column as a file holds it: with nested values unpacked, and perhaps of a wider type.
pub fn as_stored(column: &ArrayRef, ty: &DataType) -> Result<ArrayRef> {
    match column.data_type() {
        DataType::Binary if ty.is_nested() => nested::from_cells(column, ty),
        _ => Ok(cast(column, ty)?),
    }
}

/// Keeps long strings out of manifests. A lower bound is cut, and an upper one also raised.
pub fn shorten_bounds(entry: &mut DataFileBuilder) -> Result<()> {
    let whole = entry.build().map_err(misuse)?;
    let shorten = |bounds: &HashMap<i32, Datum>, is_upper| {
        let short = bounds.iter().map(|(&id, bound)| Some((id, shortened(bound, is_upper)?)));
        short.flatten().collect()
    };
    entry.lower_bounds(shorten(whole.lower_bounds(), false));
    entry.upper_bounds(shorten(whole.upper_bounds(), true));
    Ok(())
}

fn shortened(bound: &Datum, is_upper: bool) -> Option<Datum> {
    fn cut<T: Copy>(
        all: impl Iterator<Item = T>,
        next: Option<fn(T) -> Option<T>>,
    ) -> Option<Vec<T>> {
        let mut kept: Vec<T> = all.take(LONGEST_BOUND + 1).collect();
        if kept.len() > LONGEST_BOUND {
            kept.pop();
            if let Some(next) = next {
                let raised = std::iter::from_fn(|| kept.pop()).find_map(next)?;
                kept.push(raised);
            }
        }
        Some(kept)
    }
    Some(match (bound.data_type(), bound.literal()) {
        (_, PrimitiveLiteral::String(text)) => {
            let next: fn(char) -> _ = |last| (last..=char::MAX).nth(1);
            Datum::string(String::from_iter(cut(text.chars(), is_upper.then_some(next))?))
        }
        (PrimitiveType::Binary, PrimitiveLiteral::Binary(bytes)) => {
            let next: fn(u8) -> _ = |last| last.checked_add(1);
            Datum::binary(cut(bytes.iter().copied(), is_upper.then_some(next))?)
        }
        _ => bound.clone(),
    })
}
