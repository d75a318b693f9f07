//! The names and data of a lock's nodes: which children of a directory are contenders, and in which order.

use std::sync::Arc;

/// The length of the sequence number that the server appends.
const SEQUENCE_DIGITS: usize = 10;

/// What Curator's `Revoker` writes into a contender's node.
const REVOKE: &str = "__REVOKE__";

/// What Curator puts right before the sequence number of a semaphore's lease.
pub(crate) const LEASE_MARKER: &str = "lease-";

/// The end of the name of the child that a client creates in an unused directory while it removes that directory.
pub(super) const REMOVAL_MARKER: &str = "removing";

/// Followed by a semaphore's fixed limit. Tags go before the marker, where Curator ignores them.
const LIMIT_TAG: &str = "max";

/// Followed by the number of leases that are taken together, if there are several.
const COUNT_TAG: &str = "of";

/// What a contender asks for. A reader sorts first among nodes with the same sequence number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Reader,
    Writer,
    Mutex,
    Latch,
}

/// Curator's markers, and kazoo's.
const MARKERS: [(&str, Role); 6] = [
    (Role::Mutex.marker(), Role::Mutex),
    (Role::Latch.marker(), Role::Latch),
    (Role::Writer.marker(), Role::Writer),
    ("__lock__", Role::Mutex),
    (Role::Reader.marker(), Role::Reader),
    ("__rlock__", Role::Reader),
];

impl Role {
    /// What Curator puts right before the sequence number.
    pub(crate) const fn marker(self) -> &'static str {
        match self {
            Self::Reader => "__READ__",
            Self::Writer => "__WRIT__",
            Self::Mutex => "lock-",
            Self::Latch => "latch-",
        }
    }

    pub(crate) fn is_exclusive(self) -> bool {
        self != Self::Reader
    }
}

/// A contender's place in the queue. A downgrade gives a reader the sequence number of a writer, so those can repeat.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SequenceNode {
    pub(crate) sequence: i64,
    pub(crate) role: Role,
    pub(crate) name: Arc<str>,
}

/// Splits a name into the text before its sequence number, and that number.
pub(crate) fn split_sequence(name: &str) -> Option<(&str, i64)> {
    let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
    let digits = name.len() - stem.len();
    // A number that has overflowed has a minus sign, which can take the place of a digit.
    let signed =
        stem.strip_suffix('-').filter(|stem| MARKERS.iter().any(|(marker, _)| stem.ends_with(marker)));
    let start = match signed {
        Some(stem) if (SEQUENCE_DIGITS - 1..=SEQUENCE_DIGITS).contains(&digits) => stem.len(),
        _ if digits >= SEQUENCE_DIGITS => name.len() - SEQUENCE_DIGITS,
        _ => return None,
    };
    let (stem, number) = name.split_at_checked(start)?;
    Some((stem, number.parse().ok()?))
}

impl SequenceNode {
    /// Returns `None` for a child that is not a contender.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (stem, sequence) = split_sequence(name)?;
        // A client that puts text after its marker is waited for too, as if it were exclusive.
        let role = match MARKERS.iter().find(|(marker, _)| stem.ends_with(marker)) {
            Some((_, role)) => *role,
            None => MARKERS.iter().any(|(marker, _)| stem.contains(marker)).then_some(Role::Mutex)?,
        };
        Some(Self { sequence, role, name: name.into() })
    }

    pub(crate) fn blocks(&self, later: &Self) -> bool {
        self < later && (self.role.is_exclusive() || later.role.is_exclusive())
    }

    /// Past its maximum, a server's sequence number sticks or turns negative, and no longer gives the order.
    pub(crate) fn has_overflowed(&self) -> bool {
        self.sequence < 0 || self.sequence == i64::from(i32::MAX)
    }

    /// For a writer, returns a stand-in for the reader that a downgrade may have left in its place.
    pub(super) fn downgrade_placeholder(&self) -> Option<Self> {
        (self.role == Role::Writer).then(|| Self {
            sequence: self.sequence,
            role: Role::Reader,
            name: "".into(),
        })
    }

    pub(super) fn is_placeholder(&self) -> bool {
        self.name.is_empty()
    }
}

/// Whether this child only shows that its directory is being removed. It is no lease, even among a semaphore's.
pub(crate) fn is_removal_marker(name: &str) -> bool {
    name.starts_with("_c_") && name.ends_with(REMOVAL_MARKER)
}

/// Puts the number of leases that a semaphore's caller wants before `marker`, unless it is one.
pub(crate) fn with_lease_count(count: usize, marker: &str) -> String {
    if count > 1 { format!("{COUNT_TAG}{count}-{marker}") } else { marker.to_owned() }
}

