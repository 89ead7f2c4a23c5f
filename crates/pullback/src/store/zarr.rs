//! The metadata of Zarr format 2, in ArviZ's layout, derived from the manifest.
//!
//! The consolidated copy, which xarray reads by default, is one file and so is never half updated.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use serde_json::{Value, json};

use super::directory::{Directory, PRIVATE};
use super::manifest::{FORMAT, Manifest};
use super::table::{CHUNK_COLUMNS, Table};
use super::variables::variables;

/// The files that describe a store.
pub struct Metadata {
    documents: BTreeMap<String, Value>,
    /// The chunk files of the coordinates, with the first index and the number of indices in each.
    indices: Vec<(String, usize, usize)>,
}

impl Metadata {
    pub fn of(manifest: &Manifest) -> Self {
        let mut this = Self { documents: BTreeMap::new(), indices: Vec::new() };
        let settings: BTreeMap<_, _> = manifest.settings.values().iter().cloned().collect();
        let attributes = json!({
            "inference_library": "pullback",
            "inference_library_version": manifest.version,
            "store_format": FORMAT,
            "method": manifest.settings.method(),
            // As text, since netCDF holds neither all 64-bit integers nor nested attributes.
            "seed": manifest.seed.to_string(),
            "settings": json!(settings).to_string(),
            "finished": u8::from(manifest.snapshot.is_finished),
        });
        this.add_group("", attributes);
        manifest.snapshot.tables.iter().for_each(|table| this.add_table(table));
        let consolidated = json!({ "zarr_consolidated_format": 1, "metadata": this.documents });
        this.add_array(PRIVATE, "<f8", &[], json!({}));
        this.documents.insert(".zmetadata".into(), consolidated);
        this
    }

    fn add_group(&mut self, prefix: &str, attributes: Value) {
        self.documents.insert(format!("{prefix}.zgroup"), json!({ "zarr_format": 2 }));
        self.documents.insert(format!("{prefix}.zattrs"), attributes);
    }

    /// Each axis is a name, a length and the length of a chunk.
    fn add_array(&mut self, path: &str, kind: &str, axes: &[Axis], mut attributes: Value) {
        let array = json!({
            "zarr_format": 2,
            "shape": axes.iter().map(|axis| axis.1).collect::<Value>(),
            "chunks": axes.iter().map(|axis| axis.2).collect::<Value>(),
            "dtype": kind,
            // With a fill value, xarray would read every index 0 as missing.
            "fill_value": (kind == "<f8").then_some("NaN"),
            "order": "C",
            "compressor": null,
            "filters": null,
        });
        attributes["_ARRAY_DIMENSIONS"] = axes.iter().map(|axis| axis.0).collect();
        self.documents.insert(format!("{path}/.zarray"), array);
        self.documents.insert(format!("{path}/.zattrs"), attributes);
    }

    fn add_coordinate(&mut self, group: &str, axis @ (name, len, chunk): Axis) {
        self.add_array(&format!("{group}/{name}"), "<i8", &[axis], json!({}));
        let chunks =
            (0..len.div_ceil(chunk)).map(|at| (format!("{group}/{name}/{at}"), at * chunk, chunk));
        self.indices.extend(chunks);
    }

    fn add_table(&mut self, table: &Table) {
        let group = &table.group;
        self.add_group(&format!("{group}/"), json!({ "inference_library": "pullback" }));
        let axes = [("chain", table.chains, table.chains), ("draw", table.rows, table.chunk_rows)];
        axes.iter().for_each(|&axis| self.add_coordinate(group, axis));
        for variable in variables(&table.names) {
            let (mut axes, own, len) = (axes.to_vec(), variable.axis(), variable.columns.len());
            if variable.is_vector {
                self.add_coordinate(group, (&own, len, len));
                axes.push((&own, len, len.min(CHUNK_COLUMNS)));
            }
            let attributes = json!({ "long_name": variable.name });
            self.add_array(&format!("{group}/{}", variable.key), "<f8", &axes, attributes);
        }
    }

    /// The files that are missing or out of date, the consolidated one last. Of the arrays' own
    /// files, only the missing ones are listed unless `is_thorough`.
    pub fn stale(&self, directory: &Directory, is_thorough: bool) -> Vec<(PathBuf, Vec<u8>)> {
        let mut stale = Vec::new();
        for (name, first, len) in &self.indices {
            let path = directory.root.join(name);
            if !fs::metadata(&path).is_ok_and(|file| file.len() == 8 * *len as u64) {
                let indices = (*first as u64..).take(*len).flat_map(u64::to_le_bytes);
                stale.push((path, indices.collect()));
            }
        }
        let (last, others): (Vec<_>, Vec<_>) =
            self.documents.iter().partition(|(name, _)| *name == ".zmetadata");
        for (name, document) in others.into_iter().chain(last) {
            let path = directory.root.join(name);
            if is_thorough || name == ".zmetadata" || !path.exists() {
                let text = document.to_string().into_bytes();
                if !fs::read(&path).is_ok_and(|found| found == text) {
                    stale.push((path, text));
                }
            }
        }
        stale
    }

    /// Brings the files up to date. Only the lock's holder may.
    pub fn write(&self, directory: &Directory, is_thorough: bool) -> io::Result<()> {
        self.stale(directory, is_thorough).into_iter().try_for_each(|(path, bytes)| {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            directory.replace(&path, &[&bytes], false)
        })
    }
}

type Axis<'a> = (&'a str, usize, usize);
