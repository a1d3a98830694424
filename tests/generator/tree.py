"""SQL as a tree of text, whose parts know what simpler text could take their place."""

from collections.abc import Callable, Iterable, Iterator


class Node:
    """A node that appears twice, as a group's key does, is one object and so changes as one."""

    def __init__(self, *parts: "Node | str", ty: str | None = None, simpler: Iterable = ()):
        self.parts, self.ty, self.simpler = parts, ty, list(simpler)

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            if isinstance(part, Node):
                yield from part.walk()


def optional(*parts: Node | str) -> Node:
    return Node(*parts, simpler=[""])


def listed(items: Iterable[Node | str]) -> Node:
    return Node(*[part for item in items for part in (", ", item)][1:])


def shrink(root: Node, still_fails: Callable[[], bool], attempts: int = 120) -> None:
    """Simplifies the tree in place, from the top down."""
    for node in root.walk():
        while node.simpler and attempts:
            attempts -= 1
            original, candidate = node.parts, node.simpler.pop(0)
            node.parts = (candidate,)
            if still_fails():
                break
            node.parts = original
