//! A piece's functions of flat vectors, as the protocol's requests for one block at a time.

use pullback::{Error, Result};
use serde_json::Value;

use super::fleet::{Fault, Fleet};
use crate::wire::{self, cut, vector, vectors};

pub struct Remote {
    pub fleet: Fleet,
    /// The members `name` and `config`, which begin every request.
    pub subject: String,
    /// As the server states them, zeros included.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub allow_nan: bool,
}

impl Remote {
    pub fn evaluate(&self, x: &[f64]) -> Result<Vec<f64>> {
        let request = self.request("Evaluate", x, "")?;
        self.fleet.call(request, self.outputs.iter().sum(), |reply| {
            let lists = reply["output"].as_array().ok_or_else(|| unreadable(reply))?;
            let lists: Option<Vec<_>> = lists.iter().map(wire::numbers).collect();
            self.checked(lists.ok_or_else(|| unreadable(reply))?, &self.outputs)
        })
    }

    pub fn gradient(&self, x: &[f64], sensitivity: &[f64]) -> Result<Vec<f64>> {
        let terms = blocks(sensitivity, &self.outputs, "outWrt", "sens")?;
        self.sums("Gradient", x, (&self.inputs, "inWrt"), &terms)
    }

    pub fn apply_jacobian(&self, x: &[f64], direction: &[f64]) -> Result<Vec<f64>> {
        let terms = blocks(direction, &self.inputs, "inWrt", "vec")?;
        self.sums("ApplyJacobian", x, (&self.outputs, "outWrt"), &terms)
    }

    pub fn apply_hessian(&self, x: &[f64], direction: &[f64], weights: &[f64]) -> Result<Vec<f64>> {
        let directions = blocks(direction, &self.inputs, "inWrt2", "vec")?;
        let terms: Vec<String> = (blocks(weights, &self.outputs, "outWrt", "sens")?.iter())
            .flat_map(|weights| directions.iter().map(move |direction| weights.clone() + direction))
            .collect();
        self.sums("ApplyHessian", x, (&self.inputs, "inWrt1"), &terms)
    }

    /// For each block of the result, the sum of the replies to all `terms`.
    fn sums(
        &self,
        endpoint: &str,
        x: &[f64],
        (sizes, index_name): (&[usize], &str),
        terms: &[String],
    ) -> Result<Vec<f64>> {
        let mut result = Vec::new();
        for (block, &size) in sizes.iter().enumerate().filter(|(_, size)| **size > 0) {
            let mut sum = pullback::run::zeros("outputs", &[size])?;
            for term in terms {
                let request =
                    self.request(endpoint, x, &format!(r#","{index_name}":{block}{term}"#));
                let part = self.fleet.call(request?, size, |reply| {
                    let list = wire::numbers(&reply["output"]).ok_or_else(|| unreadable(reply))?;
                    self.checked(vec![list], &[size])
                })?;
                sum.iter_mut().zip(part).for_each(|(sum, part)| *sum += part);
            }
            result.append(&mut sum);
        }
        Ok(result)
    }

    fn request<'e>(&self, endpoint: &'e str, x: &[f64], more: &str) -> Result<(&'e str, String)> {
        let input = vectors(finite(x)?, &self.inputs);
        Ok((endpoint, format!(r#"{{{},"input":{input}{more}}}"#, self.subject)))
    }

    fn checked(&self, lists: Vec<Vec<f64>>, sizes: &[usize]) -> Result<Vec<f64>, Fault> {
        let (found, values) = (lists.iter().map(Vec::len).collect::<Vec<_>>(), lists.concat());
        if found != sizes {
            return Err(Fault::Refused(format!("returned sizes {found:?} in place of {sizes:?}")));
        }
        if !self.allow_nan && values.iter().any(|value| value.is_nan()) {
            return Err(Fault::Model("answered with status 200, but with NaN or null".into()));
        }
        Ok(values)
    }
}

/// The members of a request for each block of `values` that is not zero.
fn blocks(values: &[f64], sizes: &[usize], index_name: &str, name: &str) -> Result<Vec<String>> {
    let blocks = cut(finite(values)?, sizes).into_iter().enumerate();
    Ok(blocks
        .filter(|(_, block)| block.iter().any(|&value| value != 0.0))
        .map(|(at, block)| format!(r#","{index_name}":{at},"{name}":{}"#, vector(block)))
        .collect())
}

fn finite(values: &[f64]) -> Result<&[f64]> {
    match values.iter().find(|value| !value.is_finite()) {
        Some(value) => Err(Error::model(format!("UM-Bridge cannot send {value}"))),
        None => Ok(values),
    }
}

fn unreadable(reply: &Value) -> Fault {
    let reply = wire::excerpt(&reply.to_string());
    Fault::Refused(format!("did not answer with an output of numbers: {reply}"))
}
