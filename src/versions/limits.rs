//! Bounds on an advisory file. Its size bounds little: YAML's aliases repeat a value of any size for three bytes.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Forty times the built-in file.
pub const FILE_BYTES: u64 = 256 << 10;
pub const RULES: usize = 1000;
/// Of one advisory: more branches than a project ever maintains.
pub const ITEMS: usize = 20;
/// Several sentences.
pub const TEXT_BYTES: usize = 500;

/// A list that is refused as soon as it grows past `LIMIT` items.
#[derive(Clone, Debug)]
pub struct AtMost<T, const LIMIT: usize>(pub Vec<T>);

impl<T, const LIMIT: usize> Default for AtMost<T, LIMIT> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const LIMIT: usize> Deref for AtMost<T, LIMIT> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>, const LIMIT: usize> Deserialize<'de> for AtMost<T, LIMIT> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Items(PhantomData))
    }
}

struct Items<T, const LIMIT: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const LIMIT: usize> Visitor<'de> for Items<T, LIMIT> {
    type Value = AtMost<T, LIMIT>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list, each item starting with `- `")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element()? {
            if items.len() == LIMIT {
                return Err(A::Error::custom(format!("more than the limit of {LIMIT} items")));
            }
            items.push(item);
        }
        Ok(AtMost(items))
    }
}
