//! A real card, through the CUDA driver.
//!
//! All work goes to the default stream, as dfdx's does, so it runs in order. Graphs are built node by node rather than
//! captured from a stream, so engines on other threads cannot disturb them.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, anyhow, bail};
use cudarc::driver::DevicePtr;
use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use dfdx::tensor::{Cuda, Synchronize};

use super::driver::{Driver, Memory};
use super::launch::{Address, Call, THREADS};
use crate::text;

/// Our kernels, which the driver compiles for the card at hand and then keeps in its cache.
const PTX: &str = concat!(include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx")), "\0");
/// Left free for graphs, the optimizer's code and the allocator's rounding.
const RESERVE: u64 = 256 << 20;

pub struct Card {
    device: Cuda,
    context: sys::CUcontext,
    module: sys::CUmodule,
    functions: HashMap<&'static str, sys::CUfunction>,
    description: String,
    pub processors: usize,
}

pub struct Graph(sys::CUgraphExec);

/// cudarc's own message panics where the driver cannot name its errors.
fn failed(DriverError(code): DriverError) -> anyhow::Error {
    match code {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => anyhow!("the GPU is out of memory"),
        CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
            anyhow!("the NVIDIA driver is older than the CUDA toolkit that built this program")
        }
        _ => anyhow!("the NVIDIA driver reports {code:?}"),
    }
}

fn checked(code: CUresult) -> Result<()> {
    code.result().map_err(failed)
}

/// How many cards the driver shows, which `CUDA_VISIBLE_DEVICES` decides.
pub fn count() -> Result<usize> {
    match result::init().and_then(|()| result::device::get_count()) {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(0),
        count => Ok(count.map_err(failed)? as usize),
    }
}

/// A card's description and its memory in bytes, without opening it.
pub fn identify(index: usize) -> Result<(String, u64)> {
    let visible = std::env::var("CUDA_VISIBLE_DEVICES")
        .map_or(String::new(), |list| format!(" with CUDA_VISIBLE_DEVICES={}", text::plain(&list)));
    match count() {
        Err(cause) => bail!("no GPU can be used: {cause}; --device cpu trains without one"),
        Ok(0) => bail!("no GPU was found{visible}; --device cpu trains without one"),
        Ok(1) if index > 0 => bail!("there is no cuda:{index}; the only GPU{visible} is cuda:0"),
        Ok(count) if index >= count => {
            bail!("there is no cuda:{index}; the GPUs{visible} are cuda:0 to cuda:{}", count - 1)
        }
        Ok(_) => {}
    }
    let (device, mut name) = (result::device::get(index as i32).map_err(failed)?, [0_u8; 256]);
    // SAFETY: the device came from the driver, and the name's buffer is longer than it is told.
    let bytes = unsafe {
        checked(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
        result::device::total_mem(device).map_err(failed)? as u64
    };
    let name = CStr::from_bytes_until_nul(&name)?.to_string_lossy();
    Ok((format!("cuda:{index}, {name}, {}", text::bytes(bytes)), bytes))
}

impl Card {
    pub fn open(index: usize) -> Result<Self> {
        // dfdx panics on a card that is not there.
        let (description, _) = identify(index)?;
        let device = Cuda::try_build(index, 0).map_err(|error| match error {
            dfdx::tensor::CudaError::Driver(error) => failed(error),
            other => anyhow!("{other}"),
        })?;
        // dfdx has just made the card's context this thread's.
        let context = result::ctx::get_current().map_err(failed)?.context("the GPU has no context")?;
        let card = result::device::get(index as i32).map_err(failed)?;
        // SAFETY: the card came from the driver, and the PTX ends in a NUL.
        unsafe {
            let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
            let processors = result::device::get_attribute(card, attribute).map_err(failed)? as usize;
            let module = result::module::load_data(PTX.as_ptr().cast()).map_err(failed)?;
            Ok(Self { device, context, module, functions: HashMap::new(), description, processors })
        }
    }

    /// The default stream is that of the thread's context, and the thread may since have used another card.
    fn bind(&self) -> Result<()> {
        // SAFETY: `device` keeps the context alive.
        unsafe { result::ctx::set_current(self.context) }.map_err(failed)
    }

    /// Hands `start` a call in the driver's form. The driver copies the arguments before it returns.
    fn with_node(&mut self, call: &Call, start: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> CUresult) -> Result<()> {
        if !self.functions.contains_key(call.kernel) {
            // SAFETY: the module stays loaded until the card is dropped.
            let function = unsafe { result::module::get_function(self.module, CString::new(call.kernel)?) };
            self.functions.insert(call.kernel, function.map_err(failed)?);
        }
        let mut arguments: Vec<*mut c_void> =
            call.arguments.iter().map(|words| words.as_ptr().cast_mut().cast()).collect();
        checked(start(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.functions[call.kernel],
            gridDimX: call.grid[0],
            gridDimY: call.grid[1],
            gridDimZ: 1,
            blockDimX: THREADS as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: arguments.as_mut_ptr(),
            extra: null_mut(),
        }))
    }

    /// Adds the calls to `graph`, each waiting for the one before.
    fn chain(&mut self, graph: sys::CUgraph, calls: &[Call]) -> Result<Graph> {
        let (mut last, mut ready) = (None, null_mut());
        for call in calls {
            let (mut node, (before, count)) = (null_mut(), last.as_ref().map_or((null(), 0), |last| (last, 1)));
            // SAFETY: the graph and its last node are live.
            self.with_node(call, |call| unsafe { sys::cuGraphAddKernelNode(&mut node, graph, before, count, call) })?;
            last = Some(node);
        }
        // SAFETY: the graph is live, and what is made of it does not depend on it.
        checked(unsafe { sys::cuGraphInstantiateWithFlags(&mut ready, graph, 0) })?;
        Ok(Graph(ready))
    }
}

