//! Builds and tests one mutant at a time, in a copy of the project that is its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use indexmap::IndexMap;
use regex_lite::Regex;

use super::project_copy::ProjectCopy;
use crate::binary::Binary;
use crate::c_source::CSource;
use crate::mutants::mutant::{Edit, Mutant};
use crate::mutants::patch;
use crate::mutants::recorder::log_unviable;
use crate::mutants::trial::{BUILD_TIME_MAX, Baseline, Build, MutantResult};
use crate::process::{self, Ending, RunOptions};
use crate::project::{self, Project};
use crate::stop::{Result, Stop};
use crate::test::plan::{Plan, Selection};
use crate::{console, workspace};

/// The warnings that mutants cause, which must not make them unviable under `-Werror`. The first two let gcc and
/// clang pass over each other's names.
const SILENCED: &str = "pragmas unknown-warning-option bool-compare div-by-zero division-by-zero empty-body \
    implicit-fallthrough int-in-bool-context logical-not-parentheses maybe-uninitialized misleading-indentation \
    missing-braces missing-field-initializers parentheses sometimes-uninitialized tautological-compare type-limits \
    uninitialized unneeded-internal-declaration unused-but-set-parameter unused-but-set-variable unused-const-variable \
    unused-function unused-label unused-lambda-capture unused-parameter unused-private-field unused-result \
    unused-value unused-variable zero-as-null-pointer-constant";

/// Code that crashes any program that holds it, as the program starts.
const PROBE: &str = "
#ifndef RINGLAB_PROBE
#define RINGLAB_PROBE
__attribute__((constructor, used)) static void ringlab_probe(void) { __builtin_trap(); }
#endif
";

/// An error of a compiler or linker in the code. A full disk gives a `fatal error`, which this does not match.
static REJECTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(:\d+|\(\d+\)): error\b|undefined (reference|symbol)").expect("the expression is valid")
});

/// What is mutated, and how it is built and tested. Paths start at the project's root.
pub(super) struct Recipe<'a> {
    pub(super) project: &'a Project,
    pub(super) sources: IndexMap<String, CSource>,
    pub(super) build: &'a str,
    pub(super) binaries: Vec<PathBuf>,
    pub(super) categories: Option<&'a Path>,
    pub(super) selection: &'a Selection,
    pub(super) timeout: Option<Duration>,
}

pub(super) struct Worker<'a> {
    builder: Builder<'a>,
    baseline: Baseline,
}

impl<'a> Worker<'a> {
    /// Copies the project, and builds and tests the real code there.
    pub(super) fn start(recipe: &'a Recipe<'a>) -> Result<Self> {
        let builder = Builder::new(recipe)?;
        builder.restore()?;
        let (ending, output) = builder.run(None)?;
        if !ending.success() {
            console::say(console::indented(&output));
            return Err(Stop::Failed(format!(
                "the build of the real code {ending}; it runs in a copy of the current folder, where a relative path \
                 that leaves the folder leads nowhere"
            )));
        }
        let binaries = recipe.binaries.iter().map(|path| builder.binary(path)).collect::<Result<Vec<_>>>()?;
        let mut plan = Plan::new(recipe.selection);
        plan.add_prebuilt(&binaries, recipe.categories)?;
        // The logs outlast the copy, as a failure names them.
        let (folder, _lock) = workspace::claim(&recipe.project.output.join("mutants-baselines"))?;
        let logs = folder.join("logs");
        let baseline = Baseline::measure("the tests of the real code", plan.into_jobs()?, 0, 1, recipe.timeout, &logs)?;
        Ok(Self { builder, baseline })
    }

    /// Demands that an edit of `file` reaches the tests. Otherwise every mutant would seem to survive.
    pub(super) fn check_that_edits_arrive(&self, file: &str) -> Result<()> {
        let Builder { recipe, copy, .. } = &self.builder;
        self.builder.write(file, &[&recipe.sources[file].bytes, PROBE.as_bytes()])?;
        let log = copy.scratch(&project::storage_name(file));
        let is_unnoticed = self.builder.run(None)?.0.success()
            && self.baseline.try_mutant(None, None, &log)? == MutantResult::Survived;
        self.builder.restore()?;
        if is_unnoticed {
            return Err(Stop::Failed(format!(
                "an edit of {file} does not reach the tests: --build must compile it into a --binary whenever it \
                 changes, with build folders that lie in the current folder"
            )));
        }
        Ok(())
    }

