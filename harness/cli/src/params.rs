//! `ringlab params`: every setting, its value and where it came from.

use std::process::ExitCode;

use comfy_table::{Table, presets};
use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_base::params::Param;
use ringlab_input::nearest;
use serde::Serialize;
use serde_json::{Value, json};

/// Show every setting, its value and where it came from
#[derive(clap::Args)]
#[command(after_help = "Example:\n  NCCL_CONF_FILE=job.conf ringlab params")]
pub(crate) struct Args {}

#[derive(Serialize)]
struct Row {
    name: &'static str,
    value: Value,
    source: String,
    default: Option<i64>,
    help: &'static str,
}

pub(crate) fn run(_: Args, json: bool) -> crate::Outcome {
    let (context, known) = (Context::new(Os::real()), ringlab_comm::parameters());
    let mut warnings = context.sources().warnings().to_vec();
    let rows: Vec<Row> = known.iter().map(|param| row(&context, param, &mut warnings)).collect();
    warnings.extend(misspellings(&context, &known));
    warnings.extend(
        ringlab_comm::check_settings(&context).err().map(|error| format!("init will refuse {}", error.cause())),
    );

    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    if context.sources().is_past_limit() {
        return Err("a configuration file is too large: the limit is 1 MiB".into());
    }
    if json {
        crate::print(json!({"params": rows, "warnings": warnings}));
    } else {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(["NAME", "VALUE", "SOURCE", "MEANING"]);
        for Row { name, value, source, help, .. } in rows {
            let value = match value {
                Value::Null => "-".to_owned(),
                Value::String(text) => text.escape_debug().to_string(),
                number => number.to_string(),
            };
            table.add_row([name, &value, &source, help]);
        }
        crate::print(table.trim_fmt());
    }
    Ok(ExitCode::SUCCESS)
}

fn row(context: &Context, param: &Param, warnings: &mut Vec<String>) -> Row {
    let (name, default, help) = (param.name(), param.default_integer(), param.help());
    let Some(setting) = context.sources().find(param) else {
        return Row { name, value: default.into(), source: "default".to_owned(), default, help };
    };
    let value = match default.map(|default| setting.integer(default)) {
        _ if param.is_secret() => "<redacted>".into(),
        None => setting.value.as_str().into(),
        Some((number, complaint)) => {
            warnings.extend(complaint);
            number.into()
        }
    };
    let alias = if setting.name == name { String::new() } else { format!(", as {}", setting.name) };
    Row { name, value, source: format!("{}{alias}", setting.origin), default, help }
}

/// The real libraries have many settings that ringlab does not read, so only a near miss is worth a word.
fn misspellings(context: &Context, known: &[Param]) -> Vec<String> {
    const EDITS_MAX: usize = 2;
    let names = || known.iter().flat_map(Param::names);
    let variables =
        std::env::vars_os().map(|(name, _)| (name.to_string_lossy().into_owned(), "environment".to_owned()));
    let lines = context.sources().names_in_files().map(|(name, origin)| (name.to_owned(), origin.to_string()));
    let strangers = variables.chain(lines).filter(|(name, _)| names().all(|known| known != name));
    let warn = |(name, origin): (String, String)| {
        let meant =
            nearest(&name, names()).filter(|meant| strsim::osa_distance(&name.to_uppercase(), meant) <= EDITS_MAX)?;
        Some(format!("{origin}: nothing reads {name}; did you mean {meant}?"))
    };
    strangers.filter_map(warn).collect()
}
