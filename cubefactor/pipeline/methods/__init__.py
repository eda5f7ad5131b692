"""The NMF methods. Each says how one round moves the coefficients and the basis; the loop does the rest."""
