//! A unit's source with many mutants in it at once, each behind a switch: a *mutant schema*.
//!
//! `a < b` becomes `(if on(7) { a == b } else if on(8) { a > b } else { a < b })`, in effect. The compiler's errors then
//! say which mutants are unviable, and which cannot share a build.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::ops::Range;

use cargo_metadata::diagnostic::{Diagnostic, DiagnosticSpan};

use super::sites::{self, Form, Site};
use super::snapshot::Snapshot;
use super::switch::CRATE;
use crate::mutants::mutant::{Edit, Kind, Mutant};

/// The compiler's codes for a variable that is used while it is unset, moved or borrowed.
const OWNERSHIP_ERRORS: [&str; 9] = ["E0381", "E0382", "E0384", "E0499", "E0502", "E0503", "E0505", "E0506", "E0597"];
/// The compiler's codes for a value whose type is not the one that is needed.
const TYPE_ERRORS: [&str; 3] = ["E0271", "E0277", "E0308"];

/// The mutants that share one build. A mutant's number is its position in the unit's list.
#[derive(Default)]
pub(super) struct Schema<'a> {
    members: BTreeMap<usize, Member<'a>>,
    /// The mutants that do not compile, with the reason for each.
    pub(super) unviable: BTreeMap<usize, String>,
    /// The mutants that need a build of their own.
    pub(super) separate: BTreeSet<usize>,
    /// The layout of each file as it was last written.
    layouts: HashMap<&'a str, Layout>,
}

struct Member<'a> {
    file: &'a str,
    kind: Kind,
    site: Site,
    /// The code that replaces the site when this mutant is on.
    code: String,
}

