//! The built-in catalog's own state: its namespaces, and where each table's metadata file is.
//!
//! Stored as text, with names in JSON so that they can hold any character:
//!
//! ```text
//! {"namespace":["sales"]}                             -> {"owner":"ana"}
//! {"table":{"namespace":["sales"],"name":"daily"}}    -> file:///lake/sales/daily/metadata/...
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_types::{Error, Result};
use iceberg::{NamespaceIdent, TableIdent};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};

use super::{CatalogResult, Failure};
use crate::store::Properties;

/// A small map of text that the server keeps. Its calls block.
pub trait PointerStore: Send + Sync {
    fn load(&self) -> Result<Vec<(String, String)>>;

    /// Applies all of the changes or none, durably. `None` deletes.
    fn save(&self, changes: &[(String, Option<String>)]) -> Result<()>;
}

#[derive(Default)]
pub struct Names {
    pub namespaces: BTreeMap<NamespaceIdent, Properties>,
    pub tables: BTreeMap<TableIdent, String>,
}

/// A new value for a name; `None` removes it.
pub enum Change {
    Namespace(NamespaceIdent, Option<Properties>),
    Table(TableIdent, Option<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Key {
    Namespace(NamespaceIdent),
    Table(TableIdent),
}

pub struct Pointers {
    /// Locked for the whole of a change. Readers need only `names`, so they never wait for a disk.
    store: Mutex<Arc<dyn PointerStore>>,
    names: RwLock<Names>,
}

impl Pointers {
    pub fn load(store: Arc<dyn PointerStore>) -> Result<Self> {
        let mut names = Names::default();
        for (key, value) in store.load()? {
            let change = Change::decode(&key, value)
                .map_err(|_| Error::corrupt(format_args!("Iceberg catalog entry {key}")))?;
            names.apply(change);
        }
        Ok(Self { store: Mutex::new(store), names: RwLock::new(names) })
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Names> {
        self.names.read()
    }

    /// Makes the changes that `decide` asks for, with no other change in between. Once begun it
    /// runs to its end, even if the caller stops waiting.
    pub async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        decide: impl FnOnce(&Names) -> CatalogResult<(Vec<Change>, T)> + Send + 'static,
    ) -> CatalogResult<T> {
        let this = Arc::clone(self);
        let run = move || {
            let store = this.store.lock();
            let (changes, result) = decide(&this.read())?;
            let encoded = changes.iter().map(Change::encode).collect::<Result<Vec<_>, _>>();
            let encoded = encoded.map_err(|error| Failure::Invalid.because(error))?;
            store.save(&encoded).map_err(|error| Failure::OutcomeUnknown.because(error))?;
            let mut names = this.names.write();
            changes.into_iter().for_each(|change| names.apply(change));
            Ok(result)
        };
        let finished = tokio::task::spawn_blocking(run).await;
        finished.map_err(|error| Failure::OutcomeUnknown.because(error))?
    }
}

impl Names {
    pub fn namespace(&self, name: &NamespaceIdent) -> CatalogResult<&Properties> {
        self.namespaces.get(name).ok_or_else(|| {
            Failure::NoSuchNamespace.because(format_args!("namespace \"{name}\" does not exist"))
        })
    }

    /// The location of the table's current metadata file.
    pub fn table(&self, name: &TableIdent) -> CatalogResult<&str> {
        self.tables.get(name).map(String::as_str).ok_or_else(|| {
            Failure::NoSuchTable.because(format_args!("Iceberg table \"{name}\" does not exist"))
        })
    }

    /// Checks that a table could be given this name.
    pub fn check_vacant(&self, name: &TableIdent) -> CatalogResult<()> {
        super::check_name(&name.name)?;
        self.namespace(&name.namespace)?;
        if self.tables.contains_key(name) {
            let message = format!("Iceberg table \"{name}\" already exists");
            return Err(Failure::AlreadyExists.because(message));
        }
        Ok(())
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Namespace(name, Some(value)) => drop(self.namespaces.insert(name, value)),
            Change::Namespace(name, None) => drop(self.namespaces.remove(&name)),
            Change::Table(name, Some(pointer)) => drop(self.tables.insert(name, pointer)),
            Change::Table(name, None) => drop(self.tables.remove(&name)),
        }
    }
}

impl Change {
    fn encode(&self) -> serde_json::Result<(String, Option<String>)> {
        let (key, value) = match self {
            Self::Namespace(name, properties) => {
                let value = properties.as_ref().map(serde_json::to_string).transpose()?;
                (Key::Namespace(name.clone()), value)
            }
            Self::Table(name, pointer) => (Key::Table(name.clone()), pointer.clone()),
        };
        Ok((serde_json::to_string(&key)?, value))
    }

    fn decode(key: &str, value: String) -> serde_json::Result<Self> {
        Ok(match serde_json::from_str(key)? {
            Key::Namespace(name) => Self::Namespace(name, Some(serde_json::from_str(&value)?)),
            Key::Table(name) => Self::Table(name, Some(value)),
        })
    }
}
