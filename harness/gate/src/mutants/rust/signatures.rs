//! Which arguments of a call may be of one type. The syntax alone cannot be sure, so the compiler has the last word.

use std::collections::HashMap;

use syn::visit::Visit;
use syn::{Expr, FnArg, Lit, Signature};

use super::sites::bytes;

/// Functions whose arguments can change places with no effect.
const COMMUTATIVE: [&str; 7] = ["eq", "gcd", "max", "min", "ptr_eq", "swap", "zip"];
/// Orderings of atomics, a swap of which no test could be sure to notice.
const ORDERINGS: [&str; 5] = ["Relaxed", "Acquire", "Release", "AcqRel", "SeqCst"];

/// The types of the parameters of a unit's own functions, as written, by the function's name.
#[derive(Default)]
pub(super) struct Signatures(HashMap<String, Vec<Vec<String>>>);

impl Signatures {
    pub(super) fn add(&mut self, source: &str, file: &syn::File) {
        Collector { source, signatures: self }.visit_file(file);
    }

    /// The positions of the arguments to swap in a call of `name`.
    ///
    /// For the unit's own functions that is each argument with the next of its type, and for others, neighbours that
    /// look alike.
    pub(super) fn pairs(&self, name: &str, arguments: &[&Expr]) -> Vec<(usize, usize)> {
        if COMMUTATIVE.contains(&name) {
            return Vec::new();
        }
        let known: Vec<_> = self.0.get(name).into_iter().flatten().filter(|it| it.len() == arguments.len()).collect();
        let partner = |first: usize| match known[..] {
            [] => {
                Some(first + 1).filter(|&next| next < arguments.len() && look_alike(arguments[first], arguments[next]))
            }
            _ => (first + 1..arguments.len()).find(|&other| known.iter().any(|types| types[first] == types[other])),
        };
        (0..arguments.len()).filter_map(|first| Some((first, partner(first)?))).collect()
    }
}

fn look_alike(first: &Expr, second: &Expr) -> bool {
    let is_apart = |argument: &Expr| match argument {
        Expr::Closure(_) | Expr::Macro(_) | Expr::Async(_) | Expr::Lit(syn::ExprLit { lit: Lit::Str(_), .. }) => true,
        Expr::Path(name) => name.path.segments.last().is_some_and(|last| ORDERINGS.iter().any(|it| last.ident == it)),
        _ => false,
    };
    let borrow = |argument: &Expr| match argument {
        Expr::Reference(reference) => Some(reference.mutability.is_some()),
        _ => None,
    };
    !is_apart(first) && !is_apart(second) && borrow(first) == borrow(second)
}

struct Collector<'a> {
    source: &'a str,
    signatures: &'a mut Signatures,
}

impl Visit<'_> for Collector<'_> {
    fn visit_signature(&mut self, signature: &Signature) {
        let types = signature.inputs.iter().filter_map(|parameter| match parameter {
            FnArg::Typed(typed) => Some(self.source[bytes(&typed.ty)].split_whitespace().collect()),
            FnArg::Receiver(_) => None,
        });
        self.signatures.0.entry(signature.ident.to_string()).or_default().push(types.collect());
    }
}
