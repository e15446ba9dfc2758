//! A task's SQL, split into statements and parameters.

mod assignments;
mod changes;
mod comparison;
mod exact;
mod existing_rows;
mod literals;
mod numbers;
mod parts;
mod place;
mod queries;
mod repetition;
mod types;
mod usage;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rowcall_common::{Text, lock};
use rowcall_record::convert::prints_back;
use rowcall_record::{ColumnType, Kind, Row, Value};

pub use self::assignments::{Assignment, Expression, ExpressionKind};
pub(crate) use self::changes::Effects;
pub use self::changes::Operation;
use self::exact::Exact;
pub(crate) use self::parts::Name;
use self::place::Place;
pub(crate) use self::repetition::Routines;
pub(crate) use self::types::Inferred;
pub(crate) use self::usage::Usage;
use self::usage::{compared_literals, is_matched, is_stored, usage};
use crate::outputs::OutputCheck;
use crate::syntax::Syntax;
use crate::tokens::{Scanner, Token, TokenKind, tokenize};

/// How long it is remembered whether a script can be rolled back. Asking costs more than a small
/// task does.
const ROLLBACK_CHECK: Duration = Duration::from_secs(1);

/// The statements of a `sql` task, a reader or a writer.
#[derive(Debug)]
pub struct Script {
    syntax: &'static Syntax,
    pub(crate) statements: Vec<Statement>,
    /// Whether the statements run in one transaction.
    pub(crate) transaction: bool,
    /// Every word that could name a table or schema, in lower case.
    pub(crate) names: BTreeSet<String>,
    /// When the database was last asked whether it can roll the script back, and its answer.
    rollback_check: Mutex<Option<(Instant, bool)>>,
    /// See [`Reach::changes_session`](crate::Reach).
    changes_session: AtomicBool,
    pub(crate) output_check: Option<Box<dyn OutputCheck>>,
}

#[derive(Debug)]
pub(crate) struct Statement {
    pub text: String,
    scan: Scanner,
    pub parameters: Vec<Parameter>,
    /// Whether it only reads or changes rows, and so leaves nothing behind in its session.
    pub is_dml: bool,
    /// Whether it changes nothing, unless a function that it calls does.
    pub is_query: bool,
    /// Whether the number of rows that the database reports for it is all that it has changed.
    reports_changes: bool,
    sets_session: bool,
    /// Whether it may set a setting of its session back to the default.
    pub resets_setting: bool,
    calls_routine: bool,
    /// Whether it asks the server about the statement before it.
    pub looks_back: bool,
    /// Whether MySQL may misread or cut one of its values with a mere warning.
    only_warns: bool,
    /// Whether it changes rows and gives none back.
    pub gives_no_rows: bool,
    /// Whether a task's values must be bound, and not be literals.
    needs_binding: AtomicBool,
    exact: Option<Box<Exact>>,
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub name: Text,
    /// The text that its value replaces.
    at: Range<usize>,
    /// Its index among the tokens.
    token: usize,
    pub usage: Usage,
    pub place: Place,
    /// Whether a condition tests it for equality with a column.
    is_matched: bool,
    /// Whether it is by itself the value that a column is given.
    is_stored: bool,
}

/// What is wrong with a task's SQL.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct ScriptError {
    /// The line within the text, from 0.
    pub line: usize,
    pub cause: &'static str,
}

impl Script {
    pub(crate) fn new(syntax: &'static Syntax, transaction: bool) -> Self {
        let (statements, names, rollback_check, changes_session, output_check) = Default::default();
        Self {
            syntax,
            statements,
            transaction,
            names,
            rollback_check,
            changes_session,
            output_check,
        }
    }

    pub fn check_outputs(&mut self, check: impl OutputCheck + 'static) {
        self.output_check = Some(Box::new(check));
    }

