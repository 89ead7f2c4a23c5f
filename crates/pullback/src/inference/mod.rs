//! Exact inference through a map.
