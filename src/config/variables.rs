//! Replaces environment variables in the values of a config.
//!
//! Only the form with braces is special. A password or a regular expression may hold `$NAME` or `$$`, which the crates
//! for shell-like expansion would change.

/// Replaces `${NAME}` and `${NAME:-fallback}`. An empty variable also takes the fallback. `$${` stands for a plain `${`.
pub fn expand(text: &str) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        rest = after;
        if before.ends_with('$') {
            expanded.push('{');
            continue;
        }
        let reference;
        (reference, rest) = after.split_once('}').ok_or("${ has no closing }")?;
        let (name, fallback) =
            reference.split_once(":-").map_or((reference, None), |(name, fallback)| (name, Some(fallback)));
        let value = std::env::var(name).ok().filter(|value| fallback.is_none() || !value.is_empty());
        expanded.push_str(
            value.as_deref().or(fallback).ok_or_else(|| format!("the environment variable {name} is not set"))?,
        );
    }
    Ok(expanded + rest)
}
