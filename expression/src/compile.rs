//! Turns sqlparser's syntax tree into a [`Tree`], and refuses all that the language does not have.

use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_record::{ColumnType, DeclaredType, Fault, Kind, Result, fail};
use sqlparser::ast::{
    self, BinaryOperator as Binary, CastKind, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, InTarget, TrimWhereField, UnaryOperator,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::FieldName;
use crate::aggregate::Aggregation;
use crate::arithmetic::{Operator, Unit};
use crate::comparison::Comparison;
use crate::datum::{Datum, Source, is_typed};
use crate::functions::{self, Function, logic};
use crate::limits::EXPRESSION_NESTING;
use crate::reading::{read_constant, read_time};
use crate::tokens::{lower_first, tokenize};
use crate::tree::{Aggregate, Node, Tables, Tree};

pub(crate) fn compile(text: &str, takes_aggregates: bool) -> Result<Tree> {
    let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(EXPRESSION_NESTING);
    let mut parser = parser.with_tokens(tokenize(text)?);
    let syntax = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            let message = lower_first(&message).replace(": ", " ");
            Fault::fatal(message.replace("found EOF", "but the text ends"))
        }
    })?;
    let rest = parser.peek_token().token;
    if rest != Token::EOF {
        fail!(
            "{} is unexpected; text goes in single quotes, and a name with blanks or signs in backticks",
            quoted(&rest.to_string())
        );
    }
    let mut compiler = Compiler { takes_aggregates, ..Compiler::default() };
    let root = compiler.node(&syntax)?;
    Ok(Tree { text: text.to_owned(), root, tables: compiler.tables })
}

fn too_deep() -> Fault {
    Fault::fatal(format!("an expression may be nested at most {EXPRESSION_NESTING} levels deep"))
}

fn unsupported(what: impl std::fmt::Display) -> Fault {
    Fault::fatal(format!("expressions do not have {what}"))
}

#[derive(Default)]
struct Compiler {
    tables: Tables,
    takes_aggregates: bool,
    is_in_aggregate: bool,
    depth: usize,
}

impl Compiler {
    fn node(&mut self, syntax: &Expr) -> Result<Node> {
        if self.depth == EXPRESSION_NESTING {
            return Err(too_deep());
        }
        self.depth += 1;
        let node = self.translate(syntax);
        self.depth -= 1;
        node
    }

