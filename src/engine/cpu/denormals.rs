//! Vanishing gradients reach denormal numbers, on which x86 processors can be a hundred times slower.

/// Treats denormals as zero on this thread, until dropped.
pub struct FlushDenormals {
    #[cfg(target_arch = "x86_64")]
    previous: u32,
}

#[cfg(target_arch = "x86_64")]
impl FlushDenormals {
    pub fn new() -> Self {
        const FLUSH_RESULTS_AND_INPUTS: u32 = 0x8040;
        let mut previous = 0_u32;
        // SAFETY: stores the control register in a local.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut previous, options(nostack)) };
        Self::load(previous | FLUSH_RESULTS_AND_INPUTS);
        Self { previous }
    }

    fn load(control: u32) {
        // SAFETY: only the treatment of denormals changes, and no address or branch that matters depends on one.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const control, options(nostack)) };
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for FlushDenormals {
    fn drop(&mut self) {
        Self::load(self.previous);
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl FlushDenormals {
    pub fn new() -> Self {
        Self {}
    }
}
