//! Byte strings stored end to end, which saves an allocation for each of a million.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

#[derive(Default)]
pub(super) struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    pub(super) fn push(&mut self, pieces: &[&[u8]]) {
        for piece in pieces {
            self.bytes.extend_from_slice(piece);
        }
        self.ends.push(self.bytes.len());
    }

    pub(super) fn get(&self, at: usize) -> &[u8] {
        let start = at.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..self.ends[at]]
    }
}

/// Distinct keys, in the order in which they first came.
#[derive(Default)]
pub(super) struct Index {
    keys: Keys,
    positions: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Index {
    /// Adds the key if it is new.
    pub(super) fn position(&mut self, key: &[u8]) -> u32 {
        let (hash, next) = (self.hasher.hash_one(key), self.positions.len());
        if let Some(&at) = self
            .positions
            .find(hash, |&at| self.keys.get(at as usize) == key)
        {
            return at;
        }
        self.keys.push(&[key]);
        let hash_at = |&at: &u32| self.hasher.hash_one(self.keys.get(at as usize));
        // Left to grow by itself, the table would fetch the keys in random order, which is far slower.
        if next == self.positions.capacity() {
            self.positions = HashTable::with_capacity(next + 1);
            for at in 0..next as u32 {
                self.positions.insert_unique(hash_at(&at), at, hash_at);
            }
        }
        self.positions.insert_unique(hash, next as u32, hash_at);
        next as u32
    }

    pub(super) fn into_keys(self) -> Keys {
        self.keys
    }
}
