//! Finds what a script gives to which column, and which parameters get there without arithmetic
//! that could change their decimals.

mod certainty;
mod conditions;

use std::sync::Arc;

use rowcall_record::Value;

use self::certainty::{Certainty, Stored};
use super::Script;
use super::changes::{Change, Target};
use super::parts::{Name, Tokens, after, before, find, identifier, inside};
use super::parts::{part_length, skip, split};
use crate::table::Table;
use crate::tokens::{Token, TokenKind};

/// The functions that give one of their arguments, apart from its sign.
const CHOOSING_FUNCTIONS: &str = "COALESCE IFNULL NULLIF GREATEST LEAST ABS";

/// A cast to one of these, without a size, asks for no rounding.
const EXACT_TYPES: &str = "NUMERIC DECIMAL TIME TIMESTAMP TIMESTAMPTZ";

/// An expression with one of these may read its parameters as numbers.
const ARITHMETIC: &str = "+ - * / % < > :: CAST CONVERT ROUND ABS FLOOR CEIL PRINTF FORMAT SELECT";

/// What a statement gives to one column.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub table: Arc<Table>,
    /// An index into the table's columns.
    pub column: usize,
    pub value: Expression,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expression {
    pub kind: ExpressionKind,
    /// The parameters that may be the whole value, as in `coalesce(:amount, 0)`.
    pub whole: Vec<String>,
    /// The parameters that are added or subtracted, as in `balance - :amount`.
    pub terms: Vec<String>,
    /// The parameters of `whole` and `terms`, and how certainly each reaches the column.
    stored: Stored,
    /// The parameters that are multiplied, divided or rounded, as in `:amount * 1.19`.
    pub factors: Vec<String>,
    /// All parameters, if there is no sign of arithmetic, as in `upper(:name)`.
    pub texts: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExpressionKind {
    /// The column is left out, or is given `DEFAULT` or a sequence's next value.
    #[default]
    Default,
    Literal,
    /// One parameter and nothing else.
    Parameter,
    Computed,
}

/// The columns of a statement's subqueries and `VALUES` lists, and their values.
type Aliases<'a> = [(String, Tokens<'a>)];

/// What one statement assigns, before its tables have been looked up.
pub(crate) struct Assignments {
    pub targets: Vec<Target>,
    rows: Vec<InsertedRow>,
    /// From `SET` and `ON DUPLICATE KEY UPDATE`.
    named: Vec<(Name, Expression)>,
}

struct InsertedRow {
    columns: Option<Vec<String>>,
    /// `None` if a `*` hides which value goes where.
    values: Option<Vec<Expression>>,
}

impl Script {
    pub(crate) fn assignments(&self) -> Vec<Assignments> {
        let mut all = Vec::new();
        for statement in &self.statements {
            let tokens = statement.tokens();
            let aliases = aliases(&tokens);
            all.extend(Change::all(&tokens).map(|change| Assignments::new(change, &aliases)));
        }
        all
    }
}

