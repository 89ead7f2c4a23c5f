//! The manual's pages as doc tests. They have a crate of their own, so that the examples see only
//! what a user's crate does, and no published crate needs a file outside its folder.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/architecture.md")]
mod architecture {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tutorial.md")]
mod tutorial {}
