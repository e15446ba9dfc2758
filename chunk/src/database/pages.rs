//! Fetches a query's pages: each while the one before is read, and as large as memory allows.

use std::thread::JoinHandle;

use rowcall_common::limits;
use rowcall_datasource::{Error, KeyRange, Page, Query};
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::session::BlockingSession;

/// Pages grow from the first size to the second. The database idles between any two.
const FIRST_ROWS: usize = 5000;
const MOST_ROWS: usize = 20_000;

pub(super) struct Pages {
    pub may_fetch_ahead: bool,
    size: usize,
    /// Whether the definition gives the size. No more rows than that are then held at a time.
    is_fixed: bool,
    ahead: Option<JoinHandle<Result<Page>>>,
    closed: CancellationToken,
}

impl Pages {
    pub fn new(size: Option<usize>) -> Self {
        let (size, is_fixed) = (size.unwrap_or(FIRST_ROWS), size.is_some());
        Self {
            may_fetch_ahead: false,
            size,
            is_fixed,
            ahead: None,
            closed: CancellationToken::new(),
        }
    }

    /// The first page of the range, which must be that of the last [`fetch_ahead`](Self::fetch_ahead).
    pub fn take(
        &mut self,
        session: &BlockingSession,
        query: &Query,
        range: &KeyRange,
    ) -> Result<Page> {
        let page = match self.ahead.take() {
            Some(thread) => thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it)),
            None => fetch(session, query, range, self.size, &self.closed),
        }?;
        if page.more && page.rows.len() < self.size {
            // The page was cut short because its rows are large.
            self.size = page.rows.len().max(1);
        } else if !self.is_fixed && page.bytes < limits::CHUNK_BYTES / 10 {
            self.size = MOST_ROWS.min(2 * self.size);
        }
        Ok(page)
    }

    pub fn fetch_ahead(&mut self, session: &BlockingSession, query: &Query, range: &KeyRange) {
        if self.may_fetch_ahead && !self.is_fixed {
            let (session, query, range) = (session.clone(), query.clone(), range.clone());
            let (size, closed) = (self.size, self.closed.clone());
            let work = move || fetch(&session, &query, &range, size, &closed);
            // Without a thread, the page is fetched when it is needed.
            self.ahead = std::thread::Builder::new().spawn(work).ok();
        }
    }
}

impl Drop for Pages {
    /// The fetch may be waiting for a connection that the step's writer holds, so it is cancelled.
    fn drop(&mut self) {
        self.closed.cancel();
        drop(self.ahead.take().map(JoinHandle::join));
    }
}

fn fetch(
    session: &BlockingSession,
    query: &Query,
    range: &KeyRange,
    size: usize,
    closed: &CancellationToken,
) -> Result<Page> {
    session.call(async |it| {
        let page = it.read_page(query, range, (0, size), &session.fence);
        closed.run_until_cancelled(page).await.unwrap_or(Err(Error::Aborted))
    })
}
