//! Secrets, connections, and what the options of any object refer to.

use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};

use super::options::{invalid, take_rate_limits};
use super::text;
use crate::binder::Binder;
use crate::catalog::credentials::{
    CONNECTION_OPTION, REDACTED, SECRET, SECRET_FILE, connection_reference, substitute,
};
use crate::catalog::{Connection, Object, ObjectKind, Options, Privilege, Secret};
use crate::definition::{Edit, Errand};

const SYSTEMS: [&str; 3] = ["kafka", "iceberg", "schema_registry"];

/// The starts of the options that can change under a running connector. The others say what is read
/// or written, and its offsets or its index of files would no longer fit.
const CHANGEABLE: &[&str] = &[
    "azblob.account_key",
    "catalog.credential",
    "catalog.header",
    "catalog.jdbc.",
    "catalog.token",
    "catalog.uri",
    "commit_",
    "compaction",
    "datagen.rows.per.second",
    "enable_",
    "gcs.credential",
    "glue.access.key",
    "glue.secret.key",
    "hostname",
    "kafka.brokers",
    "on_delete",
    "on_error",
    "password",
    "port",
    "properties.",
    "refresh.interval.sec",
    "s3.access.key",
    "s3.credentials.",
    "s3.endpoint",
    "s3.secret.key",
    "schema.registry",
    "snapshot_expiration_",
    "ssl",
    "user",
];

impl<'a> Binder<'a> {
    pub(super) fn define_secret(
        &mut self,
        object: &mut Object,
        options: &Options,
        value: &str,
    ) -> Result<()> {
        let mut options = options.clone();
        if options.remove("backend").is_some_and(|backend| !backend.eq_ignore_ascii_case("meta")) {
            return Err(Error::unsupported("a secret backend other than 'meta'"));
        }
        self.refuse_other_options(&options, &["backend"])?;
        object.kind = ObjectKind::Secret(Secret::new(value.to_owned()));
        object.definition =
            format!("{} WITH (backend = 'meta') AS '{REDACTED}'", text::head(object));
        Ok(())
    }

    /// Notes the secrets and connections that an object's options name, and takes out its rate limits.
    pub(super) fn settle_options(&mut self, object: &mut Object) -> Result<()> {
        let mut controls = object.controls;
        let Some((options, format)) = object.options_mut() else { return Ok(()) };
        take_rate_limits(options, &mut controls)?;
        let connector =
            options.get("connector").map_or_else(String::new, |name| name.to_lowercase());
        // The connector decides which checks apply, so it cannot come from elsewhere.
        if connector.contains("${") {
            return Err(invalid("option \"connector\" cannot be a secret or a variable"));
        }
        let (options, format) = (options.clone(), format.map(|format| format.options.clone()));
        object.controls = controls;
        self.refer(object, &options, &connector)?;
        format.map_or(Ok(()), |options| self.refer(object, &options, "schema_registry"))?;
        self.rights().limit_reach(object)
    }

    /// `system` is the type that a connection among these options must have.
    fn refer(&self, object: &mut Object, options: &Options, system: &str) -> Result<()> {
        let mut keep = |reference: String, used: &Object| {
            if !object.uses.contains(&used.id) {
                object.uses.push(used.id);
            }
            object.references.insert(reference, used.clone());
            self.require_visible(used).and(self.rights().require(Privilege::Usage, used))
        };
        for (option, value) in options {
            if option == CONNECTION_OPTION {
                let used = self
                    .referent(value, "connection")
                    .ok_or_else(|| missing("connection", value))?;
                if !matches!(&used.kind, ObjectKind::Connection(connection) if connection.system == system)
                {
                    return Err(invalid(format!("{used} is not of type \"{system}\"")));
                }
                keep(connection_reference(value), used)?;
            }
            substitute(value, |reference| {
                let secret = reference.strip_prefix(SECRET).or(reference.strip_prefix(SECRET_FILE));
                match (self.referent(secret.unwrap_or(reference), "secret"), secret) {
                    (Some(used), _) => keep(reference.to_owned(), used)?,
                    (None, Some(name)) => return Err(missing("secret", name)),
                    // The server may know it as an environment variable.
                    (None, None) => {}
                }
                Ok(String::new())
            })?;
        }
        Ok(())
    }

