"""Linear algebra on small matrices, vectorized over replicates on the last axis."""
