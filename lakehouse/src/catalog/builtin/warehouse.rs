//! Where the built-in catalog lets tables put their files.
//!
//! Invariant: each table has a directory of its own inside a warehouse, which neither holds nor
//! lies in another table's. So purging a table can remove nothing else.
//!
//! ```text
//! {warehouse}/{namespace}/{table}/metadata/00007-{uuid}.metadata.json
//! ```

use iceberg::spec::TableMetadata;
use iceberg::{NamespaceIdent, TableIdent, TableUpdate};
use uuid::Uuid;

use super::names::Names;
use crate::catalog::metadata::directory_name;
use crate::catalog::{CatalogResult, invalid};
use crate::store::{Store, is_inside, is_same_location};

/// Table properties that send files somewhere other than the table's location.
const PATH_PROPERTIES: [&str; 4] = [
    "write.data.path",
    "write.metadata.path",
    "write.folder-storage.path",
    "write.object-storage.path",
];

#[derive(Clone)]
pub struct Warehouse {
    /// With no slash at the end. The path is literal: `%20` is not a space.
    pub root: String,
    pub store: Store,
}

impl Warehouse {
    pub fn new(root: &str, store: Store) -> Self {
        Self { root: root.strip_suffix('/').unwrap_or(root).to_owned(), store }
    }

    pub fn holds(&self, location: &str) -> bool {
        is_inside(location, &self.root)
    }

    pub fn directory_of(&self, namespace: &NamespaceIdent) -> String {
        format!("{}/{}", self.root, directory_name(&namespace.to_string()))
    }

    /// A free directory for a new table, named after it as far as that is safe.
    pub fn choose_location(&self, table: &TableIdent, names: &Names) -> String {
        let (namespace, name) = (self.directory_of(&table.namespace), directory_name(&table.name));
        let location = format!("{namespace}/{name}");
        match occupant(&location, table, names) {
            None => location,
            Some(_) => format!("{namespace}-{name}-{}", Uuid::new_v4().simple()),
        }
    }

    /// Checks every place where the metadata tells writers to put files.
    pub fn check_locations(&self, metadata: &TableMetadata) -> CatalogResult<()> {
        let location = metadata.location();
        check_inside(location, &self.root)?;
        let mut paths = PATH_PROPERTIES.iter().filter_map(|name| metadata.properties().get(*name));
        paths.try_for_each(|path| check_inside(path, location))
    }

    /// Checks the files that a commit refers to, and gives those that are not under `location`.
    pub fn check_files<'u>(
        &self,
        updates: &'u [TableUpdate],
        location: &str,
    ) -> CatalogResult<Vec<&'u str>> {
        let files = updates.iter().filter_map(|update| match update {
            TableUpdate::AddSnapshot { snapshot } => Some(snapshot.manifest_list()),
            TableUpdate::SetStatistics { statistics } => Some(&statistics.statistics_path),
            TableUpdate::SetPartitionStatistics { partition_statistics } => {
                Some(&partition_statistics.statistics_path)
            }
            _ => None,
        });
        files.clone().try_for_each(|file| check_inside(file, &self.root))?;
        Ok(files.filter(|file| check_inside(file, location).is_err()).collect())
    }
}

/// Checks that no other table has files at, above or below `location`.
pub fn check_unshared(location: &str, table: &TableIdent, names: &Names) -> CatalogResult<()> {
    match occupant(location, table, names) {
        None => Ok(()),
        Some(other) => {
            Err(invalid(format_args!("location \"{location}\" overlaps that of table \"{other}\"")))
        }
    }
}

/// The location of the table whose metadata file is `pointer`.
pub fn location_of(pointer: &str) -> &str {
    pointer.rsplit_once("/metadata/").map_or(pointer, |(location, _)| location)
}

fn occupant<'a>(location: &str, table: &TableIdent, names: &'a Names) -> Option<&'a TableIdent> {
    // Some file systems ignore letter case.
    let wanted = location.to_lowercase();
    let overlaps = |pointer: &str| {
        let taken = location_of(pointer).to_lowercase();
        is_same_location(&taken, &wanted)
            || is_inside(&taken, &wanted)
            || is_inside(&wanted, &taken)
    };
    let mut others = names.tables.iter().filter(|(name, _)| *name != table);
    others.find(|(_, pointer)| overlaps(pointer)).map(|(name, _)| name)
}

pub fn check_inside(location: &str, directory: &str) -> CatalogResult<()> {
    match is_inside(location, directory) {
        true => Ok(()),
        false => Err(invalid(format_args!(
            "location \"{location}\" is not a plain path inside \"{directory}\""
        ))),
    }
}
