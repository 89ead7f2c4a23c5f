//! What each of the protocol's endpoints answers.

use pullback::model::graph::Piece;
use pullback::{Error, Model};
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::Request;
use crate::wire::{cut, vector, vectors};

const POSTS: [&str; 7] = [
    "ModelInfo",
    "InputSizes",
    "OutputSizes",
    "Evaluate",
    "Gradient",
    "ApplyJacobian",
    "ApplyHessian",
];

/// An error in the protocol's form.
pub struct Refusal {
    pub status: u16,
    pub kind: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn json(&self) -> String {
        json!({"error": {"type": self.kind, "message": self.message}}).to_string()
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self { status: 503, kind: "Unavailable", message: message.into() }
    }

    fn invalid(message: String) -> Self {
        Self { status: 400, kind: "InvalidInput", message }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Model { source, .. } => {
                Self { status: 500, kind: "InvalidOutput", message: source.to_string() }
            }
            // No fault of the point, so a client must not take it for one.
            _ => Self { status: 502, kind: "InvalidOutput", message: error.to_string() },
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Query {
    name: String,
    config: Option<Value>,
    input: Option<Vec<Vec<f64>>>,
    out_wrt: Option<usize>,
    in_wrt: Option<usize>,
    in_wrt1: Option<usize>,
    in_wrt2: Option<usize>,
    sens: Option<Vec<f64>>,
    vec: Option<Vec<f64>>,
}

/// The body of the reply. `turn` waits until a model may be called, for as long as its guard lives.
pub fn answer<Turn>(
    models: &[(String, Piece)],
    request: &Request,
    turn: impl FnOnce() -> Result<Turn, Refusal>,
) -> Result<String, Refusal> {
    let (endpoint, names) = (request.path.trim_matches('/'), models.iter().map(|model| &model.0));
    let names: Vec<&String> = names.collect();
    let unsupported = |status, message| Refusal { status, kind: "UnsupportedFeature", message };
    match (request.method.as_str(), endpoint == "Info", POSTS.contains(&endpoint)) {
        ("GET", true, _) => return Ok(json!({"protocolVersion": 1.0, "models": names}).to_string()),
        ("POST", _, true) => {}
        (_, false, false) => return Err(unsupported(404, format!("there is no /{endpoint}"))),
        (method, ..) => return Err(unsupported(405, format!("/{endpoint} takes no {method}"))),
    }
    let query: Query = serde_json::from_slice(&request.body)
        .map_err(|error| Refusal::invalid(format!("the request cannot be read: {error}")))?;
    let Some((name, piece)) = models.iter().find(|model| model.0 == query.name) else {
        let message = format!("there is no model {:?}; the models are {names:?}", query.name);
        return Err(Refusal { status: 400, kind: "ModelNotFound", message });
    };
    // Ignoring it would give the answer to another question, such as that for another level.
    if query.config.as_ref().is_some_and(|config| ![json!({}), json!([])].contains(config)) {
        return Err(Refusal::invalid(format!("the model {name:?} takes no config")));
    }
    let support = json!({
        "Evaluate": true,
        "Gradient": piece.has_gradient(),
        "ApplyJacobian": piece.has_gradient(),
        "ApplyHessian": piece.has_hessian(),
    });
    Ok(match endpoint {
        "ModelInfo" => json!({"support": support}).to_string(),
        "InputSizes" => json!({"inputSizes": piece.input_sizes()}).to_string(),
        "OutputSizes" => json!({"outputSizes": piece.output_sizes()}).to_string(),
        _ if support[endpoint] == false => {
            return Err(unsupported(
                400,
                format!("the model {name:?} does not support {endpoint}"),
            ));
        }
        _ => {
            let _turn = turn()?;
            format!(r#"{{"output":{}}}"#, output(piece, endpoint, &query)?)
        }
    })
}

fn output(piece: &Piece, endpoint: &str, query: &Query) -> Result<String, Refusal> {
    let (inputs, outputs) = (piece.input_sizes(), piece.output_sizes());
    let given = query.input.as_deref().unwrap_or_default();
    let found: Vec<usize> = given.iter().map(Vec::len).collect();
    if found != inputs {
        return Err(Refusal::invalid(format!("input must have sizes {inputs:?}, not {found:?}")));
    }
    let x = given.concat();
    let sensitivity = || padded(("sens", &query.sens), ("outWrt", query.out_wrt), outputs);
    let (values, sizes, block) = match endpoint {
        "Evaluate" => return Ok(vectors(&piece.evaluate(&x)?, outputs)),
        "Gradient" => {
            let block = index(("inWrt", query.in_wrt), inputs)?;
            (piece.gradient(&x, &sensitivity()?)?, inputs, block)
        }
        "ApplyJacobian" => {
            let block = index(("outWrt", query.out_wrt), outputs)?;
            let direction = padded(("vec", &query.vec), ("inWrt", query.in_wrt), inputs)?;
            (piece.apply_jacobian(&x, &direction)?, outputs, block)
        }
        _ => {
            let block = index(("inWrt1", query.in_wrt1), inputs)?;
            let direction = padded(("vec", &query.vec), ("inWrt2", query.in_wrt2), inputs)?;
            (piece.apply_hessian(&x, &direction, &sensitivity()?)?, inputs, block)
        }
    };
    Ok(vector(cut(&values, sizes)[block]))
}

fn index((name, given): (&str, Option<usize>), sizes: &[usize]) -> Result<usize, Refusal> {
    let refusal = || Refusal::invalid(format!("{name} must be an index below {}", sizes.len()));
    given.filter(|&at| at < sizes.len()).ok_or_else(refusal)
}

/// `values` as one block of a flat vector that is zero elsewhere.
fn padded(
    (name, values): (&str, &Option<Vec<f64>>),
    block: (&str, Option<usize>),
    sizes: &[usize],
) -> Result<Vec<f64>, Refusal> {
    let (block, values) = (index(block, sizes)?, values.as_deref().unwrap_or_default());
    let (size, found) = (sizes[block], values.len());
    if found != size {
        return Err(Refusal::invalid(format!("{name} must hold {size} numbers, not {found}")));
    }
    let mut flat = vec![0.0; sizes.iter().sum()];
    flat[sizes[..block].iter().sum()..][..size].copy_from_slice(values);
    Ok(flat)
}
