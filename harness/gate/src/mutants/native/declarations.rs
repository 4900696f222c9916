//! The types that one C or C++ file declares, as far as its text shows them.

use std::collections::HashMap;

use tree_sitter::Node;

use crate::c_source::{CSource, children, descendants};

/// A declared name, with what its declarator adds to the type.
pub(super) struct Declarator<'a> {
    pub(super) name: &'a str,
    /// How many pointers and arrays lie between the name and the type.
    pub(super) indirections: usize,
    pub(super) is_reference: bool,
    /// The declarator of the function, if the name is a function's.
    pub(super) function: Option<Node<'a>>,
}

impl<'a> Declarator<'a> {
    pub(super) fn of(source: &'a CSource, mut node: Option<Node<'a>>) -> Self {
        let mut declarator = Self { name: "", indirections: 0, is_reference: false, function: None };
        while let Some(outer) = node {
            match outer.kind().trim_start_matches("abstract_") {
                "pointer_declarator" | "array_declarator" => declarator.indirections += 1,
                "reference_declarator" => declarator.is_reference = true,
                "function_declarator" => declarator.function = Some(outer),
                "init_declarator" | "parenthesized_declarator" | "attributed_declarator" => {}
                _ => return Self { name: source.text_of(outer), ..declarator },
            }
            let is_inner =
                |child: &Node| ["declarator", "identifier", "name"].iter().any(|end| child.kind().ends_with(end));
            node = outer.child_by_field_name("declarator").or_else(|| children(outer).into_iter().find(is_inner));
        }
        declarator
    }
}

/// A type without its qualifiers: its name, and how many pointers lead to it.
pub(super) type Type<'a> = (&'a str, usize);

/// The type of each name. It is `None` where the name is declared with `auto`, or with several types.
#[derive(Default)]
pub(super) struct Types<'a>(HashMap<&'a str, Option<Type<'a>>>);

impl<'a> Types<'a> {
    /// The names that the declarations of these `kinds` give, anywhere under `node`.
    pub(super) fn under(source: &'a CSource, node: Node<'a>, kinds: &[&str]) -> Self {
        let mut types = HashMap::new();
        for declaration in descendants(node).filter(|node| kinds.contains(&node.kind())) {
            for node in declaration.children_by_field_name("declarator", &mut declaration.walk()) {
                let declarator = Declarator::of(source, Some(node));
                let own = type_of(source, declaration, &declarator);
                types.entry(declarator.name).and_modify(|known| *known = own.filter(|_| *known == own)).or_insert(own);
            }
        }
        Self(types)
    }

    pub(super) fn of(&self, name: &str) -> Option<Type<'a>> {
        *self.0.get(name)?
    }
}

fn type_of<'a>(source: &'a CSource, declaration: Node<'a>, declarator: &Declarator) -> Option<Type<'a>> {
    let name = source.text_of(declaration.child_by_field_name("type")?);
    (name != "auto" && declarator.function.is_none()).then_some((name, declarator.indirections))
}

/// The types of the parameters of each function, by its name without any scope. Overloads each have an entry.
pub(super) fn signatures(source: &CSource) -> HashMap<&str, Vec<Vec<Option<Type<'_>>>>> {
    let mut signatures = HashMap::<_, Vec<_>>::new();
    for function in descendants(source.root()).filter(|node| node.kind() == "function_declarator") {
        let parameters = function.child_by_field_name("parameters").map(children).unwrap_or_default();
        let types = parameters.into_iter().map(|parameter| {
            type_of(source, parameter, &Declarator::of(source, parameter.child_by_field_name("declarator")))
        });
        signatures.entry(last_name(Declarator::of(source, Some(function)).name)).or_default().push(types.collect());
    }
    signatures
}

/// The name that ends a path such as `a::b`, `a.b` or `a->b`.
pub(super) fn last_name(path: &str) -> &str {
    path.rsplit([':', '.', '>']).next().unwrap_or(path).trim()
}
