"""Random expressions of a given type, over the columns that a scope offers."""

import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from generator.operations import CHOICES, SAFE, WORDS
from generator.tree import Node
from generator.values import EXTREME, ONE_SPELLING, ORDINARY, TYPES, pick, quoted

PLACEHOLDER = re.compile(r"<(['=]?)([\w()\[\]]+)>")
COMMON_TYPES = TYPES + ["int4", "int4", "int8", "numeric", "text", "text", "bool"] * 2


@dataclass(frozen=True)
class Scope:
    columns: list[Node] = field(default_factory=list)
    # The columns of enclosing queries.
    outer: list[Node] = field(default_factory=list)
    # Expressions on which no two rows agree, if any are known.
    identity: list[Node] | None = None
    # Gives an aggregate or window call of a type, if this clause may have one and there is one.
    call: Callable[[str], Node | None] | None = None
    # Whether the columns are a group's keys, which a subquery cannot refer to.
    is_grouped: bool = False
    # How many levels of subqueries may still open.
    nesting: int = 0

    def flat(self) -> "Scope":
        """For an aggregate's argument, which would belong to an outer query if its columns did."""
        return replace(self, outer=[], call=None, nesting=0)


class Expressions(ABC):
    def __init__(self, rng: random.Random, is_extreme: bool):
        self.rng, self.is_extreme = rng, is_extreme
        self.values = EXTREME if is_extreme else ORDINARY

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def any_type(self, scope: Scope | None = None) -> str:
        if scope and 0 < len(scope.columns) < len(TYPES) and self.chance(0.7):
            return self.rng.choice(scope.columns).ty
        return self.rng.choice(COMMON_TYPES)

    def word(self, kind: str) -> str:
        return self.rng.choice(WORDS[kind])

    def literal(self, ty: str) -> Node:
        return Node(f"{quoted(pick(self.rng, self.values[ty]))}::{ty}", ty=ty)

    def leaf(self, ty: str, scope: Scope) -> Node:
        columns = scope.outer if scope.outer and self.chance(0.25) else scope.columns
        columns = [column for column in columns if column.ty == ty]
        return self.rng.choice(columns) if columns and self.chance(0.85) else self.literal(ty)

    @abstractmethod
    def subquery(self, ty: str, scope: Scope) -> Node: ...

    def expression(self, ty: str, scope: Scope, depth: int) -> Node:
        node = scope.call(ty) if scope.call and self.chance(0.5) else None
        if node is None and scope.nesting and self.chance(0.15 if ty == "bool" else 0.03):
            node = self.subquery(ty, scope)
        if node is None:
            if depth <= 0 or (ty != "bool" and self.chance(0.2)):
                return self.leaf(ty, scope)
            only_chooses = self.is_extreme or self.chance(0.6 if ty == "bool" else 0.2)
            template = self.rng.choice((CHOICES if only_chooses else SAFE)[ty])
            node = self.fill(template, scope, depth - 1)
        operands = [part for part in node.parts if isinstance(part, Node) and part.ty == ty]
        return Node(node, ty=ty, simpler=[self.leaf(ty, scope), *operands])

    def one_spelling(self, node: Node) -> Node:
        before, after = ONE_SPELLING.get(node.ty, "{}").split("{}")
        return Node(before, node, after, ty=node.ty)

    def fill(self, template: str, scope: Scope, depth: int) -> Node:
        """The template, with an expression or a word for each placeholder."""
        pieces = PLACEHOLDER.split(template)
        parts, filled = [pieces[0]], []
        for mark, name, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            if name.isdigit():
                part = filled[int(name) - 1]
            elif name in WORDS:
                part = self.word(name)
            elif mark == "'":
                part = quoted(pick(self.rng, self.values[name]))
            else:
                part = self.expression(name, scope, depth)
                part = self.one_spelling(part) if mark == "=" else part
            filled.append(part)
            parts += [part, text]
        return Node(*parts)
