//! `ALTER`: renaming or moving any object, restarting a sequence, and reshaping a table.

use frazil_types::Result;

use super::syntax::{Alter, Change, Ddl, Elements, Kind, TableChange};
use crate::parser::cursor::Cursor;

impl Cursor<'_> {
    pub(super) fn alter(&mut self) -> Result<Ddl> {
        let kind = self.kind()?;
        let if_exists = self.accept("if exists");
        self.accept("only");
        let target = self.existing(kind)?;
        let change = if kind != Kind::Schema && self.accept("rename to") {
            Change::Rename(self.identifier()?)
        } else if !matches!(kind, Kind::Schema | Kind::Database) && self.accept("set schema") {
            Change::SetSchema(self.identifier()?)
        } else if kind == Kind::Sequence && self.accept("restart") {
            let has_value = self.accept("with") || !self.at_end();
            Change::Restart(has_value.then(|| self.integer()).transpose()?)
        } else if kind == Kind::Table {
            Change::Table(self.list(Self::table_change)?)
        } else {
            return Err(self.other_change(kind));
        };
        Ok(Ddl::Alter(Alter { target, if_exists, change }))
    }

    fn table_change(&mut self) -> Result<TableChange> {
        self.refuse(&[
            ("rename constraint", "RENAME CONSTRAINT"),
            ("drop connector", "DROP CONNECTOR"),
        ])?;
        let Some(verb) = self.accept_any(&["add", "drop constraint", "drop", "rename", "alter"])
        else {
            return Err(self.other_change(Kind::Table));
        };
        if verb == "add"
            && let Some(constraint) = self.table_constraint()?
        {
            return Ok(TableChange::AddConstraint(constraint));
        }
        self.accept("column");
        Ok(match verb {
            "add" => {
                let (if_not_exists, mut elements) =
                    (self.accept("if not exists"), Elements::default());
                self.column(&mut elements)?;
                TableChange::AddColumn { elements, if_not_exists }
            }
            "rename" => {
                let column = self.identifier()?;
                self.expect("to")?;
                TableChange::RenameColumn { column, to: self.identifier()? }
            }
            "alter" => self.column_change()?,
            _ => {
                let (if_exists, name) = (self.accept("if exists"), self.identifier()?);
                // Either way, a column stays for as long as a view reads its table.
                self.cascade();
                match verb {
                    "drop" => TableChange::DropColumn { column: name, if_exists },
                    _ => TableChange::DropConstraint { name, if_exists },
                }
            }
        })
    }

    fn column_change(&mut self) -> Result<TableChange> {
        let column = self.identifier()?;
        let changes = [
            "type",
            "set data type",
            "set default",
            "drop default",
            "set not null",
            "drop not null",
        ];
        Ok(match self.accept_any(&changes) {
            Some("type" | "set data type") => {
                let ty = self.data_type()?;
                let using = self.accept("using").then(|| self.expr().map(Box::new)).transpose()?;
                TableChange::SetType { column, ty, using }
            }
            Some("set default") => TableChange::SetDefault {
                column,
                default: Some(Box::new(self.written(Self::expr)?)),
            },
            Some("drop default") => TableChange::SetDefault { column, default: None },
            Some(change) => TableChange::SetNotNull { column, not_null: change == "set not null" },
            None => return Err(self.other_change(Kind::Table)),
        })
    }

    fn other_change(&mut self, kind: Kind) -> frazil_types::Error {
        let refusal = self.unsupported(&format!(
            "{} ... {}",
            kind.tag("ALTER"),
            self.peek().to_string().to_uppercase()
        ));
        self.label().map_or_else(|error| error, |_| refusal)
    }
}
