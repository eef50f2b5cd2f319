//! Plain text, as rows with the one field `text`.

use super::window::{is_line_end, Window};
use super::{Row, Rows, NOT_UTF8};
use crate::Fallible;

/// What one row is. Its values come from C++.
#[allow(dead_code)]
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Unit {
    Lines,
    Paragraphs,
    File,
}

pub struct Texts {
    window: Window,
    unit: Unit,
}

impl Texts {
    pub fn new(window: Window, unit: Unit) -> Self {
        Self { window, unit }
    }

    /// Where the row ends: after its last line that is not blank.
    fn measure(&mut self) -> Fallible<usize> {
        let window = &mut self.window;
        let mut end = window.find(0, is_line_end)?;
        if matches!(self.unit, Unit::Lines) {
            return Ok(end);
        }
        loop {
            let next = window.find(end, |byte| !byte.is_ascii_whitespace())?;
            let gap = &window.rest()[end..next];
            let count = |ending| gap.iter().filter(|&&byte| byte == ending).count();
            let has_blank_line = count(b'\n').max(count(b'\r')) > 1;
            if next == window.rest().len()
                || (has_blank_line && matches!(self.unit, Unit::Paragraphs))
            {
                return Ok(end);
            }
            end = window.find(next, is_line_end)?;
        }
    }
}

impl Rows for Texts {
    fn format(&self) -> &'static str {
        match self.unit {
            Unit::Lines => "text by lines",
            Unit::Paragraphs => "text by paragraphs",
            Unit::File => "text",
        }
    }

    fn next(&mut self) -> Fallible<Option<Row>> {
        if !self.window.skip_blanks()? {
            return Ok(None);
        }
        let size = self.measure()?;
        let row = match std::str::from_utf8(&self.window.rest()[..size]) {
            Ok(text) => {
                let text = text.replace("\r\n", "\n").replace('\r', "\n");
                let json = serde_json::to_vec(&serde_json::json!({ "text": text }))?;
                let row = Row {
                    number: self.window.line(),
                    json: Ok(json),
                };
                self.window.consume(size);
                row
            }
            Err(error) => {
                self.window.consume(error.valid_up_to());
                let row = Row {
                    number: self.window.line(),
                    json: Err(NOT_UTF8.into()),
                };
                self.window.consume(size - error.valid_up_to());
                row
            }
        };
        Ok(Some(row))
    }
}
