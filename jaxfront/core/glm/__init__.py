"""Generalized linear models under any `Loss`: the path, its solver, and the replicates of a simulation."""