/// The end of the name of a lease, of which `count` are taken together.
pub(crate) fn lease_marker(fixed_limit: Option<usize>, count: usize) -> String {
    match fixed_limit {
        Some(limit) => with_lease_count(count, &format!("{LIMIT_TAG}{limit}-{LEASE_MARKER}")),
        None => with_lease_count(count, LEASE_MARKER),
    }
}

/// The number after `tag` in a name. No tag can be part of a UUID, which has only hexadecimal digits.
fn tagged(name: &str, tag: &str) -> Option<usize> {
    split_sequence(name)?.0.rsplit('-').find_map(|part| part.strip_prefix(tag)?.parse().ok())
}

/// The fixed limit that the lease with this name was taken under. Curator's leases do not say theirs.
pub(crate) fn lease_limit(name: &str) -> Option<usize> {
    tagged(name, LIMIT_TAG)
}

/// How many leases the semaphore's caller that made this node asked for.
pub(crate) fn leases_wanted(name: &str) -> usize {
    tagged(name, COUNT_TAG).unwrap_or(1)
}

/// The data that asks the contender whose node holds `id` to let go.
///
/// Curator reacts only to the bare word, and only in a revocable lock, whose node it creates empty. So a node that
/// holds an id can keep it behind the word.
pub(crate) fn revoke_request(id: &str) -> String {
    if id.is_empty() { REVOKE.to_owned() } else { format!("{REVOKE} {id}") }
}

/// If `data` is a request to let go, returns the id that it has kept.
pub(crate) fn split_revoke_request(data: &[u8]) -> Option<&[u8]> {
    let rest = data.strip_prefix(REVOKE.as_bytes())?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix(b" ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(name: &str) -> Option<(i64, Role)> {
        SequenceNode::parse(name).map(|node| (node.sequence, node.role))
    }

    #[test]
    fn the_names_of_other_clients_are_contenders() {
        assert_eq!(parsed("_c_0a-lock-0000000007"), Some((7, Role::Mutex)));
        assert_eq!(parsed("_c_0a-latch-0000000007"), Some((7, Role::Latch)));
        assert_eq!(parsed("_c_0a-__READ__0000000007"), Some((7, Role::Reader)));
        assert_eq!(parsed("lock-__WRIT__0000000007"), Some((7, Role::Writer)));
        assert_eq!(parsed("0a__lock__0000000007"), Some((7, Role::Mutex)));
        assert_eq!(parsed("0a__rlock__0000000007"), Some((7, Role::Reader)));
        assert_eq!(parsed("lock-host12-0000000007"), Some((7, Role::Mutex)));
        assert_eq!(parsed("lock-host120000000007"), Some((7, Role::Mutex)));
    }

    #[test]
    fn unrelated_children_are_not() {
        for name in ["0", "", "lock-", "lock-7", "order-0000000007", "0000000007", "锁", "lock-0000000007x"]
        {
            assert_eq!(parsed(name), None, "{name}");
        }
    }

    #[test]
    fn sequence_numbers_are_signed() {
        assert_eq!(parsed("lock--2147483648"), Some((-2_147_483_648, Role::Mutex)));
        assert_eq!(parsed("__READ__-000000005"), Some((-5, Role::Reader)));
        assert_eq!(parsed("lock-2147483646"), Some((2_147_483_646, Role::Mutex)));
    }

    #[test]
    fn a_semaphores_tags_are_read_back_and_change_no_role() {
        let lease = format!("_c_0a-{}0000000007", lease_marker(Some(12), 3));
        assert_eq!((lease_limit(&lease), leases_wanted(&lease), parsed(&lease)), (Some(12), 3, None));
        let waiter = format!("_c_0a-{}0000000007", with_lease_count(3, Role::Mutex.marker()));
        assert_eq!((leases_wanted(&waiter), parsed(&waiter)), (3, Some((7, Role::Mutex))));
        let curators = "_c_0a-lease-0000000007";
        assert_eq!((lease_limit(curators), leases_wanted(curators)), (None, 1));
    }

    #[test]
    fn a_request_to_revoke_keeps_the_name_and_is_curators_where_there_is_none() {
        assert_eq!(revoke_request(""), "__REVOKE__");
        for id in ["", "host 1", "__REVOKE__"] {
            assert_eq!(split_revoke_request(revoke_request(id).as_bytes()), Some(id.as_bytes()));
        }
        assert_eq!((split_revoke_request(b"host"), split_revoke_request(b"__REVOKE__D")), (None, None));
    }
}
