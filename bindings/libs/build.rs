//! Builds the small C libraries, and writes the table of files that `src/lib.rs` embeds.
//!
//! The Rust libraries are ordinary dependencies of this crate, so Cargo has linked them before it compiles the table.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Where an embedded file comes from. Paths are relative to the workspace.
enum Source {
    /// The `cdylib` of this package.
    Package(&'static str),
    /// A C file, linked against a library that is listed before it.
    Forwarder { source: &'static str, to: &'static str },
    /// The functions of a list in `fakes/dropin/exports`, which jump into the fakes.
    Vendor(&'static str),
    /// The functions of `ringlab/lab.h`, which jump into the fakes, with the shim that presents a machine's files.
    Lab,
    /// A C file that needs only the C library.
    Plain(&'static str),
    /// A file that is copied unchanged.
    File(&'static str),
    /// A file in which `@VERSION@` is filled in.
    Versioned(&'static str),
    /// A symbolic link.
    Symlink(&'static str),
}

const FAKES: &str = "lib/libringlab-fakes.so";
/// The fake libraries that `libringlab-lab.so` loads, as `-l` names them.
const LAB_LOADS: [&str; 4] = ["amdhip64", "hsa-runtime64", "amd_smi", "roctx64"];

const FILES: &[(&str, Source)] = &[
    ("lib/libnccl.so.2", Source::Package("ringlab-c")),
    ("lib/libnccl.so", Source::Symlink("libnccl.so.2")),
    ("lib/librccl.so.1", Source::Forwarder { source: "bindings/c/rccl.c", to: "lib/libnccl.so.2" }),
    ("lib/librccl.so", Source::Symlink("librccl.so.1")),
    ("lib/libnccl-net-ringlab.so", Source::Package("ringlab-plugin")),
    ("lib/librccl-net-ringlab.so", Source::Symlink("libnccl-net-ringlab.so")),
    (FAKES, Source::Package("ringlab-fake-dropin")),
    ("lib/libringlab-shim.so", Source::Plain("fakes/dropin/shim.c")),
    ("lib/libamd_smi.so.26", Source::Vendor("amd_smi")),
    ("lib/libamd_smi.so.27", Source::Symlink("libamd_smi.so.26")),
    ("lib/libamd_smi.so", Source::Symlink("libamd_smi.so.26")),
    ("lib/libamdhip64.so.7", Source::Vendor("amdhip64")),
    ("lib/libamdhip64.so.6", Source::Symlink("libamdhip64.so.7")),
    ("lib/libamdhip64.so", Source::Symlink("libamdhip64.so.7")),
    ("lib/libhsa-runtime64.so.1", Source::Vendor("hsa-runtime64")),
    ("lib/libhsa-runtime64.so", Source::Symlink("libhsa-runtime64.so.1")),
    ("lib/libroctx64.so.4", Source::Vendor("roctx64")),
    ("lib/libroctx64.so", Source::Symlink("libroctx64.so.4")),
    ("lib/libroctracer64.so.4", Source::Vendor("roctracer64")),
    ("lib/librocfft.so.0", Source::Vendor("rocfft")),
    ("lib/libringlab-lab.so", Source::Lab),
    ("include/ringlab/lab.h", Source::File("fakes/dropin/include/ringlab/lab.h")),
    ("include/ringlab/net.h", Source::File("fakes/dropin/include/ringlab/net.h")),
    ("include/ringlab/gtest.h", Source::File("fakes/dropin/include/ringlab/gtest.h")),
    ("cmake/ringlab-config.cmake", Source::File("bindings/libs/package/ringlab-config.cmake")),
    ("cmake/ringlab-config-version.cmake", Source::Versioned("bindings/libs/package/ringlab-config-version.cmake")),
    ("pkgconfig/ringlab-lab.pc", Source::Versioned("bindings/libs/package/ringlab-lab.pc")),
    ("machine/bin/lsmod", Source::File("fakes/dropin/lsmod")),
    ("collectives/libnccl.so.2", Source::Symlink("../lib/libnccl.so.2")),
    ("collectives/libnccl.so", Source::Symlink("libnccl.so.2")),
    ("collectives/librccl.so.1", Source::Symlink("../lib/librccl.so.1")),
    ("collectives/librccl.so", Source::Symlink("librccl.so.1")),
    ("collectives/libnccl-net-ringlab.so", Source::Symlink("../lib/libnccl-net-ringlab.so")),
    ("collectives/librccl-net-ringlab.so", Source::Symlink("libnccl-net-ringlab.so")),
    ("2.28/lib/libnccl.so.2", Source::Plain("bindings/c/older.c")),
    ("2.28/lib/libnccl.so", Source::Symlink("libnccl.so.2")),
    ("2.28/lib/librccl.so.1", Source::Plain("bindings/c/older.c")),
    ("2.28/lib/librccl.so", Source::Symlink("librccl.so.1")),
    ("2.28/lib/libnccl-net-ringlab.so", Source::Symlink("../../lib/libnccl-net-ringlab.so")),
    ("2.28/lib/librccl-net-ringlab.so", Source::Symlink("libnccl-net-ringlab.so")),
    ("2.28/include/nccl.h", Source::File("bindings/c/include/2.28/nccl.h")),
    ("2.28/include/rccl/rccl.h", Source::File("bindings/c/include/rccl/rccl.h")),
    ("2.28/include/ringlab_device.h", Source::Symlink("../../include/ringlab_device.h")),
    ("include/nccl_device.h", Source::File("bindings/c/include/nccl_device.h")),
    ("include/nccl.h", Source::File("bindings/c/include/nccl.h")),
    ("include/ringlab_device.h", Source::File("core/gpu/device/ringlab_device.h")),
    ("src/ringlab_device.cu", Source::File("core/gpu/device/ringlab_device.cu")),
    ("src/intrinsics.h", Source::File("core/gpu/device/intrinsics.h")),
    ("include/rccl/rccl.h", Source::File("bindings/c/include/rccl/rccl.h")),
];

fn main() {
    watch("build.rs");
    let (out, workspace) =
        (PathBuf::from(variable("OUT_DIR")), Path::new(&variable("CARGO_MANIFEST_DIR")).join("../.."));
    let built = out.ancestors().nth(3).expect("OUT_DIR is PROFILE/build/PACKAGE/out").join("deps");
    let entry =
        |(name, source): &(&str, Source)| format!("({name:?}, {}),\n", stage(name, source, &workspace, &built, &out));
    let entries =
        FILES.iter().map(entry).chain(python_files(&workspace.join("bindings/python/src/ringlab"), "python/ringlab"));
    std::fs::write(out.join("files.rs"), format!("&[{}]", entries.collect::<String>())).unwrap();
}

/// The entries for the Python files under a folder. `ringlab run` offers the package to a program that lacks it.
fn python_files(folder: &Path, name: &str) -> Vec<String> {
    let paths: BTreeSet<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let entries = |path: PathBuf| match format!("{name}/{}", path.file_name().unwrap().display()) {
        name if path.is_dir() => python_files(&path, &name),
        name if name.ends_with(".py") => {
            // A new file comes with a change to one that imports it.
            watch(&path);
            vec![format!("({name:?}, Content::Bytes(include_bytes!({path:?}))),\n")]
        }
        _ => Vec::new(),
    };
    paths.into_iter().flat_map(entries).collect()
}

/// Puts a file under `out`, and gives the expression for its content.
fn stage(name: &str, source: &Source, workspace: &Path, built: &Path, out: &Path) -> String {
    let staged = out.join(name);
    std::fs::create_dir_all(staged.parent().unwrap()).unwrap();
    let copy = |from: &Path| std::fs::copy(from, &staged).unwrap_or_else(|error| panic!("{from:?}: {error}"));
    match source {
        Source::Symlink(target) => return format!("Content::Symlink({target:?})"),
        Source::File(path) => {
            watch(workspace.join(path));
            copy(&workspace.join(path));
        }
        Source::Versioned(path) => {
            watch(workspace.join(path));
            let text = std::fs::read_to_string(workspace.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"));
            std::fs::write(&staged, text.replace("@VERSION@", &variable("CARGO_PKG_VERSION"))).unwrap();
        }
        Source::Package(package) => {
            let library = built.join(format!("lib{}.so", package.replace('-', "_")));
            // `cargo check` links no library, and still reads the table.
            let _ = std::fs::File::create_new(&library);
            // The library does not exist yet, so forwarders are linked against an empty one of the same name.
            run(compiler(&workspace.join("bindings/libs/empty.c"), &staged).arg("-nostdlib"));
            return format!("Content::Bytes(include_bytes!({library:?}))");
        }
        Source::Forwarder { source, to } => {
            run(compiler(&workspace.join(source), &staged).args(FORWARDING).arg(out.join(to)));
        }
        Source::Vendor(list) => run(&mut forwarder(list, workspace, out, &staged)),
        Source::Lab => {
            let mut cc = forwarder("ringlab-lab", workspace, out, &staged);
            cc.arg(workspace.join("fakes/dropin/shim.c")).arg("-O1").arg("-L").arg(nameless_libraries(workspace, out));
            run(cc.args(LAB_LOADS.map(|library| format!("-l{library}"))).args(["-ldl", "-lc"]));
        }
        Source::Plain(source) => {
            run(compiler(&workspace.join(source), &staged).args(["-O1", "-Wl,--no-undefined", "-ldl"]))
        }
    }
    format!("Content::Bytes(include_bytes!({staged:?}))")
}

/// Linker flags for a forwarder. They set RPATH, which unlike RUNPATH outranks LD_LIBRARY_PATH, where the vendor's
/// library may be.
const FORWARDING: [&str; 3] =
    ["-nostdlib", "-fno-stack-protector", "-Wl,-z,now,--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN"];

/// The command that makes a library of the functions in a list of `fakes/dropin/exports`.
fn forwarder(list: &str, workspace: &Path, out: &Path, library: &Path) -> Command {
    let (header, script) = (out.join(format!("{list}.h")), out.join(format!("{list}.map")));
    write_exports(&workspace.join(format!("fakes/dropin/exports/{list}.txt")), &header, &script);
    let mut cc = compiler(&workspace.join("fakes/dropin/forwarder.c"), library);
    cc.arg("-include").arg(header).args(["-Xlinker", "--version-script", "-Xlinker"]).arg(script);
    cc.args(FORWARDING).arg(out.join(FAKES));
    cc
}

/// A folder with an empty library for each of [`LAB_LOADS`]. They have no soname, so a library that is linked against
/// them loads `libamd_smi.so` and not `libamd_smi.so.26`. The loader then knows each fake by both names, and gives it to
/// any code that opens either, wherever that code would have searched.
fn nameless_libraries(workspace: &Path, out: &Path) -> PathBuf {
    let (folder, empty) = (out.join("nameless"), out.join("empty.so"));
    std::fs::create_dir_all(&folder).unwrap();
    run(linker().arg("-nostdlib").arg(workspace.join("bindings/libs/empty.c")).arg("-o").arg(&empty));
    LAB_LOADS.iter().for_each(|name| _ = std::fs::copy(&empty, folder.join(format!("lib{name}.so"))).unwrap());
    folder
}

fn linker() -> Command {
    let mut cc = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
    cc.args(["-shared", "-fPIC", "-Wl,-z,noexecstack"]);
    cc
}

/// The command that makes a shared library of one C file.
fn compiler(source: &Path, library: &Path) -> Command {
    watch(source);
    let mut cc = linker();
    cc.arg(format!("-Wl,-soname,{}", library.file_name().unwrap().display())).arg(source).arg("-o").arg(library);
    cc
}

/// Turns a list of names, under headings such as `[hip_4.2]`, into the macro of `forwarder.c` and a version script.
fn write_exports(list: &Path, header: &Path, script: &Path) {
    watch(list);
    let text = std::fs::read_to_string(list).unwrap_or_else(|error| panic!("{list:?}: {error}"));
    let (mut version, mut versions) = ("", BTreeMap::<_, String>::new());
    let mut names = BTreeSet::new();
    for word in text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace) {
        if let Some(heading) = word.strip_prefix('[') {
            version = heading.trim_end_matches(']');
        } else {
            assert!(names.insert(word), "{list:?} has {word} twice");
            write!(versions.entry(version).or_insert_with(|| "global:".into()), " {word};").unwrap();
        }
    }
    let functions: String =
        names.iter().enumerate().map(|(position, name)| format!(" X({position}, {name})")).collect();
    std::fs::write(header, format!("#define FUNCTIONS(X){functions}\n")).unwrap();
    let nodes: String = versions.iter().map(|(version, names)| format!("{version} {{ {names} }};\n")).collect();
    std::fs::write(script, if nodes.is_empty() { "{ local: *; };\n" } else { &nodes }).unwrap();
}

fn watch(path: impl AsRef<Path>) {
    println!("cargo::rerun-if-changed={}", path.as_ref().display());
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn run(command: &mut Command) {
    let status = command.stdout(std::io::stderr()).status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}");
}
