//! Running a task's script, and reading a query page by page. No transaction outlasts a page.

use rowcall_common::{Params, limits};
use rowcall_record::Row;

use super::Session;
use crate::backend::{Backend, RowSink, ScriptRun};
use crate::dispatch::dispatch;
use crate::error::Result;
use crate::fence::Fence;
use crate::outputs::Outputs;
use crate::query::{Key, KeyRange, Page, Query};
use crate::script::Script;

impl Session {
    /// Runs the script, commits its record as `done` with it, and returns its outputs.
    pub async fn run_script(
        &mut self,
        script: &Script,
        params: &Params,
        fence: &Fence,
    ) -> Result<Params> {
        script.check_params(params)?;
        let run = ScriptRun { script, params, fence, first_row_only: false };
        let connection = self.start_under(fence).await?;
        let table = connection.commit_table().await?;
        let outputs = dispatch!(connection, |it| it.run(run, &table))?;
        self.reset(script.leaves_session_alone(), outputs).await
    }

    /// Runs the script in a transaction that refuses writes, with no commit record.
    pub async fn run_read_only(
        &mut self,
        script: &Script,
        params: &Params,
        fence: &Fence,
    ) -> Result<Params> {
        let run = ScriptRun { script, params, fence, first_row_only: false };
        self.read_only(run).await?.finish(run)
    }

    /// The same, for the first row of a query.
    pub async fn first_row(
        &mut self,
        script: &Script,
        params: &Params,
        fence: &Fence,
    ) -> Result<Option<Params>> {
        self.read_only(ScriptRun { script, params, fence, first_row_only: true }).await?.into_row()
    }

    async fn read_only(&mut self, run: ScriptRun<'_>) -> Result<Outputs> {
        run.script.check_params(run.params)?;
        let outputs = dispatch!(self.start_under(run.fence).await?, |it| it.run_read_only(run))?;
        self.reset(run.script.leaves_session_alone(), outputs).await
    }

    /// Finds the columns of a script that [is one query](Script::is_one_query).
    pub async fn describe(
        &mut self,
        script: &Script,
        params: &Params,
        lock: &Fence,
    ) -> Result<Query> {
        script.check_params(params)?;
        let values: Vec<_> = script.parameters().map(|name| params.look_up(name)).collect();
        let mut types = Vec::new();
        if !values.is_empty() {
            let connection = self.start_under(lock).await?;
            let asked = dispatch!(connection, |it| it.parameter_types(script, Some(lock)))?;
            types = self.finish(asked.inferred)?;
        }
        let sql = script.with_values(&types, |index| values[index].map_or("", |it| it).into());
        let all = format!("SELECT * FROM ({sql}) AS q");
        let columns = dispatch!(self.start_under(lock).await?, |it| it.describe_query(&all, lock))?;
        let (syntax, (key, sorted_key_bytes, spare_rows)) =
            (self.source.syntax, Default::default());
        self.reset(true, Query { syntax, sql, columns, key, sorted_key_bytes, spare_rows }).await
    }

    /// A table that the query reads, and that a crash of the server empties.
    pub async fn unlogged_input(&mut self, query: &Query, lock: &Fence) -> Result<Option<String>> {
        async fn find<B: Backend>(
            it: &mut B,
            query: &Query,
            lock: &Fence,
        ) -> Result<Option<String>> {
            let Some(select) = B::CATALOG.unlogged_input else { return Ok(None) };
            let mut table = None;
            let each = &mut |row: &Row| table = Some(row.get(0).text.to_owned());
            it.read_page(query, &select(&query.sql), lock, RowSink { columns: &[], each }).await?;
            Ok(table)
        }
        let table = dispatch!(self.start_under(lock).await?, |it| find(it, query, lock))?;
        self.reset(true, table).await
    }

    /// How many rows the range has, or `None` if a row's key is NULL and so lies in no range.
    pub async fn count_rows(
        &mut self,
        query: &Query,
        range: &KeyRange,
        lock: &Fence,
    ) -> Result<Option<u64>> {
        let mut counts = Row::default();
        let sink = RowSink { columns: &[], each: &mut |row| counts.copy_from(row) };
        let sql = query.select_counts(range);
        dispatch!(self.start_under(lock).await?, |it| it.read_page(query, &sql, lock, sink))?;
        self.reset(true, ()).await?;
        Ok(counts.get(1).text.parse().ok().filter(|_| counts.get(0).text == "0"))
    }

