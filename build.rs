use std::env::{var, var_os};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

const KERNELS: &str = "src/engine/gpu/kernels";
/// Machine code for Ampere, Ada and Hopper, so that those start at once, and PTX for whatever comes after.
const NEWER_CARDS: [&str; 4] = [
    "--fatbin",
    "-Xfatbin=-compress-all",
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_90,code=[sm_90,compute_90]",
];

fn main() {
    // `include_dir` does not tell Cargo about new files.
    println!("cargo::rerun-if-changed=presets");
    if var_os("CARGO_FEATURE_CUDA").is_some() {
        let out = PathBuf::from(var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
        compile_kernels(&out);
        link_no_nvidia_library(&out);
    }
}

fn compile_kernels(out: &Path) {
    println!("cargo::rerun-if-changed={KERNELS}");
    println!("cargo::rerun-if-env-changed=CUDA_COMPUTE_CAP");
    let older = out.join("older_cards.ptx");
    let newer = out.join("newer_cards.fatbin");
    if var_os("CARGO_FEATURE_CUDA_LINT").is_some() {
        return [older, newer].iter().for_each(|path| std::fs::write(path, "").expect("OUT_DIR is writable"));
    }
    // scripts/with-cuda names the toolkit's oldest card, for dfdx's kernels and for these. Every toolkit has 7.5.
    let oldest: u32 = var("CUDA_COMPUTE_CAP").map_or(75, |text| text.parse().expect("CUDA_COMPUTE_CAP is like 75"));
    let architecture = format!("-arch=compute_{}", oldest.min(75));
    for mut job in [nvcc(&["--ptx", &architecture], &older), nvcc(&NEWER_CARDS, &newer)] {
        assert!(job.wait().is_ok_and(|status| status.success()), "nvcc could not compile the kernels");
    }
}

fn nvcc(options: &[&str], output: &Path) -> Child {
    Command::new("nvcc")
        .args(["-std=c++17", "--threads=0", "-Wno-deprecated-gpu-targets", &format!("{KERNELS}/all.cu")])
        .args(options)
        .arg("-o")
        .arg(output)
        .spawn()
        .expect("the `cuda` feature needs the CUDA toolkit's nvcc on the PATH")
}

/// cudarc asks the linker for these. It finds empty ones first and leaves them out, since
/// src/engine/cuda/library.rs has the functions.
fn link_no_nvidia_library(out: &Path) {
    let linker = var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    let source = out.join("empty.c");
    std::fs::write(&source, "").expect("OUT_DIR is writable");
    for name in ["cuda", "cublas", "cublasLt", "nvrtc"] {
        let library = out.join(format!("lib{name}.so"));
        let status = Command::new(&linker).arg("-shared").arg(&source).arg("-o").arg(library).status();
        assert!(status.is_ok_and(|status| status.success()), "the C compiler could not make an empty library");
    }
    println!("cargo::rustc-link-search=native={}", out.display());
}