impl<'a> Schema<'a> {
    pub(super) fn new(snapshot: &Snapshot, mutants: impl Iterator<Item = (usize, &'a Mutant)>) -> Self {
        let (mut schema, mut sites) = (Self::default(), HashMap::new());
        for (number, Mutant { key, edit, .. }) in mutants {
            let source = snapshot.text(&key.file);
            let placed = edit.as_ref().and_then(|edit| {
                if let Some(site) = &edit.site {
                    return Some((edit, site.clone()));
                }
                let sites = sites.entry(&key.file).or_insert_with(|| sites::find(source));
                Some((edit, sites.get(&(edit.genre, edit.bytes.start))?.clone()))
            });
            match placed.map(|(edit, site)| (code(source, edit, &site), edit.kind, site)) {
                Some((Ok(code), kind, site)) => {
                    drop(schema.members.insert(number, Member { file: &key.file, kind, site, code }))
                }
                Some((Err(why), ..)) => drop(schema.unviable.insert(number, why)),
                None => drop(schema.separate.insert(number)),
            }
        }
        schema
    }

    pub(super) fn holds(&self, number: usize) -> bool {
        self.members.contains_key(&number)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Leaves every mutant to a build of its own.
    pub(super) fn separate_all(&mut self) {
        self.separate.extend(std::mem::take(&mut self.members).into_keys());
    }

    /// The workspace with the schema in it.
    pub(super) fn write(&mut self, snapshot: &Snapshot) -> Snapshot {
        let mut files: HashMap<&str, HashMap<&Site, Vec<_>>> = HashMap::new();
        for (&number, Member { file, site, code, .. }) in &self.members {
            files.entry(file).or_default().entry(site).or_default().push((number, code.as_str()));
        }
        let mut written = snapshot.clone();
        self.layouts.clear();
        for (file, sites) in files {
            let mut sites: Vec<_> = sites.into_iter().collect();
            sites.sort_by_key(|(site, _)| (site.bytes.start, Reverse(site.bytes.end), site.form));
            let mut writer = Writer { source: snapshot.text(file), ..Writer::default() };
            writer.copy(0..writer.source.len(), &mut &sites[..]);
            written.replace(file, writer.text.split_inclusive('\n').map(without_forced_inlining).collect());
            self.layouts.insert(file, writer.layout);
        }
        written
    }

    /// Where `bytes` of a file's source are in what was last written, unless a switch is in them or repeats them.
    pub(super) fn position(&self, file: &str, bytes: &Range<usize>) -> Option<Range<usize>> {
        let Some(layout) = self.layouts.get(file) else { return Some(bytes.clone()) };
        let repeated = self.numbers(file, |site| {
            matches!(site.form, Form::Statements | Form::Flow | Form::Expression) && covers(&site.bytes, bytes)
        });
        let (start, from) = layout.copies.iter().find(|(_, from)| covers(from, bytes) && repeated.is_empty())?;
        Some(start + bytes.start - from.start..start + bytes.end - from.start)
    }

    /// Takes out at least one mutant: those that are to blame for `errors` in what was last written.
    pub(super) fn repair(&mut self, errors: &[Diagnostic]) {
        let (mut unviable, mut separate, mut suspects) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        let mut excused = BTreeSet::new();
        for error in errors {
            match self.blame(error) {
                Blame::Mutant(number) => drop(unviable.insert(number, error.rendered.clone().unwrap_or_default())),
                Blame::Sharing(numbers) => separate.extend(numbers),
                Blame::Inference { swaps, neighbours } => {
                    separate.extend(swaps);
                    excused.extend(neighbours);
                }
                Blame::Unclear(numbers) => suspects.extend(numbers),
            }
        }
        // An unclear error often follows from a clear one.
        if unviable.is_empty() && separate.is_empty() {
            if suspects.is_empty() {
                return self.separate_all();
            }
            separate = suspects;
        }
        unviable.retain(|number, _| !separate.contains(number) && !excused.contains(number));
        self.members.retain(|number, _| !separate.contains(number) && !unviable.contains_key(number));
        self.unviable.append(&mut unviable);
        self.separate.append(&mut separate);
    }

    fn blame(&self, error: &Diagnostic) -> Blame {
        let code = error.code.as_ref().map_or("", |code| &code.code);
        // The compiler evaluated a switch, and the trace of that shows which.
        if code == "E0080" {
            let trace = error.children.iter().chain([error]).flat_map(|note| &note.spans);
            let mut switches = trace.filter_map(|span| {
                let (layout, bytes) = self.locate(span)?;
                layout.switches.iter().find(|(switch, _)| covers(switch, &bytes))
            });
            if let Some((_, number)) = switches.next() {
                let Member { file, site, .. } = &self.members[number];
                return Blame::Sharing(self.numbers(file, |other| other.function == site.function));
            }
        }
        let primary = error.spans.iter().filter(|span| span.is_primary).find_map(|span| self.locate(span));
        let Some((layout, bytes)) = primary else { return Blame::Unclear(Vec::new()) };
        let file = self.members[&layout.sites[0].1[0]].file;
        let place = layout.source_offset(bytes.start);
        let spans: Vec<_> = error.spans.iter().filter_map(|span| self.locate(span)).collect();
        let spans: Vec<_> = spans.into_iter().filter(|(own, _)| std::ptr::eq(*own, layout)).map(|(_, it)| it).collect();
        // The value that stands in for a swallowed error has no default.
        let is_named = |(name, _): &&(Range<usize>, usize)| spans.iter().any(|span| covers(name, span));
        let is_called = |(name, number): &&(Range<usize>, usize)| {
            name.start == bytes.start && layout.sites.contains(&(bytes.clone(), vec![*number]))
        };
        let wrapper = layout.wrappers.iter().find(is_named).or_else(|| layout.wrappers.iter().find(is_called));
        if let Some(&(_, number)) = wrapper.filter(|_| code == "E0277") {
            return Blame::Mutant(number);
        }
        // The mutants of some forms in the function; of those, the ones among the lines that the error shows, if any.
        let nearest = |forms: &[Form]| {
            let all = self.numbers(file, |site| forms.contains(&site.form) && site.function.contains(&place));
            let shown = spans.iter().fold(bytes.clone(), |hull, it| hull.start.min(it.start)..hull.end.max(it.end));
            let within = layout.sites.iter().filter(|(site, _)| site.start < shown.end && shown.start < site.end);
            let near: Vec<_> = within.flat_map(|(_, own)| own).copied().filter(|own| all.contains(own)).collect();
            if near.is_empty() { all } else { near }
        };
        // A dropped exit or assignment makes errors of ownership elsewhere, even in the code of other mutants.
        let flows = if OWNERSHIP_ERRORS.contains(&code) { nearest(&[Form::Flow]) } else { Vec::new() };
        if let Some(&(ref arm, number)) = layout.arms.iter().find(|(arm, _)| covers(arm, &bytes)) {
            // An expression of another type than the real one might still compile in a build of its own.
            let other_type = code == "E0308" && arm.len() <= bytes.len() + 3;
            return match self.members[&number].site.form {
                Form::Expression if other_type => Blame::Sharing(vec![number]),
                _ if !flows.is_empty() => Blame::Sharing(vec![number]),
                _ => Blame::Mutant(number),
            };
        }
        if !flows.is_empty() {
            return Blame::Sharing(flows);
        }
        let expression = |numbers: &[usize]| self.members[&numbers[0]].site.form == Form::Expression;
        // Swapped arguments can give a variable another type than the real code needs, which then fails there and in
        // every mutant that repeats it.
        let neighbours = self.numbers(file, |site| site.function.contains(&place));
        let swaps: Vec<_> = neighbours.iter().copied().filter(|it| self.members[it].kind == Kind::Arguments).collect();
        let has_own_cause =
            layout.sites.iter().any(|(site, all)| *site == bytes || covers(&bytes, site) && !expression(all));
        if TYPE_ERRORS.contains(&code) && !has_own_cause && !swaps.is_empty() {
            return Blame::Inference { swaps, neighbours };
        }
        // Inner sites end first.
        if let Some((_, numbers)) = layout.sites.iter().find(|(site, all)| covers(site, &bytes) && expression(all)) {
            return Blame::Sharing(numbers.clone());
        }
        // A match that is no longer exhaustive is the doing of a switch on one of its patterns.
        if code == "E0004" {
            return Blame::Unclear(
                self.numbers(file, |site| site.form == Form::Pattern && site.function.contains(&place)),
            );
        }
        // The likeliest cause is a deleted call that never returns.
        let likeliest = nearest(&[Form::Statements, Form::Flow, Form::Swallowed, Form::Ignored]);
        Blame::Unclear(if likeliest.is_empty() { neighbours } else { likeliest })
    }

    /// Where `span`, or else the macro call that it came from, lies in a file of the schema.
    fn locate(&self, span: &DiagnosticSpan) -> Option<(&Layout, Range<usize>)> {
        let call = span.expansion.as_ref().and_then(|expansion| self.locate(&expansion.span));
        call.or_else(|| Some((self.layouts.get(&*span.file_name)?, span.byte_start as usize..span.byte_end as usize)))
    }

    fn numbers(&self, file: &str, wanted: impl Fn(&Site) -> bool) -> Vec<usize> {
        let found = self.members.iter().filter(|(_, member)| member.file == file && wanted(&member.site));
        found.map(|(&number, _)| number).collect()
    }
}

impl fmt::Display for Schema<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shared, unviable, separate) = (self.members.len(), self.unviable.len(), self.separate.len());
        write!(
            f,
            "{shared} mutants share one build, {unviable} do not compile, and {separate} need builds of their own"
        )
    }
}

