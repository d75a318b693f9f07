//! Which children of a directory are contenders, and in which order.

use std::sync::Arc;

/// The length of the counter that the server appends.
const COUNTER_DIGITS: usize = 10;

/// What Curator's `Revoker` writes into a contender's node.
pub(crate) const REVOKE: &str = "__REVOKE__";

/// What a contender is after.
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
    /// What Curator puts right before the counter.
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

/// A contender's place. A downgrade gives a reader the counter of a writer, so counters can repeat.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SequenceNode {
    pub(crate) sequence: i64,
    pub(crate) role: Role,
    pub(crate) name: Arc<str>,
}

/// The number that ends a name, and the text before it.
pub(crate) fn split_sequence(name: &str) -> Option<(&str, i64)> {
    let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
    let digits = name.len() - stem.len();
    // A counter that has overflowed has a minus sign, which can take the place of a digit.
    let signed =
        stem.strip_suffix('-').filter(|stem| MARKERS.iter().any(|(marker, _)| stem.ends_with(marker)));
    let start = match signed {
        Some(stem) if (COUNTER_DIGITS - 1..=COUNTER_DIGITS).contains(&digits) => stem.len(),
        _ if digits >= COUNTER_DIGITS => name.len() - COUNTER_DIGITS,
        _ => return None,
    };
    let (stem, number) = name.split_at_checked(start)?;
    Some((stem, number.parse().ok()?))
}

impl SequenceNode {
    /// `None` for a child that is no contender.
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

    /// Past its maximum a server's counter sticks or turns negative, and no longer gives the order.
    pub(crate) fn has_overflowed(&self) -> bool {
        self.sequence < 0 || self.sequence == i64::from(i32::MAX)
    }

    /// Stands for the reader that a writer may have left in its place. Only a listing can tell.
    pub(super) fn possible_heir(&self) -> Option<Self> {
        (self.role == Role::Writer).then(|| Self {
            sequence: self.sequence,
            role: Role::Reader,
            name: "".into(),
        })
    }

    pub(super) fn is_possible_heir(&self) -> bool {
        self.name.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(name: &str) -> Option<(i64, Role)> {
        SequenceNode::parse(name).map(|rank| (rank.sequence, rank.role))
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
    fn counters_are_signed() {
        assert_eq!(parsed("lock--2147483648"), Some((-2_147_483_648, Role::Mutex)));
        assert_eq!(parsed("__READ__-000000005"), Some((-5, Role::Reader)));
        assert_eq!(parsed("lock-2147483646"), Some((2_147_483_646, Role::Mutex)));
    }
}
