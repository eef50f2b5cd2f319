//! Chat templates, rendered as transformers' Jinja environment renders them.

use std::fmt::Write as _;

use minijinja::{escape_formatter, Environment, Error, ErrorKind, Value};

use crate::{python, Fallible};

const NAME: &str = "chat template";

fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// Nothing here bounds a template's time or memory; the process that it runs in does.
pub struct ChatTemplate(Environment<'static>);

impl ChatTemplate {
    /// `now` is the time that the template sees, in Unix seconds, so that a job's tokens are stable.
    pub fn compile(source: &str, now: i64) -> Fallible<Self> {
        let mut env = Environment::new();
        env.set_trim_blocks(true);
        env.set_lstrip_blocks(true);
        env.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        env.set_formatter(|out, state, value| {
            escape_formatter(out, state, &python::string(value)?)
        });
        env.add_filter("string", python::string);
        env.add_filter("tojson", python::tojson);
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
        let source = tag.replace_all(source, |found: &regex::Captures| {
            let keyword = found.get(2).map_or("if true", |_| "endif");
            format!("{}{keyword}{}", &found[1], &found[3])
        });
        // Jinja reads every line ending as a line feed.
        env.add_template_owned(NAME, source.replace("\r\n", "\n"))?;
        Ok(Self(env))
    }

    pub fn render(&self, variables: Value) -> Fallible<String> {
        Ok(self.0.get_template(NAME)?.render(variables)?)
    }
}
