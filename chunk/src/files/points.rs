//! Searches a file's bytes for a number such as `12.500`. That takes a small part of the time of
//! parsing it, and spares most files a scan of their records.

use tokio_util::sync::CancellationToken;

use super::input::Input;
use crate::Result;

const BLOCK_BYTES: usize = 64 << 10;

/// How many bytes on each side of a point tell whether it may separate thousands.
const REACH: usize = 4;

/// Whether the file may have a number whose point could separate thousands.
pub(super) fn may_have_doubtful_point(mut input: Input, end: &CancellationToken) -> Result<bool> {
    if input.encoding.ascii_width() > 1 {
        return Ok(true);
    }
    let mut window = vec![b' '; 2 * REACH];
    while !end.is_cancelled() {
        window.drain(..window.len() - 2 * REACH);
        let block = input.next_block(BLOCK_BYTES)?;
        let is_last = block.is_empty();
        window.extend_from_slice(if is_last { &[b' '; REACH] } else { block });
        let mut points = memchr::memchr_iter(b'.', &window[REACH..window.len() - REACH]);
        let is_found = points.any(|at| is_doubtful(&window[at..=at + 2 * REACH]));
        if is_found || is_last {
            return Ok(is_found);
        }
    }
    Ok(false)
}

/// `around` has a point in its middle. Times and addresses are left out, since they are common.
fn is_doubtful(around: &[u8]) -> bool {
    let (before, behind) = (&around[..REACH], &around[REACH + 1..]);
    if behind[3].is_ascii_digit()
        || behind[3] == b'.'
        || !behind[..3].iter().all(u8::is_ascii_digit)
    {
        return false;
    }
    before.iter().rposition(|it| !it.is_ascii_digit()).is_some_and(|at| {
        !b":.".contains(&before[at]) && before[at + 1..].iter().any(|it| *it != b'0')
    })
}
