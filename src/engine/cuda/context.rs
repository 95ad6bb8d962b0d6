//! An open card, which all of a process's runs on it share.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Result, anyhow};
use cudarc::driver::result;
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
};
use cudarc::driver::sys::{CUcontext, CUmodule};
use dfdx::tensor::{Cuda, CudaError, Synchronize};

use super::inventory::{Identity, failed};
use super::library;
use crate::engine::gpu::driver::Abilities;

/// The driver compiles this for the card at hand, and then keeps it in its cache.
const OLDER_CARDS: &str = concat!(include_str!(concat!(env!("OUT_DIR"), "/older_cards.ptx")), "\0");
static NEWER_CARDS: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/newer_cards.fatbin")));

const AMPERE: usize = 8;
const HOPPER: usize = 9;
/// Left free for graphs, the optimizer's code and the allocator's rounding.
const RESERVE: u64 = 256 << 20;

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

/// By index. A card stays open until the process ends, or until it faults.
static OPEN: Mutex<BTreeMap<usize, Arc<Context>>> = Mutex::new(BTreeMap::new());

fn open_cards() -> MutexGuard<'static, BTreeMap<usize, Arc<Context>>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Context {
    pub identity: Identity,
    pub device: Cuda,
    pub module: CUmodule,
    pub abilities: Abilities,
    /// Whether a launch can start while the one before still runs.
    pub overlaps_launches: bool,
    raw: CUcontext,
}

// SAFETY: the driver's handles may be used from any thread that has made the context its own.
unsafe impl Send for Context {}
unsafe impl Sync for Context {}

impl Context {
    pub fn get(identity: &Identity) -> Result<Arc<Self>> {
        let mut open = open_cards();
        if let Some(context) = open.get(&identity.index) {
            return Ok(context.clone());
        }
        let context = Arc::new(Self::open(identity)?);
        open.insert(identity.index, context.clone());
        Ok(context)
    }

    /// How many of this process's runs are on a card.
    pub fn runs_on(index: usize) -> usize {
        open_cards().get(&index).map_or(0, |context| Arc::strong_count(context) - 1)
    }

    fn open(identity: &Identity) -> Result<Self> {
        let device = Cuda::try_build(identity.index, 0).map_err(|error| match error {
            CudaError::Driver(error) => failed(error),
            other => anyhow!("{other}"),
        })?;
        // dfdx has just made the card's context this thread's.
        let raw = result::ctx::get_current().map_err(failed)?.context("the GPU has no context")?;
        // The older kernels run on any card.
        let generation = identity.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR).unwrap_or(0);
        let mut abilities =
            Abilities { processors: identity.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?, shared_bytes: None };
        let mut image: *const c_void = OLDER_CARDS.as_ptr().cast();
        if generation >= AMPERE {
            abilities.shared_bytes = Some(identity.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?);
            image = NEWER_CARDS.0.as_ptr().cast();
        }
        // SAFETY: the image is a whole fat binary, or PTX that ends in a NUL.
        let module = unsafe { result::module::load_data(image) }.map_err(failed)?;
        let overlaps_launches = generation >= HOPPER && library::has("cuGraphAddDependencies_v2");
        Ok(Self { identity: identity.clone(), device, module, abilities, overlaps_launches, raw })
    }

    /// The default stream is that of the thread's context, and the thread may since have used another card.
    pub fn bind(&self) -> Result<()> {
        // SAFETY: `device` keeps the context alive.
        unsafe { result::ctx::set_current(self.raw) }.map_err(failed)
    }

    /// What no program is using. Freed memory is counted only after a wait.
    pub fn unused_bytes(&self) -> Option<u64> {
        self.device.try_synchronize().ok()?;
        Some(result::mem_get_info().ok()?.0 as u64)
    }

    /// What a run may take. A card that does not say is no reason to refuse anything.
    pub fn free_bytes(&self) -> u64 {
        self.unused_bytes().map_or(u64::MAX, |bytes| bytes.saturating_sub(RESERVE))
    }

    /// Waits for a run's work, which also gives its memory back to the driver. A card that has faulted refuses all
    /// work from then on, so it is closed, and the next run opens it again.
    pub fn finish_run(self: &Arc<Self>) {
        if self.device.try_synchronize().is_err() {
            open_cards().retain(|_, open| !Arc::ptr_eq(open, self));
        }
    }
}
