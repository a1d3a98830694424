//! Chooses among the signatures of a function or an operator, as chapter 10 of the Postgres manual
//! describes. Each step keeps the best candidates by one measure, until one is left.

use frazil_types::cast::Coercion;
use frazil_types::{Error, Result, SqlState, SqlType};

use super::Binder;
use super::operand::{Category, Operand, can_cast, is_preferred};
use crate::relation::Scalar;

/// The parameters of one overload, and whether the last repeats.
pub(super) type Signature<'s> = (&'s [SqlType], bool);

#[derive(Clone, Copy)]
pub(super) enum Callee<'n> {
    Function(&'n str),
    Operator(&'n str),
}

#[derive(Clone, Copy)]
struct Candidate<'s> {
    index: usize,
    params: &'s [SqlType],
}

impl Candidate<'_> {
    fn param(&self, position: usize) -> &SqlType {
        &self.params[position.min(self.params.len() - 1)]
    }
}

impl Callee<'_> {
    pub fn undefined(self, args: &[Operand]) -> Error {
        let (message, noun) = match self {
            Self::Function(_) => {
                (format!("function {} does not exist", self.show(args)), "function")
            }
            Self::Operator(_) => {
                (format!("operator does not exist: {}", self.show(args)), "operator")
            }
        };
        Error::new(SqlState::UndefinedFunction, message).with_hint(format!(
            "No {noun} matches the given name and argument types. \
             You might need to add explicit type casts."
        ))
    }

    fn ambiguous(self, args: &[Operand]) -> Error {
        let message = match self {
            Self::Function(_) => format!("function {} is not unique", self.show(args)),
            Self::Operator(_) => format!("operator is not unique: {}", self.show(args)),
        };
        Error::new(SqlState::AmbiguousFunction, message)
            .with_hint("You might need to add explicit type casts.")
    }

    fn show(self, args: &[Operand]) -> String {
        let types: Vec<_> = args.iter().map(Operand::type_name).collect();
        match (self, types.as_slice()) {
            (Self::Function(name), _) => format!("{name}({})", types.join(", ")),
            (Self::Operator(symbol), [only]) => format!("{symbol} {only}"),
            (Self::Operator(symbol), _) => types.join(&format!(" {symbol} ")),
        }
    }
}

impl Binder<'_> {
    /// Which signature the arguments select, and the arguments in its types.
    pub(super) fn choose_overload<'s>(
        &mut self,
        callee: Callee,
        signatures: impl Iterator<Item = Signature<'s>>,
        args: Vec<Operand>,
    ) -> Result<(usize, Vec<Scalar>)> {
        let takes_all = |(params, variadic): Signature| {
            (params.len() == args.len() || variadic && (1..args.len()).contains(&params.len()))
                && (params.iter().chain(params.last().into_iter().cycle()).zip(&args))
                    .all(|(param, arg)| arg.fits(param, Coercion::Implicit))
        };
        let candidates = signatures.enumerate().filter(|(_, signature)| takes_all(*signature));
        let mut candidates: Vec<_> =
            candidates.map(|(index, (params, _))| Candidate { index, params }).collect();
        let types: Vec<_> = args.iter().map(|arg| arg.ty().map(SqlType::base)).collect();
        narrow(&mut candidates, &types, matches!(callee, Callee::Operator(_)));

        let chosen = match candidates.as_slice() {
            [] => return Err(callee.undefined(&args)),
            [chosen] => *chosen,
            _ => return Err(callee.ambiguous(&args)),
        };
        let args = args.into_iter().enumerate().map(|(at, arg)| self.coerce(arg, chosen.param(at)));
        Ok((chosen.index, args.collect::<Result<_>>()?))
    }
}

fn narrow(candidates: &mut Vec<Candidate>, args: &[Option<SqlType>], is_operator: bool) {
    // Beside an unknown, an operator's one known type is tried first for both sides.
    if let (true, [Some(known), None] | [None, Some(known)]) = (is_operator, args) {
        keep_best(candidates, |candidate| candidate.params.iter().all(|param| param == known));
    }
    let known = || args.iter().enumerate().filter_map(|(at, ty)| Some((at, ty.as_ref()?)));
    keep_best(candidates, |candidate| {
        known().filter(|(at, ty)| candidate.param(*at) == *ty).count()
    });
    keep_best(candidates, |candidate| {
        let suits = |param: &SqlType, ty: &SqlType| {
            param == ty || is_preferred(param) && Category::of(param) == Category::of(ty)
        };
        known().filter(|(at, ty)| suits(candidate.param(*at), ty)).count()
    });

    let unknown = || (0..args.len()).filter(|at| args[*at].is_none());
    let guesses: Option<Vec<_>> = unknown().map(|at| Some((at, guess(candidates, at)?))).collect();
    if let Some(guesses) = guesses {
        keep_best(candidates, |candidate| {
            guesses.iter().all(|&(at, (category, preferred))| {
                let param = candidate.param(at);
                Category::of(param) == category && (is_preferred(param) || !preferred)
            })
        });
    }

    // Last, if the known arguments agree, the unknown ones are taken to have their type.
    if let Some((_, first)) = known().next()
        && known().all(|(_, ty)| ty == first)
    {
        keep_best(candidates, |candidate| {
            unknown().all(|at| can_cast(first, candidate.param(at), Coercion::Implicit))
        });
    }
}

/// The category for an unknown argument, and whether some candidate takes its preferred type. A
/// string wins, since the literal looks like one. Otherwise the candidates must agree.
fn guess(candidates: &[Candidate], position: usize) -> Option<(Category, bool)> {
    let params = || candidates.iter().map(|candidate| candidate.param(position));
    let categories = || params().map(Category::of);
    let category = categories().find(|category| *category == Category::String).or_else(|| {
        categories().next().filter(|first| categories().all(|category| category == *first))
    })?;
    Some((category, params().any(|param| Category::of(param) == category && is_preferred(param))))
}

fn keep_best<S: Ord>(candidates: &mut Vec<Candidate>, score: impl Fn(&Candidate) -> S) {
    if candidates.len() > 1
        && let Some(best) = candidates.iter().map(&score).max()
    {
        candidates.retain(|candidate| score(candidate) == best);
    }
}
