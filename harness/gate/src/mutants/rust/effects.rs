//! What a statement of Rust does, as far as its syntax shows.

use syn::visit::{self, Visit};
use syn::{BinOp, Expr, Stmt};

/// The macros that a statement is made of for their effect. Others may declare names, or are assertions.
const EFFECT_MACROS: [&str; 8] = ["bail", "ensure", "eprint", "eprintln", "error", "print", "println", "warn"];
/// Log lines below warning level, which are no behaviour.
const SILENT: [&str; 3] = ["info", "debug", "trace"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Call,
    /// A call with a `?` after it.
    FallibleCall,
    Assignment,
}

fn macro_name(call: &syn::Macro) -> String {
    call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}

/// The effect that `expression` is evaluated for, where its value is thrown away.
pub(super) fn of_expression(expression: &Expr) -> Option<Effect> {
    match expression {
        _ if is_silent(expression) => None,
        Expr::Call(_) | Expr::MethodCall(_) | Expr::Await(_) => Some(Effect::Call),
        Expr::Macro(call) => EFFECT_MACROS.contains(&&*macro_name(&call.mac)).then_some(Effect::Call),
        Expr::Try(_) => Some(Effect::FallibleCall),
        Expr::Assign(_) => Some(Effect::Assignment),
        Expr::Binary(binary) => is_assigning(&binary.op).then_some(Effect::Assignment),
        Expr::Unsafe(wrapped) => match &wrapped.block.stmts[..] {
            [Stmt::Expr(only, None)] => of_expression(only),
            _ => None,
        },
        _ => None,
    }
}

/// The effect of a statement that ends in a semicolon and declares nothing.
pub(super) fn of_statement(statement: &Stmt) -> Option<Effect> {
    match statement {
        Stmt::Expr(expression, Some(_)) => of_expression(expression),
        Stmt::Macro(call) => {
            (call.semi_token.is_some() && EFFECT_MACROS.contains(&&*macro_name(&call.mac))).then_some(Effect::Call)
        }
        Stmt::Local(local) if matches!(local.pat, syn::Pat::Wild(_)) => of_expression(&local.init.as_ref()?.expr),
        _ => None,
    }
}

/// As [`of_statement`], but a loop or a choice with a call among its statements counts as a call too.
pub(super) fn of_step(statement: &Stmt, is_last: bool) -> Option<Effect> {
    let Stmt::Expr(expression, None) = statement else { return of_statement(statement) };
    let has_no_value = matches!(expression, Expr::ForLoop(_) | Expr::While(_)) || lacks_else(expression) || !is_last;
    let mut calls = Calls(false);
    calls.visit_expr(expression);
    (has_no_value && calls.0).then_some(Effect::Call)
}

/// Whether `expression` is an `if` with no final `else`, which has no value.
pub(super) fn lacks_else(expression: &Expr) -> bool {
    matches!(expression, Expr::If(choice) if choice.else_branch.as_ref().is_none_or(|(_, rest)| lacks_else(rest)))
}

pub(super) fn is_silent(expression: &Expr) -> bool {
    // A getter may be named `info` too, and takes no arguments.
    matches!(expression, Expr::MethodCall(call) if !call.args.is_empty() && SILENT.iter().any(|name| call.method == name))
}

/// Whether `expression` writes a log line at warning level or above, and so has no value.
pub(super) fn is_warning(expression: &Expr) -> bool {
    let is_log = |name: &syn::Ident| name.to_string().contains("log");
    match expression {
        Expr::Macro(call) => ["warn", "error"].contains(&&*macro_name(&call.mac)),
        Expr::MethodCall(call) if call.method == "error" => match &*call.receiver {
            Expr::MethodCall(getter) => is_log(&getter.method),
            Expr::Field(syn::ExprField { member: syn::Member::Named(name), .. }) => is_log(name),
            Expr::Path(variable) => variable.path.get_ident().is_some_and(is_log),
            _ => false,
        },
        Expr::MethodCall(call) => call.method == "warn",
        _ => false,
    }
}

/// Whether later code may rely on `expression` to have set a variable, or to have ended a borrow.
pub(super) fn changes_ownership(expression: &Expr) -> bool {
    match expression {
        Expr::Assign(_) => true,
        Expr::Call(call) => matches!(&*call.func, Expr::Path(function) if function.path.is_ident("drop")),
        _ => false,
    }
}

fn is_assigning(operator: &BinOp) -> bool {
    use BinOp::*;
    matches!(
        operator,
        AddAssign(_)
            | SubAssign(_)
            | MulAssign(_)
            | DivAssign(_)
            | RemAssign(_)
            | BitXorAssign(_)
            | BitAndAssign(_)
            | BitOrAssign(_)
            | ShlAssign(_)
            | ShrAssign(_)
    )
}

/// Finds whether any statement is a call.
struct Calls(bool);

impl Visit<'_> for Calls {
    fn visit_stmt(&mut self, statement: &Stmt) {
        self.0 |= of_statement(statement).is_some_and(|effect| effect != Effect::Assignment);
        visit::visit_stmt(self, statement);
    }
}
