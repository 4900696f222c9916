//! Categories: named sets of tests, each with its labels, environment and time limit.
//!
//! The format is ROCm's. Three of its parser's results are not kept, since each drops tests silently: a `-` in one item
//! of `test_patterns` ends with that item, an OS exclusion never leaks through an alias into another category, and a
//! category with no exclusions for the chosen GPU still runs.

mod ctest;
mod format;
mod gpu;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use regex_lite::Regex;
use ringlab_input::yaml::{self, Spanned};
use ringlab_input::{Invalid, quoted};

use crate::binary::Setup;
use crate::list::{self, Item, List, ListOr};
use crate::{console, filter};
use format::Settings;
use gpu::{Arch, Exclusion, GpuBlocks};

const DEFAULT_TIMEOUT_SECONDS: f64 = 300.0;

/// The machine that the tests will run on.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct Hardware {
    /// Leave out the tests that the categories exclude on this GPU, such as gfx942
    #[arg(long, value_name = "ARCH")]
    gpu_arch: Option<Arch>,
    /// Leave out the tests that the categories exclude on a virtual function
    #[arg(long)]
    sriov: bool,
}

impl std::fmt::Display for Hardware {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names = self.gpu_arch.iter().map(Arch::name).chain(self.sriov.then_some("a virtual function"));
        f.write_str(&names.collect::<Vec<_>>().join(" or "))
    }
}

pub(crate) struct Category {
    pub(crate) name: String,
    pub(crate) labels: Vec<String>,
    pub(crate) setup: Setup,
    pub(crate) timeout: Option<Duration>,
    include: Vec<Item>,
    exclude: Vec<Item>,
    /// The patterns that are excluded on this hardware only.
    hardware_exclude: Vec<Item>,
    /// The patterns compiled as regular expressions, which CTest's dialect also matches.
    expressions: HashMap<String, Regex>,
}

impl Category {
    /// One category that holds what a GoogleTest filter selects.
    pub(crate) fn of_filter(name: &str, filter: &str, timeout: Option<Duration>) -> Self {
        let (include, exclude) = split_patterns(&[Item { text: filter.to_owned(), line: 0 }]);
        Self {
            name: name.to_owned(),
            labels: Vec::new(),
            setup: Setup::default(),
            timeout,
            include,
            exclude,
            hardware_exclude: Vec::new(),
            expressions: HashMap::new(),
        }
    }

    /// This category with another environment and other arguments.
    pub(crate) fn with_setup(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Item> {
        self.include.iter().chain(&self.exclude).chain(&self.hardware_exclude)
    }

    /// Whether `test` is in this category on some hardware.
    pub(crate) fn claims(&self, test: &str) -> bool {
        self.any_matches(&self.include, test) && !self.any_matches(&self.exclude, test)
    }

    /// Whether `test` is kept out of this category on purpose.
    pub(crate) fn excludes(&self, test: &str) -> bool {
        self.any_matches(&self.exclude, test)
    }

    pub(crate) fn holds(&self, test: &str) -> bool {
        self.claims(test) && !self.any_matches(&self.hardware_exclude, test)
    }

    pub(crate) fn matches(&self, pattern: &Item, test: &str) -> bool {
        filter::matches(&pattern.text, test) || self.expressions.get(&pattern.text).is_some_and(|it| it.is_match(test))
    }

    fn any_matches(&self, patterns: &[Item], test: &str) -> bool {
        patterns.iter().any(|pattern| self.matches(pattern, test))
    }

    pub(crate) fn has_label(&self, label: &str) -> bool {
        let has = |label: &str| self.labels.iter().any(|own| own.eq_ignore_ascii_case(label));
        has(label.trim()) && !has(&format!("{}_exclude", label.trim()))
    }
}

/// The categories of the file at `path`, in its order, as they apply on `hardware`.
pub(crate) fn read(path: &Path, hardware: &Hardware) -> Result<Vec<Category>, Invalid> {
    let file = format::read(path)?;
    let (is_ctest, settings) = (ctest::is_dialect_of(&file), file.execution_settings.unwrap_or_default());
    let mut reader = Reader { path: path.to_owned(), is_ctest, settings, exclusions: Vec::new() };

    let mut blocks = GpuBlocks::default();
    for (key, block) in file.exclude_gpu.into_iter().flatten() {
        let block = match block {
            Some(ListOr::List(_)) if key.value.starts_with("exclude_gpu_gfx") => {
                let cause = "this block needs `test_patterns` and `labels`, and is a bare list";
                return Err(yaml::invalid_at(&key, cause).in_file(path.display()));
            }
            // Any other bare list exists only to hold a YAML anchor.
            Some(ListOr::List(_)) => continue,
            Some(ListOr::Map(block)) => block,
            None => format::Block::default(),
        };
        blocks.add(&key.value, key.line, block).unwrap_or_else(|why| reader.warn(why));
    }
    if let Some(arch) = &hardware.gpu_arch {
        let (exclusion, unreached) = blocks.exclusion(arch);
        for line in unreached {
            reader.warn(Invalid::new("this block is for your GPU, but no `ex_gpu_` label leads to it").at_line(line));
        }
        reader.exclusions.push(exclusion);
    }
    if hardware.sriov {
        reader.exclusions.push(Exclusion::of(&file.exclude_sriov));
    }

    let entries = file.test_categories.filter(|entries| !entries.is_empty());
    let entries =
        entries.ok_or_else(|| Invalid::new("there is nothing under `test_categories`").in_file(path.display()))?;
    let mut categories = Vec::new();
    for (name, entry) in entries {
        let entry = match entry {
            Some(ListOr::Map(entry)) => entry,
            Some(ListOr::List(test_patterns)) => format::Category { test_patterns, ..Default::default() },
            None => format::Category::default(),
        };
        categories.push(reader.category(name, entry, &categories).map_err(|error| error.in_file(path.display()))?);
    }
    for (name, section) in file.general_exclude.into_iter().flatten() {
        ctest::exclude((name, section.unwrap_or_default()), &mut categories, hardware)
            .unwrap_or_else(|why| reader.warn(why));
    }
    if is_ctest {
        categories.iter_mut().for_each(|category| category.expressions = ctest::expressions(category.patterns()));
    } else if categories.iter().all(|category| category.labels.is_empty()) {
        // In a file with no labels at all, each category gets the labels of its tier.
        categories.iter_mut().for_each(|category| category.labels = ctest::labels_of(&category.name).collect());
    }
    Ok(categories)
}

struct Reader {
    path: PathBuf,
    is_ctest: bool,
    settings: Settings,
    exclusions: Vec<Exclusion>,
}

impl Reader {
    fn warn(&self, warning: Invalid) {
        console::warn(warning.in_file(self.path.display()));
    }

