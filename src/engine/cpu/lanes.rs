//! The vector that every kernel is written over, once, for AVX-512, AVX2, NEON or no SIMD at all.
//!
//! Everything here is `inline(always)`: the instructions exist only inside [`Isa::enabled`].

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use pulp::Simd;

/// An instruction set, with the shuffles that pulp does not offer portably.
pub trait Isa: Simd {
    const NAME: &'static str;

    /// Runs `work` with the set's instructions. Asking for an `FnOnce` matters: any other closure would be called
    /// through a shim that lacks them, and that the compiler need not inline.
    #[inline(always)]
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        self.vectorize(work)
    }

    /// Makes the compiler finish a value before it loads anything more. With few registers, an early load costs a sum
    /// its register.
    #[inline(always)]
    fn settled(self, value: Self::f32s) -> Self::f32s {
        value
    }

    /// The even lanes of `a` and then of `b`, and likewise their odd lanes.
    fn evens_and_odds(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2];

    /// The sums of neighbouring lanes: those of `a`, then those of `b`.
    #[inline(always)]
    fn pair_sums(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
        let [evens, odds] = self.evens_and_odds(a, b);
        self.add_f32s(evens, odds)
    }
}

impl Isa for pulp::Scalar {
    const NAME: &'static str = "scalar";

    fn evens_and_odds(self, a: f32, b: f32) -> [f32; 2] {
        [a, b]
    }
}

#[cfg(target_arch = "x86_64")]
impl Isa for pulp::x86::V4 {
    const NAME: &'static str = "avx512";

    #[inline(always)]
    fn evens_and_odds(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        use pulp::cast;
        const EVEN: [u32; 16] = [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30];
        const ODD: [u32; 16] = [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31];
        let even = self.avx512f._mm512_permutex2var_ps(cast(a), cast(EVEN), cast(b));
        let odd = self.avx512f._mm512_permutex2var_ps(cast(a), cast(ODD), cast(b));
        [cast(even), cast(odd)]
    }
}

#[cfg(target_arch = "x86_64")]
impl Isa for pulp::x86::V3 {
    const NAME: &'static str = "avx2";

    #[inline(always)]
    fn settled(self, value: Self::f32s) -> Self::f32s {
        use std::arch::x86_64::__m256;
        #[inline]
        #[target_feature(enable = "avx")]
        fn settle(mut value: __m256) -> __m256 {
            // SAFETY: it has no instructions.
            unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags)) };
            value
        }
        // SAFETY: `self` is proof of AVX.
        pulp::cast(unsafe { settle(pulp::cast(value)) })
    }

    #[inline(always)]
    fn evens_and_odds(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        use pulp::cast;
        let even = self.avx._mm256_shuffle_ps::<0b10_00_10_00>(cast(a), cast(b));
        let odd = self.avx._mm256_shuffle_ps::<0b11_01_11_01>(cast(a), cast(b));
        let even = self.avx2._mm256_permute4x64_pd::<0b11_01_10_00>(cast(even));
        let odd = self.avx2._mm256_permute4x64_pd::<0b11_01_10_00>(cast(odd));
        [cast(even), cast(odd)]
    }

    /// Adding first saves one of the two shuffles across halves.
    #[inline(always)]
    fn pair_sums(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
        use pulp::cast;
        let even = self.avx._mm256_shuffle_ps::<0b10_00_10_00>(cast(a), cast(b));
        let odd = self.avx._mm256_shuffle_ps::<0b11_01_11_01>(cast(a), cast(b));
        cast(self.avx2._mm256_permute4x64_pd::<0b11_01_10_00>(cast(self.avx._mm256_add_ps(even, odd))))
    }
}

#[cfg(target_arch = "aarch64")]
impl Isa for pulp::aarch64::Neon {
    const NAME: &'static str = "neon";

    #[inline(always)]
    fn evens_and_odds(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        let [a0, a1, a2, a3]: [f32; 4] = pulp::cast(a);
        let [b0, b1, b2, b3]: [f32; 4] = pulp::cast(b);
        [pulp::cast([a0, a2, b0, b2]), pulp::cast([a1, a3, b1, b3])]
    }
}

