//! A card emulated on the host, for the tests: emulator.cpp is compiled and loaded on first use.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::process::Command;
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use itertools::Itertools;
use libloading::Library;

use super::driver::{Abilities, Driver, Memory};
use super::launch::{Address, Call};

type Launcher =
    unsafe extern "C" fn(*const c_char, u32, u32, usize, *const *const u32, *const usize, usize, bool) -> *const c_char;

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("emulator.so");
    let built = Command::new(std::env::var_os("CXX").unwrap_or_else(|| "c++".into()))
        .args(["-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"])
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/src/engine/gpu/emulator.cpp"), "-o"])
        .arg(&path)
        .output()
        .expect("the tests of the GPU's kernels need a C++ compiler: `c++`, or the one that CXX names");
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    // SAFETY: loading it only lists its kernels.
    unsafe { Library::new(&path) }.unwrap()
});

pub fn kernel_count() -> usize {
    // SAFETY: this is the function's type in emulator.cpp.
    unsafe { LIBRARY.get::<unsafe extern "C" fn() -> usize>(b"kernel_count").unwrap()() }
}

#[derive(Clone)]
pub struct Emulator {
    device: dfdx::tensor::Cpu,
    pub abilities: Abilities,
    is_reversed: bool,
    pub free_memory: u64,
    /// The kernels that it, or a clone of it, has run.
    pub launched: Rc<RefCell<BTreeSet<&'static str>>>,
}

impl Emulator {
    pub fn new(processors: usize) -> Self {
        Self {
            device: Default::default(),
            abilities: Abilities { processors, shared_bytes: Some(99 << 10) },
            is_reversed: false,
            free_memory: 1 << 30,
            launched: Rc::default(),
        }
    }
}

impl Driver for Emulator {
    type Device = dfdx::tensor::Cpu;
    type Graph = Vec<Call>;

    fn device(&self) -> &Self::Device {
        &self.device
    }

    fn describe(&self) -> String {
        format!("an emulated GPU of {} multiprocessors", self.abilities.processors)
    }

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn free_memory(&self) -> u64 {
        self.free_memory
    }

    fn address(memory: &Memory<Self>) -> Address {
        memory.as_ptr() as Address
    }

    fn record(&mut self, calls: Vec<Call>) -> Result<Vec<Call>> {
        Ok(calls)
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        unsafe { (to as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        unsafe { (from as *const u8).copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn launch(&mut self, call: &Call) -> Result<()> {
        self.launched.borrow_mut().insert(call.kernel);
        self.is_reversed = !self.is_reversed;
        let name = CString::new(call.kernel)?;
        let [width, height] = call.grid;
        let values = call.arguments.iter().map(|words| words.as_ptr()).collect_vec();
        let sizes = call.arguments.iter().map(|words| size_of_val(&words[..])).collect_vec();
        unsafe {
            let launch = LIBRARY.get::<Launcher>(b"launch")?;
            let fault = launch(
                name.as_ptr(),
                width,
                height,
                call.shared_bytes,
                values.as_ptr(),
                sizes.as_ptr(),
                sizes.len(),
                self.is_reversed,
            );
            if !fault.is_null() {
                bail!("{}: {}", call.kernel, CStr::from_ptr(fault).to_string_lossy());
            }
        }
        Ok(())
    }

    /// Each launch runs as late as its order allows, so that one that lacks a wait gives a wrong result.
    unsafe fn replay(&mut self, graph: &Vec<Call>) -> Result<()> {
        let mut is_done = vec![false; graph.len()];
        let mut wanted = (0..graph.len()).collect_vec();
        while let Some(&index) = wanted.last() {
            if let Some(&earlier) = graph[index].after.iter().find(|&&earlier| !is_done[earlier]) {
                wanted.push(earlier);
                continue;
            }
            wanted.pop();
            if !std::mem::replace(&mut is_done[index], true) {
                unsafe { self.launch(&graph[index]) }?;
            }
        }
        Ok(())
    }
}
