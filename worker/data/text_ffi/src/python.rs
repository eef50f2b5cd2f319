//! Values as Python prints them, since a model knows its tools only in that spelling.

use std::fmt::Write as _;
use std::sync::LazyLock;

use minijinja::value::{Kwargs, Value, ValueKind};
use minijinja::{Error, ErrorKind};
use regex::Regex;

fn float(number: f64) -> String {
    // Rust switches to an exponent where Python does, but gives it no sign or second digit.
    let text = format!("{number:?}");
    match text.split_once('e') {
        Some((digits, power)) => format!("{digits}e{:+03}", power.parse::<i32>().unwrap_or(0)),
        None => text,
    }
}

fn number(value: &Value) -> String {
    match f64::try_from(value.clone()) {
        Ok(real) if !value.is_integer() => float(real),
        _ => value.to_string(),
    }
}

fn is_printable(c: char) -> bool {
    static HIDDEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\pC\pZ]").unwrap());
    match c.is_ascii() {
        true => !c.is_ascii_control(),
        false => !HIDDEN.is_match(c.encode_utf8(&mut [0; 4])),
    }
}

fn write_quoted(text: &str, out: &mut String) -> std::fmt::Result {
    let quote = match text.contains('\'') && !text.contains('"') {
        true => '"',
        false => '\'',
    };
    out.push(quote);
    for c in text.chars() {
        match (c, c as u32) {
            ('\\' | '\n' | '\r' | '\t', _) => write!(out, "{}", c.escape_default())?,
            _ if c == quote => write!(out, "\\{c}")?,
            _ if is_printable(c) => out.push(c),
            (_, code @ ..=0xff) => write!(out, "\\x{code:02x}")?,
            (_, code @ ..=0xffff) => write!(out, "\\u{code:04x}")?,
            (_, code) => write!(out, "\\U{code:08x}")?,
        }
    }
    out.write_char(quote)
}

fn write_repr(value: &Value, out: &mut String) -> Result<(), Error> {
    match value.kind() {
        ValueKind::String => write_quoted(value.as_str().unwrap_or_default(), out)?,
        ValueKind::Number => out.push_str(&number(value)),
        kind @ (ValueKind::Seq | ValueKind::Map) => {
            let is_map = kind == ValueKind::Map;
            out.push(if is_map { '{' } else { '[' });
            for (index, item) in value.try_iter()?.enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_repr(&item, out)?;
                if is_map {
                    out.push_str(": ");
                    write_repr(&value.get_item(&item)?, out)?;
                }
            }
            out.push(if is_map { '}' } else { ']' });
        }
        _ => write!(out, "{value}")?,
    }
    Ok(())
}

/// `str(value)`.
pub fn string(value: &Value) -> Result<Value, Error> {
    if value.kind() == ValueKind::String {
        return Ok(value.clone());
    }
    let mut text = String::new();
    write_repr(value, &mut text)?;
    Ok(text.into())
}

struct Dumper {
    indent: Option<usize>,
    separators: (String, String),
    ensure_ascii: bool,
    sort_keys: bool,
    out: String,
}

impl Dumper {
    fn text(&mut self, text: &str) -> Result<(), Error> {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return Ok(self.out.write_str(&quoted)?);
        }
        for unit in quoted.encode_utf16() {
            match unit {
                ..0x7f => self.out.push(unit as u8 as char),
                _ => write!(self.out, "\\u{unit:04x}")?,
            }
        }
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(width) = self.indent {
            self.out.push('\n');
            self.out.push_str(&" ".repeat(width.saturating_mul(depth)));
        }
    }

    fn container(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<Value> = value.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.out.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.out.push_str(&self.separators.0);
            }
            self.new_line(depth + 1);
            if is_map {
                self.text(&item.to_string())?;
                self.out.push_str(&self.separators.1);
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::Undefined | ValueKind::None => self.out.push_str("null"),
            ValueKind::Bool => write!(self.out, "{}", value.is_true())?,
            ValueKind::Number => self.out.push_str(&number(value)),
            ValueKind::Seq | ValueKind::Map | ValueKind::Iterable => {
                self.container(value, depth)?
            }
            _ => self.text(&value.to_string())?,
        }
        Ok(())
    }
}

/// transformers' filter: `json.dumps` without `ensure_ascii`. The built-in one would escape HTML.
pub fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?;
    let separators = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        Some([item, key]) => (item.clone(), key.clone()),
        Some(_) => return Err(Error::new(ErrorKind::InvalidOperation, "give 2 separators")),
        None if indent.is_some() => (",".into(), ": ".into()),
        None => (", ".into(), ": ".into()),
    };
    let mut dumper = Dumper {
        indent,
        separators,
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")? == Some(true),
        sort_keys: options.get::<Option<bool>>("sort_keys")? == Some(true),
        out: String::new(),
    };
    dumper.value(value, 0)?;
    Ok(dumper.out)
}
