//! Gives the shared library the name under which the vendor-named files ask for it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // `nodelete` keeps the library loaded, because its threads and its exit handler outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libringlab-fakes.so,-z,nodelete");
}