    fn referent(&self, dotted: &str, noun: &str) -> Option<&'a Arc<Object>> {
        let (catalog, namespace) = (self.context.catalog, self.context.namespace);
        let qualified = || {
            let mut parts = dotted.rsplit('.');
            let (name, schema) = (parts.next()?, parts.next()?);
            let is_here =
                parts.all(|database| self.database().is_ok_and(|own| own.name == database));
            catalog.relation(namespace, Some(schema), name).filter(|_| is_here)
        };
        let found = catalog.relation(namespace, None, dotted).or_else(qualified);
        found.filter(|object| object.kind.noun() == noun)
    }

    /// `CONNECTOR WITH (options)`.
    pub(super) fn change_options(&mut self, object: &mut Object, changes: &Options) -> Result<()> {
        let is_fixed = |option: &&String| !CHANGEABLE.iter().any(|start| option.starts_with(start));
        if let Some(option) = changes.keys().find(is_fixed) {
            return Err(Error::unsupported(format_args!("changing option \"{option}\""))
                .with_hint(format!("Drop the {}, and create it again.", object.kind.noun())));
        }
        self.refer(object, changes, "")?;
        let unfed = Error::new(SqlState::WrongObjectType, format!("{object} has no connector"));
        let (options, format) = object.options_mut().ok_or(unfed)?;
        options.extend(changes.clone());
        let values =
            options.values().chain(format.iter().flat_map(|format| format.options.values()));
        let values: String = values.map(String::as_str).collect();
        // A secret that no option names any longer is free to be dropped.
        let is_unused = |reference: &String, used: &mut Object| {
            matches!(used.kind, ObjectKind::Secret(_))
                && !values.contains(&format!("${{{reference}}}"))
        };
        let unused: Vec<_> =
            object.references.extract_if(.., is_unused).map(|(_, used)| used.id).collect();
        object.uses.retain(|id| {
            !unused.contains(id) || object.references.values().any(|used| used.id == *id)
        });
        self.rights().limit_reach(object)?;
        text::set_options(object, changes)
    }

    /// Stores a new version of an object, and of each that carries a copy of it.
    pub(super) fn with_copies(&mut self, changed: Object) -> Result<Vec<Edit>> {
        let mut versions = vec![Arc::new(changed)];
        // A connection may carry a secret, so connections come first.
        let (connections, others): (Vec<_>, Vec<_>) = self
            .context
            .catalog
            .objects()
            .partition(|object| matches!(object.kind, ObjectKind::Connection(_)));
        for user in connections.into_iter().chain(others) {
            let newer = |copy: &Object| versions.iter().find(|version| version.id == copy.id);
            if user.references.values().any(|copy| newer(copy).is_some()) {
                let mut user = Object::clone(user);
                for copy in user.references.values_mut() {
                    if let Some(version) = newer(copy) {
                        copy.clone_from(version);
                    }
                }
                // The new value must not lead it where its owner could not have.
                let catalog = self.context.catalog;
                if !self.rights().is_superuser() {
                    catalog.rights(catalog.owner_of(&user)).limit_reach(&mut user)?;
                }
                versions.push(Arc::new(user));
            }
        }
        self.errands.extend(versions.iter().cloned().map(Errand::CheckOptions));
        Ok(versions.into_iter().map(Edit::Replace).collect())
    }
}

pub(super) fn connection(options: &Options) -> Result<Connection> {
    let mut options = options.clone();
    let system = options
        .remove("type")
        .ok_or_else(|| invalid("option \"type\" is required"))?
        .to_lowercase();
    if !SYSTEMS.contains(&system.as_str()) {
        return Err(invalid(format!("unknown connection type \"{system}\""))
            .with_hint(format!("Available types: {}.", SYSTEMS.join(", "))));
    }
    match ["connector", CONNECTION_OPTION].into_iter().find(|option| options.contains_key(*option))
    {
        Some(option) => Err(invalid(format!("a connection takes no option \"{option}\""))),
        None => Ok(Connection { system, options }),
    }
}

fn missing(noun: &str, name: &str) -> Error {
    Error::new(SqlState::UndefinedObject, format!("{noun} \"{name}\" does not exist"))
}
