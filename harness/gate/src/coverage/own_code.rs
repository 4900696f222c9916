//! The lines that a unit's coverage is about: those of its libraries and programs, less the tests among them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::lcov::Trace;
use crate::stop::{AtPath, Result};
use crate::test_code::TestCode;
use crate::workspace::{self, Unit, Workspace};

pub(super) struct OwnCode<'a> {
    root: &'a Path,
    files: BTreeMap<PathBuf, File>,
}

struct File {
    text: String,
    test_lines: Vec<RangeInclusive<usize>>,
    /// Whether the file lies in the folder of a library's or a program's root, and so ought to be compiled.
    is_expected: bool,
}

impl<'a> OwnCode<'a> {
    pub(super) fn read(workspace: &'a Workspace, unit: Unit) -> Result<Self> {
        let package = workspace::folder(unit.code);
        let (products, others): (Vec<_>, Vec<_>) = unit.code.targets.iter().partition(|it| workspace::is_product(it));
        let roots: Vec<&Path> = products.iter().map(|target| target.src_path.as_ref()).collect();
        let mut tests: Vec<PathBuf> = others.iter().map(|target| target.src_path.clone().into()).collect();
        tests.extend(["tests", "examples", "benches"].map(|name| package.join(name)));

        let mut files = BTreeMap::new();
        for path in workspace::files_under(package, "".as_ref()).at(package)?.into_iter().map(|it| package.join(it)) {
            let is_own = workspace.owner_of(&path).is_some_and(|owner| owner.id == unit.code.id);
            if is_own && path.extension().is_some_and(|kind| kind == "rs") && path.is_file() {
                let text = String::from_utf8_lossy(&std::fs::read(&path).at(&path)?).into_owned();
                let TestCode { lines: test_lines, modules } = TestCode::find(&path, &text, roots.contains(&&*path));
                tests.extend(modules);
                let is_expected = roots.iter().any(|root| root.parent().is_some_and(|it| path.starts_with(it)));
                files.insert(path, File { text, test_lines, is_expected });
            }
        }
        files.retain(|path, _| roots.contains(&&**path) || !tests.iter().any(|test| path.starts_with(test)));
        Ok(Self { root: &workspace.root, files })
    }

    /// The unit's part of `measured`, and its files that the compiler never read when it built `products`.
    pub(super) fn traces(
        &self,
        mut measured: BTreeMap<PathBuf, Trace>,
        products: &[PathBuf],
    ) -> BTreeMap<PathBuf, Trace> {
        let compiled: BTreeSet<_> = products.iter().flat_map(|product| self.sources_of(product)).collect();
        let traces = self.files.iter().filter_map(|(path, file)| {
            let is_uncompiled = || file.is_expected && path.canonicalize().is_ok_and(|path| !compiled.contains(&path));
            let mut trace = measured.remove(path).or_else(|| is_uncompiled().then(|| unrun(&file.text)))?;
            trace.retain(|line| !file.test_lines.iter().any(|lines| lines.contains(&line)));
            Some((path.clone(), trace)).filter(|(_, trace)| !trace.lines.is_empty())
        });
        traces.collect()
    }

    /// The files that `product` was built from, going by the rules of the dependency file beside it.
    fn sources_of(&self, product: &Path) -> Vec<PathBuf> {
        let rules = std::fs::read_to_string(product.with_extension("d")).unwrap_or_default().replace("\\ ", "\0");
        let names = rules.split_whitespace().map(|name| name.trim_end_matches(':').replace('\0', " "));
        names.filter_map(|name| self.root.join(name).canonicalize().ok()).collect()
    }
}

/// The trace of a file that was never compiled: all its lines unrun, but for comments, attributes and imports.
fn unrun(source: &str) -> Trace {
    let holds_code = |line: &str| {
        !line.trim().is_empty() && !["//", "#[", "use "].iter().any(|start| line.trim_start().starts_with(start))
    };
    Trace::unrun((1..).zip(source.lines()).filter(|(_, line)| holds_code(line)).map(|(number, _)| number))
}
