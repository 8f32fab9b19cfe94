"""The text that stands below each key in the code."""

import ast
import inspect
import itertools

from apex_zmq.config.section import Section


def descriptions(section: type[Section]) -> dict[str, str]:
    """By key. A subclass that only changes a default keeps the text."""
    found = {}
    for kind in reversed(section.__mro__[: section.__mro__.index(Section)]):
        (definition,) = ast.parse(inspect.getsource(kind)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in itertools.pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(text)):
                    found[key] = " ".join(str(text).split())
    return found
