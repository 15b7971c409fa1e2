"""Coverage-guided fuzzing, with Atheris: `python -m tests.fuzz TARGET [libFuzzer options]`."""

import logging
import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

from tests.fuzz.mutation import mutate

with atheris.instrument_imports(include=["gateway", "watchers"]):
    from tests.fuzz.targets import SAMPLES, TARGETS


def mutate_either_way(data, max_size, seed):
    """libFuzzer's own mutations seldom leave JSON valid."""
    return mutate(data, Random(seed))[:max_size] if seed % 2 else atheris.Mutate(data, max_size)


def main(name="", *options):
    if name not in TARGETS:
        sys.exit(f"Name a target: {', '.join(TARGETS)}")
    logging.disable()
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(SAMPLES[TARGETS[name]]):
            Path(corpus, str(number)).write_bytes(sample)
        arguments = [sys.argv[0], corpus, "-max_total_time=60", "-timeout=10", *options]
        atheris.Setup(arguments, TARGETS[name], custom_mutator=mutate_either_way)
        atheris.Fuzz()


main(*sys.argv[1:])
