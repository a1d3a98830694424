//! SQL functions. A call is replaced by the function's body, with the arguments put in.
//!
//! A body that is only a select list becomes an expression, which can stand wherever one can, in a
//! materialized view too. Any other becomes a subquery.

mod arguments;

use std::sync::Arc;

use frazil_functions::ExprKind;
use frazil_types::cast::Coercion;
use frazil_types::{Column, Datum, Error, Result, SqlState, SqlType};
use sqlparser::ast::DataType;

use self::arguments::default_of;
use crate::binder::budget::Budget;
use crate::binder::names::Name;
use crate::binder::operand::{Operand, null};
use crate::binder::overloads::Callee;
use crate::binder::rows::{Output, Rows};
use crate::binder::scope::{Named, Range};
use crate::binder::subquery::Step;
use crate::binder::{BindContext, Binder};
use crate::catalog::{Object, ObjectKind, Privilege, SqlFunction};
use crate::parser::ddl::syntax::{FunctionDefinition, Parameter};
use crate::relation::{ColumnId, JoinKind, Relation, Scalar};

type Found<'a> = (&'a Arc<Object>, &'a SqlFunction);

impl<'a> Binder<'a> {
    pub(super) fn define_function(
        &mut self,
        object: &mut Object,
        definition: &'a FunctionDefinition,
    ) -> Result<()> {
        let FunctionDefinition { parameters, results, returns_set, is_strict, volatility, body } =
            definition;
        let columns = self.function_columns(parameters, "")?;
        let function = SqlFunction {
            defaults: self.parameter_defaults(parameters, &columns)?,
            parameters: columns,
            body: body.clone(),
            returns_set: *returns_set,
            is_strict: *is_strict,
            volatility: *volatility,
        };
        object.columns = self.function_columns(results, &object.name)?;
        // One that returns a relation's rows has that relation's columns.
        if let (
            [Column { ty: SqlType::Struct(fields), .. }],
            [Parameter { name: None, ty: DataType::Custom(..), .. }],
        ) = (&object.columns[..], &results[..])
        {
            object.columns = fields.to_vec();
        }
        let nulls: Vec<_> =
            function.parameters.iter().map(|parameter| null(&parameter.ty)).collect();
        self.function_body(object, &function, &nulls)?;
        object.kind = ObjectKind::Function(function);
        Ok(())
    }

    /// A function's types have no modifiers. `unnamed` is the name of one that was given none.
    fn function_columns(&mut self, parameters: &[Parameter], unnamed: &str) -> Result<Vec<Column>> {
        let column = |parameter: &Parameter| {
            let name = parameter.name.as_ref().map_or(unnamed, |name| &name.value);
            Ok(Column::new(name, self.type_or_row(&parameter.ty)?.base()))
        };
        parameters.iter().map(column).collect()
    }

    /// Whether a SQL function of this name is in reach.
    pub(in crate::binder) fn is_sql_function(&self, name: &Name) -> bool {
        !self.sql_functions(name).is_empty()
    }

    /// Calls a SQL function in an expression.
    pub(in crate::binder) fn sql_function(
        &mut self,
        name: &Name,
        args: Vec<Operand>,
    ) -> Result<Scalar> {
        let ((object, function), args) = self.choose_function(name, args)?;
        let mut rows = self.function_body(object, function, &args)?;
        if rows.outputs.len() > 1 {
            let row =
                self.call("row", rows.outputs.drain(..).map(|output| output.value).collect())?;
            let row = Scalar { ty: SqlType::Struct(object.columns.as_slice().into()), ..row };
            rows.outputs.push(Output { name: object.name.clone(), value: row.into() });
        }
        if function.returns_set {
            let (relation, columns) = self.materialize(rows)?;
            let element = &columns[0].field;
            crate::binder::refuse(&[(
                element.ty.element().is_some(),
                "a SQL function that returns a set of arrays, outside FROM,",
            )])?;
            self.budget.add_join()?;
            let all = self.array_of_rows(relation.filter(is_called(function, args)), element)?;
            return self.call("unnest", vec![all.into()]);
        }
        let value = if matches!(&rows.relation, Relation::Values { fields, rows } if fields.is_empty() && rows.len() == 1)
        {
            let only = rows
                .outputs
                .into_iter()
                .next()
                .ok_or_else(|| Error::internal("a function has no result"))?;
            self.settle(only.value)?
        } else {
            let (relation, columns) = self.materialize(rows)?;
            let join = Some((JoinKind::Single, first_row(relation)));
            self.budget.add_join()?;
            self.level.steps.push(Step {
                output: columns[0].field.id,
                scalar: Scalar::boolean(true),
                join,
            });
            columns[0].field.scalar()
        };
        if !function.is_strict || args.is_empty() {
            return Ok(value);
        }
        let (ty, is_null) = (value.ty.clone(), any_null(args));
        Ok(Scalar {
            kind: ExprKind::Case {
                branches: vec![(is_null, null(&ty))],
                otherwise: Box::new(value),
            },
            ty,
        })
    }

