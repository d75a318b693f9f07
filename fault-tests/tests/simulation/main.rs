//! A quick batch of the simulation. The `simulate` binary runs any other.

use fault_tests::Tally;
use fault_tests::simulation::simulate;

#[test]
fn the_promises_hold_through_seeded_faults() {
    let mut tally = Tally::default();
    for seed in 0..200 {
        let verdict = simulate(seed);
        assert_eq!(verdict.violations, [], "replay with: cargo run -p fault-tests -- --replay {seed}");
        tally.merge(&verdict.tally);
    }
    assert_eq!(tally.missing(), [], "the batch exercised too little: {tally}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 1000..1015 {
        assert!(simulate(seed) == simulate(seed), "seed {seed} took another course the second time");
    }
    assert!(simulate(1) != simulate(2));
}
