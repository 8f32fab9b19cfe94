#!/usr/bin/env python3
"""Starts each line of a hosts file in a tmux session on its host, over ssh.

A line is: HOST ROLE [ARGUMENTS...]. Every host needs this checkout and the working directory at the
same paths as here. The APEX_ variables go along, and never on a command line.
"""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

BIN = Path(__file__).resolve().parent.parent / "bin"
ROLES = ("learner", "replay", "actor", "evaluator")


def split(line):
    """Its words, as sh would find them: a # begins a comment only where a word could begin."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    while line[lexer.instream.tell() :].lstrip(lexer.whitespace)[:1] not in ("", "#"):
        yield lexer.get_token()


def read_hosts(path):
    """Pairs of a line's number and its words."""
    lines = []
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        try:
            words = [*split(line)]
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
        if words and (len(words) < 2 or words[1] not in ROLES):
            expected = f"expected a host, and then one of {', '.join(ROLES)}"
            raise ValueError(f"line {number}: {expected}; found {words[:2]}")
        lines += [(number, words)] if words else []
    if not lines:
        raise ValueError("it names no host")
    return lines


def remote_script(session, role, arguments):
    """For sh on the host. The role's own script is a private file that removes itself."""
    variables = [
        f"{name}={value}" for name, value in os.environ.items() if name.startswith("APEX_")
    ]
    own = ['rm -- "$0"', shlex.join(["cd", os.getcwd()])]
    own.append(r"unset $(env | sed -n 's/^\(APEX_[A-Z_]*\)=.*/\1/p')")  # a tmux server's
    own += [shlex.join(["export", variable]) for variable in variables]
    own.append(shlex.join(["exec", str(BIN / role), *arguments]))
    return f"""set -e
ls -d {shlex.join([os.getcwd(), str(BIN / role)])} >/dev/null
file=$(mktemp)
printf '%s\\n' {shlex.join(own)} >"$file"
tmux new-session -d -s {session} sh "$file" ';' set-option -w remain-on-exit on
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", type=Path)
    parser.add_argument("-F", dest="config", help="an ssh config file")
    given = parser.parse_args()
    try:
        lines = read_hosts(given.hosts)
    except UnicodeError:
        parser.error(f"{given.hosts}: is not UTF-8 text")
    except (OSError, ValueError) as error:
        parser.error(f"{given.hosts}: {error}")
    ssh, failed = ["ssh", *(["-F", given.config] if given.config else []), "--"], False
    for number, (host, role, *arguments) in lines:
        session = f"apex-{role}-{os.getpid()}-{number}"
        script = remote_script(session, role, arguments)
        status = subprocess.run([*ssh, host, "sh"], input=script, text=True).returncode
        print(f"{host}: {'could not start' if status else 'started'} {session}", file=sys.stderr)
        failed |= status != 0
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
