//! The loop of `traind-template`. A frame is a native `u32` size, a tag byte and that many bytes.
//!
//! | request | payload | replies |
//! |---|---|---|
//! | `C` | the time in Unix seconds, a line feed, the template | one, empty |
//! | `R` | the variables, as JSON | the text |
//! | `T` | the same | the text; then the prompt for its last message, empty if that is the first |
//!
//! A reply's tag is 1, or 0 where it holds an error's message.

use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::panic::{catch_unwind, AssertUnwindSafe};

use minijinja::Value;

use crate::template::ChatTemplate;
use crate::Fallible;

/// A template chooses its own error messages.
const MAX_MESSAGE_CHARS: usize = 500;

type Variables = BTreeMap<String, Value>;

struct Server<'a> {
    template: Option<ChatTemplate>,
    max_output: usize,
    output: BufWriter<&'a UnixStream>,
}

impl Server<'_> {
    fn answer(&mut self, tag: u8, payload: &[u8]) -> io::Result<()> {
        if tag == b'C' {
            self.reply(|server| server.compile(payload))?;
        } else {
            let variables = serde_json::from_slice::<Variables>(payload).map_err(|e| e.to_string());
            self.reply(|server| server.render(variables.clone()?))?;
            if tag == b'T' {
                self.reply(|server| server.render_prompt(variables?))?;
            }
        }
        self.output.flush()
    }

    fn compile(&mut self, payload: &[u8]) -> Fallible<String> {
        let (now, source) = std::str::from_utf8(payload)?
            .split_once('\n')
            .ok_or("no time")?;
        self.template = Some(ChatTemplate::compile(source, now.parse()?)?);
        Ok(String::new())
    }

    fn render(&self, variables: Variables) -> Fallible<String> {
        let template = self.template.as_ref().ok_or("no template")?;
        let text = template.render(Value::from_object(variables))?;
        if text.len() > self.max_output {
            let limit = self.max_output >> 20;
            return Err(format!("it prints more than the limit of {limit} MiB").into());
        }
        Ok(text)
    }

    fn render_prompt(&self, mut variables: Variables) -> Fallible<String> {
        let messages = variables.get("messages").ok_or("no messages")?;
        let mut earlier: Vec<Value> = messages.try_iter()?.collect();
        earlier.pop();
        if earlier.is_empty() {
            return Ok(String::new());
        }
        variables.insert("messages".into(), earlier.into());
        variables.insert("add_generation_prompt".into(), true.into());
        self.render(variables)
    }

    fn reply(&mut self, work: impl FnOnce(&mut Self) -> Fallible<String>) -> io::Result<()> {
        let (ok, text) = match catch_unwind(AssertUnwindSafe(|| work(self))) {
            Ok(Ok(text)) => (true, text),
            Ok(Err(error)) => {
                let message = error.to_string();
                (false, message.chars().take(MAX_MESSAGE_CHARS).collect())
            }
            Err(_) => (false, "the template engine panicked".to_owned()),
        };
        self.output.write_all(&(text.len() as u32).to_ne_bytes())?;
        self.output.write_all(&[ok.into()])?;
        self.output.write_all(text.as_bytes())
    }
}

fn serve(socket: &UnixStream, max_output: usize, on_request: extern "C" fn()) -> io::Result<()> {
    const BUFFER: usize = 64 << 10;
    let mut input = BufReader::with_capacity(BUFFER, socket);
    let mut server = Server {
        template: None,
        max_output,
        output: BufWriter::with_capacity(BUFFER, socket),
    };
    loop {
        let mut head = [0; 5];
        input.read_exact(&mut head)?;
        let [size @ .., tag] = head;
        let mut payload = vec![0; u32::from_ne_bytes(size) as usize];
        input.read_exact(&mut payload)?;
        on_request();
        server.answer(tag, &payload)?;
    }
}

/// Answers requests on standard input, a socket, until it ends.
#[no_mangle]
pub extern "C" fn traind_template_serve(max_output: usize, on_request: extern "C" fn()) {
    // SAFETY: nothing else in the program uses standard input.
    let socket = unsafe { UnixStream::from_raw_fd(0) };
    // The only way out is the other end's going away, and then there is nobody to tell.
    let _ = serve(&socket, max_output, on_request);
}
