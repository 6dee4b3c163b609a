"""Exact least squares and ridge regression. Passes over the rows run in NumPy, and leave small summaries.

*Raw* rows are (1, x, y) in the user's units. *Working* rows (z, t) are those in a well-conditioned `Basis`, and
*working coefficients* predict t from z. *Coordinates* are z in the basis of a grid's `Systems`.
"""
