//! The configuration, in the format of RCCL's test runner, resolved to a list of checks.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use indexmap::IndexMap;
use ringlab_input::yaml::{self, Spanned};
use ringlab_input::{Invalid, quoted, read_text, unknown};
use serde::Deserialize;

use crate::keys::Keys;
use crate::list::{Item, List, StringOrList};

const EXTENDS_DEPTH_MAX: usize = 64;
const CHECKS_MAX: usize = 100_000;

pub(super) type Environment = IndexMap<String, Option<String>>;

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    paths: Paths,
    #[serde(default)]
    env_variables: Environment,
    test_configurations: IndexMap<String, Entry>,
    test_suites: Vec<Spanned<Entry>>,
}

#[derive(Default, Deserialize)]
pub(super) struct Paths {
    pub(super) workdir: Option<String>,
    pub(super) mpi_path: Option<String>,
    pub(super) test_binary_dir: Option<String>,
}

/// A configuration, a suite or a test. The three share their settings.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    name: Option<String>,
    config: Option<Spanned<String>>,
    enabled: Option<bool>,
    extends: List,
    tests: Vec<Spanned<Entry>>,
    pub(super) is_gtest: Option<bool>,
    pub(super) is_pytest: Option<bool>,
    pub(super) binary: Option<String>,
    pub(super) test_binary_dir: Option<String>,
    pub(super) test_dir: Option<String>,
    pub(super) test_filter: Option<String>,
    pub(super) command_args: Option<Spanned<StringOrList>>,
    pub(super) mpi_args: Option<Spanned<StringOrList>>,
    pub(super) num_ranks: Option<u32>,
    pub(super) num_nodes: Option<u32>,
    pub(super) num_gpus: Option<String>,
    pub(super) timeout: Option<u32>,
    pub(super) env_variables: Environment,
    pub(super) rerun_env_variables: Environment,
}

const TOP_KEYS: &str = "system_configurations paths env_variables build_configuration test_configurations test_suites \
    mpi_args system_env_variables auto_detect_hosts rccl_tests_build_configuration";
const ENTRY_KEYS: &str = "name description config enabled extends tests is_gtest is_pytest binary test_binary_dir test_dir \
    test_filter command_args mpi_args num_ranks num_nodes num_gpus timeout env_variables rerun_env_variables";

/// A test with everything that it inherits.
pub(super) struct Check {
    pub(super) suite: String,
    pub(super) name: String,
    pub(super) settings: Entry,
}

pub(super) fn read(path: &Path) -> Result<(Paths, Vec<Check>), Invalid> {
    let text = read_text(path)?;
    let keys: Keys = yaml::from_str(&text, path.display())?;
    keys.warn_of_misspellings(TOP_KEYS.split(' '), path);
    keys.get("paths")
        .for_each(|paths| paths.warn_of_misspellings("workdir rocm_path mpi_path test_binary_dir".split(' '), path));
    for entry in keys.get("test_configurations").chain(keys.get("test_suites")).flat_map(Keys::children) {
        let tests = entry.get("tests").flat_map(Keys::children);
        [entry].into_iter().chain(tests).for_each(|entry| entry.warn_of_misspellings(ENTRY_KEYS.split(' '), path));
    }
    let file: File = yaml::from_str(&text, path.display())?;
    let checks = file.checks().map_err(|error| error.in_file(path.display()))?;
    Ok((file.paths, checks))
}

impl File {
    fn checks(&self) -> Result<Vec<Check>, Invalid> {
        let global = Entry { env_variables: self.env_variables.clone(), ..Entry::default() };
        let mut resolved = HashMap::new();
        let mut checks = Vec::new();
        for suite in self.test_suites.iter().filter(|suite| suite.value.enabled != Some(false)) {
            let config =
                suite.value.config.as_ref().ok_or_else(|| yaml::invalid_at(suite, "this suite has no `config`"))?;
            let reference = Item { text: config.value.clone(), line: config.line };
            let config = self.configuration(&reference, 0, &mut resolved)?;
            let defaults = suite.value.settings_over(&config.settings_over(&global));
            if config.tests.is_empty() {
                return Err(yaml::invalid_at(
                    suite,
                    format!("the configuration {} has no `tests`", quoted(&reference.text)),
                ));
            }
            if checks.len() + config.tests.len() > CHECKS_MAX {
                return Err(yaml::invalid_at(suite, format!("too many tests: the limit is {CHECKS_MAX}")));
            }
            for test in &config.tests {
                let settings = test.value.settings_over(&defaults);
                if settings.binary.is_none() && settings.is_pytest != Some(true) {
                    return Err(yaml::invalid_at(test, "this test has no `binary`"));
                }
                checks.push(Check { suite: name_of(suite)?, name: name_of(test)?, settings });
            }
        }
        Ok(checks)
    }

