//! A C or C++ file and its syntax tree, from tree-sitter. The preprocessor is not run, so a macro reads as a call.

use std::io::Read;
use std::path::Path;

use ringlab_input::Invalid;
use tree_sitter::{Node, Parser, Tree};

use crate::stop::{AtPath, Result};

const FILE_BYTES_MAX: u64 = 32 << 20;
const COMPILED_ALONE: [&str; 8] = ["c", "cc", "cpp", "cxx", "c++", "C", "cu", "hip"];
const INCLUDED: [&str; 9] = ["h", "hh", "hpp", "hxx", "h++", "cuh", "inc", "inl", "ipp"];
/// CUDA's and HIP's qualifiers, which the grammar does not know.
const GPU_QUALIFIERS: [&str; 7] =
    ["__global__", "__device__", "__host__", "__shared__", "__constant__", "__forceinline__", "__noinline__"];
/// Keywords of C++ that are ordinary names in C.
const ONLY_CPP: [&str; 12] = [
    "class",
    "delete",
    "namespace",
    "new",
    "operator",
    "private",
    "public",
    "template",
    "this",
    "throw",
    "try",
    "using",
];

pub(crate) struct CSource {
    /// The file as it is on disk, less a byte-order mark.
    pub(crate) bytes: Vec<u8>,
    /// The same bytes, with `?` for each that is not UTF-8, and a line feed for each lone carriage return.
    pub(crate) text: String,
    pub(crate) is_cpp: bool,
    tree: Tree,
    /// The lines that were kept from the parser, so that it could read the rest.
    hidden_lines: Vec<usize>,
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own == *extension))
}

/// Whether a file is C or C++ and no header, going by its name.
pub(crate) fn is_compiled_alone(path: &Path) -> bool {
    has_extension(path, &COMPILED_ALONE)
}

/// Whether a file is C or C++, going by its name.
pub(crate) fn is_source(path: &Path) -> bool {
    is_compiled_alone(path) || has_extension(path, &INCLUDED)
}

impl CSource {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let refuse = |cause| Err(Invalid::new(cause).in_file(path.display()).into());
        let mut bytes = Vec::new();
        std::fs::File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)).at(path)?;
        if !is_source(path) {
            return refuse("is not named like a C or C++ file");
        } else if bytes.len() as u64 > FILE_BYTES_MAX {
            return refuse("is too large: the limit on a source file's size is 32 MiB");
        } else if bytes.contains(&0) {
            return refuse("holds a NUL byte, so it is not text that a compiler reads; save the file as UTF-8");
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec();
        let text: String =
            bytes.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect();
        let text = text.split("\r\n").map(|run| run.replace('\r', "\n")).collect::<Vec<_>>().join("\r\n");
        let looks_like_cpp = || ["::", "\nclass ", "\nnamespace", "\ntemplate"].iter().any(|mark| text.contains(mark));
        let is_cpp = !has_extension(path, &["c"]) && (!has_extension(path, &["h"]) || looks_like_cpp());

        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_cpp::LANGUAGE.into()).expect("the grammar is of a supported version");
        let mut parse = |text: &str| parser.parse(text, None).expect("nothing cancels the parser");
        let plain = as_plain_cpp(&text, has_extension(path, &["c"]));
        let (mut tree, mut hidden_lines) = (parse(&plain), Vec::new());
        // The grammar has `#if` only between statements. Elsewhere the code may parse without it.
        for keeps_later_branches in [true, false] {
            if !error_lines(&tree).is_empty() {
                let (flat, hidden) = without_conditionals(&plain, keeps_later_branches);
                let other = parse(&flat);
                if error_lines(&other).len() < error_lines(&tree).len() {
                    (tree, hidden_lines) = (other, hidden);
                }
            }
        }
        Ok(Self { bytes, text, is_cpp, tree, hidden_lines })
    }

    pub(crate) fn root(&self) -> Node<'_> {
        self.tree.root_node()
    }

    pub(crate) fn text_of(&self, node: Node) -> &str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    /// The lines on which a statement starts.
    pub(crate) fn statement_lines(&self) -> impl Iterator<Item = usize> {
        let is_statement = |node: &Node| node.kind().ends_with("_statement") && node.kind() != "compound_statement";
        descendants(self.root()).filter(is_statement).map(|node| node.start_position().row + 1)
    }

    /// The lines that the parser could not read, in order.
    pub(crate) fn unparsed_lines(&self) -> Vec<usize> {
        let mut lines = [error_lines(&self.tree), self.hidden_lines.clone()].concat();
        lines.sort();
        lines.dedup();
        lines
    }
}

fn error_lines(tree: &Tree) -> Vec<usize> {
    let errors = tree.root_node().has_error().then(|| descendants(tree.root_node()).filter(Node::is_error));
    errors.into_iter().flatten().map(|node| node.start_position().row + 1).collect()
}

/// `text` with spaces for its conditional directives and for code under `#if 0`. Unless `keeps_later_branches`, only
/// the first branch of each conditional stays, and the lines of the others are listed.
fn without_conditionals(text: &str, keeps_later_branches: bool) -> (String, Vec<usize>) {
    #[derive(Clone, Copy, PartialEq)]
    enum Branch {
        Kept,
        Dead,
        Hidden,
    }

    let (mut flat, mut hidden, mut open, mut is_continued) = (String::new(), Vec::new(), Vec::new(), false);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let directive = line.trim_start().strip_prefix('#').map_or("", str::trim_start);
        let is_conditional = is_continued || ["if", "el", "endif"].iter().any(|start| directive.starts_with(start));
        if directive.starts_with("if") {
            open.push(if directive.split_whitespace().take(2).eq(["if", "0"]) { Branch::Dead } else { Branch::Kept });
        } else if directive.starts_with("endif") {
            open.pop();
        } else if let Some(branch) = open.last_mut().filter(|_| directive.starts_with("el")) {
            *branch = if *branch == Branch::Dead || keeps_later_branches { Branch::Kept } else { Branch::Hidden };
        }
        is_continued = is_conditional && line.trim_end().ends_with('\\');
        if is_conditional || open.iter().any(|&branch| branch != Branch::Kept) {
            flat.extend(line.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
            hidden.extend((!is_conditional && open.contains(&Branch::Hidden)).then_some(number));
        } else {
            flat += line;
        }
    }
    (flat, hidden)
}

/// The named children of `node`, without comments.
pub(crate) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

/// `node` and all the named nodes below it, in the order of the text.
pub(crate) fn descendants(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let mut pending = vec![node];
    std::iter::from_fn(move || pending.pop().inspect(|&node| pending.extend(children(node).into_iter().rev())))
}

/// `text` without the words that would mislead the grammar of C++. Every other byte keeps its place.
fn as_plain_cpp(text: &str, is_c: bool) -> String {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut plain = String::with_capacity(text.len());
    for piece in text.split_inclusive(|c| !is_in_word(c)) {
        let word = piece.trim_end_matches(|c| !is_in_word(c));
        match word {
            _ if GPU_QUALIFIERS.contains(&word) => plain += &" ".repeat(word.len()),
            _ if is_c && ONLY_CPP.contains(&word) => plain += &"x".repeat(word.len()),
            _ => plain += word,
        }
        plain += &piece[word.len()..];
    }
    plain
}
