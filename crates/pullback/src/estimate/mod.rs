//! Estimators and diagnostics for draws.
