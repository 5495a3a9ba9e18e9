"""Fuzzes the MXNet reader. From tests/: `python -m runtime.fuzz_mxnet FOLDER [LIBFUZZER_OPTION...]`.

An input is a symbol, a zero byte, and the parameters. Anything but a model or an edgert.Error is a finding.
"""

import contextlib
import json
import random
import sys
from pathlib import Path

import atheris

from edgert import Error
from edgert_compiler.frontends import mxnet_files, mxnet_model, mxnet_operators
from edgert_compiler.frontends.imported import ImportedModel
from support import ROOT

SEED = ROOT / "tests/frontends/data/operators"
SHAPE = (1, 4, 8, 10)
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2**40,
    0.5,
    "",
    "null",
    "-1",
    "(0, 0)",
    "(3,)",
    "1e999",
    "[[]]",
    "{[]: 1}",
    [],
    {},
    [[]],
]


def read(data, shape):
    symbol, _, params = data.partition(b"\0")
    (folder / "case-symbol.json").write_bytes(symbol)
    (folder / "case-0000.params").write_bytes(params)
    mxnet_model.import_mxnet(folder / "case-symbol.json", shape, None, None)


def try_input(data):
    with contextlib.suppress(Error):
        read(data, SHAPE if len(data) % 2 else None)


def places(value):
    """Every container in a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutate(data, max_size, seed):
    """Changing bytes seldom leaves valid JSON, so half of the changes are to its values."""
    dice = random.Random(seed)
    text, _, params = data.partition(b"\0")
    if dice.random() < 0.5:
        with contextlib.suppress(ValueError, IndexError, RecursionError):
            symbol = json.loads(text)
            everywhere = list(places(symbol))
            (container, key), (other, other_key) = dice.choice(everywhere), dice.choice(everywhere)
            container[key] = json.loads(json.dumps(dice.choice([dice.choice(ODD_VALUES), other[other_key]])))
            return (json.dumps(symbol).encode() + b"\0" + params)[:max_size]
    return atheris.Mutate(data, max_size)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    symbol = json.loads(Path(f"{SEED}-symbol.json").read_bytes())
    symbol["nodes"][0]["attrs"] = {"__shape__": str(SHAPE)}
    seed = json.dumps(symbol).encode() + b"\0" + Path(f"{SEED}-0000.params").read_bytes()
    (folder / "corpus/seed").write_bytes(seed)
    for module in (mxnet_files, mxnet_model, mxnet_operators):
        for owner in (module, *(value for value in vars(module).values() if isinstance(value, type))):
            for value in vars(owner).values():
                if hasattr(value, "__code__") and value.__code__.co_filename == module.__file__:
                    atheris.instrument_func(value)
    # The reader's work ends with an ONNX graph. What follows is the ONNX importer's, and far slower.
    mxnet_model.import_onnx = lambda model: ImportedModel(model, (), (), None, (), "")
    read(seed, SHAPE)  # mutations of a seed that is refused would reach little
    options = [str(folder / "corpus"), f"-artifact_prefix={folder}/", "-timeout=60", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], *options], try_input, custom_mutator=mutate)
    atheris.Fuzz()
