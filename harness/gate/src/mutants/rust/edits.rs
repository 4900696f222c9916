//! Finds the mutants of Rust that cargo-mutants does not make: those of statements, errors, order and bounds.

use std::collections::HashSet;
use std::ops::Range;

use syn::visit::{self, Visit};
use syn::{Attribute, BinOp, Block, Expr, ReturnType, Signature, Stmt};

use super::effects::{self, Effect};
use super::signatures::Signatures;
use super::sites::{Form, Site, bytes, function_bytes};
use crate::mutants::mutant::{Genre, Kind, Maker, Mutant, excerpt, swapped};
use crate::stop::{Result, Stop};
use crate::test_code;

/// Each swap within a run of effects repeats the whole run in the shared build, so a longer run is split.
const RUN_STATEMENTS_MAX: usize = 32;

/// The mutants of a unit's `files`, each of which is a name and its text.
pub(super) fn find<'a>(files: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Vec<Mutant>> {
    let (mut parsed, mut signatures) = (Vec::new(), Signatures::default());
    for (name, source) in files {
        let file =
            test_code::parse(source).ok_or_else(|| Stop::unusable(format!("{name} cannot be parsed as Rust")))?;
        signatures.add(source, &file);
        parsed.push((name, source, file));
    }
    let mut mutants = Vec::new();
    for (name, source, file) in parsed.iter().filter(|(_, _, file)| !is_skipped(&file.attrs)) {
        let (maker, signatures) = (Maker::new(name, source), &signatures);
        let (found, deleted, owner, function) = Default::default();
        let mut finder = Finder { source, maker, signatures, found, deleted, owner, function };
        finder.visit_file(file);
        finder.found.sort_by_key(|mutant| mutant.edit.as_ref().map(|edit| edit.bytes.start));
        mutants.append(&mut finder.found);
    }
    Ok(mutants)
}

/// Whether an item is for tests, or has `#[mutants::skip]`, which cargo-mutants obeys too.
fn is_skipped(attributes: &[Attribute]) -> bool {
    let is_skip = |attribute: &Attribute| match &attribute.meta {
        syn::Meta::List(list) => list.path.is_ident("cfg_attr") && list.tokens.to_string().contains("mutants :: skip"),
        other => other.path().segments.iter().map(|part| part.ident.to_string()).eq(["mutants", "skip"]),
    };
    test_code::marks_test(attributes) || attributes.iter().any(is_skip)
}

struct Finder<'a> {
    source: &'a str,
    maker: Maker<'a>,
    signatures: &'a Signatures,
    found: Vec<Mutant>,
    /// The code that has a mutant which deletes it. There are several ways to come upon some.
    deleted: HashSet<Range<usize>>,
    /// The enclosing type or trait, with `::` after it.
    owner: String,
    /// The name and the bytes of the enclosing function. It is `None` inside a constant.
    function: Option<(String, Range<usize>)>,
}