/// One element of several samples, or several channels of one.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd>(pub S::f32s, pub S);

#[derive(Clone, Copy)]
pub struct Mask<S: Simd>(S::m32s, S);

/// The bits of [`Lanes`], for hashing and for taking floats apart.
#[derive(Clone, Copy)]
pub struct Bits<S: Simd>(S::u32s, S);

macro_rules! operators {
    ($type:ident, $scalar:ty: $($trait:ident $method:ident $simd:ident),*) => {$(
        impl<S: Simd> $trait for $type<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.1.$simd(self.0, other.0), self.1)
            }
        }
        impl<S: Simd> $trait<$scalar> for $type<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: $scalar) -> Self {
                self.$method(Self::splat(self.1, other))
            }
        }
    )*};
}
operators!(Lanes, f32: Add add add_f32s, Sub sub sub_f32s, Mul mul mul_f32s, Div div div_f32s);
operators!(Bits, u32: Add add add_u32s, Mul mul mul_u32s, BitAnd bitand and_u32s, BitOr bitor or_u32s);
operators!(Bits, u32: BitXor bitxor xor_u32s, Shl shl wrapping_dyn_shl_u32s, Shr shr wrapping_dyn_shr_u32s);

impl<S: Simd> Neg for Lanes<S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        self * -1.0
    }
}

impl<S: Simd> Mask<S> {
    #[inline(always)]
    pub fn select(self, yes: Lanes<S>, no: Lanes<S>) -> Lanes<S> {
        Lanes(self.1.select_f32s(self.0, yes.0, no.0), self.1)
    }

    /// `value` where the mask holds, and zero elsewhere.
    #[inline(always)]
    pub fn keep(self, value: Lanes<S>) -> Lanes<S> {
        self.select(value, value.all(0.0))
    }
}

