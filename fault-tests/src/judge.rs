//! The checks that need all workers' records.

use std::collections::{BTreeMap, BTreeSet};

use crate::record::{Expect, Hold, Moment, Record};
use crate::tree::{self, Tree};
use crate::workload::{self, COUNTER, FENCED};
use crate::{Check, Violation};

#[derive(Default)]
struct Findings(Vec<Violation>);

impl Findings {
    fn add(&mut self, check: Check, detail: String) {
        self.0.push(Violation { check, detail });
    }
}

/// What the records alone show.
pub(crate) fn judge_history(records: &[Record]) -> Vec<Violation> {
    let mut findings = Findings::default();
    let mut holds = BTreeMap::<&str, Vec<Hold>>::new();
    let mut raises = BTreeMap::<&str, Vec<(Moment, i64)>>::new();
    let mut prizes = BTreeSet::new();
    let mut evictions = BTreeMap::new();
    let mut ends = BTreeMap::new();
    for record in records {
        match record {
            Record::Violated(violation) => findings.0.push(violation.clone()),
            Record::Held(hold) => holds.entry(&hold.lock).or_default().push(hold.clone()),
            Record::Raised { register, value, at } => raises.entry(register).or_default().push((*at, *value)),
            Record::Evicted { session, at } => _ = evictions.entry(session).or_insert(at),
            Record::Ended { session, at } => _ = ends.insert(session, at),
            Record::Won { prize } if !prizes.insert(prize) => {
                findings.add(Check::Writes, format!("two callers were told that they won {prize}"));
            }
            _ => {}
        }
    }
    for mut holds in holds.into_values() {
        holds.retain_mut(|hold| {
            evictions.get(&hold.session).is_none_or(|at| {
                hold.until = hold.until.min(**at);
                hold.from < **at
            })
        });
        holds.sort_by_key(|hold| hold.from);
        check_holds(&holds, &mut findings);
    }
    for record in records {
        if let Record::Promised { session, until } = record
            && let Some(at) = ends
                .get(session)
                .filter(|at| **at < until && evictions.get(session).is_none_or(|evicted| evicted > *at))
        {
            findings.add(
                Check::Lease,
                format!("session {session:#x} ended at {at:?}, with a lease to {until:?}"),
            );
        }
    }
    for record in records {
        let (register, value, as_of, by) = match record {
            Record::Read { register, value, as_of, by } => (register, value, *as_of, by),
            Record::ReadWithoutQuorum { register, value, as_of, by } => {
                (register, value, last_moment_in_sync(records, *as_of), by)
            }
            _ => continue,
        };
        let mut raises = raises.get(register.as_str()).into_iter().flatten();
        if let Some((at, newer)) = raises.find(|(at, newer)| *at < as_of && newer > value) {
            let detail =
                format!("{by} as of {as_of:?} has {register} at {value}, but it was {newer} at {at:?}");
            findings.add(Check::Freshness, detail);
        }
    }
    findings.0
}

/// The last moment, up to this one, at which no server was behind.
fn last_moment_in_sync(records: &[Record], mut moment: Moment) -> Moment {
    let start_of_lag = |moment| {
        records.iter().find_map(|record| match record {
            Record::Behind { from, until } if *from < moment && moment <= *until => Some(*from),
            _ => None,
        })
    };
    while let Some(start) = start_of_lag(moment) {
        moment = start;
    }
    moment
}

/// The holds of one lock, in the order in which they began.
fn check_holds(holds: &[Hold], findings: &mut Findings) {
    let mut holders = Vec::<&Hold>::new();
    for hold in holds {
        holders.retain(|earlier| earlier.until > hold.from);
        holders.push(hold);
        if holders.iter().map(|holder| holder.share).sum::<u32>() > hold.capacity {
            findings.add(Check::Exclusion, format!("held at once: {holders:?}"));
        }
    }
    let exclusive: Vec<_> = holds.iter().filter(|hold| hold.token.is_some()).collect();
    for pair in exclusive.windows(2).filter(|pair| pair[0].token >= pair[1].token) {
        findings.add(Check::Fencing, format!("the token did not grow: {pair:?}"));
    }
}

/// What the records show beside the tree that was left.
pub(crate) fn judge_tree(records: &[Record], tree: &Tree) -> Vec<Violation> {
    let mut findings = Findings::default();
    check_marks(records, tree, &mut findings);
    check_prizes(records, tree, &mut findings);
    check_counter(records, tree, &mut findings);
    check_fenced_writes(tree, &mut findings);
    for (path, _) in tree.iter().filter(|(_, node)| node.is_ephemeral) {
        findings.add(Check::Leaks, format!("the ephemeral node {path} is left"));
    }
    findings.0
}

/// The least and the most times that something happened.
#[derive(Debug, Clone, Copy, Default)]
struct Bounds(i64, i64);

impl Bounds {
    fn add(&mut self, expect: Expect) {
        self.0 += i64::from(expect == Expect::Once);
        self.1 += i64::from(expect != Expect::Never);
    }
}

