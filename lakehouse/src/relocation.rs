//! Moves the tables of a local warehouse to another folder.
//!
//! Iceberg names every file by its absolute path: in the metadata, in manifest lists, in manifests and in
//! position deletes. All of those are written again, from the bottom up, since each also has the sizes of
//! those below. Snapshots keep their ids, so the history and the sinks' markers hold.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apache_avro::types::Value;
use apache_avro::{Codec, DeflateSettings, Reader, Writer};
use arrow::array::{AsArray, RecordBatch, StringArray};
use frazil_types::{Error, Result};
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value as Json;

use crate::store::{OrCannot, Store};

type Fields = Vec<(String, Value)>;

pub struct Relocation {
    /// Each ends with a slash.
    from: String,
    to: String,
    files: PathBuf,
    /// By the old location of each file that has been written again.
    sizes: HashMap<String, i64>,
}

impl Relocation {
    /// The keys of a sink's state that hold locations begin with these. See `index.rs` and `ledger.rs`.
    pub const STATE_PREFIXES: [u8; 2] = *b"fx";

    /// The warehouse's files are in `files` for now.
    pub fn new(from: &Path, to: &Path, files: &Path) -> Self {
        let [from, to] = [from, to].map(|path| format!("{}/", path.display()));
        Self { from, to, files: files.to_owned(), sizes: HashMap::new() }
    }

