//! Cheap approximations of a target: its modes and their Laplace fits.
