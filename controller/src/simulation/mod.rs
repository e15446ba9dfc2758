//! Seeded tests that drive the real engine against a model of the database and the task servers.
//!
//! A failure names its seed. `ROWCALL_SEED=n` replays just that one, with a trace of every step.

mod audit;
mod forecasts;
mod jobs;
mod locks;
mod losses;
mod maps;
mod nights;
mod reference;
mod servers;
mod tables;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use world::{Weather, World};

fn for_each_seed(seeds: u64, test: impl Fn(u64, bool) + Sync) {
    if let Ok(seed) = std::env::var("ROWCALL_SEED") {
        return test(seed.parse().expect("ROWCALL_SEED is a number"), true);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for first in 0..threads as u64 {
            let test = &test;
            scope.spawn(move || {
                for seed in (first..seeds).step_by(threads) {
                    let passed = catch_unwind(AssertUnwindSafe(|| test(seed, false))).is_ok();
                    assert!(passed, "replay with ROWCALL_SEED={seed}");
                }
            });
        }
    });
}

/// With failing tasks and reports in any order, every task runs with the parameters, and every
/// event ends with the status and outputs, that a plain recursive reading of its map gives.
#[test]
fn random_maps_mean_what_the_rules_say() {
    for_each_seed(3000, |seed, trace| {
        let mut world = World::new(seed, Weather::Calm, trace);
        world.run_to_the_end();
        reference::compare(&world);
    });
}

/// Crashes, takeovers, lost servers, repeated reports and random commands break no guarantee.
#[test]
fn no_storm_breaks_a_guarantee() {
    let replays = AtomicU64::new(0);
    for_each_seed(10_000, |seed, trace| {
        let mut world = World::new(seed, Weather::Stormy, trace);
        world.run_to_the_end();
        replays.fetch_add(world.replays, Relaxed);
    });
    let replays = replays.into_inner();
    assert!(
        replays > 5000 || std::env::var_os("ROWCALL_SEED").is_some(),
        "only {replays} ticks used the write-ahead log"
    );
}

/// With rows deleted and damaged and the clock stepping, every event still ends, nothing runs again
/// unasked, and nothing counts as completed that has not run.
#[test]
fn no_lost_row_makes_a_wrong_result() {
    let losses = AtomicU64::new(0);
    for_each_seed(4000, |seed, trace| {
        let mut world = World::new(seed, Weather::Destructive, trace);
        world.run_to_the_end();
        world.losses.check(&world.tables, &world.maps);
        losses.fetch_add(world.losses.count, Relaxed);
    });
    let losses = losses.into_inner();
    assert!(
        losses > 4000 || std::env::var_os("ROWCALL_SEED").is_some(),
        "only {losses} rows were lost"
    );
}

/// Each instant of a schedule fires once and in its turn, and each failure is told once.
#[test]
fn no_night_loses_or_repeats_a_firing() {
    for_each_seed(1000, |seed, _| nights::Night::new(seed).run());
}

/// A job of XML takes the same course whatever befalls its processes, and no command makes it hang
/// or repeat finished work.
#[test]
fn no_storm_changes_the_course_of_a_job() {
    for_each_seed(300, |seed, _| jobs::run(seed));
}

/// With task times that vary by 20%, the forecast at an event's start is within 10% in nine nights of ten.
#[test]
fn the_forecast_is_within_a_tenth_in_nine_nights_of_ten() {
    for_each_seed(20, |seed, _| {
        let errors = forecasts::errors(seed, 100);
        let close = errors.iter().filter(|error| error.abs() <= 0.1).count();
        assert!(close * 10 >= errors.len() * 9, "only {close} are close among {errors:?}");
    });
}