fn check_marks(records: &[Record], tree: &Tree, findings: &mut Findings) {
    let mut left = BTreeMap::<String, i64>::new();
    for mark in workload::marks(tree) {
        *left.entry(mark).or_default() += 1;
    }
    let mut removals = BTreeMap::<&str, Bounds>::new();
    let mut writes = BTreeMap::new();
    for record in records {
        match record {
            Record::Delivered { mark, removal } => removals.entry(mark).or_default().add(*removal),
            Record::Wrote { mark, expect, story } => _ = writes.insert(mark, (expect, story)),
            _ => {}
        }
    }
    for (mark, (expect, story)) in writes {
        let found = left.remove(mark).unwrap_or(0);
        let removed = removals.remove(mark.as_str());
        let Bounds(least, most) = removed.unwrap_or_default();
        // A delivery proves that the write was applied, whatever came of the removal.
        let applied = Bounds((found + least).max(removed.is_some().into()), found + most);
        let mut allowed = Bounds::default();
        allowed.add(*expect);
        if applied.0 > allowed.1 || applied.1 < allowed.0 || applied.0 > applied.1 {
            let detail = format!("{mark} ({story}) is in the tree {found} times; removed: {removed:?}");
            findings.add(Check::Writes, detail);
        }
    }
    for mark in left.keys().map(String::as_str).chain(removals.into_keys()) {
        findings.add(Check::Writes, format!("nobody wrote {mark:?}"));
    }
}

/// Somebody made each write that rivals raced for, and must not have been told otherwise.
fn check_prizes(records: &[Record], tree: &Tree, findings: &mut Findings) {
    let mut unclaimed: BTreeSet<_> = workload::prizes(tree).collect();
    for record in records {
        if let Record::Won { prize } | Record::MayHaveWon { prize } = record {
            unclaimed.remove(prize);
        }
    }
    for prize in unclaimed {
        findings.add(Check::Writes, format!("whoever won {prize} was told of a refusal"));
    }
}

fn check_counter(records: &[Record], tree: &Tree, findings: &mut Findings) {
    let mut added = Bounds::default();
    for record in records {
        if let Record::Added(expect) = record {
            added.add(*expect);
        }
    }
    let bytes = tree.get(COUNTER).and_then(|node| node.data.as_slice().try_into().ok());
    let value = bytes.map_or(0, i64::from_be_bytes);
    if !(added.0..=added.1).contains(&value) {
        findings.add(Check::Writes, format!("the counter is {value}, outside {added:?}"));
    }
}

