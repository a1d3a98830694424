//! What a connector's options reach on the server's own side: its files, its environment, its cloud
//! keys, and the tables of its built-in Iceberg catalog.
//!
//! Options are judged with their secrets filled in. What a connection reaches was checked when it was
//! created, so `USAGE` on it is enough.

use frazil_types::Result;

use super::credentials::{CONNECTION_OPTION, connection_reference};
use super::rights::denied;
use super::{
    Catalog, DEFAULT_DATABASE, Object, ObjectKind, Options, Power, Privilege, Rights, Surroundings,
    names_iceberg,
};

/// Stands for the path of a file that holds a secret. No option can be written with a zero byte.
const SECRET_FILE: &str = "\0";
/// The ends of the names of options that are paths on the server.
const PATH_OPTIONS: [&str; 4] = [".location", "ca_pem_path", "ssl.root.cert", "posix_fs.root"];
/// The starts of the options that choose an Iceberg catalog or store.
const PLACE_OPTIONS: [&str; 8] =
    ["azblob.", "catalog.", "enable_config", "gcs.", "glue.", "hosted_", "s3.", "warehouse."];
/// The starts of those that choose a broker, or how it is trusted.
const ROUTE_OPTIONS: [&str; 7] = [
    "kafka.brokers",
    "properties.bootstrap",
    "properties.enable.ssl",
    "properties.metadata.broker",
    "properties.sasl",
    "properties.security",
    "properties.ssl",
];

/// With no rights, any variable is let pass.
struct Judging<'a>(Option<&'a Rights<'a>>);

impl Surroundings for Judging<'_> {
    fn variable(&self, _: &str, name: &str) -> Result<String> {
        let action = format!("use the server's variable {name}");
        self.0
            .map_or(Ok(()), |rights| rights.require_power(Power::UseServerCredentials, &action))?;
        Ok(format!("${{{name}}}"))
    }

    fn file_of(&self, _: &str) -> Result<String> {
        Ok(SECRET_FILE.to_owned())
    }
}

impl Object {
    /// The namespace and name of its table in the built-in catalog, if it has one there.
    pub fn builtin_table(&self) -> Option<(String, String)> {
        let mut options = self.resolve(self.lake_options()?, &Judging(None)).ok()?;
        let is_builtin = !options.contains_key("catalog.type")
            && (!options.contains_key("warehouse.path") || options.contains_key("hosted_catalog"));
        let namespace = options.remove("database.name").unwrap_or_else(|| self.schema.clone());
        Some((namespace, options.remove("table.name").filter(|_| is_builtin)?))
    }
}

