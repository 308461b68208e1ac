"""Nested values for property tests. They grow from one seed, as `st.recursive` is slow to draw."""

import math
import random

from hypothesis import strategies as st

_LEAVES = [None, True, False, 0, 1, -1, 2**63, 10**400, -0.0, 1e308, math.inf, -math.inf, math.nan]
_LEAVES += ["", " ", "\x1b[2J", "\ud800", "\U0001f600"]


def json_values(keys, texts=()):
    return _seeded(lambda chance: _value(chance, keys, [*keys, *texts], depth=3))


def json_objects(keys, texts=()):
    return _seeded(lambda chance: _object(chance, keys, [*keys, *texts], depth=4))


def _seeded(grow):
    return st.integers().map(lambda seed: grow(random.Random(seed)))


def _value(chance, keys, texts, depth):
    match chance.randrange(7 if depth else 4):
        case 0:
            return chance.choice(_LEAVES)
        case 1:
            return chance.choice([chance.randint(-1000, 1000), chance.uniform(-1e3, 1e12)])
        case 2 | 3:
            return chance.choice(texts)
        case 4:
            return [_value(chance, keys, texts, depth - 1) for _ in range(chance.randint(0, 3))]
    return _object(chance, keys, texts, depth)


def _object(chance, keys, texts, depth):
    chosen = chance.sample(keys, chance.randint(0, min(len(keys), 2 * depth)))
    return {key: _value(chance, keys, texts, depth - 1) for key in chosen}