/// Each fenced write is a sequential node that holds its writer's token.
fn check_fenced_writes(tree: &Tree, findings: &mut Findings) {
    let mut latest = BTreeMap::new();
    for (path, node) in tree::under(tree, FENCED) {
        let Ok(token) = node.text().parse::<i64>() else { continue };
        let lock = path.trim_end_matches(|c: char| c.is_ascii_digit());
        if let Some(before) = latest.insert(lock, token).filter(|before| *before > token) {
            findings.add(Check::Fencing, format!("{path} was written with token {token}, after {before}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::Node;

    fn hold(worker: usize, share: u32, token: Option<i64>, from: u64, until: u64) -> Record {
        let from = Moment::from_secs(from);
        let until = Moment::from_secs(until);
        Record::Held(Hold {
            lock: "a".into(),
            worker,
            session: worker as i64,
            share,
            capacity: 2,
            token,
            from,
            until,
        })
    }

    fn wrote(mark: &str, expect: Expect) -> Record {
        Record::Wrote { mark: mark.into(), expect, story: String::new() }
    }

    fn tree(nodes: &[(&str, &[u8])]) -> Tree {
        let node = |data| Node::new(data, &zk_client::Stat::default());
        nodes.iter().map(|(path, data)| (path.to_string(), node(data))).collect()
    }

    fn failed(records: &[Record], nodes: &[(&str, &[u8])]) -> Vec<Check> {
        let violations = [judge_history(records), judge_tree(records, &tree(nodes))].concat();
        violations.iter().map(|violation| violation.check).collect()
    }

    #[test]
    fn holds_may_touch_and_share_but_not_exceed_the_capacity() {
        let fitting = [hold(0, 2, None, 0, 5), hold(1, 1, None, 5, 9), hold(2, 1, None, 6, 8)];
        assert_eq!(failed(&fitting, &[]), []);
        assert_eq!(failed(&[&fitting[..], &[hold(3, 1, None, 7, 7)]].concat(), &[]), [Check::Exclusion]);
    }

    #[test]
    fn an_eviction_excuses_only_the_later_holds_of_its_own_session() {
        let overlap = |session, at| {
            let evicted = Record::Evicted { session, at: Moment::from_secs(at) };
            failed(&[hold(0, 2, None, 10, 15), hold(1, 2, None, 14, 19), evicted], &[])
        };
        assert_eq!(overlap(0, 13), []);
        assert_eq!(overlap(2, 13), [Check::Exclusion]);
        assert_eq!(overlap(0, 15), [Check::Exclusion]);
    }

    #[test]
    fn a_session_must_outlast_its_lease() {
        let ends_at = |second| {
            let promised = Record::Promised { session: 1, until: Moment::from_secs(5) };
            failed(&[promised, Record::Ended { session: 1, at: Moment::from_secs(second) }], &[])
        };
        assert_eq!(ends_at(5), []);
        assert_eq!(ends_at(4), [Check::Lease]);
    }

    #[test]
    fn an_eviction_excuses_no_end_that_came_before_it() {
        let evicted_at = |second| {
            let promised = Record::Promised { session: 1, until: Moment::from_secs(5) };
            let evicted = Record::Evicted { session: 1, at: Moment::from_secs(second) };
            failed(&[promised, Record::Ended { session: 1, at: Moment::from_secs(3) }, evicted], &[])
        };
        assert_eq!((evicted_at(3), evicted_at(4)), (vec![], vec![Check::Lease]));
    }

    #[test]
    fn a_prize_needs_somebody_who_may_have_won_it() {
        let nodes: [(&str, &[u8]); 1] = [("/prize/0", b"")];
        assert_eq!(failed(&[Record::MayHaveWon { prize: "/prize/0".into() }], &nodes), []);
        assert_eq!(failed(&[], &nodes), [Check::Writes]);
    }

    #[test]
    fn tokens_must_grow_with_grants_and_with_fenced_writes() {
        assert_eq!(failed(&[hold(0, 2, Some(7), 0, 1), hold(1, 2, Some(7), 2, 3)], &[]), [Check::Fencing]);
        assert_eq!(
            failed(&[], &[("/fenced/a-01", b"7"), ("/fenced/a-02", b"7"), ("/fenced/b-03", b"1")]),
            []
        );
        assert_eq!(failed(&[], &[("/fenced/a-01", b"7"), ("/fenced/a-02", b"6")]), [Check::Fencing]);
    }

    #[test]
    fn a_mark_is_there_as_often_as_its_result_says() {
        let allows = |expect, marks: &[u8]| failed(&[wrote("x", expect)], &[("/list", marks)]).is_empty();
        let counts: [&[u8]; 3] = [b"", b"x", b"x x"];
        assert_eq!(counts.map(|marks| allows(Expect::Once, marks)), [false, true, false]);
        assert_eq!(counts.map(|marks| allows(Expect::Never, marks)), [true, false, false]);
        assert_eq!(counts.map(|marks| allows(Expect::AtMostOnce, marks)), [true, true, false]);
    }

    #[test]
    fn an_item_is_removed_once_and_only_if_it_was_put() {
        let fate = |put, removals: &[Expect]| {
            let delivered =
                removals.iter().map(|removal| Record::Delivered { mark: "x".into(), removal: *removal });
            failed(&delivered.chain([wrote("x", put)]).collect::<Vec<_>>(), &[])
        };
        assert_eq!(fate(Expect::Once, &[Expect::Never, Expect::AtMostOnce, Expect::Once]), []);
        assert_eq!(fate(Expect::Once, &[Expect::Once, Expect::Once]), [Check::Writes]);
        assert_eq!(fate(Expect::AtMostOnce, &[Expect::Never]), [Check::Writes]);
        assert_eq!(fate(Expect::Never, &[Expect::AtMostOnce]), [Check::Writes]);
    }

    #[test]
    fn the_counter_lies_between_the_certain_and_the_possible_additions() {
        let added = [Expect::Once, Expect::AtMostOnce, Expect::Never].map(Record::Added);
        let allows = |value: i64| failed(&added, &[(COUNTER, &value.to_be_bytes())]).is_empty();
        assert_eq!([0, 1, 2, 3].map(allows), [false, true, true, false]);
    }

    #[test]
    fn a_current_read_shows_earlier_writes_only() {
        let read_at = |second| {
            let register = "r".to_owned();
            let as_of = Moment::from_secs(second);
            let raised = Record::Raised { register: register.clone(), value: 2, at: Moment::from_secs(5) };
            failed(&[raised, Record::Read { register, value: 1, as_of, by: String::new() }], &[])
        };
        assert_eq!(read_at(4), []);
        assert_eq!(read_at(6), [Check::Freshness]);
    }

    #[test]
    fn a_lag_excuses_only_the_writes_during_it_and_only_without_a_quorum_check() {
        let seconds = Moment::from_secs;
        let failures = |lag: std::ops::Range<u64>, has_quorum_check| {
            let register = "r".to_owned();
            let as_of = seconds(8);
            let by = String::new();
            let raised = Record::Raised { register: register.clone(), value: 2, at: seconds(5) };
            let read = match has_quorum_check {
                true => Record::Read { register, value: 1, as_of, by },
                false => Record::ReadWithoutQuorum { register, value: 1, as_of, by },
            };
            failed(&[raised, read, Record::Behind { from: seconds(lag.start), until: seconds(lag.end) }], &[])
                .len()
        };
        assert_eq!([4..9, 6..9, 4..7].map(|lag| failures(lag, false)), [0, 1, 1]);
        assert_eq!(failures(4..9, true), 1);
    }
}
