//! What the fuzz tests share.

use std::time::{Duration, Instant};

use fastrand::Rng;

/// So many seeds from `ROWCALL_SEED` on, and more for `ROWCALL_FUZZ_SECONDS`.
pub(super) fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let setting = |name| std::env::var(name).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
    let end = Instant::now() + Duration::from_secs(setting("ROWCALL_FUZZ_SECONDS"));
    let first = setting("ROWCALL_SEED");
    (first..).take_while(move |seed| *seed < first + count || Instant::now() < end)
}

/// Replaces a few bytes here and there, with any byte or with one of the pieces.
pub(super) fn mutate(bytes: &mut Vec<u8>, random: &mut Rng, pieces: &[&str]) {
    for _ in 0..random.usize(1..4) {
        let (start, any) = (random.usize(..=bytes.len()), [random.u8(..)]);
        let end = bytes.len().min(start + random.usize(..3));
        let piece = random.choice(pieces).filter(|_| random.bool());
        bytes.splice(start..end, piece.map_or(&any[..], |it| it.as_bytes()).iter().copied());
    }
}