impl Assignments {
    fn new<'a>(Change { verb, targets, clauses, .. }: Change<'a>, aliases: &Aliases<'a>) -> Self {
        let parse = |tokens: Tokens<'a>, limit: Certainty| {
            let mut value = Expression::parse(tokens, aliases, &targets);
            let conditions = conditions::of_where(clauses, tokens);
            for (_, certainty, own) in &mut value.stored {
                *certainty = limit.min(*certainty);
                own.extend_from_slice(&conditions);
            }
            value
        };
        let of_rows = match verb.is("INSERT REPLACE") {
            true => certainty::of_clauses(before(clauses, "CONFLICT DUPLICATE")),
            false => certainty::of_clauses(clauses),
        };
        let may_miss = targets.len() > 1 || find(clauses, "UPDATE").is_some();
        let of_named =
            if may_miss { certainty::of_clauses(clauses).min(Certainty::Unsure) } else { of_rows };
        let value = |tokens: Tokens<'a>| parse(tokens, of_rows);
        let inserts = match verb.is("INSERT REPLACE") {
            true => vec![before(clauses, "SET")],
            // These are the clauses of a MERGE.
            false => split(clauses, "INSERT").split_off(1),
        };
        let mut rows = Vec::new();
        for (head, values) in inserts.into_iter().flat_map(inserted_rows) {
            let head =
                after(head, "PARTITION").and_then(|it| it.get(part_length(it)..)).unwrap_or(head);
            let has_star = values.iter().any(|it| it.last().is_some_and(|it| it.is("*")));
            rows.push(InsertedRow {
                columns: find(head, "(").and_then(|at| names(&head[at..])),
                values: (!has_star).then(|| values.into_iter().map(value).collect()),
            });
        }
        let mut named = Vec::new();
        for list in split(clauses, "SET UPDATE").split_off(1) {
            for item in split(before(list, "WHERE FROM RETURNING WHEN ORDER LIMIT ON"), ",") {
                let (left, Some(right)) = (before(item, "="), after(item, "=")) else { continue };
                let pairs = match (inside(left), inside(skip(right, "ROW"))) {
                    (Some(left), Some(right)) => {
                        split(left, ",").into_iter().zip(split(right, ",")).collect()
                    }
                    _ => vec![(left, right)],
                };
                for (left, right) in pairs {
                    let column = Name::parse(left).filter(|(_, rest)| rest.is_empty());
                    named.extend(column.map(|(column, _)| (column, parse(right, of_named))));
                }
            }
        }
        Self { targets, rows, named }
    }

    /// The assignments to the columns of `table`, which is what `target` names.
    pub fn to(&self, target: &Target, table: &Arc<Table>) -> Vec<Assignment> {
        let columns = &table.columns;
        let index = |name: &String| {
            let exact = columns.iter().position(|it| it.name == *name);
            exact.or_else(|| columns.iter().position(|it| it.name.eq_ignore_ascii_case(name)))
        };
        let mut found = Vec::new();
        for row in &self.rows {
            let given: Vec<_> = match &row.columns {
                Some(names) => names.iter().map(index).collect(),
                None => (0..columns.len()).filter(|it| !columns[*it].is_hidden).map(Some).collect(),
            };
            for column in (0..columns.len()).filter(|it| !columns[*it].computed) {
                let value = match (given.iter().position(|it| *it == Some(column)), &row.values) {
                    (Some(at), Some(values)) => values.get(at).cloned().unwrap_or_default(),
                    (Some(_), None) => Expression::of(ExpressionKind::Computed),
                    (None, _) => Expression::default(),
                };
                found.push((column, value));
            }
        }
        for (Name { qualifier, name }, value) in &self.named {
            let is_meant = qualifier.as_ref().is_none_or(|it| target.is_called(it));
            found.extend(index(name).filter(|_| is_meant).map(|column| (column, value.clone())));
        }
        let assignment = |(column, value)| Assignment { table: table.clone(), column, value };
        found.into_iter().map(assignment).collect()
    }
}

/// The values of each row of an INSERT, beside the tokens that may hold its list of columns.
fn inserted_rows(insert: Tokens<'_>) -> Vec<(Tokens<'_>, Vec<Tokens<'_>>)> {
    let Some(at) = find(insert, "VALUES SELECT").or_else(|| find(insert, "VALUE")) else {
        return Vec::new();
    };
    let (head, source) = (before(&insert[..at], "WITH"), &insert[at..]);
    if insert[at].is("SELECT") {
        let lists = split(source, "SELECT").split_off(1).into_iter().map(select_list);
        return lists
            .map(|it| (head, it.into_iter().map(|it| split_alias(it).0).collect()))
            .collect();
    }
    let rows = split(before(&source[1..], "ON RETURNING AS WHEN"), ",").into_iter();
    rows.filter_map(|row| Some((head, split(inside(skip(row, "ROW"))?, ",")))).collect()
}