    /// Calls a SQL function in `FROM`.
    pub(in crate::binder) fn sql_table_function(
        &mut self,
        name: &Name,
        args: Vec<Operand>,
    ) -> Result<(Relation, Range)> {
        let returns_set = self.sql_functions(name).iter().any(|(_, function)| function.returns_set);
        let (rows, steps) = self.clause("functions in FROM", |this| {
            if !returns_set {
                let has_columns =
                    this.sql_functions(name).iter().all(|(object, _)| object.columns.len() > 1);
                let value = this.sql_function(name, args)?;
                let outputs = match has_columns {
                    true => this.fields(value)?,
                    false => vec![Output { name: name.name.into(), value: value.into() }],
                };
                return Ok(Rows { relation: Relation::unit(), outputs });
            }
            let ((object, function), args) = this.choose_function(name, args)?;
            let Rows { relation, outputs } = this.function_body(object, function, &args)?;
            Ok(Rows { relation: relation.filter(is_called(function, args)), outputs })
        })?;
        let before = crate::binder::subquery::apply_steps(Relation::unit(), steps);
        let relation = before.join(JoinKind::Inner, rows.relation, Scalar::boolean(true));
        let (relation, columns) = self.materialize(Rows { relation, outputs: rows.outputs })?;
        Ok((relation, Range::new(name.name, columns)))
    }

    /// The function that `DROP` or the like names.
    pub(super) fn named_function(
        &self,
        name: &Name,
        parameters: Option<&[Parameter]>,
    ) -> Result<&'a Arc<Object>> {
        self.check_schema(name)?;
        let wanted = parameters
            .map(|parameters| {
                self.fork().function_columns(parameters, "").map(|columns| types(&columns))
            })
            .transpose()?;
        let mut found = self.sql_functions(name);
        found.retain(|(_, function)| {
            wanted.as_ref().is_none_or(|wanted| *wanted == types(&function.parameters))
        });
        match (found.as_slice(), wanted) {
            ([(object, _)], _) => Ok(object),
            ([], Some(wanted)) => {
                let wanted: Vec<_> = wanted.iter().map(SqlType::to_string).collect();
                Err(Error::new(
                    SqlState::UndefinedFunction,
                    format!("function {name}({}) does not exist", wanted.join(", ")),
                ))
            }
            ([], None) => Err(Error::new(
                SqlState::UndefinedFunction,
                format!("could not find a function named \"{name}\""),
            )),
            _ => Err(Error::new(
                SqlState::AmbiguousFunction,
                format!("function name \"{name}\" is not unique"),
            )
            .with_hint("Specify the argument list to select the function unambiguously.")),
        }
    }

    /// A binder for a question whose answer leaves no trace in this one.
    fn fork(&self) -> Self {
        Self::new(self.context, self.ids.clone(), Budget::new(0))
    }

    /// One earlier in the search path hides another that has the same parameters.
    fn sql_functions(&self, name: &Name) -> Vec<Found<'a>> {
        let (catalog, mut found) = (self.context.catalog, Vec::<Found>::new());
        for schema in catalog.searched(self.context.namespace, name.schema) {
            for candidate in catalog.functions_in(schema.id, name.name) {
                if !found.iter().any(|(_, earlier)| {
                    types(&earlier.parameters) == types(&candidate.1.parameters)
                }) {
                    found.push(candidate);
                }
            }
        }
        found
    }

    fn choose_function(
        &mut self,
        name: &Name,
        args: Vec<Operand>,
    ) -> Result<(Found<'a>, Vec<Scalar>)> {
        let found = self.sql_functions(name);
        let signature = |(_, function): &Found| {
            let mut types = types(&function.parameters);
            types.truncate(args.len().max(types.len() - function.defaults.len()));
            types
        };
        let signatures: Vec<_> = found.iter().map(signature).collect();
        let args = args.into_iter().map(|arg| self.share(arg)).collect::<Result<_>>()?;
        let signatures = signatures.iter().map(|types| (types.as_slice(), false));
        let (chosen, mut args) =
            self.choose_overload(Callee::Function(&name.to_string()), signatures, args)?;
        while let Some(default) = default_of(found[chosen].1, args.len()) {
            let default = self.share(default.into())?;
            args.push(self.settle(default)?);
        }
        self.require_visible(found[chosen].0)?;
        self.rights().require(Privilege::Execute, found[chosen].0)?;
        self.uses.objects.insert(found[chosen].0.id);
        Ok((found[chosen], args))
    }

    /// The body's rows in the declared types, with `args` for its parameters.
    fn function_body(
        &mut self,
        object: &Object,
        function: &SqlFunction,
        args: &[Scalar],
    ) -> Result<Rows> {
        let declared: Vec<_> =
            function.parameters.iter().map(|parameter| Some(parameter.ty.clone())).collect();
        let named = |parameter: &Column| Named {
            name: parameter.name.clone(),
            field: self.ids.fresh(parameter.ty.clone()),
        };
        let parameters: Vec<_> = function.parameters.iter().map(named).collect();
        let ids: Vec<_> = parameters.iter().map(|parameter| parameter.field.id).collect();

        let context =
            BindContext { parameters: Some(&declared), role: self.context.invoker, ..self.context };
        let (mut relation, values) =
            self.stored_query(&function.body, context, &[], |inner, query| {
                inner.level.scope = Range::new(&object.name, parameters).into();
                inner.defining = None;
                let Rows { relation, outputs } =
                    inner.in_level(Default::default(), |inner| inner.query(query))?;

                let fits = |(output, column): (&Output, &Column)| {
                    output.value.fits(&column.ty, Coercion::Assignment)
                };
                if outputs.len() != object.columns.len()
                    || !outputs.iter().zip(&object.columns).all(fits)
                {
                    let message = format!(
                        "return type mismatch in function declared to return {}",
                        object.columns[0].ty
                    );
                    return Err(Error::new(SqlState::InvalidFunctionDefinition, message));
                }
                if inner.parameters.len() > declared.len() {
                    return Err(Error::new(
                        SqlState::UndefinedParameter,
                        format!("there is no parameter ${}", inner.parameters.len()),
                    ));
                }
                let values = outputs
                    .into_iter()
                    .zip(&object.columns)
                    .map(|(output, column)| inner.coerce(output.value, &column.ty));
                Ok((relation, values.collect::<Result<Vec<_>>>()?))
            })?;

        let mut arguments = Arguments { ids: &ids, values: args, budget: &mut self.budget };
        arguments.put_in_relation(&mut relation)?;
        let mut outputs = Vec::new();
        for (mut value, column) in values.into_iter().zip(&object.columns) {
            arguments.put_in(&mut value)?;
            outputs.push(Output { name: column.name.clone(), value: value.into() });
        }
        Ok(Rows { relation, outputs })
    }
}

