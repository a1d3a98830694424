//! The objects that SQL can name: databases, the schemas in them, and what is in those.
//!
//! A [`Catalog`] is a value: a statement binds against one version, and DDL changes a copy.
//!
//! Invariant: no two objects share a parent and a name, unless they are functions of different
//! parameters, or one is hidden as the other's replacement or its sink; and all that an object needs
//! is present.

mod access;
pub(crate) mod credentials;
mod engine;
mod index;
mod keys;
mod lake;
mod mirror;
mod object;
mod reach;
mod rights;
mod role;
mod sink_target;
pub mod system;
mod system_table;
mod table;
mod temporary;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

pub use access::*;
pub use credentials::{Connection, References, Secret, Surroundings};
pub use engine::{Owner, Storage};
use frazil_types::{Error, Result, SqlState};
pub use index::*;
pub use keys::*;
pub use lake::*;
pub use mirror::*;
pub use object::*;
pub use rights::{Rights, denied};
pub use role::*;
pub use sink_target::*;
pub use system_table::SystemTable;
pub use table::*;
pub use temporary::*;

/// The database that a new server has.
pub const DEFAULT_DATABASE: &str = "dev";
/// The schema that a new database has.
pub const DEFAULT_SCHEMA: &str = "public";
/// Where Postgres keeps its catalog, and its built-in functions and types.
pub const BUILTIN_SCHEMA: &str = "pg_catalog";

/// The schema of RisingWave's catalog, for the tools that read it.
pub(crate) const RW_CATALOG: ObjectId = ObjectId(15_000);

/// The parent of databases.
const SERVER: ObjectId = ObjectId(0);
/// The parent of the built-in schemas.
const EVERY_DATABASE: ObjectId = ObjectId(1);

/// The parent of roles.
const ROLES: ObjectId = ObjectId(2);

/// Where a session looks for names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub database: ObjectId,
    /// Schema names, of which some may not exist.
    pub search_path: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Catalog {
    stored: Objects,
    /// Shared by all versions, so that transactions never give out the same id.
    next_id: Arc<AtomicU32>,
}

#[derive(Clone, Debug, Default)]
struct Objects {
    by_id: BTreeMap<ObjectId, Arc<Object>>,
    /// By parent, then by name. Functions and hidden objects are not here.
    by_name: HashMap<ObjectId, HashMap<String, ObjectId>>,
    /// Each object, with one that takes in its changes. This and the next spare a write a look at
    /// every object.
    followed: BTreeSet<(ObjectId, ObjectId)>,
    sinks_into_tables: BTreeSet<ObjectId>,
}

static BUILT_IN: LazyLock<Objects> = LazyLock::new(|| {
    let schema =
        |id, name| Object::outermost(ObjectId(id), EVERY_DATABASE, name, ObjectKind::Schema);
    let frazil = schema(16_000, "frazil");
    let schemas = [
        schema(11, BUILTIN_SCHEMA),
        schema(13_000, "information_schema"),
        schema(RW_CATALOG.0, "rw_catalog"),
    ];
    let mut objects = system::objects(&schemas);
    objects.extend((16_001..).zip(SystemTable::ALL).map(|(id, table)| Object {
        columns: table.columns(),
        ..Object::new(ObjectId(id), &frazil, table.name(), ObjectKind::System(table))
    }));
    objects.into_iter().chain(schemas).chain([frazil]).map(Arc::new).collect()
});

impl Objects {
    fn add(&mut self, object: Arc<Object>) {
        if is_found_by_name(&object) {
            self.by_name.entry(object.parent).or_default().insert(object.name.clone(), object.id);
        }
        self.followed.extend(object.inputs().into_iter().map(|input| (input, object.id)));
        self.sinks_into_tables.extend(object.sink_target().map(|_| object.id));
        self.by_id.insert(object.id, object);
    }

    fn remove(&mut self, id: ObjectId) {
        let Some(object) = self.by_id.remove(&id) else { return };
        if is_found_by_name(&object)
            && let Some(names) = self.by_name.get_mut(&object.parent)
        {
            names.remove(&object.name);
        }
        object.inputs().into_iter().for_each(|input| _ = self.followed.remove(&(input, id)));
        self.sinks_into_tables.remove(&id);
    }

