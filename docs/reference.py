"""Writes api.md from the docstrings: python -m docs.reference"""

import ast
import inspect
import textwrap
from pathlib import Path

import jaxfront as jf
from jaxfront import core

HEADER = """# API reference

Made from the docstrings by `python -m docs.reference`. K counts groups, L grid points, d features and n rows.
"""


def format_signature(function):
    """Return the parameters as the source has them, so that they read the same on every Python version."""
    arguments = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].args
    arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
    for argument in (*arguments.args, *arguments.kwonlyargs, *filter(None, [arguments.kwarg])):
        argument.annotation = None
    return f"({ast.unparse(arguments)})"


def format_members(cls):
    """Return a list item for each public method and property that `cls` defines."""
    items = []
    for node in ast.parse(inspect.getsource(cls)).body[0].body:
        if isinstance(node, ast.FunctionDef) and node.name[0] != "_" and (docstring := ast.get_docstring(node)):
            member = inspect.unwrap(getattr(cls, node.name))
            summary, _, details = docstring.partition("\n\n")
            signature = format_signature(member) if callable(member) else ""
            items.append(f"- `{node.name}{signature}`: {' '.join(summary.split())}\n")
            if details:
                items.append(textwrap.indent(f"\n```text\n{details}\n```\n\n", "  "))
    return "".join(items)


def format_entry(name, public):
    members = ""
    if inspect.isclass(public):
        name += format_signature(public.__init__) if "def __init__" in inspect.getsource(public) else ""
        members = format_members(public)
    elif callable(public):
        name += format_signature(inspect.unwrap(public))
    return f"### `{name}`\n\n```text\n{inspect.getdoc(public)}\n```\n\n{members}".rstrip() + "\n"


def build_page():
    sections = [HEADER]
    for module in (jf, core):
        sections.append(f"## {module.__name__}\n")
        sections += [format_entry(name, getattr(module, name)) for name in module.__all__]
    return "\n".join(sections)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(build_page(), "utf-8")
