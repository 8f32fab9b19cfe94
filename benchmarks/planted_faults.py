"""Shows that the loss tests catch wrong mathematics: python -m benchmarks.planted_faults [NAME...]

Each fault is a small change to a copy of the package. It counts as caught only if one of that
algorithm's loss tests fails an assertion, and not if the code merely breaks.
"""

import compileall
import contextlib
import importlib
import io
import multiprocessing
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import pytest

from benchmarks.wrong_mathematics import FAULTS

ROOT = Path(__file__).parents[1]
TESTS = ROOT / "tests/algorithms/losses"
SLOW_IMPORTS = ("torch", "gymnasium", "hypothesis", "pydantic.main", "redis", "zmq", "ruamel.yaml")


class FirstFailure:
    """A pytest plugin."""

    test = None

    def pytest_runtest_makereport(self, item, call):
        if call.when == "call" and call.excinfo and call.excinfo.errisinstance(AssertionError):
            self.test = item.name


def run_tests(folder, selection):
    """Tests the package in a folder. Returns pytest's status, the failed test and the output."""
    sys.path.insert(0, str(folder))
    package = importlib.import_module("apex_zmq")  # before pytest puts the checkout on the path
    assert Path(package.__file__).is_relative_to(folder)
    options = ["-xq", "--tb=line", "--assert=plain", "-p", "no:cacheprovider", "-k", selection]
    failure = FirstFailure()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = pytest.main([str(TESTS), *options], plugins=[failure])
    return status, failure.test, output.getvalue()


def in_a_fork(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def catching_test(fault, clean):
    """Returns the first test that catches the fault, or None."""
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copytree(clean, Path(folder, "apex_zmq")) / fault.path
        path.write_text(path.read_text().replace(fault.right, fault.wrong))
        status, test, output = in_a_fork(run_tests, folder, f"test_{fault.algorithm}_")
    if status and not test:
        raise click.ClickException(f"{fault.algorithm}, {fault.name}: it breaks the code\n{output}")
    return test


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(sorted({f.algorithm for f in FAULTS})))
def main(names):
    faults = [fault for fault in FAULTS if not names or fault.algorithm in names]
    for fault in faults:
        if (count := (ROOT / "apex_zmq" / fault.path).read_text().count(fault.right)) != 1:
            raise click.ClickException(f"{fault.path} has {fault.right!r} {count} times, not once")
    for module in SLOW_IMPORTS:
        importlib.import_module(module)
    with tempfile.TemporaryDirectory() as folder:
        clean = shutil.copytree(ROOT / "apex_zmq", Path(folder, "apex_zmq"))
        compileall.compile_dir(clean, quiet=1)
        status, _, output = in_a_fork(run_tests, folder, "")
        if status:
            raise click.ClickException(f"the tests fail without any fault\n{output}")
        print("| Algorithm | Planted fault | Caught by |\n|---|---|---|", flush=True)
        survivors = 0
        for fault in faults:
            test = catching_test(fault, clean)
            survivors += test is None
            result = f"`{test}`" if test else "**nothing**"
            print(f"| {fault.algorithm} | {fault.name} | {result} |", flush=True)
    if survivors:
        raise click.ClickException(f"{survivors} of {len(faults)} faults survived")


if __name__ == "__main__":
    main()
