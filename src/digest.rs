//! Hashes that are the same in every build, for seeds and for telling contents apart.

use serde::{Deserialize, Serialize};

/// FNV-1a over what it has been given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(u64);

impl Default for Digest {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

const PRIME: u64 = 0x100_0000_01b3;
/// What none to eight zero bytes multiply the hash by.
const ZEROS: [u64; 9] = {
    let mut powers = [1_u64; 9];
    let mut count = 1;
    while count < powers.len() {
        powers[count] = powers[count - 1].wrapping_mul(PRIME);
        count += 1;
    }
    powers
};

impl Digest {
    fn bytes(self, bytes: &[u8]) -> Self {
        let mut hash = self.0;
        for &byte in bytes {
            hash = (hash ^ u64::from(byte)).wrapping_mul(PRIME);
        }
        Self(hash)
    }

    /// Its eight bytes, lowest first. Most numbers are small, so their zero bytes are taken in one step.
    pub fn number(self, number: u64) -> Self {
        let zeros = number.leading_zeros() as usize / 8;
        Self(self.bytes(&number.to_le_bytes()[..8 - zeros]).0.wrapping_mul(ZEROS[zeros]))
    }

    pub fn sizes(self, sizes: &[usize]) -> Self {
        let mut digest = self.number(sizes.len() as u64);
        for &size in sizes {
            digest = digest.number(size as u64);
        }
        digest
    }

    pub fn real(self, real: f64) -> Self {
        self.number(real.to_bits())
    }

    pub fn flag(self, flag: bool) -> Self {
        self.number(flag.into())
    }

    pub fn text(self, text: &str) -> Self {
        self.number(text.len() as u64).bytes(text.as_bytes())
    }

    /// For megabytes, which the processor's own checksum takes far faster.
    pub fn bulk(self, bytes: &[u8]) -> Self {
        self.number(bytes.len() as u64).number(crc32c::crc32c(bytes).into())
    }

    pub fn digest(self, other: Self) -> Self {
        self.number(other.0)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        format!("{:016x}", digest.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

/// A seed for one named use of a run's seed. SplitMix64 spreads the hash over all the bits.
pub fn seed_from(seed: u64, name: &str) -> u64 {
    let Digest(hash) = Digest::default().bytes(name.as_bytes());
    let mut mixed = hash ^ seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