    /// Adds the statements of a text. In an entry of a list, the definition of a routine or
    /// trigger reaches to the entry's end, whatever its body looks like.
    pub fn add(&mut self, sql: &str, is_list_entry: bool) -> Result<(), ScriptError> {
        let error = |at: usize, cause| ScriptError { line: sql[..at].matches('\n').count(), cause };
        let tokens = tokenize(sql, self.syntax.scan)
            .map_err(|at| error(at, "a quote or comment in the SQL is never closed"))?;
        let before = self.statements.len();
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let has_body = has_body(rest, self.syntax);
            let length = match has_body && is_list_entry && self.syntax.has_compound_statements {
                true => rest.len(),
                false => statement_length(rest, has_body),
            };
            let tokens = &rest[..length];
            rest = rest.get(length + 1..).unwrap_or_default();
            if !has_body && let Some((at, cause)) = forbidden(tokens, self.syntax) {
                return Err(error(at, cause));
            }
            let names = tokens.iter().filter(|it| !it.text.starts_with('\''));
            let names = names.filter(|it| matches!(it.kind, TokenKind::Word | TokenKind::Quoted));
            self.names.extend(names.map(|it| it.text.trim_matches(['`', '"']).to_lowercase()));
            if let Some(mut statement) = Statement::new(sql, tokens, has_body, self.syntax) {
                if self.syntax.converts_text_to_numbers && !statement.parameters.is_empty() {
                    statement.exact = Exact::new(&statement, self.syntax);
                }
                self.statements.push(statement);
            }
        }
        if self.statements.len() == before {
            return Err(error(0, "the SQL holds no statement"));
        }
        Ok(())
    }

    /// The names of the parameters, as often as they occur.
    pub fn parameters(&self) -> impl Iterator<Item = &Text> {
        self.statements.iter().flat_map(|it| &it.parameters).map(|it| &it.name)
    }

    /// How often the parameter occurs, other than in a test for equality with a column.
    pub fn unmatched_uses(&self, name: &str) -> usize {
        let all = self.statements.iter().flat_map(|it| &it.parameters);
        all.filter(|it| *it.name == *name && !it.is_matched).count()
    }

    /// The strings that the statements compare the parameter with.
    pub fn literals_compared_with(&self, name: &str) -> Vec<String> {
        let mut found = Vec::new();
        for statement in &self.statements {
            let tokens = statement.tokens();
            for (at, token) in tokens.iter().enumerate() {
                if token.kind == TokenKind::Parameter && token.text[1..].trim_matches('"') == name {
                    let compared = compared_literals(&tokens[..at], &tokens[at + 1..]);
                    found.extend(compared.map(str::to_owned));
                }
            }
        }
        found
    }

    /// Whether it assigns to a variable of the session, as in MySQL's `@total := @total + amount`.
    pub fn assigns_variable(&self) -> bool {
        let assigns = |it: &[Token<'_>]| {
            it[0].is(self.syntax.session_variables) && it[2].is(":") && it[3].is("=")
        };
        self.statements.iter().any(|statement| statement.tokens().windows(4).any(assigns))
    }

    pub fn only_queries(&self) -> bool {
        self.statements.iter().all(|statement| statement.is_query)
    }

    pub fn is_one_query(&self) -> bool {
        self.statements.len() == 1 && self.only_queries()
    }

    /// Whether it is certain to write nothing, even through a function.
    pub fn cannot_write(&self) -> bool {
        !self.syntax.queries_can_write && self.only_queries()
    }

    /// Whether all statements only read or change rows, so that none commits by itself.
    pub fn only_changes_rows(&self) -> bool {
        self.statements.iter().all(|statement| statement.is_dml)
    }

    /// Whether its last statement changes rows and gives none back.
    pub fn ends_without_rows(&self) -> bool {
        self.statements.last().is_some_and(|it| it.gives_no_rows)
    }

    /// Whether it only changes rows, and is not known to set off anything that changes its session.
    pub(crate) fn leaves_session_alone(&self) -> bool {
        self.only_changes_rows() && !self.changes_session.load(Relaxed)
    }

    pub(crate) fn note_session_changes(&self, changes_session: bool) {
        self.changes_session.store(changes_session, Relaxed);
    }

    /// Whether a statement changes a setting of its session, outside any transaction.
    pub fn needs_own_session(&self) -> bool {
        !self.transaction && self.statements.iter().any(|statement| statement.sets_session)
    }

    /// Whether it runs a procedure or a block. Those may catch errors, and so succeed although
    /// their writes were refused.
    pub fn calls_routine(&self) -> bool {
        self.statements.iter().any(|statement| statement.calls_routine)
    }

    /// Whether it has changed nothing if each statement reports no rows.
    pub(crate) fn reports_changes(&self) -> bool {
        self.statements.iter().all(|statement| statement.reports_changes)
    }

    /// Whether the database can roll it back, if that has been asked a moment ago.
    pub(crate) fn recent_rollback_check(&self) -> Option<bool> {
        lock(&self.rollback_check).filter(|it| it.0.elapsed() < ROLLBACK_CHECK).map(|it| it.1)
    }

    pub(crate) fn note_rollback_check(&self, answer: bool) -> bool {
        *lock(&self.rollback_check) = Some((Instant::now(), answer));
        answer
    }

    /// Each statement, and the indexes of its parameters in [`Script::parameters`].
    pub(crate) fn parts(&self) -> impl Iterator<Item = (&Statement, Range<usize>)> {
        self.statements.iter().scan(0, |end, statement| {
            let start = std::mem::replace(end, *end + statement.parameters.len());
            Some((statement, start..*end))
        })
    }

    /// Each statement after EXPLAIN, with the row's values in place of the parameters.
    pub(crate) fn explained(&self, types: &[Inferred], row: &Row) -> String {
        let explained = self.parts().map(|(statement, own)| {
            let value = |at| row.get(own.start + at);
            let types = types.get(own.clone()).unwrap_or_default();
            format!("EXPLAIN {}", statement.with_values(self.syntax, types, value))
        });
        explained.collect::<Vec<_>>().join(";")
    }

    /// The statements with values in place of their parameters. `value` gives the value for each
    /// index into [`Script::parameters`]. `types` is empty unless the database has inferred them.
    pub(crate) fn with_values<'a>(
        &self,
        types: &[Inferred],
        value: impl Fn(usize) -> Value<'a>,
    ) -> String {
        let mut script = String::new();
        for (statement, own) in self.parts() {
            let types = types.get(own.clone()).unwrap_or_default();
            let sql = statement.with_values(self.syntax, types, |at| value(own.start + at));
            script = if script.is_empty() { sql } else { script + ";" + &sql };
            if let Some(check) = self.check_after(statement) {
                script.extend([";", check]);
            }
        }
        script
    }

    /// What has to follow the statement to find out whether a value was misread. It must not come
    /// before a statement that asks about the one before it.
    pub(crate) fn check_after(&self, statement: &Statement) -> Option<&'static str> {
        let looks_back = || self.statements.iter().any(|it| it.looks_back);
        self.syntax.check_of_delete.filter(|_| statement.only_warns && !looks_back())
    }

    /// How many statements [`Script::with_values`] gives.
    pub(crate) fn sent_statements(&self) -> usize {
        self.statements.len() + self.statements.iter().filter_map(|it| self.check_after(it)).count()
    }

    /// Where the row begins, if the script is just an INSERT of one row that neither calls nor
    /// selects anything. Many rows can then share one statement, which is several times quicker.
    pub(crate) fn values_offset(&self) -> Option<usize> {
        let [statement] = self.statements.as_slice() else { return None };
        let tokens = statement.tokens();
        let (head, row) = tokens.split_at(tokens.iter().position(|it| it.is("VALUES"))? + 1);
        let [open, inside @ .., close] = row else { return None };
        let is_plain = head[0].is("INSERT")
            && !head.iter().any(|it| it.kind == TokenKind::Parameter || it.is("SELECT ON"))
            && self.check_after(statement).is_none()
            && open.is("(")
            && close.is(")")
            && !inside.iter().any(|it| it.is("( )"));
        is_plain.then_some(open.at.start)
    }
}

