//! The file of evaluations: blocks of records, each block with its length and checksum.
//!
//! A record is a 128-bit digest of what was asked, a byte of flags, a count and that many numbers.
//! A block that a kill cut short is dropped.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};

use xxhash_rust::xxh3::xxh3_64;

use super::directory::{Directory, JOURNAL};
use crate::run::{Result, reserve};

const BLOCK_HEAD: usize = 16;
const RECORD_HEAD: usize = 21;
/// Every evaluation that the run asked for before this record's batch is in the journal.
const SETTLES: u8 = 1;
/// A replay need not use it: it is the failure of a whole batch, which workers would have split.
const OPTIONAL: u8 = 2;

/// An evaluation by an earlier process. One without numbers is a rejected failure.
struct Entry {
    key: u128,
    first: f64,
    offset: u64,
    len: u32,
    is_used: bool,
    /// Whether a faithful replay uses it before it needs a new evaluation.
    is_settled: bool,
}

pub struct Journal {
    directory: Directory,
    file: Option<File>,
    /// The bytes of the whole blocks in the file.
    len: u64,
    /// Whether the file is known to end there.
    is_trimmed: bool,
    block: Vec<u8>,
    /// Sorted by key, and then in the order written.
    entries: Vec<Entry>,
    unused: usize,
    unused_settled: usize,
    settles: bool,
    /// The records read and added.
    pub count: u64,
}

