//! One-dimensional bases, functional tensor trains and cross approximation.

mod basis;
mod conditional;
mod cross;
mod element;
mod grid;
mod rosenblatt;
mod roster;
mod stages;
#[cfg(test)]
mod tests;
mod train;

pub use basis::Basis;
pub(crate) use cross::{Cross, Growth};
pub(crate) use grid::Grid;
pub(crate) use rosenblatt::{Flow, LogProduct, Rosenblatt};
pub(crate) use train::TensorTrain;
