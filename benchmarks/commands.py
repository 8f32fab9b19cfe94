"""Runs the package's commands for a benchmark."""

import subprocess
from pathlib import Path

import click

ROOT = Path(__file__).resolve().parent.parent


def command(name, *arguments):
    """Runs `bin/NAME` in the checkout, and returns its standard output."""
    done = subprocess.run(
        [ROOT / "bin" / name, *arguments], capture_output=True, text=True, cwd=ROOT
    )
    if done.returncode:
        raise click.ClickException(f"{name} {arguments[0]} failed:\n{done.stderr}")
    return done.stdout


def sets(*assignments):
    return [f"--set={each}" for each in assignments]
