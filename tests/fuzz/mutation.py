"""Damages an input: byte by byte, or where it is JSON, value by value."""

import json

SCRAPS = [
    *(bytes([each]) for each in b"\0\n\t \"'\\#,.-+_/*()[]{}<>;:0189aefhxE\x80\xff"),
    *(each.encode() for each in ("\u00a0", "\u0661", "\uff11", "\u202e", "\ufeff", "\u0130")),
    *(b"\\u0000", b"\\ud800", b"\\n", b"null", b"NaN", b"e999", b"9" * 80, b"\xfd\xff\xff"),
]
ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 2**31, 2**63, 10**90, [], {}, [None], [[]], {"": {}}),
    *("", "0x", "0x0", "0x-1", "-0x1", "0X1", "0x1_0", " 0x1", "0x\n", "\0", "0x" + "f" * 65),
]


def mutate(data, random):
    for _ in range(random.choice([1, 1, 2, 4])):
        try:
            document = json.loads(data)
        except (ValueError, RecursionError):
            document = None
        if isinstance(document, list | dict) and random.random() < 0.8:
            data = json.dumps(_with_odd_value(document, random)).encode()
        else:
            data = _spliced(data, random)
    return data


def _spliced(data, random):
    at, other = random.randint(0, len(data)), random.randint(0, len(data))
    scrap = random.choice([b"", random.choice(SCRAPS), random.randbytes(1), data[other:][:40]])
    return data[:at] + scrap + data[at + random.choice([0, 0, 1, 1, 4, 40]) :]


def _with_odd_value(document, random):
    places, waiting = [], [document]
    while waiting:
        holder = waiting.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            waiting += [holder[key]] if isinstance(holder[key], list | dict) else []
    if not places:
        return random.choice(ODD_VALUES)
    (holder, key), (other, other_key) = random.choice(places), random.choice(places)
    match random.randrange(6), holder[key]:
        case 0, _:
            del holder[key]
        case 1, _:
            holder[key] = json.loads(json.dumps(other[other_key]))
        case 2, list(items):
            holder[key] = items * 2
        case 2 | 3, str(text):
            holder[key] = random.choice([text + "\n", text + "\0", text.upper(), text[:-1]])
        case 4, str(text):
            holder[key] = _spliced(text.encode(errors="replace"), random).decode(errors="replace")
        case _:
            holder[key] = random.choice(ODD_VALUES)
    return document