    pub(super) fn try_mutant(&self, mutant: &Mutant, suspect: Option<&str>, log: &Path) -> Result<MutantResult> {
        if !self.builder.insert(mutant)? {
            self.builder.restore()?;
            return log_unviable(log, "the patch does not apply");
        }
        let built = self.builder.build_mutant(log)?;
        let result = match built {
            Build::Done => self.baseline.try_mutant(None, suspect, log)?,
            Build::Unviable(_) => MutantResult::Unviable,
            Build::TimedOut => MutantResult::TimedOut,
        };
        self.builder.remove(mutant)?;
        // A build that fails with no word from a compiler is the mutant's doing only if the real code still builds.
        if matches!(&built, Build::Unviable(output) if !REJECTION.is_match(output)) {
            let (ending, output) = self.builder.run(None)?;
            if !ending.success() {
                return Err(Stop::unusable(format!("the build {ending} through no fault of a mutant:\n{output}")));
            }
        }
        Ok(result)
    }
}

/// Writes sources in a copy of the project, and runs the user's build there.
struct Builder<'a> {
    recipe: &'a Recipe<'a>,
    copy: ProjectCopy,
    /// What the build and the tests get on top of this process's environment.
    environment: Vec<(String, String)>,
}

impl<'a> Builder<'a> {
    fn new(recipe: &'a Recipe<'a>) -> Result<Self> {
        let copy = ProjectCopy::make(recipe.project)?;
        let inherited = std::env::vars_os().filter_map(|(name, value)| {
            let (name, value) = (name.into_string().ok()?, value.into_string().ok()?);
            Some((name, copy.relocated(&value))).filter(|(_, relocated)| *relocated != value)
        });
        // Objects that were built for coverage name the user's counter files, which mutants must not add to.
        let own = [
            ("PWD", copy.tree.clone()),
            ("GCOV_PREFIX", copy.scratch("gcov")),
            ("LLVM_PROFILE_FILE", copy.scratch("default.profraw")),
        ];
        let environment = inherited.chain(own.map(|(name, path)| (name.into(), path.display().to_string()))).collect();
        Ok(Self { recipe, copy, environment })
    }

    fn binary(&self, path: &Path) -> Result<Binary> {
        let built = self.copy.tree.join(path);
        if !built.is_file() {
            return Err(Stop::unusable(format!("--binary: the build leaves no file {}", path.display())));
        }
        let (folder, environment) = (Some(self.copy.tree.clone()), self.environment.clone());
        Ok(Binary { folder, environment, ..Binary::prebuilt(&built)?.or_plain_program() })
    }

    /// Writes a source file from `parts`, after lines that silence warnings and leave the others their numbers.
    fn write(&self, file: &str, parts: &[&[u8]]) -> Result<()> {
        let pragmas = SILENCED.split(' ').map(|name| format!("#pragma GCC diagnostic ignored \"-W{name}\"\n"));
        let head = pragmas.collect::<String>() + "#line 1\n";
        self.copy.write(file, &[head.as_bytes(), &parts.concat()].concat())
    }

    /// Puts the real code in every source file.
    fn restore(&self) -> Result<()> {
        self.recipe.sources.iter().try_for_each(|(file, source)| self.write(file, &[&source.bytes]))
    }

    /// Puts a mutant in, and says whether it fitted.
    fn insert(&self, mutant: &Mutant) -> Result<bool> {
        let Some(Edit { bytes, replacement, .. }) = &mutant.edit else {
            let edited = patch::files(mutant).filter_map(|file| self.recipe.sources.get_key_value(file));
            edited.into_iter().try_for_each(|(file, source)| self.copy.write(file, &source.bytes))?;
            return patch::apply(mutant, &self.copy.tree);
        };
        let source = &self.recipe.sources[&mutant.key.file];
        let lost_lines =
            source.text[bytes.clone()].matches('\n').count().saturating_sub(replacement.matches('\n').count());
        // The spaces keep a new operator from joining its neighbours, and the line ends keep `__LINE__` as it was.
        let code = format!(" {replacement} {}", "\n".repeat(lost_lines));
        let parts = [&source.bytes[..bytes.start], code.as_bytes(), &source.bytes[bytes.end..]];
        self.write(&mutant.key.file, &parts).map(|()| true)
    }

    fn remove(&self, mutant: &Mutant) -> Result<()> {
        if mutant.is_bug() && !patch::revert(mutant, &self.copy.tree)? {
            return Err(Stop::unusable(format!("{} cannot be taken out of the copy again", mutant.name)));
        }
        self.restore()
    }

    fn build_mutant(&self, log: &Path) -> Result<Build> {
        Ok(match self.run(Some(log))? {
            (ending, _) if ending.success() => Build::Done,
            (Ending::TimedOut, _) => Build::TimedOut,
            (_, output) => Build::Unviable(output),
        })
    }

    /// Runs the user's build, and gives the end of its output.
    fn run(&self, log: Option<&Path>) -> Result<(Ending, String)> {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(self.copy.relocated(self.recipe.build));
        shell.current_dir(&self.copy.tree).envs(self.environment.iter().cloned());
        let deadline = process::deadline(Some(BUILD_TIME_MAX));
        process::run_for_excerpt(shell, RunOptions { log, deadline, ..RunOptions::default() })
    }
}
