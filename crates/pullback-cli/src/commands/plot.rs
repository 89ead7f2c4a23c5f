//! `pullback plot`.

use std::path::Path;

use pullback::store::StoredRun;
use pullback::{Error, Result};

use super::{posterior, suffixed};
use crate::plot::{Column, corner, trace};
use crate::text::{quoted, suggestion};
use crate::{output, signals};

const SHOWN_BY_DEFAULT: usize = 8;
const MOST_SHOWN: usize = 24;

pub fn plot(run: &StoredRun, stem: &Path, wanted: &[&str], force: bool) -> Result<()> {
    let draws = posterior(run)?;
    let names: Vec<&str> = draws.names().iter().map(String::as_str).collect();
    let place = |name: &&str| {
        names.iter().position(|known| known == name).ok_or_else(|| {
            let reason =
                format!("{} is not in the run; {}", quoted(name), suggestion(name, &names));
            Error::invalid("--parameter", reason)
        })
    };
    let places: Vec<usize> = match wanted.len() {
        0 => (0..names.len().min(SHOWN_BY_DEFAULT)).collect(),
        1..=MOST_SHOWN => wanted.iter().map(place).collect::<Result<_>>()?,
        _ => return Err(Error::invalid("--parameter", format!("takes at most {MOST_SHOWN}"))),
    };
    if wanted.is_empty() && names.len() > places.len() {
        let (shown, all) = (places.len(), names.len());
        output::note(format!("showing {shown} of {all} parameters; choose with --parameter"));
    }
    let files = ["-corner.svg", "-trace.svg"].map(|suffix| suffixed(stem, suffix));
    files.iter().try_for_each(|file| output::check_free(file, force))?;
    let column = |at: usize| {
        signals::check()?;
        Ok(Column { name: names[at].into(), values: draws.columns(at..at + 1)?.column(0) })
    };
    let columns = places.into_iter().map(column).collect::<Result<Vec<_>>>()?;
    output::write(&files[0], force, corner(&columns))?;
    output::write(&files[1], force, trace(&columns, draws.chains()))
}
