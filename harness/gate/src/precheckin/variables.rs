//! `$V`, `${V}` and `${V:-default}` in the configuration's values.

/// Defaults may nest this deep; deeper ones stay as written.
const DEPTH_MAX: usize = 16;

/// The variables that the gate sets, in front of the environment.
pub(super) struct Variables(pub(super) Vec<(&'static str, String)>);

impl Variables {
    /// A variable that is not set stays as written, unless it has a default. What is put in is never expanded again.
    pub(super) fn expand(&self, text: &str) -> String {
        self.expand_to(DEPTH_MAX, text)
    }

    fn expand_to(&self, depth: usize, mut text: &str) -> String {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$').filter(|_| depth > 0) {
            let Some((reference, length)) = reference(after) else { break };
            let value = match reference.split_once(":-") {
                Some((name, default)) => self
                    .get(name)
                    .filter(|value| !value.is_empty())
                    .or_else(|| Some(self.expand_to(depth - 1, default))),
                None => self.get(reference),
            };
            expanded += before;
            expanded += value.as_deref().unwrap_or(&text[before.len()..before.len() + 1 + length]);
            text = &after[length..];
        }
        expanded + text
    }

    fn get(&self, name: &str) -> Option<String> {
        let own = self.0.iter().find(|(own, _)| *own == name).map(|(_, value)| value.clone());
        own.or_else(|| std::env::var(name).ok())
    }
}

/// What follows a `$`, without its braces, and its length with them. `None` if the braces never close.
fn reference(text: &str) -> Option<(&str, usize)> {
    if !text.starts_with('{') {
        let length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
        return Some((&text[..length], length));
    }
    let mut open = 0;
    let close = text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    })?;
    Some((&text[1..close], close + 1))
}
