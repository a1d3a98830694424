//! What stands in the way of dropping or retyping a column: the objects, and the parts of the
//! table's own definition, that use it.

use frazil_types::{Error, Notice, Result, SqlState};

use crate::binder::Binder;
use crate::binder::ddl::drop::closure;
use crate::binder::ddl::table::{TableDraft, columns_read};
use crate::catalog::{Formula, Object, ObjectId, ObjectKind};
use crate::definition::Edit;
use crate::optimizer::optimize;
use crate::relation::Relation;
use crate::stream::Scan;

impl<'a> Binder<'a> {
    /// The edits that drop what uses a column. Without `cascade` that can only be an index.
    pub(super) fn drop_users(
        &mut self,
        table: &Object,
        at: usize,
        cascade: bool,
    ) -> Result<Vec<Edit>> {
        let catalog = self.context.catalog;
        let mut users: Vec<&Object> = Vec::new();
        for object in catalog.objects().filter(|object| object.owner.is_none()) {
            if self.uses_column(object, table.id, at)? {
                users.push(object);
            }
        }
        let (doomed, edges) = closure(catalog, &users);
        let column = format!("column {} of {table}", table.columns[at].name);
        let direct = users.iter().filter(|user| user.as_index().is_none());
        let direct = direct.map(|user| (*user, column.clone()));
        let indirect = edges.into_iter().map(|(user, used)| (user, used.to_string()));
        let edges: Vec<_> = direct.chain(indirect).collect();
        if !edges.is_empty() && !cascade {
            let lines = edges.iter().map(|(user, used)| format!("{user} depends on {used}"));
            let mut message = format!("cannot drop {column} because other objects depend on it");
            if let Some((live, _)) = edges.iter().find(|(user, _)| user.stream_plan().is_some()) {
                message += &format!(", such as {live}");
            }
            return Err(Error::new(SqlState::DependentObjectsStillExist, message)
                .with_detail(Vec::from_iter(lines).join("\n"))
                .with_hint("Use DROP ... CASCADE to drop the dependent objects too."));
        }
        self.notices
            .extend(edges.iter().map(|(user, _)| Notice(format!("drop cascades to {user}"))));
        Ok(catalog.in_drop_order(doomed).into_iter().map(Edit::Drop).collect())
    }

    fn uses_column(&mut self, object: &Object, table: ObjectId, at: usize) -> Result<bool> {
        let catalog = self.context.catalog;
        Ok(match (&object.kind, object.stream_plan()) {
            // One that only covers the column goes on storing what no one reads.
            (ObjectKind::Index(index), _) => {
                index.on == table && index.named_columns().contains(&at)
            }
            (ObjectKind::View(view), _) if object.uses.contains(&table) => {
                let (relation, _) = self.expand_view(object, view)?;
                optimize(relation, &mut self.ids, None, &|_| None)?.any(&|node| {
                    matches!(node, Relation::Scan { object, columns }
                        if object.id == table && columns.iter().any(|(_, read)| *read == at))
                })
            }
            (_, Some(plan)) => {
                let writes = object.sink_target().filter(|target| target.table == table);
                let reads = |(scan, _): (&Scan, _)| match catalog
                    .get(scan.object)
                    .and_then(|scanned| scanned.as_index())
                {
                    Some(index) if index.on == table => {
                        scan.columns.iter().any(|&column| index.columns()[column] == at)
                    }
                    _ => scan.object == table && scan.columns.contains(&at),
                };
                writes.is_some_and(|target| target.columns.contains(&at))
                    || plan.scan_nodes().into_iter().any(reads)
            }
            _ => false,
        })
    }

    /// An index stores every column that it covers, and a lookup decodes whole stored rows.
    pub(super) fn refuse_if_type_is_used(&mut self, table: &Object, at: usize) -> Result<()> {
        let catalog = self.context.catalog;
        for object in catalog.objects().filter(|object| object.owner.is_none()) {
            let mut scans = object.stream_plan().into_iter().flat_map(|plan| plan.scan_nodes());
            let is_stored = scans.any(|(scan, _)| {
                (scan.changes_only && object.uses.contains(&table.id))
                    || (scan.object == table.id && scan.columns.contains(&at))
            });
            let is_used = self.uses_column(object, table.id, at)?;
            if is_stored || is_used {
                let column = format!("column {} of {table}", table.columns[at].name);
                let message =
                    format!("cannot alter type of {column} because other objects depend on it");
                let error = Error::new(SqlState::FeatureNotSupported, message)
                    .with_detail(format!("{object} depends on {column}"))
                    .with_hint("Drop those first.");
                return Err(if is_used { error } else { object.with_delta_join_hint(error) });
            }
        }
        Ok(())
    }

    /// For a change after which the table's stored rows must be read in another way.
    pub(super) fn refuse_if_read(
        &self,
        table: &Object,
        action: &str,
        state: SqlState,
    ) -> Result<()> {
        let mut readers = self.context.catalog.dependants(table.id);
        let Some(reader) = readers.find(|reader| reader.owner.is_none()) else { return Ok(()) };
        let message = format!("cannot {action} of {table} because other objects depend on it");
        Err(Error::new(state, message)
            .with_detail(format!("{reader} depends on {table}"))
            .with_hint("Drop those first."))
    }
}

/// Fails if the table computes something from the column, or goes by it.
pub(super) fn refuse_if_relied_on(
    draft: &TableDraft,
    at: usize,
    action: &str,
    state: SqlState,
) -> Result<()> {
    let TableDraft { object, table, .. } = draft;
    let reads = |formula: &Formula| columns_read(&formula.expr).contains(&at);
    let user = if let Some((&other, _)) = table.generated.iter().find(|(_, value)| reads(value)) {
        format!("column {}", object.columns[other].name)
    } else if table.watermark.as_ref().is_some_and(|rule| rule.column == at || reads(&rule.value)) {
        "the watermark".to_owned()
    } else if table.retention.is_some_and(|retention| retention.column == at) {
        "the retention".to_owned()
    } else if table.on_conflict.as_ref().is_some_and(|rule| rule.versions.contains(&at)) {
        "the ON CONFLICT clause".to_owned()
    } else {
        return Ok(());
    };
    let column = format!("column {} of {object}", object.columns[at].name);
    Err(Error::new(state, format!("cannot {action} {column} because other objects depend on it"))
        .with_detail(format!("{user} of {object} depends on {column}")))
}
