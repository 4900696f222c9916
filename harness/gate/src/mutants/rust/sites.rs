//! The places in a source file where a mutant can be turned on at run time.

use std::collections::HashMap;
use std::ops::Range;

use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Block, Expr, ReturnType, Signature, Type};

use crate::mutants::mutant::Genre;
use crate::test_code;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::mutants) struct Site {
    pub(super) form: Form,
    pub(super) bytes: Range<usize>,
    /// The bytes of the function that contains the site.
    pub(super) function: Range<usize>,
}

/// The syntactic form of a site. Of two sites with the same bytes, the one with the earlier variant is the outer one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Form {
    /// A function's statements.
    Body,
    /// The statements of a function that returns `impl Trait`.
    OpaqueBody,
    /// Statements, or an expression of the type `()`, that can go in a block of their own.
    Statements,
    /// The same, where the code after it may rely on it to move, set or leave a variable behind.
    Flow,
    /// The operand of a `?` whose value is used.
    Swallowed,
    /// The operand of a `?` whose value is thrown away.
    Ignored,
    /// An expression that means the same in parentheses.
    Expression,
    /// The pattern of a match arm with no guard.
    Pattern,
    /// An `&&` beside a `let`, for which Rust has no `||`.
    LetChain,
}

/// The site of each edit that has one, by its genre and first byte. Constants have none.
pub(super) fn find(source: &str) -> HashMap<(Genre, usize), Site> {
    let mut finder = Finder::default();
    if let Some(file) = test_code::parse(source) {
        finder.visit_file(&file);
    }
    finder.sites
}

#[derive(Default)]
struct Finder {
    sites: HashMap<(Genre, usize), Site>,
    /// The bytes of the enclosing function. It is `None` inside a constant.
    function: Option<Range<usize>>,
}

/// The bytes of a function, by which its sites know each other.
pub(super) fn function_bytes(signature: &Signature, block: &Block) -> Range<usize> {
    bytes(signature).start..block.brace_token.span.close().byte_range().end
}

pub(super) fn bytes(node: &impl Spanned) -> Range<usize> {
    node.span().byte_range()
}

fn has_let(condition: &Expr) -> bool {
    match condition {
        Expr::Binary(chain) => has_let(&chain.left) || has_let(&chain.right),
        other => matches!(other, Expr::Let(_)),
    }
}

impl Finder {
    fn add(&mut self, genre: Genre, start: usize, form: Form, bytes: Range<usize>) {
        self.sites.extend(self.function.clone().map(|function| ((genre, start), Site { form, bytes, function })));
    }

    fn within(&mut self, function: Option<Range<usize>>, walk: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.function, function);
        walk(self);
        self.function = outer;
    }

    fn visit_function(&mut self, signature: &Signature, block: &Block) {
        let Some((first, last)) = block.stmts.first().zip(block.stmts.last()) else { return };
        let opaque = matches!(&signature.output, ReturnType::Type(_, kind) if matches!(**kind, Type::ImplTrait(_)));
        self.within(Some(function_bytes(signature, block)), |finder| {
            let body = bytes(first).start..bytes(last).end;
            finder.add(Genre::FnValue, body.start, if opaque { Form::OpaqueBody } else { Form::Body }, body);
            finder.visit_block(block);
        });
    }

    /// A new operator may bind differently, so the site of each is the `whole` run of operators that it is in.
    fn visit_operators(&mut self, part: &Expr, whole: &Range<usize>) {
        let Expr::Binary(binary) = part else { return self.visit_expr(part) };
        self.add(Genre::BinaryOperator, bytes(&binary.op).start, Form::Expression, whole.clone());
        self.visit_operators(&binary.left, whole);
        self.visit_operators(&binary.right, whole);
    }

    fn visit_let_chain(&mut self, part: &Expr) {
        match part {
            Expr::Binary(binary) if matches!(binary.op, syn::BinOp::And(_)) => {
                self.add(Genre::BinaryOperator, bytes(&binary.op).start, Form::LetChain, bytes(&binary.op));
                self.visit_let_chain(&binary.left);
                self.visit_let_chain(&binary.right);
            }
            operand => self.visit_expr(operand),
        }
    }
}

impl Visit<'_> for Finder {
    fn visit_item_fn(&mut self, function: &syn::ItemFn) {
        self.visit_function(&function.sig, &function.block);
    }

    fn visit_impl_item_fn(&mut self, function: &syn::ImplItemFn) {
        self.visit_function(&function.sig, &function.block);
    }

    fn visit_trait_item_fn(&mut self, function: &syn::TraitItemFn) {
        function.default.iter().for_each(|block| self.visit_function(&function.sig, block));
    }

    fn visit_item(&mut self, item: &syn::Item) {
        self.within(None, |finder| visit::visit_item(finder, item));
    }

    fn visit_type(&mut self, _: &Type) {}

    fn visit_generic_argument(&mut self, _: &syn::GenericArgument) {}

    fn visit_expr(&mut self, expression: &Expr) {
        match expression {
            Expr::Const(_) => return,
            Expr::Repeat(array) => return self.visit_expr(&array.expr),
            Expr::Binary(_) if has_let(expression) => return self.visit_let_chain(expression),
            Expr::Binary(_) => return self.visit_operators(expression, &bytes(expression)),
            Expr::Unary(unary) => {
                self.add(Genre::UnaryOperator, bytes(&unary.op).start, Form::Expression, bytes(expression));
            }
            Expr::Struct(literal) if literal.rest.is_some() => {
                for field in &literal.fields {
                    self.add(Genre::StructField, bytes(field).start, Form::Expression, bytes(expression));
                }
            }
            _ => {}
        }
        visit::visit_expr(self, expression);
    }

    fn visit_arm(&mut self, arm: &syn::Arm) {
        match &arm.guard {
            None => self.add(Genre::MatchArm, bytes(arm).start, Form::Pattern, bytes(&arm.pat)),
            Some((_, guard)) if has_let(guard) => {}
            Some((_, guard)) => self.add(Genre::MatchArmGuard, bytes(guard).start, Form::Expression, bytes(guard)),
        }
        visit::visit_arm(self, arm);
    }
}