impl<'a> Finder<'a> {
    fn text(&self, bytes: &Range<usize>) -> &'a str {
        &self.source[bytes.clone()]
    }

    /// Adds the mutant that puts `code` in the place of `bytes`. With no `site`, it is switched as an operator is.
    fn add(&mut self, kind: Kind, change: &str, bytes: Range<usize>, code: String, site: Option<(Form, Range<usize>)>) {
        let Some((name, function)) = &self.function else { return };
        let mut mutant = self.maker.make(kind, &format!("{change} in {name}"), bytes, code);
        let edit = mutant.edit.as_mut().expect("the maker makes edits");
        match site {
            Some((form, bytes)) => edit.site = Some(Site { form, bytes, function: function.clone() }),
            None => edit.genre = Genre::BinaryOperator,
        }
        self.found.push(mutant);
    }

    fn delete(&mut self, kind: Kind, form: Form, bytes: Range<usize>) {
        let text = self.text(&bytes);
        // An attribute may leave the code out of this build.
        if !text.starts_with('#') && self.deleted.insert(bytes.clone()) {
            let change = format!("{} {}", if kind == Kind::Return { "drop" } else { "delete" }, excerpt(text));
            let nothing = if text.ends_with(';') { "" } else { "()" };
            self.add(kind, &change, bytes.clone(), nothing.to_owned(), Some((form, bytes)));
        }
    }

    fn delete_effect(&mut self, expression: Option<&Expr>, bytes: Range<usize>) {
        let form = if expression.is_some_and(effects::changes_ownership) { Form::Flow } else { Form::Statements };
        self.delete(Kind::Statement, form, bytes);
    }

    /// Deletes what ends `expression`, which is known to have no value.
    fn delete_ends(&mut self, expression: &Expr) {
        match expression {
            Expr::If(choice) => {
                self.delete_end_of(&choice.then_branch);
                choice.else_branch.iter().for_each(|(_, otherwise)| self.delete_ends(otherwise));
            }
            Expr::Match(choice) => choice.arms.iter().for_each(|arm| self.delete_ends(&arm.body)),
            Expr::Block(inner) => self.delete_end_of(&inner.block),
            Expr::Unsafe(inner) => self.delete_end_of(&inner.block),
            exit if is_exit(exit) => self.delete(Kind::Return, Form::Flow, bytes(exit)),
            effect if effects::of_expression(effect).is_some() => self.delete_effect(Some(effect), bytes(effect)),
            _ => {}
        }
    }

    fn delete_end_of(&mut self, block: &Block) {
        match block.stmts.last() {
            Some(Stmt::Expr(end, None)) => self.delete_ends(end),
            Some(end @ Stmt::Expr(exit, Some(_))) if is_exit(exit) => self.delete(Kind::Return, Form::Flow, bytes(end)),
            _ => {}
        }
    }

    fn swallow(&mut self, attempt: &syn::ExprTry, statement: Option<&Stmt>) {
        let operand = bytes(&attempt.expr);
        let change = format!("swallow the error of {}", excerpt(self.text(&operand)));
        let (form, bytes, code) = match statement {
            Some(statement) => (Form::Ignored, bytes(statement), format!("let _ = {};", self.text(&operand))),
            None => (Form::Swallowed, bytes(&attempt.question_token), ".unwrap_or_default()".to_owned()),
        };
        self.add(Kind::Error, &change, bytes, code, Some((form, operand)));
    }

    /// Swaps neighbouring calls, and an assignment with a call that may fail.
    fn swap_effects(&mut self, block: &Block) {
        let steps = block.stmts.iter().enumerate().map(|(index, statement)| {
            let effect = effects::of_step(statement, index + 1 == block.stmts.len())?;
            Some((effect, bytes(statement))).filter(|(_, bytes)| !self.text(bytes).starts_with('#'))
        });
        let steps: Vec<_> = steps.collect();
        let can_swap = |first: &Option<(Effect, Range<usize>)>, second: &Option<(Effect, Range<usize>)>| {
            first.as_ref().zip(second.as_ref()).is_some_and(|((first, _), (second, _))| {
                let both = [*first, *second];
                !both.contains(&Effect::Assignment) || both.contains(&Effect::FallibleCall)
            })
        };
        for run in steps.chunk_by(can_swap).flat_map(|run| run.chunks(RUN_STATEMENTS_MAX)) {
            let run: Vec<_> = run.iter().flatten().map(|(_, bytes)| bytes).collect();
            for pair in run.windows(2) {
                self.swap(
                    Kind::Order,
                    [pair[0], pair[1]],
                    "",
                    (Form::Statements, run[0].start..run[run.len() - 1].end),
                );
            }
        }
    }

    fn swap_arguments<'e>(&mut self, call: &Expr, name: &syn::Ident, arguments: impl Iterator<Item = &'e Expr>) {
        let arguments: Vec<_> = arguments.collect();
        for (first, second) in self.signatures.pairs(&name.to_string(), &arguments) {
            let (first, second) = (bytes(arguments[first]), bytes(arguments[second]));
            self.swap(Kind::Arguments, [&first, &second], &format!(" of {name}"), (Form::Expression, bytes(call)));
        }
    }

    fn swap(&mut self, kind: Kind, [first, second]: [&Range<usize>; 2], owner: &str, site: (Form, Range<usize>)) {
        if self.text(first) != self.text(second) {
            let change = format!("swap {} and {}{owner}", excerpt(self.text(first)), excerpt(self.text(second)));
            self.add(kind, &change, first.start..second.end, swapped(self.source, first, second), Some(site));
        }
    }

    /// Narrows a range by one at each end that it has.
    fn narrow(&mut self, range: &syn::ExprRange) {
        for (bound, side, step) in [(&range.start, "start", "+ 1"), (&range.end, "end", "- 1")] {
            let Some(bound) = bound.as_deref() else { continue };
            let (old, place) = (self.text(&bytes(bound)), bytes(bound));
            let new =
                if matches!(bound, Expr::Binary(_)) { format!("({old}) {step}") } else { format!("{old} {step}") };
            let change =
                format!("move the {side} of {} by {}", excerpt(self.text(&bytes(range))), step.replace(' ', ""));
            self.add(Kind::Bound, &change, place.clone(), new, Some((Form::Expression, place)));
        }
    }

    fn visit_function(&mut self, attributes: &[Attribute], signature: &Signature, block: &Block) {
        if is_skipped(attributes) {
            return;
        }
        let function = (format!("{}{}", self.owner, signature.ident), function_bytes(signature, block));
        let outer = self.function.replace(function);
        if matches!(signature.output, ReturnType::Default) {
            // cargo-mutants empties every safe function, which deletes its only statement.
            if let ([only], None) = (&block.stmts[..], &signature.unsafety) {
                self.deleted.insert(bytes(only));
            }
            self.delete_end_of(block);
        }
        self.visit_block(block);
        self.function = outer;
    }
}