impl Journal {
    /// Reads the journal, of which `known_len` bytes must be whole. It changes nothing on disk.
    pub fn open(directory: &Directory, known_len: u64) -> Result<Self> {
        let mut this = Self {
            directory: directory.clone(),
            file: None,
            len: 0,
            is_trimmed: false,
            block: vec![0; BLOCK_HEAD],
            entries: Vec::new(),
            unused: 0,
            unused_settled: 0,
            settles: false,
            count: 0,
        };
        match File::open(directory.private(JOURNAL)).and_then(|file| this.read_blocks(file)) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(directory.failure(error));
            }
            _ if this.len < known_len => {
                return Err(directory.damaged("its journal is cut short or altered"));
            }
            _ => {}
        }
        (this.unused, this.count) = (this.entries.len(), this.entries.len() as u64);
        this.unused_settled = this.entries.iter().filter(|entry| entry.is_settled).count();
        this.entries.sort_unstable_by_key(|entry| (entry.key, entry.offset));
        Ok(this)
    }

    fn read_blocks(&mut self, file: File) -> io::Result<()> {
        let (total, mut reader, mut block) =
            (file.metadata()?.len(), BufReader::new(file), Vec::new());
        let mut settled = 0;
        while let Some(room) = (total - self.len).checked_sub(BLOCK_HEAD as u64) {
            let mut head = [[0; 8]; 2];
            reader.read_exact(head.as_flattened_mut())?;
            let [len, sum] = head.map(u64::from_le_bytes);
            if len > room {
                break;
            }
            block.clear();
            reserve("the journal", &mut block, len as usize).map_err(io::Error::other)?;
            block.resize(len as usize, 0);
            reader.read_exact(&mut block)?;
            if xxh3_64(&block) != sum {
                break;
            }
            self.len += BLOCK_HEAD as u64 + len;
            let mut rest = &block[..];
            while let Some((key, flags, numbers)) = split_record(&mut rest) {
                let offset = self.len - (rest.len() + numbers.len()) as u64;
                if flags & SETTLES != 0 {
                    settled = self.entries.len();
                }
                let first = numbers.first_chunk().map_or(0.0, |bytes| f64::from_le_bytes(*bytes));
                let len = (numbers.len() / 8) as u32;
                let is_settled = flags & OPTIONAL == 0;
                reserve("the journal", &mut self.entries, 1).map_err(io::Error::other)?;
                self.entries.push(Entry { key, first, offset, len, is_used: false, is_settled });
            }
        }
        self.entries[settled..].iter_mut().for_each(|entry| entry.is_settled = false);
        Ok(())
    }

    /// Whether evaluations of an earlier process are still unused.
    pub fn is_replaying(&self) -> bool {
        self.unused > 0
    }

    /// Whether some are unused although they came before all that the journal lacks.
    pub fn has_unused_settled(&self) -> bool {
        self.unused_settled > 0
    }

    /// Uses up the earliest entry for `key`, appends its numbers to `row` and returns its index.
    pub fn take(&mut self, key: u128, row: &mut Vec<f64>) -> Result<Option<usize>> {
        let index = self.entries.partition_point(|entry| (entry.key, !entry.is_used) < (key, true));
        let Some(entry) = self.entries.get_mut(index).filter(|entry| entry.key == key) else {
            return Ok(None);
        };
        entry.is_used = true;
        self.unused -= 1;
        self.unused_settled -= usize::from(entry.is_settled);
        if entry.len <= 1 {
            row.extend((entry.len == 1).then_some(entry.first));
            return Ok(Some(index));
        }
        let (offset, mut cells) = (entry.offset, vec![[0; 8]; entry.len as usize]);
        self.file_at(offset)
            .and_then(|file| file.read_exact(cells.as_flattened_mut()))
            .map_err(|error| self.directory.failure(error))?;
        row.extend(cells.into_iter().map(f64::from_le_bytes));
        Ok(Some(index))
    }

    /// Undoes a [`take`](Self::take).
    pub fn put_back(&mut self, index: usize) {
        self.entries[index].is_used = false;
        self.unused += 1;
        self.unused_settled += usize::from(self.entries[index].is_settled);
    }

    /// Notes that no evaluation is in flight, and that no batch has been taken in part.
    pub fn settle(&mut self) {
        self.settles = self.unused == 0;
    }

    /// Adds a record, in memory.
    #[inline]
    pub fn push(&mut self, key: u128, row: &[f64]) {
        self.push_with(0, key, row);
    }

    /// Adds the failure of a call of `count` points.
    pub fn push_failure(&mut self, key: u128, count: usize) {
        self.push_with(if count > 1 { OPTIONAL } else { 0 }, key, &[]);
    }

    #[inline]
    fn push_with(&mut self, flags: u8, key: u128, row: &[f64]) {
        self.count += 1;
        self.block.extend_from_slice(&key.to_le_bytes());
        let settles = std::mem::take(&mut self.settles);
        self.block.push(if settles { flags | SETTLES } else { flags });
        self.block.extend_from_slice(&(row.len() as u32).to_le_bytes());
        row.iter().for_each(|number| self.block.extend_from_slice(&number.to_le_bytes()));
    }

    /// The bytes that wait in memory.
    pub fn pending(&self) -> usize {
        self.block.len() - BLOCK_HEAD
    }

    /// Hands them to the operating system, where they outlive the process.
    pub fn write(&mut self) -> Result<()> {
        if self.pending() == 0 {
            return Ok(());
        }
        let mut block = std::mem::take(&mut self.block);
        let (head, records) = block.split_at_mut(BLOCK_HEAD);
        head.copy_from_slice(
            [records.len() as u64, xxh3_64(records)].map(u64::to_le_bytes).as_flattened(),
        );
        let (len, is_trimmed) = (self.len, self.is_trimmed);
        let outcome = self.file_at(len).and_then(|file| {
            if !is_trimmed {
                file.set_len(len)?;
            }
            file.write_all(&block)
        });
        self.is_trimmed = outcome.is_ok();
        if outcome.is_ok() {
            self.len += block.len() as u64;
            block.truncate(BLOCK_HEAD);
        }
        self.block = block;
        outcome.map_err(|error| self.directory.failure(error))
    }

    /// Waits until what was written is on disk, and returns its length.
    pub fn sync(&mut self) -> Result<u64> {
        if self.len > 0 {
            let synced = self.file_at(0).and_then(|file| file.sync_data());
            synced.map_err(|error| self.directory.failure(error))?;
        }
        Ok(self.len)
    }

    /// Forgets everything, which a checkpoint has made needless.
    pub fn clear(&mut self) -> Result<()> {
        (self.entries, self.unused, self.unused_settled) = (Vec::new(), 0, 0);
        (self.len, self.is_trimmed) = (0, false);
        self.block.truncate(BLOCK_HEAD);
        let emptied = self.file_at(0).and_then(|file| file.set_len(0));
        emptied.map_err(|error| self.directory.failure(error))
    }

    fn file_at(&mut self, offset: u64) -> io::Result<&mut File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let path = self.directory.private(JOURNAL);
                File::options().read(true).write(true).create(true).truncate(false).open(path)?
            }
        };
        let file = self.file.insert(file);
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }
}

/// The key, the flags and the numbers of the next record.
fn split_record<'b>(rest: &mut &'b [u8]) -> Option<(u128, u8, &'b [u8])> {
    let head = rest.split_off(..RECORD_HEAD)?;
    let len = u32::from_le_bytes(*head.last_chunk()?) as usize;
    Some((u128::from_le_bytes(*head.first_chunk()?), head[16], rest.split_off(..8 * len)?))
}
