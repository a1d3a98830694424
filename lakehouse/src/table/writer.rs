//! Writes rows to Parquet files of bounded size, and knows where the next row will lie.
//!
//! Each file is one row group. The `iceberg` crate leaves a row group out of a column's bounds if
//! its statistics were truncated, which is sound only if there is no other.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef as ArrowSchemaRef;
use frazil_types::{BATCH_ROWS, Batch, Result};
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::metadata_columns::{delete_file_path_field, delete_file_pos_field};
use iceberg::spec::{DataContentType, DataFile, NestedFieldRef, Schema};
use iceberg::writer::CurrentFileStatus;
use iceberg::writer::file_writer::{
    FileWriter, FileWriterBuilder, ParquetWriter, ParquetWriterBuilder,
};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use uuid::Uuid;

use super::{Table, misuse, nested};
use crate::store::{OrCannot, Store};

/// A file is in memory until it is closed.
const FILE_BYTES: usize = 64 << 20;
const FILE_ROWS: usize = 4 << 20;
/// The most that the copies of one row may add to a batch.
const COPY_BYTES: usize = 8 << 20;

pub struct RollingWriter {
    store: Store,
    directory: String,
    content: DataContentType,
    partition_spec_id: i32,
    schema: ArrowSchemaRef,
    builder: ParquetWriterBuilder,
    open: Option<ParquetWriter>,
    pub(super) closed: Vec<DataFile>,
    /// Every file begun, whether or not it was finished.
    pub(super) paths: Vec<String>,
}

impl RollingWriter {
    pub(super) fn for_data(table: &Table, fields: Vec<NestedFieldRef>) -> Result<Self> {
        Self::new(table, DataContentType::Data, fields, WriterProperties::builder())
    }

    pub(super) fn for_position_deletes(table: &Table) -> Result<Self> {
        let (path, position) = (delete_file_path_field(), delete_file_pos_field());
        let properties = WriterProperties::builder()
            // Readers match delete files to data files by the bounds of whole paths.
            .set_statistics_truncate_length(None)
            .set_column_dictionary_enabled(position.name.as_str().into(), false);
        let fields = vec![path.clone(), position.clone()];
        Self::new(table, DataContentType::PositionDeletes, fields, properties)
    }

    fn new(
        table: &Table,
        content: DataContentType,
        fields: Vec<NestedFieldRef>,
        properties: WriterPropertiesBuilder,
    ) -> Result<Self> {
        let schema = Schema::builder().with_fields(fields).build().map_err(misuse)?;
        let properties = properties
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_max_row_group_row_count(None);
        Ok(Self {
            store: table.store.clone(),
            directory: table.data_directory(),
            content,
            partition_spec_id: table.metadata.default_partition_spec_id(),
            schema: Arc::new(schema_to_arrow_schema(&schema).map_err(misuse)?),
            builder: ParquetWriterBuilder::new(properties.build(), Arc::new(schema)),
            open: None,
            closed: Vec::new(),
            paths: Vec::new(),
        })
    }

    /// Which of this writer's files the next call will write to, and from which position.
    pub fn next_place(&self) -> (u64, u64) {
        let position = self.open.as_ref().map_or(0, ParquetWriter::current_row_num);
        (self.closed.len() as u64, position as u64)
    }

    /// Writes the rows in order, all to one file.
    pub async fn write(&mut self, rows: &Batch) -> Result<()> {
        self.append(rows).await?;
        self.close_if_full().await
    }

    /// Writes each chosen row the given number of times, in order and all to one file.
    pub async fn write_copies(&mut self, rows: &Batch, chosen: &[(u32, u64)]) -> Result<()> {
        let row_bytes = rows.memory_size() / rows.len().max(1);
        let batch_rows = (COPY_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS);
        let mut indices = Vec::with_capacity(batch_rows);
        for &(row, copies) in chosen {
            for _ in 0..copies {
                indices.push(row);
                if indices.len() == batch_rows {
                    self.append(&rows.take(&indices.drain(..).collect())?).await?;
                }
            }
        }
        self.write(&rows.take(&UInt32Array::from(indices))?).await
    }

    async fn append(&mut self, rows: &Batch) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let columns = rows.columns().iter().zip(self.schema.fields());
        let columns = columns.map(|(column, field)| match field.data_type() {
            ty if ty.is_nested() => nested::from_cells(column, ty),
            // Iceberg's `binary` has wider offsets than `bytea`. No other column changes.
            ty => Ok(cast(column, ty)?),
        });
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?;
        let mut writer = match self.open.take() {
            Some(writer) => writer,
            None => self.begin_file().await?,
        };
        writer.write(&batch).await.or_cannot("write", &writer.current_file_path())?;
        self.open = Some(writer);
        // Encoding never waits for anything, so let other tasks have this thread.
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn begin_file(&mut self) -> Result<ParquetWriter> {
        // Names sort by time, which keeps the path bounds of a delete file narrow.
        let suffix = if self.content == DataContentType::Data { "" } else { "-deletes" };
        let path = format!("{}/{}{suffix}.parquet", self.directory, Uuid::now_v7());
        self.paths.push(path.clone());
        let output = self.store.io().new_output(&path).or_cannot("write", &path)?;
        self.builder.build(output).await.or_cannot("write", &path)
    }

    async fn close_if_full(&mut self) -> Result<()> {
        let is_full = |writer: &ParquetWriter| {
            writer.current_written_size() >= FILE_BYTES || writer.current_row_num() >= FILE_ROWS
        };
        if self.open.as_ref().is_some_and(is_full) {
            self.close().await?;
        }
        Ok(())
    }

    /// Ends the open file, and returns all that have been written.
    pub async fn close(&mut self) -> Result<&[DataFile]> {
        if let Some(writer) = self.open.take() {
            let path = writer.current_file_path();
            for mut file in writer.close().await.or_cannot("write", &path)? {
                file.content(self.content).partition_spec_id(self.partition_spec_id);
                self.closed.push(file.build().map_err(misuse)?);
            }
        }
        Ok(&self.closed)
    }
}