    /// A configuration with all that it extends. The child wins, and then the earlier parent.
    fn configuration(
        &self,
        name: &Item,
        depth: usize,
        resolved: &mut HashMap<String, Rc<Entry>>,
    ) -> Result<Rc<Entry>, Invalid> {
        if let Some(known) = resolved.get(&name.text) {
            return Ok(Rc::clone(known));
        }
        if depth > EXTENDS_DEPTH_MAX {
            let cause =
                format!("{} extends itself, or more than {EXTENDS_DEPTH_MAX} levels of others", quoted(&name.text));
            return Err(Invalid::new(cause).at_line(name.line));
        }
        let missing = || {
            unknown("configuration", &name.text, self.test_configurations.keys().map(String::as_str)).at_line(name.line)
        };
        let written = self.test_configurations.get(&name.text).ok_or_else(missing)?;
        let mut entry = written.clone();
        for parent in &written.extends.0 {
            let parent = self.configuration(parent, depth + 1, resolved)?;
            entry = Entry { tests: merged_tests(&entry.tests, &parent.tests), ..entry.settings_over(&parent) };
        }
        Ok(Rc::clone(resolved.entry(name.text.clone()).or_insert(Rc::new(entry))))
    }
}

fn name_of(entry: &Spanned<Entry>) -> Result<String, Invalid> {
    entry.value.name.clone().ok_or_else(|| yaml::invalid_at(entry, "this entry has no `name`"))
}

/// The parent's tests, amended by the child's of the same name, and then the child's others.
fn merged_tests(child: &[Spanned<Entry>], parent: &[Spanned<Entry>]) -> Vec<Spanned<Entry>> {
    let positions: HashMap<_, _> = parent.iter().enumerate().map(|(index, test)| (&test.value.name, index)).collect();
    let mut merged = parent.to_vec();
    for test in child {
        match positions.get(&test.value.name) {
            Some(&index) => merged[index].value = test.value.settings_over(&parent[index].value),
            None => merged.push(test.clone()),
        }
    }
    merged
}

impl Entry {
    /// This entry's name and settings, with `base` filling the gaps.
    fn settings_over(&self, base: &Self) -> Self {
        fn or<T: Clone>(own: &Option<T>, base: &Option<T>) -> Option<T> {
            own.as_ref().or(base.as_ref()).cloned()
        }
        let merged = |own: &Environment, base: &Environment| base.clone().into_iter().chain(own.clone()).collect();
        Self {
            name: self.name.clone(),
            is_gtest: self.is_gtest.or(base.is_gtest),
            is_pytest: self.is_pytest.or(base.is_pytest),
            binary: or(&self.binary, &base.binary),
            test_binary_dir: or(&self.test_binary_dir, &base.test_binary_dir),
            test_dir: or(&self.test_dir, &base.test_dir),
            test_filter: or(&self.test_filter, &base.test_filter),
            command_args: or(&self.command_args, &base.command_args),
            mpi_args: or(&self.mpi_args, &base.mpi_args),
            num_ranks: self.num_ranks.or(base.num_ranks),
            num_nodes: self.num_nodes.or(base.num_nodes),
            num_gpus: or(&self.num_gpus, &base.num_gpus),
            timeout: self.timeout.or(base.timeout),
            env_variables: merged(&self.env_variables, &base.env_variables),
            rerun_env_variables: merged(&self.rerun_env_variables, &base.rerun_env_variables),
            ..Self::default()
        }
    }
}