    /// The scheme of a location in the warehouse, and its path from there.
    fn split<'l>(&self, location: &'l str) -> Option<(&'l str, &'l str)> {
        location
            .split_once(&self.from)
            .filter(|(scheme, _)| matches!(*scheme, "" | "file:" | "file://"))
    }

    pub fn moved(&self, location: &str) -> Option<String> {
        self.split(location).map(|(scheme, path)| format!("{scheme}{}{path}", self.to))
    }

    fn move_text(&self, text: &mut String) {
        self.moved(text).into_iter().for_each(|moved| *text = moved);
    }

    /// Where a file that has to be written again is. Expiry may have removed it.
    fn find(&self, location: &str) -> Option<PathBuf> {
        let path = self.files.join(self.split(location)?.1);
        (self.from != self.to && path.exists()).then_some(path)
    }

    /// The table whose metadata is at `pointer`, with its earlier metadata files.
    pub fn move_table(&mut self, pointer: &str) -> Result<()> {
        let earlier = self.move_metadata(pointer)?;
        earlier.iter().try_for_each(|pointer| self.move_metadata(pointer).map(drop))
    }

    fn move_metadata(&mut self, pointer: &str) -> Result<Vec<String>> {
        let Some(path) = self.find(pointer) else { return Ok(Vec::new()) };
        let json = fs::read(&path).or_cannot("read", pointer)?;
        let mut json: Json = serde_json::from_slice(&json).or_cannot("parse", pointer)?;
        let texts = |list: &str, field: &str| {
            let items = json[list].as_array().into_iter().flatten();
            Vec::from_iter(items.filter_map(|item| Some(item[field].as_str()?.to_owned())))
        };
        let earlier = texts("metadata-log", "metadata-file");
        for list in texts("snapshots", "manifest-list") {
            self.once(&list, |this, path| this.move_avro(path, Self::move_manifest))?;
        }
        self.move_json(&mut json);
        fs::write(path, json.to_string()).or_cannot("write", pointer).map(|()| earlier)
    }

    fn move_json(&self, json: &mut Json) {
        match json {
            Json::String(text) => self.move_text(text),
            Json::Array(items) => items.iter_mut().for_each(|item| self.move_json(item)),
            Json::Object(fields) => fields.values_mut().for_each(|field| self.move_json(field)),
            _ => {}
        }
    }

    /// Writes a file again, unless that has been done. Gives its new size.
    fn once(
        &mut self,
        location: &str,
        rewrite: impl FnOnce(&mut Self, &Path) -> Result<Vec<u8>>,
    ) -> Result<Option<i64>> {
        if let Some(path) = self.find(location).filter(|_| !self.sizes.contains_key(location)) {
            let contents = rewrite(self, &path)?;
            fs::write(path, &contents).or_cannot("write", location)?;
            self.sizes.insert(location.to_owned(), contents.len() as i64);
        }
        Ok(self.sizes.get(location).copied())
    }

    fn move_avro(
        &mut self,
        path: &Path,
        change: fn(&mut Self, &mut Fields) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let name = &path.to_string_lossy();
        let reader =
            Reader::new(File::open(path).map(std::io::BufReader::new).or_cannot("read", name)?)
                .or_cannot("parse", name)?;
        let schema = reader.writer_schema().clone();
        let mut writer =
            Writer::with_codec(&schema, Vec::new(), Codec::Deflate(DeflateSettings::default()));
        for (key, value) in reader.user_metadata() {
            writer.add_user_metadata(key.clone(), value).or_cannot("write", name)?;
        }
        for record in reader {
            let mut record = record.or_cannot("parse", name)?;
            if let Value::Record(fields) = &mut record {
                change(self, fields)?;
            }
            writer.append(record).or_cannot("write", name)?;
        }
        writer.into_inner().or_cannot("write", name)
    }

    /// An item of a manifest list.
    fn move_manifest(&mut self, item: &mut Fields) -> Result<()> {
        let Some(Value::String(location)) = field(item, "manifest_path") else { return Ok(()) };
        let size = self.once(location, |this, path| this.move_avro(path, Self::move_entry))?;
        self.move_text(location);
        set_size(item, "manifest_length", size);
        Ok(())
    }

    /// An item of a manifest.
    fn move_entry(&mut self, entry: &mut Fields) -> Result<()> {
        const POSITION_DELETES: Value = Value::Int(1);
        let Some(Value::Record(file)) = field(entry, "data_file") else { return Ok(()) };
        let holds_paths = field(file, "content").is_some_and(|it| *it == POSITION_DELETES);
        if holds_paths && let Some(Value::String(location)) = field(file, "file_path") {
            let is_parquet = location.ends_with(".parquet");
            let size =
                is_parquet.then(|| self.once(location, Self::move_deletes)).transpose()?.flatten();
            set_size(file, "file_size_in_bytes", size);
            for name in ["split_offsets", "column_sizes", "lower_bounds", "upper_bounds"] {
                if let Some(Value::Array(items)) = field(file, name) {
                    items.retain_mut(|item| name.ends_with("bounds") && self.move_bound(item));
                }
            }
        }
        for name in ["file_path", "referenced_data_file"] {
            if let Some(Value::String(location)) = field(file, name) {
                self.move_text(location);
            }
        }
        Ok(())
    }

    /// Tells whether it still holds. One on the path may have been cut short.
    fn move_bound(&self, bound: &mut Value) -> bool {
        let Value::Record(bound) = bound else { return false };
        if field(bound, "key")
            .is_some_and(|key| *key != Value::Int(RESERVED_FIELD_ID_DELETE_FILE_PATH))
        {
            return true;
        }
        let Some(Value::Bytes(path)) = field(bound, "value") else { return false };
        let moved = str::from_utf8(path).ok().and_then(|path| self.moved(path));
        moved.map(|moved| *path = moved.into()).is_some()
    }

    fn move_deletes(&mut self, path: &Path) -> Result<Vec<u8>> {
        let name = &path.to_string_lossy();
        let reader =
            ParquetRecordBatchReaderBuilder::try_new(File::open(path).or_cannot("read", name)?);
        let reader = reader.or_cannot("parse", name)?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        let properties = properties.set_statistics_truncate_length(None).build();
        let mut writer =
            ArrowWriter::try_new(Vec::new(), reader.schema().clone(), Some(properties))
                .or_cannot("write", name)?;
        for batch in reader.build().or_cannot("parse", name)? {
            let (schema, mut columns, _) = batch?.into_parts();
            let paths = columns.first().and_then(|paths| paths.as_string_opt::<i32>());
            let paths =
                paths.ok_or_else(|| Error::corrupt(format_args!("{name} has no paths")))?.iter();
            let moved =
                paths.map(|path| path.map(|path| self.moved(path).unwrap_or_else(|| path.into())));
            columns[0] = Arc::new(StringArray::from_iter(moved));
            writer.write(&RecordBatch::try_new(schema, columns)?).or_cannot("write", name)?;
        }
        writer.into_inner().or_cannot("write", name)
    }

    /// The new value of a sink's state, under a key that begins with one of [`Self::STATE_PREFIXES`].
    pub fn move_state(&self, key: &[u8], value: &[u8]) -> Result<Vec<u8>> {
        if key.starts_with(b"f")
            && let Some((live_rows, path)) = value.split_first_chunk::<8>()
        {
            let moved = str::from_utf8(path).ok().and_then(|path| self.moved(path));
            return Ok([&live_rows[..], moved.as_ref().map_or(path, String::as_bytes)].concat());
        }
        let mut json = serde_json::from_slice(value).map_err(Error::corrupt)?;
        self.move_json(&mut json);
        Ok(json.to_string().into())
    }
}

/// Inside its union, if it is optional.
fn field<'f>(fields: &'f mut Fields, name: &str) -> Option<&'f mut Value> {
    match &mut fields.iter_mut().find(|(own, _)| own == name)?.1 {
        Value::Union(_, value) => Some(value),
        value => Some(value),
    }
}

fn set_size(fields: &mut Fields, name: &str, size: Option<i64>) {
    if let Some((field, size)) = field(fields, name).zip(size) {
        *field = Value::Long(size);
    }
}

/// The metadata file with the highest number, in the folder of `pointer`.
pub async fn newest_metadata(pointer: &str) -> Result<String> {
    let (folder, own) = pointer.rsplit_once('/').unwrap_or_default();
    let number =
        |name: &str| name.strip_suffix(".metadata.json")?.split('-').next()?.parse::<u64>().ok();
    let names = Store::new(HashMap::new()).list(folder).await?;
    let newer =
        names.into_iter().filter(|name| number(name) > number(own)).max_by_key(|name| number(name));
    Ok(newer.map_or_else(|| pointer.to_owned(), |name| format!("{folder}/{name}")))
}
