//! One-dimensional bases, functional tensor trains and cross approximation.

mod basis;
mod conditional;
mod cross;
mod element;
mod function;
mod grid;
mod interface;
mod interval;
mod rosenblatt;
mod roster;
mod rounding;
mod skeleton;
mod slopes;
mod stages;
#[cfg(test)]
mod tests;
mod train;
mod train_cross;

pub use basis::{Basis, Family};
pub(crate) use cross::{Cross, Growth, Values};
pub(crate) use function::{Domain, FunctionTrain};
use grid::Grid;
pub(crate) use rosenblatt::{Flow, LogProduct, Rosenblatt};
pub(crate) use train::TensorTrain;
pub(crate) use train_cross::TrainCross;
