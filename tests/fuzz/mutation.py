"""Changes to an input that keep enough of its form to get past the first check of a parser.

Each takes the input, another one to borrow from, a `Random`, and libFuzzer's own mutator.
"""

import json
import math

_ODD_VALUES = [None, True, False, 0, 1, -1, 0.5, 2**63, 10**400, 1e308, math.inf, math.nan]
_ODD_VALUES += ["", " ", "\0", "\x1b[2J", "\ud800", "..", "/", "x" * 300, [], {}, [[]], [{}]]
# Stands for a list that is too deep for `json.dumps`.
_DEEP = "@deep@"


def mutate_text(data, other, chance, mutate_bytes, words):
    """Insert one of the `words` or a part of the other input, or repeat a part."""
    start = chance.randint(0, len(data))
    end = min(len(data), start + chance.choice([0, 0, 1, 2, 5, 20]))
    match chance.randrange(100):
        case 0:
            part = data[start:end] * chance.choice([3, 50, 1000])
        case number if number < 35:
            part = chance.choice(words).encode()
        case number if number < 60:
            part = other[chance.choice([0, chance.randint(0, len(other))]) :]
            part = part[: chance.choice([5, 20, len(part)])]
        case _:
            return mutate_bytes(data)
    return data[:start] + part + data[end:]


def mutate_json(data, other, chance, mutate_bytes):
    """Replace, delete or add one value at any depth. Now and then, damage the JSON itself."""
    try:
        top = [json.loads(data)]
        holder, key = chance.choice(_places(top))
        source, name = chance.choice(_places([json.loads(other)]))
        match chance.randrange(20):
            case 0:
                return mutate_bytes(data)
            case 1:
                holder[key] = _DEEP
            case 2 | 3 if holder is not top:
                del holder[key]
            case 4 | 5 | 6 | 7 if isinstance(holder[key], str):
                text = mutate_bytes(holder[key].encode(errors="replace"))
                holder[key] = text.decode(errors="replace")
            case 8 | 9 | 10 if isinstance(holder, dict):
                holder[str(name)] = source[name]
            case 8 | 9 | 10 | 11 | 12:
                holder[key] = source[name]
            case _:
                holder[key] = chance.choice(_ODD_VALUES)
        depth = chance.choice([150, 400, chance.randint(900, 1000)])
        return json.dumps(top[0]).replace(f'"{_DEEP}"', "[" * depth + "]" * depth).encode()
    except (ValueError, RecursionError):
        return other


def _places(top):
    """Each list or dict near the top, once with each of its keys."""
    places, level = [], [top]
    for _ in range(8):
        found = [(h, key) for h in level for key in (h if isinstance(h, dict) else range(len(h)))]
        level = [h[key] for h, key in found if isinstance(h[key], dict | list)]
        places += found
    return places