/// The items that follow the word SELECT.
fn select_list(tokens: Tokens<'_>) -> Vec<Tokens<'_>> {
    split(before(skip(tokens, "ALL DISTINCT"), "FROM WHERE UNION ON RETURNING )"), ",")
}

/// The value of a select list's item, and the name that it is given, with or without AS.
fn split_alias(item: Tokens<'_>) -> (Tokens<'_>, Option<String>) {
    if let Some(name) = after(item, "AS") {
        return (before(item, "AS"), name.first().and_then(identifier));
    }
    let ends_value =
        |it: &Token<'_>| it.kind == TokenKind::Parameter || it.is(")") || identifier(it).is_some();
    match item {
        [.., end, name] if ends_value(end) && !name.is("END") && identifier(name).is_some() => {
            (&item[..item.len() - 1], identifier(name))
        }
        _ => (item, None),
    }
}

/// The names in the brackets that the tokens begin with.
fn names(tokens: Tokens<'_>) -> Option<Vec<String>> {
    split(inside(tokens)?, ",").into_iter().map(|it| identifier(it.last()?)).collect()
}

/// Reads `(SELECT :a AS a)` and `(VALUES (:a)) AS s (a)`, which is how a MERGE takes its values.
fn aliases(tokens: Tokens<'_>) -> Vec<(String, Tokens<'_>)> {
    let mut aliases = Vec::new();
    for at in 0..tokens.len() {
        let Some([first, rest @ ..]) = inside(&tokens[at..]) else { continue };
        if first.is("SELECT") {
            for item in select_list(rest) {
                let (value, name) = split_alias(item);
                aliases.extend(name.map(|name| (name, value)));
            }
        } else if first.is("VALUES")
            && let Some(row) = inside(skip(rest, "ROW"))
            && let [_, list @ ..] = skip(&tokens[at + part_length(&tokens[at..])..], "AS")
        {
            aliases.extend(names(list).into_iter().flatten().zip(split(row, ",")));
        }
    }
    aliases
}

impl Expression {
    /// Whether the column gets the parameter, whole or as a term, from every record.
    pub fn surely_stores(&self, parameter: &str) -> bool {
        self.certainty(parameter) == Some(Certainty::Sure)
    }

    /// Whether the statement gives the parameter to the column only for records that it picks.
    pub fn routes(&self, parameter: &str) -> bool {
        self.certainty(parameter) == Some(Certainty::Routed)
    }

    /// Whether the column may get the parameter from a record. `value` gives its values by name.
    pub fn may_store<'a>(&self, parameter: &str, value: impl Fn(&str) -> Value<'a>) -> bool {
        let mut ways = self.stored.iter().filter(|it| it.0 == parameter);
        ways.any(|(.., conditions)| conditions.iter().all(|it| it.may_hold(&value)))
    }

    fn certainty(&self, parameter: &str) -> Option<Certainty> {
        self.stored.iter().filter(|it| it.0 == parameter).map(|it| it.1).max()
    }

    fn of(kind: ExpressionKind) -> Self {
        Self { kind, ..Self::default() }
    }

    fn parse(tokens: Tokens<'_>, aliases: &Aliases<'_>, targets: &[Target]) -> Self {
        let is_literal = |it: &Token<'_>| {
            it.is("- . NULL TRUE FALSE")
                || it.text.starts_with(|first: char| first == '\'' || first.is_ascii_digit())
        };
        let mut expression = Self::of(match tokens {
            [only] if only.kind == TokenKind::Parameter => ExpressionKind::Parameter,
            [first, ..] if first.is("DEFAULT NEXTVAL NEXT") => ExpressionKind::Default,
            _ if tokens.iter().all(is_literal) => ExpressionKind::Literal,
            _ => ExpressionKind::Computed,
        });
        expression.stored = expression.add(tokens, true, aliases, targets);
        let has_arithmetic = tokens.iter().any(|it| it.is(ARITHMETIC));
        for (at, token) in tokens.iter().enumerate() {
            match token.kind {
                TokenKind::Parameter if !has_arithmetic => expression.texts.push(name_of(token)),
                TokenKind::Parameter if is_factor(&tokens[..at], &tokens[at + 1..]) => {
                    expression.factors.push(name_of(token));
                }
                _ => {}
            }
        }
        expression
    }

    fn add(
        &mut self,
        tokens: Tokens<'_>,
        is_whole: bool,
        aliases: &Aliases<'_>,
        targets: &[Target],
    ) -> Stored {
        let mut stored = Stored::new();
        if find(tokens, "SELECT = < > |").is_some() {
            return stored;
        }
        let terms = split(tokens, "+ -");
        let is_whole = is_whole && terms.len() == 1;
        for term in terms {
            if let [only] = term
                && only.kind == TokenKind::Parameter
            {
                let list = if is_whole { &mut self.whole } else { &mut self.terms };
                list.push(name_of(only));
                stored.push((name_of(only), Certainty::Sure, Vec::new()));
            } else if let Some((Name { qualifier, name }, [])) = Name::parse(term) {
                let is_stored =
                    qualifier.is_some_and(|it| targets.iter().any(|to| to.is_called(&it)));
                let alias = aliases.iter().find(|it| it.0.eq_ignore_ascii_case(&name));
                if let Some((_, value)) = alias.filter(|_| !is_stored) {
                    stored.extend(self.add(value, is_whole, &[], targets));
                }
            } else {
                let each =
                    choices(term).into_iter().map(|it| self.add(it, is_whole, aliases, targets));
                stored.extend(certainty::of_choices(term, &each.collect::<Vec<_>>()));
            }
        }
        stored
    }
}

