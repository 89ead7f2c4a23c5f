//! Draws as the chunks of a Zarr group. Rows are only ever added, and each column has a checksum.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::variables::{Variable, variables};
use crate::estimate::Draws;
use crate::math::column::vectorised;
use crate::run::{Monitor, Result, check_room, zeros};

/// The most columns in one chunk.
pub const CHUNK_COLUMNS: usize = 32;
/// A chunk holds at most this many numbers, 2 MB, unless one row of each chain is more.
const CHUNK_NUMBERS: usize = 1 << 18;
/// Even a short run gets chunks of this many rows, since it may be extended.
const FEWEST_CHUNK_ROWS: usize = 256;
/// Columns are read in blocks of at most this many numbers, 32 MB, or else one by one.
const BLOCK_NUMBERS: usize = 1 << 22;
/// Short rows join a checksum several at a time, so that the loop has about this many lanes.
const TILE: usize = 128;

/// What the manifest knows of a group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub group: String,
    pub names: Vec<String>,
    pub chains: usize,
    /// The draws of each chain.
    pub rows: usize,
    pub chunk_rows: usize,
    sums: Vec<u64>,
}

/// Some rows of one chunk file, which has the shape (chains, `chunk_rows`, `width`).
struct Piece {
    path: PathBuf,
    rows: Range<usize>,
    /// The table's columns in it. The last chunk of a vector may have room for more.
    columns: Range<usize>,
    width: usize,
}

impl Table {
    /// An empty table, with chunks to suit about `expected_rows`.
    pub fn new(group: &str, names: &[String], chains: usize, expected_rows: usize) -> Self {
        let most = (CHUNK_NUMBERS / chains / names.len().clamp(1, CHUNK_COLUMNS)).max(1);
        let chunk_rows = most.min(expected_rows.max(FEWEST_CHUNK_ROWS));
        let sums = vec![0; names.len()];
        Self { group: group.into(), names: names.into(), chains, rows: 0, chunk_rows, sums }
    }

    /// Forgets all rows.
    pub fn clear(&mut self) {
        self.rows = 0;
        self.sums.fill(0);
    }

