//! `ci/change_rules.yaml`: whether a change needs a run on a GPU.

use std::fmt;
use std::path::Path;

use ringlab_input::yaml::{self, Spanned};
use ringlab_input::{Invalid, quoted};
use serde::{Deserialize, Serialize};

use crate::filter;
use crate::keys::{self, Version1};

pub(crate) const PATH: &str = "ci/change_rules.yaml";

/// The first rule that matches a path decides it. A path that none matches needs a GPU run.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rules {
    #[serde(rename = "version")]
    _version: Version1,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    name: Spanned<String>,
    needs_gpu: bool,
    reason: String,
    patterns: Vec<Spanned<String>>,
    examples: Vec<Spanned<String>>,
    look_alikes: Vec<Spanned<String>>,
}

/// How one changed file was judged.
#[derive(Serialize)]
pub(super) struct Decision {
    file: String,
    pub(super) needs_gpu: bool,
    pub(super) rule: Option<String>,
    reason: String,
}

impl Rules {
    /// Reads the rules and tests each against its own examples and look-alikes.
    pub(super) fn read(root: &Path) -> Result<Self, Invalid> {
        let rules: Self = keys::read_if_present(&root.join(PATH))?;
        (0..rules.rules.len()).try_for_each(|index| rules.test(index)).map_err(|error| error.in_file(PATH))?;
        Ok(rules)
    }

    fn first_match(&self, path: &str) -> Option<usize> {
        self.rules
            .iter()
            .position(|rule| rule.patterns.iter().any(|pattern| filter::matches(pattern.value.trim(), path)))
    }

    fn test(&self, index: usize) -> Result<(), Invalid> {
        let Rule { name, patterns, examples, look_alikes, .. } = &self.rules[index];
        let refuse = |item: &Spanned<String>, fault: &str| {
            Err(yaml::invalid_at(item, format!("the rule {} {fault} {}", quoted(&name.value), quoted(&item.value))))
        };
        if examples.is_empty() || look_alikes.is_empty() {
            return Err(yaml::invalid_at(name, "a rule needs `examples` and `look_alikes`"));
        }
        let decides = |path: &&Spanned<String>| self.first_match(path.value.trim()) == Some(index);
        if let Some(example) = examples.iter().find(|example| !decides(example)) {
            return refuse(example, "does not decide its example");
        }
        if let Some(look_alike) = look_alikes.iter().find(decides) {
            return refuse(look_alike, "wrongly decides its look-alike");
        }
        let shown = |pattern: &Spanned<String>| {
            examples.iter().any(|example| filter::matches(pattern.value.trim(), example.value.trim()))
        };
        patterns.iter().find(|pattern| !shown(pattern)).map_or(Ok(()), |pattern| refuse(pattern, "has no example of"))
    }

    pub(super) fn decide(&self, path: &str) -> Decision {
        let rule = self.first_match(path).map(|index| &self.rules[index]);
        Decision {
            file: path.to_owned(),
            needs_gpu: rule.is_none_or(|rule| rule.needs_gpu),
            rule: rule.map(|rule| rule.name.value.clone()),
            reason: rule.map_or(format!("no rule in {PATH} covers it"), |rule| rule.reason.trim().to_owned()),
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = self.rule.as_deref().map(|rule| format!(", by the rule {}", quoted(rule))).unwrap_or_default();
        write!(f, "{}{rule}: {}", self.file, self.reason)
    }
}
