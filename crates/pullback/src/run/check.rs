//! Checks of arguments that many modules share. Each refuses its value as the argument `name`.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::{Error, Result};

pub fn within<T: PartialOrd + Display>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    let (least, most) = range.into_inner();
    Err(Error::invalid(name, format!("must be from {least} to {most}, not {value}")))
}

pub fn at_least_one(name: &str, count: usize) -> Result<usize> {
    if count > 0 {
        return Ok(count);
    }
    Err(Error::invalid(name, "must be at least 1"))
}

pub fn positive(name: &str, value: f64) -> Result<f64> {
    if value > 0.0 && value.is_finite() {
        return Ok(value);
    }
    Err(Error::invalid(name, format!("must be positive and finite, not {value}")))
}

/// Refuses 0 and 1 too.
pub fn between_0_and_1(name: &str, value: f64) -> Result<f64> {
    if value > 0.0 && value < 1.0 {
        return Ok(value);
    }
    Err(Error::invalid(name, format!("must be between 0 and 1, not {value}")))
}

pub fn finite(name: &str, value: f64) -> Result<f64> {
    if value.is_finite() {
        return Ok(value);
    }
    Err(Error::invalid(name, format!("must be finite, not {value}")))
}

pub fn all_finite<'a>(name: &str, values: impl IntoIterator<Item = &'a f64>) -> Result<()> {
    match values.into_iter().find(|value| !value.is_finite()) {
        Some(value) => Err(Error::invalid(name, format!("must be finite, but holds {value}"))),
        None => Ok(()),
    }
}

pub fn len(name: &str, values: &[f64], len: usize) -> Result<()> {
    if values.len() == len {
        return Ok(());
    }
    Err(Error::invalid(name, format!("must hold {len} numbers, not {}", values.len())))
}

/// Refuses levels that have no quantile.
pub fn levels(name: &str, levels: &[f64]) -> Result<()> {
    levels.iter().try_for_each(|&level| within(name, level, 0.0..=1.0).map(drop))
}
