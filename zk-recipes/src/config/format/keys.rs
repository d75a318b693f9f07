//! Dotted keys, such as `db.replicas[0].host`, and how their parts match the names of fields.

/// Splits a key into its first part and the rest. Brackets enclose an index, or a name that has dots.
pub(super) fn split_first(key: &str) -> (&str, Option<&str>) {
    if let Some((name, rest)) = key.strip_prefix('[').and_then(|inner| inner.split_once(']')) {
        return (name, remainder(rest));
    }
    match key.char_indices().skip(1).find(|(_, character)| matches!(character, '.' | '[')) {
        Some((end, _)) => (&key[..end], remainder(&key[end..])),
        None => (key, None),
    }
}

fn remainder(rest: &str) -> Option<&str> {
    (!rest.is_empty()).then(|| rest.strip_prefix('.').unwrap_or(rest))
}

/// Whether the key names the first item of a list, or something in it.
pub(super) fn starts_a_list(key: &str) -> bool {
    key.contains("[0]") || key.ends_with(".0") || key.contains(".0.")
}

/// Whether two names differ only in case, dashes and underscores, as `pool-size` and `poolSize` do.
/// Invisible characters, which come with text that is pasted from a web page, do not count either.
fn is_same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        let counts = |letter: &char| !matches!(letter, '-' | '_' | '\u{a0}' | '\u{200b}' | '\u{feff}');
        name.chars().filter(counts).map(|letter| letter.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

/// Returns the one of `names` that `name` stands for. The exact spelling comes first.
pub(super) fn find_name(names: &[&'static str], name: &str) -> Option<&'static str> {
    let exact = names.iter().find(|known| **known == name);
    exact.or_else(|| names.iter().find(|known| is_same_name(known, name))).copied()
}

/// Returns the field that `key` sets, and what is left of the key.
pub(super) fn find_field<'a>(
    fields: &[&'static str],
    key: &'a str,
) -> Option<(&'static str, Option<&'a str>)> {
    if let Some(field) = find_name(fields, key) {
        return Some((field, None));
    }
    // A field can be renamed to a name with dots. The longest such name comes first.
    let is_prefix = |field: &&str| key.strip_prefix(field).is_some_and(|rest| rest.starts_with(['.', '[']));
    if let Some(field) = fields.iter().copied().filter(is_prefix).max_by_key(|field| field.len()) {
        return Some((field, remainder(&key[field.len()..])));
    }
    let (first, rest) = split_first(key);
    Some((find_name(fields, first)?, rest))
}
