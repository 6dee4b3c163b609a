import pickle

from jaxfront.data.errors import InputError, Parameter


def make_error():
    remedies = [("drop the group",), ("pass ", Parameter("loo", False)), ("pass ", Parameter("ties", "keep"))]
    return InputError(Parameter("X", column="'loo'"), " conflicts with ", Parameter("y"), ".", remedies=remedies)


def test_message_uses_python_names_and_survives_pickling():
    expected = """Column 'loo' of X conflicts with y. Drop the group, or pass loo=False, or pass ties="keep"."""
    assert str(make_error()) == expected
    assert pickle.loads(pickle.dumps(make_error())).format_message(str) == expected


def test_other_interface_renames_parameters_and_omits_remedies_that_it_lacks():
    flags = {"y": "--target", "ties": "--ties"}
    message = make_error().format_message(lambda parameter: flags.get(parameter.name))
    assert message == "Column 'loo' of X conflicts with --target. Drop the group, or pass --ties."
