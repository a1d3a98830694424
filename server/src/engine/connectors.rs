//! Makes the connector of a source or sink from its catalog entry.
//!
//! `${NAME}` in an option is stored as written, and replaced each time a connector is made, so the
//! value never reaches the disk.

mod generating;
mod lake;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use frazil_connectors::{
    Crew, Format, Include, Options, Sink, SinkSpec, Source, SourceSpec, open_sink, open_source,
    open_source_by,
};
use frazil_lakehouse::{
    BuiltinCatalog, IcebergSink, IcebergSource, LakeTable, NO_FILES, NO_SERVER_KEYS,
};
use frazil_planner::catalog::{
    self, Access, Catalog, Object, ObjectKind, Surroundings, names_iceberg,
};
use frazil_storage::{Store, scratch_error};
use frazil_types::{Column, Error, Notice, Result, SqlState};
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

use self::generating::Generating;
pub(super) use self::generating::complete_batch;
use super::feed::Demand;
use super::filling::SinkOptions;
use super::pointers::Pointers;
use super::records::OutboxProgress;
use super::request::Start;
use super::{Engine, EngineConfig, blocking};
use crate::cluster::{Leader, Node, spread};

pub struct Connectors {
    store: Arc<Store>,
    cluster: Option<Arc<Leader>>,
    builtin_catalog: Arc<BuiltinCatalog>,
    /// That of the built-in catalog.
    warehouse: String,
    runtime: tokio::runtime::Handle,
    exposed_variables: Vec<String>,
    /// For `SECRET x AS FILE`, by their contents. They are only in memory.
    secret_files: Mutex<HashMap<String, File>>,
    memory: super::MemoryBudget,
}

impl Connectors {
    pub fn new(
        config: &EngineConfig,
        store: Arc<Store>,
        cluster: Option<Arc<Leader>>,
    ) -> Result<Self> {
        let warehouse = match &config.warehouse {
            Some(url) => url.clone(),
            None => {
                let data_dir = config.data_dir.canonicalize().map_err(Error::internal)?;
                format!("file://{}", data_dir.join("warehouse").display())
            }
        };
        Ok(Self {
            builtin_catalog: BuiltinCatalog::open(
                Arc::new(Pointers(store.clone())),
                &warehouse,
                config.catalog_postgres.as_deref(),
            )?,
            warehouse,
            runtime: tokio::runtime::Handle::current(),
            exposed_variables: config.exposed_variables.clone(),
            secret_files: Mutex::default(),
            memory: config.memory,
            store,
            cluster,
        })
    }

    /// For the sources that a member reads a share of. It has no use for a catalog.
    pub fn of_member(config: EngineConfig, node: &Node) -> Result<Self> {
        let config = EngineConfig { warehouse: None, catalog_postgres: None, ..config };
        Self::new(&config, node.store.clone(), None)
    }

    pub(super) fn crew(&self) -> Option<Arc<dyn Crew>> {
        self.cluster.as_ref().map(|leader| leader.node.clone() as _)
    }

    pub fn builtin_catalog(&self) -> Arc<BuiltinCatalog> {
        self.builtin_catalog.clone()
    }

    fn source_spec(&self, object: &Object) -> Result<SourceSpec> {
        let (options, format) =
            object.connector().ok_or_else(|| Error::internal("no connector"))?;
        let given = object.given_columns();
        let place = |column: &usize| given.iter().position(|given| given == column);
        let key =
            object.as_table().filter(|it| !it.append_only).and_then(|it| it.primary_key.as_ref());
        Ok(SourceSpec {
            name: object.name.clone(),
            columns: given.iter().map(|&at| object.columns[at].clone()).collect(),
            options: self.resolve(object, options)?,
            format: format.map(|format| self.format(object, format)).transpose()?,
            created_at: object.connected_at(),
            keeps_payloads: object.as_table().is_some() || !object.generated().is_empty(),
            key: key.and_then(|key| key.columns.iter().map(place).collect()),
            unread: Vec::new(),
            runtime: self.runtime.clone(),
        })
    }

    fn format(&self, object: &Object, format: &catalog::Format) -> Result<Format> {
        let given = object.given_columns();
        let includes =
            format.includes.iter().filter_map(|catalog::Include { column, field, header }| {
                let column = given.iter().position(|given| given == column)?;
                Some(Include { column, field: field.clone(), header: header.clone() })
            });
        Ok(Format {
            format: format.format.clone(),
            encode: format.encode.clone(),
            options: self.resolve(object, &format.options)?,
            includes: includes.collect(),
        })
    }

    pub fn source(&self, object: &Object) -> Result<(Arc<dyn Source>, Vec<Notice>)> {
        self.source_for(object, &Demand::default())
    }

    pub(super) fn source_for(
        &self,
        object: &Object,
        demand: &Demand,
    ) -> Result<(Arc<dyn Source>, Vec<Notice>)> {
        let (mut source, notices) = self.decoding(object, &demand.unread)?;
        if let Some(leader) = &self.cluster
            && demand.takes.contains(&source.sharing())
        {
            source = spread(source, (object, &demand.unread), leader);
        }
        Ok((super::time::with_watermark(source, object, &self.store), notices))
    }

    /// The source with no watermark. `unread` are positions among its given columns.
    pub fn decoding(
        &self,
        object: &Object,
        unread: &[usize],
    ) -> Result<(Arc<dyn Source>, Vec<Notice>)> {
        let spec = SourceSpec { unread: unread.to_vec(), ..self.source_spec(object)? };
        let (source, notices) = match names_iceberg(&spec.options) {
            false => open_source(&spec)?,
            true => open_source_by(&spec, |spec, options| {
                let table = LakeTable::new(options, &object.schema, &self.builtin_catalog)?;
                Ok(Arc::new(IcebergSource::new(table, spec, options, self.runtime.clone())?))
            })?,
        };
        // A table completes its rows as it writes them.
        let source = match object.as_table().is_some() || object.generated().is_empty() {
            true => source,
            false => Arc::new(Generating::new(source, object)?),
        };
        Ok((source, notices))
    }

