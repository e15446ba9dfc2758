//! The stated limits of an expression.

/// Bytes in an expression.
pub const EXPRESSION_BYTES: usize = 64 << 10;

/// Operators and keywords in an expression.
pub const EXPRESSION_OPERATORS: usize = 2000;

/// Levels of brackets, calls and operators in an expression.
pub const EXPRESSION_NESTING: usize = 50;

/// Digits of a number that an expression computes: enough for a monthly rate to the power of 480.
pub const NUMBER_DIGITS: usize = 10_000;
