//! Writes rows to data files of bounded size, partitioned and sorted, and says where each one lies.
//!
//! One file is open at a time, so memory does not grow with the number of partitions. Files are
//! larger the more rows each call brings.

use std::sync::Arc;

use arrow::array::UInt32Array;
use frazil_connectors::Crew;
use frazil_types::{BATCH_ROWS, Batch, Result};
use iceberg::spec::{DataFileBuilder, NestedFieldRef};

use super::evolved::repeated;
use super::file_set::{FileKind, FileSet};
use super::layout::{Group, Layout, SortValues};
use super::parquet_file::{ParquetFile, ParquetFormat, codec_named, shorten_bounds};
use super::remote_file::RemoteFile;
use super::{FileRef, LiveFile, Partition, Table, misuse};

/// Folding in deletes rewrites a whole file, so even one of narrow rows ends here.
pub const FILE_ROWS: u64 = 4 << 20;
/// The most that one batch of copies may take.
const COPY_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct FileSettings {
    pub target_bytes: u64,
    /// As Iceberg's table property names it.
    pub codec: &'static str,
    /// How many bytes of rows to gather, where they are merged or rearranged before they are written.
    pub slice_bytes: usize,
    /// The nodes that take turns at the files.
    pub crew: Option<Arc<dyn Crew>>,
}

/// Where a row lies. The file is an index into the writer's [`DataWriter::paths`].
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub file: usize,
    pub position: u64,
}

pub struct DataWriter {
    files: Arc<FileSet>,
    fields: Vec<NestedFieldRef>,
    format: ParquetFormat,
    layout: Layout,
    settings: FileSettings,
    /// Whether rows that are out of order go on in the open file, which is then sorted in pieces.
    prefers_large_files: bool,
    open: Option<OpenFile>,
    closed: Vec<FileRef>,
    paths: Vec<String>,
}

struct OpenFile {
    file: File,
    partition: Partition,
    is_sorted: bool,
    last: Option<SortValues>,
}

#[expect(clippy::large_enum_variant, reason = "a writer has one")]
enum File {
    Here(ParquetFile),
    There(RemoteFile),
}

impl File {
    fn rows(&self) -> u64 {
        match self {
            Self::Here(file) => file.rows(),
            Self::There(file) => file.rows,
        }
    }

    fn bytes(&self) -> u64 {
        match self {
            Self::Here(file) => file.bytes(),
            Self::There(file) => file.bytes,
        }
    }

    async fn write(&mut self, rows: &Batch) -> Result<()> {
        match self {
            Self::Here(file) => file.write(rows).await,
            Self::There(file) => file.write(rows).await,
        }
    }

    async fn close(self) -> Result<DataFileBuilder> {
        match self {
            Self::Here(file) => file.close().await,
            Self::There(file) => file.close().await,
        }
    }
}

impl DataWriter {
    /// Rows will have a column for each of `fields`, except for some last ones, which get their
    /// defaults. With a `partition`, the rows are those of files that are merged within it.
    pub fn new(
        table: &Table,
        files: Arc<FileSet>,
        fields: Vec<NestedFieldRef>,
        settings: FileSettings,
        partition: Option<Partition>,
    ) -> Result<Self> {
        let format = ParquetFormat::for_data(fields.clone(), codec_named(settings.codec)?)?;
        Ok(Self {
            files,
            fields,
            prefers_large_files: partition.is_some(),
            layout: Layout::new(table, format.schema.fields(), partition)?,
            format,
            settings,
            open: None,
            closed: Vec::new(),
            paths: Vec::new(),
        })
    }

    /// Whether rows of this size are enough for one call.
    pub fn is_enough(&self, bytes: usize) -> bool {
        self.layout.is_trivial() || bytes >= self.settings.slice_bytes
    }

    /// Of every file begun, in order.
    pub fn paths(&self) -> &[String] {
        &self.paths
    }

