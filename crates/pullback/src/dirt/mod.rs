//! Building a map for a target.
