fn main() {
    // `include_dir` does not tell Cargo about new files.
    println!("cargo::rerun-if-changed=presets");
}