    /// Writes each chosen row the given number of times, side by side, and returns the place of
    /// each one's first copy.
    pub async fn write(&mut self, rows: &Batch, chosen: &[(u32, u64)]) -> Result<Vec<Place>> {
        let mut places = vec![Place::default(); chosen.len()];
        if chosen.is_empty() {
            return Ok(places);
        }
        let rows = self.with_defaults(rows)?;
        let row_bytes = rows.memory_size() / rows.len().max(1);
        let batch_bytes = COPY_BYTES.min(self.settings.target_bytes as usize / 4);
        let batch_rows = (batch_bytes / row_bytes.max(1)).clamp(1, BATCH_ROWS);
        let indices = chosen.iter().map(|&(row, _)| row).collect();
        for group in self.layout.arrange(&rows, &indices)? {
            self.enter(&group).await?;
            for some in group.order.values().chunks(batch_rows) {
                let mut open = self.take_open(&group.partition).await?;
                let mut batch = Vec::with_capacity(some.len());
                for &index in some {
                    let (row, copies) = chosen[index as usize];
                    let position = open.file.rows() + batch.len() as u64;
                    places[index as usize] = Place { file: self.closed.len(), position };
                    for _ in 0..copies {
                        batch.push(row);
                        if batch.len() == batch_rows {
                            open.file.write(&rows.take(&batch.drain(..).collect())?).await?;
                        }
                    }
                }
                open.file.write(&rows.take(&UInt32Array::from(batch))?).await?;
                let is_full = open.file.bytes() >= self.settings.target_bytes
                    || open.file.rows() >= FILE_ROWS;
                self.open = Some(open);
                if is_full {
                    self.end_file().await?;
                }
            }
            if let Some(open) = &mut self.open {
                open.last = Some(group.last);
            }
        }
        Ok(places)
    }

    fn with_defaults(&self, rows: &Batch) -> Result<Batch> {
        let mut columns = rows.columns().to_vec();
        for (field, stored) in
            self.fields.iter().zip(self.format.schema.fields()).skip(columns.len())
        {
            columns.push(repeated(field.write_default.as_ref(), stored.data_type(), rows.len())?);
        }
        Ok(Batch::new(columns, rows.len()))
    }

    /// Ends the open file unless the group may go on in it.
    async fn enter(&mut self, group: &Group) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        let is_in_order = match &open.last {
            Some(last) => self.layout.is_in_order(last, &group.first)?,
            None => true,
        };
        if open.partition != group.partition || !(is_in_order || self.prefers_large_files) {
            return self.end_file().await;
        }
        open.is_sorted &= is_in_order;
        Ok(())
    }

    async fn take_open(&mut self, partition: &Partition) -> Result<OpenFile> {
        if let Some(open) = self.open.take() {
            return Ok(open);
        }
        let (store, path) = (&self.files.store, self.files.next_path(FileKind::Data));
        let remote = match &self.settings.crew {
            Some(crew) => {
                RemoteFile::begin(&**crew, (store, &path), &self.fields, self.settings.codec)
                    .await?
            }
            None => None,
        };
        let file = match remote {
            Some(file) => File::There(file),
            None => File::Here(self.format.begin_at(store, &path).await?),
        };
        self.paths.push(path);
        Ok(OpenFile { file, partition: partition.clone(), is_sorted: true, last: None })
    }

    async fn end_file(&mut self) -> Result<()> {
        let Some(OpenFile { file, partition, is_sorted, .. }) = self.open.take() else {
            return Ok(());
        };
        let mut entry = file.close().await?;
        entry.partition_spec_id(partition.spec_id).partition(partition.values);
        if let Some(id) = self.layout.order_id.filter(|_| is_sorted) {
            entry.sort_order_id(id);
        }
        shorten_bounds(&mut entry)?;
        self.closed.push(LiveFile::uncommitted(entry.build().map_err(misuse)?, partition.spec_id));
        Ok(())
    }

    /// Returns the files, in the order of [`Self::paths`].
    pub async fn close(mut self) -> Result<Vec<FileRef>> {
        self.end_file().await?;
        Ok(self.closed)
    }
}
