"""The mathematics that runs on NumPy and JAX arrays alike.

The core wraps it in `jit` and adds derivatives. The top level calls it on NumPy arrays, so that a frontier of two
groups neither compiles anything nor waits for JAX to be imported.
"""
