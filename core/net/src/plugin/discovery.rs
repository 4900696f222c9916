//! Which plugins a communicator tries, and in what order.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use ringlab_base::log::{Level, Subsystem};
use ringlab_base::params::Param;
use ringlab_base::{Context, Error, ErrorKind, Result};

use super::Plugin;
use super::library::PREFIXES;
use super::raw::Table;
use crate::seam::{InitConfig, Net, Provider};

/// The parameters that the loader reads.
pub const PARAMETERS: &[Param] = &[PLUGIN, REF_COUNT];

const PLUGIN: Param =
    Param::text("NCCL_NET_PLUGIN", "Net plugins to try, by name or path, with commas between; or none");
const REF_COUNT: Param =
    Param::integer("NCCL_NET_PLUGIN_REF_COUNT", 0, "Above 0, a plugin stays loaded after its last communicator");

const ENTRIES_MAX: usize = 14;
const ENTRY_BYTES_MAX: usize = 254;

/// A process's plugins. Nothing is loaded until a communicator needs it. Clones share their state.
#[derive(Clone, Default)]
pub struct Plugins(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The name and table of each loaded entry. Communicators share a table that is in use, so that a plugin older than
    /// v11 is initialised only once.
    loaded: BTreeMap<String, (String, Weak<Table>)>,
    /// The plugins that `NCCL_NET_PLUGIN_REF_COUNT` keeps loaded.
    pinned: Vec<Arc<Plugin>>,
    /// The first entry that served a communicator. The choice outlasts the library, and no other entry is tried later.
    winner: Option<String>,
}

impl Plugins {
    /// The plugins for one new communicator to try.
    pub fn candidates(&self, context: &Context) -> Candidates {
        let named = named_entries(context);
        let is_named = named.is_some();
        let entries = match self.0.lock().winner.clone() {
            Some(winner) => vec![winner],
            None => named.unwrap_or_else(|| PREFIXES.map(|prefix| format!("{prefix}.so")).into()),
        };
        let candidate = |entry| Candidate {
            plugins: self.clone(),
            context: context.clone(),
            entry,
            is_named,
            plugin: OnceLock::new(),
            has_started: AtomicBool::new(false),
        };
        // Most machines have no default plugin, and that is no failure for the transport to report.
        let list = entries.into_iter().map(candidate).filter(|candidate| is_named || candidate.plugin().is_some());
        Candidates(list.map(Arc::new).collect())
    }

    fn load(&self, context: &Context, entry: &str) -> Result<Arc<Plugin>> {
        let mut state = self.0.lock();
        if let Some((name, table)) = state.loaded.get(entry)
            && let Some(table) = table.upgrade()
        {
            return Ok(Arc::new(Plugin { name: name.clone(), table }));
        }
        let plugin = Arc::new(Plugin::load(context.os(), entry)?);
        context.sources().export();
        let (name, version) = (plugin.name(), plugin.version());
        context.log().info(Subsystem::Init, format_args!("NET/Plugin: loaded {name} (v{version}) from {entry}"));
        state.loaded.insert(entry.to_owned(), (name.to_owned(), Arc::downgrade(&plugin.table)));
        if context.integer(&REF_COUNT) > 0 {
            state.pinned.push(plugin.clone());
        }
        Ok(plugin)
    }
}

/// The entries of `NCCL_NET_PLUGIN`, unless it is unset. An empty value gives an empty list.
fn named_entries(context: &Context) -> Option<Vec<String>> {
    let name = PLUGIN.name();
    let Some(list) = context.text(&PLUGIN) else {
        let is_in_file = context.sources().names_in_files().any(|(defined, _)| defined == name);
        return (is_in_file || context.os().environment.variable(name).is_some()).then(Vec::new);
    };
    let mut entries = Vec::new();
    for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty() && !entry.eq_ignore_ascii_case("none"))
    {
        if entries.len() == ENTRIES_MAX {
            context.log().warn(format_args!("{name}: only {ENTRIES_MAX} entries count, so none from {entry} on"));
            break;
        } else if entry.len() > ENTRY_BYTES_MAX {
            context.log().warn(format_args!("{name}: skipped {entry}, which is longer than {ENTRY_BYTES_MAX} bytes"));
        } else {
            entries.push(entry.to_owned());
        }
    }
    Some(entries)
}

/// The plugins that one communicator may use, best first. Each is loaded when the transport gets to it.
pub struct Candidates(Vec<Arc<Candidate>>);

impl Candidates {
    /// The providers to pass to [`Transport::open`](crate::Transport::open).
    pub fn providers(&self) -> Vec<Arc<dyn Provider>> {
        self.0.iter().map(|candidate| candidate.clone() as _).collect()
    }

    /// Records which provider the transport chose, and returns it if it is a plugin. The other plugins are unloaded.
    ///
    /// A warning is logged for each plugin that the user named and that was passed over.
    pub fn settle(self, chosen: &str) -> Option<Arc<Plugin>> {
        let position = self.0.iter().rposition(|it| it.has_started.load(Ordering::Relaxed) && it.name() == chosen);
        for Candidate { context, entry, is_named, .. } in
            self.0.iter().take(position.unwrap_or(usize::MAX)).map(|it| &**it)
        {
            let level = if *is_named { Level::Warn } else { Level::Info };
            context.log().write(level, Subsystem::Init, format_args!("NET/Plugin: fell back from {entry} to {chosen}"));
        }
        let winner = &self.0[position?];
        winner.plugins.0.lock().winner = Some(winner.entry.clone());
        winner.plugin().cloned()
    }
}

struct Candidate {
    plugins: Plugins,
    context: Context,
    entry: String,
    /// Whether the user named this plugin.
    is_named: bool,
    plugin: OnceLock<Option<Arc<Plugin>>>,
    has_started: AtomicBool,
}

impl Candidate {
    fn plugin(&self) -> Option<&Arc<Plugin>> {
        let complain = |error: &Error| {
            let level = if self.is_named { Level::Warn } else { Level::Info };
            self.context.log().write(level, Subsystem::Init, format_args!("NET/Plugin: {error}"));
        };
        self.plugin.get_or_init(|| self.plugins.load(&self.context, &self.entry).inspect_err(complain).ok()).as_ref()
    }
}

impl Provider for Candidate {
    fn name(&self) -> &str {
        self.plugin().map_or(&self.entry, |plugin| plugin.name())
    }

    fn init(&self, context: &Context, config: &InitConfig) -> Result<Box<dyn Net>> {
        let plugin = self.plugin().ok_or_else(|| Error::new(ErrorKind::System, "it could not be loaded"))?;
        plugin.init(context, config).inspect(|_| self.has_started.store(true, Ordering::Relaxed))
    }
}
