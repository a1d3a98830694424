//! Commits to the built-in catalog.
//!
//! A commit writes a new metadata file for each of its tables, makes them durable, and then moves
//! all of the pointers if all are still where it found them. If not, it is judged again against the
//! newer metadata. So a pointer always names a whole file, and no commit overwrites another.

use std::collections::{BTreeSet, HashMap};

use iceberg::spec::TableMetadata;
use iceberg::{TableIdent, TableRequirement, TableUpdate};
use iceberg_catalog_rest::CreateTableRequest;

use super::BuiltinCatalog;
use super::names::{Change, Names};
use super::warehouse::{check_inside, check_unshared, location_of};
use crate::catalog::metadata::{self, Next, Version, check_requirements, until_first};
use crate::catalog::{CatalogResult, Commit, Failure, invalid, lost_race, table_exists};
use crate::store::is_same_location;

/// Who has made a commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    Frazil,
    Client,
}

impl BuiltinCatalog {
    /// The first metadata of a table, which is not stored yet.
    pub(super) async fn draft_table(
        &self,
        name: &TableIdent,
        request: CreateTableRequest,
    ) -> CatalogResult<Next> {
        let names = self.shared.pointers.read().await?;
        names.check_vacant(name)?;
        let first = metadata::first(request, self.warehouse.choose_location(name, &names))?;
        let metadata = &first.version.metadata;
        self.warehouse_of(metadata.location()).check_locations(metadata)?;
        check_unshared(metadata.location(), name, &names)?;
        Ok(first)
    }

    /// Commits to all of the tables or to none, and gives their new versions.
    pub(super) async fn commit_tables(
        &self,
        commits: &[(TableIdent, Commit)],
        author: Author,
    ) -> CatalogResult<Vec<Version>> {
        if commits.iter().map(|(name, _)| name).collect::<BTreeSet<_>>().len() < commits.len() {
            return Err(invalid("a transaction names a table twice"));
        }
        until_first(|| async {
            let mut staged = Vec::new();
            for (name, commit) in commits {
                staged.push((name.clone(), self.stage(name, commit).await?));
            }
            match self.publish(&staged, author).await {
                Err(error)
                    if matches!(error.failure, Failure::Conflict | Failure::AlreadyExists) =>
                {
                    Ok(None)
                }
                published => published
                    .map(|()| Some(staged.into_iter().map(|(_, next)| next.version).collect())),
            }
        })
        .await
    }

    async fn stage(&self, name: &TableIdent, commit: &Commit) -> CatalogResult<Next> {
        let next = if commit.requirements.contains(&TableRequirement::NotExist) {
            self.stage_creation(name, commit).await?
        } else if commit.updates.is_empty() {
            let version = self.current_version(name).await?;
            check_requirements(commit, Some(&version.metadata))?;
            return Ok(Next {
                previous: Some(version.pointer.clone()),
                version,
                expired: Vec::new(),
            });
        } else {
            self.current_version(name).await?.apply(commit)?
        };
        let warehouse = self.warehouse_of(&next.version.pointer);
        warehouse.check_locations(&next.version.metadata)?;
        // Or a table could be given the rows of one that its writer may not read.
        for file in warehouse.check_files(&commit.updates, next.version.metadata.location())? {
            check_unshared(file, name, &*self.shared.pointers.read().await?)?;
        }
        Ok(next)
    }

    /// Ends a staged creation, whose updates describe the whole table.
    async fn stage_creation(&self, name: &TableIdent, commit: &Commit) -> CatalogResult<Next> {
        if self.shared.pointers.read().await?.table(name).is_ok() {
            return Err(Failure::Conflict.because(table_exists(name)));
        }
        check_requirements(commit, None)?;
        let (mut schema, mut partition_spec, mut write_order) = (None, None, None);
        let mut properties = HashMap::new();
        for update in commit.updates.iter().rev() {
            match update {
                TableUpdate::AddSchema { schema: first } => schema = Some(first.clone()),
                TableUpdate::AddSpec { spec } => partition_spec = Some(spec.clone()),
                TableUpdate::AddSortOrder { sort_order } => write_order = Some(sort_order.clone()),
                TableUpdate::UpgradeFormatVersion { format_version } => {
                    properties.insert("format-version".into(), (*format_version as u8).to_string());
                }
                _ => {}
            }
        }
        let request = CreateTableRequest {
            name: name.name.clone(),
            location: None,
            schema: schema.ok_or_else(|| invalid("a table needs a schema"))?,
            partition_spec,
            write_order,
            stage_create: None,
            properties,
        };
        self.draft_table(name, request).await?.version.update(None, &commit.updates)
    }

