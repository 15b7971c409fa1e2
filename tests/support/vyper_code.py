import warnings
from functools import cache
from pathlib import Path

from vyper.compiler import compile_from_file_input
from vyper.compiler.input_bundle import FilesystemInputBundle

ROOT = Path(__file__).parents[2]


@cache
def compile_contract(path):
    """Without the metadata trailer, which would make a comment part of the bytecode."""
    # The test contracts build on the demo's token.
    bundle = FilesystemInputBundle([ROOT / "gateway/demo/contracts", path.parent])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Vyper frowns on selfdestruct.
        output = compile_from_file_input(
            bundle.load_file(path), bundle, output_formats=["bytecode"], no_bytecode_metadata=True
        )
    return bytes.fromhex(output["bytecode"][2:])