    /// Those that take in the changes of `id`, in id order.
    fn readers(&self, id: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        let pairs = self.followed.range((id, ObjectId(0))..=(id, ObjectId(u32::MAX)));
        pairs.filter_map(|(_, reader)| self.by_id.get(reader))
    }

    fn child(&self, parent: ObjectId, name: &str) -> Option<&Arc<Object>> {
        self.by_id.get(self.by_name.get(&parent)?.get(name)?)
    }
}

fn is_found_by_name(object: &Object) -> bool {
    !matches!(object.kind, ObjectKind::Function(_)) && !is_hidden(object)
}

fn is_hidden(object: &Object) -> bool {
    object.replaces().is_some() || object.owner.is_some()
}

impl FromIterator<Arc<Object>> for Objects {
    fn from_iter<I: IntoIterator<Item = Arc<Object>>>(objects: I) -> Self {
        let mut all = Self::default();
        objects.into_iter().for_each(|object| all.add(object));
        all
    }
}

/// That of a new server.
impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self::restore(Vec::new(), Self::FIRST_USER_ID);
        for object in catalog.new_database(DEFAULT_DATABASE, ROOT) {
            catalog.stored.add(object.into());
        }
        catalog
    }
}

impl Catalog {
    /// As in Postgres, whose clients take a lower oid for something built in.
    pub const FIRST_USER_ID: ObjectId = ObjectId(16384);

    /// The catalog that was stored as [`Self::objects`] and [`Self::next_id`].
    pub fn restore(objects: Vec<Object>, next_id: ObjectId) -> Self {
        Self {
            stored: [Object::root()].into_iter().chain(objects).map(Arc::new).collect(),
            next_id: Arc::new(next_id.0.into()),
        }
    }

    pub fn next_id(&self) -> ObjectId {
        ObjectId(self.next_id.load(Ordering::Relaxed))
    }

