//! ACLs as zkCli.sh takes them: `scheme:id:perms`, separated by commas.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zk_client::{Acl, Perms};

use crate::failure::{Failure, Outcome};

const SHORTEST_HASH: usize = 20;

/// Errors give an entry's position only, since a mistaken one often holds a password.
pub(crate) fn parse(text: &str) -> Outcome<Vec<Acl>> {
    let mut entries: Vec<String> = Vec::new();
    for piece in text.split(',').filter(|piece| !piece.trim().is_empty()) {
        match entries.last_mut() {
            // A certificate's subject has commas of its own.
            Some(open) if open.starts_with("x509:") && entry(open).is_err() => open.extend([",", piece]),
            _ => entries.push(piece.trim_start().to_owned()),
        }
    }
    if entries.is_empty() {
        return Err(Failure::misuse("the ACL is empty"));
    }
    let parsed = entries.iter().zip(1..).map(|(text, position)| {
        entry(text).map_err(|problem| Failure::misuse(format!("entry {position} of the ACL: {problem}")))
    });
    parsed.collect()
}

/// Reads one entry as [`format`] writes it, whatever its id.
pub(crate) fn parse_entry(text: &str) -> Result<Acl, &'static str> {
    const FORM: &str = "write scheme:id:perms, as in world:anyone:r";
    let (scheme, rest) = text.trim().split_once(':').ok_or(FORM)?;
    let (id, letters) = rest.rsplit_once(':').ok_or(FORM)?;
    let perms = letters.chars().try_fold(Perms(0), |perms, letter| {
        let known = Perms::LETTERS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&letter));
        known.map(|(_, perm)| perms | *perm).ok_or("permissions are letters out of cdrwa")
    })?;
    Ok(Acl::new(perms, scheme, id))
}

/// Reads one entry that a person typed.
fn entry(text: &str) -> Result<Acl, &'static str> {
    let entry = parse_entry(text)?;
    // The server would take a password in place of its hash, and lock everybody out.
    let hash = entry.id.split_once(':').and_then(|(_, hash)| STANDARD.decode(hash).ok());
    if entry.scheme == "digest" && hash.is_none_or(|hash| hash.len() < SHORTEST_HASH) {
        return Err("a digest id is USER:HASH, not a password; log in and write auth::cdrwa instead");
    }
    Ok(entry)
}

/// Whether the server has replaced the password hash with `x`, as it does for a reader without ADMIN.
pub(crate) fn is_masked(entry: &Acl) -> bool {
    entry.scheme == "digest" && entry.id.ends_with(":x")
}

/// Whether both lists have the same entries. The order of entries has no meaning.
pub(crate) fn are_equal(left: &[Acl], right: &[Acl]) -> bool {
    left == right || left.iter().map(format).collect::<HashSet<_>>() == right.iter().map(format).collect()
}

pub(crate) fn format(Acl { perms, scheme, id }: &Acl) -> String {
    format!("{scheme}:{id}:{perms}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_may_hold_colons_and_commas() {
        let entries =
            ["x509:CN=a, O=b:rw", "ip:::1:r", "auth::cdrwa", "digest:u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=:"];
        assert_eq!(parse(&entries.join(", ")).unwrap().iter().map(format).collect::<Vec<_>>(), entries);
    }
}
