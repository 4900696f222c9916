//! Finds the mutants of a C or C++ file in its syntax tree.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use tree_sitter::Node;

use super::declarations::{self, Declarator, Type, Types, last_name};
use crate::c_source::{CSource, children, descendants};
use crate::mutants::mutant::{Kind, Maker, Mutant, excerpt, swapped};

/// Nodes that no test could see a mutant of, or that only the compiler evaluates.
const SKIPPED: [&str; 7] = [
    "attribute_declaration",
    "attribute_specifier",
    "decltype",
    "requires_clause",
    "static_assert_declaration",
    "template_argument_list",
    "template_parameter_list",
];
/// The words in the name of a call that is no behaviour: a log line below warning level, or an assertion.
const SILENT_WORDS: [&str; 6] = ["INFO", "DEBUG", "TRACE", "VERBOSE", "VLOG", "ASSERT"];
/// The words in the name of a macro that leaves the function if its argument fails, as `NCCLCHECK` does.
const CHECKING_WORDS: [&str; 4] = ["CHECK", "TRY", "RETURN_IF", "RETURN_ON"];
const COMMUTATIVE: [&str; 6] = ["min", "max", "MIN", "MAX", "swap", "gcd"];

/// The function that holds a node.
#[derive(Default)]
struct Scope<'a> {
    /// How a mutant's name ends: ` in NAME`, or nothing outside functions.
    suffix: String,
    variables: Types<'a>,
}

struct Finder<'a> {
    source: &'a CSource,
    maker: Maker<'a>,
    mutants: Vec<Mutant>,
    fields: Types<'a>,
    signatures: HashMap<&'a str, Vec<Vec<Option<Type<'a>>>>>,
    scope: Rc<Scope<'a>>,
}

/// The mutants of `source`, in the order of its text.
pub(super) fn find(file: &str, source: &CSource) -> Vec<Mutant> {
    let mut finder = Finder {
        source,
        maker: Maker::new(file, &source.text),
        mutants: Vec::new(),
        fields: Types::under(source, source.root(), &["field_declaration"]),
        signatures: declarations::signatures(source),
        scope: Rc::default(),
    };
    // Generated code can nest deeper than recursion could follow.
    let mut pending = vec![(source.root(), Rc::default())];
    while let Some((node, scope)) = pending.pop() {
        finder.scope = scope;
        let inner = finder.visit(node);
        pending.extend(inner.into_iter().rev().map(|child| (child, Rc::clone(&finder.scope))));
    }
    finder.mutants.sort_by_key(|mutant| mutant.edit.as_ref().map(|edit| edit.bytes.start));
    finder.mutants
}

/// What cargo-mutants puts in the place of an operator, and the same for C's own.
fn other_operators(operator: &str) -> &'static [&'static str] {
    match operator {
        "==" => &["!="],
        "!=" => &["=="],
        "&&" | "and" => &["||"],
        "||" | "or" => &["&&"],
        "<" => &["==", ">"],
        ">" => &["==", "<"],
        "<=" => &[">"],
        ">=" => &["<"],
        "+" => &["-", "*"],
        "-" => &["+", "/"],
        "*" => &["+", "/"],
        "/" => &["%", "*"],
        "%" => &["/", "+"],
        "<<" => &[">>"],
        ">>" => &["<<"],
        "&" => &["|", "^"],
        "|" => &["&", "^"],
        "^" => &["|", "&"],
        "+=" => &["-=", "*="],
        "-=" => &["+=", "/="],
        "*=" => &["+=", "/="],
        "/=" => &["%=", "*="],
        "%=" => &["/=", "+="],
        "<<=" => &[">>="],
        ">>=" => &["<<="],
        "&=" => &["|="],
        "|=" => &["&="],
        "^=" => &["|=", "&="],
        "++" => &["--"],
        "--" => &["++"],
        _ => &[],
    }
}

/// The comparison whose bound is one further.
fn moved_bound(operator: &str) -> Option<&'static str> {
    [("<", "<="), ("<=", "<"), (">", ">="), (">=", ">")].iter().find(|pair| pair.0 == operator).map(|pair| pair.1)
}

