//! Stores large values in parts of their own, so that they are not rewritten with every change.

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A larger value gets a part of its own.
pub(super) const INLINE_BYTES: usize = 1024;

/// The contents of parts that hold one value each, by number.
pub(super) type Blobs = FxHashMap<u32, Vec<u8>>;

/// Hands out part numbers, and collects what is to be written under them.
pub(super) struct BlobWriter<'a> {
    pub last_part: &'a mut u32,
    pub written: Vec<(u32, Vec<u8>)>,
}

impl BlobWriter<'_> {
    pub fn next_part(&mut self) -> u32 {
        *self.last_part += 1;
        *self.last_part
    }

    pub fn write(&mut self, data: Vec<u8>) -> u32 {
        let part = self.next_part();
        self.written.push((part, data));
        part
    }
}

pub(super) fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    postcard::to_stdvec(value).expect("writing to memory cannot fail")
}

pub(super) fn take_blob(blobs: &mut Blobs, part: u32) -> Result<Vec<u8>, String> {
    blobs.remove(&part).ok_or_else(|| format!("its part {part} is missing"))
}

/// A value that is stored inline or, if it is large, spilled to a part of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Spilled<T> {
    pub value: T,
    pub part: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Location<T> {
    Part(u32),
    Inline(T),
}

impl<T: Serialize + DeserializeOwned> Spilled<T> {
    pub fn new(value: T) -> Self {
        Self { value, part: None }
    }

    pub fn write(&mut self, bytes: impl Fn(&T) -> usize, writer: &mut BlobWriter) {
        if self.part.is_none() && bytes(&self.value) > INLINE_BYTES {
            self.part = Some(writer.write(encode(&self.value)));
        }
    }

    pub fn read(&mut self, blobs: &mut Blobs) -> Result<(), String> {
        if let Some(part) = self.part {
            self.value = postcard::from_bytes(&take_blob(blobs, part)?)
                .map_err(|error| error.to_string())?;
        }
        Ok(())
    }
}

impl<T: Serialize> Serialize for Spilled<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.part.map_or(Location::Inline(&self.value), Location::Part).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Spilled<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Location::deserialize(deserializer)? {
            Location::Part(part) => Self { value: T::default(), part: Some(part) },
            Location::Inline(value) => Self { value, part: None },
        })
    }
}
