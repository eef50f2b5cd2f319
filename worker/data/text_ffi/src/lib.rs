//! The C interface that `text_ffi.h` declares. Every call answers with a [`Reply`].

mod python;
mod rows;
mod template;
mod template_server;
mod tokenizer;

use std::error::Error;
use std::panic::{catch_unwind, AssertUnwindSafe};

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Borrowed UTF-8 text.
#[repr(C)]
pub struct Text {
    data: *const u8,
    size: usize,
}

impl Text {
    fn as_str(&self) -> Fallible<&str> {
        if self.size == 0 {
            return Ok("");
        }
        // SAFETY: callers pass a live buffer of `size` bytes.
        let bytes = unsafe { std::slice::from_raw_parts(self.data, self.size) };
        Ok(std::str::from_utf8(bytes)?)
    }
}

/// A result's bytes, or an error's message. Freed by `traind_reply_free`.
#[repr(C)]
pub struct Reply {
    ok: bool,
    data: *mut u8,
    size: usize,
}

/// Runs `call`, so that neither an error nor a panic crosses into C++.
fn reply(call: impl FnOnce() -> Fallible<Vec<u8>>) -> Reply {
    let (ok, bytes) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(bytes)) => (true, bytes),
        Ok(Err(error)) => (false, error.to_string().into_bytes()),
        Err(_) => (false, b"the text library panicked".to_vec()),
    };
    let size = bytes.len();
    let data = Box::into_raw(bytes.into_boxed_slice()).cast();
    Reply { ok, data, size }
}

/// # Safety
/// `reply` came from this library and is freed once.
#[no_mangle]
pub unsafe extern "C" fn traind_reply_free(reply: Reply) {
    drop(Box::from_raw(std::ptr::slice_from_raw_parts_mut(
        reply.data, reply.size,
    )));
}