enum Blame {
    /// This mutant does not compile.
    Mutant(usize),
    /// These mutants do not compile behind switches.
    Sharing(Vec<usize>),
    /// One of `swaps` has changed an inferred type, so an error in one of its `neighbours` proves nothing.
    Inference { swaps: Vec<usize>, neighbours: Vec<usize> },
    /// These mutants are in the function that does not compile.
    Unclear(Vec<usize>),
}

/// Blanks out `(always)`, because inlining a function with all its mutants into every caller can take the compiler many
/// minutes. Byte offsets stay the same.
fn without_forced_inlining(line: &str) -> String {
    if line.trim() == "#[inline(always)]" { line.replace("(always)", "        ") } else { line.to_owned() }
}

fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// The mutated code of `site`, or why that is not Rust. One error of syntax would hide all the others from the compiler.
fn code(source: &str, edit: &Edit, site: &Site) -> Result<String, String> {
    let edited = || {
        let within = edit.bytes.start - site.bytes.start..edit.bytes.end - site.bytes.start;
        edit.applied(&source[site.bytes.clone()], within)
    };
    let code = match site.form {
        Form::LetChain => return Err("`||` cannot join `let` to another condition".to_owned()),
        Form::Pattern | Form::Swallowed | Form::Ignored => return Ok(String::new()),
        Form::Body | Form::OpaqueBody => edit.replacement.clone(),
        Form::Statements | Form::Flow => format!("{{ {} }}", edited()),
        Form::Expression => edited(),
    };
    syn::parse_str::<syn::Expr>(&code).map(|_| code).map_err(|error| error.to_string())
}

