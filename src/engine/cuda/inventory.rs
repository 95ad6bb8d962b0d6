//! What can be learned about the cards without opening them, which takes time and some of their memory.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute, CUresult};
use libloading::Library;

use super::library;
use crate::text;

pub fn failed(error: DriverError) -> anyhow::Error {
    match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => anyhow!("the GPU is out of memory"),
        CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
            anyhow!("the NVIDIA driver is older than the CUDA toolkit that built this program")
        }
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU | CUresult::CUDA_ERROR_INVALID_PTX => {
            anyhow!("the GPU is older than the CUDA toolkit that built this program supports")
        }
        code => {
            let words = error.error_string().map(CStr::to_string_lossy).unwrap_or_default();
            anyhow!("the NVIDIA driver reports error {} ({words})", code as u32)
        }
    }
}

pub fn checked(code: CUresult) -> Result<()> {
    code.result().map_err(failed)
}

/// How many cards the driver shows, which `CUDA_VISIBLE_DEVICES` decides.
pub fn count() -> Result<usize> {
    ensure!(library::is_installed(), "this machine has no NVIDIA driver");
    match result::init().and_then(|()| result::device::get_count()) {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(0),
        count => Ok(count.map_err(failed)? as usize),
    }
}

#[derive(Clone)]
pub struct Identity {
    pub index: usize,
    pub model: String,
    pub total_bytes: u64,
    device: CUdevice,
}

impl Identity {
    pub fn of(index: usize) -> Result<Self> {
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
        let device = result::device::get(index as i32).map_err(failed)?;
        let mut name = [0_u8; 256];
        // SAFETY: the device came from the driver, and the name's buffer is longer than it is told.
        let total_bytes = unsafe {
            checked(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
            result::device::total_mem(device).map_err(failed)? as u64
        };
        let model = CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned();
        Ok(Self { index, model, total_bytes, device })
    }

    pub fn name(&self) -> String {
        format!("cuda:{} ({})", self.index, self.model)
    }

    pub fn attribute(&self, attribute: CUdevice_attribute) -> Result<usize> {
        // SAFETY: the device came from the driver.
        Ok(unsafe { result::device::get_attribute(self.device, attribute) }.map_err(failed)? as usize)
    }

    /// From NVML, the library behind nvidia-smi, if it is there and says.
    pub fn free_bytes(&self) -> Option<u64> {
        // SAFETY: this is NVIDIA's library, and the type is that of nvml.h.
        static NVML: LazyLock<Option<Library>> = LazyLock::new(|| unsafe {
            let library = Library::new("libnvidia-ml.so.1").ok()?;
            (library.get::<unsafe extern "C" fn() -> u32>(b"nvmlInit_v2").ok()?() == 0).then_some(library)
        });
        type Find = unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> u32;
        type Measure = unsafe extern "C" fn(*mut c_void, *mut [u64; 3]) -> u32;

        let nvml = NVML.as_ref()?;
        // The two libraries number the cards differently.
        let mut bus = [0; 32];
        let mut card = std::ptr::null_mut();
        let mut memory = [0; 3];
        // SAFETY: the types are those of nvml.h, and the bus's buffer is longer than it is told.
        let has_answered = unsafe {
            checked(sys::cuDeviceGetPCIBusId(bus.as_mut_ptr(), bus.len() as i32 - 1, self.device)).is_ok()
                && nvml.get::<Find>(b"nvmlDeviceGetHandleByPciBusId_v2").ok()?(bus.as_ptr(), &mut card) == 0
                && nvml.get::<Measure>(b"nvmlDeviceGetMemoryInfo").ok()?(card, &mut memory) == 0
        };
        let [_total, free, _used] = memory;
        has_answered.then_some(free)
    }
}
