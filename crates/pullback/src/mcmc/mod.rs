//! Markov chain Monte Carlo: proposals, kernels and the chain driver.