    /// Writes `count` more rows, which `of_chain` gives for each chain, and notes the files touched.
    pub(super) fn append<'v>(
        &mut self,
        directory: &Directory,
        count: usize,
        of_chain: &dyn Fn(usize) -> &'v [f64],
        touched: &mut BTreeSet<PathBuf>,
    ) -> io::Result<()> {
        let (dim, mut sums, mut bytes) = (self.names.len(), self.sums.clone(), Vec::new());
        for piece in self.pieces(directory, self.rows..self.rows + count, 0..dim) {
            let is_new = piece.rows.start.is_multiple_of(self.chunk_rows);
            if let Some(parent) = piece.path.parent().filter(|_| is_new) {
                fs::create_dir_all(parent)?;
                touched.extend(parent.ancestors().take(3).map(PathBuf::from));
            }
            let mut file =
                File::options().write(true).create(is_new).truncate(false).open(&piece.path)?;
            if is_new {
                file.set_len(self.offset(&piece, self.chains, 0))?;
            }
            bytes.clear();
            bytes.resize(piece.rows.len() * piece.width, [0; 8]);
            for chain in 0..self.chains {
                let first = (piece.rows.start - self.rows) * dim + piece.columns.start;
                copy_block(
                    (&of_chain(chain)[first..], dim),
                    (&mut bytes, piece.width),
                    [piece.rows.len(), piece.columns.len()],
                    f64::to_le_bytes,
                );
                file.seek(SeekFrom::Start(self.offset(&piece, chain, piece.rows.start)))?;
                file.write_all(bytes.as_flattened())?;
            }
            touched.insert(piece.path);
        }
        for chain in 0..self.chains {
            self.add_checksums(&mut sums, (chain, self.rows), &of_chain(chain)[..count * dim]);
        }
        (self.rows, self.sums) = (self.rows + count, sums);
        Ok(())
    }

    /// Whole columns, held against their checksums.
    pub(super) fn columns(&self, directory: &Directory, columns: Range<usize>) -> Result<Draws> {
        let values = self.read(directory, 0..self.chains, 0..self.rows, columns.clone())?;
        let mut sums = vec![0u64; columns.len()];
        for (chain, rows) in values.chunks((self.rows * columns.len()).max(1)).enumerate() {
            self.add_checksums(&mut sums, (chain, 0), rows);
        }
        if let Some((at, _)) = columns.clone().zip(sums).find(|(at, sum)| self.sums[*at] != *sum) {
            let (group, name) = (&self.group, &self.names[at]);
            return Err(directory.damaged(format!("the draws of {name} in {group} were altered")));
        }
        Ok(Draws::from_run(values, self.chains, columns.len(), Some(&self.names[columns])))
    }

    /// Refuses a table of which a block of columns cannot be diagnosed in memory.
    pub(crate) fn check_room(&self) -> Result<()> {
        let block = BLOCK_NUMBERS
            .min(self.names.len() * self.chains * self.rows)
            .max(self.chains * self.rows);
        let work = Draws::diagnostics_room(self.chains, self.rows, self.names.len());
        check_room("the summary of the stored draws", block as f64 + work)
    }

    /// Gives `work` all columns, a few at a time.
    pub(super) fn for_each_block(
        &self,
        directory: &Directory,
        monitor: &dyn Monitor,
        work: &mut dyn FnMut(Draws),
    ) -> Result<()> {
        let fitting = (BLOCK_NUMBERS / (self.chains * self.rows).max(1)).max(1);
        let (width, dim) = (1 << fitting.ilog2(), self.names.len());
        for start in (0..dim).step_by(width) {
            work(self.columns(directory, start..dim.min(start + width))?);
            monitor.check()?;
        }
        Ok(())
    }

    /// Numbers in the order (chain, row, column), unchecked.
    pub(super) fn read(
        &self,
        directory: &Directory,
        chains: Range<usize>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<Vec<f64>> {
        let mut values = zeros("store", &[chains.len(), rows.len(), columns.len()])?;
        let mut bytes = Vec::new();
        for piece in self.pieces(directory, rows.clone(), columns.clone()) {
            let failed = |error: io::Error| match error.kind() {
                ErrorKind::NotFound | ErrorKind::UnexpectedEof => {
                    directory.damaged(format!("{} is missing or cut short", piece.path.display()))
                }
                _ => directory.failure(error),
            };
            let mut file = File::open(&piece.path).map_err(failed)?;
            if file.metadata().map_err(failed)?.len() != self.offset(&piece, self.chains, 0) {
                return Err(failed(ErrorKind::UnexpectedEof.into()));
            }
            let wanted = piece.columns.start.max(columns.start)..piece.columns.end.min(columns.end);
            bytes.resize(piece.rows.len() * piece.width, [0; 8]);
            for (at, chain) in chains.clone().enumerate() {
                file.seek(SeekFrom::Start(self.offset(&piece, chain, piece.rows.start)))
                    .and_then(|_| file.read_exact(bytes.as_flattened_mut()))
                    .map_err(failed)?;
                let first = at * rows.len() + piece.rows.start - rows.start;
                copy_block(
                    (&bytes[wanted.start - piece.columns.start..], piece.width),
                    (
                        &mut values[first * columns.len() + wanted.start - columns.start..],
                        columns.len(),
                    ),
                    [piece.rows.len(), wanted.len()],
                    f64::from_le_bytes,
                );
            }
        }
        Ok(values)
    }

    fn pieces(
        &self,
        directory: &Directory,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Vec<Piece> {
        let (mut pieces, len) = (Vec::new(), self.chunk_rows);
        for Variable { key, columns: own, is_vector, .. } in variables(&self.names) {
            let width = own.len().min(CHUNK_COLUMNS);
            for (across, start) in own.clone().step_by(width).enumerate() {
                let end = own.end.min(start + width);
                if rows.is_empty() || end <= columns.start || columns.end <= start {
                    continue;
                }
                for down in rows.start / len..rows.end.div_ceil(len) {
                    let name = match is_vector {
                        true => format!("0.{down}.{across}"),
                        false => format!("0.{down}"),
                    };
                    pieces.push(Piece {
                        path: directory.root.join(&self.group).join(&key).join(name),
                        rows: rows.start.max(down * len)..rows.end.min((down + 1) * len),
                        columns: start..end,
                        width,
                    });
                }
            }
        }
        // Rows are then done with while they are still in the cache.
        pieces.sort_by_key(|piece| piece.rows.start);
        pieces
    }

    fn offset(&self, piece: &Piece, chain: usize, row: usize) -> u64 {
        8 * ((chain * self.chunk_rows + row % self.chunk_rows) * piece.width) as u64
    }

    /// Adds whole rows of one chain, from row `first` on, to the checksums of their columns.
    fn add_checksums(&self, sums: &mut [u64], (chain, first): (usize, usize), rows: &[f64]) {
        const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;
        let (width, tile_rows) = (sums.len(), TILE.div_ceil(sums.len()));
        let place = |row: usize| ((row * self.chains + chain + 1) as u64).wrapping_mul(SPREAD);
        let step = place(tile_rows).wrapping_sub(place(0));
        let mut lanes = vec![0u64; tile_rows * width];
        let places: Vec<u64> = (0..lanes.len()).map(|at| place(first + at / width)).collect();
        vectorised(
            #[inline(always)]
            || {
                for (number, tile) in (0u64..).zip(rows.chunks(lanes.len())) {
                    let shift = number.wrapping_mul(step);
                    for ((sum, &x), place) in lanes.iter_mut().zip(tile).zip(&places) {
                        *sum = sum.wrapping_add(mix(x, place.wrapping_add(shift)));
                    }
                }
            },
        );
        for row in lanes.chunks_exact(width) {
            sums.iter_mut().zip(row).for_each(|(sum, part)| *sum = sum.wrapping_add(*part));
        }
    }
}

/// Converts a block of `rows` by `width` between two arrays, each given with the stride of its rows.
#[inline(always)]
fn copy_block<A: Copy, B>(
    (source, source_stride): (&[A], usize),
    (target, target_stride): (&mut [B], usize),
    [rows, width]: [usize; 2],
    convert: impl Fn(A) -> B,
) {
    // A named parameter has a file to itself, so this is the usual case.
    if width == 1 {
        for row in 0..rows {
            target[row * target_stride] = convert(source[row * source_stride]);
        }
        return;
    }
    for (source, target) in
        source.chunks(source_stride).zip(target.chunks_mut(target_stride)).take(rows)
    {
        target.iter_mut().zip(&source[..width]).for_each(|(to, &from)| *to = convert(from));
    }
}

/// A term of a column's checksum. It is one-to-one in the value, so one changed value always shows,
/// and the sum does not depend on how many rows were written at a time.
#[inline(always)]
fn mix(value: f64, place: u64) -> u64 {
    let bits = value.to_bits() ^ place;
    let bits = (bits ^ (bits >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    bits ^ (bits >> 32)
}
