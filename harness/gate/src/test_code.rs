//! The tests that a Rust source file holds, which are neither measured nor mutated.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Lit, Meta, Token};

#[derive(Default)]
pub(crate) struct TestCode {
    pub(crate) lines: Vec<RangeInclusive<usize>>,
    /// The files and folders of the modules that the file declares only for tests.
    pub(crate) modules: Vec<PathBuf>,
}

impl TestCode {
    /// The tests in `text`, which is the file at `path`. A file that does not parse has none.
    pub(crate) fn find(path: &Path, text: &str, is_crate_root: bool) -> Self {
        let beside = path.with_file_name("");
        let folder = if is_crate_root || path.ends_with("mod.rs") { beside.clone() } else { path.with_extension("") };
        let mut finder = Finder { found: Self::default(), beside, folder };
        // Most files of a large crate need no parsing.
        match text.contains("test").then(|| parse(text)).flatten() {
            Some(file) if marks_test(&file.attrs) => finder.found.modules.push(path.to_owned()),
            Some(file) => finder.visit_file(&file),
            None => {}
        }
        finder.found
    }
}

/// The syntax of a Rust file, in which spans give the true positions of bytes.
pub(crate) fn parse(text: &str) -> Option<syn::File> {
    let text = text.replacen('\u{feff}', "   ", usize::from(text.starts_with('\u{feff}')));
    let has_shebang = text.starts_with("#!") && !text[2..].trim_start().starts_with('[');
    syn::parse_str(&text.replacen("#!", "//", usize::from(has_shebang))).ok()
}

/// Whether attributes make their item a test, or compile it only for tests.
pub(crate) fn marks_test(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        match attribute.path().segments.last().map(|last| last.ident.to_string()).as_deref() {
            Some("cfg") => attribute.parse_args().is_ok_and(|condition| needs_test(&condition)),
            name => matches!(name, Some("test" | "bench" | "rstest")),
        }
    })
}

/// Whether a condition of `cfg` is false outside tests.
fn needs_test(condition: &Meta) -> bool {
    let Meta::List(list) = condition else { return condition.path().is_ident("test") };
    let Ok(parts) = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated) else { return false };
    (list.path.is_ident("all") && parts.iter().any(needs_test))
        || (list.path.is_ident("any") && !parts.is_empty() && parts.iter().all(needs_test))
}

struct Finder {
    found: TestCode,
    /// The folder that a `#[path]` starts at.
    beside: PathBuf,
    /// The folder of the present module's children.
    folder: PathBuf,
}

impl Finder {
    /// Notes `item` if it is test code, and says whether it is.
    fn takes(&mut self, attributes: &[Attribute], item: &impl Spanned) -> bool {
        let is_test = marks_test(attributes);
        self.found.lines.extend(is_test.then(|| item.span()).map(|span| span.start().line..=span.end().line));
        is_test
    }
}

fn given_path(attributes: &[Attribute]) -> Option<String> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("path")).find_map(|attribute| {
        match &attribute.meta.require_name_value().ok()?.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(path), .. }) => Some(path.value()),
            _ => None,
        }
    })
}

impl Visit<'_> for Finder {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        let folder = self.folder.join(module.ident.to_string().trim_start_matches("r#"));
        if self.takes(&module.attrs, module) {
            let file = given_path(&module.attrs).map_or(folder.with_extension("rs"), |path| self.beside.join(path));
            return self.found.modules.extend([file, folder]);
        }
        let outer = (std::mem::replace(&mut self.folder, folder.clone()), std::mem::replace(&mut self.beside, folder));
        visit::visit_item_mod(self, module);
        (self.folder, self.beside) = outer;
    }

    fn visit_item_fn(&mut self, function: &syn::ItemFn) {
        self.takes(&function.attrs, function);
    }

    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        if !self.takes(&block.attrs, block) {
            visit::visit_item_impl(self, block);
        }
    }

    fn visit_impl_item_fn(&mut self, function: &syn::ImplItemFn) {
        self.takes(&function.attrs, function);
    }

    fn visit_item_macro(&mut self, call: &syn::ItemMacro) {
        self.takes(&call.attrs, call);
    }
}
