"""Benchmarks and statistical studies. Run `python -m bench --help`."""
