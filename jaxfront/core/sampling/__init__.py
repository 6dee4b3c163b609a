"""Monte Carlo for least squares: drawing the moments of replicates, and scoring their paths."""
