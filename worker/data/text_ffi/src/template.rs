//! Chat templates, rendered as transformers' Jinja environment renders them.

use std::fmt::Write as _;
use std::io;

use minijinja::value::{Kwargs, Value};
use minijinja::{Environment, Error, ErrorKind};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use crate::{reply, Reply, Text};

const NAME: &str = "chat template";
/// Instructions that one rendering may run: real conversations need thousands.
const FUEL: u64 = 20_000_000;

/// Python's default separators, `", "` and `": "`.
struct PythonSpacing;

impl Formatter for PythonSpacing {
    fn begin_array_value<W: ?Sized + io::Write>(
        &mut self,
        w: &mut W,
        first: bool,
    ) -> io::Result<()> {
        w.write_all(if first { b"" } else { b", " })
    }
    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        w: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(w, first)
    }
    fn begin_object_value<W: ?Sized + io::Write>(&mut self, w: &mut W) -> io::Result<()> {
        w.write_all(b": ")
    }
}

fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

fn dump(value: &Value, formatter: impl Formatter) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let mut serializer = Serializer::with_formatter(&mut bytes, formatter);
    value.serialize(&mut serializer).map_err(invalid)?;
    String::from_utf8(bytes).map_err(invalid)
}

/// `json.dumps(value, ensure_ascii=False)`. The built-in filter would escape HTML.
fn tojson(value: Value, options: Kwargs) -> Result<String, Error> {
    match options.get::<Option<usize>>("indent")? {
        Some(width) => dump(&value, PrettyFormatter::with_indent(&b" ".repeat(width))),
        None => dump(&value, PythonSpacing),
    }
}

/// `now` is the time that the template sees, in Unix seconds, so that a job's tokens are stable.
#[no_mangle]
pub extern "C" fn traind_template_new(
    source: Text,
    now: i64,
    out: &mut *mut Environment<'static>,
) -> Reply {
    reply(|| {
        let mut env = Environment::new();
        env.set_trim_blocks(true);
        env.set_lstrip_blocks(true);
        env.set_fuel(Some(FUEL));
        env.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        env.add_filter("tojson", tojson);
        env.add_function("raise_exception", |message: String| {
            Err::<Value, _>(invalid(message))
        });
        let now = chrono::DateTime::from_timestamp(now, 0).ok_or("the time is out of range")?;
        env.add_function("strftime_now", move |format: String| {
            let mut text = String::new();
            write!(text, "{}", now.format(&format)).map_err(invalid)?;
            Ok(text)
        });
        // transformers' `generation` tag only marks text, so it becomes a block that always runs.
        let tag = regex::Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")?;
        let source = tag.replace_all(source.as_str()?, |found: &regex::Captures| {
            let keyword = found.get(2).map_or("if true", |_| "endif");
            format!("{}{keyword}{}", &found[1], &found[3])
        });
        // Jinja reads every line ending as a line feed.
        env.add_template_owned(NAME, source.replace("\r\n", "\n"))?;
        *out = Box::into_raw(Box::new(env));
        Ok(Vec::new())
    })
}

#[no_mangle]
pub extern "C" fn traind_template_free(_env: Box<Environment<'static>>) {}

#[no_mangle]
pub extern "C" fn traind_template_render(env: &Environment<'static>, context_json: Text) -> Reply {
    reply(|| {
        let context: serde_json::Value = serde_json::from_str(context_json.as_str()?)?;
        Ok(env.get_template(NAME)?.render(context)?.into_bytes())
    })
}
