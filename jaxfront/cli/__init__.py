"""The command line. Each command has a module that parses its flags, calls the library and prints the result.

Modules import NumPy, JAX and the rest of the library inside functions, so that `--help` is quick. A command's
docstring is its help text.
"""