/// Ranges of bytes in a written file, with their mutants.
#[derive(Default)]
struct Layout {
    switches: Vec<(Range<usize>, usize)>,
    arms: Vec<(Range<usize>, usize)>,
    /// The names of the functions that wrap the operands of `?`.
    wrappers: Vec<(Range<usize>, usize)>,
    sites: Vec<(Range<usize>, Vec<usize>)>,
    /// Where each run of the real source went, and where it came from.
    copies: Vec<(usize, Range<usize>)>,
}

impl Layout {
    fn source_offset(&self, offset: usize) -> usize {
        let run = self.copies.iter().rfind(|(start, _)| *start <= offset);
        run.map_or(0, |(start, from)| from.end.min(from.start + offset - start))
    }
}

type Mutated<'a> = (&'a Site, Vec<(usize, &'a str)>);

#[derive(Default)]
struct Writer<'a> {
    source: &'a str,
    text: String,
    layout: Layout,
}

impl Writer<'_> {
    /// Writes `bytes` of the source, taking the sites within it from the front of `sites`.
    fn copy(&mut self, mut bytes: Range<usize>, sites: &mut &[Mutated]) {
        while let [next, rest @ ..] = *sites
            && covers(&bytes, &next.0.bytes)
        {
            *sites = rest;
            self.plain(bytes.start..next.0.bytes.start);
            self.site(next, sites);
            bytes.start = next.0.bytes.end;
        }
        self.plain(bytes);
    }

    fn plain(&mut self, bytes: Range<usize>) {
        self.layout.copies.push((self.text.len(), bytes.clone()));
        self.text += &self.source[bytes];
    }

    fn site(&mut self, (site, mutants): &Mutated, inner: &mut &[Mutated]) {
        let start = self.text.len();
        match site.form {
            Form::Body => {
                for &(number, code) in mutants {
                    self.switch("if ", number).arm(" { return ", number, code, "; } ");
                }
                self.copy(site.bytes.clone(), inner);
            }
            Form::OpaqueBody => {
                for &(number, code) in mutants {
                    self.switch("if ", number).arm(&format!(" {{ {CRATE}::Either::Mutated("), number, code, ") } ");
                    self.text += &format!("else {{ {CRATE}::Either::Real({{ ");
                }
                self.copy(site.bytes.clone(), inner);
                self.text += &" }) }".repeat(mutants.len());
            }
            Form::Statements | Form::Flow => {
                for &(number, code) in mutants {
                    self.switch("if ", number).arm(" ", number, code, " else ");
                }
                self.text += "{ ";
                self.copy(site.bytes.clone(), inner);
                self.text += " }";
            }
            Form::Swallowed | Form::Ignored => {
                let (name, number) = (if site.form == Form::Ignored { "ignore" } else { "swallow" }, mutants[0].0);
                self.text += &format!("{CRATE}::{name}");
                self.layout.wrappers.push((start..self.text.len(), number));
                self.text += &format!("({number}, ");
                self.copy(site.bytes.clone(), inner);
                self.text += ")";
            }
            // The real expression comes first, so that it sets the type.
            Form::Expression => {
                for (index, &(number, _)) in mutants.iter().enumerate() {
                    self.switch(if index == 0 { "(if !" } else { " && !" }, number);
                }
                self.text += " { (";
                self.copy(site.bytes.clone(), inner);
                self.text += ") }";
                for (index, &(number, code)) in mutants.iter().enumerate() {
                    if index + 1 < mutants.len() {
                        self.switch(" else if ", number);
                    } else {
                        self.text += " else";
                    }
                    self.arm(" { ", number, &format!("({code})"), " }");
                }
                self.text += ")";
            }
            Form::Pattern => {
                self.plain(site.bytes.clone());
                self.switch(" if !", mutants[0].0);
            }
            Form::LetChain => unreachable!("its mutant is unviable"),
        }
        self.layout.sites.push((start..self.text.len(), mutants.iter().map(|&(number, _)| number).collect()));
    }

    fn switch(&mut self, before: &str, number: usize) -> &mut Self {
        let start = self.text.len();
        self.text += &format!("{before}{CRATE}::on({number})");
        self.layout.switches.push((start..self.text.len(), number));
        self
    }

    fn arm(&mut self, before: &str, number: usize, code: &str, after: &str) {
        self.text += before;
        self.layout.arms.push((self.text.len()..self.text.len() + code.len(), number));
        self.text.extend([code, after]);
    }
}
