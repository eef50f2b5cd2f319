//! CSV and TSV: a header, and then rows of cells.

use csv_core::ReadFieldResult;
use serde_json::{Map, Value};

use super::window::{is_line_end, Window};
use super::{Row, Rows};
use crate::Fallible;

const NOT_UTF8: &str = "not UTF-8 text; save the file as UTF-8, which Excel calls CSV UTF-8";

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is among this many lines that are not blank.
const HEADER_LINES: usize = 20;
const MAX_COLUMNS: usize = 20_000;

struct Record {
    cells: Vec<Vec<u8>>,
    size: usize,
    /// False where the input ended before a line break did.
    ended: bool,
    /// A cell opens a quote that does not close at the cell's end.
    misquoted: bool,
}

fn count_quotes(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'"').count()
}

struct Splitter {
    reader: csv_core::Reader,
    /// Whether spaces after a delimiter are part of it.
    spaced: bool,
    cell: Vec<u8>,
}

impl Splitter {
    fn new(delimiter: u8, spaced: bool) -> Self {
        let reader = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
        Self {
            reader,
            spaced,
            cell: Vec::new(),
        }
    }

    /// The record that `input` starts with. The library accepts any quoting, so that is checked here.
    fn split(&mut self, input: &[u8]) -> Record {
        self.reader.reset();
        self.cell.resize(self.cell.len().max(input.len() + 1), 0);
        let mut record = Record {
            cells: Vec::new(),
            size: 0,
            ended: false,
            misquoted: false,
        };
        while record.cells.len() <= MAX_COLUMNS {
            while self.spaced && record.size > 0 && input.get(record.size) == Some(&b' ') {
                record.size += 1;
            }
            let rest = &input[record.size..];
            let (result, read, written) = self.reader.read_field(rest, &mut self.cell);
            let closed = !rest.is_empty() && matches!(result, ReadFieldResult::Field { .. });
            let (raw, cell) = (&rest[..read - usize::from(closed)], &self.cell[..written]);
            record.misquoted |= raw.starts_with(b"\"")
                && !(raw.ends_with(b"\"") && count_quotes(raw) == 2 + 2 * count_quotes(cell));
            record.cells.push(cell.to_vec());
            record.size += read;
            record.ended = closed && result == ReadFieldResult::Field { record_end: true };
            if record.ended || !closed {
                break;
            }
        }
        record
    }
}

fn names_of(record: &Record) -> Vec<String> {
    let name = |cell: &Vec<u8>| String::from_utf8_lossy(cell).trim().to_owned();
    record.cells.iter().map(name).collect()
}

/// A line that may be the header, if it is split in one way.
struct Header {
    start: usize,
    end: usize,
    delimiter: u8,
    spaced: bool,
    names: Vec<String>,
}

impl Header {
    fn of(line: &[u8], start: usize, delimiter: u8) -> Self {
        let mut after_delimiters = line.split(|&byte| byte == delimiter).skip(1);
        let spaced =
            line.contains(&delimiter) && after_delimiters.all(|cell| cell.starts_with(b" "));
        let names = names_of(&Splitter::new(delimiter, spaced).split(line));
        Self {
            start,
            end: start + line.len(),
            delimiter,
            spaced,
            names,
        }
    }

    fn width(&self) -> usize {
        self.names.iter().filter(|name| !name.is_empty()).count()
    }

    /// One name, such as `text`, may as well be a title or a cell.
    fn rests_on_one_name(&self, recognizes: &dyn Fn(&[String]) -> bool) -> bool {
        self.names.chunks(1).any(recognizes)
    }

    /// Whether `later` could be a row of a table that this line heads.
    fn could_head(&self, later: &Self) -> bool {
        let is_figure = |name: &String| name.starts_with(|c: char| c.is_ascii_digit());
        (self.delimiter, self.spaced, self.names.len())
            == (later.delimiter, later.spaced, later.names.len())
            && self.width() >= 2
            && !self.names.iter().any(is_figure)
    }
}

/// Whether the first line is beyond doubt a header. Excel names its tab-delimited files `.txt`.
pub fn starts_with_header(
    window: &mut Window,
    recognizes: &dyn Fn(&[String]) -> bool,
) -> Fallible<bool> {
    let end = window.find(0, is_line_end)?;
    Ok(DELIMITERS.iter().any(|&delimiter| {
        let header = Header::of(&window.rest()[..end], 0, delimiter);
        header.width() >= 2
            && recognizes(&header.names)
            && (delimiter == b'\t' || !header.rests_on_one_name(recognizes))
    }))
}

