"""Everything that a function could read from outside, as a comparison with its present state.

A path such as `params.mass` is followed for as long as no code of the user's runs on the way. The
value at its end may go anywhere, so the *whole* of it is compared: its items, its attributes, its
class, and what the functions among those could read in turn. Whatever is of no type that is known
here is `Unwatchable`. No step runs a user's code, so no `__getattr__` or `__eq__` can mislead it.
"""

from __future__ import annotations

from abc import ABCMeta
from collections import deque, namedtuple
from collections.abc import Callable, Sequence
from functools import partial
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from latred.fusions.outside.bytecode import Item, Unwatchable, paths_of
from latred.fusions.outside.comparison import MISSING, Comparison, Found
from latred.fusions.outside.trusted import is_latreds, is_pure, is_value, leads_away, module_of
from latred.storage.storage import Holder

_CONTAINERS = list, tuple, set, frozenset, deque
_MADE_OF: dict[type, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    partial: ("func", "args", "keywords", "__dict__"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_BASES = object, tuple, SimpleNamespace  # in C, with no state but items and attributes
_IMMUTABLE_TYPE = 1 << 8  # among a class's flags; no class that is written in Python has it
_TUPLE_MEMBER = type(namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
_ITEM_BYTES = 128  # of an array, which take as long to compare as an item of a list

# No path may name these, and no operation on an object uses them.
_DESCRIPTIONS = """abstractmethods annotate_func annotations annotations_cache classdictcell
dataclass_fields dataclass_params dict doc firstlineno getnewargs getstate match_args module
orig_bases replace setstate signature slotnames slots static_attributes weakref wrapped"""
_UNREACHED = frozenset(("_abc_impl", *(f"__{name}__" for name in _DESCRIPTIONS.split())))
_CONSTRUCTORS = "__new__", "__init__", "__post_init__"
_FUSIONS_METHODS = [
    "_count",
    "_for_cotangents",
    "_formula",
    "_region",
    "bytes",
    "flops",
    "over",
    "passes",
    "reduce_arg",
    "source",
    "start",
]


def comparison_for(function: Any) -> tuple[Callable[[Any], bool], list[Holder]]:
    """It tells whether a function that it is given would do just what this one does now.

    With it come the fields and operators that the function could reach.
    """
    reach = _Reach(comparison := Comparison(function))
    reach.whole(comparison.root)
    comparison.require_distinct(list(reach.objects.values()))  # since `is` tells them apart
    return comparison.function(), reach.holders


def is_plain(constant: Any) -> bool:
    """Whether a Constant is nothing but its value, with no attributes or methods of a user's."""
    kind = type(constant)
    if not issubclass(kind, tuple):
        return is_value(constant) or _is_among(kind, (np.ndarray, np.str_, np.bytes_))
    is_bare = kind is tuple or (
        kind.__bases__ == (tuple,)
        and not kind.__dictoffset__
        and all(_is_made_for_tuple(*member) for member in vars(kind).items())
    )
    return is_bare and all(map(is_plain, constant))


class _Reach:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._read, self._require = (
            comparison,
            comparison.read,
            comparison.require,
        )
        self.objects: dict[str, Found] = {}  # that are compared whole
        self.holders: list[Holder] = []
        self._seen: set[tuple[str, str, object]] = set()

    def _is_new(self, what: str, found: Found, detail: object = None) -> bool:
        is_new = (key := (what, found.name, detail)) not in self._seen
        self._seen.add(key)
        return is_new

    def _typed(self, found: Found) -> Found:
        """Before anything looks into an object, it must have the type that it has now."""
        if not _is_among(type(kind := type(found.value)), (type, ABCMeta)):
            raise Unwatchable
        if (first := self._comparison.first_name(found)) is found:
            if kind.__flags__ & _IMMUTABLE_TYPE:
                self._require("type({0}) is {1}", found, kind)
            else:
                self._comparison.require_itself(self._class_of(found))
        return first

    def _class_of(self, found: Found) -> Found:
        return self._comparison.first_name(self._read("type({0})", found))

    # Paths

    def _function(self, function: Found, owner: Found | None = None) -> None:
        """What a call of it could read. A method's first parameter is its `owner`."""
        function = self._typed(function)
        if not self._is_new("function", function, owner and owner.name):
            return
        code = function.value.__code__
        if (paths := paths_of(code)) is None:
            raise Unwatchable
        self._require("{0}.__code__ is {1}", function, code)
        self._parts(function, ("__defaults__", "__kwdefaults__"))
        if owner and not code.co_argcount:
            self.whole(owner)
        for scope, name, steps in paths:
            if scope == "global":
                self._follow(self._global(function, name), steps)
            elif scope == "cell":
                cell = f"{{0}}.__closure__[{code.co_freevars.index(name)}].cell_contents"
                self._follow(self._read(cell, function), steps)
            elif scope == "self" and owner:
                self._follow(owner, steps)
            else:
                _check_attributes(steps)

    def _global(self, function: Found, name: str) -> Found:
        found = self._entry(self._dict("__globals__", function), name)
        if found.value is not MISSING:
            return found
        self.whole(found)
        return self._entry(self._dict("__builtins__", function), name)

    def _follow(self, found: Found, steps: Sequence[str | Item]) -> None:
        value, inner = found.value, None
        is_fixed = is_value(value) or (is_pure(value) and type(value) is not FunctionType)
        if steps and not (is_fixed or value is MISSING or _is_holder(value)):
            found, step = self._typed(found), steps[0]
            if isinstance(step, Item):
                inner = self._item(found, step.key)
            else:
                inner = self._attribute(found, step)
        if inner is None:
            _check_attributes(steps)
            self.whole(found)
        elif inner is found:  # the step gives what a method makes of it
            _check_attributes(steps[1:])
        else:
            self._follow(inner, steps[1:])

    def _item(self, owner: Found, key: int | str) -> Found | None:
        if type(owner.value) is dict:
            return self._entry(owner, key)
        is_sequence = _is_among(type(owner.value), (list, tuple))
        if is_sequence and isinstance(key, int) and 0 <= key < len(owner.value):
            return self._read(f"{{0}}[{key}]", owner)
        return None

    def _attribute(self, owner: Found, name: str) -> Found | None:
        """The owner itself if it is a method or a property, and None if it takes other code."""
        kind = type(owner.value)
        if name.startswith("__"):
            return None
        if kind is list and name == "append":  # which reads nothing
            return owner
        if _is_among(kind, (ModuleType, FunctionType, SimpleNamespace)):
            found = self._entry(self._dict("__dict__", owner), name)
            return None if found.value is MISSING else found
        if _is_among(kind, (type, ABCMeta)) and _is_pythons(owner.value):
            member = self._member(owner, name)
            return member if member and self._is_data(member) else None
        if not _is_pythons(kind):
            return None
        its_class = self._class_of(owner)
        if self._member(its_class, "__getattribute__"):
            return None
        member = self._member(its_class, name)
        if member and not self._is_data(member):
            return self._through(self._typed(member), owner, name)
        return self._own(owner, name) or member

    def _through(self, member: Found, owner: Found, name: str) -> Found | None:
        """An attribute that a descriptor gives."""
        kind = type(member.value)
        if _is_among(kind, (MemberDescriptorType, _TUPLE_MEMBER)):
            self._require("{0} is {1}", member, member.value)
            return self._read(f"object.__getattribute__({{0}}, {name!r})", owner)
        if kind is property and not self._member(self._class_of(owner), "__getattr__"):
            member = self._read("{0}.fget", member)
        elif kind is not FunctionType or self._own(owner, name):
            return None
        if type(member.value) is not FunctionType:
            return None
        self._method(member, owner)
        return owner

    def _own(self, owner: Found, name: str) -> Found | None:
        has_dict = type(owner.value).__dictoffset__
        return self._present(self._dict("__dict__", owner), name) if has_dict else None

    def _member(self, its_class: Found, name: str) -> Found | None:
        found = (self._present(members, name) for members in self._namespaces(its_class))
        return next(filter(None, found), None)

    def _namespaces(self, its_class: Found) -> list[Found]:
        """Those of a class and its bases, in the order in which Python searches them."""
        order = self._read("{0}.__mro__", its_class)
        self._require(f"len({{0}}) == {len(order.value)}", order)
        bases = [self._read(f"{{0}}[{k}]", order) for k in range(len(order.value) - 1)]
        for base in bases:
            self._comparison.require_itself(base)
        return [self._read("{0}.__dict__", b) for b in bases if not _is_among(b.value, _BASES)]

    def _is_data(self, member: Found) -> bool:
        """Whether a class's member is no descriptor. If it is one, the caller looks further."""
        if is_value(member.value):
            self.whole(member)
            return True
        kind = type((member := self._typed(member)).value)
        if _is_pythons(kind):
            return not self._member(self._class_of(member), "__get__")
        return _is_among(kind, (*_CONTAINERS, dict, np.ndarray, SimpleNamespace))

    def _dict(self, attribute: str, owner: Found) -> Found:
        found = self._read(f"{{0}}.{attribute}", owner)
        if type(found.value) is not dict:
            raise Unwatchable
        return self._typed(found)

    def _entry(self, entries: Found, key: int | str) -> Found:
        text = repr(key).replace("{", "{{").replace("}", "}}")
        return self._read(f"{{0}}.get({text}, MISSING)", entries)

    def _present(self, entries: Found, name: str) -> Found | None:
        if name in entries.value:
            return self._read(f"{{0}}[{name!r}]", entries)
        self._require(f"{name!r} not in {{0}}", entries)
        return None

    # Whole values

    def whole(self, found: Found) -> None:
        value, kind = found.value, type(found.value)
        if value is None or value is MISSING or is_pure(value):
            return self._require("{0} is {1}", found, value)
        if is_value(value):
            return self._require("{0} is {1} or same({0}, {1})", found, value)
        if _is_holder(value):  # whose numbers a body reads only when it runs, or says so
            self.holders.append(value)
            return self._comparison.require_itself(found)
        if (found := self._typed(found)).name in self.objects:
            return None
        self.objects[found.name] = found
        if kind is np.ndarray:
            self._array(found)
        elif _is_among(kind, _CONTAINERS):
            self._items("tuple({0})", found)
        elif kind is dict:
            self._items("tuple({0})", found)
            self._items("tuple({0}.values())", found)
        elif _is_fusion(value):
            self._fusion(found)
        elif kind is FunctionType:
            self._function(found)
            self._own_attributes(found)
        elif kind is MethodType and _is_holder(value.__self__) and is_latreds(value.__func__):
            self._comparison.require_itself(self._read("{0}.__func__", found))
            self.whole(self._read("{0}.__self__", found))
        elif kind is MethodType and type(value.__func__) is FunctionType:
            self._method(self._read("{0}.__func__", found), self._read("{0}.__self__", found))
        elif _is_among(kind, tuple(_MADE_OF)):
            self._parts(found, _MADE_OF[kind])
        elif kind is type and _is_pythons(value):
            self._class(found, is_called=True)
        elif _is_pythons(kind) or _is_among(kind, _BASES):
            self._instance(found)
        else:
            raise Unwatchable
        return None

    def _parts(self, owner: Found, attributes: Sequence[str]) -> None:
        for attribute in attributes:
            self.whole(self._read(f"{{0}}.{attribute}", owner))

    def _array(self, found: Found) -> None:
        array = found.value
        if array.dtype.kind not in "biufcSU":
            raise Unwatchable
        self._comparison.count_bytes(array.nbytes)
        self._require(
            "{0}.shape == {1} and {0}.strides == {2} and {0}.dtype == {3} and {0}.tobytes() == {4}",
            *(found, array.shape, array.strides, array.dtype, array.tobytes()),
        )

    def _items(self, expression: str, owner: Found, length: str = "len({0})") -> None:
        count = self._read(length, owner)
        self._comparison.count_bytes(_ITEM_BYTES * count.value)
        self._require(f"{{0}} == {count.value}", count)
        items = self._read(expression, owner)
        if count.value > 8 and all(map(is_value, items.value)):
            values = (*items.value,)
            self._require("all(map(is_, {0}, {1})) or all(map(same, {0}, {1}))", items, values)
        else:
            for k in range(count.value):
                self.whole(self._read(f"{{0}}[{k}]", items))

    def _method(self, function: Found, owner: Found) -> None:
        if _is_fusion(function.value):
            raise Unwatchable
        self._function(function := self._typed(function), owner)
        self._own_attributes(function)

    def _fusion(self, fusion: Found) -> None:
        """An inlined one runs its body."""
        self._comparison.require_itself(fusion)
        if not fusion.value._formula.is_steady:
            self.whole(self._read("{0}._formula.function", fusion))
            self._own_attributes(fusion, but=_FUSIONS_METHODS)

    def _instance(self, found: Found) -> None:
        kind = type(found.value)
        if _is_pythons(kind):
            its_class = self._class_of(found)
            if self._member(its_class, "__getattribute__"):
                raise Unwatchable
            for name in self._class(its_class, is_called=False):
                slot = self._member(its_class, name)
                if not slot or type(slot.value) is not MemberDescriptorType:
                    raise Unwatchable
                self.whole(self._read(f"object.__getattribute__({{0}}, {name!r})", found))
        if issubclass(kind, tuple):
            self._items("tuple(tuple.__iter__({0}))", found, "tuple.__len__({0})")
        if kind.__dictoffset__:
            self._own_attributes(found)

    def _class(self, its_class: Found, is_called: bool) -> list[str]:
        """Return its slots. From an instance, only a class method leads to the constructors."""
        namespaces, slots = self._namespaces(its_class), []
        members = [member for names in namespaces for member in names.value.items()]
        is_called |= any(type(x) is classmethod and not _is_generated(k, x) for k, x in members)
        for names in namespaces:
            for name, member in self._attributes(names, () if is_called else _CONSTRUCTORS):
                is_slot = type(member.value) is MemberDescriptorType
                if is_slot or _is_generated(name, member.value):
                    self._require("{0} is {1}", member, member.value)
                    slots += [name] * is_slot
                else:
                    self.whole(member)
        return slots

    def _own_attributes(self, owner: Found, but: Sequence[str] = ()) -> None:
        for _, attribute in self._attributes(self._dict("__dict__", owner), but):
            self.whole(attribute)

    def _attributes(self, names: Found, but: Sequence[str]) -> list[tuple[str, Found]]:
        keys = tuple(names.value)
        if not all(type(key) is str and key.isidentifier() for key in keys):
            raise Unwatchable
        if self._is_new("keys", names):
            self._require("tuple({0}) == {1}" if keys else "not {0}", names, keys)
        reached = (key for key in keys if key not in _UNREACHED and key not in but)
        return [(key, self._read(f"{{0}}[{key!r}]", names)) for key in reached]


def _check_attributes(steps: Sequence[str | Item]) -> None:
    """Those of a value that is compared whole, or that is made from such values."""
    if any(isinstance(step, str) and leads_away(step) for step in steps):
        raise Unwatchable


def _is_among(kind: type, kinds: Sequence[type]) -> bool:
    """`in` would ask a metaclass."""
    return any(kind is other for other in kinds)


def _is_pythons(kind: type) -> bool:
    """Whether a class is written in Python, so that its namespaces say all that it does."""
    if not _is_among(type(kind), (type, ABCMeta)) or kind.__flags__ & _IMMUTABLE_TYPE:
        return False
    return all(
        _is_among(base, _BASES)
        or (
            not base.__flags__ & _IMMUTABLE_TYPE
            and _is_among(type(vars(base).get("__dict__")), (type(None), GetSetDescriptorType))
        )
        for base in kind.__mro__
    )


def _is_holder(thing: Any) -> bool:
    """A user's subclass may have attributes that change."""
    kind = type(thing)
    return issubclass(kind, Holder) and kind.__module__.partition(".")[0] == "latred"


def _is_fusion(thing: Any) -> bool:
    return module_of(thing).startswith("latred.") and "_formula" in vars(thing)


def _is_generated(name: str, member: Any) -> bool:
    """Whether `dataclass` or `namedtuple` wrote it. Those members read only the instance."""
    function = member.__func__ if type(member) is classmethod else member
    if name == "__repr__" and type(function) is FunctionType:
        function = vars(function).get("__wrapped__", function)
    if type(function) is not FunctionType:
        return type(member) is _TUPLE_MEMBER
    makers = "__create_fn__.<locals>.", "namedtuple.<locals>."
    return name != "__init__" and function.__code__.co_qualname.startswith(makers)


def _is_made_for_tuple(name: str, member: Any) -> bool:
    return name in (*_UNREACHED, "__new__", "_fields", "_field_defaults") or _is_generated(
        name, member
    )
