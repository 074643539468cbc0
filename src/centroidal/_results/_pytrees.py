"""Make results JAX pytrees, without importing JAX.

JAX has no protocol for this, only a registry. So classes are registered at once if
JAX is loaded, and else by an import hook, at the moment that the user loads it.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_REGISTRY = "jax.tree_util"


@dataclass(frozen=True, eq=False)
class _ByIdentity:
    """Private state holds arrays, which JAX could neither hash nor compare."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


@dataclass(frozen=True)
class _Node:
    cls: type
    static: Sequence[str]
    dropped: Sequence[str]

    def leaves(self) -> list[str]:
        others = {*self.static, *self.dropped}
        return [field.name for field in fields(self.cls) if field.name not in others]

    def unflatten(self, static: tuple[Any, ...], leaves: Any) -> Any:
        values = [v.value if isinstance(v, _ByIdentity) else v for v in static]
        named = zip([*self.static, *self.leaves()], [*values, *leaves], strict=True)
        return self.cls(**dict(named), **dict.fromkeys(self.dropped))

    def register(self, tree_util: Any) -> None:
        def flatten(result: Any) -> tuple[Any, Any]:
            key, held = tree_util.GetAttrKey, vars(result)
            static = tuple(
                _ByIdentity(held[name]) if name.startswith("_") else held[name]
                for name in self.static
            )
            return [(key(name), held[name]) for name in self.leaves()], static

        tree_util.register_pytree_with_keys(self.cls, flatten, self.unflatten)


class _Hook:
    """A finder that loads JAX's registry as usual, and then fills it."""

    def __init__(self) -> None:
        self.waiting: list[_Node] = []

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != _REGISTRY or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_register(module: Any) -> None:
            load(module)
            while self.waiting:
                self.waiting.pop().register(module)

        loader.exec_module = load_and_register
        return spec


_hook = _Hook()


def register(cls: type, static: Sequence[str], dropped: Sequence[str]) -> None:
    node = _Node(cls, static, dropped)
    if _REGISTRY in sys.modules:
        node.register(sys.modules[_REGISTRY])
        return
    _hook.waiting.append(node)
    if _hook not in sys.meta_path:
        sys.meta_path.insert(0, _hook)
