//! Just enough of Thrift's compact encoding to see the sizes in a footer or a page header, before
//! the Parquet library allocates or recurses by them.

use std::io::{self, Read};

const MAX_DEPTH: usize = 16;

fn invalid() -> io::Error {
    io::Error::other("a header is malformed")
}

pub fn byte(input: &mut dyn Read) -> io::Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte)?;
    Ok(byte[0])
}

pub fn varint(input: &mut dyn Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = byte(input)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(invalid())
}

fn signed(input: &mut dyn Read) -> io::Result<i64> {
    varint(input).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

/// What a walk finds, at the field ids that lead to it.
pub enum Seen {
    Integer(i64),
    ListOf(u64),
    StructEnd,
}

pub type Visit<'a> = &'a mut dyn FnMut(&[i64], Seen);

/// Walks one struct.
pub fn walk(input: &mut dyn Read, visit: Visit) -> io::Result<()> {
    walk_value(input, STRUCT, 0, &mut Vec::new(), visit)
}

const STRUCT: u8 = 12;

fn walk_value(
    input: &mut dyn Read,
    kind: u8,
    depth: usize,
    path: &mut Vec<i64>,
    visit: Visit,
) -> io::Result<()> {
    match kind {
        _ if depth > MAX_DEPTH => return Err(invalid()),
        // A bool within a list, or a byte.
        1..=3 => drop(byte(input)?),
        4..=6 => visit(path, Seen::Integer(signed(input)?)),
        7 => input.read_exact(&mut [0; 8])?,
        8 => {
            let size = varint(input)?;
            io::copy(&mut input.take(size), &mut io::sink())?;
        }
        9 | 10 => {
            let head = byte(input)?;
            let count = if head >> 4 == 15 {
                varint(input)?
            } else {
                u64::from(head >> 4)
            };
            visit(path, Seen::ListOf(count));
            for _ in 0..count {
                walk_value(input, head & 15, depth + 1, path, visit)?;
            }
        }
        STRUCT => walk_fields(input, depth, path, visit)?,
        _ => return Err(invalid()),
    }
    Ok(())
}

fn walk_fields(
    input: &mut dyn Read,
    depth: usize,
    path: &mut Vec<i64>,
    visit: Visit,
) -> io::Result<()> {
    let mut id = 0i64;
    loop {
        let head = byte(input)?;
        if head == 0 {
            visit(path, Seen::StructEnd);
            return Ok(());
        }
        id = if head >> 4 == 0 {
            signed(input)? as i16 as i64
        } else {
            id + i64::from(head >> 4)
        };
        // A bool's value is in its head.
        if !matches!(head & 15, 1 | 2) {
            path.push(id);
            walk_value(input, head & 15, depth + 1, path, visit)?;
            path.pop();
        }
    }
}