    /// Whether a row's key is NULL, and so lies in no range.
    pub async fn has_null_key(&mut self, query: &Query, lock: &Fence) -> Result<bool> {
        let (sql, mut is_found) = (query.select_null_key(), false);
        let sink = RowSink { columns: &[], each: &mut |_| is_found = true };
        dispatch!(self.start_under(lock).await?, |it| it.read_page(query, &sql, lock, sink))?;
        self.reset(true, is_found).await
    }

    /// The highest key, unless there are no rows.
    pub async fn last_key(&mut self, query: &Query, lock: &Fence) -> Result<Option<Key>> {
        let page = self.read_rows(query, &query.select_last(), 1, lock).await?;
        Ok(page.rows.first().map(|row| query.key_of(row)))
    }

    /// Up to `size` rows of the range, after passing over `skip`. Large rows make a page shorter.
    pub async fn read_page(
        &mut self,
        query: &Query,
        range: &KeyRange,
        (skip, size): (u64, usize),
        lock: &Fence,
    ) -> Result<Page> {
        self.read_rows(query, &query.select_page(range, skip, size + 1), size, lock).await
    }

    /// Hands all rows of the range to `each`, from one statement. Returns `false` if they must be
    /// read again. They have yet to pass [`Session::mend_rows`].
    pub async fn read_all(
        &mut self,
        query: &Query,
        range: &KeyRange,
        lock: &Fence,
        each: &mut (dyn FnMut(&Row) + Send),
    ) -> Result<bool> {
        let sql = query.select_page(range, 0, i64::MAX as usize);
        let key_bytes = |row: &Row| query.key.iter().map(|at| row.get(*at).text.len()).max();
        let (mut own, mut longest) = (Row::default(), Vec::new());
        let each = &mut |row: &Row| {
            let flag = row.len() - 1;
            if row.get(flag).is_null() {
                own.copy_from(row);
                own.remove(flag);
                if key_bytes(&own) > longest.first().and_then(key_bytes) {
                    longest = vec![own.clone()];
                }
                each(&own);
            }
        };
        let (connection, sink) =
            (self.start_under(lock).await?, RowSink { columns: &query.columns, each });
        dispatch!(connection, |it| it.read_page(query, &sql, lock, sink))?;
        let is_sorted = dispatch!(connection, |it| it.check_page(query, &sql, lock, &mut longest))?;
        self.reset(true, is_sorted).await
    }

    /// Mends the values that the database cannot give exactly at once, in the range's first rows.
    pub async fn mend_rows(
        &mut self,
        query: &Query,
        range: &KeyRange,
        rows: &mut [Row],
        lock: &Fence,
    ) -> Result<()> {
        let sql = query.select_page(range, 0, rows.len() + 1);
        let connection = self.start_under(lock).await?;
        while !dispatch!(connection, |it| it.check_page(query, &sql, lock, rows))? {}
        self.reset(true, ()).await
    }

    async fn read_rows(
        &mut self,
        query: &Query,
        sql: &str,
        size: usize,
        lock: &Fence,
    ) -> Result<Page> {
        let connection = self.start_under(lock).await?;
        loop {
            let rows = std::mem::take(&mut *rowcall_common::lock(&query.spare_rows));
            let (mut page, mut fetched, mut kept) = (Page { rows, ..Page::default() }, 0, 0);
            let each = &mut |row: &Row| {
                fetched += 1;
                let flag = row.len() - 1;
                if !row.get(flag).is_null() {
                    page.rows_at_start += 1;
                } else if page.bytes < limits::CHUNK_BYTES / 4 {
                    if kept == page.rows.len() {
                        page.rows.push(Row::default());
                    }
                    page.rows[kept].copy_from(row);
                    page.rows[kept].remove(flag);
                    (kept, page.bytes) = (kept + 1, page.bytes + row.bytes());
                }
            };
            let sink = RowSink { columns: &query.columns, each };
            dispatch!(connection, |it| it.read_page(query, sql, lock, sink))?;
            page.rows.truncate(kept);
            if dispatch!(connection, |it| it.check_page(query, sql, lock, &mut page.rows))? {
                page.more = fetched > size || fetched > page.rows.len() + page.rows_at_start;
                return self.reset(true, page).await;
            }
        }
    }
}