    fn nodes<'a>(&mut self, syntax: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Node>> {
        syntax.into_iter().map(|it| self.node(it)).collect()
    }

    fn call<'a>(
        &mut self,
        function: &'static Function,
        arguments: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Node> {
        call(function, self.nodes(arguments)?)
    }

    fn translate(&mut self, syntax: &Expr) -> Result<Node> {
        match syntax {
            Expr::Nested(inner) => self.node(inner),
            Expr::Identifier(name) => self.field(None, name),
            Expr::CompoundIdentifier(parts) if let [qualifier, name] = parts.as_slice() => {
                self.field(Some(qualifier), name)
            }
            Expr::Value(value) => self.constant(&value.value),
            Expr::TypedString(typed) => cast(self.constant(&typed.value.value)?, &typed.data_type),
            Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                format,
            } if format.is_none() => cast(self.node(expr)?, data_type),
            Expr::UnaryOp { op, expr } => match (op, self.node(expr)?) {
                (UnaryOperator::Not, inner) => call(&logic::NOT, vec![inner]),
                (UnaryOperator::Plus, inner) => Ok(Node::Read(inner.into(), Kind::Number)),
                (UnaryOperator::Minus, Node::Value(Datum::Number(number))) => {
                    Ok(Node::Value(Datum::Number(number.negated())))
                }
                (UnaryOperator::Minus, inner) => call(&functions::NEGATE, vec![inner]),
                _ => Err(unsupported(format_args!("the operator {op}"))),
            },
            Expr::BinaryOp { left, op, right } => match op {
                Binary::And => self.call(&logic::AND, operands(syntax, op)),
                Binary::Or => self.call(&logic::OR, operands(syntax, op)),
                Binary::StringConcat => self.call(&functions::JOIN, operands(syntax, op)),
                _ if let Some(it) = comparison(op) => self.compare(it, left, right),
                _ if arithmetic(op).is_some() => self.arithmetic(syntax),
                _ => Err(unsupported(format_args!("the operator {op}"))),
            },
            Expr::IsDistinctFrom(one, other) => self.call(&logic::DIFFERS, [&**one, other]),
            Expr::IsNotDistinctFrom(one, other) => {
                negated(true, self.call(&logic::DIFFERS, [&**one, other])?)
            }
            Expr::IsNull(it) => self.call(&logic::IS_NULL, [&**it]),
            Expr::IsTrue(it) => self.call(&logic::IS_TRUE, [&**it]),
            Expr::IsFalse(it) => self.call(&logic::IS_FALSE, [&**it]),
            // `tokens` spells `empty` so.
            Expr::IsUnknown(it) => self.call(&logic::IS_EMPTY, [&**it]),
            Expr::IsNotNull(it) => negated(true, self.call(&logic::IS_NULL, [&**it])?),
            Expr::IsNotTrue(it) => negated(true, self.call(&logic::IS_TRUE, [&**it])?),
            Expr::IsNotFalse(it) => negated(true, self.call(&logic::IS_FALSE, [&**it])?),
            Expr::IsNotUnknown(it) => negated(true, self.call(&logic::IS_EMPTY, [&**it])?),
            Expr::Between { expr, negated: not, low, high } => {
                negated(*not, self.call(&logic::BETWEEN, [&**expr, low, high])?)
            }
            Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                let mut arguments = vec![self.node(expr)?];
                for item in list {
                    arguments.push(self.operand(item)?);
                }
                call(if *negated { &logic::NOT_IN } else { &logic::IN }, arguments)
            }
            Expr::Like { negated: not, any: false, expr, pattern, escape_char: None } => {
                negated(*not, call(&logic::LIKE, self.sides(expr, pattern)?.into())?)
            }
            Expr::ILike { negated: not, any: false, expr, pattern, escape_char: None } => {
                negated(*not, call(&logic::ILIKE, self.sides(expr, pattern)?.into())?)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let pairs = conditions.iter().flat_map(|it| [&it.condition, &it.result]);
                let mut arguments = self.nodes(operand.as_deref().into_iter().chain(pairs))?;
                arguments.push(else_result.as_ref().map_or(Ok(Node::Null), |it| self.node(it))?);
                call(if operand.is_some() { &logic::CASE_OF } else { &logic::CASE }, arguments)
            }
            Expr::Function(function) => self.function(function),
            _ => self.special_function(syntax),
        }
    }

    /// The functions that SQL gives a syntax of their own.
    fn special_function(&mut self, syntax: &Expr) -> Result<Node> {
        let (name, arguments) = match syntax {
            Expr::Extract { field, expr, .. } => {
                let part = Node::Value(Datum::text(field.to_string(), Source::Quoted));
                ("date_part", vec![part, self.node(expr)?])
            }
            Expr::Position { expr, r#in } => ("strpos", self.nodes([&**r#in, expr])?),
            Expr::Substring { expr, substring_from: from, substring_for: count, .. } => {
                let first = || Ok(Node::Value(Datum::Number(1.into())));
                let mut arguments = vec![self.node(expr)?];
                arguments.push(from.as_ref().map_or_else(first, |it| self.node(it))?);
                arguments.extend(self.nodes(count.as_deref())?);
                ("substr", arguments)
            }
            Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let characters = trim_characters.iter().flatten().chain(trim_what.as_deref());
                (name, self.nodes([&**expr].into_iter().chain(characters))?)
            }
            Expr::Interval(_) => fail!("an interval can only follow a time and + or -"),
            _ => return Err(unsupported("this part of SQL")),
        };
        call(functions::named(name)?, arguments)
    }

    fn function(&mut self, function: &ast::Function) -> Result<Node> {
        let name = function.name.to_string().to_lowercase();
        let aggregation = Aggregation::named(&name);
        let known = aggregation.is_none().then(|| functions::named(&name)).transpose()?;
        let more_than_values = || unsupported(format_args!("more than values in a call of {name}"));
        let list = match &function.args {
            FunctionArguments::List(list)
                if list.duplicate_treatment.is_none()
                    && list.clauses.is_empty()
                    && function.parameters == FunctionArguments::None =>
            {
                &list.args
            }
            _ => return Err(more_than_values()),
        };
        let (first_field, was_in_aggregate) = (self.tables.fields.len(), self.is_in_aggregate);
        self.is_in_aggregate |= aggregation.is_some();
        let mut arguments = Vec::new();
        for argument in list {
            arguments.push(match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(it)) => self.node(it)?,
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" => {
                    Node::Value(Datum::Bool(true))
                }
                _ => return Err(more_than_values()),
            });
        }
        self.is_in_aggregate = was_in_aggregate;
        match (known, aggregation, arguments.len()) {
            (Some(known), ..) => call(known, arguments),
            _ if !self.takes_aggregates || was_in_aggregate => fail!(
                "{name} works on many records, and cannot stand here; \
                 of several values, least and greatest give the lowest and the highest"
            ),
            (_, Some(aggregation), 1) => {
                let fields = first_field..self.tables.fields.len();
                let argument = arguments.remove(0);
                self.tables.aggregates.push(Aggregate { aggregation, argument, fields });
                Ok(Node::Aggregate(self.tables.aggregates.len() - 1))
            }
            _ => fail!("{name} takes 1 argument"),
        }
    }

    fn field(&mut self, qualifier: Option<&Ident>, name: &Ident) -> Result<Node> {
        if qualifier.is_none() && name.quote_style.is_none() {
            functions::refuse_clock(&name.value.to_lowercase())?;
        }
        let (qualifier, name) = (qualifier.map(|it| it.value.clone()), name.value.clone());
        self.tables.fields.push(FieldName { qualifier, name, is_aggregated: self.is_in_aggregate });
        Ok(Node::Field(self.tables.fields.len() - 1))
    }

    fn constant(&mut self, value: &ast::Value) -> Result<Node> {
        match value {
            ast::Value::Null => Ok(Node::Null),
            ast::Value::Boolean(flag) => Ok(Node::Value(Datum::Bool(*flag))),
            ast::Value::Number(digits, false) => {
                if let [b'0', b'0'..=b'9', ..] = digits.as_bytes() {
                    fail!(
                        "{digits} has a leading zero; write text as '{digits}', or a number without it"
                    );
                }
                read_constant(digits, Kind::Number).map(Node::Value)
            }
            ast::Value::SingleQuotedString(text) => Ok(self.template(text, true)),
            ast::Value::Placeholder(text) if text.contains('{') => Ok(self.template(text, false)),
            ast::Value::Placeholder(time) => read_time(time).map(Node::Value),
            other => Err(unsupported(format_args!("constants such as {other}"))),
        }
    }

    fn template(&mut self, text: &str, is_quoted: bool) -> Node {
        if is_quoted && !text.contains('{') {
            return Node::Value(Datum::text(text.to_owned(), Source::Quoted));
        }
        self.tables.constants.push((Template::new(text), is_quoted));
        Node::Constant(self.tables.constants.len() - 1)
    }

    /// What a value is compared with.
    fn operand(&mut self, syntax: &Expr) -> Result<Node> {
        if matches!(syntax, Expr::Identifier(_)) {
            self.tables.bare_words.push(self.tables.fields.len());
        }
        self.node(syntax)
    }

    /// In `status = "open"`, the double quotes hold text, as they do in most languages but SQL.
    fn sides(&mut self, left: &Expr, right: &Expr) -> Result<[Node; 2]> {
        if let (Expr::Identifier(field), Expr::Identifier(text)) = (left, right)
            && (field.quote_style, text.quote_style) == (None, Some('"'))
        {
            self.tables.double_quoted.push(text.value.clone());
            return Ok([self.node(left)?, self.template(&text.value, true)]);
        }
        Ok([self.node(left)?, self.operand(right)?])
    }

    fn compare(&mut self, comparison: Comparison, left: &Expr, right: &Expr) -> Result<Node> {
        let sides = self.sides(left, right)?;
        if sides.iter().any(|it| matches!(it, Node::Null)) {
            fail!("to test for NULL, write is null or is not null");
        }
        Ok(Node::Compare(comparison, sides.into()))
    }

    fn arithmetic(&mut self, mut syntax: &Expr) -> Result<Node> {
        let mut written = Vec::new();
        while let Expr::BinaryOp { left, op, right } = syntax
            && let Some(operator) = arithmetic(op)
        {
            written.push((operator, &**right));
            syntax = left;
        }
        let (first, mut steps) = (self.node(syntax)?, Vec::new());
        for (operator, operand) in written.into_iter().rev() {
            steps.push(match (operator, operand) {
                (Operator::Add, Expr::Interval(interval)) => self.interval(interval, 1)?,
                (Operator::Subtract, Expr::Interval(interval)) => self.interval(interval, -1)?,
                _ => (operator, self.node(operand)?),
            });
        }
        Ok(Node::Arithmetic(first.into(), steps))
    }

    /// Takes both `interval '3 days'` and `interval '3' day`.
    fn interval(&mut self, interval: &ast::Interval, sign: i32) -> Result<(Operator, Node)> {
        let (amount, unit) = match (&*interval.value, &interval.leading_field) {
            (amount, Some(unit)) if interval.leading_precision.is_none() => {
                (self.node(amount)?, unit.to_string())
            }
            (Expr::Value(value), None)
                if let ast::Value::SingleQuotedString(text) = &value.value
                    && let [amount, unit] = text.split_whitespace().collect::<Vec<_>>()[..] =>
            {
                (self.template(amount, true), unit.to_owned())
            }
            _ => fail!("write an interval as a number and one unit, as in interval '3 days'"),
        };
        Ok((Operator::Shift(Unit::named(&unit)?.times(sign)), amount))
    }
}

