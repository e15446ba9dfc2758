//! Exact numbers. A quotient stays a fraction until it is rounded, so no operation loses a digit.
//!
//! Each operation is written once, for any integer type. It is tried on `i64`, and only if that
//! overflows on integers of any size.

use std::borrow::Cow;
use std::cmp::Ordering;

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::{CheckedAdd, CheckedMul, Signed};
use rowcall_record::convert::Number;
use rowcall_record::{Fault, Result, refuse};

use crate::limits::NUMBER_DIGITS;

/// So many digits always fit an `i64`.
const SMALL_DIGITS: usize = 18;

pub(crate) trait Int: Integer + Signed + CheckedAdd + CheckedMul + Clone + From<u8> {
    fn ten_to(power: u32) -> Option<Self>;

    #[inline]
    fn shifted(&self, places: u32) -> Option<Self> {
        if places == 0 { Some(self.clone()) } else { self.checked_mul(&Self::ten_to(places)?) }
    }
}

impl Int for i64 {
    #[inline]
    fn ten_to(power: u32) -> Option<Self> {
        10_i64.checked_pow(power)
    }
}

impl Int for BigInt {
    fn ten_to(power: u32) -> Option<Self> {
        Some(Self::from(10).pow(power))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rounding {
    HalfAwayFromZero,
    HalfToEven,
    TowardsZero,
    Down,
    Up,
}

/// The number `units / (divisor * 10^scale)`. The divisor is above 0.
#[derive(Clone, Debug)]
pub(crate) struct Fraction<T> {
    units: T,
    divisor: T,
    scale: u32,
}

/// Each operation returns `None` if `T` overflows.
impl<T: Int> Fraction<T> {
    /// The units of both numbers over one divisor and scale, which the first part has.
    #[inline]
    fn aligned(&self, other: &Self) -> Option<(Self, T)> {
        let scale = self.scale.max(other.scale);
        let units = self.units.shifted(scale - self.scale)?;
        let others = other.units.shifted(scale - other.scale)?;
        if self.divisor == other.divisor {
            return Some((Self { units, divisor: self.divisor.clone(), scale }, others));
        }
        let (units, divisor) =
            (units.checked_mul(&other.divisor)?, self.divisor.checked_mul(&other.divisor)?);
        Some((Self { units, divisor, scale }, others.checked_mul(&self.divisor)?))
    }

    #[inline]
    fn plus(&self, other: &Self) -> Option<Self> {
        let (own, others) = self.aligned(other)?;
        Some(Self { units: own.units.checked_add(&others)?, ..own })
    }

    #[inline]
    fn times(&self, other: &Self) -> Option<Self> {
        Some(Self {
            units: self.units.checked_mul(&other.units)?,
            divisor: self.divisor.checked_mul(&other.divisor)?,
            scale: self.scale + other.scale,
        })
    }

    /// The other number must not be 0.
    #[inline]
    fn over(&self, other: &Self) -> Option<Self> {
        let factor = other.divisor.shifted(other.scale)? * other.units.signum();
        Some(Self {
            units: self.units.checked_mul(&factor)?,
            divisor: self.divisor.checked_mul(&other.units.abs())?,
            scale: self.scale,
        })
    }

    #[inline]
    fn rounded(&self, places: i32, rounding: Rounding) -> Option<Self> {
        let shift = places - self.scale as i32;
        let units = self.units.shifted(shift.max(0).unsigned_abs())?;
        let divisor = self.divisor.shifted(shift.min(0).unsigned_abs())?;
        let (whole, rest) = units.div_rem(&divisor);
        let to_half = rest.abs().cmp(&(divisor - rest.abs()));
        let goes_away = match rounding {
            Rounding::HalfAwayFromZero => to_half.is_ge(),
            Rounding::HalfToEven => to_half.is_gt() || to_half.is_eq() && whole.is_odd(),
            Rounding::TowardsZero => false,
            Rounding::Down => rest.is_negative(),
            Rounding::Up => rest.is_positive(),
        };
        let whole = if goes_away { whole.checked_add(&rest.signum())? } else { whole };
        let units = whole.shifted(places.min(0).unsigned_abs())?;
        Some(Self { units, divisor: T::one(), scale: places.max(0).unsigned_abs() })
    }

    fn reduced(&self) -> Self {
        let common = self.units.gcd(&self.divisor);
        let (units, divisor) = (self.units.clone() / common.clone(), self.divisor.clone() / common);
        Self { units, divisor, scale: self.scale }
    }

    /// The same number with as many more decimals as it takes to rid the divisor of 2 and 5.
    fn expanded(&self) -> Option<Self> {
        let mut number = self.reduced();
        for (factor, complement) in [(10, 1), (2, 5), (5, 2)] {
            while number.divisor.is_multiple_of(&factor.into()) {
                number.divisor = number.divisor / factor.into();
                number.units = number.units.checked_mul(&complement.into())?;
                number.scale += 1;
            }
        }
        Some(number)
    }
}

/// A number with its scale: `1.50` equals `1.5`, but is written with both decimals.
#[derive(Clone, Debug)]
pub(crate) enum Decimal {
    /// Its units are never `i64::MIN`, so it can be negated.
    Small(Fraction<i64>),
    Large(Box<Fraction<BigInt>>),
}

/// Evaluates an operation on fractions for `i64` and, if that does not hold the result, for `BigInt`.
macro_rules! exactly {
    (($($name:ident = $number:expr),+) $operation:expr) => {
        if $(let Decimal::Small($name) = $number &&)+ let Some(result) = $operation
            && result.units != i64::MIN
            && result.scale as usize <= NUMBER_DIGITS
        {
            Ok(Decimal::Small(result))
        } else {
            $(let $name = &*$number.large();)+
            Decimal::from_large($operation)
        }
    };
}

fn too_large() -> Fault {
    Fault::bad(format!("a number would have more than {NUMBER_DIGITS} digits"))
}

impl From<i32> for Decimal {
    fn from(whole: i32) -> Self {
        Self::scaled(whole.into(), 0)
    }
}

impl Decimal {
    #[inline]
    pub fn scaled(units: i64, scale: u32) -> Self {
        Self::Small(Fraction { units, divisor: 1, scale })
    }

    /// The units and scale of a number of ordinary size that is written plainly, as `-12.50` is.
    #[inline]
    pub fn parse_small(text: &str) -> Option<(i64, u32)> {
        let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
        if digits.len() > SMALL_DIGITS || !digits.first()?.is_ascii_digit() {
            return None;
        }
        let (mut units, mut point) = (0, None);
        for (index, byte) in digits.iter().enumerate() {
            match byte {
                b'0'..=b'9' => units = units * 10 + i64::from(byte - b'0'),
                b'.' if point.is_none() && index + 1 < digits.len() => point = Some(index),
                _ => return None,
            }
        }
        let scale = point.map_or(0, |at| digits.len() - at - 1) as u32;
        Some((if digits.len() < text.len() { -units } else { units }, scale))
    }

    /// Parses a number of any size that is written plainly.
    pub fn parse(text: &str) -> Result<Self> {
        if let Some((units, scale)) = Self::parse_small(text) {
            return Ok(Self::scaled(units, scale));
        }
        let Some(number) = Number::plain(text) else { refuse!("it is not a number") };
        if text.len() > NUMBER_DIGITS + "-.".len() {
            return Err(too_large());
        }
        let (units, scale) = (text.replace('.', "").parse().ok(), number.fraction.len() as u32);
        Self::from_large(units.map(|units| Fraction { units, divisor: 1.into(), scale }))
    }

    #[cold]
    fn large(&self) -> Cow<'_, Fraction<BigInt>> {
        match *self {
            Self::Small(Fraction { units, divisor, scale }) => {
                Cow::Owned(Fraction { units: units.into(), divisor: divisor.into(), scale })
            }
            Self::Large(ref large) => Cow::Borrowed(large),
        }
    }

    #[cold]
    fn from_large(number: Option<Fraction<BigInt>>) -> Result<Self> {
        let number = number.ok_or_else(too_large)?;
        let number = if number.divisor == BigInt::from(1) { number } else { number.reduced() };
        let bits = number.units.bits().max(number.divisor.bits());
        // A digit takes a little less than 10/3 bits.
        if bits as usize > NUMBER_DIGITS * 10 / 3 || number.scale as usize > NUMBER_DIGITS {
            return Err(too_large());
        }
        Ok(match (i64::try_from(&number.units), i64::try_from(&number.divisor)) {
            (Ok(units), Ok(divisor)) if units != i64::MIN => {
                Self::Small(Fraction { units, divisor, scale: number.scale })
            }
            _ => Self::Large(Box::new(number)),
        })
    }

    #[inline]
    pub fn sign(&self) -> Ordering {
        match self {
            Self::Small(small) => small.units.cmp(&0),
            Self::Large(large) => large.units.cmp(&BigInt::ZERO),
        }
    }

    #[inline]
    pub fn negated(mut self) -> Self {
        match &mut self {
            Self::Small(small) => small.units = -small.units,
            Self::Large(large) => large.units = -&large.units,
        }
        self
    }

    #[inline]
    pub fn plus(&self, other: &Self) -> Result<Self> {
        exactly!((one = self, two = other) one.plus(two))
    }

    #[inline]
    pub fn times(&self, other: &Self) -> Result<Self> {
        exactly!((one = self, two = other) one.times(two))
    }

    #[inline]
    pub fn over(&self, other: &Self) -> Result<Self> {
        if other.sign().is_eq() {
            refuse!("division by zero");
        }
        exactly!((one = self, two = other) one.over(two))
    }

    /// It has the sign of `self`.
    pub fn remainder(&self, other: &Self) -> Result<Self> {
        let whole = self.over(other)?.rounded(0, Rounding::TowardsZero)?;
        self.plus(&whole.times(other)?.negated())
    }

    pub fn power(&self, exponent: i32) -> Result<Self> {
        let (mut power, size) = (Self::from(1), exponent.unsigned_abs());
        for bit in (0..u32::BITS - size.leading_zeros()).rev() {
            power = power.times(&power)?;
            if size >> bit & 1 == 1 {
                power = power.times(self)?;
            }
        }
        if exponent < 0 { Self::from(1).over(&power) } else { Ok(power) }
    }

    /// Negative `places` round to tens, hundreds and so on.
    #[inline]
    pub fn rounded(&self, places: i32, rounding: Rounding) -> Result<Self> {
        if places.unsigned_abs() as usize > NUMBER_DIGITS {
            return Err(too_large());
        }
        exactly!((number = self) number.rounded(places, rounding))
    }

    #[inline]
    pub fn compare(&self, other: &Self) -> Ordering {
        fn order<T: Int>(one: &Fraction<T>, other: &Fraction<T>) -> Option<Ordering> {
            one.aligned(other).map(|(own, others)| own.units.cmp(&others))
        }
        if let (Self::Small(one), Self::Small(other)) = (self, other)
            && let Some(order) = order(one, other)
        {
            return order;
        }
        order(&self.large(), &other.large()).expect("large integers do not overflow")
    }

    /// The number as a count or a position.
    #[inline]
    pub fn to_i32(&self) -> Result<i32> {
        let whole = match self {
            Self::Small(Fraction { divisor: 1, scale: 0, .. }) => self.clone(),
            _ => self.rounded(0, Rounding::TowardsZero)?,
        };
        match whole {
            Self::Small(Fraction { units, .. })
                if let Ok(units) = i32::try_from(units)
                    && whole.compare(self).is_eq() =>
            {
                Ok(units)
            }
            _ => refuse!("{} is no whole number of up to nine digits", self.describe()),
        }
    }

    /// Appends the number, unless its decimals never end.
    #[inline]
    pub fn write(&self, out: &mut String) -> Result<()> {
        if self.write_whole_units(out) {
            return Ok(());
        }
        let expanded: Result<Self> = exactly!((number = self) number.expanded());
        if !expanded?.write_whole_units(out) {
            refuse!(
                "the decimals of {} never end; round it, as in round(a / b, 2)",
                self.describe()
            )
        }
        Ok(())
    }

    /// Does nothing, and returns `false`, if the number has a divisor.
    #[inline]
    fn write_whole_units(&self, out: &mut String) -> bool {
        match self {
            Self::Small(Fraction { units, divisor: 1, scale }) => {
                write_digits(itoa::Buffer::new().format(*units), *scale as usize, out);
            }
            Self::Large(large) if large.divisor == BigInt::from(1) => {
                write_digits(&large.units.to_string(), large.scale as usize, out);
            }
            _ => return false,
        }
        true
    }

    /// The number for a message, cut short if its decimals never end.
    pub fn describe(&self) -> String {
        let (mut text, expanded) = (String::new(), Self::from_large(self.large().expanded()));
        if !expanded.is_ok_and(|it| it.write_whole_units(&mut text)) {
            let _ =
                self.rounded(8, Rounding::TowardsZero).map(|it| it.write_whole_units(&mut text));
            text.push('…');
        }
        text
    }

    /// A decimal and a divisor, which give the number back exactly.
    pub fn to_quotient(&self) -> [String; 2] {
        let (number, mut dividend) = (self.large(), String::new());
        write_digits(&number.units.to_string(), number.scale as usize, &mut dividend);
        [dividend, number.divisor.to_string()]
    }
}

#[inline]
fn write_digits(units: &str, scale: usize, out: &mut String) {
    let digits = units.strip_prefix('-').inspect(|_| out.push('-')).unwrap_or(units);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        (fraction.len()..scale).for_each(|_| out.push('0'));
        out.push_str(fraction);
    }
}
