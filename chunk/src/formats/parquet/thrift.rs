//! Enough of Thrift's compact protocol to find the sizes in a footer or a page's header.

use std::io::{self, Read};

use rowcall_record::{Result, fail};

/// Parquet's own structures have half as many levels.
const LEVELS: usize = 16;

/// The types of a field or an element.
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const INTEGERS: std::ops::RangeInclusive<u8> = 4..=6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const SET: u8 = 10;
const STRUCT: u8 = 12;

pub(super) struct Thrift<R> {
    input: R,
    level: usize,
    /// How many bytes have been read.
    pub offset: u64,
}

/// A field of a struct.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub id: i64,
    type_code: u8,
}

impl Field {
    pub fn is_false(self) -> bool {
        self.type_code == FALSE
    }
}

impl<R: Read> Thrift<R> {
    pub fn new(input: R) -> Self {
        Self { input, level: 0, offset: 0 }
    }

    pub fn byte(&mut self) -> Result<u8> {
        let mut byte = [0];
        self.input.read_exact(&mut byte)?;
        self.offset += 1;
        Ok(byte[0])
    }

    pub fn skip_bytes(&mut self, count: u64) -> Result<()> {
        if io::copy(&mut self.input.by_ref().take(count), &mut io::sink())? < count {
            fail!("a value is longer than the room that it has");
        }
        self.offset += count;
        Ok(())
    }

    pub fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        fail!("a number has no end")
    }

    fn signed(&mut self) -> Result<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// The value of a field that holds a size or a count.
    pub fn size(&mut self, field: Field) -> Result<u64> {
        match INTEGERS.contains(&field.type_code).then(|| self.signed()).transpose()? {
            Some(size @ 0..=0x7fff_ffff) => Ok(size as u64),
            _ => fail!("a size is negative or no number"),
        }
    }

    /// Reads a struct. `each` must read or [skip](Self::skip) the field that it is given.
    pub fn fields(&mut self, mut each: impl FnMut(&mut Self, Field) -> Result<()>) -> Result<()> {
        let mut id = 0_i64;
        loop {
            let byte = self.byte()?;
            id = match (byte >> 4, byte & 15) {
                (_, 0) => return Ok(()),
                (0, _) => self.signed()?,
                (step, _) => id.wrapping_add(step.into()),
            };
            each(self, Field { id, type_code: byte & 15 })?;
        }
    }

    /// Reads the start of a list, and returns its length and its elements' type.
    pub fn list(&mut self) -> Result<(u64, u8)> {
        let byte = self.byte()?;
        Ok((if byte >> 4 == 15 { self.varint()? } else { (byte >> 4).into() }, byte & 15))
    }

    pub fn skip(&mut self, field: Field) -> Result<()> {
        self.level += 1;
        match field.type_code {
            _ if self.level > LEVELS => fail!("its structures are nested too deeply"),
            TRUE | FALSE => {}
            BYTE => self.skip_bytes(1)?,
            DOUBLE => self.skip_bytes(8)?,
            code if INTEGERS.contains(&code) => drop(self.varint()?),
            BINARY => self.varint().and_then(|length| self.skip_bytes(length))?,
            LIST | SET => {
                let (length, code) = self.list()?;
                // Only a field has its truth in its type.
                let type_code = if matches!(code, TRUE | FALSE) { BYTE } else { code };
                (0..length).try_for_each(|_| self.skip(Field { id: 0, type_code }))?;
            }
            STRUCT => self.fields(Self::skip)?,
            code => fail!("a field has the unknown type {code}"),
        }
        self.level -= 1;
        Ok(())
    }
}
