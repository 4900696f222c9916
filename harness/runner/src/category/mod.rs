//! Categories: named sets of tests, each with its labels, environment and time limit.
//!
//! The format is ROCm's. Three of its parser's results are not kept, since each drops tests without a word: a `-` in
//! one item of `test_patterns` ends with that item, an OS exclusion never leaks through an alias into another category,
//! and a category with no exclusions for the chosen GPU still runs.

mod format;
mod gpu;

use std::path::{Path, PathBuf};
use std::time::Duration;

use ringlab_input::yaml::{self, Spanned};
use ringlab_input::{Invalid, quoted};

use crate::binary::Setup;
use crate::list::{self, Item, List};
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

pub(crate) struct Category {
    pub(crate) name: String,
    pub(crate) labels: Vec<String>,
    pub(crate) setup: Setup,
    pub(crate) timeout: Option<Duration>,
    include: Vec<Item>,
    exclude: Vec<Item>,
    /// Left out on this hardware only.
    unfit: Vec<Item>,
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
            unfit: Vec::new(),
        }
    }

    /// The same tests, run another way.
    pub(crate) fn with_setup(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Item> {
        self.include.iter().chain(&self.exclude).chain(&self.unfit)
    }

    /// Whether `test` is in this category on some hardware.
    pub(crate) fn claims(&self, test: &str) -> bool {
        any_matches(&self.include, test) && !any_matches(&self.exclude, test)
    }

    pub(crate) fn holds(&self, test: &str) -> bool {
        self.claims(test) && !any_matches(&self.unfit, test)
    }

    pub(crate) fn has_label(&self, label: &str) -> bool {
        let has = |label: &str| self.labels.iter().any(|own| own.eq_ignore_ascii_case(label));
        has(label.trim()) && !has(&format!("{}_exclude", label.trim()))
    }
}

fn any_matches(patterns: &[Item], test: &str) -> bool {
    patterns.iter().any(|pattern| filter::matches(&pattern.text, test))
}

/// The categories of the file at `path`, in its order, as they apply on `hardware`.
pub(crate) fn read(path: &Path, hardware: &Hardware) -> Result<Vec<Category>, Invalid> {
    let file = format::read(path)?;
    let mut reader =
        Reader { path: path.to_owned(), settings: file.execution_settings.unwrap_or_default(), exclusions: Vec::new() };

    let mut blocks = GpuBlocks::default();
    for (key, block) in file.exclude_gpu.into_iter().flatten() {
        blocks.add(&key.value, key.defined.line(), block.unwrap_or_default()).unwrap_or_else(|why| reader.warn(why));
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
    let entries = entries.ok_or_else(|| Invalid::new("there is nothing under `test_categories`"));
    entries
        .and_then(|entries| {
            entries.into_iter().map(|(name, entry)| reader.category(name, entry.unwrap_or_default())).collect()
        })
        .map_err(|error| error.in_file(path.display()))
}

struct Reader {
    path: PathBuf,
    settings: Settings,
    exclusions: Vec<Exclusion>,
}

impl Reader {
    fn warn(&self, warning: Invalid) {
        console::warn(warning.in_file(self.path.display()));
    }

    fn category(&self, name: Spanned<String>, entry: format::Category) -> Result<Category, Invalid> {
        let (include, mut exclude) = split_patterns(&entry.test_patterns.0);
        if include.is_empty() {
            self.warn(yaml::invalid_at(&name, format!("the category {} has no `test_patterns`", quoted(&name.value))));
        }
        let for_hardware = self.exclusions.iter().flat_map(|exclusion| exclusion.patterns_for(&name.value));
        let unfit = for_hardware.flat_map(Item::negatives).collect();
        exclude.extend(entry.exclude.0.iter().chain(&entry.exclude_linux.0).flat_map(Item::negatives));
        let setup = Setup {
            environment: self.environment(&entry.env_variables),
            arguments: list::arguments(entry.extra_args.as_ref())?,
        };
        let timeout = self.timeout(&name.value)?;
        Ok(Category { name: name.value, labels: entry.labels.texts(), setup, timeout, include, exclude, unfit })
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

    /// Whole seconds, as in ROCm, but never rounded down to 0, which means no limit.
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
