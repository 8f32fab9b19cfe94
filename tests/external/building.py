"""Builds the C++ example."""

import subprocess

from tests.processes import ROOT

CPP, TOOLS = ROOT / "clients/cpp", ROOT / ".venv/tools"


def build_cartpole(folder, *flags):
    own = [f"-I{TOOLS}/include", f"-L{TOOLS}/lib", f"-Wl,-rpath,{TOOLS}/lib"]
    command = [
        "c++",
        "-std=c++17",
        "-Wall",
        "-DMSGPACK_NO_BOOST",
        *flags,
        *own,
        CPP / "cartpole.cpp",
    ]
    subprocess.run([*command, "-lzmq", "-o", folder / "cartpole"], check=True)
    return folder / "cartpole"
