//! The tests that a unit had before a change, and that the change has removed or altered.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use syn::spanned::Spanned;
use syn::{Attribute, Item};

use super::doctests;
use crate::change::Change;
use crate::filter;
use crate::mutants::journal::Journal;
use crate::stop::Result;
use crate::test_code::{self, marks_test};
use crate::workspace::{self, Unit, Workspace};

/// Scopes of test names. A scope is a test or a module, with a dot after each name. The empty scope holds every test.
#[derive(Hash)]
pub(super) struct ChangedTests(BTreeSet<String>);

impl ChangedTests {
    /// The changed tests of `unit`, if there are any. A test that is only added changes none.
    pub(super) fn find(workspace: &Workspace, unit: Unit, change: &Change) -> Result<Option<Self>> {
        let Some(package) = unit.tests else { return Ok(None) };
        let folder = workspace.relative(workspace::folder(package));
        let mut scopes = BTreeSet::new();
        for path in change.paths.iter().map(Path::new).filter(|path| !Journal::ignores(path)) {
            let is_own = workspace.owner_of(path).is_some_and(|owner| owner.id == package.id);
            let Some(within) = path.strip_prefix(folder).ok().filter(|_| is_own) else { continue };
            let is_test_code = !unit.holds_its_tests() || within.with_extension("").iter().any(|name| name == "tests");
            let is_rust = path.extension().is_some_and(|kind| kind == "rs");
            let is_data =
                is_test_code && !is_rust && path.extension().is_none_or(|kind| kind != "md" && kind != "toml");
            let Some(before) = (is_rust || is_data).then(|| change.before(path)).transpose()?.flatten() else {
                continue;
            };
            if is_data {
                scopes.insert(String::new());
                continue;
            }
            let full = workspace.root.join(path);
            let is_root = package.targets.iter().any(|target| target.src_path == full) || !full.exists();
            let module = if is_root { String::new() } else { module_of(path) };
            let [before, now] = [before, fs::read(full).unwrap_or_default()].map(|bytes| {
                let text = String::from_utf8_lossy(&bytes);
                let mut pieces = Pieces::of(&text, &module, is_test_code);
                pieces.extend(examples(&text).into_iter().filter(|_| !is_test_code && unit.filter.is_none()));
                pieces
            });
            scopes.extend(before.difference(&now).map(|piece| piece.scope.clone()));
        }
        if let Some(filter) = unit.filter {
            let is_selected = |scope: &str| filter::selects(filter, scope.trim_end_matches('.'));
            scopes.retain(|scope| scope.is_empty() || is_selected(scope) || filter::selects(filter, scope));
        }
        Ok((!scopes.is_empty()).then_some(Self(scopes)))
    }

    /// Whether the test of this dotted name is among them.
    pub(super) fn holds(&self, test: &str) -> bool {
        self.0.iter().any(|scope| format!(".{test}.").contains(&format!(".{scope}")))
    }
}

/// The scope of the module in a file that is not the root of a crate.
fn module_of(path: &Path) -> String {
    let name = if path.ends_with("mod.rs") { path.parent().and_then(Path::file_name) } else { path.file_stem() };
    format!("{}.", name.unwrap_or_default().to_string_lossy())
}

/// A test, or something that tests use.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Piece {
    /// The tests that depend on the piece.
    scope: String,
    /// The piece's code, after the attributes of the modules round it.
    code: String,
}

/// The examples in a file's documentation.
fn examples(text: &str) -> Vec<Piece> {
    let lines = text.lines().filter_map(|line| ["///", "//!"].iter().find_map(|mark| line.trim().strip_prefix(mark)));
    let documentation: String = lines.collect();
    let fenced = documentation.split("```").skip(1).step_by(2);
    fenced.map(|code| Piece { scope: format!("{}.", doctests::NAME), code: code.to_owned() }).collect()
}

/// Collects the pieces of one file.
struct Pieces<'a> {
    text: &'a str,
    found: BTreeSet<Piece>,
}

impl<'a> Pieces<'a> {
    /// A file that does not parse has no pieces.
    fn of(text: &'a str, module: &str, is_test_code: bool) -> BTreeSet<Piece> {
        let mut pieces = Self { text, found: BTreeSet::new() };
        if let Some(file) = test_code::parse(text) {
            let is_test_code = is_test_code || marks_test(&file.attrs);
            pieces.add(&file.items, module, &pieces.attributes(&file.attrs), is_test_code);
        }
        pieces.found
    }

    fn add(&mut self, items: &[Item], module: &str, attributes: &str, is_test_code: bool) {
        // Only a module's own tests can use its helpers, unless it exports something.
        let exports = items.iter().any(|item| self.code(item).split([' ', '(', ']']).any(|word| word == "pub"));
        let users = if exports { "" } else { module };
        for item in items {
            let scope = match item {
                Item::Mod(syn::ItemMod { ident, attrs, content: Some((_, items)), .. }) => {
                    let attributes = attributes.to_owned() + &self.attributes(attrs);
                    self.add(items, &format!("{module}{ident}."), &attributes, is_test_code || marks_test(attrs));
                    continue;
                }
                Item::Mod(child) if is_test_code || marks_test(&child.attrs) => format!("{}.", child.ident),
                Item::Fn(function) if is_test(&function.attrs) => format!("{module}{}.", function.sig.ident),
                Item::Fn(function) if marks_test(&function.attrs) => users.to_owned(),
                Item::Use(_) => continue,
                _ if is_test_code => users.to_owned(),
                _ => continue,
            };
            self.found.insert(Piece { scope, code: attributes.to_owned() + &self.code(item) });
        }
    }

    fn attributes(&self, attributes: &[Attribute]) -> String {
        attributes.iter().map(|attribute| self.code(attribute)).collect()
    }

    /// The source of `node`, without indentation and lines of comment.
    fn code(&self, node: &impl Spanned) -> String {
        let lines = self.text[node.span().byte_range()].lines().map(str::trim);
        lines.filter(|line| !line.is_empty() && !line.starts_with("//")).flat_map(|line| [line, " "]).collect()
    }
}

fn is_test(attributes: &[Attribute]) -> bool {
    attributes.chunks(1).any(|attribute| marks_test(attribute) && !attribute[0].path().is_ident("cfg"))
}