/// The operands of a chain of one operator, which sqlparser has nested to the left.
fn operands<'a>(mut syntax: &'a Expr, operator: &Binary) -> impl Iterator<Item = &'a Expr> {
    let mut later = Vec::new();
    while let Expr::BinaryOp { left, op, right } = syntax
        && op == operator
    {
        later.push(&**right);
        syntax = left;
    }
    [syntax].into_iter().chain(later.into_iter().rev())
}

fn comparison(operator: &Binary) -> Option<Comparison> {
    Some(match operator {
        Binary::Eq => Comparison::Equal,
        Binary::NotEq => Comparison::Different,
        Binary::Lt => Comparison::Less,
        Binary::LtEq => Comparison::AtMost,
        Binary::Gt => Comparison::Greater,
        Binary::GtEq => Comparison::AtLeast,
        _ => return None,
    })
}

fn arithmetic(operator: &Binary) -> Option<Operator> {
    Some(match operator {
        Binary::Plus => Operator::Add,
        Binary::Minus => Operator::Subtract,
        Binary::Multiply => Operator::Multiply,
        Binary::Divide => Operator::Divide,
        Binary::Modulo => Operator::Remainder,
        _ => return None,
    })
}

fn negated(is_negated: bool, node: Node) -> Result<Node> {
    if is_negated { call(&logic::NOT, vec![node]) } else { Ok(node) }
}