fn is_exit(node: &Node) -> bool {
    ["return_statement", "break_statement", "continue_statement", "goto_statement", "throw_statement"]
        .contains(&node.kind())
}

fn only_child(node: Node<'_>) -> Option<Node<'_>> {
    Some(children(node)).filter(|children| children.len() == 1).map(|children| children[0])
}

impl<'a> Finder<'a> {
    fn add(&mut self, kind: Kind, change: &str, bytes: Range<usize>, replacement: impl Into<String>) {
        // The parser stands in for what is missing with nodes of no length.
        if !bytes.is_empty() {
            let description = format!("{change}{}", self.scope.suffix);
            self.mutants.push(self.maker.make(kind, &description, bytes, replacement.into()));
        }
    }

    fn text(&self, node: Node) -> &'a str {
        self.source.text_of(node)
    }

    fn field_text(&self, node: Node, field: &str) -> &'a str {
        node.child_by_field_name(field).map_or("", |child| self.text(child))
    }

    /// Adds the mutants of `node` itself, and gives the nodes in it that may have more.
    fn visit(&mut self, node: Node<'a>) -> Vec<Node<'a>> {
        match node.kind() {
            kind if SKIPPED.contains(&kind) => return Vec::new(),
            "expression_statement" if self.is_silent(node) => return Vec::new(),
            "preproc_if" | "preproc_elif" if self.field_text(node, "condition") == "0" => {
                return Vec::from_iter(node.child_by_field_name("alternative"));
            }
            "preproc_if" | "preproc_elif" => return children(node).into_iter().skip(1).collect(),
            "function_definition" => self.enter_function(node),
            "binary_expression" | "assignment_expression" | "update_expression" => self.replace_operator(node),
            "unary_expression" => self.delete_operator(node),
            "expression_statement" => self.delete_statement(node),
            "if_statement" => self.drop_exits(node),
            "compound_statement" | "case_statement" => self.swap_effects(node),
            "call_expression" => self.swap_arguments(node),
            _ => {}
        }
        children(node)
    }

    fn enter_function(&mut self, function: Node<'a>) {
        let declarator = Declarator::of(self.source, function.child_by_field_name("declarator"));
        let name = declarator.name.split_whitespace().collect::<Vec<_>>().join(" ");
        self.scope = Rc::default();
        if let Some(body) = function.child_by_field_name("body").filter(|_| declarator.function.is_some()) {
            let squeezed = |code: &str| code.split_whitespace().collect::<String>();
            // To empty a body of one statement is to delete that statement, which is a mutant of its own.
            let is_one_statement = only_child(body).is_some_and(|only| only.kind() == "expression_statement");
            for value in self.values(function, &declarator) {
                let (shown, code) = match &*value {
                    "" if is_one_statement || children(body).is_empty() => continue,
                    "" => ("{}", "{}".to_owned()),
                    value => (value, format!("{{ return {value}; }}")),
                };
                if squeezed(&code) != squeezed(self.text(body)) {
                    self.add(Kind::Value, &format!("replace {name} with {shown}"), body.byte_range(), code);
                }
            }
        }
        let kinds = ["parameter_declaration", "optional_parameter_declaration", "declaration", "for_range_loop"];
        let variables = Types::under(self.source, function, &kinds);
        self.scope = Rc::new(Scope { suffix: format!(" in {name}"), variables });
    }

    /// The values that a function could return in place of its own. The empty one stands for no value.
    fn values(&self, function: Node, declarator: &Declarator) -> Vec<String> {
        let trailing =
            declarator.function.into_iter().flat_map(children).find(|it| it.kind() == "trailing_return_type");
        let (descriptor, declared) = match trailing.and_then(only_child) {
            Some(written) => (written, &Declarator::of(self.source, written.child_by_field_name("declarator"))),
            None => (function, declarator),
        };
        let (name, is_cpp) = (self.field_text(descriptor, "type").trim_start_matches("std::"), self.source.is_cpp);
        let is_sized = descriptor.child_by_field_name("type").is_some_and(|it| it.kind() == "sized_type_specifier");
        let is_integer_of = |start| name.strip_prefix(start).is_some_and(|rest: &str| rest.ends_with("_t"));
        let values: &[&str] = match name {
            _ if declared.is_reference || name == "auto" || declarator.name == "main" => &[],
            _ if declared.indirections > 0 => &[if is_cpp { "nullptr" } else { "0" }],
            "void" | "" => &[""],
            "bool" if is_cpp => &["true", "false"],
            "bool" | "_Bool" | "size_t" | "char" => &["0", "1"],
            _ if name.contains("unsigned") || is_integer_of("uint") => &["0", "1"],
            "int" | "float" | "double" | "ssize_t" | "ptrdiff_t" => &["0", "1", "-1"],
            _ if is_sized || is_integer_of("int") => &["0", "1", "-1"],
            _ if is_cpp => &["{}"],
            _ => return vec![format!("({}){{0}}", name.split_whitespace().collect::<Vec<_>>().join(" "))],
        };
        values.iter().map(|&value| value.to_owned()).collect()
    }

    fn replace_operator(&mut self, expression: Node) {
        let Some(operator) = expression.child_by_field_name("operator") else { return };
        let old = self.text(operator);
        if ["<<", ">>"].contains(&old) && self.is_of_stream(expression) {
            return;
        }
        let others = other_operators(old).iter().map(|&new| (Kind::Operator, new));
        for (kind, new) in others.chain(moved_bound(old).map(|new| (Kind::Bound, new))) {
            self.add(kind, &format!("replace {old} with {new}"), operator.byte_range(), new);
        }
    }

    /// Whether a shift is part of a run that reads or writes a stream, so that no mutant of it would compile.
    fn is_of_stream(&self, shift: Node) -> bool {
        let outer = std::iter::successors(Some(shift), Node::parent);
        let whole = outer.take_while(|node| node.kind() == "binary_expression").last().unwrap_or(shift);
        let is_statement = whole.parent().is_some_and(|parent| parent.kind() == "expression_statement");
        is_statement || descendants(whole).any(|node| node.kind() == "string_literal")
    }

    fn delete_operator(&mut self, expression: Node) {
        if let Some(operator) = expression.child_by_field_name("operator").filter(|&it| self.text(it) != "+") {
            self.add(Kind::Operator, &format!("delete {}", self.text(operator)), operator.byte_range(), "");
        }
    }

    /// The call that a statement makes, looking through a cast to `void` and what is sent to a stream.
    fn call_of(&self, statement: Node<'a>) -> Option<Node<'a>> {
        let mut expression = only_child(statement).filter(|_| statement.kind() == "expression_statement")?;
        loop {
            expression = match expression.kind() {
                "call_expression" => return Some(expression),
                "cast_expression" => expression.child_by_field_name("value")?,
                "binary_expression" => expression.child_by_field_name("left")?,
                _ => return None,
            };
        }
    }

    /// Whether a statement is an assertion, or a log line below warning level.
    fn is_silent(&self, statement: Node<'a>) -> bool {
        let Some(call) = self.call_of(statement) else { return false };
        let name = last_name(self.field_text(call, "function"));
        let first = call.child_by_field_name("arguments").and_then(|list| list.named_child(0));
        let level = first.filter(|_| name.contains("LOG")).map_or("", |first| self.text(first));
        // Only a macro's name is taken apart, as `get_info` is no log line.
        let mut words = name.split('_').chain(level.split('_'));
        words.any(|word| SILENT_WORDS.contains(&word)) || ["assert", "info", "debug", "trace"].contains(&name)
    }

    fn delete_statement(&mut self, statement: Node<'a>) {
        let Some(expression) = only_child(statement).filter(|_| !self.scope.suffix.is_empty()) else { return };
        let is_effect = |node: Node| {
            ["call_expression", "assignment_expression", "update_expression", "delete_expression"]
                .contains(&node.kind())
        };
        let is_output = expression.kind() == "binary_expression" && self.field_text(expression, "operator") == "<<";
        if statement.has_error() || !(is_output || descendants(expression).any(is_effect)) {
            return;
        }
        self.add(Kind::Statement, &format!("delete {}", excerpt(self.text(statement))), statement.byte_range(), ";");

        let name = self.field_text(expression, "function");
        let checked = expression.child_by_field_name("arguments").and_then(|list| list.named_child(0));
        if let Some(call) = checked.filter(|checked| checked.kind() == "call_expression")
            && !name.contains(|c: char| c.is_lowercase())
            && CHECKING_WORDS.iter().any(|word| name.contains(word))
        {
            let change = format!("swallow the error of {}", excerpt(self.text(call)));
            self.add(Kind::Error, &change, expression.byte_range(), format!("(void){}", self.text(call)));
        }
    }

    /// Drops the exit that ends each branch of an `if`, where there is other code to go on to.
    fn drop_exits(&mut self, choice: Node) {
        let mut whole = choice;
        while let Some(outer) = whole.parent().filter(|it| it.kind() == "else_clause").and_then(|it| it.parent()) {
            whole = outer;
        }
        let otherwise = choice.child_by_field_name("alternative").and_then(only_child);
        let mut later = std::iter::successors(whole.next_named_sibling(), Node::next_named_sibling);
        if otherwise.is_some() && !later.any(|node| node.kind() != "comment") {
            return;
        }
        for branch in choice.child_by_field_name("consequence").into_iter().chain(otherwise) {
            let last = if branch.kind() == "compound_statement" { children(branch).pop() } else { Some(branch) };
            if let Some(exit) = last.filter(is_exit) {
                self.add(Kind::Return, &format!("drop {}", excerpt(self.text(exit))), exit.byte_range(), ";");
            }
        }
    }

    /// Whether a statement is a call, or a loop or `if` with a call among its statements.
    fn is_effect(&self, statement: Node<'a>) -> bool {
        let is_call = |node| self.call_of(node).is_some() && !self.is_silent(node);
        let is_compound =
            ["if_statement", "for_statement", "for_range_loop", "while_statement"].contains(&statement.kind());
        !statement.has_error() && if is_compound { descendants(statement).any(is_call) } else { is_call(statement) }
    }

    fn swap_effects(&mut self, block: Node<'a>) {
        for pair in children(block).windows(2) {
            let (first, second) = (self.text(pair[0]), self.text(pair[1]));
            let has_directive_between = self.source.text[pair[0].end_byte()..pair[1].start_byte()].contains('#');
            if first != second && !has_directive_between && self.is_effect(pair[0]) && self.is_effect(pair[1]) {
                self.swap(Kind::Order, pair[0], pair[1], "");
            }
        }
    }

    /// Swaps each argument with the next one of its type.
    fn swap_arguments(&mut self, call: Node) {
        let name = last_name(self.field_text(call, "function"));
        let arguments = call.child_by_field_name("arguments").map(children).unwrap_or_default();
        if COMMUTATIVE.contains(&name) || call.has_error() {
            return;
        }
        let declared = self.signatures.get(name).into_iter().flatten().find(|types| types.len() == arguments.len());
        let types = declared.cloned().unwrap_or_else(|| arguments.iter().map(|&node| self.type_of(node)).collect());
        for (index, &first) in arguments.iter().enumerate().filter(|&(index, _)| types[index].is_some()) {
            let same = (index + 1..arguments.len()).find(|&other| types[other] == types[index]);
            if let Some(second) = same.map(|other| arguments[other]).filter(|&it| self.text(it) != self.text(first)) {
                self.swap(Kind::Arguments, first, second, &format!(" of {name}"));
            }
        }
    }

    fn type_of(&self, argument: Node) -> Option<Type<'a>> {
        match argument.kind() {
            "identifier" => {
                self.scope.variables.of(self.text(argument)).or_else(|| self.fields.of(self.text(argument)))
            }
            "field_expression" => self.fields.of(self.field_text(argument, "field")),
            "pointer_expression" if self.field_text(argument, "operator") == "&" => {
                self.type_of(argument.child_by_field_name("argument")?).map(|(name, pointers)| (name, pointers + 1))
            }
            _ => None,
        }
    }

    fn swap(&mut self, kind: Kind, first: Node, second: Node, owner: &str) {
        let change = format!("swap {} and {}{owner}", excerpt(self.text(first)), excerpt(self.text(second)));
        let code = swapped(&self.source.text, &first.byte_range(), &second.byte_range());
        self.add(kind, &change, first.start_byte()..second.end_byte(), code);
    }
}
