//! Calls whose arguments are not a plain list: `VARIADIC array`, and `name => value`.

use frazil_functions::{ExprKind, Function};
use frazil_types::{Datum, Error, Result, SqlState, SqlType};
use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr};
use sqlparser::tokenizer::Span;

use super::positional;
use crate::binder::Binder;
use crate::binder::operand::{Operand, text};
use crate::binder::overloads::Callee;
use crate::parser::keywords::marks;
use crate::parser::syntax_error;
use crate::relation::Scalar;

const INTERVAL_FIELDS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

impl<'a> Binder<'a> {
    /// Calls a scalar function, whose last argument may be an array that stands for several.
    pub(super) fn call_with(&mut self, name: &str, mut values: Vec<&'a Expr>) -> Result<Scalar> {
        let Some(array) = values.last().and_then(|last| marks::variadic(last)) else {
            let args = self.exprs(values)?;
            return self.call(name, args);
        };
        values.pop();
        let (mut args, array) = (self.exprs(values)?, self.expr(array)?);
        let takes_array =
            |function: &Function| function.variadic() && function.params().len() == args.len() + 1;
        if !Function::named(name).iter().any(takes_array) {
            args.push(array);
            return Err(Callee::Function(name).undefined(&args));
        }
        let array = self.resolve(array, &SqlType::TEXT_ARRAY)?;
        let Some(ty) = array.ty.element().cloned() else {
            return Err(Error::new(
                SqlState::DatatypeMismatch,
                "VARIADIC argument must be an array",
            ));
        };
        match array.kind {
            _ if matches!(name, "concat" | "concat_ws") => {
                let separator = args.pop().unwrap_or_else(|| text("").into());
                return self.call("array_to_string", vec![array.into(), separator]);
            }
            ExprKind::Literal(Datum::Array(value)) => {
                let literal = |element| Scalar::literal(element, ty.clone()).into();
                args.extend(value.elements.into_iter().map(literal));
            }
            ExprKind::Call { function, args: items }
                if function.name() == "array" && items.iter().all(|item| item.ty.base() == ty) =>
            {
                args.extend(items.into_iter().map(Operand::from));
            }
            _ => return Err(Error::unsupported("VARIADIC with an array that is not written out")),
        }
        self.call(name, args)
    }

    /// Any field may be given by name, and one that is left out is zero.
    pub(super) fn make_interval(&mut self, written: &'a [FunctionArg]) -> Result<Scalar> {
        let count = written.iter().take_while(|arg| named(arg).is_none()).count();
        let mut args = self.exprs(positional(&written[..count])?)?;
        let zero = Operand::String("0".into(), Span::empty());
        args.resize(count.max(INTERVAL_FIELDS.len()), zero);
        let mut seen = Vec::new();
        for arg in &written[count..] {
            let Some((name, value)) = named(arg) else {
                return Err(syntax_error("positional argument cannot follow named argument"));
            };
            if seen.contains(&name) {
                return Err(syntax_error(format!("argument name \"{name}\" used more than once")));
            }
            seen.push(name);
            let position = INTERVAL_FIELDS.iter().position(|field| *field == name);
            let position = position.filter(|position| *position >= count).ok_or_else(|| {
                let message = format!("function make_interval({name} => ...) does not exist");
                Error::new(SqlState::UndefinedFunction, message)
            })?;
            args[position] = self.expr(value)?;
        }
        self.call("make_interval", args)
    }
}

fn named(arg: &FunctionArg) -> Option<(&str, &Expr)> {
    match arg {
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
        | FunctionArg::ExprNamed {
            name: Expr::Identifier(name),
            arg: FunctionArgExpr::Expr(value),
            ..
        } => Some((&name.value, value)),
        _ => None,
    }
}
