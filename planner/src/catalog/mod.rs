//! The objects that SQL can name.
//!
//! A [`Catalog`] is a value: a statement binds against one version, and DDL changes a copy.
//!
//! Invariant: no two objects share a schema and a name, and all that an object reads is present.

mod object;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};

pub use object::{Format, Object, ObjectId, ObjectKind, Options, Sink, Source, SystemTable, Table};

/// The one database of a server.
pub const DATABASE: &str = "dev";
/// Where users' objects live, and where unqualified names are looked up.
pub const DEFAULT_SCHEMA: &str = "public";
/// Where the [`SystemTable`]s live.
pub const SYSTEM_SCHEMA: &str = "frazil";

#[derive(Clone, Debug)]
pub struct Catalog {
    objects: BTreeMap<ObjectId, Arc<Object>>,
    /// By schema, then by name.
    names: HashMap<String, HashMap<String, ObjectId>>,
}

impl Default for Catalog {
    /// The system tables, and nothing else.
    fn default() -> Self {
        let mut catalog = Self { objects: BTreeMap::new(), names: HashMap::new() };
        for (id, table) in (1..).zip(SystemTable::ALL) {
            catalog.add(Arc::new(Object {
                id: ObjectId(id),
                schema: SYSTEM_SCHEMA.to_owned(),
                name: table.name().to_owned(),
                columns: table.columns(),
                definition: String::new(),
                kind: ObjectKind::System(table),
            }));
        }
        catalog
    }
}

impl Catalog {
    /// As in Postgres, whose clients take a lower oid for something built in.
    pub const FIRST_USER_ID: ObjectId = ObjectId(16384);

    pub fn get(&self, id: ObjectId) -> Option<&Arc<Object>> {
        self.objects.get(&id)
    }

    pub fn find(&self, schema: &str, name: &str) -> Option<&Arc<Object>> {
        self.get(*self.names.get(schema)?.get(name)?)
    }

    /// Users' objects in id order, so each comes after all that it reads.
    pub fn objects(&self) -> impl DoubleEndedIterator<Item = &Arc<Object>> {
        self.objects.range(Self::FIRST_USER_ID..).map(|(_, object)| object)
    }

    /// The objects that read `id` directly, in id order.
    pub fn dependants(&self, id: ObjectId) -> Vec<ObjectId> {
        let later = self.objects.range(id..).map(|(_, object)| object);
        later.filter(|object| object.dependencies().contains(&id)).map(|object| object.id).collect()
    }

    pub fn insert(&mut self, object: Arc<Object>) -> Result<()> {
        if self.find(&object.schema, &object.name).is_some() {
            return Err(name_taken(&object.name));
        }
        if self.objects.contains_key(&object.id) {
            return Err(Error::internal(format_args!("object id {} is in use", object.id.0)));
        }
        if object.dependencies().iter().any(|id| !self.objects.contains_key(id)) {
            let (noun, name) = (object.kind.noun(), &object.name);
            let message = format!("a relation that {noun} \"{name}\" reads has been dropped");
            return Err(Error::new(SqlState::UndefinedTable, message));
        }
        self.add(object);
        Ok(())
    }

    pub fn remove(&mut self, id: ObjectId) -> Result<Arc<Object>> {
        let Some(object) = self.get(id).cloned() else {
            return Err(Error::new(SqlState::UndefinedTable, "relation has already been dropped"));
        };
        let dependants = self.dependants(id);
        if !dependants.is_empty() {
            let edges = dependants.iter().filter_map(|id| Some((&**self.get(*id)?, &*object)));
            return Err(still_needed(Some(&object), edges));
        }
        self.objects.remove(&id);
        if let Some(names) = self.names.get_mut(&object.schema) {
            names.remove(&object.name);
        }
        Ok(object)
    }

    fn add(&mut self, object: Arc<Object>) {
        self.names.entry(object.schema.clone()).or_default().insert(object.name.clone(), object.id);
        self.objects.insert(object.id, object);
    }
}

pub(crate) fn name_taken(name: &str) -> Error {
    Error::new(SqlState::DuplicateTable, format!("relation \"{name}\" already exists"))
}

/// Refuses to drop `target`, or several objects if there is none. Each edge is a dependant and
/// what it reads.
pub(crate) fn still_needed<'a>(
    target: Option<&Object>,
    edges: impl Iterator<Item = (&'a Object, &'a Object)>,
) -> Error {
    let message = match target {
        Some(target) => format!("cannot drop {target} because other objects depend on it"),
        None => "cannot drop desired object(s) because other objects depend on them".to_owned(),
    };
    let lines: Vec<_> = edges.map(|(reader, read)| format!("{reader} depends on {read}")).collect();
    Error::new(SqlState::DependentObjectsStillExist, message)
        .with_detail(lines.join("\n"))
        .with_hint("Use DROP ... CASCADE to drop the dependent objects too.")
}
