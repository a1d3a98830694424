//! Calls of functions and operators: those in the signature tables, and the few that take any type.

use frazil_functions::{AggregateFunction, ExprKind, Function, SetFunction, Test};
use frazil_types::{Error, Result, SqlState, SqlType};
use sqlparser::ast::{
    self, DuplicateTreatment, Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArgumentList, FunctionArguments,
};

use super::names::Name;
use super::operand::{Operand, null, text};
use super::overloads::{Callee, STRING_CATEGORY};
use super::type_name::builtin_type;
use super::{Binder, foreign_syntax, missing, refuse};

use crate::parser::{syntax_error, unexpected};
use crate::relation::Scalar;

const MAX_ARGUMENTS: usize = 100;

/// What stands between a call's parentheses, and its `FILTER`.
#[derive(Default)]
pub(super) struct Arguments<'a> {
    pub values: Vec<&'a Expr>,
    /// `f(*)`, which has no values.
    pub star: bool,
    pub distinct: bool,
    pub filter: Option<&'a Expr>,
}

impl<'a> Arguments<'a> {
    fn of(function: &'a ast::Function) -> Result<Self> {
        let ast::Function {
            name: _,
            uses_odbc_syntax: false,
            parameters: FunctionArguments::None,
            args,
            filter,
            null_treatment: None,
            over,
            within_group,
        } = function
        else {
            return Err(foreign_syntax());
        };
        refuse(&[(over.is_some(), "OVER"), (!within_group.is_empty(), "WITHIN GROUP")])?;
        let FunctionArgumentList { duplicate_treatment, args, clauses } = match args {
            FunctionArguments::None => return Ok(Self::default()),
            FunctionArguments::Subquery(_) => return Err(foreign_syntax()),
            FunctionArguments::List(list) => list,
        };
        match clauses.as_slice() {
            [] => {}
            [FunctionArgumentClause::OrderBy(_)] => refuse(&[(true, "ORDER BY in an aggregate")])?,
            _ => return Err(foreign_syntax()),
        }
        let star = matches!(args.as_slice(), [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
        if star && duplicate_treatment.is_some() {
            return Err(unexpected("*"));
        }
        Ok(Self {
            values: if star { Vec::new() } else { positional(args)? },
            star,
            distinct: *duplicate_treatment == Some(DuplicateTreatment::Distinct),
            filter: filter.as_deref(),
        })
    }
}

pub(super) fn positional(args: &[FunctionArg]) -> Result<Vec<&Expr>> {
    let values = args.iter().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_)) => {
            Err(Error::unsupported("a whole-row reference"))
        }
        FunctionArg::Unnamed(_) => Err(unexpected("*")),
        FunctionArg::Named { .. } | FunctionArg::ExprNamed { .. } => {
            Err(Error::unsupported("a named argument"))
        }
    });
    values.collect()
}

impl<'a> Binder<'a> {
    pub(super) fn function(&mut self, function: &'a ast::Function) -> Result<Scalar> {
        let (name, arguments) = (Name::new(&function.name)?, Arguments::of(function)?);
        self.check_schema(&name)?;
        let is_builtin = name.may_be_builtin()
            && !(Function::named(name.name).is_empty()
                && AggregateFunction::named(name.name).is_empty());
        if !is_builtin && self.is_sql_function(&name) {
            refuse(&[(
                arguments.star || arguments.distinct || arguments.filter.is_some(),
                "a SQL function as an aggregate",
            )])?;
            let args = self.exprs(arguments.values)?;
            return self.sql_function(&name, args);
        }
        if !name.may_be_builtin() {
            let args = self.exprs(arguments.values)?;
            return Err(Callee::Function(&name.to_string()).undefined(&args));
        }
        let name = name.name;
        if !AggregateFunction::named(name).is_empty() {
            return self.aggregate(name, arguments);
        }
        let Arguments { values, star, distinct, filter } = arguments;
        let args = self.exprs(values)?;
        let call = self.call(name, args)?;
        let clauses = [(star, "*"), (distinct, "DISTINCT"), (filter.is_some(), "FILTER")];
        if let Some((_, clause)) = clauses.into_iter().find(|(present, _)| *present) {
            let message = format!("{clause} specified, but {name} is not an aggregate function");
            return Err(Error::new(SqlState::WrongObjectType, message));
        }
        Ok(call)
    }