fn name_of(parameter: &Token<'_>) -> String {
    parameter.text[1..].trim_matches('"').to_owned()
}

/// Whether the parameter between these tokens is multiplied, divided or rounded as it is.
fn is_factor(before: &[Token<'_>], after: &[Token<'_>]) -> bool {
    let is_rounded = matches!(before, [.., function, open] if function.is("ROUND") && open.is("("));
    !after.first().is_some_and(|it| it.is(":: |"))
        && (is_rounded || before.last().into_iter().chain(after.first()).any(|it| it.is("* /")))
}

/// The expressions whose value the term may have.
fn choices(term: Tokens<'_>) -> Vec<Tokens<'_>> {
    let is_one_part = |tokens: Tokens<'_>| part_length(tokens) == tokens.len();
    match term {
        [value @ .., cast, to] if cast.is("::") && to.is(EXACT_TYPES) => vec![value],
        [case, branches @ .., _] if case.is("CASE") && is_one_part(term) => {
            let results = split(branches, "THEN ELSE").split_off(1);
            results.into_iter().map(|it| before(it, "WHEN")).collect()
        }
        _ if is_one_part(term) => inside(term).into_iter().collect(),
        [function, list @ ..] if is_one_part(list) => match inside(list) {
            Some(list) if function.is(CHOOSING_FUNCTIONS) => split(list, ","),
            Some([value @ .., _, to]) if function.is("CAST") && to.is(EXACT_TYPES) => vec![value],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use rowcall_record::Row;

    use super::*;
    use crate::backend::Backend;
    use crate::postgres::Postgres;

    /// Tells which parameters the columns `a` and `b` of any table get, whole or as a term.
    fn stored(sql: &str) -> String {
        let column = |name: &str| {
            let mut row = Row::default();
            row.push(name.into());
            row
        };
        let table = Arc::new(Table::new(Postgres::SYNTAX, String::new(), &["a", "b"].map(column)));
        let (mut script, mut found) = (Script::new(Postgres::SYNTAX, true), Vec::new());
        script.add(sql, false).unwrap();
        for statement in script.assignments() {
            for it in statement.targets.iter().flat_map(|target| statement.to(target, &table)) {
                let name = &table.columns[it.column].name;
                found.extend(it.value.whole.iter().map(|it| format!("{name}={it}")));
                found.extend(it.value.terms.iter().map(|it| format!("{name}+{it}")));
            }
        }
        found.join(" ")
    }

    #[test]
    fn a_parameter_is_followed_to_its_column() {
        for (sql, expected) in [
            ("insert into t values (:x, :y), (1, -:z)", "a=x b=y b+z"),
            ("insert into t (B, \"a\") overriding system value values (:x, :y)", "a=y b=x"),
            ("insert into t partition (p) (b) select :x as n from u where a = :y", "b=x"),
            ("insert into t set b = :x on duplicate key update a = t.a + :y", "b=x a+y"),
            ("insert into t (a) values (1) on conflict (a) do update set b = (:x)", "b=x"),
            ("update t set a = a - :x, b = coalesce(nullif(:y, ''), 0) where a = :z", "a+x b=y"),
            ("update t set (b, a) = (:x::numeric, cast(:y as decimal))", "b=x a=y"),
            ("update t set a = case when b > :x then :y else :z end", "a=y a=z"),
            ("update t join u on t.a = u.a set u.b = :x", "b=x"),
            ("with n as (insert into t values (:x) returning a) select * from n", "a=x"),
            (
                "merge into t using (values (:x, :y)) as s (a, c) on t.a = s.a \
                 when matched then update set b = t.a + s.c \
                 when not matched then insert (b) values (s.a)",
                "b=x b+y",
            ),
            ("update t set a = s.n from (select :x as n) s", "a=x"),
            ("update t set a = s.n, b = m from (select :x::numeric n, :y m) s", "a=x b=y"),
            ("insert into t select :x n, abs(:y) m", "a=x b=y"),
        ] {
            assert_eq!(stored(sql), expected, "{sql}");
        }
    }

    #[test]
    fn a_condition_makes_a_parameter_uncertain() {
        use Certainty::{Routed, Sure, Unsure};
        for (sql, expected) in [
            ("insert into t values (coalesce(nullif(:x, ''), :y))", &[Sure, Unsure][..]),
            ("insert into t values (nullif(:x, 9.999), least(:y, 1))", &[Routed, Unsure]),
            ("insert into t values (case when :k = 'C' then :x end)", &[Routed]),
            ("insert into t values (case when :k = 'C' then :x else -:x end)", &[Sure, Sure]),
            ("insert into t select :x where :k in ('C', 'D')", &[Routed]),
            ("insert into t values (:x) on conflict (a) do update set b = :y", &[Sure, Unsure]),
            ("update t set a = :x", &[Sure]),
            ("update t set a = :x where id = :id and b <> 'C'", &[Unsure]),
            ("update t set a = :x where id = :id and :k <> 'C'", &[Routed]),
        ] {
            let mut script = Script::new(Postgres::SYNTAX, true);
            script.add(sql, false).unwrap();
            let Assignments { rows, named, .. } = script.assignments().remove(0);
            let inserted = rows.into_iter().flat_map(|it| it.values.unwrap());
            let values = inserted.chain(named.into_iter().map(|it| it.1));
            let found: Vec<_> = values.flat_map(|it| it.stored).map(|it| it.1).collect();
            assert_eq!(found, expected, "{sql}");
        }
    }

    #[test]
    fn what_the_statement_computes_or_rounds_is_its_own_affair() {
        for value in [
            "round(:x, 2)",
            ":x * 1.19",
            ":x::numeric(9,2)",
            "cast(:x as decimal(9,2))",
            "(select b from u where a = b - :x)",
        ] {
            assert_eq!(stored(&format!("update t set a = {value}")), "", "{value}");
        }
        assert_eq!(stored("insert into t select u.*, :x from u"), "");
    }
}
