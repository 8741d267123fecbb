"""`frozen` against the `dataclass(frozen=True)` that it stands for."""

import pickle
from dataclasses import FrozenInstanceError, dataclass, field, replace
from itertools import product

import pytest

from bandstand.runtime.base.frozen import frozen


def declared_with(decorator):
    @decorator
    class Point:
        x: int
        secret: str = field(default="", repr=False)
        note: str = field(default="", compare=False)

    class Marked(Point):
        pass

    return [Point(1), Point(2), Point(1, "key"), Point(1, note="seen"), Marked(1), Marked(1), (1, "")]


def test_it_shows_compares_and_hashes_as_a_dataclass_does():
    def behaviour(values):
        return [(repr(one), hash(one), one == other, one != other) for one, other in product(values, repeat=2)]

    assert behaviour(declared_with(frozen)) == behaviour(declared_with(dataclass(frozen=True)))


@frozen
class Box:
    held: list

    def __eq__(self, other):
        return len(self.held) == len(other.held)


def test_it_cannot_be_changed_keeps_its_own_methods_and_can_hold_itself():
    box = Box([])
    with pytest.raises(FrozenInstanceError):
        box.held = [1]
    assert pickle.loads(pickle.dumps(replace(box, held=[1]))) == Box([2])
    box.held.append(box)
    assert repr(box) == "Box(held=[...])"