/// A call's arguments. The body names each as `$n`, or as the column with its id.
struct Arguments<'c> {
    ids: &'c [ColumnId],
    values: &'c [Scalar],
    budget: &'c mut Budget,
}

impl Arguments<'_> {
    fn put_in_relation(&mut self, relation: &mut Relation) -> Result<()> {
        relation.scalars_mut().into_iter().try_for_each(|scalar| self.put_in(scalar))?;
        relation.inputs_mut().into_iter().try_for_each(|input| self.put_in_relation(input))
    }

    fn put_in(&mut self, scalar: &mut Scalar) -> Result<()> {
        let position = match &scalar.kind {
            ExprKind::Parameter(position) => Some(*position),
            ExprKind::Column(id) => self.ids.iter().position(|own| own == id),
            _ => None,
        };
        self.budget.enter_expression()?;
        match position.and_then(|position| self.values.get(position)) {
            Some(value) => {
                self.check_depth(value)?;
                scalar.clone_from(value);
            }
            None => scalar.children_mut().into_iter().try_for_each(|child| self.put_in(child))?,
        }
        self.budget.leave_expression();
        Ok(())
    }

    /// Nested calls stack bodies on one another, and each use of a parameter copies its argument.
    fn check_depth(&mut self, value: &Scalar) -> Result<()> {
        self.budget.enter_expression()?;
        value.children().into_iter().try_for_each(|child| self.check_depth(child))?;
        self.budget.leave_expression();
        Ok(())
    }
}

fn types(columns: &[Column]) -> Vec<SqlType> {
    columns.iter().map(|column| column.ty.clone()).collect()
}

fn is_called(function: &SqlFunction, args: Vec<Scalar>) -> Scalar {
    if function.is_strict { any_null(args).negated() } else { Scalar::boolean(true) }
}

fn any_null(args: Vec<Scalar>) -> Scalar {
    Scalar::or(args.into_iter().map(Scalar::is_null).collect())
}

fn first_row(mut relation: Relation) -> Relation {
    let one = Scalar::literal(Datum::Int8(1), SqlType::Int8);
    // The limit joins the body's own ORDER BY: decorrelation keeps no order that stands alone.
    let mut top = &mut relation;
    while let Relation::Map { input, .. } | Relation::Project { input, .. } = top {
        top = input;
    }
    if let Relation::Order { limit, .. } = top {
        let args = limit.take().into_iter().chain([one]).collect();
        *limit =
            Some(Scalar { kind: ExprKind::Extreme { greatest: false, args }, ty: SqlType::Int8 });
        return relation;
    }
    Relation::Order { input: Box::new(relation), order: Vec::new(), offset: None, limit: Some(one) }
}
