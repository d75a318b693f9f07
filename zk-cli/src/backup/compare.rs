//! The differences between two subtrees.

use std::cmp::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use similar::TextDiff;

use super::archive::{Archive, Entry};
use super::record::{below, tree_order};
use crate::acl;
use crate::failure::Outcome;
use crate::grammar::Diff;
use crate::output::Output;

/// After this long on one node, the difference that is shown is still right but no longer the shortest.
const MAX_TIME_FOR_ONE_NODE: Duration = Duration::from_secs(1);

pub(super) struct Side {
    /// What goes in front of a node's path when it is shown.
    pub(super) name: String,
    pub(super) archive: Archive,
}

impl Side {
    fn label(&self, entry: &Entry) -> String {
        if self.name.ends_with(':') {
            format!("{}{}", self.name, entry.path)
        } else {
            below(&self.name, &entry.path)
        }
    }
}

enum Difference<'a> {
    OnlyInA(&'a Entry),
    OnlyInB(&'a Entry),
    Changed { old: &'a Entry, new: &'a Entry, data: bool, acl: bool },
}

impl Difference<'_> {
    fn to_json(&self) -> Value {
        match self {
            Self::OnlyInA(entry) => json!({ "path": entry.path, "change": "removed" }),
            Self::OnlyInB(entry) => json!({ "path": entry.path, "change": "added" }),
            Self::Changed { old, data, acl, .. } => {
                json!({ "path": old.path, "change": "changed", "dataDiffers": data, "aclDiffers": acl })
            }
        }
    }

    fn lines(&self, a: &Side, b: &Side, is_brief: bool) -> Outcome<Vec<String>> {
        let (old, new, data, acl) = match *self {
            Self::OnlyInA(entry) => return Ok(vec![format!("- {}", a.label(entry))]),
            Self::OnlyInB(entry) => return Ok(vec![format!("+ {}", b.label(entry))]),
            Self::Changed { old, new, data, acl } => (old, new, data, acl),
        };
        let aspects: Vec<_> = [data.then_some("data"), acl.then_some("ACL")].into_iter().flatten().collect();
        let mut lines = vec![format!("~ {} {} ({})", a.label(old), b.label(new), aspects.join(", "))];
        if acl && !is_brief {
            for (sign, entry) in [('-', old), ('+', new)] {
                let entries: Vec<_> = entry.acl.iter().map(acl::format).collect();
                lines.push(format!("  {sign}ACL {}", entries.join(",")));
            }
        }
        if data && !is_brief {
            lines.extend(data_lines(&a.archive.data(old)?, &b.archive.data(new)?));
        }
        Ok(lines)
    }
}

/// A unified diff of two texts, indented.
fn data_lines(old: &[u8], new: &[u8]) -> Vec<String> {
    let (Ok(old), Ok(new)) = (str::from_utf8(old), str::from_utf8(new)) else {
        return vec![format!("  binary data of {} and {} bytes", old.len(), new.len())];
    };
    let diff = TextDiff::configure().timeout(MAX_TIME_FOR_ONE_NODE).diff_lines(old, new);
    // Most values have no final line end, so that is worth a note only where the two differ in it.
    let differs_at_end = !old.is_empty() && !new.is_empty() && old.ends_with('\n') != new.ends_with('\n');
    let text = diff.unified_diff().missing_newline_hint(differs_at_end).to_string();
    text.split_terminator('\n').map(|line| format!("  {line}")).collect()
}

fn differences<'a>(a: &'a Archive, b: &'a Archive, ignore_acl: bool) -> Outcome<Vec<Difference<'a>>> {
    let mut found = Vec::new();
    let mut in_a = a.entries.iter().peekable();
    let mut in_b = b.entries.iter().peekable();
    while let (Some(&old), Some(&new)) = (in_a.peek(), in_b.peek()) {
        match tree_order(&old.path, &new.path) {
            Ordering::Less => found.extend(in_a.next().map(Difference::OnlyInA)),
            Ordering::Greater => found.extend(in_b.next().map(Difference::OnlyInB)),
            Ordering::Equal => {
                let data = old.size != new.size || a.data(old)? != b.data(new)?;
                let acl = !ignore_acl && !acl::are_equal(&old.acl, &new.acl);
                if data || acl {
                    found.push(Difference::Changed { old, new, data, acl });
                }
                in_a.next();
                in_b.next();
            }
        }
    }
    found.extend(in_a.map(Difference::OnlyInA));
    found.extend(in_b.map(Difference::OnlyInB));
    Ok(found)
}

/// Prints the differences, and returns whether there are any.
pub(super) fn report(a: &Side, b: &Side, options: &Diff, output: &mut Output) -> Outcome<bool> {
    let found = differences(&a.archive, &b.archive, options.ignore_acl)?;
    if output.wants_json {
        output.summary(
            || json!({ "differences": found.iter().map(Difference::to_json).collect::<Value>() }),
            None,
        )?;
    } else {
        for difference in &found {
            output.result(Value::default, difference.lines(a, b, options.brief)?, None)?;
        }
    }
    Ok(!found.is_empty())
}
