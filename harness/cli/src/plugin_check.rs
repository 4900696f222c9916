//! `ringlab plugin-check`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use ringlab_input::{Invalid, Span, pick};
use ringlab_plugin_check::{Finding, Options, Report, Status, rules};

/// Check a net plugin against the contract
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ringlab plugin-check ./libnccl-net-mine.so")]
pub(crate) struct Args {
    /// The plugin: a path, or a name as in NCCL_NET_PLUGIN
    #[arg(value_name = "LIB", required_unless_present_any = ["list", "worker"], value_parser = clap::builder::NonEmptyStringValueParser::new())]
    library: Option<String>,
    /// Check this ABI version's table [default: the newest]
    #[arg(long, value_name = "VERSION", value_parser = clap::value_parser!(u32).range(6..=12))]
    abi: Option<u32>,
    /// Check only this rule; may be repeated
    #[arg(long, value_parser = rule)]
    rule: Vec<&'static str>,
    /// The time limit of each check
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = timeout)]
    timeout: Duration,
    /// Print the rules, and check nothing
    #[arg(long)]
    list: bool,
    /// Be the process of one check
    #[arg(long, hide = true)]
    worker: Option<String>,
}

fn rule(text: &str) -> Result<&'static str, Invalid> {
    pick("rule", text, rules().map(|rule| (rule.name, rule.name)))
}

fn timeout(text: &str) -> Result<Duration, Invalid> {
    let (Span(timeout), limits) = (text.parse()?, Duration::from_millis(100)..=Duration::from_secs(3600));
    if limits.contains(&timeout) { Ok(timeout) } else { Err(Invalid::new("a time limit lies between 100ms and 1h")) }
}

pub(crate) fn run(args: Args, json: bool) -> crate::Outcome {
    if let Some(task) = args.worker {
        match ringlab_plugin_check::work(&task)? {}
    }
    let Some(library) = args.library.filter(|_| !args.list) else {
        list(json);
        return Ok(ExitCode::SUCCESS);
    };
    // The dynamic loader does not look in the working directory, but a shell user means the file that is there.
    let library =
        if !library.contains('/') && Path::new(&library).is_file() { format!("./{library}") } else { library };
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let mut options = Options::new(vec![program, "plugin-check".into(), "--worker".into()], library, args.timeout);
    (options.abi, options.only) = (args.abi, args.rule);
    let report = ringlab_plugin_check::check(&options)?;
    if json {
        crate::print(serde_json::to_string(&report)?);
    } else {
        show(&report);
    }
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn list(json: bool) {
    if json {
        let rules =
            rules().map(|rule| serde_json::json!({ "rule": rule.name, "clause": rule.clause, "text": rule.text }));
        return crate::print(serde_json::json!({ "rules": Vec::from_iter(rules) }));
    }
    rules().for_each(|rule| crate::print(format_args!("{:<4} {:<24} {}", rule.clause, rule.name, rule.text)));
}

/// A line for each check, and then each failure again with its rule.
fn show(Report { plugin, checks, .. }: &Report) {
    let coll_net = plugin.coll_net_abi.map(|version| format!(", ncclCollNet v{version}")).unwrap_or_default();
    if plugin.abi > 0 {
        crate::print(format_args!("{}: ncclNet v{}{coll_net}\n", printable(&plugin.name), plugin.abi));
    }
    for Finding { rule, clause, status, seen, .. } in checks {
        let (word, remark) = match status {
            Status::Pass => ("pass", seen.as_deref()),
            Status::Skip => ("skip", seen.as_deref()),
            Status::Fail => ("FAIL", None),
        };
        crate::print(format!("{word}  {clause:<4} {rule:<24} {}", printable(remark.unwrap_or(""))).trim_end());
    }
    let with = |status| checks.iter().filter(move |finding| finding.status == status);
    for Finding { rule, clause, text, seen, .. } in with(Status::Fail) {
        let seen = printable(seen.as_deref().unwrap_or(""));
        crate::print(format_args!("\n{rule} failed\n  rule {clause}: {text}\n  seen: {seen}"));
    }
    let [passed, failed, skipped] = [Status::Pass, Status::Fail, Status::Skip].map(|status| with(status).count());
    crate::print(format_args!("\n{passed} passed, {failed} failed, {skipped} skipped"));
}

/// Replaces control characters, so that a plugin's text cannot send commands to the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