    pub(super) async fn publish(
        &self,
        staged: &[(TableIdent, Next)],
        author: Author,
    ) -> CatalogResult<()> {
        let creates = staged.iter().any(|(_, next)| next.previous.is_none());
        let _creating = if creates { Some(self.shared.purges.read().await) } else { None };
        let changed =
            staged.iter().filter(|(_, next)| next.previous.as_ref() != Some(&next.version.pointer));
        let changed: Vec<_> = changed.collect();
        let mut published = Ok(());
        for (_, Next { version, .. }) in &changed {
            if published.is_ok() {
                published = self.write(version, author).await;
            }
        }
        if published.is_ok() {
            let moves = staged.iter().map(|(name, next)| Move {
                name: name.clone(),
                from: next.previous.clone(),
                to: next.version.pointer.clone(),
            });
            let moves = moves.collect();
            published = self.shared.pointers.change(|names| Move::all(moves, names)).await;
        }
        for (name, Next { version, expired, .. }) in changed {
            let store = self.warehouse_of(&version.pointer).store;
            match &published {
                Ok(()) => {
                    self.shared.cache.keep(name, version);
                    store.discard(expired).await;
                }
                Err(error) if error.failure == Failure::OutcomeUnknown => {}
                Err(_) => store.discard(std::slice::from_ref(&version.pointer)).await,
            }
        }
        published
    }

    async fn write(&self, version: &Version, author: Author) -> CatalogResult<()> {
        // Reading checks more than building does, and a file that failed it would lose the table.
        if author == Author::Client {
            serde_json::from_str::<TableMetadata>(version.json().get()).map_err(invalid)?;
        }
        let warehouse = self.warehouse_of(&version.pointer);
        version.write(&warehouse.store).await?;
        self.vouch_for(warehouse);
        Ok(())
    }

    /// Gives a name to a table whose files are in a warehouse already.
    pub(super) async fn register_table(
        &self,
        name: TableIdent,
        pointer: String,
        overwrites: bool,
    ) -> CatalogResult<Version> {
        let _creating = self.shared.purges.read().await;
        let warehouse = self.warehouse_of(&pointer);
        check_inside(&pointer, &warehouse.root)?;
        let version = Version::read(&warehouse.store, pointer.clone()).await.map_err(invalid)?;
        warehouse.check_locations(&version.metadata)?;
        if !is_same_location(location_of(&pointer), version.metadata.location()) {
            return Err(invalid(format_args!(
                "\"{pointer}\" is not in its table's metadata directory"
            )));
        }
        let decide = move |names: &Names| {
            let from = names.tables.get(&name).filter(|_| overwrites).cloned();
            Move::all(vec![Move { name, from, to: pointer }], names)
        };
        self.shared.pointers.change(decide).await.map(|()| version)
    }
}

struct Move {
    name: TableIdent,
    from: Option<String>,
    to: String,
}

impl Move {
    fn all(moves: Vec<Self>, names: &Names) -> CatalogResult<(Vec<Change>, ())> {
        let (mut changes, mut moved) = (Vec::new(), Names::default());
        for Self { name, from, to } in moves {
            match &from {
                None => names.check_vacant(&name)?,
                Some(from) if names.table(&name)? == from => {}
                Some(_) => return Err(lost_race()),
            }
            if from.as_deref().map(location_of) != Some(location_of(&to)) {
                check_unshared(location_of(&to), &name, names)?;
                check_unshared(location_of(&to), &name, &moved)?;
                moved.tables.insert(name.clone(), to.clone());
            }
            if from.as_ref() != Some(&to) {
                changes.push(Change::Table(name, Some(to)));
            }
        }
        Ok((changes, ()))
    }
}
