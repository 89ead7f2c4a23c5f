//! One-dimensional bases, functional tensor trains and cross approximation.