impl Rights<'_> {
    /// Refuses options that reach too far, and notes in the object what its stores must not reach. A
    /// superuser who alters another's object leaves that note as it is.
    pub fn limit_reach(&self, object: &mut Object) -> Result<()> {
        let Some((options, format)) = object.options().filter(|_| !self.is_superuser()) else {
            return Ok(());
        };
        for options in format.iter().map(|it| &it.options).chain([options]) {
            self.keep_to_connection(object, options)?;
        }
        let all = object.resolve(options, &Judging(None))?;
        let mut own = options.clone();
        own.extend(
            format
                .iter()
                .flat_map(|it| &it.options)
                .map(|(name, value)| (format!("format.{name}"), value.clone())),
        );
        let has_connection = own.remove(CONNECTION_OPTION).is_some();
        let own = object.resolve(&own, &Judging(Some(self)))?;
        let connector = all.get("connector").map_or(String::new(), |name| name.to_lowercase());

        if let Some((name, _)) = own.iter().find(|(name, value)| names_file(name, value)) {
            let action = format!("read the server's files, as option \"{name}\" does");
            self.require_power(Power::ReadServerFiles, &action)?;
        }
        let is_lake = names_iceberg(&all)
            || matches!(&object.kind, ObjectKind::Connection(it) if it.system == "iceberg");
        let chooses_place =
            own.keys().any(|it| PLACE_OPTIONS.iter().any(|start| it.starts_with(start)));
        if is_lake && !chooses_place {
            // It goes no further than its connection may.
            let used = object.references.values().filter(|_| has_connection);
            let limits = used.map(|it| (it.access.lacks_files, it.access.lacks_credentials));
            let limits = limits.fold((false, false), |all, it| (all.0 || it.0, all.1 || it.1));
            (object.access.lacks_files, object.access.lacks_credentials) = limits;
            return Ok(());
        }
        if needs_server_keys(&connector, is_lake, &all) {
            let action = "use the server's own cloud credentials";
            self.require_power(Power::UseServerCredentials, action)?;
        }
        if is_lake {
            let only_reads = object.connector().is_some();
            let files = if only_reads { Power::ReadServerFiles } else { Power::WriteServerFiles };
            if all
                .get("warehouse.path")
                .is_some_and(|it| it.starts_with('/') || it.starts_with("file:"))
            {
                self.require_power(files, "use a warehouse among the server's files")?;
            }
            object.access.lacks_files = !self.has(files);
            object.access.lacks_credentials = !self.has(Power::UseServerCredentials);
        }
        Ok(())
    }

    /// Only its owner may have a connection's credentials sent elsewhere, or in another way.
    fn keep_to_connection(&self, object: &Object, options: &Options) -> Result<()> {
        let copy = options
            .get(CONNECTION_OPTION)
            .and_then(|name| object.references.get(&connection_reference(name)));
        let connection = copy.and_then(|copy| self.catalog.get(copy.id));
        let leads_elsewhere = |name: &&String| {
            *name == "schema.registry"
                || PLACE_OPTIONS.iter().chain(&ROUTE_OPTIONS).any(|start| name.starts_with(start))
        };
        match (connection.filter(|it| !self.owns(it)), options.keys().find(leads_elsewhere)) {
            (Some(connection), Some(name)) => Err(denied(format!(
                "must be owner of {connection} to set option \"{name}\" beside it"
            ))),
            _ => Ok(()),
        }
    }

    /// A table of the built-in catalog follows the sink or table that feeds it: `SELECT` reads it, and
    /// the owner changes it. Any other belongs to those who may create it.
    pub fn may_use_lake_table(&self, namespace: &str, name: &str, writes: bool) -> bool {
        if self.is_superuser() || !writes && self.has(Power::ReadAllData) {
            return true;
        }
        let feeders = self.catalog.lake_feeders(namespace, name);
        match feeders.is_empty() {
            true => self.may_create_in_lake(namespace),
            false if writes => feeders.iter().all(|sink| self.owns(sink)),
            false => feeders.iter().all(|sink| self.may(Privilege::Select, sink)),
        }
    }

    /// A namespace goes by the default database's schema of its name, or else by that database.
    pub fn may_create_in_lake(&self, namespace: &str) -> bool {
        self.is_superuser()
            || self.catalog.database(DEFAULT_DATABASE).is_some_and(|database| {
                let schema = self.catalog.schema(database.id, namespace);
                self.may(Privilege::Create, schema.unwrap_or(database))
            })
    }

    pub fn require_lake_table(&self, namespace: &str, name: &str, writes: bool) -> Result<()> {
        let message = || format!("permission denied for Iceberg table {namespace}.{name}");
        self.may_use_lake_table(namespace, name, writes)
            .then_some(())
            .ok_or_else(|| denied(message()))
    }
}

impl Catalog {
    fn lake_feeders(&self, namespace: &str, name: &str) -> Vec<&Object> {
        let sinks = self.objects().filter(|object| matches!(object.kind, ObjectKind::Sink(_)));
        let feeds = |sink: &&Object| {
            sink.builtin_table().is_some_and(|it| it.0 == namespace && it.1 == name)
        };
        sinks.map(|sink| &**sink).filter(feeds).collect()
    }
}

/// A Unix socket counts as a file: the server would connect to it as its own user.
fn names_file(option: &str, value: &str) -> bool {
    let is_url = matches!(option, "jdbc.url" | "catalog.uri");
    // A URL's parser skips tabs and line breaks.
    let value = value.replace(char::is_whitespace, "").to_lowercase();
    PATH_OPTIONS.iter().any(|end| option.ends_with(end)) && value != SECRET_FILE
        || matches!(option, "host" | "hostname") && value.contains('/')
        || is_url
            && ["sslrootcert", "ssl.root", "host=", "%"].iter().any(|part| value.contains(part))
}

/// A key file of Google's may itself name files and programs to take a token from.
fn needs_server_keys(connector: &str, is_lake: bool, options: &Options) -> bool {
    let has = |name: &str| options.get(name).is_some_and(|value| !value.trim().is_empty());
    let is = |name, value: &str| {
        options.get(name).is_some_and(|it| it.trim().eq_ignore_ascii_case(value))
    };
    if !is_lake {
        return connector == "gcs" || connector == "s3" && !has("s3.credentials.access");
    }
    let signs = is("catalog.type", "glue")
        || has("catalog.rest.sigv4_enabled") && !is("catalog.rest.sigv4_enabled", "false");
    let is_on_s3 = options.get("warehouse.path").is_some_and(|path| path.starts_with("s3"));
    has("gcs.credential")
        || !has("s3.access.key")
            && (signs && !has("glue.access.key") || is_on_s3 && !is("catalog.type", "rest"))
}