    pub(crate) fn fresh_id(&self) -> ObjectId {
        ObjectId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    /// A database and its first schema, not yet inserted.
    pub(crate) fn new_database(&self, name: &str, owner: ObjectId) -> [Object; 2] {
        let database = Object::outermost(self.fresh_id(), SERVER, name, ObjectKind::Database);
        let mut schema =
            Object::new(self.fresh_id(), &database, DEFAULT_SCHEMA, ObjectKind::Schema);
        schema.comment = Some("standard public schema".into());
        [database, schema].map(|object| {
            let access = Access { grants: object.customary_grants(), ..Access::owned_by(owner) };
            Object { access, ..object }
        })
    }

    pub fn get(&self, id: ObjectId) -> Option<&Arc<Object>> {
        self.stored.by_id.get(&id).or_else(|| BUILT_IN.by_id.get(&id))
    }

    /// The objects of all databases that are not built in, in id order.
    pub fn objects(&self) -> impl DoubleEndedIterator<Item = &Arc<Object>> {
        self.stored.by_id.values()
    }

    /// What a session of this database can see: its schemas and their objects, built-in ones first.
    pub fn objects_of(&self, database: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        let inside = move |object: &&Arc<Object>| {
            object.parent == database
                || self.get(object.parent).is_some_and(|schema| schema.parent == database)
        };
        BUILT_IN
            .by_id
            .values()
            .chain(self.objects().filter(inside).filter(|object| !is_hidden(object)))
    }

    /// Its name among those of the whole server: with its schema and database, unless those are the
    /// default ones.
    pub fn unique_name(&self, object: &Object) -> String {
        let database = self.get(object.parent).and_then(|schema| self.get(schema.parent));
        match (database.map_or(DEFAULT_DATABASE, |database| &database.name), object.schema.as_str())
        {
            (DEFAULT_DATABASE, DEFAULT_SCHEMA) => object.name.clone(),
            (DEFAULT_DATABASE, schema) => format!("{schema}.{}", object.name),
            (database, schema) => format!("{database}.{schema}.{}", object.name),
        }
    }

    pub fn database(&self, name: &str) -> Option<&Arc<Object>> {
        self.stored.child(SERVER, name)
    }

    pub fn schema(&self, database: ObjectId, name: &str) -> Option<&Arc<Object>> {
        BUILT_IN.child(EVERY_DATABASE, name).or_else(|| self.stored.child(database, name))
    }

    /// The schemas in which a name is looked for, in order: the one given, or else the search path
    /// after `pg_catalog`, unless it names that itself.
    pub fn searched<'a>(
        &'a self,
        namespace: &'a Namespace,
        schema: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Arc<Object>> {
        let path = if schema.is_some() { &[] } else { namespace.search_path.as_slice() };
        let first =
            schema.or((!path.iter().any(|name| name == BUILTIN_SCHEMA)).then_some(BUILTIN_SCHEMA));
        let names = first.into_iter().chain(path.iter().map(String::as_str));
        names.filter_map(|name| self.schema(namespace.database, namespace.schema_name(name)))
    }

    /// Where a name with no schema is created.
    pub fn current_schema(&self, namespace: &Namespace) -> Option<&Arc<Object>> {
        let mut lasting = namespace.search_path.iter().filter(|name| !is_temporary_schema(name));
        lasting.find_map(|name| self.schema(namespace.database, name))
    }

    /// The table, view, sequence, source or sink of this name in one schema.
    pub fn relation_in(&self, schema: ObjectId, name: &str) -> Option<&Arc<Object>> {
        self.stored.child(schema, name).or_else(|| BUILT_IN.child(schema, name))
    }

    pub fn relation(
        &self,
        namespace: &Namespace,
        schema: Option<&str>,
        name: &str,
    ) -> Option<&Arc<Object>> {
        let schemas: Vec<_> = self.searched(namespace, schema).map(|schema| schema.id).collect();
        schemas.into_iter().find_map(|schema| self.relation_in(schema, name))
    }

    /// The SQL functions of this name in one schema.
    pub fn functions_in(&self, schema: ObjectId, name: &str) -> Vec<(&Arc<Object>, &SqlFunction)> {
        let named = self.objects().filter(|object| object.parent == schema && object.name == name);
        let functions = named.filter_map(|object| match &object.kind {
            ObjectKind::Function(function) => Some((object, function)),
            _ => None,
        });
        functions.collect()
    }

    /// The objects that need `id` directly, in id order.
    pub fn dependants(&self, id: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.objects().filter(move |object| object.needs(id))
    }

    /// Whether any view, index, sink or subscription takes in the changes of a relation.
    pub fn has_followers(&self, id: ObjectId) -> bool {
        self.stored.readers(id).next().is_some()
    }

    /// What moves with an object, and is dropped with it unasked: the sequences of its columns, its
    /// indexes, its own sink, and its replacement.
    pub fn parts_of(&self, whole: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.objects().filter(move |object| match &object.kind {
            ObjectKind::Sequence(Sequence { owner: Some(owner), .. }) => owner.table == whole,
            ObjectKind::Index(index) => index.on == whole,
            _ => object.replaces() == Some(whole) || object.is_sink_of(whole),
        })
    }

    /// All that an object uses, directly or not.
    pub fn needed_by(&self, object: &Object) -> BTreeSet<ObjectId> {
        let (mut found, mut pending) = (BTreeSet::new(), object.uses.clone());
        while let Some(id) = pending.pop() {
            if found.insert(id) {
                pending.extend(self.get(id).into_iter().flat_map(|used| &used.uses));
            }
        }
        found
    }

    /// The hidden view that is being built to take this one's place.
    pub fn replacement_of(&self, view: ObjectId) -> Option<&Arc<Object>> {
        self.objects().find(|object| object.replaces() == Some(view))
    }

    /// These objects and all that need them, each before all that it needs.
    pub fn in_drop_order(&self, doomed: impl IntoIterator<Item = ObjectId>) -> Vec<ObjectId> {
        let (mut order, mut entered) = (Vec::new(), BTreeSet::new());
        let mut pending: Vec<_> = doomed.into_iter().map(|id| (id, false)).collect();
        while let Some((id, dependants_are_gone)) = pending.pop() {
            if dependants_are_gone {
                order.push(id);
            } else if entered.insert(id) {
                pending.push((id, true));
                let first = self.dependants(id).chain(self.replacement_of(id));
                pending.extend(first.map(|dependant| (dependant.id, false)));
            }
        }
        order
    }

    pub fn insert(&mut self, object: Arc<Object>) -> Result<()> {
        if self.get(object.id).is_some() {
            return Err(Error::internal(format_args!("object id {} is in use", object.id.0)));
        }
        self.admit(object)
    }

    /// Puts a new version in the place of the object with its id.
    pub fn replace(&mut self, object: Arc<Object>) -> Result<()> {
        self.existing(object.id)?;
        self.admit(object)
    }

    fn admit(&mut self, object: Arc<Object>) -> Result<()> {
        if self.namesake(&object).is_some_and(|other| other.id != object.id) {
            return Err(name_taken(&object));
        }
        let parent = Some(&object.parent).filter(|parent| ![SERVER, ROLES].contains(parent));
        if object.uses.iter().chain(parent).any(|id| self.get(*id).is_none()) {
            let message = format!("something that {object} needs has been dropped");
            return Err(Error::new(SqlState::UndefinedTable, message));
        }
        self.stored.remove(object.id);
        self.stored.add(object);
        Ok(())
    }

    /// The object that has the place which this one wants.
    pub(crate) fn namesake(&self, object: &Object) -> Option<&Arc<Object>> {
        match &object.kind {
            ObjectKind::Function(wanted) => {
                let types = |function: &SqlFunction| {
                    Vec::from_iter(function.parameters.iter().map(|column| column.ty.clone()))
                };
                let mut functions = self.functions_in(object.parent, &object.name).into_iter();
                functions
                    .find(|(_, function)| types(function) == types(wanted))
                    .map(|(object, _)| object)
            }
            ObjectKind::Schema => self.schema(object.parent, &object.name),
            _ if let Some(old) = object.replaces() => self.replacement_of(old),
            _ if let Some(owner) = &object.owner => self.engine_sink(owner.table),
            _ => self.stored.child(object.parent, &object.name),
        }
    }

    pub fn remove(&mut self, id: ObjectId) -> Result<()> {
        let object = self.existing(id)?;
        let edges: Vec<_> = self.dependants(id).map(|dependant| (&**dependant, object)).collect();
        if !edges.is_empty() {
            return Err(still_needed(Some(object), &edges));
        }
        self.stored.remove(id);
        Ok(())
    }

    fn existing(&self, id: ObjectId) -> Result<&Object> {
        let gone = || Error::new(SqlState::UndefinedTable, "relation has already been dropped");
        self.stored.by_id.get(&id).map(|object| &**object).ok_or_else(gone)
    }
}

pub(crate) fn name_taken(object: &Object) -> Error {
    if object.replaces().is_some() {
        return Error::new(SqlState::ObjectInUse, format!("{object} is already being rebuilt"))
            .with_hint("WAIT for that to end, or cancel it: SHOW JOBS gives its id.");
    }
    let (state, noun, rest) = match object.kind {
        ObjectKind::Secret(_) | ObjectKind::Connection(_) | ObjectKind::Role(_) => {
            (SqlState::DuplicateObject, object.kind.noun(), "")
        }
        ObjectKind::Database => (SqlState::DuplicateDatabase, "database", ""),
        ObjectKind::Schema => (SqlState::DuplicateSchema, "schema", ""),
        ObjectKind::Function(_) => {
            (SqlState::DuplicateFunction, "function", " with same argument types")
        }
        _ => (SqlState::DuplicateTable, "relation", ""),
    };
    Error::new(state, format!("{noun} \"{}\" already exists{rest}", object.name))
}

/// Refuses to drop `target`, or several objects if there is none. Each edge is a dependant and
/// what it needs.
pub(crate) fn still_needed(target: Option<&Object>, edges: &[(&Object, &Object)]) -> Error {
    let message = match target {
        Some(target) => format!("cannot drop {target} because other objects depend on it"),
        None => "cannot drop desired object(s) because other objects depend on them".to_owned(),
    };
    let lines: Vec<_> =
        edges.iter().map(|(user, used)| format!("{user} depends on {used}")).collect();
    Error::new(SqlState::DependentObjectsStillExist, message)
        .with_detail(lines.join("\n"))
        .with_hint("Use DROP ... CASCADE to drop the dependent objects too.")
}
