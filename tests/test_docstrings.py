"""Every public function and class documents its arguments and result, and has an example that runs."""

import dataclasses
import doctest
import inspect
import re

import pytest

import jaxfront as jf
from jaxfront import core

PUBLIC_OBJECTS = {
    f"{module.__name__}.{name}": getattr(module, name) for module in (jf, core) for name in module.__all__
}


def list_methods(cls):
    """Return the public methods that the package defines for `cls`, inherited ones included."""
    members = inspect.getmembers(cls, lambda member: inspect.isroutine(member) and callable(member))
    return {
        name: method
        for name, method in members
        if not name.startswith("_") and (getattr(method, "__module__", None) or "").startswith("jaxfront")
    }


def list_entries(docstring, section):
    """Return the names that a section such as Args documents."""
    body = re.search(rf"^{section}:\n((?:    .*\n?)+)", docstring, re.MULTILINE)
    return set(re.findall(r"^    \**(\w+):", body[1], re.MULTILINE)) if body else set()


def list_parameters(function):
    return {name for name in inspect.signature(function).parameters if name != "self" and not name.startswith("_")}


def assert_function_is_documented(function):
    docstring = inspect.getdoc(function)
    assert list_entries(docstring, "Args") == list_parameters(function), function
    returns_none = inspect.signature(function).return_annotation is None
    assert returns_none or "Returns:" in docstring or docstring.startswith("Return "), function


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_documents_arguments_and_result(name):
    public = PUBLIC_OBJECTS[name]
    if not inspect.isclass(public):
        if callable(public):
            assert_function_is_documented(public)
        return
    docstring = inspect.getdoc(public)
    if dataclasses.is_dataclass(public) or issubclass(public, tuple):
        attributes = (list_entries(inspect.getdoc(base) or "", "Attributes") for base in public.__mro__)
        assert list_parameters(public) <= set().union(*attributes)
    elif "__init__" in vars(public) and not issubclass(public, int):
        assert list_entries(docstring, "Args") == list_parameters(public)
    for method in list_methods(public).values():
        assert_function_is_documented(method)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = PUBLIC_OBJECTS[name]
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)

    def run_example(documented):
        return runner.run(doctest.DocTestParser().get_doctest(inspect.getdoc(documented), {}, name, None, 0))

    assert run_example(public).attempted
    for method in list_methods(public).values() if inspect.isclass(public) else ():
        run_example(method)
    assert runner.failures == 0
