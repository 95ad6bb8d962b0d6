//! The NVIDIA functions that dfdx, cudarc and this engine link against, each looked up in the driver on first use.
//!
//! So the program starts where there is no driver, and needs no other NVIDIA library. A function that is missing here
//! fails the link.

#![allow(non_snake_case)]

use std::ffi::c_void;
use std::sync::LazyLock;

use libloading::Library;

type Pointer = *const c_void;
type Status = u32;

const SUCCESS: Status = 0;
const NOT_FOUND: Status = 500;

// SAFETY: this is NVIDIA's driver, which every CUDA program loads.
static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());

pub fn is_installed() -> bool {
    DRIVER.is_some()
}

/// Older drivers lack the newer functions.
pub fn has(function: &str) -> bool {
    // SAFETY: it is not called.
    unsafe { find::<Pointer>(function) }.is_some()
}

/// # Safety
/// `F` must be the type of the driver's function of that name.
unsafe fn find<F: Copy>(name: &str) -> Option<F> {
    Some(*unsafe { DRIVER.as_ref()?.get::<F>(name.as_bytes()) }.ok()?)
}

/// Defines each function as a call to the driver's, and passes its status through `$report`.
macro_rules! forward {
    ($report:expr; $($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            type Function = unsafe extern "C" fn($($type),*) -> Status;
            // SAFETY: the types are those of cuda.h, and the caller keeps the function's own conditions.
            static FUNCTION: LazyLock<Option<Function>> = LazyLock::new(|| unsafe { find(stringify!($name)) });
            $report(FUNCTION.map_or(NOT_FOUND, |function| unsafe { function($($argument),*) }))
        }
    )*};
}

forward! {
    std::convert::identity;
    cuInit(flags: u32);
    cuGetErrorString(status: Status, text: Pointer);
    cuDeviceGet(device: Pointer, index: i32);
    cuDeviceGetCount(count: Pointer);
    cuDeviceGetName(name: Pointer, len: i32, device: i32);
    cuDeviceGetPCIBusId(id: Pointer, len: i32, device: i32);
    cuDeviceGetAttribute(value: Pointer, attribute: u32, device: i32);
    cuDeviceTotalMem_v2(bytes: Pointer, device: i32);
    cuDevicePrimaryCtxRetain(context: Pointer, device: i32);
    cuCtxGetCurrent(context: Pointer);
    cuEventCreate(event: Pointer, flags: u32);
    cuStreamCreate(stream: Pointer, flags: u32);
    cuStreamSynchronize(stream: Pointer);
    cuMemGetInfo_v2(free: Pointer, total: Pointer);
    cuMemAlloc_v2(address: Pointer, bytes: usize);
    cuMemAllocAsync(address: Pointer, bytes: usize, stream: Pointer);
    cuMemsetD8_v2(address: u64, value: u8, bytes: usize);
    cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Pointer);
    cuMemcpyHtoDAsync_v2(to: u64, from: Pointer, bytes: usize, stream: Pointer);
    cuMemcpyDtoH_v2(to: Pointer, from: u64, bytes: usize);
    cuMemcpyDtoHAsync_v2(to: Pointer, from: u64, bytes: usize, stream: Pointer);
    cuModuleLoad(module: Pointer, path: Pointer);
    cuModuleLoadData(module: Pointer, image: Pointer);
    cuModuleGetFunction(function: Pointer, module: Pointer, name: Pointer);
    cuFuncSetAttribute(function: Pointer, attribute: u32, value: i32);
    cuGraphCreate(graph: Pointer, flags: u32);
    cuGraphAddKernelNode(node: Pointer, graph: Pointer, after: Pointer, count: usize, parameters: Pointer);
    cuGraphAddDependencies_v2(graph: Pointer, from: Pointer, to: Pointer, edges: Pointer, count: usize);
    cuGraphInstantiateWithFlags(ready: Pointer, graph: Pointer, flags: u64);
    cuGraphLaunch(ready: Pointer, stream: Pointer);
    cuLaunchKernel(
        function: Pointer, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Pointer, arguments: Pointer, extra: Pointer
    );
}

// After a fault these all fail, and cudarc would then panic inside `Drop`, which aborts the program. The run has its
// error already, and the driver frees everything with the context.
forward! {
    |_| SUCCESS;
    cuCtxSetCurrent(context: Pointer);
    cuDevicePrimaryCtxRelease_v2(device: i32);
    cuEventRecord(event: Pointer, stream: Pointer);
    cuEventDestroy_v2(event: Pointer);
    cuStreamWaitEvent(stream: Pointer, event: Pointer, flags: u32);
    cuStreamDestroy_v2(stream: Pointer);
    cuMemFree_v2(address: u64);
    cuMemFreeAsync(address: u64, stream: Pointer);
    cuModuleUnload(module: Pointer);
    cuGraphDestroy(graph: Pointer);
    cuGraphExecDestroy(ready: Pointer);
}

// dfdx makes a cuBLAS handle for every device. Its optimizers never use one, so it is given none.

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasCreate_v2(handle: *mut Pointer) -> Status {
    // SAFETY: cudarc passes the address of a local.
    unsafe { handle.write(std::ptr::null()) };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(_: Pointer, _: Pointer) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cublasDestroy_v2(_: Pointer) -> Status {
    SUCCESS
}
