//! ROCm's category file, as it is written.

use std::path::Path;

use indexmap::IndexMap;
use ringlab_input::yaml::{self, Spanned};
use ringlab_input::{Invalid, read_text};
use serde::Deserialize;
use serde::de::{IgnoredAny, MapAccess};

use crate::keys::Keys;
use crate::list::{Fields, List, ListOr, StringOrList};

#[derive(Deserialize)]
pub(super) struct File {
    pub(super) test_categories: Option<IndexMap<Spanned<String>, Option<ListOr<Category>>>>,
    pub(super) exclude_gpu: Option<IndexMap<Spanned<String>, Option<ListOr<Block>>>>,
    pub(super) general_exclude: Option<IndexMap<Spanned<String>, Option<Block>>>,
    #[serde(rename = "exclude_SRIOV")]
    pub(super) exclude_sriov: Option<Block>,
    pub(super) execution_settings: Option<Settings>,
}

#[derive(Default)]
pub(super) struct Category {
    pub(super) test_patterns: List,
    pub(super) test_yaml: Option<String>,
    pub(super) test_labels: List,
    pub(super) exclude: List,
    pub(super) exclude_linux: List,
    pub(super) labels: List,
    pub(super) env_variables: List,
    pub(super) extra_args: Option<Spanned<StringOrList>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Block {
    pub(super) test_patterns: List,
    pub(super) labels: List,
}

macro_rules! fields {
    ($type:ty: $($field:ident)*) => {
        impl Fields for $type {
            fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, entries: &mut A) -> Result<(), A::Error> {
                match key {
                    $(stringify!($field) => entries.next_value().map(|value| self.$field = value),)*
                    _ => entries.next_value::<IgnoredAny>().map(drop),
                }
            }
        }
    };
}

fields!(Category: test_patterns test_yaml test_labels exclude exclude_linux labels env_variables extra_args);
fields!(Block: test_patterns labels);

#[derive(Default, Deserialize)]
pub(super) struct Settings {
    pub(super) category_timeouts: Option<IndexMap<String, Spanned<f64>>>,
    pub(super) default_timeout: Option<Spanned<f64>>,
    pub(super) timeout_multiplier: Option<Spanned<f64>>,
    pub(super) environment: Option<IndexMap<String, Option<String>>>,
}

pub(super) fn read(path: &Path) -> Result<File, Invalid> {
    let text = read_text(path)?;
    let keys: Keys = yaml::from_str_last_key_wins(&text, path.display())?;
    let file: File = yaml::from_str_last_key_wins(&text, path.display())?;
    let check = |keys: &Keys, valid: &str| keys.warn_of_misspellings(valid.split(' '), path);

    check(&keys, "test_categories general_exclude exclude_gpu exclude_SRIOV execution_settings");
    for category in keys.get("test_categories").flat_map(Keys::children) {
        check(
            category,
            "description test_patterns test_yaml test_labels test_files exclude exclude_linux exclude_windows labels \
             env_variables extra_args",
        );
    }
    for block in keys
        .get("exclude_gpu")
        .chain(keys.get("general_exclude"))
        .flat_map(Keys::children)
        .chain(keys.get("exclude_SRIOV"))
    {
        check(block, "test_patterns labels");
    }
    let names: Vec<_> = file.test_categories.iter().flatten().map(|(name, _)| name.value.as_str()).collect();
    for settings in keys.get("execution_settings") {
        check(settings, "category_timeouts default_timeout timeout_multiplier environment mpi_launch");
        settings
            .get("category_timeouts")
            .for_each(|timeouts| timeouts.warn_of_misspellings(names.iter().copied(), path));
    }
    Ok(file)
}
