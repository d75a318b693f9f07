//! Curator's names and bytes for queue items.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes};

/// How the name of every item starts.
pub(super) const PREFIX: &str = "queue-";

/// How the name of the mark below a locked item starts. Curator has no marks.
pub(super) const MARK_PREFIX: &str = "taken-";

const VERSION: u32 = 0x0001_0001;
const ITEM: u8 = 1;
const END: u8 = 2;
const SEQUENCE_DIGITS: usize = 10;

/// Returns the data of a node that holds this one item.
pub(super) fn encode(item: &[u8]) -> Bytes {
    let mut data = Vec::with_capacity(item.len() + 10);
    data.put_u32(VERSION);
    data.put_u8(ITEM);
    // A longer item is above every request limit, and is never sent.
    data.put_u32(u32::try_from(item.len()).unwrap_or(u32::MAX));
    data.put_slice(item);
    data.put_u8(END);
    data.into()
}

/// Returns the items of one node, or `None` if the data is in another format. Curator's `putMulti` stores several.
pub(super) fn decode(mut data: &[u8]) -> Option<Vec<Bytes>> {
    if data.try_get_u32().ok()? != VERSION {
        return None;
    }
    let mut items = Vec::new();
    loop {
        match data.try_get_u8().ok()? {
            END => return Some(items),
            ITEM => {
                let length = usize::try_from(data.try_get_u32().ok()?).ok()?;
                items.push(Bytes::copy_from_slice(data.split_off(..length)?));
            }
            _ => return None,
        }
    }
}

pub(super) fn priority_prefix(priority: i32) -> String {
    format!("{PREFIX}{}{priority:08X}", u8::from(priority >= 0))
}

/// Returns a number that sorts as the item's priority does. An item without one, as Curator's requeue makes, comes
/// first, as it does in Curator.
pub(super) fn priority_rank(name: &str) -> u64 {
    let hex = without_sequence_number(name).strip_prefix(PREFIX).unwrap_or_default();
    u64::from_str_radix(hex, 16).unwrap_or(0)
}

pub(super) fn id_prefix(id: &str) -> String {
    format!("{PREFIX}|{id}|")
}

/// Returns what stands between the two bars of a name: an id, or a due time.
pub(super) fn id(name: &str) -> Option<&str> {
    let (_, rest) = name.split_once('|')?;
    Some(rest.split_once('|')?.0)
}

pub(super) fn delay_prefix(due: u64) -> String {
    // Java reads it as a signed number.
    format!("{PREFIX}|{:08X}|", due.min(i64::MAX.cast_unsigned()))
}

/// Returns when a delay queue's item is due. One without a time is due at once, as in Curator.
pub(super) fn due(name: &str) -> u64 {
    id(name).and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0)
}

pub(super) fn without_sequence_number(name: &str) -> &str {
    name.get(..name.len().saturating_sub(SEQUENCE_DIGITS).max(PREFIX.len())).unwrap_or(PREFIX)
}

/// Returns the number that the server gave the item, or 0 if its name has none.
pub(super) fn sequence_number(name: &str) -> u64 {
    name.get(without_sequence_number(name).len()..).and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

/// Returns the milliseconds since the epoch, rounded up so that nothing falls due early.
pub(super) fn epoch_millis(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_bytes_are_curators() {
        assert_eq!(encode(b"hi"), b"\0\x01\0\x01\x01\0\0\0\x02hi\x02"[..]);
        assert_eq!(priority_prefix(10), "queue-10000000A");
        assert_eq!(priority_prefix(-1), "queue-0FFFFFFFF");
        assert_eq!(delay_prefix(255), "queue-|000000FF|");
        assert_eq!(due("queue-|000000FF|0000000007"), 255);
        assert_eq!(without_sequence_number("queue-10000000A0000000007"), "queue-10000000A");
        assert_eq!(id_prefix("order 7"), "queue-|order 7|");
        assert_eq!(id("queue-|order 7|0000000012"), Some("order 7"));
        assert_eq!(sequence_number("queue-|order 7|0000000012"), 12);
    }

    #[test]
    fn ranks_sort_as_priorities_do() {
        let rank = |priority| priority_rank(&format!("{}0000000007", priority_prefix(priority)));
        let ranks = [i32::MIN, -1, 0, 9, 10, i32::MAX].map(rank);
        assert!(ranks.is_sorted_by(|better, worse| better < worse));
        assert!(priority_rank("queue-0000000007") < ranks[0]);
    }

    #[test]
    fn every_truncated_item_is_refused_and_trailing_bytes_are_ignored() {
        let data = encode(b"hello");
        assert!((0..data.len()).all(|length| decode(&data[..length]).is_none()));
        assert_eq!(decode(&[&data[..], b"more"].concat()), Some(vec![Bytes::from("hello")]));
    }
}