    pub fn sink_spec(&self, object: &Object, incarnation: &str) -> Result<SinkSpec> {
        let ObjectKind::Sink(sink) = &object.kind else {
            return Err(Error::internal("not a sink"));
        };
        let options = self.resolve(object, &sink.options)?;
        if names_iceberg(&options) && sink.format.is_some() {
            return Err(Error::new(
                SqlState::InvalidParameterValue,
                "an Iceberg sink takes no FORMAT clause",
            ));
        }
        Ok(SinkSpec {
            schema: object.schema.clone(),
            name: object.name.clone(),
            id: object.id.0,
            incarnation: incarnation.into(),
            columns: object.columns.clone(),
            key: object.key(),
            append_only: object.is_append_only(),
            memory_limit: self.memory.0,
            format: sink.format.as_ref().map(|format| self.format(object, format)).transpose()?,
            options,
            crew: self.crew(),
            term: self.cluster.as_ref().map(|leader| leader.term()),
        })
    }

    pub fn sink(&self, object: &Object, incarnation: &str) -> Result<(Box<dyn Sink>, Vec<Notice>)> {
        let spec = self.sink_spec(object, incarnation)?;
        if !names_iceberg(&spec.options) {
            return open_sink(&spec);
        }
        let (sink, notices) = IcebergSink::new(spec, self.builtin_catalog())?;
        Ok((Box::new(sink), notices))
    }

    /// Does what `CREATE` must do outside the server: checks that each system answers, learns where
    /// sources begin and end, and makes a sink's table.
    pub async fn prepare(
        &self,
        object: &Arc<Object>,
        catalog: &Catalog,
    ) -> Result<(Start, Vec<Notice>)> {
        if object.connector().is_some() {
            let (source, notices) = self.source(object)?;
            let offsets = blocking(move || source.start_offsets()).await?;
            let start = if object.as_table().is_some() { Start::Table } else { Start::Source };
            return Ok((start(offsets), notices));
        } else if object.stream_plan().is_none() {
            return Ok((Start::Nothing, Vec::new()));
        }

        let mut backlogs = HashMap::new();
        for input in object.inputs().into_iter().filter_map(|id| catalog.get(id)) {
            if matches!(input.kind, ObjectKind::Source(_)) && !backlogs.contains_key(&input.id) {
                let (source, _) = self.source(input)?;
                backlogs.insert(input.id, blocking(move || source.end_offsets()).await?);
            }
        }
        if !matches!(object.kind, ObjectKind::Sink(_)) {
            return Ok((Start::View { backlogs, outbox: None }, Vec::new()));
        }

        let incarnation = uuid::Uuid::new_v4().to_string();
        let (skips_existing_rows, notices) = if object.sink_target().is_some() {
            SinkOptions::check(object, catalog)
                .map(|(options, notices)| (options.skips_existing_rows, notices))?
        } else {
            let (mut sink, mut notices) = self.sink(object, &incarnation)?;
            notices.extend(sink.prepare().await?);
            (sink.skips_existing_rows(), notices)
        };
        let outbox = OutboxProgress::new(incarnation, skips_existing_rows);
        Ok((Start::View { backlogs, outbox: Some(outbox) }, notices))
    }

    pub(super) fn resolve(&self, object: &Object, options: &Options) -> Result<Options> {
        let mut options = object.resolve(options, self)?;
        let Access { lacks_files, lacks_credentials, .. } = object.access;
        let limits = [(NO_FILES, lacks_files), (NO_SERVER_KEYS, lacks_credentials)];
        let limits =
            limits.into_iter().filter(|(_, holds)| *holds && object.lake_options().is_some());
        options.extend(limits.map(|(name, _)| (name.to_owned(), "true".to_owned())));
        Ok(options)
    }
}

impl Surroundings for Connectors {
    fn file_of(&self, content: &str) -> Result<String> {
        let mut files = self.secret_files.lock();
        if !files.contains_key(content) {
            let file = memfd_create("secret", MemfdFlags::CLOEXEC).map_err(io::Error::from);
            let mut file = File::from(file.map_err(scratch_error)?);
            file.write_all(content.as_bytes()).map_err(scratch_error)?;
            files.insert(content.to_owned(), file);
        }
        Ok(format!("/proc/self/fd/{}", files[content].as_raw_fd()))
    }

    fn variable(&self, option: &str, name: &str) -> Result<String> {
        let refused = |why: &str| {
            let message = format!("option \"{option}\" uses ${{{name}}}, which {why}");
            Error::new(SqlState::InvalidParameterValue, message)
        };
        if !self.exposed_variables.iter().any(|exposed| exposed == name) {
            return Err(refused("is not exposed").with_hint(format!(
                "Create a secret of that name, or start the server with --expose-env {name}."
            )));
        }
        std::env::var(name).map_err(|_| refused("is not set in the server's environment"))
    }
}

impl Engine {
    /// The columns that the messages or files of a source have, by their own schema.
    pub async fn source_schema(&self, source: &Object) -> Result<Vec<Column>> {
        // Whether it has the key that its format needs is checked once it has columns.
        let spec =
            SourceSpec { key: Some(Vec::new()), ..self.shared.connectors.source_spec(source)? };
        blocking(move || open_source(&spec)?.0.schema()).await
    }
}
