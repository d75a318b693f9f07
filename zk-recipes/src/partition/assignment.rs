//! Who should own which partition. This does no I/O.

use std::cmp::Reverse;

/// Returns a sorted share of the partitions `0..count` for each member, given the shares that they have now.
///
/// The shares differ by at most one, and as few partitions as possible leave the member that has them. A
/// partition that two members have stays with the first.
pub(super) fn rebalance(count: usize, current: &[Vec<usize>]) -> Vec<Vec<usize>> {
    if current.is_empty() {
        return Vec::new();
    }
    let mut is_assigned = vec![false; count];
    let mut shares = current.to_vec();
    for share in &mut shares {
        share.retain(|index| is_assigned.get_mut(*index).is_some_and(|seen| !std::mem::replace(seen, true)));
    }
    let mut free: Vec<usize> = (0..count).filter(|index| !is_assigned[*index]).collect();

    // The larger shares go to those who have the most, since they then give up the fewest.
    let mut largest_first: Vec<_> = shares.iter_mut().collect();
    largest_first.sort_by_key(|share| Reverse(share.len()));
    let size = |rank: usize| count / current.len() + usize::from(rank < count % current.len());
    for (rank, share) in largest_first.iter_mut().enumerate() {
        free.extend(share.drain(size(rank).min(share.len())..));
    }
    let mut free = free.into_iter();
    for (rank, share) in largest_first.into_iter().enumerate() {
        let missing = size(rank) - share.len();
        share.extend(free.by_ref().take(missing));
        share.sort_unstable();
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many partitions a member had in `before` and no longer has in `after`.
    fn given_up(before: &[Vec<usize>], after: &[Vec<usize>]) -> usize {
        let lost =
            |(old, new): (&Vec<usize>, &Vec<usize>)| old.iter().filter(|one| !new.contains(one)).count();
        before.iter().zip(after).map(lost).sum()
    }

    fn assert_balanced(count: usize, shares: &[Vec<usize>]) {
        let mut all = shares.concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..count));
        let sizes = shares.iter().map(Vec::len);
        assert!(sizes.clone().max().unwrap() - sizes.min().unwrap() <= 1, "{shares:?}");
    }

    #[test]
    fn a_join_moves_one_small_share_and_a_leave_takes_nothing_from_the_others() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = random.usize(1..70);
            let mut shares = rebalance(count, &[Vec::new()]);
            for _ in 0..20 {
                let must_move = if shares.len() > 1 && random.u8(..3) == 0 {
                    shares.remove(random.usize(..shares.len()));
                    0
                } else {
                    shares.push(Vec::new());
                    count / shares.len()
                };
                let next = rebalance(count, &shares);
                assert_balanced(count, &next);
                assert_eq!(given_up(&shares, &next), must_move, "seed {seed}");
                assert_eq!(rebalance(count, &next), next);
                shares = next;
            }
        }
    }

    #[test]
    fn shares_that_overlap_or_name_unknown_partitions_are_repaired() {
        assert_eq!(rebalance(4, &[vec![0, 1, 9], vec![1, 3]]), [[0, 1], [2, 3]]);
    }
}
