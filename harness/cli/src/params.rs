//! `ringlab params`: every setting, its value and where it came from.

use std::process::ExitCode;

use comfy_table::{Table, presets};
use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_base::params::{Param, has_library_prefix, why_no_effect};
use ringlab_fake_cluster::meant_variable;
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

/// A variable that is set, and that changes nothing.
#[derive(Serialize)]
struct Unread {
    name: String,
    source: String,
    reason: String,
}

pub(crate) fn run(_: Args, json: bool) -> crate::Outcome {
    let (context, known) = (Context::new(Os::real()), ringlab_comm::parameters());
    let mut warnings = context.sources().warnings().to_vec();
    let rows: Vec<Row> = known.iter().map(|param| row(&context, param, &mut warnings)).collect();
    let unread = unread(&context, &known, &mut warnings);
    warnings.extend(
        ringlab_comm::check_settings(&context).err().map(|error| format!("init will refuse {}", error.cause())),
    );

    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    if context.sources().is_past_limit() {
        return Err("a configuration file is too large: the limit is 1 MiB".into());
    }
    if json {
        crate::print(json!({"params": rows, "no_effect": unread, "warnings": warnings}));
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
        if !unread.is_empty() {
            crate::print("\nSet, but with no effect here:");
        }
        for Unread { name, source, reason } in unread {
            crate::print(format_args!("  {} ({source}): {reason}", name.escape_debug()));
        }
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

/// The variables that are set and have no effect. Their values are not shown, as any of them may be a secret.
fn unread(context: &Context, known: &[Param], warnings: &mut Vec<String>) -> Vec<Unread> {
    let variables =
        std::env::vars_os().map(|(name, _)| (name.to_string_lossy().into_owned(), "environment".to_owned()));
    let lines = context.sources().names_in_files().map(|(name, origin)| (name.to_owned(), origin.to_string()));
    let unknown = variables.chain(lines).filter(|(name, _)| known.iter().flat_map(Param::names).all(|it| it != name));
    let explain = |(name, source): (String, String)| {
        let reason = match meant_variable(&name) {
            Some(meant) => {
                warnings.push(format!("{source}: nothing reads {name}; did you mean {meant}?"));
                format!("it may be a misspelling of {meant}")
            }
            // The launcher, the gate and the Python package have variables of their own.
            None if name.starts_with("RINGLAB_") || !has_library_prefix(&name) => return None,
            None => why_no_effect(&name).unwrap_or("ringlab does not know it").to_owned(),
        };
        Some(Unread { name, source, reason })
    };
    let mut unread: Vec<_> = unknown.filter_map(explain).collect();
    unread.sort_by(|a, b| a.name.cmp(&b.name));
    unread
}