impl Statement {
    fn new(sql: &str, tokens: &[Token<'_>], has_body: bool, syntax: &Syntax) -> Option<Self> {
        let (first, last) = (tokens.first()?, tokens.last()?);
        let start = first.at.start;
        let parameters = tokens.iter().enumerate();
        let parameters = parameters.filter(|(_, it)| it.kind == TokenKind::Parameter && !has_body);
        let parameters = parameters.map(|(index, token)| {
            let place = Place::new(tokens, index);
            let at = tokens[place.span.start].at.start..tokens[place.span.end - 1].at.end;
            Parameter {
                name: token.text[1..].trim_matches('"').into(),
                at: at.start - start..at.end - start,
                token: index,
                usage: usage(&tokens[..index], &tokens[index + 1..]),
                place,
                is_matched: is_matched(&tokens[..index], &tokens[index + 1..]),
                is_stored: is_stored(&tokens[..index], &tokens[index + 1..]),
            }
        });
        let parameters: Vec<_> = parameters.collect();
        let only_warns = match tokens.iter().take(4).any(|it| it.is("IGNORE")) {
            true => first.is("INSERT UPDATE") && parameters.iter().any(|it| it.is_stored),
            false => first.is("DELETE") && !parameters.is_empty(),
        };
        let reports_changes = first.is("INSERT UPDATE DELETE REPLACE MERGE");
        let keeps_state = |it: &Token<'_>| {
            it.kind == TokenKind::ExecutableComment || it.is(syntax.session_variables)
        };
        let writes =
            |pair: &[Token<'_>]| pair[0].is("INSERT UPDATE DELETE MERGE INTO") && !pair[1].is("(");
        Some(Self {
            text: sql[start..last.at.end].to_owned(),
            scan: syntax.scan,
            parameters,
            is_dml: first.is("( SELECT WITH VALUES TABLE INSERT UPDATE DELETE REPLACE MERGE")
                && !tokens.iter().any(keeps_state),
            is_query: first.is("( SELECT WITH VALUES TABLE SHOW") && !tokens.windows(2).any(writes),
            reports_changes,
            sets_session: first.is("SET"),
            needs_binding: AtomicBool::new(!literals::takes_literals(tokens)),
            resets_setting: first.is("RESET DISCARD")
                || first.is("SET") && last.is("DEFAULT LOCAL"),
            calls_routine: first.is("CALL DO BEGIN"),
            looks_back: tokens.iter().any(|it| it.is("ROW_COUNT FOUND_ROWS DIAGNOSTICS")),
            only_warns,
            exact: None,
            gives_no_rows: reports_changes && !tokens.iter().any(|it| it.is("RETURNING")),
        })
    }

    pub fn tokens(&self) -> Vec<Token<'_>> {
        // The text is made of whole tokens, so it has no open quote.
        tokenize(&self.text, self.scan).unwrap_or_default()
    }

