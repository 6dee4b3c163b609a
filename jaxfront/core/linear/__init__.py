"""One linear model for several groups: moments, paths, and the fairest and minimax models."""
