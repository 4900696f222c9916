//! The files that a mutant's result rests on. A user's build does not say which they are, so all but its output count.

use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::project_copy;
use super::worker::Recipe;
use crate::mutants::journal::Journal;
use crate::stop::{AtPath, Result};
use crate::{change, workspace};

/// The extensions of what builds, coverage tools and logs leave behind.
const OUTPUTS: [&str; 12] = ["a", "d", "gcda", "gcno", "gcov", "info", "lcov", "log", "o", "profdata", "profraw", "so"];
/// A larger file is known by its size and time.
const READ_BYTES_MAX: u64 = 8 << 20;

/// The project's files that git does not ignore, or all of them where git does not know the sources.
pub(super) fn list(recipe: &Recipe) -> Result<Vec<PathBuf>> {
    let root = &recipe.project.root;
    let has_sources = |files: &Vec<PathBuf>| {
        recipe.sources.keys().all(|source| files.iter().any(|file| Path::new(source).starts_with(file)))
    };
    let mut files = Vec::new();
    for entry in change::unignored_files(root).filter(has_sources).unwrap_or_else(|| vec![PathBuf::new()]) {
        files.extend(workspace::files_under(root, &entry).at(root)?);
    }
    let own_output = ["/dev/stdout", "/dev/stderr"].map(|path| fs::metadata(path).ok().as_ref().map(identity));
    let is_output = |file: &PathBuf| {
        file.extension().is_some_and(|own| OUTPUTS.iter().any(|extension| own == *extension))
            || recipe.binaries.contains(file)
            || root.join(file).starts_with(&recipe.project.output)
            || file.iter().any(project_copy::is_folder_of_a_copy)
            || file.metadata().is_ok_and(|metadata| own_output.contains(&Some(identity(&metadata))))
    };
    files.retain(|file| !is_output(file) && !Journal::ignores(file));
    files.extend(recipe.sources.keys().map(PathBuf::from));
    files.sort();
    files.dedup();
    Ok(files)
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// A hash of `files`, and of how the tests are built and selected.
pub(super) fn fingerprint(recipe: &Recipe, files: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    let categories = recipe.categories.map(|path| (path, fs::read(path).ok()));
    (recipe.build, &recipe.binaries, categories, format!("{:?}", recipe.selection)).hash(&mut hasher);
    for file in files {
        match file.metadata() {
            Ok(metadata) if metadata.is_file() && metadata.len() <= READ_BYTES_MAX => {
                (file, fs::read(file).ok()).hash(&mut hasher);
            }
            Ok(metadata) if metadata.is_file() => (file, metadata.len(), metadata.modified().ok()).hash(&mut hasher),
            _ => (file, file.read_link().ok()).hash(&mut hasher),
        }
    }
    hasher.finish()
}