/// The first line whose names make a kind of row. Failing that, the likeliest, so that the error
/// can list its names. `usual` is the delimiter of a table of one column.
fn find_header(
    window: &mut Window,
    usual: u8,
    recognizes: &dyn Fn(&[String]) -> bool,
) -> Fallible<Header> {
    let mut delimiters = DELIMITERS.to_vec();
    delimiters.sort_by_key(|&delimiter| delimiter != usual);
    // The lines so far, each split in its widest way.
    let mut above: Vec<Header> = Vec::new();
    let mut first_with_a_row = None;
    // A header of one name, unless the next line shows it to be a title.
    let mut lone = None;
    let mut end = 0;
    for _ in 0..HEADER_LINES {
        let start = window.find(end, |byte| !is_line_end(byte))?;
        end = window.find(start, is_line_end)?;
        let line = &window.rest()[start..end];
        // Excel's way to name the delimiter.
        if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] = line {
            delimiters = vec![*delimiter];
            continue;
        }
        let mut ways: Vec<_> = delimiters
            .iter()
            .map(|&d| Header::of(line, start, d))
            .collect();
        ways.sort_by_key(|header| std::cmp::Reverse(header.width()));
        let is_row = |line: &Header| {
            above.iter().any(|top| top.could_head(line)) && line.rests_on_one_name(recognizes)
        };
        let found = ways
            .iter()
            .position(|line| recognizes(&line.names) && !is_row(line));
        match found {
            Some(at) if ways[at].width() >= 2 => return Ok(ways.swap_remove(at)),
            _ if lone.is_some() => break,
            Some(at) => lone = Some(ways.swap_remove(at)),
            None => {
                let heads = |top: &Header| ways.iter().any(|line| top.could_head(line));
                if first_with_a_row.is_none() && above.last().is_some_and(heads) {
                    first_with_a_row = Some(above.len() - 1);
                }
                above.push(ways.swap_remove(0));
            }
        }
    }
    let likeliest = first_with_a_row.or_else(|| above.iter().position(|top| top.width() >= 2));
    lone.or_else(|| above.into_iter().nth(likeliest.unwrap_or(0)))
        .ok_or_else(|| "it has no header".into())
}

pub struct Table {
    window: Window,
    splitter: Splitter,
    names: Vec<String>,
    /// Where lines end in CRLF, so do those within a cell, and the CR is no part of its text.
    crlf: bool,
    format: &'static str,
}

impl Table {
    pub fn open(
        mut window: Window,
        usual: u8,
        recognizes: &dyn Fn(&[String]) -> bool,
    ) -> Fallible<Self> {
        let Header {
            start,
            end,
            delimiter,
            spaced,
            names,
        } = find_header(&mut window, usual, recognizes)?;
        let is_utf8 = std::str::from_utf8(&window.rest()[start..end]).is_ok();
        let crlf = window.rest()[end..].starts_with(b"\r\n");
        window.consume(end);
        let refuse = |why: String| Err(format!("line {}: {why}", window.line()).into());
        if !is_utf8 {
            return refuse(NOT_UTF8.into());
        }
        if names.len() > MAX_COLUMNS {
            return refuse(format!("more than the limit of {MAX_COLUMNS} columns"));
        }
        let mut seen = std::collections::HashSet::new();
        if let Some(name) = names
            .iter()
            .find(|n| !n.is_empty() && !seen.insert(n.to_lowercase()))
        {
            return refuse(format!(
                "the header has the column {name:.100?} twice; rename one"
            ));
        }
        let format = if delimiter == b'\t' { "TSV" } else { "CSV" };
        Ok(Self {
            format,
            window,
            splitter: Splitter::new(delimiter, spaced),
            names,
            crlf,
        })
    }

    fn read_record(&mut self) -> Fallible<Record> {
        loop {
            let record = self.splitter.split(self.window.rest());
            let line = self.window.line();
            if record.cells.len() > MAX_COLUMNS {
                return Err(
                    format!("line {line}: more than the limit of {MAX_COLUMNS} columns").into(),
                );
            }
            if !record.ended && self.window.grow()? {
                continue;
            }
            self.window.check_size(record.size)?;
            // After a stray quote, there is no telling where the next row starts.
            if record.misquoted {
                let or_cut = if record.ended {
                    ""
                } else {
                    "the file is cut off in this row, or "
                };
                return Err(format!(
                    "line {line}: {or_cut}a cell starts with a quote that does not close at its end; \
                     put such a cell in quotes, and double the quotes within it"
                )
                .into());
            }
            if !record.ended && record.cells.len() < self.names.len() {
                return Err(format!("line {line}: the file is cut off in this row").into());
            }
            self.window.consume(record.size);
            return Ok(record);
        }
    }

    /// Joined files repeat their header, and spreadsheets save empty rows as delimiters alone.
    fn is_filler(&self, cells: &[Vec<u8>]) -> bool {
        let repeats = |(cell, name): (&Vec<u8>, &String)| cell.trim_ascii() == name.as_bytes();
        cells.iter().all(|cell| cell.trim_ascii().is_empty())
            || (cells.len() == self.names.len() && cells.iter().zip(&self.names).all(repeats))
    }

    fn json_of(&self, cells: Vec<Vec<u8>>) -> Result<Vec<u8>, String> {
        let (count, width) = (cells.len(), self.names.len());
        if count < width || cells[width..].iter().any(|cell| !cell.is_empty()) {
            return Err(format!(
                "its cells number {count}, and the header's {width}; \
                 put quotes around a cell that holds a delimiter or a line break"
            ));
        }
        let mut row = Map::new();
        for (name, cell) in self.names.iter().zip(cells) {
            let text = String::from_utf8(cell).map_err(|_| NOT_UTF8)?;
            let text = if self.crlf {
                text.replace("\r\n", "\n")
            } else {
                text
            };
            // pandas gives its index no name.
            if !name.is_empty() {
                row.insert(name.clone(), Value::from(text));
            }
        }
        serde_json::to_vec(&row).map_err(|error| error.to_string())
    }
}

impl Rows for Table {
    fn format(&self) -> &'static str {
        self.format
    }

    fn next(&mut self) -> Fallible<Option<Row>> {
        while self.window.skip_blanks()? {
            let number = self.window.line();
            let cells = self.read_record()?.cells;
            if !self.is_filler(&cells) {
                return Ok(Some(Row {
                    number,
                    json: self.json_of(cells),
                }));
            }
        }
        Ok(None)
    }
}