    fn category(
        &self,
        name: Spanned<String>,
        entry: format::Category,
        earlier: &[Category],
    ) -> Result<Category, Invalid> {
        let own_exclusions = entry.exclude.0.iter().chain(&entry.exclude_linux.0);
        let (mut include, mut exclude, mut labels) = (Vec::new(), Vec::new(), entry.labels.texts());
        if self.is_ctest {
            include.extend(entry.test_patterns.0);
            exclude.extend(own_exclusions.cloned());
            labels.extend(
                ctest::labels_of(&name.value).filter(|label| entry.labels.0.iter().all(|own| own.text != *label)),
            );
        } else {
            (include, exclude) = split_patterns(&entry.test_patterns.0);
            exclude.extend(own_exclusions.flat_map(Item::negatives));
        }
        for label in &entry.test_labels.0 {
            ctest::labelled(label, earlier).map_or_else(|why| self.warn(why), |patterns| include.extend(patterns));
        }
        if include.is_empty() && entry.test_yaml.is_some() {
            include.push(Item { text: "*".to_owned(), line: name.line });
        } else if include.is_empty() {
            self.warn(yaml::invalid_at(&name, format!("the category {} has no `test_patterns`", quoted(&name.value))));
        }
        let for_hardware = self.exclusions.iter().flat_map(|exclusion| exclusion.patterns_for(&name.value));
        let hardware_exclude = for_hardware.flat_map(Item::negatives).collect();
        let data = entry.test_yaml.into_iter().flat_map(|file| ["--yaml".to_owned(), file]);
        let setup = Setup {
            environment: self.environment(&entry.env_variables),
            arguments: data.chain(list::arguments(entry.extra_args.as_ref())?).collect(),
            machine: None,
        };
        let (timeout, expressions) = (self.timeout(&name.value)?, HashMap::new());
        Ok(Category { name: name.value, labels, setup, timeout, include, exclude, hardware_exclude, expressions })
    }

    fn environment(&self, own: &List) -> Vec<(String, Option<String>)> {
        let mut environment = self.settings.environment.clone().unwrap_or_default();
        for item in &own.0 {
            match item.text.split_once('=') {
                Some((name, value)) if !name.trim().is_empty() => {
                    environment.insert(name.trim().to_owned(), Some(value.trim().to_owned()));
                }
                _ => self.warn(
                    Invalid::new(format!("{} is ignored: write NAME=VALUE", quoted(&item.text))).at_line(item.line),
                ),
            }
        }
        environment.sort_keys();
        environment.into_iter().collect()
    }

    /// A category's time limit. It is in whole seconds, as in ROCm, but is never rounded down to 0, which means no
    /// limit.
    fn timeout(&self, category: &str) -> Result<Option<Duration>, Invalid> {
        let number = |given: Option<&Spanned<f64>>, default| match given {
            Some(number) if !(0.0..=f64::from(u32::MAX)).contains(&number.value) => {
                Err(yaml::invalid_at(number, format!("a time limit or its multiplier cannot be {}", number.value)))
            }
            _ => Ok(given.map_or(default, |number| number.value)),
        };
        let Settings { category_timeouts, default_timeout, timeout_multiplier, .. } = &self.settings;
        let own = category_timeouts.as_ref().and_then(|timeouts| timeouts.get(category));
        let seconds = number(own.or(default_timeout.as_ref()), DEFAULT_TIMEOUT_SECONDS)?
            * number(timeout_multiplier.as_ref(), 1.0)?;
        Ok((seconds > 0.0).then(|| Duration::from_secs((seconds as u64).max(1))))
    }
}

impl Item {
    /// The patterns of an item in a list of exclusions, where a leading `-` adds nothing.
    fn negatives(&self) -> impl Iterator<Item = Self> {
        self.each(self.text.trim_start_matches('-'))
    }

    /// The patterns of `joined`, which is part of this item.
    fn each<'a>(&'a self, joined: &'a str) -> impl Iterator<Item = Self> + 'a {
        filter::patterns(joined).map(|pattern| Self { text: pattern.to_owned(), line: self.line })
    }
}

/// The positive and negative patterns of `items`, each of which is a filter of its own.
fn split_patterns(items: &[Item]) -> (Vec<Item>, Vec<Item>) {
    let (mut include, mut exclude) = (Vec::new(), Vec::new());
    for item in items {
        let (positive, negative) = filter::sides(&item.text);
        include.extend(item.each(positive));
        exclude.extend(item.each(negative));
    }
    if let ([], [first, ..]) = (&include[..], &exclude[..]) {
        include.push(Item { text: "*".to_owned(), line: first.line });
    }
    (include, exclude)
}
