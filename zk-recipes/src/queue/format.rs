//! Curator's names and bytes for queue items.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes};

pub(super) const PREFIX: &str = "queue-";

const VERSION: u32 = 0x0001_0001;
const ITEM: u8 = 1;
const END: u8 = 2;
const COUNTER_DIGITS: usize = 10;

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

/// The items of one node; Curator's `putMulti` stores several.
pub(super) fn decode(mut data: &[u8]) -> Option<Vec<Bytes>> {
    (data.try_get_u32().ok()? == VERSION).then_some(())?;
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

pub(super) fn delay_prefix(due: u64) -> String {
    // Java reads it as a signed number.
    format!("{PREFIX}|{:08X}|", due.min(i64::MAX.cast_unsigned()))
}

/// When a delay queue's item is due. One without a time is due at once, as in Curator.
pub(super) fn due(name: &str) -> u64 {
    name.split('|').nth(1).and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0)
}

pub(super) fn without_counter(name: &str) -> &str {
    name.get(..name.len().saturating_sub(COUNTER_DIGITS).max(PREFIX.len())).unwrap_or(PREFIX)
}

/// Milliseconds since the epoch, rounded up so that nothing falls due early.
pub(super) fn epoch_millis(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

/// The wall clock in whole milliseconds. Where a test has paused tokio's clock, it moves with that.
pub(super) fn now() -> u64 {
    let (tokio, real) = (tokio::time::Instant::now().into_std(), std::time::Instant::now());
    let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let now = wall.saturating_add(tokio.duration_since(real)).saturating_sub(real.duration_since(tokio));
    u64::try_from(now.as_millis()).unwrap_or(u64::MAX)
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
        assert_eq!(without_counter("queue-10000000A0000000007"), "queue-10000000A");
    }

    #[test]
    fn every_truncated_item_is_refused_and_trailing_bytes_are_ignored() {
        let data = encode(b"hello");
        assert!((0..data.len()).all(|length| decode(&data[..length]).is_none()));
        assert_eq!(decode(&[&data[..], b"more"].concat()), Some(vec![Bytes::from("hello")]));
    }
}
