//! Whether a join can be a delta join, and in what order each of its paths looks the tables up.

use frazil_functions::Volatility;
use frazil_types::SqlType::{Int2, Int4, Int8, Text, Varchar};

use crate::catalog::{Catalog, Object};
use crate::optimizer::join_keys::Sides;
use crate::optimizer::scalars::{is_fallible, lossless_input};
use crate::relation::{
    ColumnId, ColumnIds, ColumnSet, Field, JoinKind, Relation, Scalar, columns_of,
};
use crate::stream::join::access::{Access, Equality};

/// Two tables have no intermediate rows to save. The lookups grow with the square of the number.
const TABLES: std::ops::RangeInclusive<usize> = 3..=12;

/// An inner join of tables, taken apart.
#[derive(Default)]
pub struct Graph<'a> {
    /// The first has a primary key, which tells whether a row of it has been loaded.
    pub tables: Vec<Table<'a>>,
    pub conjuncts: Vec<Scalar>,
}

pub struct Table<'a> {
    pub object: &'a Object,
    pub columns: Vec<(Field, usize)>,
}

/// One lookup of a path.
pub struct Hop<'a> {
    pub table: usize,
    pub access: Access<'a>,
    /// The equalities between the table and those before it on the path. `access` counts in these.
    pub ties: Vec<Scalar>,
    /// The columns of the primary key, if this is the first table.
    pub loading_key: Vec<ColumnId>,
}

impl<'a> Graph<'a> {
    pub fn of(join: &'a Relation) -> Option<Self> {
        let Relation::Join { .. } = join else { return None };
        let mut graph = Self::default();
        graph.add(join)?;
        let first = graph.tables.iter().position(|table| table.primary_key().is_some())?;
        graph.tables[..=first].rotate_right(1);
        let is_steady = graph.conjuncts.iter().all(|it| it.volatility() <= Volatility::Zoned);
        (is_steady && TABLES.contains(&graph.tables.len())).then_some(graph)
    }

    fn add(&mut self, node: &'a Relation) -> Option<()> {
        match node {
            Relation::Join { kind: JoinKind::Inner, left, right, on } => {
                self.add(left)?;
                self.add(right)?;
                self.conjuncts.extend(on.clone().into_conjuncts());
            }
            Relation::Filter { input, predicate } => {
                self.add(input)?;
                self.conjuncts.extend(predicate.clone().into_conjuncts());
            }
            Relation::Project { input, .. } => self.add(input)?,
            Relation::Scan { object, columns } if suits(object) => {
                self.tables.push(Table { object, columns: columns.clone() });
            }
            _ => return None,
        }
        Some(())
    }

    /// The lookups of each path. `None` if one is stuck, or if they use no index: a delta join ties
    /// a view to the way in which its tables are stored, so it takes an index to ask for one.
    pub fn routes(&self, catalog: &'a Catalog, ids: &mut ColumnIds) -> Option<Vec<Vec<Hop<'a>>>> {
        let routes = (0..self.tables.len()).map(|start| self.route(start, catalog, ids));
        let routes: Vec<_> = routes.collect::<Option<_>>()?;
        routes.iter().flatten().any(|hop| !hop.is_unique()).then_some(routes)
    }

    fn route(
        &self,
        start: usize,
        catalog: &'a Catalog,
        ids: &mut ColumnIds,
    ) -> Option<Vec<Hop<'a>>> {
        let (mut route, mut known) = (Vec::new(), self.tables[start].column_set());
        let mut waiting = Vec::from_iter((0..self.tables.len()).filter(|&table| table != start));
        while !waiting.is_empty() {
            let hops = waiting.iter().filter_map(|&table| self.hop(table, &known, catalog, ids));
            // A lookup by key multiplies no rows, so it goes first.
            let hop = hops.min_by_key(|hop| !hop.is_unique())?;
            waiting.retain(|&table| table != hop.table);
            known.extend(self.tables[hop.table].column_set());
            route.push(hop);
        }
        Some(route)
    }

    fn hop(
        &self,
        table: usize,
        known: &ColumnSet,
        catalog: &'a Catalog,
        ids: &mut ColumnIds,
    ) -> Option<Hop<'a>> {
        let Table { object, columns } = &self.tables[table];
        let sides = Sides { left: known, right: &self.tables[table].column_set() };
        let ties = self.conjuncts.iter().filter(|it| !is_fallible(it) && sides.key(it).is_some());
        let (ties, mut columns) = (Vec::from_iter(ties.cloned()), columns.clone());

        let mut loading_key = Vec::new();
        for &stored in self.tables[0].primary_key().filter(|_| table == 0).unwrap_or_default() {
            if columns.iter().all(|(_, read)| *read != stored) {
                columns.push((ids.fresh(object.columns[stored].ty.clone()), stored));
            }
            loading_key.extend(columns.iter().find(|it| it.1 == stored).map(|it| it.0.id));
        }

        let access = Access::choose(catalog, object, &columns, &ties, known).ok()?;
        let hop = Hop { table, access, ties, loading_key };
        // Through part of the join's key, a change would read more rows than an ordinary join does.
        let sought: ColumnSet = hop.access.key.iter().map(|it| it.column.id).collect();
        let is_sought = |tie| (&columns_of(tie) - known).is_subset(&sought);
        let is_narrow = hop.is_unique() || hop.ties.iter().all(is_sought);
        (is_narrow && hop.access.key.iter().all(converts_safely)).then_some(hop)
    }
}

impl Table<'_> {
    fn primary_key(&self) -> Option<&[usize]> {
        Some(&self.object.as_table()?.primary_key.as_ref()?.columns)
    }

    fn column_set(&self) -> ColumnSet {
        self.columns.iter().map(|(field, _)| field.id).collect()
    }
}

impl Hop<'_> {
    fn is_unique(&self) -> bool {
        self.access.object.as_index().is_none()
    }
}

/// A table that stores all the rows that its readers have. With a watermark, an ordinary join may
/// free its state, and passes the watermark on.
fn suits(object: &Object) -> bool {
    object.as_table().is_some()
        && !object.lives_in_iceberg()
        && object.watermark_rule().is_none()
        && object.expiring_columns().next().is_none()
}

/// Whether every value can be given the column's type, or is known to match nothing.
fn converts_safely(equality: &Equality) -> bool {
    let types = [&equality.value.ty, &equality.column.ty];
    types.iter().all(|ty| matches!(ty, Int2 | Int4 | Int8))
        || types.iter().all(|ty| matches!(ty, Text | Varchar(_)))
        || lossless_input(&equality.value).is_some_and(|own| own.ty == equality.column.ty)
        || !is_fallible(&equality.sought())
}
