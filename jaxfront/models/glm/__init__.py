"""Generalized linear models: the path of any smooth, convex `Loss`, at about the cost of one fit.

Shapes: K groups, L points, p working coefficients and n rows of a block.
"""