fn cast(value: Node, to: &ast::DataType) -> Result<Node> {
    let declared = DeclaredType::parse(&to.to_string());
    match declared.standard() {
        ColumnType::Other | ColumnType::Bits(_) | ColumnType::Bytes { .. } => fail!(
            "{} is none of the types text, varchar(n), integer, bigint, decimal(p, s), double, \
             boolean, date, time, timestamp, timestamptz and json",
            quoted(&declared.text)
        ),
        _ if declared.size.max(declared.scale).is_some_and(|it| it > 1 << 24) => {
            fail!("the type {} is too large", quoted(&declared.text))
        }
        ColumnType::Date if let Some(text) = value.literal() => {
            read_constant(text, Kind::Date).map(Node::Value)
        }
        to => Ok(Node::Cast(value.into(), to)),
    }
}

/// Checks the arguments, and gives all branches the type of the first that has one.
fn call(function: &'static Function, mut arguments: Vec<Node>) -> Result<Node> {
    function.check(&arguments)?;
    let typed = function.branches(&arguments).filter_map(Node::kind).find(|it| is_typed(*it));
    let count = arguments.len();
    for (index, argument) in arguments.iter_mut().enumerate() {
        if let Some(kind) = typed
            && function.is_branch(index, count)
            && !argument.kind().is_some_and(is_typed)
        {
            *argument = Node::Read(std::mem::replace(argument, Node::Null).into(), kind);
        }
    }
    Ok(Node::Call(function, arguments))
}
