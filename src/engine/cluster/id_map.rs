//! A hash map that keeps consecutive ids side by side. Pods are mostly handled in their order of
//! arrival, so in a large cluster this spares most lookups a cache miss.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use rustc_hash::FxHasher;

const NEIGHBOURS: u64 = 8;

pub type IdMap<K, V> = HashMap<K, V, BuildHasherDefault<IdHasher>>;

#[derive(Default)]
pub struct IdHasher {
    block: FxHasher,
    place: u64,
}

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.block.write(bytes);
    }

    fn write_u64(&mut self, id: u64) {
        self.block.write_u64(id / NEIGHBOURS);
        self.place ^= id % NEIGHBOURS;
    }

    /// The low bits choose the bucket, and the high bits tell its neighbours apart.
    fn finish(&self) -> u64 {
        self.block.finish() ^ self.place ^ self.place.reverse_bits()
    }
}