    fn with_values<'a>(
        &self,
        syntax: &Syntax,
        types: &[Inferred],
        value: impl Fn(usize) -> Value<'a>,
    ) -> String {
        let (statement, origin) = self.exact_for(&value);
        statement.render(|index, parameter| {
            let given = parameter.given(value(origin(index)));
            let literal = || parameter.literal(syntax, given);
            let Some(inferred) = types.get(index) else {
                return parameter.number(syntax, given).unwrap_or_else(literal);
            };
            match self.type_of(index, types, &value) {
                name if name == inferred.name && !inferred.is_guessed => literal(),
                name => format!(" CAST({}AS {name}) ", literal()),
            }
        })
    }

    /// The text, with what `placeholder` makes of each parameter and its index.
    pub fn render(&self, mut placeholder: impl FnMut(usize, &Parameter) -> String) -> String {
        let mut sql = String::with_capacity(self.text.len());
        let mut done = 0;
        for (index, parameter) in self.parameters.iter().enumerate() {
            sql += &self.text[done..parameter.at.start];
            sql += &placeholder(index, parameter);
            done = parameter.at.end;
        }
        sql + &self.text[done..]
    }
}

impl Parameter {
    fn literal(&self, syntax: &Syntax, mut value: Value<'_>) -> String {
        if value.kind == Kind::Number && self.is_matched && syntax.converts_text_to_numbers {
            value.kind = Kind::Text;
        }
        // SQLite reads a bare number into a double, even for a column that would keep every digit.
        let is_long =
            |text: &str| text.len() > 15 && text.parse::<i64>().is_err() && !prints_back(text);
        let holds = match self.is_stored && value.kind == Kind::Number && is_long(value.text) {
            true => ColumnType::NUMBER,
            false => ColumnType::NumberOrText,
        };
        // The blanks keep it apart from its neighbours.
        let mut sql = " ".to_owned();
        syntax.push_value(value, holds, &mut sql);
        sql + " "
    }
}

