//! The Parquet library believes the sizes that a file states. These checks come before it does.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::thrift::{self, Seen};
use super::MAGIC;
use crate::rows::MIB;
use crate::Fallible;

const MAX_FOOTER_BYTES: u64 = 16 * MIB as u64;
const MAX_FIELDS: u64 = 2_000;
const MAX_DEPTH: usize = 100;
const MAX_CHUNKS: u64 = 200_000;
/// For the pages that are open at once: a dictionary and a page of data for each column.
const MAX_OPEN_BYTES: u64 = 256 * MIB as u64;
pub const MAX_ROW_VALUES: u64 = 1 << 20;

/// Why a file that may well be whole is not read.
#[derive(Debug)]
pub struct Refusal(String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

pub fn refusal(why: String) -> ParquetError {
    ParquetError::External(Box::new(Refusal(why)))
}

pub fn too_many_values() -> ParquetError {
    refusal(format!(
        "a row has more than the limit of {MAX_ROW_VALUES} values; split it"
    ))
}

/// Gives the footer, once its size, width and depth are known to be within the limits.
pub fn read_footer(file: &File) -> Fallible<Vec<u8>> {
    let mut tail = [0; 8];
    let end = file.len().saturating_sub(8);
    if file.read_exact_at(&mut tail, end).is_err() || !tail.ends_with(MAGIC) {
        return Err("this Parquet file is cut off; copy it again".into());
    }
    let size = u64::from(u32::from_le_bytes(tail[..4].try_into()?));
    if size > MAX_FOOTER_BYTES {
        let limit = MAX_FOOTER_BYTES / MIB as u64;
        return Err(format!("its footer is over the limit of {limit} MiB; split the file").into());
    }
    let mut footer = vec![0; size as usize];
    let start = end
        .checked_sub(size)
        .ok_or("this Parquet file is cut off at its start")?;
    file.read_exact_at(&mut footer, start)?;
    check_footer(&footer)?;
    Ok(footer)
}

fn check_footer(mut footer: &[u8]) -> Fallible<()> {
    let (mut fields, mut groups, mut chunks, mut children, mut deepest) = (0, 0, 0u64, 0, 0);
    // The schema is a tree, listed depth first. These count the children that each level awaits.
    let mut awaited: Vec<i64> = Vec::new();
    thrift::walk(&mut footer, &mut |path, seen| match (path, seen) {
        ([2], Seen::ListOf(count)) => fields = count.max(fields),
        ([4], Seen::ListOf(count)) => groups = count.max(groups),
        ([4, 1], Seen::ListOf(count)) => chunks = chunks.saturating_add(count),
        ([2, 5], Seen::Integer(count)) => children = count,
        ([2], Seen::StructEnd) if deepest <= MAX_DEPTH => {
            if let Some(count) = awaited.last_mut() {
                *count -= 1;
            }
            awaited.push(std::mem::take(&mut children));
            deepest = deepest.max(awaited.len() - 1);
            while awaited.pop_if(|count| *count <= 0).is_some() {}
        }
        _ => {}
    })
    .map_err(|_| "this Parquet file is damaged: its footer cannot be read")?;
    if deepest > MAX_DEPTH {
        return Err(format!("its columns are nested more than {MAX_DEPTH} deep").into());
    }
    if fields > MAX_FIELDS {
        return Err(format!("it has more than the limit of {MAX_FIELDS} fields; drop some").into());
    }
    if chunks.max(groups) > MAX_CHUNKS {
        return Err(
            format!("it has over {MAX_CHUNKS} column chunks; use larger row groups").into(),
        );
    }
    Ok(())
}

/// A run of equal rows takes a few bytes, however long it is.
pub fn check_row_count(metadata: &ParquetMetaData, file_bytes: u64) -> Fallible<()> {
    const FREE_ROWS: i128 = 1_000_000;
    let rows: i128 = metadata
        .row_groups()
        .iter()
        .map(|group| i128::from(group.num_rows()))
        .sum();
    if rows != metadata.file_metadata().num_rows().into() {
        return Err("this Parquet file is damaged: its counts of rows disagree".into());
    }
    if rows > FREE_ROWS.max(file_bytes.into()) {
        return Err(format!(
            "it expands to {rows} rows, more than the limit of one for each of its bytes; \
             if that is intended, write it as JSONL"
        )
        .into());
    }
    Ok(())
}

/// The sizes in a page's header.
#[derive(Default)]
struct PageSizes {
    unpacked: u64,
    packed: u64,
    /// The uncompressed start of a page of version 2.
    levels: u64,
    dictionary_entries: Option<u64>,
}

impl PageSizes {
    fn read(input: &mut dyn Read) -> io::Result<Self> {
        let mut sizes = Self::default();
        thrift::walk(input, &mut |path, seen| {
            let Seen::Integer(value) = seen else { return };
            let value = u64::from(value as u32);
            match path {
                [2] => sizes.unpacked = value,
                [3] => sizes.packed = value,
                [7, 1] => sizes.dictionary_entries = Some(value),
                [8, 5 | 6] => sizes.levels += value,
                _ => {}
            }
        })?;
        Ok(sizes)
    }
}

/// The file, as one column's page reader sees it. That asks `get_read` for each page's header.
struct GuardedFile {
    file: Arc<File>,
    is_gzip: bool,
    /// Over all columns of the row group.
    open_bytes: Arc<AtomicU64>,
    page_bytes: AtomicU64,
}

impl GuardedFile {
    fn check_page(&self, input: &mut BufReader<File>) -> Result<()> {
        const ENTRY_BYTES: u64 = 32;
        let sizes = PageSizes::read(&mut input.take(MAX_FOOTER_BYTES))?;
        let size = sizes.unpacked.max(sizes.packed);
        let (added, freed) = match sizes.dictionary_entries {
            Some(entries) => (size + ENTRY_BYTES * entries, 0),
            None => (size, self.page_bytes.swap(size, Ordering::Relaxed)),
        };
        let open = self.open_bytes.load(Ordering::Relaxed) + added - freed;
        self.open_bytes.store(open, Ordering::Relaxed);
        if open > MAX_OPEN_BYTES {
            return Err(refusal(format!(
                "its pages take more than the limit of {} MiB at once; \
                 write it with smaller row groups, or fewer columns",
                MAX_OPEN_BYTES / MIB as u64
            )));
        }
        // The library stops every other codec at the stated size.
        if self.is_gzip {
            input.seek_relative(sizes.levels as i64)?;
            let packed = input.take(sizes.packed.saturating_sub(sizes.levels));
            let mut unpacked = flate2::bufread::MultiGzDecoder::new(packed).take(size + 1);
            // Data that is not gzip is the library's to judge: a page may be left uncompressed.
            if io::copy(&mut unpacked, &mut io::sink()).is_ok_and(|bytes| bytes > size) {
                return Err(ParquetError::General(
                    "a page is larger than it says".into(),
                ));
            }
        }
        Ok(())
    }
}

impl Length for GuardedFile {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for GuardedFile {
    type T = BufReader<File>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let mut input = self.file.get_read(start)?;
        self.check_page(&mut input)?;
        input.seek(SeekFrom::Start(start))?;
        Ok(input)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.file.get_bytes(start, length)
    }
}

/// A column's pages. A few bytes of run-length encoding can make one row of billions of values,
/// and the library reads a row whole, so each page's rows are measured first.
pub struct GuardedPages {
    pages: SerializedPageReader<GuardedFile>,
    level_bits: usize,
    row_values: u64,
}

impl GuardedPages {
    pub fn new(
        file: &Arc<File>,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        open_bytes: &Arc<AtomicU64>,
    ) -> Result<Self> {
        if matches!(
            chunk.compression(),
            Compression::BROTLI(_) | Compression::LZO | Compression::LZ4
        ) {
            return Err(refusal(
                "its compression cannot be read; write it with snappy or zstd".into(),
            ));
        }
        let file = GuardedFile {
            file: file.clone(),
            is_gzip: matches!(chunk.compression(), Compression::GZIP(_)),
            open_bytes: open_bytes.clone(),
            page_bytes: AtomicU64::new(0),
        };
        let deepest = chunk.column_descr().max_rep_level();
        Ok(Self {
            pages: SerializedPageReader::new(Arc::new(file), chunk, rows, None)?,
            level_bits: (i16::BITS - deepest.leading_zeros()) as usize,
            row_values: 0,
        })
    }

    fn count(&mut self, starts_row: bool, values: u64) -> Result<()> {
        self.row_values = if starts_row {
            1
        } else {
            self.row_values.saturating_add(values)
        };
        if self.row_values > MAX_ROW_VALUES {
            return Err(too_many_values());
        }
        Ok(())
    }

    /// Repetition levels are runs of one level, or packed groups of eight. Level 0 starts a row.
    fn measure_rows(&mut self, mut levels: &[u8]) -> Result<()> {
        while !levels.is_empty() {
            let head = thrift::varint(&mut levels)?;
            if head & 1 == 0 {
                let level = thrift::byte(&mut levels)?;
                self.count(level == 0 && head > 0, head >> 1)?;
                continue;
            }
            let bits = self.level_bits;
            let size = ((head >> 1) as usize)
                .saturating_mul(bits)
                .min(levels.len());
            let (packed, rest) = levels.split_at(size);
            for first in (0..size * 8 / bits).map(|level| level * bits) {
                let is_zero =
                    (first..first + bits).all(|bit| packed[bit / 8] >> (bit % 8) & 1 == 0);
                self.count(is_zero, 1)?;
            }
            levels = rest;
        }
        Ok(())
    }

    fn check(&mut self, page: &Page) -> Result<()> {
        let levels = match page {
            _ if self.level_bits == 0 => return Ok(()),
            Page::DictionaryPage { .. } => return Ok(()),
            Page::DataPage {
                buf,
                rep_level_encoding: Encoding::RLE,
                ..
            } => buf
                .split_first_chunk()
                .and_then(|(size, rest)| rest.get(..u32::from_le_bytes(*size) as usize)),
            Page::DataPage { .. } => None,
            Page::DataPageV2 {
                buf,
                rep_levels_byte_len: size,
                ..
            } => buf.get(..*size as usize),
        };
        self.measure_rows(levels.ok_or(ParquetError::General(
            "a page's levels cannot be read".into(),
        ))?)
    }
}

impl Iterator for GuardedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for GuardedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let page = self.pages.get_next_page()?;
        page.iter().try_for_each(|page| self.check(page))?;
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Err(ParquetError::NYI("looking ahead".into()))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }

    // Never promising a boundary is always right, and spares a look at the next header.
    fn at_record_boundary(&mut self) -> Result<bool> {
        Ok(false)
    }
}
