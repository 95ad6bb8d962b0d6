//! One run's use of a real card, through the CUDA driver.
//!
//! All work but the reading of the loss goes to the default stream, as dfdx's does, so it runs in order. Graphs are built node by node rather than
//! captured from a stream, so engines on other threads cannot disturb them.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::sys::{self, CUgraph, CUgraphNode};
use cudarc::driver::{DevicePtr, result};
use dfdx::tensor::Cuda;

use super::context::Context;
use super::inventory::{Identity, checked, failed};
use super::library;
use crate::engine::gpu::driver::{Abilities, Driver, Memory};
use crate::engine::gpu::launch::{Address, Call, THREADS};
use crate::text;

/// cuda.h's `CUgraphEdgeData` for a programmatic edge: the later kernel starts early, and waits in `await_inputs`.
const OVERLAPPING_EDGE: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];

pub struct Card {
    context: Arc<Context>,
    functions: HashMap<&'static str, sys::CUfunction>,
    pub abilities: Abilities,
    /// A stream that waits for nothing but the mark, and that mark.
    reader: Option<(sys::CUstream, sys::CUevent)>,
}

pub struct Graph(sys::CUgraphExec);

impl Card {
    pub fn new(context: Arc<Context>) -> Self {
        Self { abilities: context.abilities, context, functions: HashMap::new(), reader: None }
    }

    fn function(&mut self, call: &Call) -> Result<sys::CUfunction> {
        if let Some(&function) = self.functions.get(call.kernel) {
            return Ok(function);
        }
        // SAFETY: the module stays loaded for as long as the context.
        let function = unsafe { result::module::get_function(self.context.module, CString::new(call.kernel)?) };
        let function = function.map_err(failed)?;
        if let Some(most) = self.context.abilities.shared_bytes.filter(|_| call.shared_bytes > 0) {
            let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function came from the driver.
            checked(unsafe { sys::cuFuncSetAttribute(function, attribute, most as i32) })?;
        }
        self.functions.insert(call.kernel, function);
        Ok(function)
    }

    fn add_node(&mut self, graph: CUgraph, call: &Call, after: &[CUgraphNode]) -> Result<CUgraphNode> {
        let mut arguments = addresses(call);
        let parameters = sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.function(call)?,
            gridDimX: call.grid[0],
            gridDimY: call.grid[1],
            gridDimZ: 1,
            blockDimX: THREADS as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: call.shared_bytes as u32,
            kernelParams: arguments.as_mut_ptr(),
            extra: null_mut(),
        };
        let mut node = null_mut();
        let first = after.first().map_or(std::ptr::null(), |_| after.as_ptr());
        // SAFETY: the graph and its nodes are live, and the driver copies the arguments before it returns.
        checked(unsafe { sys::cuGraphAddKernelNode(&mut node, graph, first, after.len(), &parameters) })?;
        Ok(node)
    }

    fn instantiate(&mut self, graph: CUgraph, calls: &[Call]) -> Result<Graph> {
        let mut nodes = Vec::new();
        for call in calls {
            let after: Vec<CUgraphNode> = call.after.iter().map(|&index| nodes[index]).collect();
            if after.is_empty() || !self.context.overlaps_launches {
                nodes.push(self.add_node(graph, call, &after)?);
                continue;
            }
            // It overlaps the one before it in its own line, and waits outright for the other line.
            let node = self.add_node(graph, call, &after[1..])?;
            let from = after.as_ptr().cast();
            let to = from_ref(&node).cast();
            // SAFETY: the graph and both nodes are live, and there is one of each thing.
            let status = unsafe {
                library::cuGraphAddDependencies_v2(graph.cast(), from, to, OVERLAPPING_EDGE.as_ptr().cast(), 1)
            };
            ensure!(status == 0, "the NVIDIA driver reports error {status}");
            nodes.push(node);
        }
        let mut ready = null_mut();
        // SAFETY: the graph is live, and what is made of it does not depend on it.
        checked(unsafe { sys::cuGraphInstantiateWithFlags(&mut ready, graph, 0) })?;
        Ok(Graph(ready))
    }
}

fn addresses(call: &Call) -> Vec<*mut c_void> {
    call.arguments.iter().map(|words| words.as_ptr().cast_mut().cast()).collect()
}

impl Driver for Card {
    type Device = Cuda;
    type Graph = Graph;

    fn device(&self) -> &Cuda {
        &self.context.device
    }

    fn describe(&self) -> String {
        let Identity { index, model, total_bytes, .. } = &self.context.identity;
        let used = total_bytes.saturating_sub(self.context.unused_bytes().unwrap_or(0));
        format!("cuda:{index}, {} of {} used, {model}", text::bytes(used), text::bytes(*total_bytes))
    }

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn free_memory(&self) -> u64 {
        self.context.free_bytes()
    }

    fn address(memory: &Memory<Self>) -> Address {
        *memory.device_ptr()
    }

    fn record(&mut self, calls: Vec<Call>) -> Result<Graph> {
        self.context.bind()?;
        let mut graph = null_mut();
        // SAFETY: the graph is made, used and destroyed here.
        unsafe {
            checked(sys::cuGraphCreate(&mut graph, 0))?;
            let ready = self.instantiate(graph, &calls);
            sys::cuGraphDestroy(graph);
            ready
        }
    }

    fn mark(&mut self) -> Result<()> {
        // As with the second line of launches, older cards keep to the default stream.
        if !self.abilities.is_ampere_or_later() {
            return Ok(());
        }
        self.context.bind()?;
        let (stream, event) = match self.reader {
            Some(reader) => reader,
            None => {
                let stream = result::stream::create(result::stream::StreamKind::NonBlocking).map_err(failed)?;
                let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map_err(failed)?;
                *self.reader.insert((stream, event))
            }
        };
        // SAFETY: both live until the card is dropped.
        unsafe {
            checked(sys::cuEventRecord(event, null_mut()))?;
            checked(sys::cuStreamWaitEvent(stream, event, 0))
        }
    }

    unsafe fn read_marked(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        let Some((stream, _)) = self.reader else { return unsafe { self.read(from, bytes) } };
        unsafe {
            result::memcpy_dtoh_async(bytes, from, stream).map_err(failed)?;
            checked(sys::cuStreamSynchronize(stream))
        }
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        self.context.bind()?;
        // The driver has taken its own copy of pageable memory by the time that it returns.
        unsafe { result::memcpy_htod_async(to, bytes, null_mut()) }.map_err(failed)
    }

    unsafe fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        self.context.bind()?;
        unsafe { result::memcpy_dtoh_sync(bytes, from) }.map_err(failed)
    }

    unsafe fn launch(&mut self, call: &Call) -> Result<()> {
        self.context.bind()?;
        let function = self.function(call)?;
        let grid = (call.grid[0], call.grid[1], 1);
        let block = (THREADS as u32, 1, 1);
        unsafe {
            result::launch_kernel(function, grid, block, call.shared_bytes as u32, null_mut(), &mut addresses(call))
        }
        .map_err(failed)
    }

    unsafe fn replay(&mut self, graph: &Graph) -> Result<()> {
        self.context.bind()?;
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
        self.context.finish_run();
        if let Some((stream, event)) = self.reader {
            // SAFETY: nothing else has them.
            unsafe {
                sys::cuStreamDestroy_v2(stream);
                sys::cuEventDestroy_v2(event);
            }
        }
    }
}
