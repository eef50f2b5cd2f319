//! The unread start of a stream of text, as long as one row needs, and the line that it is on.

use std::io::Read;

use super::{read_more, MAX_ROW_BYTES, MIB};
use crate::Fallible;

const READ_BYTES: usize = 256 << 10;
pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

pub struct Window {
    input: Box<dyn Read>,
    buffer: Vec<u8>,
    start: usize,
    line: u64,
    after_return: bool,
}

impl Window {
    pub fn new(input: Box<dyn Read>) -> Self {
        Self {
            input,
            buffer: Vec::new(),
            start: 0,
            line: 1,
            after_return: false,
        }
    }

    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// From 1, as an editor counts. A line ends at LF, CRLF or CR.
    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn check_size(&self, row_bytes: usize) -> Fallible<()> {
        if row_bytes <= MAX_ROW_BYTES {
            return Ok(());
        }
        let (line, limit) = (self.line, MAX_ROW_BYTES / MIB);
        Err(format!(
            "line {line}: longer than the limit of {limit} MiB for a row; \
             look for a missing line break or closing quote, or split the row"
        )
        .into())
    }

    /// Reads on, for a row that `rest` does not hold whole. False at the end of the stream.
    pub fn grow(&mut self) -> Fallible<bool> {
        self.check_size(self.rest().len())?;
        self.buffer.drain(..std::mem::take(&mut self.start));
        // Doubling keeps it cheap to parse a long row from its start after each read.
        let size = self.buffer.len();
        let bytes = size.min(MAX_ROW_BYTES - size).max(READ_BYTES);
        Ok(read_more(&mut self.input, &mut self.buffer, bytes)? > 0)
    }

    pub fn consume(&mut self, bytes: usize) {
        for &byte in &self.buffer[self.start..][..bytes] {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
            self.after_return = byte == b'\r';
        }
        self.start += bytes;
    }

    /// Skips bytes that are `ignored`, and byte order marks, which joined files have on any line.
    /// Gives the next byte.
    pub fn skip(&mut self, ignored: impl Fn(&u8) -> bool) -> Fallible<Option<u8>> {
        loop {
            self.consume(self.rest().iter().take_while(|byte| ignored(byte)).count());
            if self.rest().len() < BYTE_ORDER_MARK.len() && self.grow()? {
                continue;
            }
            if !self.rest().starts_with(BYTE_ORDER_MARK) {
                return Ok(self.rest().first().copied());
            }
            self.consume(BYTE_ORDER_MARK.len());
        }
    }

    /// Skips blank lines, but not the indentation of the next. False at the end of the stream.
    pub fn skip_blanks(&mut self) -> Fallible<bool> {
        while self.skip(is_line_end)?.is_some() {
            let blanks = self.find(0, |byte| !matches!(byte, b' ' | b'\t'))?;
            if !self.rest().get(blanks).is_none_or(is_line_end) {
                return Ok(true);
            }
            self.consume(blanks);
        }
        Ok(false)
    }

    /// The place in `rest` of the first `wanted` byte from `from` on, or else the stream's end.
    pub fn find(&mut self, mut from: usize, wanted: impl Fn(&u8) -> bool) -> Fallible<usize> {
        loop {
            if let Some(found) = self.rest()[from..].iter().position(&wanted) {
                self.check_size(from + found)?;
                return Ok(from + found);
            }
            from = self.rest().len();
            if !self.grow()? {
                return Ok(from);
            }
        }
    }
}
