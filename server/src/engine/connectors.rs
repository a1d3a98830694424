//! Makes the connector of a source or sink from its catalog entry.
//!
//! `${NAME}` in an option is stored as written, and replaced each time a connector is made, so the
//! value never reaches the disk.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_connectors::{Format, Options, SinkSpec, Source, SourceSpec, open_source};
use frazil_lakehouse::{BuiltinCatalog, IcebergSink};
use frazil_planner::catalog::{Catalog, Object, ObjectKind};
use frazil_storage::Store;
use frazil_types::{Error, Notice, Result, SqlState, nearest_name};

use super::pointers::Pointers;
use super::records::OutboxProgress;
use super::request::Start;
use super::{EngineConfig, blocking};

const UNSUPPORTED_SINKS: [&str; 4] = ["kafka", "postgres", "jdbc", "blackhole"];

pub struct Connectors {
    builtin_catalog: Arc<BuiltinCatalog>,
    exposed_variables: Vec<String>,
}

impl Connectors {
    pub fn new(config: &EngineConfig, store: Arc<Store>) -> Result<Self> {
        let warehouse = match &config.warehouse {
            Some(url) => url.clone(),
            None => {
                let data_dir = config.data_dir.canonicalize().map_err(Error::internal)?;
                format!("file://{}", data_dir.join("warehouse").display())
            }
        };
        Ok(Self {
            builtin_catalog: BuiltinCatalog::open(Arc::new(Pointers(store)), &warehouse)?,
            exposed_variables: config.exposed_variables.clone(),
        })
    }

    pub fn builtin_catalog(&self) -> Arc<BuiltinCatalog> {
        self.builtin_catalog.clone()
    }

    pub fn source(&self, object: &Object) -> Result<(Arc<dyn Source>, Vec<Notice>)> {
        let ObjectKind::Source(source) = &object.kind else {
            return Err(Error::internal("not a source"));
        };
        let format = source.format.as_ref().map(|format| -> Result<_> {
            Ok(Format {
                format: format.format.clone(),
                encode: format.encode.clone(),
                options: self.resolve(&format.options)?,
            })
        });
        open_source(&SourceSpec {
            name: object.name.clone(),
            columns: object.columns.clone(),
            options: self.resolve(&source.options)?,
            format: format.transpose()?,
        })
    }

    pub fn sink(&self, object: &Object, incarnation: &str) -> Result<(IcebergSink, Vec<Notice>)> {
        let ObjectKind::Sink(sink) = &object.kind else {
            return Err(Error::internal("not a sink"));
        };
        let options = self.resolve(&sink.options)?;
        check_sink_connector(&options)?;
        if sink.format.is_some() {
            return Err(Error::new(
                SqlState::InvalidParameterValue,
                "an Iceberg sink takes no FORMAT clause",
            ));
        }
        let spec = SinkSpec {
            schema: object.schema.clone(),
            name: object.name.clone(),
            id: object.id.0,
            incarnation: incarnation.into(),
            columns: object.columns.clone(),
            key: object.key(),
            append_only: object.is_append_only(),
            options,
        };
        IcebergSink::new(spec, self.builtin_catalog())
    }

    /// Does what `CREATE` must do outside the server: checks that each system answers, learns where
    /// sources begin and end, and makes a sink's table.
    pub async fn prepare(
        &self,
        object: &Arc<Object>,
        catalog: &Catalog,
    ) -> Result<(Start, Vec<Notice>)> {
        match &object.kind {
            ObjectKind::Source(_) => {
                let (source, notices) = self.source(object)?;
                return Ok((
                    Start::Source(blocking(move || source.start_offsets()).await?),
                    notices,
                ));
            }
            ObjectKind::MaterializedView(_) | ObjectKind::Sink(_) => {}
            _ => return Ok((Start::Nothing, Vec::new())),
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
        let (mut sink, mut notices) = self.sink(object, &incarnation)?;
        notices.extend(sink.prepare().await?);
        let skips_existing_rows = sink.skips_existing_rows();
        let outbox = OutboxProgress {
            incarnation,
            skips_existing_rows,
            loaded_in: None,
            pending_bytes: 0,
            delivered: None,
        };
        Ok((Start::View { backlogs, outbox: Some(outbox) }, notices))
    }

    fn resolve(&self, options: &Options) -> Result<Options> {
        options
            .iter()
            .map(|(name, value)| Ok((name.clone(), self.substitute(name, value)?)))
            .collect()
    }

    fn substitute(&self, option: &str, mut value: &str) -> Result<String> {
        let mut resolved = String::new();
        while let Some((before, rest)) = value.split_once("${")
            && let Some((name, after)) = rest.split_once('}')
        {
            let refused = |why: &str| {
                Error::new(
                    SqlState::InvalidParameterValue,
                    format!("option \"{option}\" uses ${{{name}}}, which {why}"),
                )
            };
            if !self.exposed_variables.iter().any(|exposed| exposed == name) {
                return Err(refused("is not exposed")
                    .with_hint(format!("Start the server with --expose-env {name}.")));
            }
            resolved += before;
            resolved += &std::env::var(name)
                .map_err(|_| refused("is not set in the server's environment"))?;
            value = after;
        }
        Ok(resolved + value)
    }
}

fn check_sink_connector(options: &Options) -> Result<()> {
    let invalid = |message: String| Error::new(SqlState::InvalidParameterValue, message);
    match options.get("connector").map(|name| name.to_lowercase()).as_deref() {
        Some("iceberg") => Ok(()),
        Some(name) if UNSUPPORTED_SINKS.contains(&name) => {
            Err(Error::unsupported(format!("the {name} sink")))
        }
        Some(name) => {
            let nearest = nearest_name(name, UNSUPPORTED_SINKS.into_iter().chain(["iceberg"]))
                .unwrap_or("iceberg");
            Err(invalid(format!("unknown sink connector \"{name}\""))
                .with_hint(format!("Did you mean \"{nearest}\"?")))
        }
        None => Err(invalid("option \"connector\" is required".into())),
    }
}
