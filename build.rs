use std::env::var_os;
use std::path::PathBuf;
use std::process::Command;

const KERNELS: &str = "src/engine/gpu/kernels";

fn main() {
    // `include_dir` does not tell Cargo about new files.
    println!("cargo::rerun-if-changed=presets");
    if var_os("CARGO_FEATURE_CUDA").is_some() {
        compile_kernels();
    }
}

/// To PTX for the oldest cards that CUDA 13 supports. The driver compiles that for whichever card it finds.
fn compile_kernels() {
    println!("cargo::rerun-if-changed={KERNELS}");
    let ptx = PathBuf::from(var_os("OUT_DIR").expect("Cargo sets OUT_DIR")).join("kernels.ptx");
    if var_os("CARGO_FEATURE_CUDA_LINT").is_some() {
        return std::fs::write(ptx, "").expect("OUT_DIR is writable");
    }
    let status = Command::new("nvcc")
        .args(["-std=c++17", "-arch=compute_75", "--ptx", &format!("{KERNELS}/all.cu"), "-o"])
        .arg(ptx)
        .status()
        .expect("the `cuda` feature needs the CUDA toolkit's nvcc on the PATH");
    assert!(status.success(), "nvcc could not compile the kernels");
}
