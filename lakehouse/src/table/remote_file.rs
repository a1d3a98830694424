//! A data file that another node encodes and uploads. The sink still chooses its name and its rows, and
//! commits it, so a node that fails or lags leaves only a file that nothing refers to.

use frazil_connectors::{Crew, Line, Trade};
use frazil_types::{Batch, Result};
use iceberg::spec::{
    DataFileBuilder, FormatVersion, NestedFieldRef, Schema, StructType,
    deserialize_data_file_from_json, serialize_data_file_to_json,
};
use serde::{Deserialize, Serialize};

use super::manifests::copy_measures;
use super::misuse;
use super::parquet_file::{ParquetFormat, codec_named};
use crate::store::{Properties, Store};

/// The batches that may be on their way, so that the sink prepares one while the last is encoded.
const BATCHES_AHEAD: usize = 2;

#[derive(Serialize, Deserialize)]
struct Job {
    settings: Properties,
    path: String,
    fields: Vec<NestedFieldRef>,
    codec: String,
}

/// After the job go batches, each answered with the file's size. Then `None`, answered with its entry.
pub struct RemoteFile {
    line: Line,
    fields: Vec<NestedFieldRef>,
    pub rows: u64,
    /// Short by the batches that are unanswered.
    pub bytes: u64,
    unanswered: usize,
}

impl RemoteFile {
    /// `None` if it is this node's turn, or the file is on this machine's disk.
    pub async fn begin(
        crew: &dyn Crew,
        (store, path): (&Store, &str),
        fields: &[NestedFieldRef],
        codec: &str,
    ) -> Result<Option<Self>> {
        let Some(settings) = store.settings_for_other_node(path).await? else { return Ok(None) };
        let node @ 1.. = crew.next_node() else { return Ok(None) };
        let (mut line, fields) = (crew.hire(node, Trade::DataFile).await?, fields.to_vec());
        line.send(&Job {
            settings,
            path: path.into(),
            fields: fields.clone(),
            codec: codec.into(),
        })
        .await?;
        Ok(Some(Self { line, fields, rows: 0, bytes: 0, unanswered: 0 }))
    }

    pub async fn write(&mut self, rows: &Batch) -> Result<()> {
        self.line.send(&Some(rows)).await?;
        (self.rows, self.unanswered) = (self.rows + rows.len() as u64, self.unanswered + 1);
        self.await_answers(BATCHES_AHEAD - 1).await
    }

    pub async fn close(mut self) -> Result<DataFileBuilder> {
        self.line.send(&None::<Batch>).await?;
        self.await_answers(0).await?;
        let json: String = self.answer().await?;
        let schema = Schema::builder().with_fields(self.fields).build().map_err(misuse)?;
        let file = deserialize_data_file_from_json(&json, 0, &StructType::new(Vec::new()), &schema);
        Ok(copy_measures(&file.map_err(misuse)?))
    }

    async fn await_answers(&mut self, left: usize) -> Result<()> {
        while self.unanswered > left {
            (self.bytes, self.unanswered) = (self.answer().await?, self.unanswered - 1);
        }
        Ok(())
    }

    async fn answer<T: serde::de::DeserializeOwned>(&mut self) -> Result<T> {
        let answer: Result<T> = self.line.receive().await?;
        answer.map_err(|error| error.with_detail(format!("It was on node {}.", self.line.node)))
    }
}

/// The other end of [`Trade::DataFile`]. It answers until the sink hangs up, so that no error is lost.
pub async fn write_for_first_node(mut line: Line) -> Result<()> {
    let Job { settings, path, fields, codec } = line.receive().await?;
    let format = ParquetFormat::for_data(fields, codec_named(&codec)?)?;
    let mut file = format.begin_at(&Store::new(settings), &path).await;
    while let Some(rows) = line.receive::<Option<Batch>>().await? {
        if let Ok(open) = &mut file
            && let Err(error) = open.write(&rows).await
        {
            file = Err(error);
        }
        line.send(&file.as_ref().map(|file| file.bytes())).await?;
    }
    let entry = async {
        let entry = file?.close().await?.partition_spec_id(0).build().map_err(misuse)?;
        serialize_data_file_to_json(entry, &StructType::new(Vec::new()), FormatVersion::V2)
            .map_err(misuse)
    };
    line.send(&entry.await).await
}