fn is_exit(expression: &Expr) -> bool {
    matches!(expression, Expr::Return(_) | Expr::Break(_) | Expr::Continue(_))
}

impl Visit<'_> for Finder<'_> {
    fn visit_item(&mut self, item: &syn::Item) {
        let owner = match item {
            syn::Item::Mod(syn::ItemMod { attrs, .. })
            | syn::Item::Impl(syn::ItemImpl { attrs, .. })
            | syn::Item::Trait(syn::ItemTrait { attrs, .. })
                if is_skipped(attrs) =>
            {
                return;
            }
            syn::Item::Impl(block) => {
                format!("{}::", self.text(&bytes(&block.self_ty)).split('<').next().unwrap_or(""))
            }
            syn::Item::Trait(declared) => format!("{}::", declared.ident),
            _ => String::new(),
        };
        let outer = (std::mem::replace(&mut self.owner, owner), self.function.take());
        visit::visit_item(self, item);
        (self.owner, self.function) = outer;
    }

    fn visit_item_fn(&mut self, function: &syn::ItemFn) {
        self.visit_function(&function.attrs, &function.sig, &function.block);
    }

    fn visit_impl_item_fn(&mut self, function: &syn::ImplItemFn) {
        self.visit_function(&function.attrs, &function.sig, &function.block);
    }

    fn visit_trait_item_fn(&mut self, function: &syn::TraitItemFn) {
        function.default.iter().for_each(|block| self.visit_function(&function.attrs, &function.sig, block));
    }

    fn visit_type(&mut self, _: &syn::Type) {}

    fn visit_pat(&mut self, _: &syn::Pat) {}

    fn visit_generic_argument(&mut self, _: &syn::GenericArgument) {}

    fn visit_attribute(&mut self, _: &Attribute) {}

    fn visit_block(&mut self, block: &Block) {
        self.swap_effects(block);
        for (index, statement) in block.stmts.iter().enumerate() {
            match statement {
                Stmt::Expr(expression, None) if index + 1 < block.stmts.len() => self.delete_ends(expression),
                _ if effects::of_statement(statement).is_none() => {}
                Stmt::Expr(expression, _) => self.delete_effect(Some(expression), bytes(statement)),
                _ => self.delete_effect(None, bytes(statement)),
            }
            match statement {
                Stmt::Expr(Expr::Try(attempt), Some(_)) if attempt.attrs.is_empty() => {
                    self.swallow(attempt, Some(statement));
                    self.visit_expr(&attempt.expr);
                }
                _ => self.visit_stmt(statement),
            }
        }
    }

    fn visit_stmt(&mut self, statement: &Stmt) {
        if matches!(statement, Stmt::Item(_) | Stmt::Local(_)) || !self.text(&bytes(statement)).starts_with('#') {
            match statement {
                Stmt::Expr(warning, Some(_)) if effects::is_warning(warning) => visit::visit_expr(self, warning),
                _ => visit::visit_stmt(self, statement),
            }
        }
    }

    fn visit_expr(&mut self, expression: &Expr) {
        match expression {
            _ if effects::is_silent(expression) => return,
            _ if effects::is_warning(expression) => self.delete_effect(None, bytes(expression)),
            _ if effects::lacks_else(expression) => self.delete_ends(expression),
            Expr::Const(_) => return,
            Expr::Repeat(array) => return self.visit_expr(&array.expr),
            Expr::ForLoop(syn::ExprForLoop { body, .. })
            | Expr::While(syn::ExprWhile { body, .. })
            | Expr::Loop(syn::ExprLoop { body, .. }) => self.delete_end_of(body),
            Expr::Try(attempt) => self.swallow(attempt, None),
            Expr::Range(range) => self.narrow(range),
            Expr::MethodCall(call) => self.swap_arguments(expression, &call.method, call.args.iter()),
            Expr::Call(call) => {
                if let Expr::Path(function) = &*call.func
                    && let Some(last) = function.path.segments.last()
                {
                    self.swap_arguments(expression, &last.ident, call.args.iter());
                }
            }
            // cargo-mutants moves the bounds of `<` and `>`.
            Expr::Binary(syn::ExprBinary { op: operator @ (BinOp::Le(_) | BinOp::Ge(_)), .. }) => {
                let old = self.text(&bytes(operator));
                self.add(
                    Kind::Bound,
                    &format!("replace {old} with {}", &old[..1]),
                    bytes(operator),
                    old[..1].into(),
                    None,
                );
            }
            _ => {}
        }
        visit::visit_expr(self, expression);
    }
}