impl<S: Simd> Bits<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: u32) -> Self {
        Self(simd.splat_u32s(value), simd)
    }

    /// 0, 1, 2, …
    #[inline(always)]
    pub fn counting(simd: S) -> Self {
        const NUMBERS: [u32; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        Self(bytemuck::pod_read_unaligned(bytemuck::cast_slice(&NUMBERS[..S::F32_LANES])), simd)
    }

    #[inline(always)]
    pub fn floats(self) -> Lanes<S> {
        Lanes(self.1.transmute_f32s_u32s(self.0), self.1)
    }

    #[inline(always)]
    pub fn below(self, limit: u32) -> Mask<S> {
        Mask(self.1.less_than_u32s(self.0, self.1.splat_u32s(limit)), self.1)
    }

    #[inline(always)]
    pub fn equals(self, value: u32) -> Mask<S> {
        Mask(self.1.equal_u32s(self.0, self.1.splat_u32s(value)), self.1)
    }
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd.splat_f32s(value), simd)
    }

    #[inline(always)]
    pub fn all(self, value: f32) -> Self {
        Self::splat(self.1, value)
    }

    /// `self * factor + addend`
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.1.mul_add_e_f32s(self.0, factor.0, addend.0), self.1)
    }

    /// False for a NaN.
    #[inline(always)]
    pub fn above(self, other: Self) -> Mask<S> {
        Mask(self.1.greater_than_f32s(self.0, other.0), self.1)
    }

    /// Whether `self` replaces `best` as a maximum. A NaN does, so that none is hidden.
    #[inline(always)]
    pub fn beats(self, best: Self) -> Mask<S> {
        let is_nan = self.1.not_m32s(self.1.equal_f32s(self.0, self.0));
        Mask(self.1.or_m32s(self.above(best).0, is_nan), self.1)
    }

    /// Keeps a NaN.
    #[inline(always)]
    pub fn at_least(self, low: f32) -> Self {
        self.all(low).above(self).select(self.all(low), self)
    }

    /// Keeps a NaN.
    #[inline(always)]
    pub fn clamp(self, low: f32, high: f32) -> Self {
        self.above(self.all(high)).select(self.all(high), self.at_least(low))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.1.abs_f32s(self.0), self.1)
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.1.sqrt_f32s(self.0), self.1)
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.1.reduce_sum_f32s(self.0)
    }

    #[inline(always)]
    pub fn bits(self) -> Bits<S> {
        Bits(self.1.transmute_u32s_f32s(self.0), self.1)
    }

    #[inline(always)]
    pub fn polynomial<const N: usize>(self, highest_first: [f32; N]) -> Self {
        let mut value = self.all(highest_first[0]);
        for &coefficient in &highest_first[1..] {
            value = value.mul_add(self, self.all(coefficient));
        }
        value
    }

    /// eˣ = 2ⁿ·eʳ, with eʳ from its Taylor series; good to about one unit in the last place.
    #[inline(always)]
    pub fn exp(self) -> Self {
        // Adding this rounds to a whole number, and leaves n + 127 in the lowest bits.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        const LN_2_HIGH: f32 = 0.693_359_4;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let x = self.clamp(-87.0, 87.0);
        let shifted = x.mul_add(x.all(std::f32::consts::LOG2_E), x.all(ROUNDER));
        let n = shifted - ROUNDER;
        let r = n.mul_add(x.all(-LN_2_LOW), n.mul_add(x.all(-LN_2_HIGH), x));
        r.polynomial([1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]) * (shifted.bits() << 23).floats()
    }

    /// For positive numbers: ln x = n·ln 2 + 2·atanh((m − 1) / (m + 1)), where x = 2ⁿ·m and m is near 1.
    #[inline(always)]
    pub fn ln(self) -> Self {
        const ROOT_HALF: u32 = std::f32::consts::FRAC_1_SQRT_2.to_bits();
        const TWO_TO_23: f32 = 8_388_608.0;
        let bits = self.bits() + (1.0_f32.to_bits() - ROOT_HALF);
        let n = ((bits >> 23) | TWO_TO_23.to_bits()).floats() - (TWO_TO_23 + 127.0);
        let m = ((bits & 0x007f_ffff) + ROOT_HALF).floats();
        let s = (m - 1.0) / (m + 1.0);
        n.mul_add(n.all(std::f32::consts::LN_2), s * (s * s).polynomial([2.0 / 9.0, 2.0 / 7.0, 0.4, 2.0 / 3.0, 2.0]))
    }
}

impl<S: Isa> Lanes<S> {
    /// Adds `a · b` to a running sum of a register tile.
    #[inline(always)]
    pub fn accumulate(&mut self, a: Self, b: Self) {
        self.0 = self.1.settled(a.mul_add(b, *self).0);
    }

    #[inline(always)]
    pub fn evens_and_odds(self, other: Self) -> [Self; 2] {
        let [evens, odds] = self.1.evens_and_odds(self.0, other.0);
        [Self(evens, self.1), Self(odds, self.1)]
    }
}

/// The horizontal sum of each of up to 32 vectors, at far less than the cost of summing each alone.
#[inline(always)]
pub fn sums<S: Isa>(vectors: &mut [Lanes<S>]) -> [f32; 32] {
    let mut count = vectors.len();
    super::unrolled!(ROUND in [0, 1, 2, 3] {
        if S::F32_LANES >> ROUND > 1 {
            for index in 0..count.div_ceil(2) {
                let a = vectors[2 * index];
                let b = vectors[(2 * index + 1).min(count - 1)];
                vectors[index] = Lanes(a.1.pair_sums(a.0, b.0), a.1);
            }
            count = count.div_ceil(2);
        }
    });
    let mut out = [0.0; 32];
    for index in 0..count {
        let lanes: &[f32] = bytemuck::cast_slice(std::slice::from_ref(&vectors[index].0));
        out[index * S::F32_LANES..][..S::F32_LANES].copy_from_slice(lanes);
    }
    out
}
