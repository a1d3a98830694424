//! Where the built-in catalog lets tables put their files.
//!
//! Invariant: each table has a directory of its own inside the warehouse, which neither holds nor
//! lies in another table's. So purging a table can remove nothing else.
//!
//! ```text
//! {warehouse}/{namespace}/{table}/metadata/00007-{uuid}.metadata.json
//! ```

use frazil_types::{Error, Result, SqlState};
use iceberg::TableIdent;
use iceberg::spec::TableMetadata;
use uuid::Uuid;

use super::pointers::Names;
use super::{CatalogResult, Failure};

/// Table properties that send files somewhere other than the table's location.
const PATH_PROPERTIES: [&str; 4] = [
    "write.data.path",
    "write.metadata.path",
    "write.folder-storage.path",
    "write.object-storage.path",
];
const MAX_DIRECTORY_CHARS: usize = 64;

#[derive(Clone)]
pub struct Warehouse {
    /// With no slash at the end.
    root: String,
}

impl Warehouse {
    /// The path is literal, as in every Iceberg location: `%20` is not a space.
    pub fn parse(url: &str) -> Result<Self> {
        let is_bucket =
            |rest: &str| !rest.is_empty() && !rest.starts_with('/') && !rest.contains('@');
        if url.starts_with("file:///") || url.strip_prefix("s3://").is_some_and(is_bucket) {
            return Ok(Self { root: url.strip_suffix('/').unwrap_or(url).to_owned() });
        }
        let message = "the warehouse must be file:///absolute/path or s3://bucket/prefix";
        Err(Error::new(SqlState::InvalidParameterValue, message))
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    /// A free directory for a new table, named after it as far as that is safe.
    pub fn choose_location(&self, table: &TableIdent, names: &Names) -> String {
        let namespace = directory_name(&table.namespace.to_string());
        let name = directory_name(&table.name);
        let location = format!("{}/{namespace}/{name}", self.root);
        match occupant(&location, table, names) {
            None => location,
            Some(_) => format!("{}/{namespace}-{name}-{}", self.root, Uuid::new_v4().simple()),
        }
    }

    /// Checks every place where the metadata tells writers to put files.
    pub fn check_locations(&self, metadata: &TableMetadata) -> CatalogResult<()> {
        let location = metadata.location();
        check_inside(location, &self.root)?;
        let mut paths = PATH_PROPERTIES.iter().filter_map(|name| metadata.properties().get(*name));
        paths.try_for_each(|path| check_inside(path.trim_end_matches('/'), location))
    }

    /// Checks a file that a commit refers to.
    pub fn check_file(&self, location: &str) -> CatalogResult<()> {
        check_inside(location, &self.root)
    }
}

/// Checks that no other table has files at, above or below `location`.
pub fn check_unshared(location: &str, table: &TableIdent, names: &Names) -> CatalogResult<()> {
    match occupant(location, table, names) {
        None => Ok(()),
        Some(other) => Err(Failure::Invalid
            .because(format_args!("location \"{location}\" overlaps that of table \"{other}\""))),
    }
}

/// The metadata file that follows `previous`, named as Java's Iceberg names it.
pub fn next_pointer(location: &str, previous: Option<&str>) -> String {
    let version_of = |pointer: &str| pointer.rsplit('/').next()?.split('-').next()?.parse().ok();
    let version = previous.and_then(version_of).map_or(0, |version: u64| version + 1);
    format!("{location}/metadata/{version:05}-{}.metadata.json", Uuid::new_v4())
}

/// The location of the table whose metadata file is `pointer`.
pub fn location_of(pointer: &str) -> &str {
    pointer.rsplit_once("/metadata/").map_or(pointer, |(location, _)| location)
}

fn occupant<'a>(location: &str, table: &TableIdent, names: &'a Names) -> Option<&'a TableIdent> {
    // Some file systems ignore letter case.
    let directory = |location: &str| format!("{}/", location.to_lowercase());
    let wanted = directory(location);
    let overlaps = |pointer: &str| {
        let taken = directory(location_of(pointer));
        taken.starts_with(&wanted) || wanted.starts_with(&taken)
    };
    let mut others = names.tables.iter().filter(|(name, _)| *name != table);
    others.find(|(_, pointer)| overlaps(pointer)).map(|(name, _)| name)
}

fn check_inside(location: &str, directory: &str) -> CatalogResult<()> {
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | "..") && part.chars().all(|c| is_safe(c) || c == '.' || c == '=')
    };
    let reason = match location.strip_prefix(directory).and_then(|rest| rest.strip_prefix('/')) {
        Some(path) if path.split('/').all(is_plain) => return Ok(()),
        Some(_) => "is not a plain path of letters, digits and _ - . = below",
        None => "is not inside",
    };
    Err(Failure::Invalid.because(format_args!("location \"{location}\" {reason} \"{directory}\"")))
}

fn directory_name(name: &str) -> String {
    name.chars().take(MAX_DIRECTORY_CHARS).map(|c| if is_safe(c) { c } else { '_' }).collect()
}

fn is_safe(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
