//! GoogleTest's filter language.

/// Whether `pattern` matches the whole of `text`: `*` is any run of characters, `.` and `/` too, and `?` is any one.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    // Only the latest `*` ever needs to take more, which keeps the worst case quadratic.
    let mut latest_star = None;
    loop {
        let wanted = pattern.next();
        if wanted == Some('*') {
            latest_star = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (wanted, text.next()) {
            (None, None) => return true,
            (Some(wanted), Some(found)) if wanted == '?' || wanted == found => {}
            _ => {
                let Some((after_star, rest)) = &mut latest_star else { return false };
                if rest.next().is_none() {
                    return false;
                }
                (pattern, text) = (after_star.clone(), rest.clone());
            }
        }
    }
}

/// The patterns of a list joined by `:`.
pub(crate) fn patterns(joined: &str) -> impl Iterator<Item = &str> {
    joined.split(':').map(str::trim).filter(|pattern| !pattern.is_empty())
}

/// The positive and the negative patterns of `POSITIVE[-NEGATIVE]`, each still joined by `:`.
pub(crate) fn sides(filter: &str) -> (&str, &str) {
    filter.split_once('-').unwrap_or((filter, ""))
}

/// Whether a whole filter selects `name`. With no positive pattern, it selects all that no negative one matches.
pub(crate) fn selects(filter: &str, name: &str) -> bool {
    let (positive, negative) = sides(filter);
    let any = |joined| patterns(joined).any(|pattern| matches(pattern, name));
    (patterns(positive).next().is_none() || any(positive)) && !any(negative)
}