/// Whether the statement that starts here may hold statements of its own.
fn has_body(tokens: &[Token<'_>], syntax: &Syntax) -> bool {
    match tokens {
        [first, rest @ ..] if first.is("CREATE ALTER") => {
            let routines = "TRIGGER PROCEDURE FUNCTION EVENT";
            let others = "; TABLE VIEW INDEX SCHEMA DATABASE SEQUENCE TYPE AS ON";
            let object = rest.iter().find(|it| it.is(routines) || it.is(others));
            object.is_some_and(|it| it.is(routines))
        }
        [begin, not, ..] => syntax.has_compound_statements && begin.is("BEGIN") && not.is("NOT"),
        _ => false,
    }
}

/// The number of tokens before the `;` that ends the first statement.
fn statement_length(tokens: &[Token<'_>], has_body: bool) -> usize {
    let (mut brackets, mut blocks) = (0, 0);
    for (index, token) in tokens.iter().enumerate() {
        let follows = |words| index > 0 && tokens[index - 1].is(words);
        let precedes = |words| tokens.get(index + 1).is_some_and(|it| it.is(words));
        match token.text {
            ";" if brackets <= 0 && blocks <= 0 => return index,
            "(" => brackets += 1,
            ")" => brackets -= 1,
            _ if !has_body || brackets > 0 || follows(". @ END") && !token.is("END") => {}
            _ if token.is("BEGIN CASE") => blocks += 1,
            _ if token.is("END") && !follows(". @") && !precedes("IF LOOP WHILE REPEAT FOR =") => {
                blocks -= 1;
            }
            _ => {}
        }
    }
    tokens.len()
}

/// The offset of something that a task's statement may not hold, and the reason.
fn forbidden(tokens: &[Token<'_>], syntax: &Syntax) -> Option<(usize, &'static str)> {
    let first = tokens.first()?;
    let mentions = |words| tokens.iter().any(|it| it.is(words));
    let controls_transaction = first.is("BEGIN COMMIT END ABORT XA")
        || first.is("ROLLBACK") && !mentions("TO")
        || first.is("START PREPARE") && tokens.get(1).is_some_and(|it| it.is("TRANSACTION"))
        || first.is("SET") && mentions("autocommit");
    if controls_transaction {
        let cause = "Rowcall begins and ends the task's transaction; take BEGIN, COMMIT and \
                     ROLLBACK out, and set transaction = false if each statement is to commit";
        return Some((first.at.start, cause));
    }
    if first.is("DELIMITER") {
        return Some((
            first.at.start,
            "DELIMITER is not needed: end a routine with END and a plain ;",
        ));
    }
    let token = tokens.iter().find(|it| it.is((syntax.placeholders)(first)))?;
    Some((token.at.start, "write a parameter as :name"))
}