impl Driver for Card {
    type Device = Cuda;
    type Graph = Graph;

    fn device(&self) -> &Cuda {
        &self.device
    }

    fn describe(&self) -> String {
        self.description.clone()
    }

    fn processors(&self) -> usize {
        self.processors
    }

    fn free_memory(&self) -> u64 {
        // Freed memory is counted only after a wait. A card that does not say is no reason to refuse anything.
        let memory = self.device.try_synchronize().ok().and_then(|()| result::mem_get_info().ok());
        memory.map_or(u64::MAX, |(free, _)| (free as u64).saturating_sub(RESERVE))
    }

    fn address(memory: &Memory<Self>) -> Address {
        *memory.device_ptr()
    }

    fn record(&mut self, calls: Vec<Call>) -> Result<Graph> {
        self.bind()?;
        let mut graph = null_mut();
        // SAFETY: the graph is made, used and destroyed here.
        unsafe {
            checked(sys::cuGraphCreate(&mut graph, 0))?;
            let ready = self.chain(graph, &calls);
            checked(sys::cuGraphDestroy(graph)).and(ready)
        }
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        self.bind()?;
        // The driver has taken its own copy of pageable memory by the time that it returns.
        unsafe { result::memcpy_htod_async(to, bytes, null_mut()) }.map_err(failed)
    }

    unsafe fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        self.bind()?;
        unsafe { result::memcpy_dtoh_sync(bytes, from) }.map_err(failed)
    }

    unsafe fn launch(&mut self, call: &Call) -> Result<()> {
        self.bind()?;
        let ([width, height], threads) = (call.grid, THREADS as u32);
        self.with_node(call, |node| unsafe {
            sys::cuLaunchKernel(
                node.func,
                width,
                height,
                1,
                threads,
                1,
                1,
                0,
                null_mut(),
                node.kernelParams,
                node.extra,
            )
        })
    }

    unsafe fn replay(&mut self, graph: &Graph) -> Result<()> {
        self.bind()?;
        checked(unsafe { sys::cuGraphLaunch(graph.0, null_mut()) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: programs are dropped before their card, and the driver lets a replay in flight finish.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        // The wait also returns the run's memory from the driver's pool, even while other runs keep the context.
        let _ = self.device.try_synchronize();
        // SAFETY: none of the module's kernels is running.
        let _ = unsafe { result::module::unload(self.module) };
    }
}
