"""Writes a random annotated program. Its options, and what befalls each item, come as values at each run."""

import re
from dataclasses import dataclass, field
from textwrap import indent

PROGRAM = """\
from spar import batch, pure, reduce, stage, to_stream
from tests.streams.fates import meet, numbers


def run(count, fates, zeros, options, arrived, left):
    items, made, total, digits, ended = iter(range(count)), 0, 0, "", False
    {names} = -1
    try:
        with to_stream(ordered=options.ordered, latency=options.latency, main_thread=options.main[0]):
{loop}
            else:
                ended = True
    finally:
        left.update({kept})
"""
SOURCES = [
    "for i in range(count):",
    "for i in numbers(fates, count):",
    "while (i := next(items, None)) is not None:",
    "while True:\n    i = next(items)",
    "while made < count:\n    i = made\n    made += 1",
]
SERIAL = "stage(main_thread=options.main[@])"
FARM = "stage(replicate=options.replicas[@], executor=options.executors[@])"
BATCH = ", batch(options.sizes[@])"

# In these, @ is the place. `value` depends on its item alone, whatever the order.
FATE = """\
fate = meet(fates, @, i)
if fate == "continue":
    continue
if fate == "break":
    break
if fate == "return":
    return @, i"""
ROW = "for j in range(i % 4):\n    row[j] = (value + j) // (i - zeros[@])"
STATELESS = [
    "value = (value * 31 + @) % 1009",
    "if i % 3 == 1:\n    mark@ = value",
    "with reduce():\n    total += value",
    "with reduce():\n    digits += str(i % 10)",
    f"row = [0] * 3\nwith pure():\n{indent(ROW, '    ')}\nvalue += sum(row)",
    "with pure():\n    for j in range(i % 3):\n        with reduce():\n            total += value + j",
]
STATEFUL = ["passed@ += 1", "chain@ = (chain@ * 31 + i) % 1000003"]
NUMERIC = "for k in range(i % 40):\n    value = (value * 31 + k) // (i - zeros[@]) % 1009"
NESTED = f"""\
part = 0
with to_stream():
    for n in range(3 if (@, i) in fates else i % 2):
        with stage(replicate=2):
            if n == 1:
{indent(FATE, " " * 16)}
            with reduce():
                part += n + value
value += part % 1009"""


@dataclass
class Program:
    """Places are numbered from the source, which is 0. The generator of a `for` loop is place -1."""

    text: str = ""
    places: dict = field(default_factory=dict)  # where items meet fates: source, serial, farm, nested or last
    yields: bool = False


def write(rng):
    program, source, depth = Program(places={0: "source"}), rng.choice(SOURCES), rng.randint(1, 4)
    if "numbers" in source:
        program.places[-1] = "source"
    body = "value = i\nrow = [0] * 3\n" + FATE.replace("@", "0")
    for place in range(1, depth + 1):
        body += "\n" + _stage(rng, program, place).replace("@", str(place))
    names = sorted(set(re.findall(r"(?:mark|passed|chain)\d", body)))
    body += "\n" + _last(rng, program, depth + 1, names).replace("@", str(depth + 1))
    names += ["i", "value"]
    program.text = PROGRAM.format(
        names=" = ".join(names),
        loop=indent(f"{source}\n{indent(body, '    ')}", " " * 12),
        kept=", ".join(f"{name}={name}" for name in _some(rng, [*names, "made", "total", "digits", "ended"])),
    )
    return program


def _stage(rng, program, place):
    kind, marker = rng.choice([("serial", SERIAL), ("farm", FARM), ("farm", FARM)])
    marker += rng.choice(["", BATCH])
    match rng.choices(["mixed", "nested", "pure", "numeric"], [8, 1, 1, 1])[0]:
        case "pure":
            return _under(f"{marker}, pure()", ROW) + "\nvalue += sum(row)"
        case "numeric":
            return _under(marker, NUMERIC)
        case "nested":
            program.places[place], statements = "nested", [NESTED]
        case _:
            program.places[place], statements = kind, [FATE]
    statements += rng.sample(STATELESS, rng.randint(1, 3)) + (
        _some(rng, STATEFUL) if kind == "serial" else []
    )
    rng.shuffle(statements)
    return _under(marker, "\n".join(statements))


def _last(rng, program, place, names):
    shape = rng.choice(["stage", "bare", "yield", "none"])
    if shape == "none":
        return _under(FARM, "with reduce():\n    arrived += [(i, value, ())]")
    program.places[place], program.yields = "last", shape == "yield"
    item = f"(i, value, [{', '.join(_some(rng, [*names, 'total']))}])"
    text = f"{FATE}\nyield {item}" if program.yields else f"{FATE}\narrived.append({item})"
    return text if shape == "bare" else _under("stage()", text)


def _under(marker, body):
    return f"with {marker}:\n{indent(body, '    ')}"


def _some(rng, choices):
    return [each for each in choices if rng.random() < 0.7]
