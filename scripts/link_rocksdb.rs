//! The build script of every crate that links RocksDB. A prebuilt one, named by `ROCKSDB_LIB_DIR`,
//! is outside the loader's path, and so is the newer `libstdc++` beside it.

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(directory) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
}