    /// Calls a scalar function.
    pub(super) fn call(&mut self, name: &str, mut args: Vec<Operand>) -> Result<Scalar> {
        match (name, args.len()) {
            ("coalesce" | "greatest" | "least", 1..) => {
                let (args, ty) = self.unify(&name.to_uppercase(), args)?;
                let kind = match name {
                    "coalesce" => ExprKind::Coalesce(args),
                    _ => ExprKind::Extreme { greatest: name == "greatest", args },
                };
                Ok(Scalar { kind, ty })
            }
            ("nullif", 2) => self.null_if(args.remove(0), args.remove(0)),
            ("coalesce" | "greatest" | "least" | "nullif", _) => {
                Err(syntax_error(format!("wrong number of arguments for {}", name.to_uppercase())))
            }
            (_, count) if count > MAX_ARGUMENTS && !matches!(name, "array" | "row") => {
                let message =
                    format!("cannot pass more than {MAX_ARGUMENTS} arguments to a function");
                Err(Error::new(SqlState::TooManyArguments, message))
            }
            ("pg_typeof", 1) => Ok(text(&args[0].type_name())),
            ("current_user" | "current_role" | "session_user" | "user", 0) => {
                Ok(text(self.context.user))
            }
            ("current_database" | "current_catalog", 0) => Ok(text(&self.database()?.name)),
            ("current_schema", 0) => {
                let schema = self.context.catalog.current_schema(self.context.namespace);
                Ok(schema.map_or_else(|| null(&SqlType::Text), |schema| text(&schema.name)))
            }
            ("current_timestamp", 0) => self.call("now", args),
            ("current_timestamp" | "localtimestamp", 1) => {
                Err(Error::unsupported(format_args!("a precision on {}", name.to_uppercase())))
            }
            _ if name == "tumble" || !SetFunction::named(name).is_empty() => {
                Err(Error::unsupported(format_args!("{name} outside FROM")))
            }
            (_, count) if Function::named(name).is_empty() => match builtin_type(name) {
                Some(ty) if count == 1 => self.cast(args.remove(0), &ty),
                _ if missing::is_function(name) => {
                    Err(Error::unsupported(format_args!("function {name}")))
                }
                _ => Err(Callee::Function(name).undefined(&args)),
            },
            _ => self.overloaded(Callee::Function(name), name, args),
        }
    }

    /// Applies an operator other than a comparison.
    pub(super) fn operator(&mut self, symbol: &str, mut args: Vec<Operand>) -> Result<Scalar> {
        let callee = Callee::Operator(symbol);
        match symbol {
            "!~~" | "!~~*" | "!~" | "!~*" => {
                Ok(self.overloaded(callee, &symbol[1..], args)?.negated())
            }
            "||" if joins_as_text(&args) => {
                let texts = args.into_iter().map(|arg| Ok(self.cast(arg, &SqlType::Text)?.into()));
                args = texts.collect::<Result<_>>()?;
                self.overloaded(callee, symbol, args)
            }
            _ if Function::named(symbol).is_empty() && missing::is_operator(symbol) => {
                Err(Error::unsupported(format_args!("operator {symbol}")))
            }
            _ => self.overloaded(callee, symbol, args),
        }
    }

    fn overloaded(&mut self, callee: Callee, name: &str, args: Vec<Operand>) -> Result<Scalar> {
        let overloads = Function::named(name);
        let signatures = overloads.iter().map(|function| (function.params(), function.variadic()));
        let (chosen, args) = self.choose_overload(callee, signatures, args)?;
        Ok(Scalar::call(overloads[chosen], args))
    }

    /// Calls a function that returns a set.
    pub(super) fn set_call(
        &mut self,
        name: &str,
        args: Vec<Operand>,
    ) -> Result<(SetFunction, Vec<Scalar>)> {
        let overloads = SetFunction::named(name);
        let signatures = overloads.iter().map(|function| (function.params(), function.variadic()));
        let (chosen, args) = self.choose_overload(Callee::Function(name), signatures, args)?;
        Ok((overloads[chosen], args))
    }

    /// `left op ANY (array)` or `ALL`, for an operator other than a comparison.
    pub(super) fn quantified_operator(
        &mut self,
        symbol: &str,
        all: bool,
        left: Operand,
        array: Operand,
    ) -> Result<Scalar> {
        let wrong = |what| {
            Error::new(SqlState::WrongObjectType, format!("op ANY/ALL (array) requires {what}"))
        };
        let element = match array.ty() {
            Some(ty) => null(ty.element().ok_or_else(|| wrong("array on right side"))?).into(),
            None => Operand::Null,
        };
        let (negated, call) = match self.operator(symbol, vec![left, element])? {
            Scalar { kind: ExprKind::Not(call), .. } => (true, *call),
            call => (false, call),
        };
        let (ExprKind::Call { function, args }, SqlType::Bool) = (call.kind, call.ty) else {
            return Err(wrong("operator to yield boolean"));
        };
        let [left, element] = args.try_into().map_err(|_| Error::internal("a unary test"))?;
        let array = self.coerce(array, &SqlType::array_of(element.ty))?;
        let test = Test::Function(function, negated);
        let kind = ExprKind::Quantified { all, array: array.into(), left: left.into(), test };
        Ok(Scalar { kind, ty: SqlType::Bool })
    }
}

/// `||` joins a string to a value of any type but an array. An unknown is a string, unless it meets
/// a type that has a `||` of its own.
fn joins_as_text(args: &[Operand]) -> bool {
    let has = |test: fn(&SqlType) -> bool| args.iter().filter_map(Operand::ty).any(test);
    let has_unknown = args.iter().any(|arg| arg.ty().is_none());
    args.len() == 2
        && !has(|ty| ty.element().is_some())
        && (has(|ty| ty.category() == STRING_CATEGORY)
            || has_unknown && !has(|ty| matches!(ty, SqlType::Bytea | SqlType::Jsonb)))
}
